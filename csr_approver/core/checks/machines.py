"""The Machine rule: a node needs a Cluster API Machine, which says what its names and addresses are.

We find the Machine by the node's name, which the API server has authenticated. We do not find it by `nodeRef`: Cluster
API sets that from the Node's providerID, which the node writes. So a `nodeRef` can hold a request, and never admit one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from csr_approver.core.checks.case import Case, failed, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import LastListedMachinesNamed, MachinesNamed, Unknown
from csr_approver.core.machine import Machine, linking_domain
from csr_approver.core.patterns import matches_any
from csr_approver.core.policy import Machines
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

CHECK = "Machine"
# Allows for the two clusters' clocks. An older request may have been filed to wait for a predictable name.
JOIN_BEFORE_MACHINE_SECONDS = 5 * 60


def keys_for(node: str, policy: Machines) -> list[str]:
    """The names to look up its Machine under: the node's, its first label, and each without a `nodeNames` affix.

    The first label is looked up even with no `domains`, so that the audit line lets a replay try some.
    """
    names = [node, node.partition(".")[0]]
    keys = list(names)
    for before, after in policy.affixes:
        for name in names:
            if name.startswith(before) and name.endswith(after):
                keys.append(name.removeprefix(before).removesuffix(after))
    return list(dict.fromkeys(keys))


def questions_about(case: Case, node: str) -> tuple[MachinesNamed, ...]:
    kind = LastListedMachinesNamed if case.is_renewal else MachinesNamed
    return tuple(map(kind, keys_for(node, case.policy.machines)))


def candidates(case: Case, node: str) -> list[Machine] | Unknown:
    """The Machines that have this node's name, or nearly, or whose nodeRef it is."""
    found: dict[Machine, None] = {}
    for question in questions_about(case, node):
        answer = case.facts.ask(question)
        if isinstance(answer, Unknown):
            return answer
        found.update(dict.fromkeys(answer))
    return list(found)


def machines_of(case: Case, node: str) -> list[Machine] | Unknown:
    found = candidates(case, node)
    if isinstance(found, Unknown):
        return found
    named = [machine for machine in found if has_name(machine, node, case.policy.machines)]
    # For the node w1.a.example, a Machine named w1.a.example or w1 wins over one named w1.b.example.
    exact = [machine for machine in named if node in machine.names or node.partition(".")[0] in machine.names]
    return exact or named


def has_name(machine: Machine, name: str, policy: Machines) -> bool:
    """Whether it is one of the Machine's names, perhaps with a `nodeNames` affix, or under one of `domains`."""
    names = list(machine.names)
    for before, after in policy.affixes:
        names += [before + own + after for own in machine.names]
    return any(own == name or linking_domain(own, name) in policy.domains for own in names)


def only_by_address(machine: Machine, name: str, policy: Machines) -> bool:
    """Whether only the Machine's addresses give it this name.

    Some providers write those after the node has joined. The join would then wait for them for ever.
    """
    return has_name(machine, name, policy) and not has_name(replace(machine, names=machine.object_names), name, policy)


def may_have(machine: Machine, address: str, policy: Machines) -> bool:
    return address in machine.addresses or has_name(machine, address, policy) or address in policy.ranges


def lacking(case: Case, machine: Machine) -> list[str]:
    return [address for address in case.x509.addresses if not may_have(machine, address, case.policy.machines)]


def liars(case: Case, holders: Iterable[str], address: str) -> set[str] | Unknown:
    """Of the other Nodes that list an address, those that have a Machine, and none that gives them the address."""
    policy = case.policy.machines
    if not policy.enabled:
        return set()
    refuted = set()
    for holder in holders:
        theirs = machines_of(case, holder)
        ours = machines_of(case, case.node_name)
        if isinstance(theirs, Unknown):
            return theirs
        if isinstance(ours, Unknown):
            return ours
        if not theirs or any(may_have(machine, address, policy) for machine in theirs):
            continue
        # In some pools, and for a while after `clusterctl move`, a Machine lists no IP, so its Node may be honest.
        # We may still disregard that Node if the requester has a Machine: the Machine check then decides.
        if ours or all(machine.has_ip for machine in theirs):
            refuted.add(holder)
    return refuted


def machine_rule(case: Case) -> Iterator[Finding]:
    if case.policy.machines.enabled:
        yield _judge(case)._replace(depends_on=questions_about(case, case.node_name))


def _judge(case: Case) -> Finding:
    name = case.node_name
    found = machines_of(case, name)
    if isinstance(found, Unknown):
        return unknown(CHECK, Reason.MACHINES_UNKNOWN, f"the Machine of {name}", found)
    if not found and matches_any(case.policy.machines.exempt, name, name):
        return passed(CHECK, f"no Machine has the name {name}, which matches machines.exempt")
    if not found:
        message = f"no Machine of this cluster has the name {name}, and nothing in machines.exempt matches it"
        return failed(CHECK, Reason.NO_MACHINE, message)
    if len(found) > 1:
        message = f"Machines {listed([machine.name for machine in found])} all have the name {name}; only one may"
        return failed(CHECK, Reason.SEVERAL_MACHINES, message)
    (machine,) = found
    if machine.node_ref not in ("", name):
        message = f"Machine {machine.name} has the name {name}, but its nodeRef is {shown(machine.node_ref)}"
        return failed(CHECK, Reason.MACHINE_TAKEN, message)
    if case.is_renewal:
        return passed(CHECK, f"Machine {machine.name} has the name {name}")
    if machine.deleted is not None:
        return failed(CHECK, Reason.MACHINE_DELETING, f"Machine {machine.name} is being deleted")
    if case.recognizer == "node-serving":
        return _serving(case, machine)
    return _join(case, machine)


def _join(case: Case, machine: Machine) -> Finding:
    if machine.node_ref:
        message = f"Machine {machine.name} has joined already, and the requester is not its node, {machine.node_ref}"
        return failed(CHECK, Reason.MACHINE_TAKEN, message)
    if (early := machine.created - case.request.created) > JOIN_BEFORE_MACHINE_SECONDS:
        message = (
            f"the request was filed {early:.0f} s before Machine {machine.name} was created; "
            f"at most {JOIN_BEFORE_MACHINE_SECONDS} s are allowed"
        )
        return failed(CHECK, Reason.REQUEST_BEFORE_MACHINE, message)
    return passed(CHECK, f"Machine {machine.name} has the name {case.node_name}, and has not joined yet")


def _serving(case: Case, machine: Machine) -> Finding:
    has = listed(dict.fromkeys((*machine.addresses, *machine.names)))
    if missing := lacking(case, machine):
        message = f"neither Machine {machine.name} ({has}) nor machines.extraRanges has {listed(missing)}"
        return failed(CHECK, Reason.ADDRESS_NOT_ON_MACHINE, message)
    return passed(CHECK, f"each address is on Machine {machine.name} ({has}) or in machines.extraRanges")
