"""Advice on who may ask for a certificate, and under which node's name."""

import re
from collections.abc import Iterator

from csr_approver.commands.advice.fix import COMPROMISED, Fix, by_hand, pasteable_name
from csr_approver.core.checks.case import Case
from csr_approver.core.node import Node
from csr_approver.core.patterns import literal
from csr_approver.core.policy import Policy
from csr_approver.core.recognizers import why_not_by_hand
from csr_approver.core.request import NODES_GROUP, Request
from csr_approver.facts.reviews import grant_commands

_TOKEN_USER = re.compile(r"system:bootstrap:([a-z0-9]{6})")
_TOKEN_GROUP = re.compile(r"system:bootstrappers(:[a-z0-9:-]+)?")


def approve_if_known(request: Request) -> Fix:
    return by_hand("approve", request, "If you know who filed it and why, approve it by hand:")


def deny_if_unexpected(request: Request) -> Fix:
    if token := _TOKEN_USER.fullmatch(request.requester.username):
        return by_hand(
            "deny",
            request,
            "If nobody expects this request, the token may be stolen. Deny this CSR and the token's others, and "
            "revoke the token. Do both, because a CSR can still be approved after its token is gone:",
            f"kubectl -n kube-system delete secret bootstrap-token-{token[1]}",
        )
    if request.requester.is_node:
        return by_hand("deny", request, f"If nobody expects this request of the node, {COMPROMISED}. Deny the request:")
    return by_hand("deny", request, "If nobody expects this request, deny it, and find out who has the credential:")


def not_from_a_node(request: Request, policy: Policy) -> Iterator[Fix]:
    if any(map(request.concerns, policy.blocked_nodes)):
        yield Fix("It is for a node in blockedNodes, so do not approve it.")
    elif why_not_by_hand(request, policy.blocked_nodes):
        yield Fix(
            "It is not for a kubelet, so csr-approver cannot approve it, even by hand. Some operators, such as "
            "MinIO's, file such a request and approve it themselves. If you know who filed it, and trust them with "
            "every name in it, approve it with kubectl:",
            commands=(f"kubectl certificate approve {pasteable_name(request)}",),
        )
    else:
        yield Fix("Only a node's own serving request is judged here.")
        yield approve_if_known(request)
    yield deny_if_unexpected(request)


def not_a_kubelets(request: Request, _: Policy) -> Iterator[Fix]:
    if request.has_wrong_user_name:
        yield from _wrong_user_name(request)
    else:
        yield Fix("No kubelet writes such a request. Find out what filed it, and let the kubelet file its own.")


def _wrong_user_name(request: Request) -> Iterator[Fix]:
    if request.requesting_node:
        yield by_hand(
            "deny",
            request,
            "The node was renamed, if its kubelet still has the certificate for an old name. Give it the old name back "
            "with the kubelet's --hostname-override, or bootstrap it again with a token (kubeadm reset, then kubeadm "
            "join). Grant no role for this, since any node could then get any name. Deny this request:",
        )
    yield Fix(
        "If the kubelet logs in with a cloud identity, correct the user name that this is mapped to: it must be "
        "system:node: and the Node's name. With AWS IAM, that is `username: system:node:{{EC2PrivateDNSName}}` in "
        "kube-system/aws-auth, or an access entry of type EC2_LINUX. Then restart the kubelet, which asks again."
    )
    yield deny_if_unexpected(request)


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
    elif request.has_wrong_user_name:
        yield from _wrong_user_name(request)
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
    if isinstance(case.node, Node) and case.node.live:
        yield Fix(
            "The Node still reports. kubeadm join stops before it files a request under a Ready Node's name, so to "
            "rebuild with kubeadm, shut the old machine down, wait until its status is Unknown, and then join."
        )
    delete = "Deleting the Node also works, but gives its name to anyone who has a token."
    if case.is_control_plane:
        delete += " kubeadm join --control-plane then restores its label; with other tools, you may have to."
    yield by_hand(
        "approve",
        case.request,
        f"If you are rebuilding or rejoining this machine, approve its request by hand. {delete} On kubeadm, a kubelet "
        "whose certificate has expired does not rejoin by itself; it needs a new token.",
    )
    yield deny_if_unexpected(case.request)
