"""Runs one cluster: owns its client, its informers and its Lease, and connects the other parts of the controller."""

import asyncio
from collections import Counter
from contextlib import aclosing
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from csr_approver.controller.outcomes import History, OutcomeLog
from csr_approver.controller.reconcile import Reconciler, Work
from csr_approver.controller.reporter import Reporter
from csr_approver.controller.resync import resync
from csr_approver.controller.scheduler import Result, Retry, Scheduler, Wait, new_recheck_budget
from csr_approver.controller.setup_check import SetupCheck
from csr_approver.controller.store import Entry, Key, Store
from csr_approver.controller.writer import Writer
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import Review, Unknown
from csr_approver.core.reasons import Reason
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.facts.joins import Joins
from csr_approver.facts.nodes import Nodes
from csr_approver.facts.reviews import AccessReview, Reviews
from csr_approver.facts.source import Connection
from csr_approver.facts.sources import live_sources
from csr_approver.facts.target import Target
from csr_approver.kube.client import ApiError, Call, Client, Json
from csr_approver.kube.informer import Informer, Observer, Unreadable
from csr_approver.kube.lease import DURATION, RENEW_EVERY, Lease, NoElection
from csr_approver.kube.parsing import Outline
from csr_approver.kube.resources import CSRS, Resource
from csr_approver.observe import audit
from csr_approver.observe.events import Events
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import ClusterMetrics, Metrics, State
from csr_approver.observe.warnings import RateLimitedWarnings
from csr_approver.tasks import Tasks
from csr_approver.text import shown
from csr_approver.token_bucket import TokenBucket

# For retries and Events together. With the Lease and the watches, held CSRs then cost about 10 requests a second.
BACKGROUND_REQUESTS_PER_SECOND = 8
# Stopping takes at most 12 s:
_DRAIN_SECONDS = 7  # for the CSRs in progress
_CONFIRM_SECONDS = 1  # to find out what became of patches with no answer
_EVENT_SECONDS = 1
_RELEASE_SECONDS = 3  # for the Lease
_BY_SIGNER = [{"fieldSelector": f"spec.signerName={signer}"} for signer in (CLIENT_SIGNER, SERVING_SIGNER)]


class Settings(NamedTuple):
    workers: int
    dry_run: bool = False
    leader_elect: bool = False
    lease_namespace: str | None = None
    renew_every: float = RENEW_EVERY


class Runner:
    def __init__(
        self,
        target: Target,
        settings: Settings,
        metrics: Metrics,
        identity: str = "",
        history: History | None = None,
        recheck_budget: TokenBucket | None = None,
    ) -> None:
        """The last three outlive a runner, except with --once."""
        self.target = target
        self.log = Log(target.name)
        self.tasks = Tasks()
        self._settings = settings
        self._metrics = ClusterMetrics(metrics, target.name)
        self._client = client = Client(target.credentials, self._observe)
        self.warnings = RateLimitedWarnings(self.log, client.server)
        namespace = settings.lease_namespace or target.credentials.config.namespace or "kube-system"
        self._lease = Lease(client, namespace, identity) if settings.leader_elect else None
        self._leadership = self._lease or NoElection()
        self._is_leading = self._lease is None  # as last announced; a standby queues nothing
        self._is_stopping = False
        self._policy_changed = asyncio.Event()
        self.setup = SetupCheck(client, self.log, self.warnings, settings.dry_run, namespace if self._lease else None)

        budget = TokenBucket(BACKGROUND_REQUESTS_PER_SECOND)
        self._scheduler: Scheduler[Work] = Scheduler(
            self._reconcile, budget, recheck_budget or new_recheck_budget(), self._may_start, self._needs_api_read
        )
        self.store = Store(client, on_change=self._enqueue, on_remove=self._removed)
        self._outcomes = OutcomeLog(self.log, client.clock.now, self._is_leading, history or History())
        observer = Observer(self._worked, self._failed, self._restarted, self.log.warning, self.warnings.crashed)
        # A field selector cannot name two signers, so the one watch brings every CSR, and `_read` skips the others.
        self._csrs = Informer(
            client, CSRS, transform=self._read, index=self, observer=observer, key=itemgetter("uid"), parts=_BY_SIGNER
        )
        connection = Connection(client, target.machines, self._scheduler.wake, observer)
        self._joins = Joins(connection, self._csrs, client_csrs=self._csrs.parts[0])
        self._sources = live_sources(connection).replacing(self._joins)
        reviews = self._sources.get(Reviews)
        reviews.on_answer = self._reviewed
        self._events = Events(client, budget, self._metrics, self._leadership.remaining)
        self._reporter = Reporter(self.log, self._metrics, self._events, settings.dry_run)
        self._writer = Writer(client, self.log, self._written)
        writer = None if settings.dry_run else self._writer
        self._reconciler = Reconciler(
            target.policy,
            self.store,
            self._sources,
            reviews,
            self._joins.index,
            writer,
            self._reporter,
            self._leadership.remaining,
        )

    @property
    def has_listed(self) -> bool:
        """Machines do not count, so that a management cluster that is down stops no rollout."""
        return all(informer.has_listed for informer in self._own_informers())

    @property
    def can_judge(self) -> bool:
        """Whether the CSRs are listed, and each other first list is over. Joins go on even if that of Nodes failed."""
        return self._csrs.has_listed and all(one.has_listed or one.error for one in self._own_informers())

    def state(self) -> State:
        reasons = Counter(entry.reason.value for entry in self.store)
        reasons[Reason.NOT_YET_JUDGED.value] += self.store.dropped
        now, policy = self._client.clock.now(), self._reconciler.policy
        left_behind = self._joins.index.left_behind()
        oldest: dict[str, float] = {}
        for entry in self.store:
            if entry.verdict in (None, Verdict.HOLD) and entry.key.uid not in left_behind:
                oldest[entry.reason.value] = max(now - entry.key.created, oldest.get(entry.reason.value, 0))
        return State(
            pending=reasons,
            oldest_seconds=oldest,
            set_aside=self.store.set_aside,
            unissued=len(self.store.unissued),
            queue_depth=len(self._scheduler),
            oldest_join_seconds=self._oldest_join_seconds(now),
            unused_joins=self._unused_joins(now),
            synced=all(informer.synced for informer in self._informers()) and not self._sources.failing(policy),
            leader=self._leadership.remaining() > 0,
        )

    def _oldest_join_seconds(self, now: float) -> float:
        policy = self._reconciler.policy
        if "node-client" not in policy.recognizers:
            return 0
        return max((now - join.created for join in self._joins.index.waiting(policy, now)), default=0)

    def _unused_joins(self, now: float) -> int:
        policy, nodes = self._reconciler.policy, self._sources.get(Nodes)
        if "node-client" not in policy.recognizers or not nodes.informer(policy).synced:
            return 0
        return len(self._joins.index.unused(nodes.index, policy, now))

    def start_watching(self) -> None:
        """`_follow_policy` starts the informers that the policy needs, and the Lease."""
        self.log.info(f"judging CSRs on {self._client.server}{', as a dry run' if self._settings.dry_run else ''}")
        self.tasks.start("policy", self._follow_policy)

    def start_reconciling(self) -> None:
        self.tasks.start("scheduler", partial(self._scheduler.run, self._settings.workers))
        self.tasks.start("events", self._events.run)
        self.tasks.start(
            "resync",
            partial(resync, self.store, self._enqueue, self._csrs, self._sources, lambda: self._reconciler.policy),
        )
        for source in self._sources.all:
            self.tasks.start(source, source.run)

    def update(self, target: Target) -> None:
        """Take a new policy, or new credentials for the same API server. Nothing reconnects that is working."""
        old, self.target = self.target, target
        if target.credentials is not old.credentials:
            self._client.credentials = target.credentials
            for informer in self._own_informers():
                if not informer.synced:
                    informer.request_relist()
            self._enqueue_all()  # Those that the old credentials failed need not wait out their backoff.
        if target.policy.digest != old.policy.digest:
            self._policy_changed.set()

    async def stop(self, release_lease: bool = True, event_seconds: float = _EVENT_SECONDS) -> None:
        """Finish what is in flight, then give up the Lease. Needs no permission, and no API server."""
        self._is_stopping = True
        await self.tasks.stop("scheduler", "policy")
        async with aclosing(self._client):
            try:
                await self._scheduler.drain(_DRAIN_SECONDS)
                await self._writer.confirm_all(_CONFIRM_SECONDS)
                await self._events.flush(event_seconds)
            finally:
                await self._sources.stop()
                await self.tasks.stop_all()
            if self._lease and release_lease:
                await self._release(self._lease)

    # The policy, and the informers that it needs

    def _informers(self) -> list[Informer[Any]]:
        return [self._csrs, *self._sources.watches(self._reconciler.policy)]

    def _own_informers(self) -> list[Informer[Any]]:
        """Not the management cluster's."""
        return [informer for informer in self._informers() if informer.client is self._client]

    async def _follow_policy(self) -> None:
        while True:
            async with self._writer.paused():  # So that no verdict of the old policy is written after this.
                self._policy_changed.clear()
                informers_before = self._informers()
                policy = self.target.policy
                if policy.signers != self._reconciler.policy.signers:
                    self._change_signers(policy.signers)
                self._reconciler.policy = policy
                audit.log_policy(self.log, policy, self.target.policy_source)
            self._enqueue_all()
            await self.tasks.stop("setup", *set(informers_before).difference(self._informers()))
            self.tasks.start("setup", partial(self.setup.run, policy))
            await self.setup.has_tried.wait()  # It names all that is missing at once, before requests fail one by one.
            for informer in self._informers():  # `start` skips those that are running.
                self.tasks.start(informer, partial(informer.run, is_periodic=informer is self._csrs))
            if self._lease:
                on_change = partial(self._lead, self._lease)
                self.tasks.start("lease", partial(self._lease.run, on_change, self._settings.renew_every))
            await self._policy_changed.wait()

    def _change_signers(self, signers: tuple[str, ...]) -> None:
        for entry in [entry for entry in self.store if entry.key.signer not in signers]:
            self.store.remove(entry.key.uid)
        self._joins.require_new_list()
        self._csrs.request_relist()

    def _restarted(self, resource: Resource) -> None:
        self._metrics.count("watch_restarts", resource.plural)

    def _failed(self, verb: str, resource: Resource, error: ApiError) -> None:
        if not self._is_stopping:
            self.warnings.failed(verb, resource, error)

    def _worked(self, informer: Informer[Any]) -> None:
        self.warnings.worked(informer)
        if informer is self._csrs:  # The joins that a failed list held need not wait their turn among the retries.
            for entry in self.store:
                if entry.lacks_facts and entry.reason is Reason.JOIN_IN_PROGRESS:
                    self._enqueue(entry.key)
        if all(one.synced for one in self._own_informers()):
            self.warnings.synced()

    # From the informer of CSRs to the store, and on to the scheduler

    def _read(self, item: Json) -> tuple[Json, Request] | None:
        is_ours = item["spec"]["signerName"] in self._reconciler.policy.signers
        return (item, Request.from_json(item)) if is_ours else None

    def begin_list(self) -> set[str]:
        known = self.store.begin_list()
        known |= self._joins.index.uids()
        return known

    def put(self, uid: str, value: tuple[Json, Request] | Unreadable | None) -> None:
        was_pending = self.store.is_pending(uid)
        was_unissued = uid in self.store.unissued
        if isinstance(value, Unreadable):
            self.store.remove(uid)
            # We do not judge it. But if another approver grants it, that must still be recorded.
            value = self._read(value.outline) if isinstance(value.outline, Outline) else None
            if value and value[1].issued:
                self._joins.put(value[1])
        elif value:
            self._joins.put(value[1])
            self.store.put(value[1])
        else:
            self._joins.remove(uid)
            self.store.remove(uid)
        if value:
            self._outcomes.see(value[0], was_pending, was_unissued)

    def _enqueue(self, key: Key) -> None:
        if self._is_leading:
            self._scheduler.add(key)

    def _enqueue_all(self) -> None:
        for entry in self.store:
            self._enqueue(entry.key)

    def _removed(self, entry: Entry, decided: Request | None) -> None:
        self._scheduler.forget(entry.key)
        if (join := self._joins.index.get(entry.key.uid)) and join.approved is None:
            self._joins.remove(join.uid)  # so that the store's limit on memory holds for pending joins too
        self._writer.confirm(entry.key, decided)
        if decided and self._is_leading:
            self._reconciler.note_decided(entry, decided)
            self._scheduler.add(entry.key)

    def _written(self, entry: Entry, evaluation: Evaluation) -> None:
        self._reporter.verdict(entry, evaluation)
        if self.store.get(entry.key):
            self.store.remove(entry.key.uid)
        else:  # The watch was quicker than the answer. The decision that it showed is ours, and needs no second look.
            self._reconciler.forget_decided(entry.key)
            self._scheduler.forget(entry.key)

    def _needs_api_read(self, key: Work) -> bool:
        """To look at a held CSR again costs the API server nothing, unless its body must be read first."""
        entry = self.store.get(key) if isinstance(key, Key) else None
        return entry is not None and entry.last_reported is not None and not self.store.has_body(entry.key)

    async def _may_start(self) -> None:
        await self._client.cool_down()
        await self._leadership.wait()

    async def _reconcile(self, key: Work) -> Result[Work]:
        if isinstance(key, Key) and (listed := self._joins.list_awaited_by(key.uid)):
            return Wait(on=(listed,))
        try:
            return await self._reconciler.reconcile(key)
        except Exception as error:  # One odd request must not stop the others.
            self.warnings.crashed(error)
            return Retry()

    # What we tell the operator

    def _observe(self, call: Call) -> None:
        self._metrics.count("api_requests", call.verb, str(call.status))
        if call.verb != "watch":  # A failed watch may have run for a minute.
            self._metrics.time("api_request_duration", call.seconds, call.verb)
        if not self._is_stopping:
            self.warnings.observe(call)
            self.warnings.set("clock", self._client.clock.skew_warning(), "our clock agrees with the API server's now")

    def _reviewed(self, review: AccessReview, answer: Review | Unknown) -> None:
        if isinstance(answer, Unknown):
            result = "error"
        elif answer.allowed:
            result = "allowed"
        else:
            result = "refused"
        self._metrics.count("reviews", result)
        self.setup.note_review(self._reconciler.policy, review, answer)

    def _lead(self, lease: Lease, leads: bool) -> None:
        self._is_leading = leads
        self._outcomes.set_leading(leads)
        self._reconciler.require_new_reads()
        self._joins.require_new_list()
        holder = f"; {shown(lease.holder)} leads" if lease.holder and not lease.is_ours else ""
        self.log.info("leading" if leads else f"standing by{holder}")
        self._enqueue_all()

    async def _release(self, lease: Lease) -> None:
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                await lease.release()
        except (ApiError, TimeoutError) as error:
            if lease.is_ours:
                why = str(error) or "no answer"
                self.log.warning(f"could not release the Lease ({why}); it expires in {DURATION} s")
