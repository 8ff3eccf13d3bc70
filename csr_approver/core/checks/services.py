"""A node may not have an address of a Service or a pod, for which clients trust the cluster's CA too."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from csr_approver.core.addresses import AddressSet, parse_ip
from csr_approver.core.checks import neighbours
from csr_approver.core.checks.case import Case, failed, passed, role_unknown, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import RunsEndpointOf, ServiceRanges, ServicesWith, Unknown
from csr_approver.core.node import Node
from csr_approver.core.patterns import matches_any
from csr_approver.core.reasons import Reason
from csr_approver.core.service import FURTHER_SERVICES, ServiceUse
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
    elif finding := role_unknown(CHECK, case):  # The Node's age or its label may excuse it.
        yield finding
    else:
        problems = listed([f"{shown(address)} is {claim.why}" for address, claim in found.items()], 3)
        message = f"{problems}; give the node another name or address"
        yield failed(CHECK, Reason.SERVICE_ADDRESS, message)._replace(depends_on=(ServicesWith(next(iter(found))),))


def claims(case: Case) -> dict[str, Claim] | Unknown:
    """The requested addresses that the node may not have, because they lead to a Service or a pod."""
    cidrs = case.facts.ask(ServiceRanges())
    if isinstance(cidrs, Unknown):
        return cidrs
    ranges = AddressSet(cidrs)
    exclusive = set(case.exclusive)
    found = {}
    for address in case.x509.addresses:
        uses = case.facts.ask(ServicesWith(address))
        if isinstance(uses, Unknown):
            return uses
        claim: Claim | Unknown | None = _cluster_ip_claim(uses)  # No policy excuses this one.
        if not claim and address in exclusive:
            claim = _range_claim(case, address, ranges) if parse_ip(address) else _name_claim(case, address, uses)
            claim = claim or _ingress_claim(case, address, uses)
        if isinstance(claim, Unknown):
            return claim
        if claim:
            found[address] = claim
    return found


def _cluster_ip_claim(uses: tuple[ServiceUse, ...]) -> Claim | None:
    for use in uses:
        if use.kind == "clusterIP":
            return Claim("clusterIP", f"the ClusterIP of Service {shown(use.service)}")
    return None


def _range_claim(case: Case, ip: str, ranges: AddressSet) -> Claim | None:
    cidrs = ranges.covering(ip)
    if cidrs and ip not in case.policy.serving.ranges:
        return Claim("range", f"in the ServiceCIDR {cidrs[0]}")
    return None


def _name_claim(case: Case, name: str, uses: tuple[ServiceUse, ...]) -> Claim | None:
    node_name = case.node_name
    is_expected_node = matches_any(case.policy.bootstrap.node_names, node_name, node_name)
    if is_expected_node and name == node_name:
        return None
    if {"svc", "pod"}.intersection(name.split(".")[2:]):
        return Claim("name", "a name as cluster DNS gives to Services and pods")
    # The operator's patterns win over a headless Service. Otherwise one named "lan" would hold every name under .lan.
    is_own_fqdn = is_expected_node and name.startswith(f"{node_name}.")
    if is_own_fqdn and matches_any(case.policy.serving.dns_names, name, node_name):
        return None
    # A Service that is younger than the Node does not count, or any tenant could block a node by naming one after it.
    registered = case.node.created if isinstance(case.node, Node) else 0
    for use in uses:
        if use.kind == "name" and (not registered or use.created <= registered):
            return Claim("name", f"a name of Service {shown(use.service)}, which is older than the Node")
    return None


def _ingress_claim(case: Case, address: str, uses: tuple[ServiceUse, ...]) -> Claim | Unknown | None:
    for use in uses:
        if use.kind != "ingress":
            continue
        is_excused = _may_have_ingress(case, use)
        if isinstance(is_excused, Unknown):
            return is_excused
        if not is_excused:
            what = "IP" if parse_ip(address) else "host name"
            return Claim("ingress", f"the load balancer {what} of Service {shown(use.service)}")
    return None


def _may_have_ingress(case: Case, use: ServiceUse) -> bool | Unknown:
    """Some load balancers publish nodes' own addresses: those of all Nodes, or of those that run the Service's pods."""
    if case.is_control_plane:
        return True
    for address in use.beside:
        holders = neighbours.other_holders(case, address)
        if isinstance(holders, Unknown):
            return holders
        if holders:
            return True
    return use.service != FURTHER_SERVICES and case.facts.ask(RunsEndpointOf(use.service))
