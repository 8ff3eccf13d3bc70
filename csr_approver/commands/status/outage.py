"""When nothing is approved, that has many signs. They make one problem: the cause, what waits, and one command."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from csr_approver.commands.assumptions import bindings
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.status.gate import describe_gate
from csr_approver.commands.status.health import Health, Outage, is_down, lease_problem, release_health
from csr_approver.core.decision import Evaluation
from csr_approver.core.reasons import Reason
from csr_approver.kube.client import ApiError
from csr_approver.policy.bindings import BLOCKED_NODES, LIMITS, Binding
from csr_approver.policy.release import Release
from csr_approver.text import counted, listed, shown


class ControllerHealth(NamedTuple):
    outage: list[Problem]  # at most one
    others: list[Problem]


async def fleet_problems(releases: Iterable[Release]) -> list[Problem]:
    """Of a fleet's own pods, which are in none of its clusters."""
    problems = []
    for release in releases:
        outage, others = await release_health(release)
        if outage:
            problems.append(_describe(outage, release, []))
        problems += others
    return problems


async def controller_health(snapshot: Snapshot) -> ControllerHealth:
    """For one cluster."""
    target, release = snapshot.live_target, snapshot.live_target.release
    if target.orphans:
        return ControllerHealth([await _release_gone(target.orphans, snapshot)], [])
    if release and release.is_fleet and is_down(release):
        return ControllerHealth([], [])  # It is reported once, for the whole fleet.
    outage, others = await release_health(release) if release and not release.is_fleet else Health(None, [])
    if not outage and target.lease_namespace:
        try:
            if problem := await lease_problem(snapshot.live, target.lease_namespace):
                outage = Outage(problem)
        except ApiError as error:
            others.append(Problem("NotChecked", f"whether a replica holds the Lease could not be checked: {error}"))
    waiting = await overdue(snapshot, Reason.AUTO_APPROVED) if target.has_valid_policy else []
    if not (outage or waiting):
        return ControllerHealth([], others)
    gates = await _gates(snapshot)
    effects = [await describe_gate(gate, snapshot) for gate in gates]
    return ControllerHealth([_describe(outage or _unexplained(waiting, gates), release, effects)], others)


async def overdue(snapshot: Snapshot, reason: Reason) -> list[Evaluation]:
    pending = (evaluation for evaluation in await snapshot.pending() if evaluation.decision.reason is reason)
    return [evaluation for evaluation in pending if snapshot.is_overdue(evaluation.request.created)]


async def _gates(snapshot: Snapshot) -> list[Binding]:
    try:
        return [binding for binding in await bindings(snapshot) if binding.is_gate]
    except ApiError:
        return []  # The outage is reported all the same, without the line about joins.


def _unexplained(waiting: Sequence[Evaluation], gates: Sequence[Binding]) -> Outage:
    """The only sign is that CSRs wait."""
    names = [evaluation.request.name for evaluation in waiting]
    message = (
        f"nothing has approved {counted(len(names), 'CSR')} that this policy approves ({listed(names, 3)}); "
        "check that the controller runs, not as a dry run, and with this policy"
    )
    if any(evaluation.decision.recognizer in gate.refuses for evaluation in waiting for gate in gates):
        return Outage(Problem("JoinsWait", message))
    return Outage(Problem("NotApproved", message))


def _describe(outage: Outage, release: Release | None, gates: Sequence[str]) -> Problem:
    """`gates` says what each one does."""
    way_out = outage.way_out or _approve_from_here(release)
    lines = [outage.cause.message, *gates, f"{way_out} See also docs/guides/recovery.md."]
    return outage.cause._replace(message="\n".join(lines))


def _approve_from_here(release: Release | None) -> str:
    flags = ""
    if release:
        flags = f" --deployed -n {release.namespace}" if release.is_fleet else f" -n {release.namespace}"
    return f"To approve by the policy from here, run `csr-approver --once{flags}`, with the flags that you gave status."


async def _release_gone(orphans: Sequence[Binding], snapshot: Snapshot) -> Problem:
    names = [binding.name for binding in orphans]
    lines = [f"the release {shown(orphans[0].instance)} is gone, but its admission policies are not ({listed(names)})."]
    gate = next((binding for binding in orphans if binding.is_gate), None)
    if gate:
        lines.append(await describe_gate(gate, snapshot))
    if not orphans[0].namespace:  # The chart of 0.3.0 says neither where its release is, nor whether it has pods.
        lines.append("If it is still installed, name its namespace with -n; if it has rbac.only, pass --policy FILE.")
    effect = "remove them"
    if gate:
        effect = "leave joins to the built-in approver, which gives any token any node's name"
    if any(binding.component == BLOCKED_NODES for binding in orphans):
        if gate:  # The blocked nodes stay locked out.
            names = [binding.name for binding in orphans if binding.component not in (BLOCKED_NODES, LIMITS)]
        else:
            effect = "remove them, which lets the nodes in its blockedNodes back in"
    kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy"
    command = f"kubectl delete --ignore-not-found {kinds} {' '.join(map(shown, names))}"
    lines.append(f"Install the chart again. Or, to {effect}, run `{command}`.")
    return Problem("ReleaseGone", "\n".join(lines))
