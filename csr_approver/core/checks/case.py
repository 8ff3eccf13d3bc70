"""What every check is given, and the findings that it can make."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from csr_approver.core.decision import Finding, Outcome
from csr_approver.core.facts import Facts, NodeNamed, Unknown
from csr_approver.core.node import Node
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.text import printable


@dataclass
class Case:
    """A request that a recognizer matched and its review allowed."""

    request: Request
    x509: Pkcs10
    node_name: str
    recognizer: str
    policy: Policy
    facts: Facts
    age: float
    rule_input: dict[str, Any] | None = None  # left by the rules, for `explain`

    @property
    def node(self) -> Node | Unknown | None:
        """The Node that the certificate would be for."""
        return self.facts.ask(NodeNamed(self.node_name))

    @property
    def is_control_plane(self) -> bool:
        return isinstance(self.node, Node) and self.node.has_label(self.policy.control_plane_label)

    @cached_property
    def not_in_inventory(self) -> list[str]:
        """The requested addresses, less those that the operator's inventory gives to this node."""
        given = self.policy.serving.inventory.get(self.node_name, ())
        return [address for address in self.x509.addresses if address not in given]

    @cached_property
    def exclusive(self) -> list[str]:
        """The requested addresses that nobody else may have."""
        return [address for address in self.not_in_inventory if address not in self.policy.serving.shared]

    def rejected(self, check: str, reason: Reason, message: str) -> Finding:
        """A certain failure: it follows from the request and the policy alone, so waiting cannot fix it."""
        denies = self.policy.deny == "rejected" and self.request.requester.is_node
        return Finding(check, Outcome.FAIL, reason, message, denies)


def passed(check: str, message: str) -> Finding:
    return Finding(check, Outcome.PASS, Reason.PASSED, message)


def failed(check: str, reason: Reason, message: str) -> Finding:
    """A failure that rests on facts that can change, and is no ground for denial."""
    return Finding(check, Outcome.FAIL, reason, message)


def unknown(check: str, reason: Reason, subject: str, answer: Unknown) -> Finding:
    return Finding(check, Outcome.UNKNOWN, reason, f"{subject} is unknown: {printable(answer.why, 400)}")


def node_unknown(check: str, case: Case, answer: Unknown) -> Finding:
    return unknown(check, Reason.NODES_UNKNOWN, f"Node {case.node_name}", answer)
