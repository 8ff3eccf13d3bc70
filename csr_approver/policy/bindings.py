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
    parameter: str  # what keeps the gate closed: "Node" or "Pod". With "", it is always closed.
    runs_elsewhere: bool  # with rbac.only, which puts neither pods nor a policy into this cluster

    @classmethod
    def from_json(cls, binding: Json) -> Self:
        metadata, spec = binding["metadata"], binding["spec"]
        labels, annotations = metadata["labels"], metadata.get("annotations") or {}
        parameter = ""
        if reference := spec.get("paramRef"):
            parameter = "Pod" if reference.get("namespace") else "Node"
        return cls(
            name=metadata["name"],
            instance=labels.get("app.kubernetes.io/instance", ""),
            namespace=annotations.get("csr-approver/release-namespace", ""),
            component=labels.get("app.kubernetes.io/component", ""),
            policy_name=spec["policyName"],
            denies="Deny" in spec["validationActions"],
            refuses=frozenset(annotations.get("csr-approver/refuses", "").split(",")),
            parameter=parameter,
            runs_elsewhere=annotations.get("csr-approver/runs-elsewhere") == "true",
        )

    @property
    def is_gate(self) -> bool:
        return self.component == GATE and self.denies
