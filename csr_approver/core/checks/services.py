"""A node may not have an address of a Service or a pod, for which clients trust the cluster's CA too."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from csr_approver.core.addresses import AddressSet
from csr_approver.core.checks import neighbours
from csr_approver.core.checks.case import Case, failed, node_unknown, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import ServiceRanges, ServicesWith, Unknown
from csr_approver.core.node import Holders, Node
from csr_approver.core.patterns import matches_any
from csr_approver.core.reasons import Reason
from csr_approver.core.service import ServiceUse
from csr_approver.text import listed, shown

CHECK = "Services"


class Claim(NamedTuple):
    kind: Literal["name", "clusterIP", "ingress", "range"]
    why: str


def services(case: Case) -> Iterator[Finding]:
    found = claims(case)
    if isinstance(found, Unknown):
        yield unknown(CHECK, Reason.SERVICES_UNKNOWN, "whether a Service has one of the addresses", found)
    elif not found:
        yield passed(CHECK, "no address is a Service's or a pod's")
    elif isinstance(case.node, Unknown):  # Its age or its label may excuse it.
        yield node_unknown(CHECK, case, case.node)
    else:
        problems = listed([f"{shown(address)} is {claim.why}" for address, claim in found.items()], 3)
        message = f"{problems}; give the node another name or address"
        yield failed(CHECK, Reason.SERVICE_ADDRESS, message)._replace(depends_on=(ServicesWith(next(iter(found))),))


def claims(case: Case) -> dict[str, Claim] | Unknown:
    """The requested addresses that the node may not have, because they lead to a Service or a pod."""
    cidrs = case.facts.ask(ServiceRanges())
    if isinstance(cidrs, Unknown):
        return cidrs
    ranges, exclusive, ips, found = AddressSet(cidrs), set(case.exclusive), set(case.x509.ips), {}
    for address in case.x509.addresses:
        uses = case.facts.ask(ServicesWith(address))
        if isinstance(uses, Unknown):
            return uses
        if owner := next((use.service for use in uses if use.kind == "clusterIP"), ""):
            found[address] = Claim("clusterIP", f"the ClusterIP of Service {shown(owner)}")
        elif address in exclusive:
            claim = _ip_claim(case, address, uses, ranges) if address in ips else _name_claim(case, address, uses)
            if claim:
                found[address] = claim
    return found


def _name_claim(case: Case, name: str, uses: tuple[ServiceUse, ...]) -> Claim | None:
    node_name = case.node_name
    is_expected = matches_any(case.policy.bootstrap.node_names, node_name, node_name)
    if is_expected and name == node_name:
        return None
    if {"svc", "pod"}.intersection(name.split(".")[2:]):
        return Claim("name", "a name as cluster DNS gives to Services and pods")
    # Or one headless Service named like the nodes' domain would hold them all, with no way out for the pool.
    if is_expected and name.startswith(f"{node_name}.") and matches_any(case.policy.serving.dns_names, name, node_name):
        return None
    # A younger Service does not count: anyone who may create one could stop a node's renewals by naming it so.
    registered = case.node.created if isinstance(case.node, Node) else 0
    older = next((use for use in uses if not registered or use.created <= registered), None)
    return older and Claim("name", f"a name of Service {shown(older.service)}, which is older than the Node")


def _ip_claim(case: Case, ip: str, uses: tuple[ServiceUse, ...], ranges: AddressSet) -> Claim | None:
    if (cidrs := ranges.covering(ip)) and ip not in case.policy.serving.ranges:
        return Claim("range", f"in the ServiceCIDR {cidrs[0]}")
    for use in uses:
        # Some load balancers, such as k3s's, publish the nodes' own IPs.
        is_of_nodes = any(isinstance(neighbours.other_holders(case, other), Holders) for other in use.beside)
        if not is_of_nodes and not case.is_control_plane:
            return Claim("ingress", f"the load balancer IP of Service {shown(use.service)}")
    return None
