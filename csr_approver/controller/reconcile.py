"""Acts on the verdicts of pending CSRs, and arranges for the held ones to be judged again.

A hold costs the API server little. It is judged again when a Node that it depends on changes, with the review that it
had; only a verdict that would be written needs a new review. Refusals and errors are retried within one budget.
"""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from csr_approver.controller import permissions, writer
from csr_approver.controller.dispatcher import Dispatcher, Tasks
from csr_approver.controller.pending import Pending
from csr_approver.controller.reporter import Reporter
from csr_approver.controller.waiting import Waiting
from csr_approver.controller.world import NeedsDnsError, World
from csr_approver.core.decision import Verdict
from csr_approver.core.facts import Answers, Kind, Question, Review, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import SERVING_SIGNER, Requester
from csr_approver.kube.client import Client
from csr_approver.kube.lease import Lease, Unopposed
from csr_approver.kube.retries import Budget, Retries
from csr_approver.observe.audit import Judgement
from csr_approver.observe.troubles import Troubles

SERVING_ROLE = "serving role"
SERVING_ROLE_GRANTED = "nodes pass the serving review now"

_WRITTEN = (Verdict.APPROVE, Verdict.DENY)
_WATCHED = (Kind.NODE, Kind.HOLDERS)
_ANY_NODE = Question(Kind.NODE)  # A bulky request waits on this, not on a thousand addresses.
_RESOLVING_AT_ONCE = 64
_RESOLVED_FOR = 15  # seconds from the start of a lookup; after a longer wait for its turn, it is made again


class Refusal(NamedTuple):
    """A refused review. It is asked again once for all the requests that wait on it."""

    requester: Requester
    subresource: str


class Reconciler:
    def __init__(
        self,
        client: Client,
        world: World,
        policy: Policy,
        leadership: Lease | Unopposed,
        budget: Budget,
        reporter: Reporter,
        troubles: Troubles,
        dry_run: bool,
    ) -> None:
        self.queue = Dispatcher(self._work, self._may_start)
        self._client, self._world, self._policy, self._leadership = client, world, policy, leadership
        self._budget, self._reporter, self._troubles, self._dry_run = budget, reporter, troubles, dry_run
        self._retries: Retries[Pending | Refusal] = Retries(budget)
        self._on_nodes: Waiting[Question, Pending] = Waiting()
        self._on_reviews: Waiting[Refusal, Pending] = Waiting(self._retries.forget)
        self._background = Tasks()
        self._dns_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._dns_slots = asyncio.Semaphore(_RESOLVING_AT_ONCE)

    def forget(self, entry: Pending) -> None:
        self._wait_for(entry, {}, None)
        self._retries.forget(entry)

    def nodes_changed(self, questions: Iterable[Question]) -> None:
        for question in (*questions, _ANY_NODE):
            for entry in self._on_nodes.on(question):
                self.queue.add(entry)

    async def retry(self) -> None:
        while True:
            due = await self._retries.next()
            await self._may_start()
            if isinstance(due, Refusal):
                self._background.spawn(self._ask_again(due))
            else:
                due.on_budget = True
                self.queue.add(due)

    async def drain(self, seconds: float) -> None:
        """Let what is in flight finish. Call once `queue.run` and `retry` have been cancelled."""
        await self.queue.workers.finish(seconds)
        await self._background.finish()
        self._retries.close()

    async def _may_start(self) -> None:
        await self._client.cool_down()
        await self._leadership.wait()

    async def _work(self, entry: Pending) -> None:
        try:
            if not entry.finished and not entry.resolving:
                await self._reconcile(entry)
        except Exception as error:  # One odd request must not stop the others.
            self._troubles.crashed(error)
            self._retry_later(entry)
        if entry.is_bulky:
            entry.request = replace(entry.request)  # Without what was parsed, which is several times its size.

    async def _reconcile(self, entry: Pending) -> None:
        if entry.gone:
            return await self._conclude(entry)
        judgement, requests = await self._judge(entry)
        if judgement is None:
            self._budget.charge(requests if entry.on_budget else 0)
            return None
        on_budget, entry.on_budget = entry.on_budget, False
        if judgement.decision.verdict not in _WRITTEN or self._dry_run:
            stuck = self._leave_pending(entry, judgement)
        elif entry.gone:
            return None  # It is queued again, to be concluded.
        elif (leading_for := self._leadership.remaining()) <= 0:
            return self.queue.add(entry)
        elif await writer.write(self._client, entry, judgement, leading_for):
            self._finish(entry, judgement)
            stuck = False
        else:
            stuck, requests = True, requests + 1
        if stuck:
            self._retry_later(entry)
        else:
            self._retries.forget(entry)
        if on_budget and entry.finished:
            self._budget.refund()
        elif on_budget:
            self._budget.charge(max(requests - 1, 0))
        return None

    async def _judge(self, entry: Pending) -> tuple[Judgement | None, int]:
        """The judgement, or None while its names are resolved; and how many requests it took."""
        recent = time.monotonic() - entry.resolved_at < _RESOLVED_FOR
        remembered, known = entry.reviews, entry.reviews | (entry.resolved if recent else {})
        entry.reviews, entry.resolved = {}, {}
        judgement, reused = None, len(remembered)
        try:
            judgement = await self._world.judge(entry.request, known)
            if remembered and judgement.decision.verdict in _WRITTEN:
                known = {question: answer for question, answer in known.items() if question not in remembered}
                judgement, reused = None, 0
                judgement = await self._world.judge(entry.request, known)
        except NeedsDnsError:
            entry.resolving = True
            self._background.spawn(self._resolve(entry))
        if judgement is None or judgement.decision.verdict not in _WRITTEN:
            entry.reviews = {question: answer for question, answer in known.items() if isinstance(answer, Review)}
        return judgement, sum(question.kind is not Kind.DNS for question in known) - reused

    async def _resolve(self, entry: Pending) -> None:
        try:
            # A node's requests take turns, so that its flood takes one slot.
            async with self._dns_turns.setdefault(entry.request.node_name, asyncio.Lock()), self._dns_slots:
                if entry.outcome or not entry.gone:
                    entry.resolved_at = time.monotonic()
                    entry.resolved = await self._world.resolve(entry.request)
            self.queue.add(entry)
        except Exception as error:
            self._troubles.crashed(error)
            self._retry_later(entry)
        finally:
            entry.resolving = False

    async def _conclude(self, entry: Pending) -> None:
        """The CSR was deleted or decided, and not by a patch that we saw succeed."""
        if ours := writer.confirmed(entry):
            return self._finish(entry, ours)
        if entry.outcome and entry.told is None:
            # Another approver was quicker. What we would have said still matters, above all in a dry run.
            judgement, _ = await self._judge(entry)
            if judgement is None:
                return None
            if judgement.decision.verdict is Verdict.HOLD or self._dry_run:
                self._reporter.verdict(entry, judgement)
        entry.finished = True
        return self._reporter.decided_by_another(entry)

    def _finish(self, entry: Pending, judgement: Judgement) -> None:
        entry.finished = True
        self.forget(entry)
        self._reporter.verdict(entry, judgement)
        self._note_reviews(entry, judgement.facts)

    def _leave_pending(self, entry: Pending, judgement: Judgement) -> bool:
        """Returns whether only a retry can move it on."""
        self._reporter.verdict(entry, judgement)
        if entry.gone or judgement.decision.verdict is not Verdict.HOLD:
            self.forget(entry)
            return False
        self._wait_for(entry, judgement.facts, judgement.decision.recheck_after)
        self._note_reviews(entry, judgement.facts)
        return any(
            question.kind is Kind.DNS or (isinstance(answer, Unknown) and question.kind not in _WATCHED)
            for question, answer in judgement.facts.items()
        )

    def _wait_for(self, entry: Pending, facts: Answers, seconds: float | None) -> None:
        requester = entry.request.requester
        refusals = {Refusal(requester, q.subject) for q, a in facts.items() if isinstance(a, Review) and not a.allowed}
        questions = {question for question in facts if question.kind in _WATCHED}
        self._on_nodes.register(entry, {_ANY_NODE} if questions and entry.is_bulky else questions)
        self._on_reviews.register(entry, refusals)
        for refusal in refusals:
            self._retries.later(refusal, requester.username)
        if entry.recheck:
            entry.recheck.cancel()
        entry.recheck = (
            None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.queue.add, entry)
        )

    def _note_reviews(self, entry: Pending, facts: Answers) -> None:
        if entry.request.signer != SERVING_SIGNER:
            return
        answer = facts.get(Question(Kind.REVIEW, self._policy.reviews.node_serving))
        if isinstance(answer, Review) and answer.allowed:
            self._troubles.clear(SERVING_ROLE)
        elif isinstance(answer, Review):
            self._troubles.report(SERVING_ROLE, permissions.describe_serving_role(self._policy), SERVING_ROLE_GRANTED)

    def _retry_later(self, entry: Pending) -> None:
        if not entry.gone:
            self._retries.later(entry, entry.request.requester.username)

    async def _ask_again(self, refusal: Refusal) -> None:
        answer = await self._world.review(*refusal)
        waiters = self._on_reviews.on(refusal)
        if isinstance(answer, Review) and answer.allowed:
            self._budget.refund()
            for entry in waiters:
                entry.reviews = {}
                self.queue.add(entry)
        elif waiters:
            self._retries.later(refusal, refusal.requester.username)
