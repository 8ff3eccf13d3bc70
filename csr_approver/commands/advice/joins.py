"""Advice on which name a join gets. The way through is a node token, which gives one name to one machine."""

import math
from collections.abc import Iterator

from csr_approver.commands.advice.access import deny_if_unexpected
from csr_approver.commands.advice.fix import Fix, by_hand, loosening
from csr_approver.commands.advice.node_token import with_node_token
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import RivalJoins, Unknown
from csr_approver.core.node import Node
from csr_approver.core.node_token import token_names

_EXPIRED = Fix(
    "If only the kubelet's certificate has expired, follow docs/guides/recovery.md. It replaces that certificate and "
    "erases nothing, which matters on a control-plane node, since that may have the cluster's only etcd member."
)


def wrong_node_token(case: Case) -> Iterator[Fix]:
    if token_names(case.request.requester):
        yield Fix(
            "If the machine has the wrong name, join it under the name that its token is for, with `kubeadm join "
            "--node-name`. A short name and an FQDN are different names."
        )
    yield with_node_token(case, "If this machine should join under the name that it asks for, give it a token for that")
    yield deny_if_unexpected(case.request)


def name_not_allowed(case: Case) -> Iterator[Fix]:
    yield with_node_token(case, "If this machine should join, give it a node token, whose name needs no pattern")
    # No lines for this: a name in nodeNames may be a Service's too, and a join is judged without reading Services.
    yield loosening(
        "If a whole pool will be named so",
        "add a narrow pattern to bootstrap.nodeNames; `csr-approver suggest-policy` writes one from the Nodes that "
        "have joined. Anyone who has a token can then ask for such a name, even if a Service has it too.",
    )
    yield deny_if_unexpected(case.request)


def name_is_taken(case: Case) -> Iterator[Fix]:
    node = case.node
    assert isinstance(node, Node), "the check has failed on it"
    if case.has_control_plane_label:
        yield _EXPIRED
    if node.released_at(case.policy) < math.inf and case.policy.bootstrap.protect_nodes == "live":
        yield Fix(
            "If this is the machine, joining again, you can just wait. The silent Node gives up its name at the time "
            "that the reason gives. `kubeadm join` waits only 5 minutes, so you may have to run it again then."
        )
    if node.live and token_names(case.request.requester):
        yield Fix(
            "If you are rebuilding this machine, keep its Node, and shut the old one down. This node token takes over "
            "the name as soon as the Node's status is Unknown, which takes about a minute."
        )
        yield deny_if_unexpected(case.request)
        return
    if node.live:
        how = "shut the old one down. Once its Node's status is Unknown, a node token takes over the name"
    else:
        how = "give it a node token, which takes over a silent Node's name at once"
    yield with_node_token(case, f"If you are rebuilding this machine, keep its Node, and {how}")
    yield by_hand(
        "approve",
        case.request,
        "If you cannot make a token, and you know that this requester and this time are your machine's, approve it "
        "by hand:",
    )
    yield deny_if_unexpected(case.request)


def join_in_progress(case: Case) -> Iterator[Fix]:
    rivals = case.facts.ask(RivalJoins(case.node_name))
    if isinstance(rivals, Unknown):
        yield Fix("Check that the API server answers, and that we may list certificatesigningrequests.")
        return
    if any(rival.approved is None for rival in rivals):
        yield Fix(
            "Nothing, if the kubelet has restarted, since it then asks again. Only its newest request counts, so run "
            "`csr-approver explain` on the one that the reason names."
        )
    else:
        yield Fix(
            "If the kubelet restarted while it joined, wait. The hold ends by itself at the time that the reason "
            "gives, which is soon enough for `kubeadm join`."
        )
        yield Fix(
            "If the approved request that the reason names was not this machine's, someone else now has this node's "
            "identity. Delete their token, follow docs/guides/compromised-node.md, and give this machine another name."
        )
    yield deny_if_unexpected(case.request)


def request_too_old(case: Case) -> Iterator[Fix]:
    yield Fix(
        "An old request is never approved, since its token may have been deleted. If the machine still waits to join, "
        "restart its kubelet, which asks again at once. If no newer CSR comes, the kubelet is "
        "reusing this one, so delete it and restart the kubelet again."
    )
    yield with_node_token(case, "If the machine has given up, or its token has expired, give it a new token")
    yield deny_if_unexpected(case.request)
