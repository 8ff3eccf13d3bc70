"""A policy that fits a cluster's Nodes, and the next Node of each family, and little else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, collapse_addresses
from typing import Any

from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.suggest.draft import Draft, Entry, Setting, kept, needed_by
from csr_approver.commands.suggest.families import families
from csr_approver.commands.suggest.machine_settings import MachineGaps
from csr_approver.commands.suggest.ownership import Ownership, describe, hosts_in_certificate, sort_addresses, subnet
from csr_approver.core.addresses import Network, is_dns_name, is_node_name, parse_ip, parse_network
from csr_approver.core.api_server import certificate_warning, looks_like_api_server
from csr_approver.core.checks.identity import reserved_as
from csr_approver.core.facts import Unknown
from csr_approver.core.machine import MachineIndex
from csr_approver.core.patterns import NODE_PLACEHOLDER, literal
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.text import counted, listed

Users = dict[str, set[str]]  # the Nodes that need each pattern or range


def suggest(
    kubelets: Sequence[Kubelet], base: Policy, certificate: tuple[str, ...] | Unknown, machines: MachineIndex | Unknown
) -> Draft:
    """Keeps what `base` sets, except the lists that are learned. `certificate` has the API server's SANs."""
    seen = () if isinstance(certificate, Unknown) else certificate
    api_server, narrowed = _api_server(kubelets, base, seen)
    ownership = sort_addresses([k for k in kubelets if not k.node.oversized], base, api_server)
    if not any(kubelet.ips for kubelet in ownership.kubelets):
        raise ConfigError("no Node has an IP of its own, so there is nothing to learn from; `preflight` shows why")
    name_patterns, unrelated = _name_patterns(ownership.kubelets)
    settings, warnings = [*_learned(ownership, name_patterns, base), *narrowed], list[str]()
    if base.machines.enabled:
        if isinstance(machines, Unknown):
            raise ConfigError(f"the policy needs Machines, but {machines.why}")
        gaps = MachineGaps(ownership, machines, base.machines)
        settings += gaps.settings()
        warnings += gaps.warnings()
    learned = {setting.key: setting for setting in settings if setting.value}
    unchanged = [setting for setting in _settings(base.to_json()) if setting.key not in learned]

    notes = [
        f"Suggested from what {counted(len(kubelets), 'Node')} reported. A compromised node can report anything about "
        "itself, so read each line, above all those marked REVIEW. Then run `csr-approver preflight --policy FILE`."
    ]
    if isinstance(certificate, Unknown) and not api_server:
        notes.append(
            "The API server's certificate was not seen. If it names the workers too, as KubeKey's does, "
            "run this against the cluster to get serving.apiServerAddresses."
        )
    warnings += [f"Left out: {describe(listers)}. {why}." for why, listers in ownership.doubts.items()]
    if unrelated:
        warnings.append(
            f"Left out: {describe(unrelated)}. No other Node has such a name, and it is not made from the Node's name "
            "or IP. If it is right, add it to serving.dnsNames."
        )
    if warning := certificate_warning(base, certificate):
        warnings.append(f"{warning[0].upper()}{warning[1:]}.")
    if silent := [kubelet.name for kubelet in kubelets if not kubelet.ips or kubelet.node.oversized]:
        warnings.append(f"These Nodes list no IP, or too many addresses, so may not fit: {listed(silent)}.")
    return Draft(notes, [*unchanged, *learned.values()], warnings)


def _learned(ownership: Ownership, name_patterns: Users, base: Policy) -> Iterator[Setting]:
    kubelets, shared = ownership.kubelets, ownership.shared
    if "node-client" in base.recognizers:
        comment = "A join under any other name is held. This has no effect while the built-in approver grants joins."
        yield Setting("bootstrap.nodeNames", _entries(_node_names(kubelets, base), len(kubelets)), comment)

    names = _entries(name_patterns, len(kubelets)) + [Entry(literal(a), "shared") for a in shared if not parse_ip(a)]
    only_own = [Entry(NODE_PLACEHOLDER, "no Node has a name yet, and an empty list would allow any")]
    yield Setting("serving.dnsNames", names or only_own, "{node} is the requester's own name.")

    yield _ip_ranges(kubelets, [address for address in shared if parse_ip(address)])

    sharing = kept(base.serving.shared_addresses) + [
        Entry(address, f"{len(nodes)} Nodes list it beside their own", review=True)
        for address, nodes in shared.items()
        if address not in base.serving.shared
    ]
    comment = "Such as a bridge's or a NAT gateway's. Any node can get a certificate for these."
    yield Setting("serving.sharedAddresses", sharing, comment)


def _settings(policy: dict[str, Any]) -> Iterator[Setting]:
    for key, value in policy.items():
        if isinstance(value, dict):
            yield from (Setting(f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield Setting(key, value)


def _api_server(
    kubelets: Sequence[Kubelet], base: Policy, certificate: Sequence[str]
) -> tuple[Sequence[str], list[Setting]]:
    """The addresses to protect, and the setting that says so if the certificate has more."""
    if base.serving.api_server_addresses:
        return base.serving.api_server_addresses, []
    hosts = hosts_in_certificate(kubelets, base, certificate)
    if not hosts or not looks_like_api_server(tuple(certificate)):
        return certificate, []
    rest = [a for a in certificate if a not in hosts and (parse_ip(a) or is_dns_name(a.removeprefix("*.")))]
    comment = (
        f"The API server's certificate also names the workers ({listed(sorted(hosts), 6)}), which would hold "
        "them all. This is the rest of it. Add any other address at which clients reach the API server."
    )
    return rest, [Setting("serving.apiServerAddresses", rest, comment, review=True)]


def _entries(users: Users, total: int) -> list[Entry]:
    return [_entry(value, nodes, total) for value, nodes in users.items()]


def _entry(value: str, nodes: set[str], total: int) -> Entry:
    """What one Node alone needs is an outlier, unless the cluster is too small to have a rule."""
    return Entry(value, needed_by(nodes), review=len(nodes) == 1 and total > 2)


def _node_names(kubelets: Sequence[Kubelet], base: Policy) -> Users:
    users: Users = defaultdict(set)
    names = sorted(k.name for k in kubelets if is_node_name(k.name) and not reserved_as(k.name, base.serving))
    for name, pattern in families(names).items():
        users[pattern].add(name)
    return users


def _name_patterns(kubelets: Sequence[Kubelet]) -> tuple[Users, dict[str, list[str]]]:
    """The patterns; and the names that nothing speaks for, with their Nodes."""
    users: Users = defaultdict(set)
    others: dict[str, Kubelet] = {}
    for kubelet in kubelets:
        for name in filter(is_dns_name, kubelet.dns_names):
            if f"{name}.".startswith(f"{kubelet.name}."):
                users[NODE_PLACEHOLDER + literal(name.removeprefix(kubelet.name))].add(kubelet.name)
            else:
                others[name] = kubelet
    patterns = families(others)
    family_nodes: Users = defaultdict(set)
    for name, kubelet in others.items():
        family_nodes[patterns[name]].add(kubelet.name)
    unrelated = {}
    for name, kubelet in others.items():
        if len(family_nodes[patterns[name]]) > 1 or _is_derived(name, kubelet):
            users[patterns[name]].add(kubelet.name)
        elif len(kubelet.dns_names) == 1:  # A host name that differs from the node's name.
            users[literal(name)].add(kubelet.name)
        else:
            unrelated[name] = [kubelet.name]
    return dict(sorted(users.items(), key=lambda item: (-len(item[1]), item[0]))), unrelated


def _is_derived(name: str, kubelet: Kubelet) -> bool:
    """Such as the short form of the node's name, or ip-10-0-1-5.ec2.internal."""
    return kubelet.name.startswith(f"{name}.") or any(ip.replace(".", "-") in name for ip in kubelet.ips)


def _ip_ranges(kubelets: Sequence[Kubelet], shared: list[str]) -> Setting:
    entries = [*_ranges(kubelets), *(Entry(ip, "shared") for ip in shared)]
    scattered = {entry for entry in entries if entry.review and parse_network(entry.value).is_global}
    if len(scattered) <= max(2, len(kubelets) / 2):
        comment = "A new node outside these ranges is held. If you know the nodes' real subnets, write those."
        return Setting("serving.ipRanges", entries, comment)
    # Where it is the rule, marking each would hide the real outliers.
    entries = [entry._replace(review=False) if entry in scattered else entry for entry in entries]
    comment = (
        "The public IPs are scattered, so the next node will probably be outside these ranges, and be held. Replace "
        "them with your provider's, or list each node in serving.inventory and remove this key."
    )
    return Setting("serving.ipRanges", entries, comment, review=True)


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
            entry = _entry(str(network), set().union(*parts), len(kubelets))
            alone = sorted({node for nodes in parts if len(nodes) == 1 for node in nodes})
            if alone and not entry.review and len(parts) > 1:
                entry = Entry(entry.value, f"{entry.note}; alone in its subnet: {listed(alone, 2)}", review=True)
            yield entry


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
