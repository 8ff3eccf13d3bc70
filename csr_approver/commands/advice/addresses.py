"""Advice on the names and IPs of a serving request.

A node can write any address into its Node. So policy lines are offered only for what an honest node could plausibly
have, and never such that a worker gets the API server's address.
"""

import re
from collections.abc import Iterator

from csr_approver.commands.advice.fix import COMPROMISED, Fix, by_hand
from csr_approver.core.addresses import AddressSet, is_dns_name, is_loopback_name, parse_ip, subnet
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks import api_server, identity, neighbours, services
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown
from csr_approver.core.node import Holders
from csr_approver.core.patterns import NODE_PLACEHOLDER, literal, matches_any

NODE_IP = Fix(
    "If the node's only IP is one that other machines have too, such as 10.0.2.15 behind a VM's NAT, set the kubelet's "
    "--node-ip to an IP of its own, and restart the kubelet. Sharing that IP would leave the node unreachable."
)
OWN_ADDRESSES = "Correct the node's addresses with the kubelet's --node-ip or --hostname-override, and restart it."


def deny_if_compromised(case: Case) -> Fix:
    return by_hand("deny", case.request, f"If nobody gave the node this address, {COMPROMISED}. Deny the request:")


def conflicts(case: Case) -> dict[str, Holders]:
    found = neighbours.conflicts(case)
    return {} if isinstance(found, Unknown) else found


def service_claims(case: Case) -> dict[str, services.Claim]:
    found = services.claims(case)
    return {} if isinstance(found, Unknown) else found


def inventory_entry(case: Case, condition: str, despite: set[str]) -> Iterator[Fix]:
    """An entry lifts other checks for all that it lists, so it is offered only if they object to nothing else."""
    serving, addresses = case.policy.serving, case.x509.addresses
    entry = serving.inventory.get(case.node_name, ())
    contested = {*identity.reserved_claims(case), *conflicts(case), *service_claims(case)}
    contested |= {address for address in addresses if address in serving.inventory_owners and address not in entry}
    if not case.is_control_plane:
        contested |= set(api_server.claims(case))
    if contested <= despite and all(map(is_dns_name, case.x509.dns_names)):
        yield Fix(
            f"{condition} check that every address below is this node's own, and give them to it in the policy:",
            {"serving": {"inventory": {case.node_name: list(dict.fromkeys([*entry, *addresses]))}}},
        )


def malformed_name(case: Case) -> Iterator[Fix]:
    yield Fix(OWN_ADDRESSES)
    yield deny_if_compromised(case)


def reserved_address(case: Case) -> Iterator[Fix]:
    yield Fix(f"{OWN_ADDRESSES} A node whose name changes must bootstrap again.")
    if any(address in case.policy.serving.reserved for address in identity.reserved_claims(case)):
        yield Fix("If serving.reservedAddresses covers nodes' own addresses by mistake, narrow it.")
    if is_loopback_name(case.node_name):
        yield from inventory_entry(case, "If you cannot rename the machine,", despite={case.node_name})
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
    """A certificate can have names that a policy cannot, and no node can get those either."""
    return [e for e in addresses.entries if is_dns_name(e.removeprefix("*.")) or parse_ip(e.partition("/")[0])]


def address_conflict(case: Case) -> Iterator[Fix]:
    found, claims = conflicts(case), api_server.claims(case)
    if neighbours.is_silent(case):
        yield Fix(
            "This Node no longer reports, and another Node has its address. If its machine is gone, or has joined "
            "again under another name, delete this Node:",
            commands=(f"kubectl delete node {case.node_name}",),
        )
        yield Fix("If its machine is only down, give it an address of its own before it starts again.")
        return
    contested = [address for address in found if address not in claims]
    lacks_own_ip = neighbours.lacks_own_ip(case, found)
    if lacks_own_ip:
        yield NODE_IP
    yield deny_if_compromised(case)
    yield Fix(
        "If the other Node's machine is gone, delete that Node. Once its status is Unknown, it keeps only its name "
        "and, if it is a control-plane Node, its IPs."
    )
    if case.x509.ips and set(case.x509.ips) <= found.keys() and not lacks_own_ip:
        return  # A kubelet asks for all its addresses, and this request leaves out the node's own IP.
    if all(found[address].count == 1 for address in contested):
        yield Fix(f"If the other Node is lying, {COMPROMISED}. The addresses of a Node in blockedNodes do not count.")
        honest = "If both Nodes are on one host, as with a virtual kubelet, or to protect this node from a liar,"
        yield from inventory_entry(case, honest, despite=set(contested))
    is_a_nodes_name = any(address in (case.node_name, *found[address].names) for address in contested)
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
        return Fix(
            "If it is the control plane's VIP, count it as the API server's in the policy. Every control-plane node "
            "can then have it, and no worker:",
            {"serving": {"apiServerAddresses": [*policy_entries(theirs), *addresses]}},
        )
    return Fix(
        "If it is a NAT address or a VIP that several workers really use, share it in the policy. Any node can then "
        "get a certificate for it:",
        {"serving": {"sharedAddresses": [*serving.shared_addresses, *addresses]}},
    )


def service_address(case: Case) -> Iterator[Fix]:
    claims, serving = service_claims(case), case.policy.serving
    kinds = {claim.kind for claim in claims.values()}
    yield Fix(
        f"A node must not have a Service's address, which a kubelet can pick up from an interface. {OWN_ADDRESSES} A "
        "node whose name changes must bootstrap again. Or delete the Service, if it should not exist."
    )
    yield deny_if_compromised(case)
    if "clusterIP" in kinds:
        return  # No policy gives a node one.
    if kinds == {"name"} and all(f"{name}.".startswith(f"{case.node_name}.") for name in claims):
        lines = {"bootstrap": {"nodeNames": [*case.policy.bootstrap.node_names, _any_number(literal(case.node_name))]}}
        if claims.keys() != {case.node_name}:
            lines["serving"] = {
                "dnsNames": [*serving.dns_names, *_patterns_for_the_rest(case, list(serving.dns_names))]
            }
        yield Fix(
            "If your nodes are really named so, say in the policy which names may join. No other name then can, so "
            "list every pool's, as `csr-approver suggest-policy` does. Anyone who has a token can ask for them:",
            lines,
        )
    if kinds == {"range"}:
        networks = [str(subnet(ip)) for ip in case.x509.ips]
        yield Fix(
            "If the nodes' network overlaps the ServiceCIDR, list it in the policy. Every node's IPs must then be in "
            "these ranges, and any node can ask for one while no Service or other Node has it:",
            {"serving": {"ipRanges": list(dict.fromkeys([*serving.ip_ranges, *networks]))}},
        )
    yield from inventory_entry(case, "If the address really is the node's,", despite=set(claims))


def foreign_name(case: Case) -> Iterator[Fix]:
    yield from inventory_entry(case, "If the name is the node's own,", despite=set())
    patterns = [rf"{NODE_PLACEHOLDER}(\..+)?"]
    yield Fix(
        "If a whole pool has such names, allow them by pattern. The patterns replace the default rule for every node; "
        "`csr-approver suggest-policy` writes some that fit all. Any node can ask for a name that matches one without "
        "{node}, while no other Node has it:",
        {"serving": {"dnsNames": [*patterns, *_patterns_for_the_rest(case, patterns)]}},
    )
    yield deny_if_compromised(case)


def dns_name_not_allowed(case: Case) -> Iterator[Fix]:
    patterns = list(case.policy.serving.dns_names)
    yield Fix(
        "If the name is the node's own, allow it in the policy. With {node}, each node can have its own name in that "
        "form. Any node can ask for a name that matches another pattern, while no other Node has it:",
        {"serving": {"dnsNames": [*patterns, *_patterns_for_the_rest(case, patterns)]}},
    )
    yield deny_if_compromised(case)


def _patterns_for_the_rest(case: Case, patterns: list[str]) -> list[str]:
    """For each requested name that none of these matches, one that also fits the node's siblings."""
    node = case.node_name
    own = re.compile(rf"(?<![a-z0-9]){re.escape(literal(node))}(?![a-z0-9])")
    rest = [literal(name) for name in case.x509.dns_names if not matches_any(patterns, name, node)]
    return list(dict.fromkeys(own.sub(NODE_PLACEHOLDER, one) if own.search(one) else _any_number(one) for one in rest))


def _any_number(pattern: str) -> str:
    """With any numbers in its first label."""
    label, dot, domain = pattern.partition(".")
    return re.sub(r"[0-9]+\b", "[0-9]+", label) + dot + domain


def ip_not_allowed(case: Case) -> Iterator[Fix]:
    serving = case.policy.serving
    yield Fix(
        "If the IP is the node's own, allow it in the policy, or the network that it is in. A dual-stack cluster needs "
        "both families. Any node can ask for an IP in these ranges while no live Node has it:",
        {"serving": {"ipRanges": [*serving.ip_ranges, *(ip for ip in case.x509.ips if ip not in serving.ranges)]}},
    )
    yield deny_if_compromised(case)


def not_in_inventory(case: Case) -> Iterator[Fix]:
    yield from inventory_entry(case, "If the node's addresses have changed,", despite=set())
    yield Fix(f"If the inventory is right, the node is wrong. {OWN_ADDRESSES}")
    yield deny_if_compromised(case)


def inventory_conflict(case: Case) -> Iterator[Fix]:
    yield Fix("If the address has moved to this node, move it in serving.inventory too, to an entry for this node.")
    yield deny_if_compromised(case)
