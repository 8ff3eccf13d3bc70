"""A node may not have an address that belongs to another Node."""

from collections.abc import Collection, Iterator
from typing import Any

from csr_approver.core.addresses import parse_ip
from csr_approver.core.checks import api_server, machines
from csr_approver.core.checks.case import Case, failed, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import AllHoldersOf, HoldersOf, Question, Unknown
from csr_approver.core.node import Holders, Node
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

CHECK = "OtherNodes"


def other_nodes(case: Case) -> Iterator[Finding]:
    found = conflicts(case)
    if isinstance(found, Unknown):
        yield unknown(CHECK, Reason.NODES_UNKNOWN, "whether another Node has one of the addresses", found)
        return
    # The label alone decides who gets the API server's addresses, so a worker that lists one blocks nobody.
    # But a Node's own name stays its own, and no worker can make that claim by editing its addresses.
    claims = api_server.claims(case)
    found = {address: others for address, others in found.items() if address not in claims or address in others.names}
    contested = listed([f"{shown(address)} also belongs to {_nodes(others)}" for address, others in found.items()], 3)
    if not found:
        yield passed(CHECK, "no other Node has an address that may not be shared")
    elif (why := api_server.doubt(case)) and case.is_control_plane:
        yield unknown(CHECK, Reason.API_SERVER_UNKNOWN, f"{contested}, and whether that is the API server's", why)
    else:
        first = next(iter(found))
        awaited: tuple[Question[Any], ...] = (HoldersOf(first), *machines.questions_about(case, found[first].names[0]))
        message = f"{contested}; {_way_out(case, found)}"
        yield failed(CHECK, Reason.ADDRESS_CONFLICT, message)._replace(depends_on=awaited)


def conflicts(case: Case) -> dict[str, Holders] | Unknown:
    """The requested addresses that other Nodes have, each with those Nodes."""
    found = {}
    for address in case.exclusive:
        others = other_holders(case, address)
        if isinstance(others, Unknown):
            return others
        if others:
            found[address] = others
    return found


def other_holders(case: Case, address: str) -> Holders | Unknown | None:
    """The other Nodes that have an address, less the blocked ones, and those whose Machines show that they lie."""
    for question in (HoldersOf(address), AllHoldersOf(address)):
        holders = case.facts.ask(question)
        if isinstance(holders, Unknown):
            return holders
        others = [name for name in holders.names if name != case.node_name]
        liars = machines.liars(case, others, address)
        if isinstance(liars, Unknown):
            return liars
        believed = tuple(name for name in others if name not in liars and name not in case.policy.blocked_nodes)
        unnamed = holders.count - len(holders.names)
        if unnamed and case.node_name not in holders.names and _has(case, address):
            unnamed -= 1  # the requester itself
        if believed:
            return Holders(believed, len(believed) + unnamed)
        if not unnamed:
            return None
    return Holders(tuple(others), len(others) + unnamed)  # We cannot look at them all, and any of those may be honest.


def _has(case: Case, address: str) -> bool:
    return isinstance(case.node, Node) and case.node.holds(address, case.policy.control_plane_label)


def _nodes(holders: Holders) -> str:
    if holders.count == 1:
        return f"Node {listed(holders.names)}"
    such_as = "such as " if holders.count > len(holders.names) else ""
    return f"{holders.count} Nodes ({such_as}{listed(holders.names)})"


def _way_out(case: Case, contested: Collection[str]) -> str:
    if is_silent(case):
        return f"Node {case.node_name} does not report (its status is Unknown), so delete it if its machine is gone"
    if lacks_own_ip(case, contested):
        return "no IP is this node's alone, so set the wrong kubelet's --node-ip, or delete a Node that is gone"
    return "unless both really use it, correct or delete the Node that is wrong"


def is_silent(case: Case) -> bool:
    return isinstance(case.node, Node) and not case.node.live


def lacks_own_ip(case: Case, contested: Collection[str]) -> bool:
    """Sharing would get such a node a certificate, but nothing could reach the node."""
    ips = [*case.x509.ips, *filter(parse_ip, case.node.addresses if isinstance(case.node, Node) else ())]
    return bool(ips) and all(ip in contested for ip in ips)
