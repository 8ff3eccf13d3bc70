"""What `preflight` prints."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from csr_approver.cli import output
from csr_approver.commands.advice import Advice, Fix
from csr_approver.commands.preflight.exposure import Exposure
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import Result
from csr_approver.commands.snapshot import PolicyUsed
from csr_approver.core.decision import Verdict
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed

_MOST_LINES_OF_A_FIX = 12
# These may well come to nothing, so they do not change the exit code.
_DOUBTS = ("NotChecked", "NameCannotJoin", "MatchedOnlyByAddress")


class NodeResult(NamedTuple):
    name: str
    verdict: Verdict
    reason: str
    message: str


class Cause(NamedTuple):
    """Nodes that would get no certificate, and that need the same thing done."""

    nodes: list[NodeResult]
    advice: Advice


@dataclass
class Preflight(Result):
    UNAVAILABLE: ClassVar[Json] = {"nodes": [], "causes": [], "leftOpen": None, "upgrade": [], "notes": []}

    problems: list[Problem]
    notes: list[str]
    nodes: list[NodeResult]
    causes: list[Cause]  # the largest first
    exposure: Exposure
    upgrade: list[str]  # what changes when the installed release is upgraded
    policy: PolicyUsed

    @property
    def is_well(self) -> bool:
        return not self.causes and all(problem.kind in _DOUBTS for problem in self.problems)

    def to_json(self) -> Json:
        return {
            "policy": self.policy._asdict(),
            "nodes": [node._asdict() for node in self.nodes],
            "causes": [
                {"reason": nodes[0].reason, "nodes": [node.name for node in nodes], "fixes": advice.to_json()}
                for nodes, advice in self.causes
            ],
            "leftOpen": {"compromisedNode": self.exposure.node, "bootstrapToken": self.exposure.token},
            "upgrade": self.upgrade,
            "notes": self.notes,
        }

    def print(self, is_wide: bool) -> None:
        if is_wide:
            output.table([("NODE", "VERDICT", "REASON", "DETAIL"), *self.nodes])
            output.line()
        verdicts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(n.verdict for n in self.nodes).most_common())
        output.line(f"{counted(len(self.nodes), 'Node')}: {verdicts or 'none is selected'}")
        output.line(f"Policy: {self.policy}")
        for cause in self.causes:
            _print_cause(cause)
        if self.causes:
            output.line()
            output.line(
                "Each Node is under its first cause only. If nobody gave it an address, follow "
                "docs/guides/compromised-node.md."
            )
        if self.problems or self.notes:
            output.line()
        for note in self.notes:
            output.note(note)
        self.print_problems()
        _print_list("When you upgrade the installed release", self.upgrade)
        _print_list("A compromised node could still get", self.exposure.node)
        _print_list("A bootstrap token could still get", self.exposure.token)


def _print_list(heading: str, items: list[str]) -> None:
    if items:
        output.heading(heading)
    for item in items:
        output.line(f"  - {item}")


def _print_cause(cause: Cause) -> None:
    first, names = cause.nodes[0], [node.name for node in cause.nodes]
    output.heading(f"{first.reason}: {counted(len(names), 'Node')} ({listed(names, 4)})")
    output.line(f"  {first.name}: {first.message}")
    for fix in cause.advice.fixes:
        text, *details = _lines(fix)
        output.line(f"  - {text}")
        for line in details:
            output.line(f"  {line}")


def _lines(fix: Fix) -> list[str]:
    """Part of a list must not be pasted in as if it were the whole, so a long one is left out."""
    lines = str(fix).splitlines()
    if len(lines) <= _MOST_LINES_OF_A_FIX:
        return lines
    note = "    # Too long to show: see -o json, or let `csr-approver suggest-policy` write a shorter policy."
    return [*str(replace(fix, policy={})).splitlines(), note]
