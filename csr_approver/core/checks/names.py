"""A node gets only DNS names that are tied to it. It can write any name into its Node, so that proves nothing."""

import math
from collections.abc import Iterable, Iterator

from csr_approver.core.addresses import short_name
from csr_approver.core.checks import api_server, machines
from csr_approver.core.checks.case import Case, passed, role_unknown, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import HoldersOfInstance, Unknown
from csr_approver.core.node import Holders, Node, instance_id
from csr_approver.core.reasons import Reason
from csr_approver.text import listed

CHECK = "OwnNames"


def is_tied(name: str, node_name: str, ips: Iterable[str], provider_id: str) -> bool:
    """Whether the name is made from the node's name, from one of its IPs, or from its cloud's ID for it."""
    label = name.partition(".")[0]
    if name == node_name or label == short_name(node_name):
        return True
    if label and label == instance_id(provider_id):
        return True
    parts = label.split("-")
    return len(parts) > 4 and ".".join(parts[-4:]) in ips  # as in ec2-203-0-113-7


def instance_owners(case: Case) -> Holders | Unknown | None:
    """The other Nodes that have this Node's instance ID, if a requested name is made from it.

    A node writes its own providerID, so it can copy a neighbour's. Age does not show which is the copy: an old Node
    that has no providerID yet can set one at any time.
    """
    instance = instance_id(case.node.provider_id) if isinstance(case.node, Node) else ""
    if not instance or not any(name.partition(".")[0] == instance for name in _not_tied(case, provider_id="")):
        return None
    holders = case.facts.ask(HoldersOfInstance(instance))
    if isinstance(holders, Unknown):
        return holders
    others = tuple(name for name in holders.names if name != case.node_name)
    return Holders(others, len(others), holders.until) if others else None


def foreign(case: Case) -> list[str]:
    """The requested names that neither the node itself nor the policy explains."""
    provider_id = ""
    if isinstance(case.node, Node) and instance_owners(case) is None:
        provider_id = case.node.provider_id
    names = _not_tied(case, provider_id)
    if names and case.is_control_plane:
        of_api_server = api_server.claims(case)
        return [name for name in names if name not in of_api_server]
    return names


def _not_tied(case: Case, provider_id: str) -> list[str]:
    exclusive = set(case.exclusive)
    ips = set(case.x509.ips)
    names = (name for name in case.x509.dns_names if name in exclusive)
    return [name for name in names if not is_tied(name, case.node_name, ips, provider_id)]


def own_names(case: Case) -> Iterator[Finding]:
    if case.policy.serving.dns_names:  # The operator's patterns take the place of this check.
        return
    names = foreign(case)
    if names and case.policy.machines.enabled:  # The node's Machine ties its names too.
        found = machines.machines_of(case, case.node_name)
        if isinstance(found, Unknown):
            yield unknown(CHECK, Reason.MACHINES_UNKNOWN, f"the Machine of {case.node_name}", found)
            return
        for machine in found:
            names = [name for name in names if not machines.may_have(machine, name, case.policy.machines)]
    if names:
        yield role_unknown(CHECK, case) or _refuse(case, names)
    else:
        yield passed(CHECK, f"each name ({listed(case.x509.dns_names)}) is tied to the node")


def _refuse(case: Case, names: list[str]) -> Finding:
    owners = instance_owners(case)
    if isinstance(owners, Unknown):
        return unknown(CHECK, Reason.NODES_UNKNOWN, "whether another Node has the same providerID", owners)
    message = f"nothing ties {listed(names)} to Node {case.node_name}: "
    if owners:
        message += f"its providerID does not count, because Node {listed(owners.names)} has it too"
    else:
        message += (
            "a name must start with the node's name, IP or instance ID; if it is the node's own, list it in "
            "serving.inventory or serving.dnsNames"
        )
    return case.failed_until(owners.released_at if owners else math.inf, CHECK, Reason.FOREIGN_NAME, message)
