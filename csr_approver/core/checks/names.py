"""A node gets only DNS names that are tied to it. It can write any name into its Node, so that proves nothing."""

import re
from collections.abc import Iterable, Iterator

from csr_approver.core.addresses import parse_ip
from csr_approver.core.checks import api_server, machines
from csr_approver.core.checks.case import Case, failed, node_unknown, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import Unknown
from csr_approver.core.node import Node
from csr_approver.core.reasons import Reason
from csr_approver.text import listed

CHECK = "OwnNames"
_INSTANCE_ID = re.compile(r"i-[0-9a-f]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_tied(name: str, node_name: str, ips: Iterable[str], provider_id: str) -> bool:
    """Whether the name is made from the node's name, from one of its IPs, or from its cloud's ID for it."""
    label, instance = name.partition(".")[0], provider_id.rpartition("/")[2].lower()
    return (
        name == node_name
        or (label == node_name.partition(".")[0] and parse_ip(node_name) is None)
        or (label == instance and _INSTANCE_ID.fullmatch(instance) is not None)
        or (label.count("-") >= 4 and ".".join(label.split("-")[-4:]) in ips)  # as in ec2-203-0-113-7
    )


def foreign(case: Case) -> list[str]:
    """The requested names that neither the node itself nor the policy explains."""
    provider_id = case.node.provider_id if isinstance(case.node, Node) else ""
    exclusive, ips = set(case.exclusive), set(case.x509.ips)
    names = [n for n in case.x509.dns_names if n in exclusive and not is_tied(n, case.node_name, ips, provider_id)]
    of_api_server = api_server.claims(case) if names and case.is_control_plane else {}
    return [name for name in names if name not in of_api_server]


def own_names(case: Case) -> Iterator[Finding]:
    if case.policy.serving.dns_names:  # The operator's patterns take the place of this check.
        return
    names, policy = foreign(case), case.policy.machines
    found = machines.machines_of(case, case.node_name) if names and policy.enabled else []
    if isinstance(found, Unknown):
        yield unknown(CHECK, Reason.MACHINES_UNKNOWN, f"the Machine of {case.node_name}", found)
    elif not (names := [name for name in names if not any(machines.may_have(one, name, policy) for one in found)]):
        yield passed(CHECK, f"each name ({listed(case.x509.dns_names)}) is tied to the node")
    elif isinstance(case.node, Unknown):
        yield node_unknown(CHECK, case, case.node)
    else:
        message = (
            f"nothing ties {listed(names)} to Node {case.node_name}: a name must start with the node's name, IP or "
            "instance ID; if it is the node's own, list it in serving.inventory or serving.dnsNames"
        )
        yield failed(CHECK, Reason.FOREIGN_NAME, message)
