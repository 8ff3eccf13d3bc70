"""What every check is given, and the findings that it can make."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from csr_approver.core.api_server import is_role_label, workers_choose_roles
from csr_approver.core.decision import Finding, Outcome
from csr_approver.core.facts import ApiServerVersion, Facts, NodeNamed, Unknown
from csr_approver.core.node import Node
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.text import printable, timestamp


@dataclass
class Case:
    """A request that a recognizer matched and its review allowed."""

    request: Request
    x509: Pkcs10
    node_name: str
    recognizer: str
    policy: Policy
    facts: Facts
    now: float
    rule_input: dict[str, Any] | None = None  # left by the rules, for `explain`

    @property
    def age(self) -> float:
        return max(self.now - self.request.created, 0)

    @property
    def is_renewal(self) -> bool:
        """Whether a node asks for its own client certificate.

        A renewal also reaches the checks for joins, when its own review is refused or its recognizer is off.
        """
        return self.recognizer != "node-serving" and self.request.requester.username == self.x509.common_name

    @property
    def node(self) -> Node | Unknown | None:
        """The Node that the certificate would be for."""
        return self.facts.ask(NodeNamed(self.node_name))

    @property
    def has_control_plane_label(self) -> bool:
        return isinstance(self.node, Node) and self.node.has_label(self.policy.control_plane_label)

    @property
    def label_can_be_forged(self) -> bool | Unknown:
        """Whether this distribution lets a worker give itself the control-plane label."""
        if not is_role_label(self.policy.control_plane_label):
            return False
        version = self.facts.ask(ApiServerVersion())
        return version if isinstance(version, Unknown) else workers_choose_roles(version)

    @property
    def is_control_plane(self) -> bool:
        """False also if we cannot tell. `role_unknown` then says why."""
        return self.has_control_plane_label and self.label_can_be_forged is False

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
        """A certain failure for which `deny: rejected` denies a node's request."""
        denies = self.policy.deny == "rejected" and self.request.requester.is_node
        return Finding(check, Outcome.FAIL, reason, message, denies, is_certain=True)

    def failed_until(self, time: float, check: str, reason: Reason, message: str) -> Finding:
        """A failure that ends by itself at that time, which may be infinite."""
        if time == math.inf:
            return failed(check, reason, message)
        message = f"{message}; that ends at {timestamp(time)}"
        return Finding(check, Outcome.FAIL, reason, message, recheck_after=time - self.now)


def passed(check: str, message: str) -> Finding:
    return Finding(check, Outcome.PASS, Reason.PASSED, message)


def failed(check: str, reason: Reason, message: str) -> Finding:
    """A failure that rests on facts that can change, and is no ground for denial."""
    return Finding(check, Outcome.FAIL, reason, message)


def failed_for_certain(check: str, reason: Reason, message: str) -> Finding:
    """A failure that follows from the request and the policy alone, and is only held."""
    return Finding(check, Outcome.FAIL, reason, message, is_certain=True)


def unknown(check: str, reason: Reason, subject: str, answer: Unknown) -> Finding:
    return Finding(check, Outcome.UNKNOWN, reason, f"{subject} is unknown: {printable(answer.why, 400)}")


def node_unknown(check: str, case: Case, answer: Unknown) -> Finding:
    return unknown(check, Reason.NODES_UNKNOWN, f"Node {case.node_name}", answer)


def role_unknown(check: str, case: Case) -> Finding | None:
    """If we cannot tell whether the Node is a control-plane one, a check that would excuse such a Node says this."""
    if isinstance(case.node, Unknown):
        return node_unknown(check, case, case.node)
    if case.has_control_plane_label and isinstance(can_be_forged := case.label_can_be_forged, Unknown):
        return unknown(check, Reason.API_SERVER_UNKNOWN, "the API server's version", can_be_forged)
    return None
