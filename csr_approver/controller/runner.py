"""Runs one cluster: owns its client, its watches and its Lease, and connects the other parts of the controller."""

import asyncio
from collections import Counter
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from csr_approver.controller.outcomes import OutcomeLog
from csr_approver.controller.reconcile import Reconciler, Work
from csr_approver.controller.reporter import Reporter
from csr_approver.controller.resync import resync
from csr_approver.controller.scheduler import Result, Retry, Scheduler
from csr_approver.controller.setup_check import SetupCheck
from csr_approver.controller.store import Entry, Key, Store
from csr_approver.controller.target import Target
from csr_approver.controller.tasks import Tasks
from csr_approver.controller.writer import Writer
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import Review, Unknown
from csr_approver.core.reasons import Reason
from csr_approver.core.request import SERVING_SIGNER, Request
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.dns import Dns
from csr_approver.facts.machines import WatchedMachines
from csr_approver.facts.nodes import FreshNodes, WatchedNodes
from csr_approver.facts.reviews import AccessReview, Reviews
from csr_approver.facts.source import Sources
from csr_approver.kube.budget import Budget
from csr_approver.kube.client import ApiError, Call, Client, Json
from csr_approver.kube.lease import DURATION, RETRY_EVERY, Lease, NoElection
from csr_approver.kube.resources import CSRS
from csr_approver.kube.watch import Handlers, Observer, Watch
from csr_approver.observe import audit
from csr_approver.observe.events import Events
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import ClusterMetrics, Metrics, State
from csr_approver.observe.warnings import RateLimitedWarnings
from csr_approver.text import shown

# For retries and Events together. With the Lease and the watches, held CSRs then cost under 10 requests a second.
BACKGROUND_REQUESTS_PER_SECOND = 8
# Stopping takes at most 12 s: for the keys in progress, unanswered patches, Events, and the Lease.
_DRAIN_SECONDS, _CONFIRM_SECONDS, _EVENT_SECONDS, _RELEASE_SECONDS = 7, 1, 1, 3


class Settings(NamedTuple):
    workers: int
    dry_run: bool = False
    leader_elect: bool = False
    lease_namespace: str | None = None
    renew_every: float = RETRY_EVERY


class Runner:
    def __init__(self, target: Target, settings: Settings, metrics: Metrics, identity: str = "") -> None:
        self.target, self.log, self.tasks = target, Log(target.name), Tasks()
        self._settings, self._metrics = settings, ClusterMetrics(metrics, target.name)
        self._client = client = Client(target.credentials, self._observe)
        self.warnings = RateLimitedWarnings(self.log, client.server)
        namespace = settings.lease_namespace or target.credentials.config.namespace or "kube-system"
        self._lease = Lease(client, namespace, identity) if settings.leader_elect else None
        self._leadership = self._lease or NoElection()
        self._is_leading = self._lease is None  # as last announced; a standby queues nothing
        self._is_stopping = False
        self._policy_changed = asyncio.Event()
        self.setup = SetupCheck(client, self.log, self.warnings, settings.dry_run, namespace if self._lease else None)

        budget = Budget(BACKGROUND_REQUESTS_PER_SECOND)
        self._scheduler: Scheduler[Work] = Scheduler(self._reconcile, budget, self._may_start, self._is_costly)
        self.store = Store(client, self._add, self._removed)
        self._outcomes = OutcomeLog(self.log, client.clock.now, self._is_leading)
        observer = Observer(self._watch_restarted, self._watch_failed, self._watch_proved)
        # A field selector cannot name two signers, and a watch for each would cost every cluster another connection.
        handlers = Handlers(
            lambda item: item["metadata"]["uid"], self._put, self.store.remove, self.store.begin_list, self._list_parts
        )
        self._csr_watch = Watch(client, CSRS, {}, handlers, observer)
        self._nodes, self._api_server = WatchedNodes(client, self._scheduler.wake, observer), ApiServer(client)
        reviews = Reviews(client, self._scheduler.wake, self._reviewed)
        self._machines = WatchedMachines(target.machines, self._scheduler.wake)
        watched = self._nodes, self._machines, self._api_server
        sources = Sources(reviews, *watched, FreshNodes(client), Dns(), now=client.clock.now)
        self._events = Events(client, budget, self._metrics, self._leadership.remaining)
        self._reporter = Reporter(self.log, self._metrics, self._events, settings.dry_run)
        self._writer = Writer(client, self.log, self._written)
        writer = None if settings.dry_run else self._writer
        self._reconciler = Reconciler(
            target.policy, self.store, sources, reviews, writer, self._reporter, self._leadership.remaining
        )

    @property
    def has_listed(self) -> bool:
        """Machines do not count, so that a management cluster that is down stops no rollout."""
        return all(watch.has_listed for watch in self._needed_watches())

    @property
    def synced(self) -> bool:
        return all(watch.synced for watch in self._needed_watches())

    def state(self) -> State:
        reasons = Counter(entry.reason.value for entry in self.store)
        reasons[Reason.NOT_YET_JUDGED.value] += self.store.dropped
        ours = (entry.key.created for entry in self.store if entry.verdict in (None, Verdict.HOLD))
        now = self._client.clock.now()
        return State(
            pending=reasons,
            oldest_pending_seconds=max(now - min(ours, default=now), 0),
            set_aside=self.store.set_aside,
            unissued=len(self.store.unissued),
            queue_depth=len(self._scheduler),
            synced=self.synced and self._machines.synced,
            leader=self._leadership.remaining() > 0,
        )

    def start_watching(self) -> None:
        self.log.info(f"judging CSRs on {self._client.server}{', as a dry run' if self._settings.dry_run else ''}")
        self.tasks.start("policy", self._follow_policy)

    def start_reconciling(self) -> None:
        self.tasks.start("scheduler", partial(self._scheduler.run, self._settings.workers))
        self.tasks.start("events", self._events.run)
        self.tasks.start("resync", partial(resync, self.store, self._add, self._csr_watch))
        self.tasks.start("certificates", partial(self._api_server.run, self._scheduler.wake))

    def update(self, target: Target) -> None:
        """Take a new policy, or new credentials for the same API server. Nothing reconnects that is working."""
        old, self.target = self.target, target
        if target.credentials is not old.credentials:
            self._client.credentials = target.credentials
            for watch in self._needed_watches():
                if watch.error:
                    watch.relist()
            self._add_all()  # Those that the old credentials failed need not wait out their backoff.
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
                await self.tasks.stop_all()
                await self._machines.close()
            if self._lease and release_lease:
                await self._release(self._lease)

    # The policy, and the watches that it needs

    def _needed_watches(self) -> list[Watch]:
        return [self._csr_watch, self._nodes.watch] if self._reconciler.policy.watches_nodes else [self._csr_watch]

    async def _follow_policy(self) -> None:
        while True:
            async with self._writer.paused():  # So that no verdict of the old policy is written after this.
                self._policy_changed.clear()
                before, policy = self._needed_watches(), self.target.policy
                if policy.signers != self._reconciler.policy.signers:
                    self._change_signers(policy.signers)
                self._reconciler.policy = policy
                audit.log_policy(self.log, policy, self.target.policy_source)
                await self._machines.follow(policy)
            self._add_all()
            await self.tasks.stop("setup", *set(before).difference(self._needed_watches()))
            self.tasks.start("setup", partial(self.setup.run, policy))
            await self.setup.has_tried.wait()  # It names all that is missing at once, before requests fail one by one.
            for watch in self._needed_watches():
                self.tasks.start(watch, watch.run)
            if self._lease:
                on_change = partial(self._lead, self._lease)
                self.tasks.start("lease", partial(self._lease.run, on_change, self._settings.renew_every))
            await self._policy_changed.wait()

    def _change_signers(self, signers: tuple[str, ...]) -> None:
        for entry in [entry for entry in self.store if entry.key.signer not in signers]:
            self.store.remove(entry.key.uid)
        self._csr_watch.relist()

    def _watch_restarted(self, watch: Watch) -> None:
        self._metrics.watch_restart(watch.resource.plural)

    def _watch_failed(self, watch: Watch, verb: str, error: ApiError) -> None:
        if not self._is_stopping:
            self.warnings.failed(verb, watch.resource, error)

    def _watch_proved(self, watch: Watch) -> None:
        self._scheduler.wake(watch)
        if self.synced:
            self.warnings.synced()

    # From the watch to the store, and on to the scheduler

    def _list_parts(self) -> list[Json]:
        """By signer, so that a flood of one's CSRs hides none of the other's. Serving has no other approver."""
        signers = sorted(self._reconciler.policy.signers, key=lambda signer: signer != SERVING_SIGNER)
        return [{"fieldSelector": f"spec.signerName={signer}"} for signer in signers]

    def _put(self, item: Json) -> None:
        uid = item["metadata"]["uid"]
        if item["spec"]["signerName"] not in self._reconciler.policy.signers:
            self.store.remove(uid)
            return
        was_pending, was_unissued = self.store.is_pending(uid), uid in self.store.unissued
        self.store.put(item)
        self._outcomes.see(item, was_pending, was_unissued)

    def _add(self, key: Key) -> None:
        if self._is_leading:
            self._scheduler.add(key)

    def _add_all(self) -> None:
        for entry in self.store:
            self._add(entry.key)

    def _removed(self, entry: Entry, decided: Request | None) -> None:
        self._scheduler.forget(entry.key)
        self._writer.confirm(entry.key, decided)
        if decided and self._is_leading:
            self._reconciler.note_decided(entry, decided)
            self._scheduler.add(entry.key)

    def _written(self, entry: Entry, evaluation: Evaluation) -> None:
        self._reporter.verdict(entry, evaluation)
        if self.store.get(entry.key):
            self.store.remove(entry.key.uid)

    def _is_costly(self, key: Work) -> bool:
        """To look at a held CSR again is free, unless its body must be read first."""
        entry = self.store.get(key) if isinstance(key, Key) else None
        return entry is not None and entry.last_reported is not None and not self.store.has_body(entry.key)

    async def _may_start(self) -> None:
        await self._client.cool_down()
        await self._leadership.wait()

    async def _reconcile(self, key: Work) -> Result[Work]:
        try:
            return await self._reconciler.reconcile(key)
        except Exception as error:  # One odd request must not stop the others.
            self.warnings.crashed(error)
            return Retry()

    # What we tell the operator

    def _observe(self, call: Call) -> None:
        self._metrics.call(call)
        self._scheduler.count_request()
        if not self._is_stopping:
            self.warnings.observe(call)
            self.warnings.set("clock", self._client.clock.skew_warning(), "our clock agrees with the API server's now")

    def _reviewed(self, review: AccessReview, answer: Review | Unknown) -> None:
        self._metrics.review("error" if isinstance(answer, Unknown) else "allowed" if answer.allowed else "refused")
        self.setup.note_review(self._reconciler.policy, review, answer)

    def _lead(self, lease: Lease, leads: bool) -> None:
        self._is_leading = leads
        self._outcomes.set_leading(leads)
        holder = f"; {shown(lease.holder)} leads" if lease.holder and not lease.is_ours else ""
        self.log.info("leading" if leads else f"standing by{holder}")
        self._add_all()

    async def _release(self, lease: Lease) -> None:
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                await lease.release()
        except (ApiError, TimeoutError) as error:
            if lease.is_ours:
                why = str(error) or "no answer"
                self.log.warning(f"could not release the Lease ({why}); it expires in {DURATION} s")
