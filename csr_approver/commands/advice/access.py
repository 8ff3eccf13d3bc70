"""Advice on who may ask for a certificate, and for how long."""

import re
from collections.abc import Iterator

from csr_approver.commands.advice.fix import COMPROMISED, Fix, by_hand, loosening, pasteable_name
from csr_approver.commands.advice.node_token import with_node_token
from csr_approver.core.checks.case import Case
from csr_approver.core.node_token import token_names
from csr_approver.core.policy import Policy
from csr_approver.core.recognizers import why_not_by_hand
from csr_approver.core.request import NODES_GROUP, Request
from csr_approver.facts.reviews import grant_commands

_TOKEN_USER = re.compile(r"system:bootstrap:([a-z0-9]{6})")
_TOKEN_GROUP = re.compile(r"system:bootstrappers(:[a-z0-9:-]+)?")

NODE_BLOCKED = (
    "Nothing, while the node is to stay locked out: docs/guides/compromised-node.md has the remaining steps. Give "
    "the rebuilt machine a new name, since a certificate that was issued for this one stays valid until it expires."
)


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
            "with the kubelet's --hostname-override. If it is a worker, you can instead bootstrap it again as a new "
            "node. Grant no role for this, since any node could then get any name. Deny this request:",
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
        yield loosening(
            "If renewals should be approved here",
            "turn their recognizer on in the policy. This is one, and the recognizer for renewals is off:",
            {"recognizers": ["self-renewal", *case.policy.recognizers]},
        )
    elif request.has_wrong_user_name:
        yield from _wrong_user_name(request)
    else:
        if token_names(requester) and case.recognizer == "node-client":
            yield with_node_token(case, "If this node token was made without kubeadm's own group, make one with both")
        yield approve_if_known(request)
        groups = [group for group in requester.groups if _TOKEN_GROUP.fullmatch(group)]
        if groups and case.recognizer == "node-client" and not token_names(requester):
            yield loosening(
                "If every token of this group should add nodes",
                "grant the role. Anyone who has such a token can then join:",
                commands=grant_commands(subresource, max(groups, key=len)),
            )
        yield deny_if_unexpected(request)


def expiration_too_long(case: Case) -> Iterator[Fix]:
    yield Fix("Ask again for a shorter time.")
    asked = case.request.expiration_seconds
    if asked is not None and asked <= Policy().max_expiration_seconds:
        yield loosening(
            "If the policy's limit is too low",
            "raise the limit. Any node can then ask for as long:",
            {"maxExpirationSeconds": asked},
        )
    else:  # The requester chose the number, so it is never offered as a limit above the default one.
        yield approve_if_known(case.request)
