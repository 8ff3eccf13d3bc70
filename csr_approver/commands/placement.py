"""What the chart's defaults rest on: a control-plane Node to run on, and the joins that are left to us."""

from collections.abc import Iterable

from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.node import Node
from csr_approver.kube.client import Json
from csr_approver.kube.resources import Resource

_BINDINGS = Resource("admissionregistration.k8s.io", "validatingadmissionpolicybindings")
_OUR_BINDINGS = "app.kubernetes.io/name=csr-approver,app.kubernetes.io/component=built-in-approver"


def no_control_plane_problem(label: str, nodes: Iterable[Node]) -> Problem | None:
    if any(label in node.labels for node in nodes):
        return None
    return Problem(
        "NoControlPlaneNode",
        f"no Node has the label {label}, so the chart's pods cannot be scheduled. If the control plane is hosted, "
        "install with `--set controlPlaneOnly=false`. Whoever controls a Node that runs the pods can then approve any "
        "node's certificate, so choose those Nodes with nodeSelector",
    )


async def left_to_us(snapshot: Snapshot) -> dict[str, set[str]]:
    """The recognizers whose requests the built-in approver may not approve, by admission policy binding.

    Raises ApiError.
    """

    def read(binding: Json) -> tuple[str, set[str]]:
        metadata = binding["metadata"]
        return metadata["name"], set((metadata.get("annotations") or {}).get("csr-approver/refuses", "").split(","))

    return dict(await snapshot.list(_BINDINGS, read, {"labelSelector": _OUR_BINDINGS}))
