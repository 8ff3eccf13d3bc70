"""Decides on a request with facts that are fresh enough. The controller and every command come through here.

`decide` cannot wait, so it first runs on whatever is cached. That shows which answers it needs. Those that are too old
are read, and it runs again. Its last run reads all the caches at one instant, right before the verdict is acted on.
"""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from csr_approver.core.decide import decide
from csr_approver.core.decision import Decision, Evaluation, Verdict
from csr_approver.core.facts import Facts, Question, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.source import MAX_AGE_SECONDS, Known, NotReadyError, Source, Sources
from csr_approver.kube.clock import loop_time

ACT_WITHIN_SECONDS = 10  # A verdict is sent within this time. A review from before a wait counts for as long.
_HOLD_AGE_SECONDS = 10  # A costly read that is this recent is enough to hold any request.
_NOT_READ = Unknown("it was not read, since the request cannot be approved anyway")


async def evaluate(
    request: Request,
    policy: Policy,
    sources: Sources,
    *,
    seen: float = -math.inf,
    held_since: float = math.inf,
    wait: bool = True,
    judge: Callable[[Request, Policy, Facts, float], Decision] = decide,
) -> Evaluation:
    """An approval rests only on reads that began after `seen`, which is when we saw the request.

    `held_since` is for a request that is held already. Any answer from after that time is enough to keep it pending,
    which makes a hold cheap. To approve it takes new reads, since something has just woken it.

    A command passes `wait`, and gets every fact. The controller does not. It gets NotReadyError for an answer that
    takes seconds, frees its worker, and calls this again once that read is done. It also makes no costly read for a
    request that fails for certain.

    `judge` may wrap `decide`, and must wait for nothing either.
    """
    answers = _Answers(request, policy, sources, seen, held_since)
    cpu_seconds = 0.0
    while True:
        facts, now, started = answers.for_one_run(), sources.now(), loop_time()
        decision = judge(request, policy, facts, now)
        cpu_seconds += loop_time() - started

        needed = answers.too_old_to_approve if decision.verdict is Verdict.APPROVE else answers.too_old_to_hold
        if decision.verdict is Verdict.DENY:
            # A denial rests on the review and a fresh get of the Node, and never on a list. Those two must be new.
            needed = needed | _cheap(answers.too_old_to_approve)
        if decision.fails_for_certain and not wait:
            needed = _cheap(needed)
        if not needed:
            expires = loop_time() + ACT_WITHIN_SECONDS
            return Evaluation(request, policy, facts.consulted, now, decision, expires, cpu_seconds)

        if reads := await answers.fetch(needed):
            ready = reads[0] if len(reads) == 1 else asyncio.gather(*reads, return_exceptions=True)
            if not wait:
                sources.suspend(request, answers.began, ready)
                raise NotReadyError(ready)
            await asyncio.wait([ready])
            answers.fetched.clear()


def _cheap(questions: dict[Source, Question[Any]]) -> dict[Source, Question[Any]]:
    return {source: question for source, question in questions.items() if not source.is_costly}


class _Answers:
    """Answers the questions of one evaluation, and notes which of those answers were too old."""

    def __init__(self, request: Request, policy: Policy, sources: Sources, seen: float, held_since: float) -> None:
        self._request, self._policy, self._sources = request, policy, sources
        self.began = sources.resume(request)
        is_held = held_since < math.inf
        oldest_allowed = self.began if is_held else self.began - MAX_AGE_SECONDS
        self._since = max(seen, oldest_allowed)
        self._held_since = min(held_since, self.began)
        self.fetched: dict[Question[Any], Known] = {}
        # Of the last run. Each has one question a source, since one list answers them all.
        self.too_old_to_approve: dict[Source, Question[Any]] = {}
        self.too_old_to_hold: dict[Source, Question[Any]] = {}

    def for_one_run(self) -> Facts:
        self.too_old_to_approve, self.too_old_to_hold = {}, {}
        return Facts(self._look_up)

    async def fetch(self, questions: dict[Source, Question[Any]]) -> list[asyncio.Future[Any]]:
        """Waits for the quick reads. Starts the slow ones, which then run side by side, and returns those."""
        slow_reads = []
        for source, question in questions.items():
            try:
                self.fetched[question] = await source.fetch(question, self._request, self._policy, self._since)
            except NotReadyError as slow:
                slow_reads.append(slow.ready)
        return slow_reads

    def _look_up(self, question: Question[Any]) -> Any:
        source = self._sources.of(question)
        cached = source.cached(question, self._request, self._policy)
        if cached and cached.as_of >= self._fresh_since(source):
            return cached.answer
        if question in self.fetched:
            return self.fetched[question].answer
        self.too_old_to_approve.setdefault(source, question)
        if not (cached and self._can_hold(source, question, cached)):
            self.too_old_to_hold.setdefault(source, question)
        return cached.answer if cached else _NOT_READ

    def _fresh_since(self, source: Source) -> float:
        if source.is_costly:
            return self._since
        # A cheap read is made anew for each evaluation.
        return max(self._since, self.began, loop_time() - ACT_WITHIN_SECONDS)

    def _can_hold(self, source: Source, question: Question[Any], cached: Known) -> bool:
        if source.is_costly and cached.as_of >= self.began - _HOLD_AGE_SECONDS:
            return True
        announces_changes = source.topics(question, cached.answer, self._request) is not None
        return announces_changes and cached.as_of >= self._held_since
