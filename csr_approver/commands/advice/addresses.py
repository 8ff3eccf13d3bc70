"""Advice on the names and IPs of a serving request.

A node can write any address into its Node. So policy lines are offered only for what an honest node could plausibly
have, and never such that a worker gets the API server's address.
"""

from collections.abc import Iterator

from csr_approver.commands.advice.fix import Fix, by_hand
from csr_approver.core.addresses import AddressSet, is_dns_name, is_loopback_name, parse_ip
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks import identity
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown
from csr_approver.core.node import Holders
from csr_approver.core.patterns import NODE_PLACEHOLDER, literal, matches_any

_NODE_IP = Fix(
    "If the node's only IP is one that other machines have too, such as 10.0.2.15 behind a VM's NAT, set the kubelet's "
    "--node-ip to an IP of its own, and restart the kubelet. Sharing that IP would leave the node unreachable."
)
_OWN_ADDRESSES = "Correct the node's addresses with the kubelet's --node-ip or --hostname-override, and restart it."


def deny_if_compromised(case: Case) -> Fix:
    return Fix(
        "If nobody gave the node this address, treat it as compromised, and deny the request:",
        commands=(by_hand("deny", case.request),),
    )


def _conflicts(case: Case) -> dict[str, Holders]:
    found = identity.conflicts(case)
    return {} if isinstance(found, Unknown) else found


def _inventory_entry(case: Case, condition: str, despite: set[str]) -> Iterator[Fix]:
    """An entry lifts other checks for all that it lists, so it is offered only if they object to nothing else."""
    serving, addresses = case.policy.serving, case.x509.addresses
    entry = serving.inventory.get(case.node_name, ())
    contested = {*identity.reserved_claims(case), *_conflicts(case)}
    contested |= {address for address in addresses if address in serving.inventory_owners and address not in entry}
    if not identity.is_control_plane(case):
        contested |= set(identity.api_server_claims(case))
    if contested <= despite and all(map(is_dns_name, case.x509.dns_names)):
        yield Fix(
            f"{condition} check that every address below is this node's own, and give them to it in the policy:",
            {"serving": {"inventory": {case.node_name: list(dict.fromkeys([*entry, *addresses]))}}},
        )


def malformed_name(case: Case) -> Iterator[Fix]:
    yield Fix(_OWN_ADDRESSES)
    yield deny_if_compromised(case)


def reserved_address(case: Case) -> Iterator[Fix]:
    yield Fix(f"{_OWN_ADDRESSES} A node whose name changes must bootstrap again.")
    if any(address in case.policy.serving.reserved for address in identity.reserved_claims(case)):
        yield Fix("If serving.reservedAddresses covers nodes' own addresses by mistake, narrow it.")
    if is_loopback_name(case.node_name):
        yield from _inventory_entry(case, "If you cannot rename the machine,", despite={case.node_name})
    yield deny_if_compromised(case)


def address_not_on_node(case: Case) -> Iterator[Fix]:
    if case.policy.deny == "never":
        text = "If the node's address has changed, deny this request, and the kubelet asks again for the new one:"
        yield Fix(text, commands=(by_hand("deny", case.request),))
    else:
        yield Fix(
            "If the node's address has changed, wait: the old request is denied, and the kubelet asks again for the "
            "new address. If this repeats, find out what else writes the Node's addresses, such as a cloud controller."
        )


def api_server_address(case: Case) -> Iterator[Fix]:
    claims = identity.api_server_claims(case)
    if label := case.policy.control_plane_label:
        command = f"kubectl label node {case.node_name} {label}="
        yield Fix("If the node runs an API server, give it the control-plane label:", commands=(command,))
    else:
        yield from _inventory_entry(case, "If the node runs an API server,", despite=set(claims))
    if narrower := _api_server_addresses_without(case):
        yield Fix(
            "If it is a worker, and only counts as the API server because the certificate lists workers or has a "
            "wildcard, say in the policy which addresses are the API server's. This list leaves out what the node "
            "reports, and a node can lie, so check that it has the Service's IP, the VIP and every name that clients "
            "use for the API server. `csr-approver preflight` gives one list for all Nodes:",
            {"serving": {"apiServerAddresses": narrower}},
        )
    elif identity.lacks_own_ip(case, claims):
        yield _NODE_IP
    else:
        yield Fix(
            f"A worker must not have the API server's address. {_OWN_ADDRESSES} If no client uses the address for the "
            "API server, list those that they do use in serving.apiServerAddresses."
        )
    yield deny_if_compromised(case)


def _api_server_addresses_without(case: Case) -> list[str]:
    """The API server's addresses less this node's; empty if the request does not look like a listed worker's."""
    theirs, claims = identity.api_server_addresses(case), identity.api_server_claims(case)
    host = case.facts.api_server_host()
    if isinstance(theirs, Unknown) or host in claims or not claims.keys().isdisjoint(_conflicts(case)):
        return []
    names = [address for address in claims if parse_ip(address) is None]
    # A worker that is listed has its own name there, and no more than one IP of each family.
    families = [":" in address for address in claims if address not in names]
    if not names or not all(_is_own_name(case, name) for name in names) or len(families) > len(set(families)):
        return []
    # A wildcard explains the name, but not why the certificate has the IP.
    if families and set(names).isdisjoint(theirs.entries):
        return []
    dropped = {entry for address in claims for entry in theirs.covering(address)}
    if any("/" in entry for entry in dropped):
        return []
    kept = [entry for entry in _policy_entries(theirs) if entry not in dropped]
    # The controller may connect to another host than this command does, so this one must outlast its wildcard.
    if isinstance(host, str) and not dropped.isdisjoint(theirs.covering(host)):
        kept.append(host)
    # An empty list would mean the certificate again.
    return kept or ["kubernetes.default.svc"]


def _policy_entries(addresses: AddressSet) -> list[str]:
    """A certificate can have names that a policy cannot, and no node can get those either."""
    return [e for e in addresses.entries if is_dns_name(e.removeprefix("*.")) or parse_ip(e.partition("/")[0])]


def _is_own_name(case: Case, name: str) -> bool:
    return name in (case.node_name, case.node_name.partition(".")[0]) or name.startswith(f"{case.node_name}.")


def address_conflict(case: Case) -> Iterator[Fix]:
    found, claims = _conflicts(case), identity.api_server_claims(case)
    contested = [address for address in found if address not in claims]
    lacks_own_ip = identity.lacks_own_ip(case, found)
    if lacks_own_ip:
        yield _NODE_IP
    yield deny_if_compromised(case)
    yield Fix("If the other Node's machine is gone, delete that Node, or wait until its status is Unknown.")
    if case.x509.ips and set(case.x509.ips) <= found.keys() and not lacks_own_ip:
        return  # A kubelet asks for all its addresses, and this request leaves out the node's own IP.
    if all(found[address].count == 1 for address in contested):
        yield from _inventory_entry(case, "If the other Node is lying,", despite=set(contested))
    is_a_nodes_name = any(address in (case.node_name, *found[address].names) for address in contested)
    if contested and not lacks_own_ip and not is_a_nodes_name:
        yield _sharing(case, contested)


def _sharing(case: Case, addresses: list[str]) -> Fix:
    serving, theirs = case.policy.serving, identity.api_server_addresses(case)
    if isinstance(theirs, Unknown) or not (serving.api_server_addresses or looks_like_api_server(theirs.entries)):
        return Fix(
            "If several nodes really use the address, first list the API server's addresses in "
            "serving.apiServerAddresses, and ask again. We cannot tell from here whether it is one of them."
        )
    if identity.is_control_plane(case):
        return Fix(
            "If it is the control plane's VIP, count it as the API server's in the policy. Every control-plane node "
            "can then have it, and no worker:",
            {"serving": {"apiServerAddresses": [*_policy_entries(theirs), *addresses]}},
        )
    return Fix(
        "If it is a NAT address or a VIP that several workers really use, share it in the policy. Any node can then "
        "get a certificate for it:",
        {"serving": {"sharedAddresses": [*serving.shared_addresses, *addresses]}},
    )


def dns_name_not_allowed(case: Case) -> Iterator[Fix]:
    patterns, node = case.policy.serving.dns_names, case.node_name
    added = [
        NODE_PLACEHOLDER + literal(name.removeprefix(node)) if f"{name}.".startswith(f"{node}.") else literal(name)
        for name in case.x509.dns_names
        if not matches_any(patterns, name, node)
    ]
    yield Fix(
        "If the name is the node's own, allow it in the policy. With {node}, each node can have its own name in that "
        "form. Any node can ask for a plain name while no live Node has it:",
        {"serving": {"dnsNames": [*patterns, *added]}},
    )
    yield deny_if_compromised(case)


def ip_not_allowed(case: Case) -> Iterator[Fix]:
    serving = case.policy.serving
    yield Fix(
        "If the IP is the node's own, allow it in the policy, or the network that it is in. A dual-stack cluster needs "
        "both families. Any node can ask for an IP in these ranges while no live Node has it:",
        {"serving": {"ipRanges": [*serving.ip_ranges, *(ip for ip in case.x509.ips if ip not in serving.ranges)]}},
    )
    yield deny_if_compromised(case)


def not_in_inventory(case: Case) -> Iterator[Fix]:
    yield from _inventory_entry(case, "If the node's addresses have changed,", despite=set())
    yield Fix(f"If the inventory is right, the node is wrong. {_OWN_ADDRESSES}")
    yield deny_if_compromised(case)


def inventory_conflict(case: Case) -> Iterator[Fix]:
    yield Fix("If the address has moved to this node, move it in serving.inventory too, to an entry for this node.")
    yield deny_if_compromised(case)
