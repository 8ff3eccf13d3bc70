"""Decides on a request with facts that are fresh enough. The controller and every command come through here.

`decide` cannot wait. When it asks something that must be fetched, it is stopped, and runs again once the answer is in.
So its last run reads all the caches at one instant, right before the verdict is acted on.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from csr_approver.core.decide import decide
from csr_approver.core.decision import Decision, Evaluation
from csr_approver.core.facts import Facts, Question
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.source import MAX_AGE_SECONDS, Known, NotReadyError, Sources
from csr_approver.kube.clock import loop_time


class _MustFetchError(Exception):
    def __init__(self, question: Question[Any]) -> None:
        self.question = question


async def evaluate(
    request: Request,
    policy: Policy,
    sources: Sources,
    *,
    held_since: float = math.inf,
    wait: bool = True,
    judge: Callable[[Request, Policy, Facts, float], Decision] = decide,
) -> Evaluation:
    """An approval or a denial rests only on reads that began at most MAX_AGE_SECONDS before this was called.

    Any answer from after `held_since` is enough to keep the request pending, which makes a hold cheap.
    Without `wait`, an answer that takes seconds raises NotReadyError. The controller then frees its worker, and
    calls this again from the start once that read is done.
    `judge` may wrap `decide`, and must wait for nothing either.
    """
    fetched: dict[Question[Any], Known] = {}
    began = sources.resume(request)
    held_since = min(held_since, began)  # What it learned before it waited for a read need not be asked again to hold.
    can_only_hold = False  # whether the current run of `decide` has used an old answer

    def look_up(question: Question[Any]) -> Any:
        nonlocal can_only_hold
        source = sources.of(question)
        cached = source.cached(question, request, policy)
        if cached and source.cache_can_approve and cached.as_of >= began - MAX_AGE_SECONDS:
            return cached.answer
        if question in fetched:
            return fetched[question].answer
        # An old answer can hold only if its source would announce a change.
        if cached and cached.as_of >= held_since and source.topics(question, cached.answer, request) is not None:
            can_only_hold = True
            return cached.answer
        raise _MustFetchError(question)

    async def fetch(question: Question[Any]) -> None:
        try:
            fetched[question] = await sources.of(question).fetch(question, request, policy)
        except NotReadyError as slow:
            if not wait:
                sources.suspend(request, began, slow.ready)
                raise
            await asyncio.wait([slow.ready])
            fetched.clear()

    cpu_seconds = 0.0
    while True:
        can_only_hold, facts, now, started = False, Facts(look_up), sources.now(), loop_time()
        result: Decision | Question[Any]
        try:
            result = judge(request, policy, facts, now)
        except _MustFetchError as stopped:
            result = stopped.question
        cpu_seconds += loop_time() - started
        if isinstance(result, Question):
            await fetch(result)
        elif result.verdict.is_final and can_only_hold:
            held_since = math.inf
        else:
            return Evaluation(request, policy, facts.consulted, now, result, loop_time() + MAX_AGE_SECONDS, cpu_seconds)
