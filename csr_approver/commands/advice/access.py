"""Advice on who may ask for a certificate, and under which node's name."""

import re
from collections.abc import Iterator

from csr_approver.commands.advice.fix import Fix, by_hand
from csr_approver.core.checks.case import Case
from csr_approver.core.checks.identity import is_control_plane
from csr_approver.core.decide import asks_for_another_name
from csr_approver.core.patterns import literal
from csr_approver.core.request import NODES_GROUP, Request
from csr_approver.facts.reviews import grant_commands

_TOKEN_USER = re.compile(r"system:bootstrap:([a-z0-9]{6})")
_TOKEN_GROUP = re.compile(r"system:bootstrappers(:[a-z0-9:-]+)?")


def approve_if_known(request: Request) -> Fix:
    return Fix("If you know who filed it and why, approve it by hand:", commands=(by_hand("approve", request),))


def deny_if_unexpected(request: Request) -> Fix:
    deny = by_hand("deny", request)
    if token := _TOKEN_USER.fullmatch(request.requester.username):
        return Fix(
            "If nobody expects this request, the token may be stolen. Deny this CSR and the token's others, and "
            "revoke the token. Do both, because a CSR can still be approved after its token is gone:",
            commands=(deny, f"kubectl -n kube-system delete secret bootstrap-token-{token[1]}"),
        )
    return Fix("If nobody expects this request, deny it, and find out who has the credential:", commands=(deny,))


def not_authorized(case: Case) -> Iterator[Fix]:
    request, requester = case.request, case.request.requester
    subresource = case.policy.reviews.of(case.recognizer)
    if requester.is_node and case.recognizer != "node-client":
        yield Fix(
            "Nodes lack the role for this review. Grant it, which lets each node ask under its own name only:",
            commands=grant_commands(subresource, NODES_GROUP),
        )
    elif requester.is_node and requester.username == case.x509.common_name:
        yield Fix(
            "This is a renewal, but the recognizer for renewals is off. Turn it on in the policy:",
            {"recognizers": ["self-renewal", *case.policy.recognizers]},
        )
    elif asks_for_another_name(request):
        yield Fix(
            "The node was renamed, and its kubelet still has the certificate for its old name. Give it the old name "
            "back with the kubelet's --hostname-override, or bootstrap it again with a token (kubeadm reset, then "
            "kubeadm join). Grant no role for this, since any node could then get any name. Deny this request:",
            commands=(by_hand("deny", request),),
        )
    else:
        yield approve_if_known(request)
        groups = [group for group in requester.groups if _TOKEN_GROUP.fullmatch(group)]
        if groups and case.recognizer == "node-client":
            yield Fix(
                "If every token of this group should add nodes, grant the role. Anyone who has such a token can then "
                "join:",
                commands=grant_commands(subresource, max(groups, key=len)),
            )
        yield deny_if_unexpected(request)


def name_not_allowed(case: Case) -> Iterator[Fix]:
    yield Fix(
        "If this machine should join, rename it or allow its name in the policy. Anyone who has a token can ask for "
        "that name until the Node is live:",
        {"bootstrap": {"nodeNames": [*case.policy.bootstrap.node_names, literal(case.node_name)]}},
    )
    yield deny_if_unexpected(case.request)


def name_is_protected(case: Case) -> Iterator[Fix]:
    if is_control_plane(case):
        keep = "Do not delete the Node: it would come back without its label, and its serving request would be held."
    else:
        keep = "Deleting the Node also works, but gives its name to anyone who has a token."
    yield Fix(
        f"If you are rebuilding or rejoining this machine, approve its request by hand. {keep} On kubeadm, a kubelet "
        "whose certificate has expired does not rejoin by itself; it needs a new token.",
        commands=(by_hand("approve", case.request),),
    )
    yield deny_if_unexpected(case.request)
