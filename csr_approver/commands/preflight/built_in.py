"""Whether kube-controller-manager's own approver can still grant joins."""

from csr_approver.commands.preflight.exposure import BuiltInApprover
from csr_approver.core.request import Requester
from csr_approver.facts.reviews import ask_review
from csr_approver.kube.client import ApiError, Client, Json
from csr_approver.kube.listing import list_objects
from csr_approver.kube.resources import CSRS, Permission, Resource

# Every token is in the first group. kubeadm, Talos, k3s and RKE2 each add one of the others.
_GROUPS = ("", ":kubeadm:default-node-token", ":nodes", ":k3s:default-node-token", ":rke2:default-node-token")
_ANY_TOKEN = Requester(
    "system:bootstrap:abcdef", (*(f"system:bootstrappers{group}" for group in _GROUPS), "system:authenticated")
)
_JOIN = Permission("create", CSRS._replace(subresource="nodeclient"))
_PODS = Resource("", "pods", "kube-system", is_namespaced=True)
_APPROVER_NAMES = ("csrapproving", "certificatesigningrequest-approving-controller")


async def built_in_approver(client: Client) -> BuiltInApprover:
    try:
        if not (await ask_review(client, _ANY_TOKEN, _JOIN)).allowed:
            return BuiltInApprover.NO_ROLE
    except ApiError:
        return BuiltInApprover.UNKNOWN
    running: list[bool] = []
    try:
        selector = {"labelSelector": "component=kube-controller-manager"}
        await list_objects(client, _PODS, selector, lambda pod: running.append(_runs_approver(pod)))
    except ApiError:
        return BuiltInApprover.GRANTS_JOINS_UNLESS_OFF
    if not running:  # as on a managed control plane
        return BuiltInApprover.GRANTS_JOINS_UNLESS_OFF
    return BuiltInApprover.GRANTS_JOINS if any(running) else BuiltInApprover.OFF


def _runs_approver(pod: Json) -> bool:
    """As kube-controller-manager reads --controllers: the first mention decides, and without one, a * does."""
    container = pod["spec"]["containers"][0]
    words = [*container.get("command", ()), *container.get("args", ())]
    lists = [word.removeprefix("--controllers=") for word in words if word.startswith("--controllers=")]
    controllers = ",".join(lists or ["*"]).split(",")
    mentions = [name for name in controllers if name.removeprefix("-") in _APPROVER_NAMES]
    return not mentions[0].startswith("-") if mentions else "*" in controllers
