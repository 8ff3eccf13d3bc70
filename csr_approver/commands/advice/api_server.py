"""Advice for a node that asks for an address of the API server. No policy lines may give one to a worker."""

from collections.abc import Iterator

from csr_approver.commands.advice.addresses import NODE_IP, OWN_ADDRESSES, deny_if_compromised, policy_entries
from csr_approver.commands.advice.contested import inventory_entry
from csr_approver.commands.advice.fix import Fix, loosening
from csr_approver.core.addresses import AddressSet, parse_ip
from csr_approver.core.checks import api_server, neighbours, services
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown

_RESTRICTED_LABEL = "node-restriction.kubernetes.io/control-plane"

API_SERVER_UNKNOWN = (
    "With -f, run this against the cluster, since files cannot tell. Otherwise, check that we may get the "
    "EndpointSlice default/kubernetes and the ConfigMap kube-public/cluster-info. If we reach the API server through "
    "a proxy, and neither of those has an address, list the API server's names and IPs in serving.apiServerAddresses."
)


def api_server_address(case: Case) -> Iterator[Fix]:
    claims = api_server.claims(case)
    yield Fix(
        f"A worker must not have the API server's address. {OWN_ADDRESSES} If the API server no longer has that "
        "address, remove it from its certificate and from kube-public/cluster-info."
    )
    if neighbours.lacks_own_ip(case, claims):
        yield NODE_IP
    yield deny_if_compromised(case)
    of_services = services.claims(case)
    if isinstance(of_services, Unknown) or of_services:
        return  # Nothing below would help with a Service's address.
    theirs = api_server.listed_addresses(case)
    if not isinstance(theirs, Unknown) and _looks_like_a_listed_worker(case, theirs):
        yield loosening(
            "If it is a worker, and only counts as the API server because the certificate lists workers or has a "
            "wildcard",
            "say in the policy which addresses are the API server's. This list leaves out what the node reports, and "
            "a node can lie, so check that it has the Service's IP, the VIP and every name that clients use for the "
            "API server. `csr-approver preflight` gives one list for all Nodes:",
            {"serving": {"apiServerAddresses": _without_the_node(case, theirs)}},
        )
    if case.label_can_be_forged is True:
        yield loosening(
            "Only if you know that the node runs an API server",
            "give it, and every other such node, a label that no kubelet can set. Then name that label in the policy. "
            "On k0s any worker can give itself the standard one, so that counts for nothing:",
            {"controlPlaneLabel": _RESTRICTED_LABEL},
            (f"kubectl label node {case.node_name} {_RESTRICTED_LABEL}=",),
        )
    elif label := case.policy.control_plane_label:
        yield loosening(
            "Only if you know that the node runs an API server",
            "give it the control-plane label. With it, a node can pass for the API server, and can run "
            "csr-approver's own pods:",
            commands=(f"kubectl label node {case.node_name} {label}=",),
        )
    else:
        yield from inventory_entry(case, "If the node runs an API server", despite=claims)


def _looks_like_a_listed_worker(case: Case, theirs: AddressSet) -> bool:
    """Whether the API server's list has the node's addresses as it would if its installer had put every node in."""
    claims, of_other_nodes = api_server.claims(case), neighbours.conflicts(case)
    if isinstance(of_other_nodes, Unknown):
        return False
    if not claims.keys().isdisjoint([*api_server.addresses_in_use(case), *of_other_nodes]):
        return False
    names = [address for address in claims if parse_ip(address) is None]
    ips = [address for address in claims if address not in names]
    if not names or not all(_is_own_name(case, name) for name in names):
        return False
    if any("/" in entry for ip in ips for entry in theirs.covering(ip)):
        return False  # The operator wrote that range, and it has other addresses too.
    if set(names).isdisjoint(theirs.entries):
        return not ips  # A wildcard explains a name, but not an IP.
    # A listed worker has one IP of each family there. A name with no IP is one for the API server, such as "api".
    families = {":" in ip for ip in ips}
    return bool(ips) and len(ips) == len(families)


def _without_the_node(case: Case, theirs: AddressSet) -> list[str]:
    dropped = {entry for address in api_server.claims(case) for entry in theirs.covering(address)}
    kept = [entry for entry in policy_entries(theirs) if entry not in dropped]
    # If a dropped wildcard covered the host that this command connects to, list that host by name. The controller may
    # connect to another, and would then not know of it.
    kept += [host for host in api_server.addresses_in_use(case) if not dropped.isdisjoint(theirs.covering(host))]
    return kept or ["kubernetes.default.svc"]  # An empty list would mean the whole certificate again.


def _is_own_name(case: Case, name: str) -> bool:
    return name in (case.node_name, case.node_name.partition(".")[0]) or name.startswith(f"{case.node_name}.")
