"""Advice on the addresses of a serving request.

A node can write any address into its Node. So policy lines are offered only for what an honest node could plausibly
have, and never such that a worker gets the API server's address.
"""

import math
from collections.abc import Iterator

from csr_approver.commands.advice.contested import inventory_entry, is_uncontested
from csr_approver.commands.advice.fix import COMPROMISED, Fix, by_hand, loosening
from csr_approver.core.addresses import AddressSet, is_dns_name, is_loopback_name, parse_ip, short_name
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks import api_server, identity, neighbours, services
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown

NODE_IP = Fix(
    "If the node's only IP is one that other machines have too, such as 10.0.2.15 behind a VM's NAT, set the kubelet's "
    "--node-ip to an IP of its own, and restart the kubelet. Sharing that IP would leave the node unreachable."
)
OWN_ADDRESSES = "Correct the node's addresses with the kubelet's --node-ip or --hostname-override, and restart it."
RENAMING = "A worker whose name changes must join again, as a new node. Do not rename a control-plane node."


def deny_if_compromised(case: Case) -> Fix:
    return by_hand("deny", case.request, f"If nobody gave the node this address, {COMPROMISED}. Deny the request:")


def malformed_name(case: Case) -> Iterator[Fix]:
    yield Fix(OWN_ADDRESSES)
    yield deny_if_compromised(case)


def reserved_address(case: Case) -> Iterator[Fix]:
    if looks_like_api_server(case.x509.dns_names):
        yield Fix(
            "If the node runs a local proxy for the API server, such as OpenYurt's YurtHub, this is the proxy's "
            "request, and not the kubelet's. Leave it to the approver that comes with the proxy, and check that one if "
            "the request stays pending. csr-approver never gives a node the API server's Service names."
        )
        yield by_hand("deny", case.request, f"If the node runs no such proxy, {COMPROMISED}. Deny the request:")
        return
    yield Fix(f"{OWN_ADDRESSES} {RENAMING}")
    if any(address in case.policy.serving.reserved for address in identity.reserved_claims(case)):
        yield loosening("If serving.reservedAddresses covers nodes' own addresses by mistake", "narrow it.")
    if is_loopback_name(case.node_name):
        yield from inventory_entry(case, "If you cannot rename the machine", despite={case.node_name})
    yield deny_if_compromised(case)


def address_not_on_node(case: Case) -> Iterator[Fix]:
    if case.policy.deny == "never":
        text = "If the node's address has changed, deny this request, and the kubelet asks again for the new one:"
        yield by_hand("deny", case.request, text)
    else:
        yield Fix(
            "If the node's address has changed, wait: the old request is denied, and the kubelet asks again for the "
            "new address. If this repeats, find out what else writes the Node's addresses, such as a cloud controller."
        )


def policy_entries(addresses: AddressSet) -> list[str]:
    """Those that are valid in a policy. A certificate can have others, such as *.*.example, which no node gets."""
    return [e for e in addresses.entries if is_dns_name(e.removeprefix("*.")) or parse_ip(e.partition("/")[0])]


def address_conflict(case: Case) -> Iterator[Fix]:
    if neighbours.is_silent(case):
        yield Fix(
            "This Node no longer reports, and another Node has its address. If its machine is gone, or has joined "
            "again under another name, delete this Node:",
            commands=(f"kubectl delete node {case.node_name}",),
        )
        yield Fix("If its machine is only down, give it an address of its own before it starts again.")
        return
    found = neighbours.conflicts(case)
    assert not isinstance(found, Unknown), "the check has failed on these"
    if all(holders.released_at < math.inf for holders in found.values()):
        yield Fix(
            "If the other Node's machine is gone, or has another address now, wait. That Node is silent, and gives up "
            "the address at the time that the reason gives. To free it sooner, delete that Node."
        )
        yield Fix(f"If the other machine is only rebooting, this node is wrong. {OWN_ADDRESSES}")
        yield deny_if_compromised(case)
        return
    lacks_own_ip = neighbours.lacks_own_ip(case, found)
    if lacks_own_ip:
        yield NODE_IP
    yield deny_if_compromised(case)
    yield Fix(
        "If the other Node's machine is gone, delete that Node. A silent Node keeps its name for as long as it exists, "
        "and a control-plane one its addresses too. A worker keeps its addresses for releaseAfterSeconds."
    )
    asks_only_for_others_ips = bool(case.x509.ips) and all(ip in found for ip in case.x509.ips)
    if asks_only_for_others_ips and not lacks_own_ip:
        return  # No honest case fits: a kubelet asks for all its addresses, and this leaves out the node's own IP.
    of_api_server = api_server.claims(case)
    contested = [address for address in found if address not in of_api_server]
    if all(found[address].count == 1 for address in contested):
        yield Fix(f"If the other Node is lying, {COMPROMISED}. The addresses of a Node in blockedNodes do not count.")
        honest = "If both Nodes are on one host, as with a virtual kubelet, or to protect this node from a liar"
        yield from inventory_entry(case, honest, despite=contested)
    short_names = {short_name(name) for address in contested for name in (case.node_name, *found[address].names)}
    is_a_nodes_name = any(short_name(address) in short_names for address in contested)
    if contested and not lacks_own_ip and not is_a_nodes_name:
        yield _sharing(case, contested)


def _sharing(case: Case, addresses: list[str]) -> Fix:
    serving, theirs = case.policy.serving, api_server.listed_addresses(case)
    if isinstance(theirs, Unknown) or not (serving.api_server_addresses or looks_like_api_server(theirs.entries)):
        return Fix(
            "If several nodes really use the address, first list the API server's addresses in "
            "serving.apiServerAddresses, and ask again. We cannot tell from here whether it is one of them."
        )
    if case.is_control_plane:
        return loosening(
            "If it is the control plane's VIP",
            "count it as the API server's in the policy. Every control-plane node can then have it, and no worker:",
            {"serving": {"apiServerAddresses": [*policy_entries(theirs), *addresses]}},
        )
    return loosening(
        "If it is a NAT address or a VIP that several workers really use",
        "share it in the policy. Any node can then get a certificate for it:",
        {"serving": {"sharedAddresses": [*serving.shared_addresses, *addresses]}},
    )


def service_address(case: Case) -> Iterator[Fix]:
    claims = services.claims(case)
    assert not isinstance(claims, Unknown), "the check has failed on these"
    kinds = {claim.kind for claim in claims.values()}
    yield Fix(
        f"A node must not have a Service's address, which a kubelet can pick up from an interface. {OWN_ADDRESSES} "
        f"{RENAMING} Or delete the Service, if it should not exist."
    )
    yield deny_if_compromised(case)
    if "clusterIP" in kinds:
        return  # No policy gives a node one.
    yield from inventory_entry(case, "If the address really is the node's", despite=claims)
    # These two have no lines. A pool or a network that we guessed from one node's word could cover other Services.
    if kinds == {"name"} and all(f"{name}.".startswith(f"{case.node_name}.") for name in claims):
        yield loosening(
            "If all your nodes are really named so",
            "list every pool's names in bootstrap.nodeNames, and their domain in serving.dnsNames, with {node} before "
            "it. Anyone who has a token can then get such a name, even if a Service has it too.",
        )
    if kinds == {"range"}:
        yield loosening(
            "If the nodes' network overlaps the ServiceCIDR",
            "list all the nodes' networks in serving.ipRanges, as narrowly as you can. Any node can then get an IP "
            "there that a Service is given later.",
        )


def ip_not_allowed(case: Case) -> Iterator[Fix]:
    serving = case.policy.serving
    yield Fix(f"If the policy is right, the node is wrong. {OWN_ADDRESSES}")
    if is_uncontested(case):  # An IP in ipRanges may be in the ServiceCIDR.
        yield loosening(
            "If the IP is the node's own",
            "allow it in the policy, or the network that it is in. A dual-stack cluster needs both families. Any node "
            "can ask for an IP in these ranges while no other Node has it:",
            {"serving": {"ipRanges": [*serving.ip_ranges, *(ip for ip in case.x509.ips if ip not in serving.ranges)]}},
        )
    yield deny_if_compromised(case)


def not_in_inventory(case: Case) -> Iterator[Fix]:
    yield Fix(f"If the inventory is right, the node is wrong. {OWN_ADDRESSES}")
    yield from inventory_entry(case, "If the node's addresses have changed")
    yield deny_if_compromised(case)


def inventory_conflict(case: Case) -> Iterator[Fix]:
    yield Fix(f"If the inventory is right, the node is wrong. {OWN_ADDRESSES}")
    yield loosening("If the address has moved to this node", "move it in serving.inventory, to an entry for this node.")
    yield deny_if_compromised(case)
