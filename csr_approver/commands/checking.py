"""Runs checks of a cluster's set-up. One that fails stops no other."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import NamedTuple

from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.kube.client import ApiError

Check = Callable[[Snapshot], AsyncIterator[Problem]]


class Checked(NamedTuple):
    problems: list[Problem]
    notes: list[str]  # what was left out, because the user has no right to see it


async def run_checks(snapshot: Snapshot, checks: Iterable[Check], optional: Mapping[Check, str]) -> Checked:
    """An `optional` check needs rights that no monitoring account should have to get, such as acting as a node.

    Its text says what it checks. If it is refused, that is a note. Any other failure is a problem.
    """

    async def run(check: Check) -> Checked:
        found = Checked([], [])
        try:
            async for problem in check(snapshot):
                found.problems.append(problem)
        except ApiError as error:
            if error.status == 403 and check in optional:
                why = f"you may not {error.request}" if error.request else str(error)
                found.notes.append(f"not checked whether {optional[check]}: {why}")
            else:
                found.problems.append(Problem("NotChecked", f"the set-up could not be checked in full: {error}"))
        return found

    results = await asyncio.gather(*map(run, [*checks, *optional]))
    problems = [problem for result in results for problem in result.problems]
    return Checked(list(dict.fromkeys(problems)), [note for result in results for note in result.notes])
