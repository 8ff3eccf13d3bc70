"""Reconciles one key: evaluates the CSR, acts on the verdict, and says what should happen next.

It sets no timer and queues nothing. The scheduler does that, from the result.
"""

import math
from collections.abc import Callable, Hashable

from csr_approver.cache import BoundedCache
from csr_approver.controller.reporter import Reporter
from csr_approver.controller.scheduler import Done, Result, Retry, Wait
from csr_approver.controller.store import Entry, Key, Store, body_size
from csr_approver.controller.writer import Writer
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import Unknown
from csr_approver.core.joins import JoinIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.other_approvers import failures, look_back, may_override
from csr_approver.facts.reviews import AccessReview, Reviews
from csr_approver.facts.source import NotReadyError, Sources
from csr_approver.kube.client import ApiError
from csr_approver.kube.clock import loop_time

Work = Key | AccessReview


class Reconciler:
    def __init__(
        self,
        policy: Policy,
        store: Store,
        sources: Sources,
        reviews: Reviews,
        joins: JoinIndex,
        writer: Writer | None,
        reporter: Reporter,
        leading_for: Callable[[], float],
    ) -> None:
        """A dry run has no `writer`."""
        self._policy = policy
        self._policy_since = 0.0
        self._reads_since = -math.inf
        self._store, self._sources, self._reviews, self._joins = store, sources, reviews, joins
        self._writer, self._reporter, self._leading_for = writer, reporter, leading_for
        self._decided: BoundedCache[Key, tuple[Entry, Request]] = BoundedCache(4 * MIB)

    @property
    def policy(self) -> Policy:
        return self._policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        if policy.digest != self._policy.digest:
            self._policy_since = self._sources.now()
        self._policy = policy

    def require_new_reads(self) -> None:
        """For a new leader. The requests that it saw as a standby may have waited for long."""
        self._reads_since = loop_time()

    def note_decided(self, entry: Entry, decided: Request) -> None:
        """The CSR has left the store. When its key is next reconciled, that decision is compared with ours."""
        self._decided.put(entry.key, (entry, decided), body_size(decided))

    def forget_decided(self, key: Key) -> None:
        self._decided.pop(key)

    async def reconcile(self, key: Work) -> Result[Work]:
        try:
            if isinstance(key, AccessReview):
                return await self._ask_again(key)
            if entry := self._store.get(key):
                return await self._pending(entry)
            if decided := self._decided.get(key):
                await self._compare(*decided)
            return Done()
        except NotReadyError as slow:
            return Wait(on=(slow.ready,))
        except ApiError:  # The client's observer has reported it.
            return Retry()

    async def _pending(self, entry: Entry) -> Result[Work]:
        if (request := await self._store.request(entry.key)) is None:
            return Done()
        evaluation = await self._evaluate(entry, request)
        decision = evaluation.decision
        writer = self._writer if decision.verdict.is_final else None
        # Nothing may be awaited between the evaluation and the write.
        if not self._store.get(entry.key):
            return Done()
        if evaluation.policy is not self.policy or self._leading_for() <= 0:
            return Wait(after=0)
        if writer and not writer.is_open:
            await writer.wait_until_open()
            return Wait(after=0)
        if writer:  # Once it is written, `Runner._written` reports it.
            if decision.verdict is Verdict.APPROVE:
                self._joins.approving(request, evaluation.now)
            return Done() if await writer.write(entry, evaluation, self._leading_for) else Retry()
        self._reporter.verdict(entry, evaluation)
        entry.lacks_facts = evaluation.lacks_facts
        entry.fails_for_certain = decision.fails_for_certain
        return self._wait_for_change(evaluation) if decision.verdict is Verdict.HOLD else Done()

    async def _evaluate(self, entry: Entry, request: Request) -> Evaluation:
        seen = max(entry.key.first_seen, self._reads_since)
        held_since = entry.key.first_seen if entry.verdict is Verdict.HOLD else math.inf
        return await evaluate(request, self.policy, self._sources, seen=seen, held_since=held_since, wait=False)

    def _wait_for_change(self, evaluation: Evaluation) -> Wait[Work]:
        """A request may ask about a thousand addresses, but waits only for those that its findings name."""
        request, decision = evaluation.request, evaluation.decision
        named = {question for finding in decision.findings for question in finding.depends_on}
        topics: dict[Hashable, None] = {}
        must_retry = False
        for question, answer in evaluation.facts.items():
            source = self._sources.of(question)
            announced = source.topics(question, answer, request)
            if announced is None:
                # No list could free a request that fails for certain.
                if not (source.is_costly and decision.fails_for_certain):
                    must_retry = True
            elif not question.is_per_address or question in named or isinstance(answer, Unknown):
                topics.update(dict.fromkeys(announced))
        refused = tuple(topic for topic in topics if isinstance(topic, AccessReview))
        others = tuple(topic for topic in topics if not isinstance(topic, AccessReview))
        result = Retry if must_retry else Wait
        return result(on=others, after=decision.recheck_after, polling=refused, cpu_seconds=evaluation.cpu_seconds)

    async def _ask_again(self, review: AccessReview) -> Result[Work]:
        """If it is allowed now, its source wakes the requests that wait for it."""
        answer = (await self._reviews.ask(review)).answer
        return Retry() if isinstance(answer, Unknown) or not answer.allowed else Done()

    async def _compare(self, entry: Entry, decided: Request) -> None:
        """Someone else has decided the CSR. Log our own verdict if we had none yet, and warn if they defeated it."""
        is_suspect = entry.verdict is not Verdict.APPROVE and may_override(decided, self._policy_since)
        if is_suspect or entry.verdict is None:
            ours = await look_back(decided, self.policy, self._sources, wait=False)
            self._reporter.too_late(entry, ours)
            if is_suspect and (defeated := failures(ours)):
                self._reporter.overridden(decided, defeated[0].reason)
        self._decided.pop(entry.key)
