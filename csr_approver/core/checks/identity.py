"""The serving checks that need no configuration: a node cannot pass for another node, a Service or the API server."""

from collections.abc import Iterator

from csr_approver.core.addresses import is_dns_name, parse_ip
from csr_approver.core.checks.case import Case, failed, node_unknown, passed, unknown
from csr_approver.core.decision import Finding, Outcome
from csr_approver.core.facts import Unknown
from csr_approver.core.node import Node
from csr_approver.core.policy import Serving
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

_SHARING = "if it is truly shared, list it in serving.sharedAddresses"


def _unvouched(case: Case) -> list[str]:
    """The requested addresses, less those that the operator's inventory gives to this node."""
    vouched = case.policy.serving.inventory.get(case.node_name, ())
    return [address for address in case.x509.addresses if address not in vouched]


def _exclusive(case: Case) -> list[str]:
    return [address for address in _unvouched(case) if address not in case.policy.serving.shared]


def _are(values: list[str]) -> str:
    return f"{listed(values)} {'is' if len(values) == 1 else 'are'}"


def well_formed_names(case: Case) -> Iterator[Finding]:
    if malformed := [name for name in case.x509.dns_names if not is_dns_name(name)]:
        message = f"{_are(malformed)} not one host's DNS name: no wildcard, IP or stray character is allowed"
        yield case.rejected("Names", Reason.MALFORMED_NAME, message)
    else:
        yield passed("Names", f"each DNS name is well formed ({listed(case.x509.dns_names)})")


def _reserved_as(address: str, serving: Serving) -> str:
    if address in serving.reserved:
        return "in serving.reservedAddresses"
    if (ip := parse_ip(address)) is not None:
        return "a loopback, multicast or unspecified IP" * (ip.is_loopback or ip.is_multicast or ip.is_unspecified)
    if address in ("kubernetes", "kubernetes.default") or address.endswith((".svc", f".svc.{serving.cluster_domain}")):
        return "a Service's name"
    return "a name for loopback" * (address == "localhost" or address.endswith(".localhost"))


def reserved_addresses(case: Case) -> Iterator[Finding]:
    reserved = [f"{a} ({why})" for a in _unvouched(case) if (why := _reserved_as(a, case.policy.serving))]
    if reserved:
        message = f"{_are(reserved)} reserved; only serving.inventory can give such an address to a node"
        yield case.rejected("Reserved", Reason.RESERVED_ADDRESS, message)
    else:
        yield passed("Reserved", "no address is a Service's, loopback or otherwise reserved")


def _lacks(case: Case, node: Node) -> str:
    has = set(node.addresses)
    missing = [address for address in case.x509.addresses if address not in has]
    return f"{_are(missing)} not among the addresses of Node {node.name} ({listed(node.addresses)})" if missing else ""


def node_addresses(case: Case) -> Iterator[Finding]:
    check = "NodeAddresses"
    if not case.policy.serving.match_node_addresses:
        return
    node = case.facts.node(case.node_name)
    if isinstance(node, Unknown):
        yield node_unknown(check, case, node)
    elif node is None:
        yield failed(check, Reason.NODE_NOT_FOUND, f"there is no Node {case.node_name} to compare the addresses with")
    elif message := _lacks(case, node):
        yield _perhaps_stale(case, failed(check, Reason.ADDRESS_NOT_ON_NODE, message))
    else:
        yield passed(check, f"each address is among those of Node {node.name} ({listed(node.addresses)})")


def _perhaps_stale(case: Case, mismatch: Finding) -> Finding:
    """Our copy of the Node may be behind, so deny only after a while, and on a fresh read."""
    if case.policy.deny == "never":
        return mismatch
    wait = case.policy.serving.stale_after_seconds - case.age
    if wait > 0:
        return mismatch._replace(recheck_after=wait)
    fresh = case.facts.fresh_node(case.node_name)
    if isinstance(fresh, Unknown):
        return mismatch._replace(message=f"{mismatch.message}; it is denied once a fresh read of the Node agrees")
    if fresh is None:
        return failed(mismatch.check, Reason.NODE_NOT_FOUND, f"Node {case.node_name} has been deleted")
    if message := _lacks(case, fresh):
        return Finding(mismatch.check, Outcome.FAIL, mismatch.reason, message, denies=True)
    return mismatch._replace(message=f"{mismatch.message}, but a fresh read shows that our copy is behind")


def api_server(case: Case) -> Iterator[Finding]:
    check, label = "APIServer", case.policy.control_plane_label
    theirs = case.facts.api_server_addresses()
    if isinstance(theirs, Unknown):
        yield unknown(check, Reason.API_SERVER_UNKNOWN, "the API server's certificate", theirs)
        return
    taken = [a for a in _exclusive(case) if a in theirs or f"*.{a.partition('.')[2]}" in theirs]
    if not taken:
        yield passed(check, f"no address is the API server's alone ({listed(theirs)})")
        return
    node = case.facts.node(case.node_name)
    if isinstance(node, Unknown):
        yield node_unknown(check, case, node)
    elif node is not None and node.has_label(label):
        yield passed(check, f"{_are(taken)} the API server's, and Node {node.name} has the label {label}")
    else:
        lack = f"Node {case.node_name} lacks the label {label}" if label else "controlPlaneLabel trusts no Node"
        message = f"{_are(taken)} in the API server's certificate, and {lack}; {_SHARING}"
        yield failed(check, Reason.API_SERVER_ADDRESS, message)


def other_nodes(case: Case) -> Iterator[Finding]:
    check, conflicts = "OtherNodes", []
    for address in _exclusive(case):
        holders = case.facts.holders(address)
        if isinstance(holders, Unknown):
            yield unknown(check, Reason.NODES_UNKNOWN, f"whether another Node has {shown(address)}", holders)
            return
        if others := [holder for holder in holders if holder != case.node_name]:
            conflicts.append(f"{shown(address)} also belongs to live Node {listed(others)}")
    if conflicts:
        yield failed(check, Reason.ADDRESS_CONFLICT, f"{listed(conflicts, 3)}; {_SHARING}")
    else:
        yield passed(check, "no other live Node has an address that may not be shared")
