"""The bindings of the chart's admission policies. They are cluster-wide, so they can outlive their release.

The *gate* is the one that keeps the built-in approver from the requests that are left to us.
"""

from typing import NamedTuple, Self

from csr_approver.kube.client import Json
from csr_approver.kube.resources import Resource

BINDINGS = Resource("admissionregistration.k8s.io", "validatingadmissionpolicybindings")
ADMISSION_POLICIES = BINDINGS._replace(plural="validatingadmissionpolicies")
OURS = "app.kubernetes.io/name=csr-approver"  # selects every object of the chart
# Their labels app.kubernetes.io/component.
GATE, BLOCKED_NODES, LIMITS = "built-in-approver", "blocked-nodes", "built-in-limits"


class Binding(NamedTuple):
    name: str
    instance: str  # Helm's name for the release
    namespace: str  # the release's; empty if the chart does not say, as in 0.3.0
    component: str
    policy_name: str
    denies: bool  # and does not only warn or audit
    refuses: frozenset[str]  # for the gate: the recognizers whose requests the built-in approver may not approve
    selector: str  # of the Nodes or pods that keep the gate closed; empty if it is always closed
    pod_namespace: str  # if those are pods
    runs_elsewhere: bool  # with rbac.only, which puts neither pods nor a policy into this cluster

    @classmethod
    def from_json(cls, binding: Json) -> Self:
        metadata, spec = binding["metadata"], binding["spec"]
        labels, annotations = metadata["labels"], metadata.get("annotations") or {}
        parameter = spec.get("paramRef") or {}
        selector = parameter.get("selector") or {}
        terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
        terms += [
            expression["key"] for expression in selector.get("matchExpressions", ())
        ]  # The chart has only Exists.
        return cls(
            name=metadata["name"],
            instance=labels.get("app.kubernetes.io/instance", ""),
            namespace=annotations.get("csr-approver/release-namespace", ""),
            component=labels.get("app.kubernetes.io/component", ""),
            policy_name=spec["policyName"],
            denies="Deny" in spec["validationActions"],
            refuses=frozenset(annotations.get("csr-approver/refuses", "").split(",")),
            selector=",".join(terms),
            pod_namespace=parameter.get("namespace", ""),
            runs_elsewhere=annotations.get("csr-approver/runs-elsewhere") == "true",
        )

    @property
    def is_gate(self) -> bool:
        return self.component == GATE and self.denies
