"""Advice on the Machine rule."""

from collections.abc import Iterator

from csr_approver.commands.advice.access import approve_if_known, deny_if_unexpected
from csr_approver.commands.advice.addresses import deny_if_compromised
from csr_approver.commands.advice.fix import COMPROMISED, Fix, by_hand, loosening
from csr_approver.core.addresses import parse_ip
from csr_approver.core.checks import machines, neighbours
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown
from csr_approver.core.machine import Machine
from csr_approver.core.patterns import literal
from csr_approver.core.policy import MACHINE_PLACEHOLDER

MACHINES_UNKNOWN = (
    "Check that the management cluster answers, and that we may list and watch its Machines. If Cluster API runs in "
    "another cluster, pass --management-kubeconfig. `csr-approver status` shows what is wrong."
)


def _known(found: list[Machine] | Unknown) -> list[Machine]:
    assert not isinstance(found, Unknown), "the check has failed on these"
    return found


def _add_domains(case: Case, domains: list[str]) -> Fix:
    return loosening(
        "If the domain is your nodes' own",
        "list it in the policy. Each node can then have its Machine's short names with or without it:",
        {"machines": {"domains": list(dict.fromkeys([*case.policy.machines.domains, *domains]))}},
    )


def no_machine(case: Case) -> Iterator[Fix]:
    name = case.node_name
    near = [machine for machine in _known(machines.candidates(case, name)) if machine.node_ref in ("", name)]
    its_own = next((machine for machine in near if machine.node_ref == name), None)
    if domain := next(filter(None, (machine.domain_of(name) for machine in near)), ""):
        yield _add_domains(case, [domain])
    elif its_own and (template := name_template(its_own, name)):
        yield loosening(
            "If your provider names every host so, as Hetzner's does for bare metal",
            "give the form in the policy:",
            {"machines": {"nodeNames": [*case.policy.machines.node_names, template]}},
        )
    elif its_own:
        yield Fix(
            "A Machine's nodeRef is this Node, but the Machine has another name. A node can influence a nodeRef, so "
            "only the name counts. Name each host after its Machine in the bootstrap configuration, and let Cluster "
            "API replace the Machines. Do not exempt such names: anyone who has a token could invent one."
        )
    else:
        yield Fix(
            "It is judged again when a Machine gets this name. Some providers, such as Metal3 and Azure for Windows, "
            "write a host's name into its Machine only after it has joined. With those, name each host after its "
            "Machine. If no node of this cluster finds its Machine, correct machines.namespace and "
            "machines.clusterName."
        )
        yield loosening(
            "If the node has no Machine by design, as in a pool",
            "exempt its name in the policy. Anyone who has a token can then ask for that name, and no Machine limits "
            "its addresses:",
            {"machines": {"exempt": [*case.policy.machines.exempt, literal(name)]}},
        )
    yield deny_if_unexpected(case.request)


def name_template(machine: Machine, name: str) -> str:
    """The entry of machines.nodeNames that makes this name from one of the Machine's; empty if there is none."""
    padded = f"-{name}-"  # so that the Machine's name is found only as whole words
    inside = [own for own in machine.names if f"-{own}-" in padded]
    if not inside:
        return ""
    longest = max(inside, key=len)
    return padded.replace(f"-{longest}-", f"-{MACHINE_PLACEHOLDER}-", 1)[1:-1]


def several_machines(case: Case) -> Iterator[Fix]:
    yield Fix(
        "If one of the Machines is being deleted, wait until it is gone. If not, give each host a name of its own. "
        "Deleting a Machine destroys its server."
    )
    yield approve_if_known(case.request)


def machine_taken(case: Case) -> Iterator[Fix]:
    if any(machine.node_ref == case.node_name for machine in _known(machines.machines_of(case, case.node_name))):
        yield by_hand(
            "approve",
            case.request,
            "If you are rejoining this machine, approve its request by hand. Or let Cluster API replace the Machine.",
        )
    else:
        yield Fix(
            "If this is the Machine's real node, the Node in its nodeRef took its providerID: "
            f"{COMPROMISED}. Then let Cluster API replace the Machine, since a nodeRef is set only once."
        )
    yield deny_if_unexpected(case.request)


def machine_deleting(case: Case) -> Iterator[Fix]:
    yield by_hand(
        "approve",
        case.request,
        "A node that is going needs no certificate. If its drain is stuck and you need its logs, check the request, "
        "and approve it by hand:",
    )
    yield deny_if_unexpected(case.request)


def request_before_machine(case: Case) -> Iterator[Fix]:
    yield Fix(
        "If the Machine was created anew, as by clusterctl move, delete this CSR and restart the kubelet, which files "
        "a new one. If every join is held so, set the clocks of the two clusters right."
    )
    yield deny_if_unexpected(case.request)


def address_not_on_machine(case: Case) -> Iterator[Fix]:
    (machine,) = _known(machines.machines_of(case, case.node_name))
    missing, contested = machines.lacking(case, machine), neighbours.conflicts(case)
    yield Fix("If the node should not have the address, correct the kubelet's --node-ip or --hostname-override.")
    if domains := list(filter(None, map(machine.domain_of, missing))):
        yield _add_domains(case, domains)
    ips = [address for address in missing if parse_ip(address)]
    if ips and not machine.has_ip:
        yield Fix("The Machine lists no IP yet, so wait. If that lasts, read the infrastructure provider's log.")
    elif ips and not isinstance(contested, Unknown) and contested.keys().isdisjoint(ips):
        yield loosening(
            "If the IP is the node's own, on a network that the provider does not know, such as a VPN",
            "allow it or its range in the policy. Any node can then ask for it while no other Node has it:",
            {"machines": {"extraRanges": [*case.policy.machines.extra_ranges, *ips]}},
        )
    yield deny_if_compromised(case)
