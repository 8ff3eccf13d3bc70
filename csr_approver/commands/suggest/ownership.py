"""Sorts the addresses that Nodes list: a Node's own, shared by many, or not to be learned from."""

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.suggest.draft import Draft
from csr_approver.core.addresses import AddressSet, Network, is_dns_name, parse_ip, subnet
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks.identity import reserved_as
from csr_approver.core.policy import Policy

_MANY = 3  # Two Nodes with one address are a dispute, whatever the address.


class Taken(NamedTuple):
    """What belongs to the API server and to Services."""

    certificate: tuple[str, ...] = ()  # the API server's SANs, if they were seen
    endpoints: tuple[str, ...] = ()  # its addresses in the EndpointSlice and in cluster-info
    service_cidrs: tuple[str, ...] = ()
    of_services: Set[tuple[str, str]] = frozenset()  # a Node, and an address of it that leads to a Service or a pod
    service_names: Collection[str] = ()  # each as NAME and as NAME.NAMESPACE
    doubt: str = ""  # why more may be taken than this shows

    @property
    def is_complete(self) -> bool:
        """Sharing and the inventory exempt an address from the checks that need these facts, so they need them all."""
        return bool(self.certificate) and not self.doubt


class Sorted(NamedTuple):
    reported: dict[str, tuple[str, ...]]  # by Node, all that its kubelet would ask for
    owners: list[Kubelet]  # each with only the addresses that are its own
    shared: dict[str, list[str]]  # each with the Nodes that list it


def sort_addresses(
    draft: Draft, kubelets: Sequence[Kubelet], policy: Policy, api_server: Sequence[str], taken: Taken
) -> Sorted:
    serving, protected = policy.serving, AddressSet([*api_server, *taken.endpoints])
    api_server_is_known = bool(serving.api_server_addresses) or looks_like_api_server(tuple(api_server))
    control_plane = {k.name for k in kubelets if k.node.has_label(policy.control_plane_label)}
    holders: dict[str, list[Kubelet]] = defaultdict(list)
    for kubelet in kubelets:
        for address in kubelet.node.claims:
            holders[address].append(kubelet)
    own_ips = {k.name: [ip for ip in k.ips if len(holders[ip]) <= 1] for k in kubelets}
    node_subnets = {subnet(ip) for ips in own_ips.values() for ip in ips}

    def is_shared(address: str, claimants: list[Kubelet]) -> bool:
        if (
            len(claimants) < _MANY
            or address in protected
            or any((k.name, address) in taken.of_services for k in claimants)
        ):
            return False
        if not api_server_is_known and all(k.name in control_plane for k in claimants):
            return False  # It may be the API server's VIP, which sharing would open to every node.
        # Several liars do not make a Node's name, its only IP or its main IP a shared one.
        return not any(
            address == k.name or not own_ips[k.name] or (address == k.ips[0] and subnet(address) in node_subnets)
            for k in claimants
        )

    # Any node can have a shared address, so a name is never proposed.
    common = {address for address in holders if parse_ip(address) and is_shared(address, holders[address])}
    shared = {
        address: [k.name for k in claimants]
        for address, claimants in holders.items()
        if not reserved_as(address, serving)
        and (address in serving.shared or (address in common and taken.is_complete))
    }

    nodes_near: dict[object, set[str]] = defaultdict(set)
    for kubelet in kubelets:
        for ip in kubelet.ips:
            nodes_near[_site(ip)].add(kubelet.name)

    def is_far_off(address: str) -> bool:
        """A range lets nodes have a ServiceCIDR's IPs, so one Node's word is not enough while those are unknown."""
        ip = parse_ip(address)
        if not ip or ip.is_global or taken.is_complete or taken.service_cidrs or address in serving.ranges:
            return False
        return len(nodes_near[_site(address)]) == 1 and len(kubelets) > 2

    def doubt(kubelet: Kubelet, address: str) -> str:
        if address in kubelet.dns_names and not is_dns_name(address):
            return "Not a DNS name. Correct the Node's addresses"
        if (
            (kubelet.name, address) in taken.of_services
            and not reserved_as(address, serving)
            and address not in protected
        ):
            return "A Service's or a pod's. `csr-approver preflight` says what to do"
        if address in serving.inventory.get(kubelet.name, ()):
            return ""
        if reserved_as(address, serving):
            return "Reserved. Correct the Node's addresses"
        if address in shared:
            return ""
        if address in protected:
            return "" if kubelet.name in control_plane else "The API server's. Find out why a worker lists it"
        if address in common:
            return (
                "Several Nodes list it, but it may be the API server's or a Service's. Run this where it can read "
                "those, or add it to serving.sharedAddresses yourself"
            )
        if is_far_off(address):
            return "No other Node is near it, and it may be in the Services' range. Run this where it can read that"
        if len(holders[address]) > 1:
            return "Claimed by several Nodes. Find out which is right, and give it that address in serving.inventory"
        return ""

    owners = []
    for kubelet in kubelets:
        own = set()
        for address in kubelet.addresses:
            if why := doubt(kubelet, address):
                draft.leave_out(why, kubelet.name, address)
            elif address not in shared:
                own.add(address)
        names, ips = (tuple(a for a in addresses if a in own) for addresses in (kubelet.dns_names, kubelet.ips))
        owners.append(replace(kubelet, dns_names=names, ips=ips))
    asked = {address for k in kubelets for address in k.ips + tuple(filter(is_dns_name, k.dns_names))}
    reported = {kubelet.name: kubelet.addresses for kubelet in kubelets}
    return Sorted(reported, owners, {address: shared[address] for address in sorted(asked.intersection(shared))})


def _site(ip: str) -> Network:
    """A network that is far larger than one subnet: the /16, or the /56."""
    return subnet(ip).supernet(8)


def hosts_in_certificate(kubelets: Sequence[Kubelet], policy: Policy, api_server: Sequence[str]) -> set[str]:
    """The entries that are in the API server's certificate only because its installer put every host there.

    A node can list any address, but cannot choose its name after it joined. So we go by the names, and only if the
    certificate has those of most workers. One worker that claims the API server's address changes nothing.
    """
    entries = AddressSet(api_server)
    workers = [k for k in kubelets if not k.node.has_label(policy.control_plane_label)]
    named = [k for k in workers if k.name in entries]
    if len(named) < max(2, len(workers) / 2):
        return set()
    found: set[str] = set()
    for kubelet in named:
        for name in (kubelet.name, *kubelet.dns_names):
            if f"{name}.".startswith(f"{kubelet.name}."):
                found.update(entries.covering(name))
        for is_v6 in (False, True):
            ips = [ip for ip in kubelet.ips if ip in entries and (":" in ip) == is_v6]
            if len(ips) == 1 and kubelet.name in api_server:  # Of two, either may be the API server's.
                found.update(ips)
    on_control_plane = {a for k in kubelets if k.node.has_label(policy.control_plane_label) for a in k.addresses}
    return {entry for entry in found - on_control_plane if not reserved_as(entry, policy.serving)}
