"""The three kinds of request that a kubelet makes, in the order they are tried."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from csr_approver.core.pkcs10 import Pkcs10, Unreadable
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, NODES_GROUP, SERVING_SIGNER, Request, Requester
from csr_approver.text import listed, shown

# Says how a request differs from the shape; empty if it does not.
Shape = Callable[[Request, Pkcs10], str]


def _node_subject(request: Request, x509: Pkcs10) -> str:
    if x509.organization != NODES_GROUP:
        return f"O is {shown(x509.organization)}, not {NODES_GROUP}"
    if not request.node_name:
        return f"CN is {shown(x509.common_name)}, not {NODE_PREFIX} and a valid node name"
    return ""


def _usages(request: Request, purpose: str) -> str:
    if set(request.usages) - {"key encipherment"} != {"digital signature", purpose}:
        return f"usages are {listed(request.usages)}, not digital signature, {purpose} and perhaps key encipherment"
    return ""


def _client(request: Request, x509: Pkcs10) -> str:
    if x509.addresses:
        return f"it has SANs ({listed(x509.addresses)}), and a client request has none"
    return _usages(request, "client auth")


def _serving(request: Request, x509: Pkcs10) -> str:
    if not x509.addresses:
        return "it has no DNS or IP SAN, and a serving request has at least one"
    return _usages(request, "server auth")


def _for_itself(request: Request, x509: Pkcs10) -> str:
    if request.requester.username != x509.common_name:
        return f"the requester is {shown(request.requester.username)}, not the CN {shown(x509.common_name)}"
    return ""


def _from_a_node(request: Request, _: Pkcs10) -> str:
    return "" if request.requester.is_node else f"the requester is not in {NODES_GROUP}"


class Recognizer(NamedTuple):
    name: str
    signer: str
    shapes: tuple[Shape, ...]

    def mismatch(self, request: Request, x509: Pkcs10) -> str:
        if request.signer != self.signer:
            return f"the signer is not {self.signer}"
        for shape in self.shapes:
            if difference := shape(request, x509):
                return difference
        return ""


RECOGNIZERS = (
    Recognizer("self-renewal", CLIENT_SIGNER, (_node_subject, _client, _for_itself)),
    Recognizer("node-client", CLIENT_SIGNER, (_node_subject, _client)),
    Recognizer("node-serving", SERVING_SIGNER, (_node_subject, _serving, _for_itself, _from_a_node)),
)


def loosest_recognizer(signer: str) -> Recognizer:
    """Of a signer's recognizers, the one that asks the least: a request that it does not match, none matches."""
    return [recognizer for recognizer in RECOGNIZERS if recognizer.signer == signer][-1]


def as_if_from_its_node(request: Request) -> Request:
    """An administrator or a provisioning tool may file a serving request on a node's behalf."""
    if request.signer != SERVING_SIGNER or request.requester.is_node:
        return request
    return replace(request, requester=Requester(NODE_PREFIX + request.node_name, (NODES_GROUP,)))


def why_not_by_hand(request: Request, blocked_nodes: Collection[str]) -> str:
    """Why not even a person may approve it through us; empty if they may. It must be for a kubelet signer."""
    if blocked := next(filter(request.concerns, blocked_nodes), ""):
        return f"node {blocked} is in blockedNodes"
    if isinstance(request.x509, Unreadable):
        return f"we cannot tell what would be signed, because {request.x509.why}"
    recognizer = loosest_recognizer(request.signer)
    mismatch = recognizer.mismatch(as_if_from_its_node(request), request.x509)
    return mismatch and f"it is not a {recognizer.name} request: {mismatch}"
