"""The `machines` keys of a suggested policy, from what Nodes list and their Machines do not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from csr_approver.commands.advice.machines import name_template
from csr_approver.commands.suggest.draft import Draft, Entry, Users, kept, needed_by
from csr_approver.commands.suggest.families import by_family
from csr_approver.commands.suggest.node_names import covers_the_next
from csr_approver.core.addresses import is_node_name, parse_ip, subnet
from csr_approver.core.checks.machines import has_name, keys_for, may_have
from csr_approver.core.machine import Machine, MachineIndex
from csr_approver.core.patterns import literal, matches_any
from csr_approver.core.policy import Machines

_NAMED_OTHERWISE = (
    "Each has a Machine, but under another name. Name each host after its Machine; on Talos, set the config's "
    "hostname.source to MachineName. Do not exempt them: any token could then invent such a node"
)


def fit_machines(
    draft: Draft, nodes: Mapping[str, Sequence[str]], machines: MachineIndex, base: Machines, control_plane: set[str]
) -> None:
    """`nodes` has each Node's addresses, and `control_plane` the names that show what the next such node's will be."""
    by_address = {address: machine for machine in machines for address in machine.addresses}
    domains, templates, ips = Users(set), Users(set), Users(set)
    without_machine = []
    for node, addresses in nodes.items():
        near = {machine for key in keys_for(node, base) for machine in machines.named(key)}
        found = (
            [machine for machine in near if has_name(machine, node, base)]
            or [machine for machine in near if machine.domain_of(node) or machine.node_ref == node]
            or list({by_address[address] for address in addresses if address in by_address})
        )
        if not found:
            without_machine.append(node)
            continue
        machine = found[0]
        if len(found) > 1 or machine.node_ref not in ("", node) or not machine.has_ip:
            draft.leave_out("Each has several Machines, another Node's, or one with no IP", node)
            continue
        for address in dict.fromkeys((node, *addresses)):
            if may_have(machine, address, base):
                continue
            if domain := machine.domain_of(address):
                domains[domain].add(node)
            elif address == node and (template := name_template(machine, node)):
                templates[template].add(node)
            elif address == node:
                draft.leave_out(_NAMED_OTHERWISE, node)
                break
            elif parse_ip(address) and address not in by_address:
                ips[address].add(node)
            else:
                draft.leave_out("The Node's Machine lacks it, so find out who set it", node, address)

    comment = "A Machine's names also count under these, and those in one of these also count without it."
    draft.set("machines.domains", kept(base.domains) + _entries(domains), comment)
    draft.set("machines.nodeNames", kept(base.node_names) + _entries(templates), "Further names of each Machine.")
    comment = "No Machine lists these, so any node can ask for them."
    draft.set("machines.extraRanges", [*kept(base.extra_ranges), *_ranges(ips, by_address)], comment)
    unexempt = [node for node in without_machine if is_node_name(node) and not matches_any(base.exempt, node, node)]
    if unexempt and not machines:
        draft.warnings.append("No Machine belongs to this cluster. Check machines.namespace and machines.clusterName.")
    else:
        comment = "These Nodes have no Machine. Any token can ask for such a name, and no Machine limits its addresses."
        draft.set("machines.exempt", [*kept(base.exempt), *_exempt(unexempt, machines, control_plane)], comment)


def _entries(users: Users) -> list[Entry]:
    return [Entry(value, needed_by(nodes), review=len(nodes) == 1) for value, nodes in users.items()]


def _ranges(users: Users, of_machines: Mapping[str, Machine]) -> Iterator[Entry]:
    """A whole subnet only if several Nodes use it, and no Machine does: there, it would undo the rule."""
    machine_subnets = {subnet(address) for address in of_machines if parse_ip(address)}
    by_subnet: dict[object, list[str]] = defaultdict(list)
    for ip in users:
        by_subnet[subnet(ip)].append(ip)
    for network, ips in by_subnet.items():
        nodes = set().union(*(users[ip] for ip in ips))
        if len(ips) > 1 and len(nodes) > 1 and network not in machine_subnets:
            yield Entry(str(network), needed_by(nodes), review=True)
        else:
            yield from (Entry(ip, needed_by(users[ip]), review=True) for ip in ips)


def _exempt(names: list[str], machines: MachineIndex, control_plane: set[str]) -> Iterator[Entry]:
    """A family's pattern only if it fits no Machine: else it is how every node is named, and would exempt all."""
    for pattern, nodes in by_family(names).items():
        fits_a_machine = any(matches_any([pattern], key, key) for machine in machines for key in machine.keys)
        if len(nodes) == 1 or fits_a_machine or covers_the_next(pattern, control_plane):
            yield from (Entry(literal(node), f"only {node}", review=True) for node in sorted(nodes))
        else:
            yield Entry(pattern, needed_by(nodes), review=True)
