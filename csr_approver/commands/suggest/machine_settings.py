"""The `machines` keys of a suggested policy, from what Nodes list and their Machines do not."""

from collections import defaultdict
from collections.abc import Iterator

from csr_approver.commands.suggest.draft import Entry, Setting, kept, needed_by
from csr_approver.commands.suggest.families import families
from csr_approver.commands.suggest.ownership import Ownership, describe, subnet
from csr_approver.core.addresses import is_node_name, parse_ip
from csr_approver.core.checks.machines import has_name, keys_for, may_have
from csr_approver.core.machine import Machine, MachineIndex
from csr_approver.core.patterns import literal, matches_any
from csr_approver.core.policy import MACHINE_PLACEHOLDER, Machines
from csr_approver.text import listed


class MachineGaps:
    def __init__(self, ownership: Ownership, machines: MachineIndex, base: Machines) -> None:
        self._machines, self._base = machines, base
        self._with_address: dict[str, list[Machine]] = {}
        for machine in machines:
            for address in machine.addresses:
                self._with_address.setdefault(address, []).append(machine)
        # Each with the Nodes that need it.
        self._domains: dict[str, set[str]] = defaultdict(set)
        self._node_names: dict[str, set[str]] = defaultdict(set)
        self._ips: dict[str, set[str]] = defaultdict(set)
        self._unexplained: dict[str, list[str]] = defaultdict(list)
        self._without_machine: list[str] = []
        self._named_otherwise: list[str] = []
        self._unsettled: list[str] = []
        shared: dict[str, list[str]] = defaultdict(list)
        for address, nodes in ownership.shared.items():
            for name in nodes:
                shared[name].append(address)
        for kubelet in ownership.kubelets:
            self._compare(kubelet.name, (*kubelet.addresses, *shared[kubelet.name]))

    def settings(self) -> Iterator[Setting]:
        domains = [Entry(domain, needed_by(nodes), review=len(nodes) == 1) for domain, nodes in self._domains.items()]
        comment = "A Machine's names also count under these, and those in one of these also count without it."
        yield Setting("machines.domains", kept(self._base.domains) + domains, comment)
        names = [Entry(name, needed_by(nodes), review=len(nodes) == 1) for name, nodes in self._node_names.items()]
        yield Setting("machines.nodeNames", kept(self._base.node_names) + names, "Further names of each Machine.")
        comment = "No Machine lists these, so any node can ask for them."
        yield Setting("machines.extraRanges", [*kept(self._base.extra_ranges), *self._ranges()], comment)
        comment = "These Nodes have no Machine. Any token can ask for such a name, and no Machine limits its addresses."
        yield Setting("machines.exempt", [*kept(self._base.exempt), *self._exempt()], comment)

    def warnings(self) -> Iterator[str]:
        if self._finds_no_machine:
            yield "No Machine belongs to this cluster. Check machines.namespace and machines.clusterName."
        if self._unexplained:
            yield f"Left out: {describe(self._unexplained)}. The Node's Machine lacks it, so find out who set it."
        if self._named_otherwise:
            yield (
                f"These Nodes have a Machine, but under another name, so are held: {listed(self._named_otherwise)}. "
                "Name each host after its Machine; on Talos, set the config's hostname.source to MachineName. "
                "Do not exempt them: any token could then invent such a node."
            )
        if self._unsettled:
            yield f"These Nodes have several Machines, another Node's, or one with no IP: {listed(self._unsettled)}."

    @property
    def _finds_no_machine(self) -> bool:
        return not self._machines and bool(self._without_machine)

    def _compare(self, node: str, addresses: tuple[str, ...]) -> None:
        near = {machine for key in keys_for(node, self._base) for machine in self._machines.named(key)}
        found = (
            [machine for machine in near if has_name(machine, node, self._base)]
            or [machine for machine in near if machine.domain_of(node) or machine.node_ref == node]
            or list({machine for address in addresses for machine in self._with_address.get(address, ())})
        )
        if not found:
            if is_node_name(node) and not matches_any(self._base.exempt, node, node):
                self._without_machine.append(node)
        elif len(found) > 1 or found[0].node_ref not in ("", node) or not found[0].has_ip:
            self._unsettled.append(node)
        elif self._can_name(found[0], node):
            for address in dict.fromkeys(addresses):
                if address != node and not may_have(found[0], address, self._base):
                    self._note_gap(node, found[0], address)
        else:
            self._named_otherwise.append(node)

    def _can_name(self, machine: Machine, node: str) -> bool:
        """Notes what it takes for the Machine to have the Node's name."""
        if has_name(machine, node, self._base):
            return True
        if domain := machine.domain_of(node):
            self._domains[domain].add(node)
            return True
        own = max((name for name in machine.names if f"-{name}-" in f"-{node}-"), key=len, default="")
        if own:
            self._node_names[f"-{node}-".replace(f"-{own}-", f"-{MACHINE_PLACEHOLDER}-", 1)[1:-1]].add(node)
        return bool(own)

    def _note_gap(self, node: str, machine: Machine, address: str) -> None:
        if domain := machine.domain_of(address):
            self._domains[domain].add(node)
        elif parse_ip(address) and address not in self._with_address:
            self._ips[address].add(node)
        else:
            self._unexplained[address].append(node)

    def _ranges(self) -> Iterator[Entry]:
        """A whole subnet only if several Nodes use it, and no Machine does: there, it would undo the rule."""
        of_machines = {subnet(address) for address in self._with_address if parse_ip(address)}
        by_subnet: dict[object, list[str]] = defaultdict(list)
        for ip in self._ips:
            by_subnet[subnet(ip)].append(ip)
        for network, ips in by_subnet.items():
            nodes = set().union(*(self._ips[ip] for ip in ips))
            if len(ips) > 1 and len(nodes) > 1 and network not in of_machines:
                yield Entry(str(network), needed_by(nodes), review=True)
            else:
                yield from (Entry(ip, needed_by(self._ips[ip]), review=True) for ip in ips)

    def _exempt(self) -> Iterator[Entry]:
        """A family's pattern only if it fits no Machine: else it is how every node is named, and would exempt all."""
        members: dict[str, set[str]] = defaultdict(set)
        for node, pattern in families([] if self._finds_no_machine else self._without_machine).items():
            members[pattern].add(node)
        for pattern, nodes in members.items():
            if len(nodes) == 1 or any(matches_any([pattern], n, n) for m in self._machines for n in m.keys):
                yield from (Entry(literal(node), f"only {node}", review=True) for node in sorted(nodes))
            else:
                yield Entry(pattern, needed_by(nodes), review=True)
