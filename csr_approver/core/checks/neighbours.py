"""A node may not have an address that belongs to another Node."""

import math
from collections.abc import Collection, Iterator

from csr_approver.core.addresses import parse_ip
from csr_approver.core.checks import api_server, machines
from csr_approver.core.checks.case import Case, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import AllHoldersOf, HoldersOf, Unknown
from csr_approver.core.node import Holders, Node
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

CHECK = "OtherNodes"
_STILL_KEPT = "a Node that no longer reports may only be rebooting, so it keeps its addresses for releaseAfterSeconds"


def other_nodes(case: Case) -> Iterator[Finding]:
    found = conflicts(case)
    if isinstance(found, Unknown):
        yield unknown(CHECK, Reason.NODES_UNKNOWN, "whether another Node has one of the addresses", found)
        return
    found = _without_api_server_addresses(case, found)
    if not found:
        yield passed(CHECK, "no other Node has an address that may not be shared")
        return
    contested = listed([f"{shown(address)} also belongs to {_nodes(others)}" for address, others in found.items()], 3)
    if (why := api_server.doubt(case)) and case.is_control_plane:
        yield unknown(CHECK, Reason.API_SERVER_UNKNOWN, f"{contested}, and whether that is the API server's", why)
        return
    # The request can pass only when all its conflicts have ended, so it waits for the one that ends last.
    last = max(found, key=lambda address: found[address].released_at)
    released_at = found[last].released_at
    advice = _way_out(case, found) if released_at == math.inf else _STILL_KEPT
    finding = case.failed_until(released_at, CHECK, Reason.ADDRESS_CONFLICT, f"{contested}; {advice}")
    yield finding._replace(depends_on=(HoldersOf(last), *machines.questions_about(case, found[last].names[0])))


def _without_api_server_addresses(case: Case, found: dict[str, Holders]) -> dict[str, Holders]:
    """The APIServer check alone says who gets those, so a worker that reports one does not hold the control plane.

    A certificate lists the control-plane Nodes' names too, and such a name stays that Node's own. But a Node cannot
    claim an address that clients use for the API server by taking it as its name.
    """
    of_api_server = api_server.claims(case)
    in_use = api_server.addresses_in_use(case)
    kept = {}
    for address, others in found.items():
        is_a_nodes_own_name = address in others.names and address not in in_use
        if address not in of_api_server or is_a_nodes_own_name:
            kept[address] = others
    return kept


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
    # The first answer names a few holders. Only if none of those counts do we ask for more.
    for question in (HoldersOf(address), AllHoldersOf(address)):
        holders = case.facts.ask(question)
        if isinstance(holders, Unknown):
            return holders
        others = [name for name in holders.names if name != case.node_name]
        liars = machines.liars(case, others, address)
        if isinstance(liars, Unknown):
            return liars
        believed = tuple(name for name in others if name not in liars and name not in case.policy.blocked_nodes)
        unnamed = holders.count - len(holders.names)  # how many more there are than the answer names
        if unnamed and case.node_name not in holders.names and _has(case, address):
            unnamed -= 1  # One of those is the requester itself.
        if believed:
            return Holders(believed, len(believed) + unnamed, holders.until)
        if not unnamed:
            return None
    # There are too many to look at them all, and one of the rest may be honest.
    return Holders(tuple(others), len(others) + unnamed)


def _has(case: Case, address: str) -> bool:
    return isinstance(case.node, Node) and case.node.holds(address, case.policy, case.now)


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
    """Whether all its IPs are contested. `sharedAddresses` would get it a certificate, but nothing could reach it."""
    ips = list(case.x509.ips)
    if isinstance(case.node, Node):
        ips += filter(parse_ip, case.node.addresses)
    return bool(ips) and all(ip in contested for ip in ips)
