"""What the gate does at this moment. It is closed only while we have somewhere to run, as the chart's CEL has it."""

from functools import partial

from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.node import Node
from csr_approver.core.times import seconds
from csr_approver.kube.client import ApiError, Json
from csr_approver.kube.resources import NODES, Resource
from csr_approver.policy.bindings import Binding
from csr_approver.text import shown

_REQUESTS = {"node-client": "joins", "self-renewal": "renewals"}
_UNREADY_SECONDS = 2 * 60


async def describe_gate(gate: Binding, snapshot: Snapshot) -> str:
    """One or two sentences."""
    requests = " and ".join(word for recognizer, word in _REQUESTS.items() if recognizer in gate.refuses)
    name = f"the admission policy {shown(gate.name)}"
    try:
        is_closed = await _is_closed(gate, snapshot)
    except ApiError:
        return f"{requests.capitalize()} may wait, because {name} can keep the built-in approver from them."
    if not is_closed:
        why = "no pod of ours is about to run" if gate.pod_namespace else "no control-plane Node is live"
        return f"Since {why}, {name} lets the built-in approver grant {requests}, without the policy's checks."
    until = " That ends once our pods have been unready for 2 minutes." if gate.pod_namespace else ""
    return f"{requests.capitalize()} wait, because {name} keeps the built-in approver from them.{until}"


async def _is_closed(gate: Binding, snapshot: Snapshot) -> bool:
    if not gate.selector:
        return True
    query = {"labelSelector": gate.selector}
    if gate.pod_namespace:
        pods = Resource("", "pods", gate.pod_namespace)
        return any(await snapshot.list(pods, partial(_keeps_it_closed, snapshot.now() - _UNREADY_SECONDS), query))
    return any(node.live for node in await snapshot.list(NODES, Node.from_json, query))


def _keeps_it_closed(long_ago: float, pod: Json) -> bool:
    metadata, conditions = pod["metadata"], (pod.get("status") or {}).get("conditions") or ()
    is_left_over = "deletionTimestamp" in metadata and seconds(metadata["deletionTimestamp"]) <= long_ago
    if is_left_over or "nodeName" not in pod["spec"]:
        return False
    if ready := next((condition for condition in conditions if condition["type"] == "Ready"), None):
        return ready["status"] == "True" or seconds(ready.get("lastTransitionTime")) > long_ago
    return seconds(metadata["creationTimestamp"]) > long_ago
