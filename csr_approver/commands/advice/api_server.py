"""Advice for a node that asks for an address of the API server. No policy lines may give one to a worker."""

from collections.abc import Iterator

from csr_approver.commands.advice.addresses import (
    NODE_IP,
    OWN_ADDRESSES,
    conflicts,
    deny_if_compromised,
    inventory_entry,
    policy_entries,
    service_claims,
)
from csr_approver.commands.advice.fix import Fix
from csr_approver.core.addresses import parse_ip
from csr_approver.core.checks import api_server, neighbours
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown


def api_server_address(case: Case) -> Iterator[Fix]:
    claims = api_server.claims(case)
    if narrower := _addresses_without(case):
        yield Fix(
            "If it is a worker, and only counts as the API server because the certificate lists workers or has a "
            "wildcard, say in the policy which addresses are the API server's. This list leaves out what the node "
            "reports, and a node can lie, so check that it has the Service's IP, the VIP and every name that clients "
            "use for the API server. `csr-approver preflight` gives one list for all Nodes:",
            {"serving": {"apiServerAddresses": narrower}},
        )
    else:
        yield Fix(
            f"A worker must not have the API server's address. {OWN_ADDRESSES} If no client uses the address for the "
            "API server, list those that they do use in serving.apiServerAddresses, and see that "
            "kube-public/cluster-info is up to date."
        )
        if neighbours.lacks_own_ip(case, claims):
            yield NODE_IP
    yield deny_if_compromised(case)
    if service_claims(case):
        return  # No label would help.
    if label := case.policy.control_plane_label:
        yield Fix(
            "Only if you know that the node runs an API server, give it the control-plane label. With it, a node can "
            "pass for the API server, and can run csr-approver's own pods:",
            commands=(f"kubectl label node {case.node_name} {label}=",),
        )
    else:
        yield from inventory_entry(case, "If the node runs an API server,", despite=set(claims))


def _addresses_without(case: Case) -> list[str]:
    """The API server's addresses less this node's; empty if the request does not look like a listed worker's."""
    theirs, claims = api_server.listed_addresses(case), api_server.claims(case)
    in_use = api_server.addresses_in_use(case)
    if isinstance(theirs, Unknown) or not claims.keys().isdisjoint([*in_use, *conflicts(case)]):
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
    kept = [entry for entry in policy_entries(theirs) if entry not in dropped]
    # The controller may connect to another host than this command does, so this one must outlast its wildcard.
    kept += [address for address in in_use if not dropped.isdisjoint(theirs.covering(address))]
    # An empty list would mean the certificate again.
    return kept or ["kubernetes.default.svc"]


def _is_own_name(case: Case, name: str) -> bool:
    return name in (case.node_name, case.node_name.partition(".")[0]) or name.startswith(f"{case.node_name}.")
