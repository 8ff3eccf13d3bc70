"""Each address of a serving request must be well formed, not reserved, and on the requester's Node."""

from collections.abc import Iterator

from csr_approver.core.addresses import is_dns_name, is_loopback_name, parse_ip
from csr_approver.core.checks.case import Case, failed, node_unknown, passed
from csr_approver.core.decision import Finding
from csr_approver.core.facts import FreshNodeNamed, Unknown
from csr_approver.core.node import Node
from csr_approver.core.policy import Serving
from csr_approver.core.reasons import Reason
from csr_approver.text import listed

_NODE_ADDRESSES = "NodeAddresses"


def _are(values: list[str]) -> str:
    return f"{listed(values)} {'is' if len(values) == 1 else 'are'}"


def well_formed_names(case: Case) -> Iterator[Finding]:
    if malformed := [name for name in case.x509.dns_names if not is_dns_name(name)]:
        message = f"{_are(malformed)} not one host's DNS name: no wildcard, IP or stray character is allowed"
        yield case.rejected("Names", Reason.MALFORMED_NAME, message)
    else:
        yield passed("Names", f"each DNS name is well formed ({listed(case.x509.dns_names)})")


def reserved_as(address: str, serving: Serving) -> str:
    """Why no node may have the address; empty if one may."""
    if address in serving.reserved:
        return "in serving.reservedAddresses"
    return _always_reserved_as(address, serving.cluster_domain)


def _always_reserved_as(address: str, cluster_domain: str) -> str:
    if (ip := parse_ip(address)) is not None:
        special = ip.is_loopback or ip.is_multicast or ip.is_unspecified
        return "a loopback, multicast or unspecified IP" if special else ""
    if address in ("kubernetes", "kubernetes.default") or address.endswith((".svc", f".svc.{cluster_domain}")):
        return "a Service's name"
    return "a name for loopback" if is_loopback_name(address) else ""


def reserved_claims(case: Case) -> dict[str, str]:
    """The requested addresses that are reserved, each with why."""
    return {address: why for address in case.not_in_inventory if (why := reserved_as(address, case.policy.serving))}


def reserved_addresses(case: Case) -> Iterator[Finding]:
    if reserved := [f"{address} ({why})" for address, why in reserved_claims(case).items()]:
        message = f"{_are(reserved)} reserved; give the node another name or address"
        yield case.rejected("Reserved", Reason.RESERVED_ADDRESS, message)
    else:
        yield passed("Reserved", "no address is a Service's, loopback or otherwise reserved")


def _missing(case: Case, node: Node) -> list[str]:
    has = set(node.addresses)
    return [address for address in case.x509.addresses if address not in has]


def _mismatch(missing: list[str], node: Node) -> Finding:
    message = f"{_are(missing)} not among the addresses of Node {node.name} ({listed(node.addresses)})"
    return failed(_NODE_ADDRESSES, Reason.ADDRESS_NOT_ON_NODE, message)


def node_addresses(case: Case) -> Iterator[Finding]:
    check = _NODE_ADDRESSES
    if not case.policy.serving.match_node_addresses:
        return
    node = case.node
    if isinstance(node, Unknown):
        yield node_unknown(check, case, node)
    elif node is None:
        yield failed(check, Reason.NODE_NOT_FOUND, f"there is no Node {case.node_name} to compare the addresses with")
    elif not (missing := _missing(case, node)):
        yield passed(check, f"each address is among those of Node {node.name} ({listed(node.addresses)})")
    elif case.policy.deny != "never" and may_be_stale(case, missing):
        yield _denied_if_stale(case, _mismatch(missing, node))
    else:
        yield _mismatch(missing, node)


def may_be_stale(case: Case, missing: list[str]) -> bool:
    """Whether the Node could once have had these addresses. A denial makes a kubelet ask again for its new ones.

    No kubelet has a Service's name or a loopback IP. A node-local proxy asks for those, and has its own approver.
    """
    return not any(_always_reserved_as(address, case.policy.serving.cluster_domain) for address in missing)


def _denied_if_stale(case: Case, mismatch: Finding) -> Finding:
    """Our copy of the Node may be behind, so deny only after a while, and on a fresh read."""
    wait = case.policy.serving.stale_after_seconds - case.age
    if wait > 0:
        return mismatch._replace(recheck_after=wait)
    fresh = case.facts.ask(FreshNodeNamed(case.node_name))
    if isinstance(fresh, Unknown):
        return mismatch._replace(message=f"{mismatch.message}; it is denied once a fresh read of the Node agrees")
    if fresh is None:
        return failed(mismatch.check, Reason.NODE_NOT_FOUND, f"Node {case.node_name} has been deleted")
    if missing := _missing(case, fresh):
        return _mismatch(missing, fresh)._replace(denies=True)
    return mismatch._replace(message=f"{mismatch.message}, but a fresh read shows that our copy is behind")
