"""What judging a request produces.

Each check gives Findings, and each Finding has an Outcome. The Verdict follows from them, and says what is done with
the request. A Decision is the Verdict with its reason and Findings. An Evaluation is a Decision with all it rested on.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from csr_approver.core.facts import Answers, Question, Unknown
from csr_approver.core.policy import Policy, Rule
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request


class Verdict(StrEnum):
    APPROVE = "approve"
    HOLD = "hold"
    DENY = "deny"
    IGNORE = "ignore"

    @property
    def is_final(self) -> bool:
        """Whether it is written to the CSR, where it can never be changed."""
        return self in (Verdict.APPROVE, Verdict.DENY)


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNKNOWN = "unknown"


class Finding(NamedTuple):
    check: str
    outcome: Outcome
    reason: Reason
    message: str  # printable, with the actual and the expected value
    denies: bool = False  # a failure that the policy's `deny` covers
    is_certain: bool = False  # a failure that follows from the request and the policy alone, so no read can undo it
    recheck_after: float | None = None  # seconds until time alone may change it
    # A request can ask about a thousand addresses. A held one is woken only by these of those questions.
    depends_on: tuple[Question[Any], ...] = ()
    rule: Rule | None = None  # that has failed

    def to_json(self) -> dict[str, str]:
        return {"check": self.check, "outcome": self.outcome, "reason": self.reason, "message": self.message}


class Match(NamedTuple):
    recognizer: str
    enabled: bool
    mismatch: str  # empty if the request has this recognizer's shape


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    reason: Reason
    message: str
    recognizer: str = ""
    matches: tuple[Match, ...] = ()
    findings: tuple[Finding, ...] = ()
    rule_input: Mapping[str, Any] | None = None

    @property
    def fails_for_certain(self) -> bool:
        return any(finding.is_certain for finding in self.findings)

    @property
    def recheck_after(self) -> float | None:
        return min((f.recheck_after for f in self.findings if f.recheck_after is not None), default=None)


@dataclass(frozen=True, slots=True)
class Evaluation:
    request: Request
    policy: Policy
    facts: Answers
    now: float  # seconds since 1970, by the API server's clock
    decision: Decision
    expires: float = math.inf  # when it is too old to act on, by the event loop's clock
    cpu_seconds: float = 0  # for which deciding held the event loop; on a throttled CPU, that is longer

    @property
    def lacks_facts(self) -> bool:
        """Whether its reason is something unknown, and a question has no answer."""
        is_open = any(f.outcome is Outcome.UNKNOWN and f.reason is self.decision.reason for f in self.decision.findings)
        return is_open and any(isinstance(answer, Unknown) for answer in self.facts.values())


def objection(findings: Sequence[Finding]) -> tuple[Verdict, Finding] | None:
    """The finding that stops an approval: one that denies, else the first failure, else the first unknown."""
    for finding in findings:
        if finding.denies:
            return Verdict.DENY, finding
    for outcome in (Outcome.FAIL, Outcome.UNKNOWN):
        for finding in findings:
            if finding.outcome is outcome:
                return Verdict.HOLD, finding
    return None
