"""`--once`: judge what is pending now, and stop."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from csr_approver.controller.runner import Runner
from csr_approver.controller.store import Entry
from csr_approver.core.decision import Verdict
from csr_approver.core.reasons import Reason
from csr_approver.errors import ConfigError
from csr_approver.kube.clock import loop_time
from csr_approver.kube.resources import EVENTS

PATIENCE = 30  # seconds with no progress


class Summary(NamedTuple):
    verdicts: Counter[Verdict]
    held_for: Counter[Reason]
    not_judged: int  # because of errors, or because there were too many
    taken_by_others: int  # decided or deleted


async def judge_backlog(runner: Runner, on_progress: Callable[[int, int], None]) -> Summary:
    """`on_progress` gets how many are done, of how many. Raises ConfigError."""
    runner.start_watching()
    try:
        await _first_lists(runner)
        runner.store.admits_new = False
        backlog = list(runner.store)
        dropped = runner.store.dropped
        runner.start_reconciling()
        await _until_judged(runner, backlog, on_progress)
    finally:
        await runner.stop(event_seconds=3)
    # An entry that has left the store with no final verdict of ours was decided or deleted by someone else.
    ours = [entry for entry in backlog if runner.store.get(entry.key) or entry.verdict not in (None, Verdict.HOLD)]
    return Summary(
        Counter(entry.verdict for entry in ours if entry.verdict),
        Counter(entry.reason for entry in ours if entry.verdict is Verdict.HOLD),
        not_judged=sum(entry.verdict is None for entry in ours) + dropped,
        taken_by_others=len(backlog) - len(ours),
    )


async def _until_judged(runner: Runner, backlog: list[Entry], on_progress: Callable[[int, int], None]) -> None:
    """Or until PATIENCE has passed with none judged. A hold for a failed read does not count as judged."""
    left = backlog
    last_progress = loop_time()
    while left and loop_time() - last_progress < PATIENCE:
        await _pause(runner)
        still_left = [entry for entry in left if runner.store.get(entry.key) and entry.lacks_facts]
        if len(still_left) < len(left):
            last_progress = loop_time()
        left = still_left
        on_progress(len(backlog) - len(left), len(backlog))


async def _first_lists(runner: Runner) -> None:
    began = loop_time()
    while True:
        if any(permission.resource != EVENTS for permission in runner.setup.missing):
            raise ConfigError("stopped, because the permissions named above are missing")
        if runner.can_judge:
            return
        # A long list is no reason to give up; a failing one is.
        if runner.warnings.last_failure and loop_time() - began > PATIENCE:
            raise ConfigError(f"gave up after {PATIENCE} s: {runner.warnings.last_failure}")
        await _pause(runner)


async def _pause(runner: Runner) -> None:
    await asyncio.sleep(0.02)
    if runner.tasks.fault.done():
        raise runner.tasks.fault.result()
