"""Whether a check that fails now must also have failed when another approver granted the request.

The controller looks at once, but `status` may look an hour later, when the cluster has changed. Each function here
answers for some of the reasons in table.py.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from csr_approver.core.checks import machines, names, neighbours, services
from csr_approver.core.checks.case import Case
from csr_approver.core.decision import Finding
from csr_approver.core.facts import Facts, Question, ServicesWith, Unknown
from csr_approver.core.machine import Machine
from csr_approver.core.node import Holders, Node
from csr_approver.core.request import CLIENT_SIGNER


class Hindsight(NamedTuple):
    case: Case
    finding: Finding  # that fails now
    approved_at: float
    node_now: Callable[[str], Node | None]  # by name

    def existed(self, name: str) -> bool:
        """Whether the Node that has this name now was there at the approval."""
        node = self.node_now(name)
        return node is not None and node.created < self.approved_at


def node_existed(past: Hindsight) -> bool:
    """A Node that is gone, or was created again, may have had the control-plane label or another providerID."""
    return past.existed(past.case.node_name)


def name_was_foreign(past: Hindsight) -> bool:
    """If the cause is that another Node has the same providerID, that Node must have been there too."""
    others = names.instance_owners(past.case)
    if isinstance(others, Holders) and not any(map(past.existed, others.names)):
        return False
    return node_existed(past)


def node_is_still_there(past: Hindsight) -> bool:
    """A Machine may have been deleted since, but Cluster API deletes its Node first."""
    return past.node_now(past.case.node_name) is not None


def machine_existed(past: Hindsight) -> bool:
    """`clusterctl move` creates a Machine again, so a younger one says nothing of the one that was there."""
    return bool(_machines_then(past))


def several_machines_existed(past: Hindsight) -> bool:
    return len(_machines_then(past)) > 1


def _machines_then(past: Hindsight) -> list[Machine]:
    found = machines.machines_of(past.case, past.case.node_name)
    assert not isinstance(found, Unknown), "the check has failed on these"
    return [machine for machine in found if machine.created <= past.approved_at]


def service_existed(past: Hindsight) -> bool:
    """Runs the check again, without the Services that were created after the approval."""

    def answer(question: Question[Any]) -> Any:
        found = past.case.facts.ask(question)
        if isinstance(question, ServicesWith) and not isinstance(found, Unknown):
            return tuple(use for use in found if use.created <= past.approved_at)
        return found

    claims = services.claims(replace(past.case, facts=Facts(answer)))
    if isinstance(claims, Unknown):
        return False
    # Nothing about a Node excuses these two. Its age or its label can excuse a Service's name or a load balancer's IP.
    if any(claim.kind in ("clusterIP", "range") for claim in claims.values()):
        return True
    return bool(claims) and node_existed(past)


def other_node_had_the_address(past: Hindsight) -> bool:
    found = neighbours.conflicts(past.case)
    assert not isinstance(found, Unknown), "the check has failed on these"
    return any(_had_it(past, name, address) for address, holders in found.items() for name in holders.names)


def _had_it(past: Hindsight, name: str, address: str) -> bool:
    node = past.node_now(name)
    if node is None or not past.existed(name):
        return False
    # A Node that has started to report since may have got the address only then, after the requester had freed it.
    started_since = node.live and node.ready_changed >= past.approved_at
    return address == name or not started_since


def rule_had_the_same_input(past: Hindsight) -> bool:
    """A Node's labels may have changed. But a join for a name that had no Node had none to read."""
    rule = past.finding.rule
    if rule and not rule.program.reads_node:
        return True
    return past.case.request.signer == CLIENT_SIGNER and not node_existed(past)
