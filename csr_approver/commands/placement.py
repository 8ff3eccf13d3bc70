"""Which Nodes would take the chart's pods, by labels and taints as the scheduler reads them. Resources are left out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from csr_approver.commands.kubelet import CORDONED, NOT_READY, UNREACHABLE, Kubelet, Taint
from csr_approver.commands.problem import Problem
from csr_approver.core.policy import Policy
from csr_approver.kube.client import Json
from csr_approver.policy.release import CONTROL_PLANE_ANNOTATION
from csr_approver.text import listed, shown

# As in the chart: the default of `tolerations`, and what controlPlaneOnly adds to that value.
_DEFAULT_TOLERATIONS = (
    {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node.cloudprovider.kubernetes.io/uninitialized", "operator": "Exists", "effect": "NoSchedule"},
)
_CONTROL_PLANE_TOLERATIONS = (
    {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node-role.kubernetes.io/master", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node-role.kubernetes.io/etcd", "operator": "Exists", "effect": "NoExecute"},
    {"key": "CriticalAddonsOnly", "operator": "Exists"},
)
_switch = TypeAdapter[bool | None](bool | None).validate_python  # A file's scalars come as text.
_STATES = {NOT_READY: "not ready", UNREACHABLE: "not reporting", CORDONED: "cordoned"}


class Placement(NamedTuple):
    """What the pods ask of a Node."""

    label: str  # the control plane's; empty without controlPlaneOnly
    node_selector: Mapping[str, str]
    affinity: Json
    tolerations: Sequence[Json]
    blocked: Collection[str] = ()

    @classmethod
    def of_pod(cls, template: Json, label: str) -> Self:
        pod = template["spec"]
        return cls(label, pod.get("nodeSelector") or {}, pod.get("affinity") or {}, pod.get("tolerations") or ())

    @classmethod
    def of_installation(cls, installation: Json, policy: Policy) -> Self | None:
        """From the chart's values or its Deployment, as `installation_in` finds them in a file.

        None if they put no pod into the cluster that the policy is for. Raises one of MALFORMED.
        """
        if installation.get("kind") == "Deployment":
            annotations = installation["metadata"].get("annotations") or {}
            return cls.of_pod(installation["spec"]["template"], annotations.get(CONTROL_PLANE_ANNOTATION, ""))
        rbac, fleet = installation.get("rbac") or {}, installation.get("fleet") or {}
        if _switch(rbac.get("only")) or _switch(fleet.get("enabled")):
            return None
        label = ""
        tolerations: list[Json] = list(installation.get("tolerations", _DEFAULT_TOLERATIONS) or ())
        if _switch(installation.get("controlPlaneOnly")) is not False:
            label = policy.control_plane_label or Policy().control_plane_label
            tolerations += _CONTROL_PLANE_TOLERATIONS
        node_selector, affinity = installation.get("nodeSelector") or {}, installation.get("affinity") or {}
        return cls(label, node_selector, affinity, tolerations, policy.blocked_nodes)

    def has_label(self, kubelet: Kubelet) -> bool:
        return not self.label or self.label in kubelet.node.labels

    def takes(self, kubelet: Kubelet) -> bool:
        return self.has_label(kubelet) and not self._objection(kubelet)

    def problem(self, kubelets: Sequence[Kubelet]) -> Problem | None:
        """None if one of these Nodes would take a pod."""
        if any(map(self.takes, kubelets)):
            return None
        candidates = list(filter(self.has_label, kubelets))
        if self.label and not candidates:
            return Problem(
                "NoControlPlaneNode",
                f"no Node has the label {self.label}, so the chart's pods cannot be scheduled. If the control plane is "
                "hosted, set controlPlaneOnly: false in the chart's values. Whoever controls a Node that runs the pods "
                "can then approve any node's certificate, so choose those Nodes with nodeSelector",
            )
        by_objection = defaultdict(list)
        for kubelet in candidates:
            by_objection[self._objection(kubelet)].append(kubelet.name)
        why = listed([f"{objection} ({listed(names, 3)})" for objection, names in by_objection.items()], 4)
        nodes = f"Node with the label {self.label}" if self.label else "Node"
        return Problem(
            "PodsUnschedulable",
            f"no {nodes} would take the chart's pods: {why if candidates else 'there is none'}. Correct that on a "
            "Node, or change tolerations, nodeSelector or affinity in the chart's values",
        )

    def _objection(self, kubelet: Kubelet) -> str:
        if kubelet.name in self.blocked:
            return "in blockedNodes"
        if not self.node_selector.items() <= kubelet.node.labels.items():
            return "outside nodeSelector"
        required = (self.affinity.get("nodeAffinity") or {}).get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        terms = required.get("nodeSelectorTerms")
        if terms and not any(_matches(term, kubelet) for term in terms):
            return "outside affinity"
        for taint in kubelet.taints:
            if not any(_tolerates(toleration, taint) for toleration in self.tolerations):
                return _STATES.get(taint.key, f"tainted {shown(taint.key)}:{shown(taint.effect)}")
        return ""


def _matches(term: Json, kubelet: Kubelet) -> bool:
    labels, fields = kubelet.node.labels, {"metadata.name": kubelet.name}
    by_label = all(_is_met(requirement, labels) for requirement in term.get("matchExpressions") or ())
    return by_label and all(_is_met(requirement, fields) for requirement in term.get("matchFields") or ())


def _is_met(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values") or []
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" if value and value.isdecimal():
            return int(value) > int(values[0])
        case "Lt" if value and value.isdecimal():
            return int(value) < int(values[0])
    return False


def _tolerates(toleration: Json, taint: Taint) -> bool:
    """An empty key or effect stands for any."""
    key, effect = toleration.get("key") or taint.key, toleration.get("effect") or taint.effect
    has_value = toleration.get("operator") == "Exists" or (toleration.get("value") or "") == taint.value
    return (key, effect) == (taint.key, taint.effect) and has_value
