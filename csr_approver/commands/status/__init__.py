"""`csr-approver status`: what is pending and why, and what is wrong with the set-up."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import click

from csr_approver.cli import loop, options, output, values
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import Result, Results, inspect, node_of, print_results
from csr_approver.commands.snapshot import PolicyUsed, Snapshot
from csr_approver.commands.status.checks import check_setup
from csr_approver.commands.status.outage import controller_health, fleet_problems
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.request import Request
from csr_approver.fleet.config import NoClustersError
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed, shown

_STUCK = "NotApproved"  # in place of AutoApproved, which would say that all is well


@click.command(
    cls=Command,
    examples={
        "Check the installed controller, with its own policy.": "",
        "Show what one node is waiting for.": "--node worker-1 -o wide",
    },
)
@options.option("--node", type=values.node_name, metavar="NAME", help="List only this node's CSRs.")
@options.inspection
def status(node: str | None, output_format: Format, **flags: Any) -> int:
    """List the pending CSRs with their verdicts, and check the set-up.

    It writes nothing. It exits 0 if nothing is held and nothing is wrong, 2 if it cannot run, else 1.
    """
    selection = Selection.of_command(flags, or_defaults=True)
    try:
        results = inspect(selection, partial(_status, node))
    except NoClustersError as error:
        results = Results(
            {}, True, [Problem("NoClusters", f"the fleet has no cluster, so nothing is approved: {error}")]
        )
    if results.is_fleet:  # `inspect` has found the releases.
        results.problems = loop.run(fleet_problems(selection.releases)) + results.problems
    if node and not output_format.is_data:
        output.line(f"Only the CSRs for the node {shown(node)}, or from it, are listed and counted.")
    return print_results(results, Status, output_format)


async def _status(node: str | None, snapshot: Snapshot) -> "Status":
    pending = [evaluation for evaluation in await snapshot.pending() if not node or evaluation.request.concerns(node)]
    await snapshot.sources()  # so that a Node that cannot be read is named, even if no CSR asks about it
    (outage, of_release), (of_setup, notes) = await asyncio.gather(controller_health(snapshot), check_setup(snapshot))
    problems = [*outage, *of_release, *of_setup, *snapshot.problems]

    def row(evaluation: Evaluation) -> _Pending:
        request, decision = evaluation.request, evaluation.decision
        reason, message = str(decision.reason), decision.message
        if decision.verdict is Verdict.APPROVE and (outage or snapshot.is_overdue(request.created)):
            reason, message = _STUCK, "the policy approves it, but nothing has acted on that"
            if not snapshot.live_target.has_valid_policy:
                message = "the defaults would approve it, but this cluster's policy is unknown"
        age = max(evaluation.now - request.created, 0)
        return _Pending(request, decision.recognizer, age, decision.verdict, reason, message)

    return Status(snapshot.policy_used, list(map(row, pending)), list(dict.fromkeys(problems)), notes)


class _Pending(NamedTuple):
    request: Request
    recognizer: str | None
    age: float
    verdict: Verdict
    reason: str
    message: str


@dataclass
class Status(Result):
    policy: PolicyUsed
    pending: list[_Pending]  # the oldest first
    problems: list[Problem]
    notes: list[str]

    UNAVAILABLE: ClassVar[Json] = {"pending": [], "summary": dict.fromkeys(Verdict, 0), "notes": []}

    @property
    def is_well(self) -> bool:
        return not (self.problems or _summary(self.pending)[Verdict.HOLD])

    def to_json(self) -> Json:
        pending = list(map(_pending_json, self.pending))
        summary = _summary(self.pending)
        return {"policy": self.policy._asdict(), "pending": pending, "summary": summary, "notes": self.notes}

    def print(self, is_wide: bool) -> None:
        _print_table({"": self}, {"CLUSTER": False, "REQUESTER": is_wide, "SANS": is_wide})
        self._print_summary("")

    @classmethod
    def print_fleet(cls, results: Results["Status"], is_wide: bool) -> None:
        """One table for all the clusters."""
        read = {name: found for name, found in results.clusters.items() if isinstance(found, Status)}
        _print_table(read, {"REQUESTER": is_wide, "SANS": is_wide})
        for name, found in results.clusters.items():
            if isinstance(found, Status):
                found._print_summary(f"{name}: ")
            else:
                output.problem(found.message, f"{name}: ")
        if results.clusters:
            output.line()
        for problem in results.problems:
            output.problem(problem.message)
        unwell = results.unwell
        which = f"{len(unwell)} with a problem or a held CSR ({listed(unwell)})" if unwell else "none with a problem"
        pending = [csr for found in read.values() for csr in found.pending]
        output.line(f"Total: {counted(len(results.clusters), 'cluster')}, {which}; {_count(pending)}")

    def _print_summary(self, prefix: str) -> None:
        output.line(prefix + _count(self.pending))
        output.line(f"{prefix}Policy: {self.policy}")
        for note in self.notes:
            output.note(note, prefix)
        self.print_problems(prefix)
        if not self.problems:
            held = "" if self.is_well else " But a CSR is held: `csr-approver explain NAME` says what to do."
            output.line(f"{prefix}No problem found in the set-up.{held}")


def _summary(pending: Sequence[_Pending]) -> dict[Verdict, int]:
    verdicts = Counter(csr.verdict for csr in pending)
    return {verdict: verdicts[verdict] for verdict in Verdict}


def _count(pending: Sequence[_Pending]) -> str:
    verdicts = ", ".join(f"{number} {verdict}" for verdict, number in _summary(pending).items() if number)
    return f"{counted(len(pending), 'pending CSR')}: {verdicts}" if pending else "0 pending CSRs"


def _pending_json(csr: _Pending) -> Json:
    request = csr.request
    return {
        "name": request.name,
        "node": node_of(request),
        "requester": request.requester.username,
        "addresses": request.addresses,
        "recognizer": csr.recognizer,
        "ageSeconds": int(csr.age),
        "verdict": csr.verdict,
        "reason": csr.reason,
        "message": csr.message,
    }


def _print_table(clusters: Mapping[str, Status], shown_if: Mapping[str, bool]) -> None:
    header = "CLUSTER", "NAME", "NODE", "RECOGNIZER", "AGE", "VERDICT", "REASON", "COUNT", "REQUESTER", "SANS", "DETAIL"
    if rows := [[name, *row] for name, found in clusters.items() for row in _rows(found.pending)]:
        output.columns(header, rows, shown_if)
        output.line()


def _rows(pending: list[_Pending]) -> Iterator[list[str]]:
    """A waiting kubelet asks again every 15 minutes. Its row has the newest CSR's name and the oldest one's age."""
    groups: dict[object, list[_Pending]] = defaultdict(list)
    for csr in pending:
        request = csr.request
        asks_for = node_of(request) or request.uid, request.signer, request.addresses
        groups[request.requester.username, asks_for, csr.verdict, csr.reason].append(csr)
    for group in groups.values():
        oldest, newest = group[0], group[-1]
        request, detail = newest.request, newest.message
        user, addresses = shown(request.requester.username), request.addresses
        if newest.verdict is Verdict.APPROVE and newest.reason != _STUCK:
            detail = listed(addresses) if addresses else f"for {user}"
        names = [shown(request.name), shown(node_of(request) or "-"), newest.recognizer or "-"]
        age = output.age(oldest.age)
        yield [*names, age, newest.verdict, newest.reason, str(len(group)), user, listed(addresses), detail]
