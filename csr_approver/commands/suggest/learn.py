"""A policy that fits a cluster's Nodes, and the next Node of each family, and little else."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Network, collapse_addresses
from typing import Any

from csr_approver.commands.advice import case_of
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.rehearsal import rehearse
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.suggest import node_names
from csr_approver.commands.suggest.dns_names import fit_dns_names
from csr_approver.commands.suggest.draft import Draft, Entry, entry_for, kept
from csr_approver.commands.suggest.machine_settings import fit_machines
from csr_approver.commands.suggest.ownership import Taken, hosts_in_certificate, sort_addresses
from csr_approver.core.addresses import AddressSet, Network, is_dns_name, is_node_name, parse_ip, parse_network, subnet
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks import api_server, services
from csr_approver.core.checks.identity import reserved_as
from csr_approver.core.facts import ApiServerEndpoints, IpsOf, Question, ServiceRanges, Unknown
from csr_approver.core.machine import MachineIndex
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.facts.services import SERVICES
from csr_approver.facts.source import Fixed
from csr_approver.kube.client import ApiError, Json
from csr_approver.text import counted, listed

_NO_DNS = Fixed(lambda _: Unknown("it is not needed here"), [IpsOf])


async def learn(snapshot: Snapshot) -> Draft:
    """The facts come from judging each Node's request, as `preflight` does."""
    policy = snapshot.policy
    kubelets = [kubelet for kubelet in await snapshot.kubelets() if kubelet.name not in policy.blocked_nodes]
    facts: dict[Question[Any], Any] = {}
    of_services = set()
    unknown: Unknown | None = None
    # A pattern in bootstrap.nodeNames would excuse a node's own name, even one that its Node does not list yet.
    asking = [
        replace(k, dns_names=tuple({k.name, *k.dns_names}) if is_dns_name(k.name) else k.dns_names) for k in kubelets
    ]
    async for evaluation in rehearse(snapshot, asking, _NO_DNS):
        facts |= {q: evaluation.facts[q] for q in (ApiServerEndpoints(), ServiceRanges()) if q in evaluation.facts}
        case = case_of(evaluation)
        if case is None:
            continue
        claims = services.claims(case)
        if isinstance(claims, Unknown):
            unknown = claims
        else:
            of_services |= {(case.node_name, address) for address in claims}
        unknown = unknown or api_server.doubt(case)
        if case.has_control_plane_label and not case.is_control_plane:
            unknown = unknown or Unknown(f"Node {case.node_name} may have set its control-plane label itself")
    answers = snapshot.certificate, facts.get(ApiServerEndpoints()), facts.get(ServiceRanges())
    certificate, endpoints, cidrs = (answer if isinstance(answer, tuple) else () for answer in answers)
    names = await _service_names(snapshot)
    if isinstance(names, Unknown):
        unknown, names = names, []
    taken = Taken(certificate, endpoints, cidrs, of_services, names, unknown.why if unknown else "")
    draft = suggest(kubelets, policy, taken, await snapshot.machines())
    if snapshot.client and unknown:
        draft.warnings.append(f"An address of a Service or of the API server may have been let in: {unknown.why}.")
    draft.warnings.extend(problem.message for problem in snapshot.problems)
    return draft


async def _service_names(snapshot: Snapshot) -> list[str] | Unknown:
    def read(service: Json) -> tuple[str, str]:
        name, namespace = service["metadata"]["name"], service["metadata"].get("namespace") or "default"
        return name, f"{name}.{namespace}"

    if not {"node-client", "node-serving"} <= set(snapshot.policy.recognizers):
        return []  # They matter only where bootstrap.nodeNames can excuse a serving request.
    try:
        return [name for names in await snapshot.list(SERVICES, read) for name in names]
    except ApiError as error:
        return Unknown(str(error))


def suggest(kubelets: Sequence[Kubelet], base: Policy, taken: Taken, machines: MachineIndex | Unknown) -> Draft:
    """Keeps what `base` sets, except the lists that are learned."""
    draft = Draft(
        base.to_json(),
        f"Suggested from what {counted(len(kubelets), 'Node')} reported. A compromised node can report anything about "
        "itself, so read each line, above all those marked REVIEW. Then run `csr-approver preflight --policy FILE`.",
    )
    if silent := [kubelet.name for kubelet in kubelets if not kubelet.ips or kubelet.node.oversized]:
        draft.warnings.append(f"These Nodes list no IP, or too many addresses, so may not fit: {listed(silent)}.")
    of_api_server = base.serving.api_server_addresses or _api_server(draft, kubelets, base, taken.certificate)
    addresses = sort_addresses(draft, [k for k in kubelets if not k.node.oversized], base, of_api_server, taken)
    owners, shared = addresses.owners, addresses.shared
    if not any(kubelet.ips for kubelet in owners):
        raise ConfigError("no Node has an IP of its own, so there is nothing to learn from; `preflight` shows why")
    names = [kubelet.name for kubelet in owners if is_node_name(kubelet.name)]
    labelled = [k.name for k in kubelets if k.node.has_label(base.control_plane_label) and is_node_name(k.name)]
    control_plane = node_names.guessable(labelled, names)
    # Only control-plane Nodes still have an address of the API server here.
    protected = AddressSet([*of_api_server, *taken.endpoints])
    vouched = {name for kubelet in owners for name in kubelet.dns_names if name in protected}
    vouched.update(base.serving.inventory_owners)
    if base.machines.enabled:
        if isinstance(machines, Unknown):
            raise ConfigError(f"the policy needs Machines, but {machines.why}")
        nodes = {k.name: [*k.addresses, *(a for a in k.node.addresses if a in shared)] for k in owners}
        fit_machines(draft, nodes, machines, base.machines, control_plane)
        vouched.update(address for machine in machines for address in (*machine.names, *machine.addresses))

    if "node-client" in base.recognizers:
        # With Machines, a token cannot take a name in advance, and Cluster API makes no node tokens.
        _set_node_names(draft, names, set() if base.machines.enabled else control_plane, base, taken)
    fit_dns_names(draft, addresses, base, vouched, may_list=taken.is_complete and not base.machines.enabled)
    ranges = [*_outside_services(_ranges(owners), base, taken), *(Entry(a, "shared") for a in shared if parse_ip(a))]
    _set_ip_ranges(draft, ranges, len(owners))
    sharing = kept(base.serving.shared_addresses) + [
        Entry(address, f"{len(nodes)} Nodes list it beside their own", review=True)
        for address, nodes in shared.items()
        if address not in base.serving.shared
    ]
    comment = "Such as a bridge's or a NAT gateway's. Any node can get a certificate for these."
    draft.set("serving.sharedAddresses", sharing, comment)
    return draft


def _api_server(draft: Draft, kubelets: Sequence[Kubelet], base: Policy, certificate: tuple[str, ...]) -> Sequence[str]:
    """The addresses to protect. The draft lists them if the certificate has more."""
    if not certificate:
        draft.notes.append(
            "The API server's certificate was not seen. Run this against the cluster to have its addresses and the "
            "Services' left out, and, if it names the workers as KubeKey's does, to get serving.apiServerAddresses."
        )
    hosts = hosts_in_certificate(kubelets, base, certificate)
    if not hosts or not looks_like_api_server(certificate):
        return certificate
    rest = [a for a in certificate if a not in hosts and (parse_ip(a) or is_dns_name(a.removeprefix("*.")))]
    comment = (
        f"The API server's certificate also names the workers ({listed(sorted(hosts), 6)}), which would hold "
        "them all. This is the rest of it. Add any other address at which clients reach the API server."
    )
    draft.set("serving.apiServerAddresses", rest, comment, review=True)
    return rest


def _set_node_names(draft: Draft, names: list[str], control_plane: set[str], base: Policy, taken: Taken) -> None:
    names = [name for name in names if (name, name) not in taken.of_services and not reserved_as(name, base.serving)]
    comment = "A join under any other name is held."
    if control_plane:
        comment += (
            " Control-plane nodes are listed one by one, or any token could take the next one's name in advance. "
            + node_names.ADD_THE_NEXT
        )
    draft.set("bootstrap.nodeNames", list(node_names.entries(names, control_plane, taken.service_names)), comment)


def _set_ip_ranges(draft: Draft, entries: list[Entry], total: int) -> None:
    scattered = {entry for entry in entries if entry.review and parse_network(entry.value).is_global}
    if len(scattered) <= max(2, total / 2):
        comment = "A new node outside these ranges is held. If you know the nodes' real subnets, write those."
        draft.set("serving.ipRanges", entries, comment)
        return
    # Where it is the rule, marking each would hide the real outliers.
    entries = [entry._replace(review=False) if entry in scattered else entry for entry in entries]
    comment = (
        "The public IPs are scattered, so the next node will probably be outside these ranges, and be held. Replace "
        "them with your provider's, or list each node in serving.inventory and remove this key."
    )
    draft.set("serving.ipRanges", entries, comment, review=True)


def _ranges(kubelets: Sequence[Kubelet]) -> Iterator[Entry]:
    subnets: dict[Network, set[str]] = defaultdict(set)
    for kubelet in kubelets:
        for ip in kubelet.ips:
            subnets[subnet(ip)].add(kubelet.name)
    for version in (4, 6):
        remaining: list[Any] = sorted((n for n in subnets if n.version == version), reverse=True)
        for network in collapse_addresses([*remaining, *(_sparse_networks(subnets) if version == 4 else ())]):
            parts = []
            while remaining and remaining[-1].subnet_of(network):
                parts.append(subnets[remaining.pop()])
            entry = entry_for(str(network), set().union(*parts), len(kubelets))
            alone = sorted({node for nodes in parts if len(nodes) == 1 for node in nodes})
            if alone and not entry.review and len(parts) > 1:
                entry = Entry(entry.value, f"{entry.note}; alone in its subnet: {listed(alone, 2)}", review=True)
            yield entry


def _outside_services(entries: Iterable[Entry], base: Policy, taken: Taken) -> Iterator[Entry]:
    """A range would let any node have the free IPs of a ServiceCIDR, so only the operator's own may overlap one."""
    cidrs: list[Any] = [parse_network(cidr) for cidr in taken.service_cidrs]
    yield from kept(one for one in base.serving.ip_ranges if any(map(parse_network(one).overlaps, cidrs)))
    for entry in entries:
        parts: list[Any] = [parse_network(entry.value)]
        for cidr in cidrs:
            around = [part for part in parts if part.overlaps(cidr) and part.supernet_of(cidr)]
            parts = [part for part in parts if not part.overlaps(cidr)]
            parts += [rest for part in around for rest in part.address_exclude(cidr)]
        yield from (entry._replace(value=str(part)) for part in sorted(parts))


def _sparse_networks(subnets: dict[Network, set[str]]) -> Iterator[IPv4Network]:
    """Where many Nodes are alone in their /24, as in a cloud's large subnets, the next one will be in yet another.

    Only a private network is widened: between public addresses are other people's.
    """
    neighbours: dict[IPv4Network, list[IPv4Network]] = defaultdict(list)
    for network in subnets:
        if isinstance(network, IPv4Network) and not network.is_global:
            neighbours[network.supernet(new_prefix=16)].append(network)
    for networks in neighbours.values():
        nodes = {node for network in networks for node in subnets[network]}
        alone = {node for network in networks if len(subnets[network]) == 1 for node in subnets[network]}
        if len(alone) >= max(3, len(nodes) / 4):
            widened = min(networks)
            while not max(networks).subnet_of(widened):
                widened = widened.supernet()
            yield widened
