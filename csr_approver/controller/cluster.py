"""One cluster's life: its client, watches, queue and Lease. Nothing here is shared with another cluster."""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tenacity import AsyncRetrying, retry_if_exception_type

from csr_approver.controller import nodes, pending, permissions
from csr_approver.controller.dispatcher import cancel
from csr_approver.controller.pending import Pending, PendingCsrs
from csr_approver.controller.reconcile import SERVING_ROLE, SERVING_ROLE_GRANTED, Reconciler
from csr_approver.controller.reporter import Reporter
from csr_approver.controller.world import World
from csr_approver.core.decision import Verdict
from csr_approver.core.facts import Question, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.policy_file import warnings_about
from csr_approver.core.reasons import Reason
from csr_approver.kube.client import ApiError, Call, Client
from csr_approver.kube.credentials import Credentials
from csr_approver.kube.lease import DURATION, Lease, Unopposed
from csr_approver.kube.resources import CSRS, NODES, REVIEWS, Resource
from csr_approver.kube.retries import Budget
from csr_approver.kube.watch import BACKOFF, Watch
from csr_approver.observe import audit
from csr_approver.observe.events import Events
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import ClusterMetrics, Metrics, State
from csr_approver.observe.troubles import Troubles
from csr_approver.text import shown

# For retries and Events together. With the Lease and the watches, held CSRs then cost under 10 requests a second.
BACKGROUND_REQUESTS_PER_SECOND = 8
_RELEASE_SECONDS = 3


class Target(NamedTuple):
    """A cluster, and the policy for it."""

    name: str
    credentials: Credentials
    policy: Policy
    policy_source: str


class Settings(NamedTuple):
    workers: int
    dry_run: bool = False
    once: bool = False
    leader_elect: bool = False
    lease_namespace: str | None = None


class Cluster:
    def __init__(self, target: Target, settings: Settings, metrics: Metrics, identity: str = "") -> None:
        self.target, self.log = target, Log(target.name)
        self.lacking: list[permissions.Permission] = []  # set once the log has named them
        self.backlog: set[Pending] = set()  # with `once`, what was pending when the first lists were done
        self._settings, self._metrics = settings, ClusterMetrics(metrics, target.name)
        self._client = client = Client(target.credentials, self._observe)
        self.troubles = Troubles(self.log, client.server)
        namespace = settings.lease_namespace or target.credentials.config.namespace or "kube-system"
        self._lease = Lease(client, namespace, identity) if settings.leader_elect else None
        self._leading = self._lease is None  # as last announced; a standby queues nothing
        self._leadership = self._lease or Unopposed()
        self._stopping = False

        policy, budget = target.policy, Budget(BACKGROUND_REQUESTS_PER_SECOND)
        self._nodes = nodes.Nodes(self._nodes_changed)
        self._events = Events(client, budget, self._metrics, self._leadership.remaining)
        world = World(client, policy, self._nodes, self._metrics.review)
        reporter = Reporter(self.log, self._metrics, self._events, policy, settings.dry_run)
        self._reconciler = Reconciler(
            client, world, policy, self._leadership, budget, reporter, self.troubles, settings.dry_run
        )

        self._stores = {signer: PendingCsrs(self._csr_changed) for signer in policy.signers}
        self._watches: list[Watch[Any]] = [
            Watch(client, CSRS, pending.selector(signer), pending.PAGE_SIZE, store, partial(self._health, CSRS))
            for signer, store in self._stores.items()
        ]
        self._checked, self._nodes_tried = asyncio.Event(), asyncio.Event()
        if policy.watches_nodes:
            self._watches.append(
                Watch(client, NODES, {}, nodes.PAGE_SIZE, self._nodes, self._nodes_health, keep_pace=True)
            )
        else:
            self._nodes_tried.set()
        self._intake: list[asyncio.Task[None]] = []  # These start work; the others see it through.
        self._upkeep: list[asyncio.Task[None]] = []

    @property
    def listed(self) -> bool:
        return all(watch.listed for watch in self._watches)

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        """None of them ends, but by a fault."""
        return self._intake + self._upkeep

    def pending(self) -> Iterator[Pending]:
        return (entry for store in self._stores.values() for entry in store.pending.values() if not entry.finished)

    def state(self) -> State:
        entries = list(self.pending())
        reasons = Counter({Reason.NOT_YET_JUDGED.value: 0})
        reasons.update(entry.reason.value for entry in entries)
        ours = [entry.request.created for entry in entries if entry.verdict in (None, Verdict.HOLD)]
        return State(
            pending=reasons,
            oldest_pending_seconds=max(time.time() - min(ours), 0) if ours else 0,
            unissued=sum(len(store.unissued) for store in self._stores.values()),
            queue_depth=len(self._reconciler.queue),
            synced=all(watch.healthy for watch in self._watches),
            leader=self._leadership.remaining() > 0,
        )

    def start(self) -> None:
        policy = self.target.policy
        self.log.info(f"judging CSRs on {self._client.server}" + ", as a dry run" * self._settings.dry_run)
        audit.log_policy(self.log, policy, self.target.policy_source)
        for warning in warnings_about(policy):
            self.log.warning(warning)
        if self._client.server.startswith("http:") and "node-serving" in policy.recognizers:
            self.log.warning(
                "the connection has no TLS, so we cannot read the API server's names from its certificate; "
                "list them in serving.reservedAddresses"
            )
        upkeep = [self._events.run(), self._check_set_up(), *map(self._follow, self._watches)]
        if self._lease:
            upkeep.append(self._elect(self._lease))
        self._upkeep = _start(upkeep)
        self._intake = _start([self._dispatch(), self._reconciler.retry()])

    async def stop(self, drain_seconds: float, event_seconds: float = 1, release: bool = True) -> None:
        """Finish what is in flight, then give up the Lease. Needs no permission, and no API server."""
        self._stopping = True
        await cancel(self._intake)
        await self._reconciler.drain(drain_seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(event_seconds):
                while len(self._events):
                    await asyncio.sleep(0.02)
        await cancel(self._upkeep)
        for entry in self.pending():
            self._reconciler.forget(entry)
        if self._lease and release:
            await self._release(self._lease)
        await self._client.close()

    async def _release(self, lease: Lease) -> None:
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                await lease.release()
        except (ApiError, TimeoutError) as error:
            if lease.is_ours:
                self.log.warning(
                    f"could not release the Lease ({str(error) or 'no answer'}); it expires in {DURATION} s"
                )

    async def _check_set_up(self) -> None:
        async for attempt in AsyncRetrying(wait=BACKOFF, retry=retry_if_exception_type(ApiError)):
            with attempt:
                try:
                    await self._check_permissions()
                finally:
                    self._checked.set()
        await asyncio.Event().wait()

    async def _check_permissions(self) -> None:
        """Say now, in one message, what would otherwise show one failed request at a time."""
        policy, namespace = self.target.policy, self._lease.resource.namespace if self._lease else None
        needs = permissions.required(policy, self._settings.dry_run, namespace)
        lacking = await permissions.missing(self._client, needs)
        may_review = permissions.Permission("create", REVIEWS) not in lacking
        if may_review and not await permissions.nodes_may_serve(self._client, policy):
            self.troubles.report(SERVING_ROLE, permissions.describe_serving_role(policy), SERVING_ROLE_GRANTED)
        if lacking:
            self.log.warning(permissions.describe_missing(lacking))
        for permission in lacking:
            self.troubles.told_forbidden(permission.verb, permission.resource)
        self.lacking = lacking

    async def _follow(self, watch: Watch[Any]) -> None:
        await self._checked.wait()
        await watch.run()

    async def _elect(self, lease: Lease) -> None:
        await self._checked.wait()
        await lease.run(partial(self._lead, lease))

    async def _dispatch(self) -> None:
        # Else every request at the start would first be held for want of Nodes. If they fail, renewals still go on.
        await self._nodes_tried.wait()
        await self._reconciler.queue.run(self._settings.workers)

    def _observe(self, call: Call) -> None:
        self._metrics.call(call)
        if not self._stopping:
            self.troubles.observe(call)

    def _lead(self, lease: Lease, leads: bool) -> None:
        self._leading = leads
        holder = f"; {shown(lease.holder)} leads" if lease.holder and not lease.is_ours else ""
        self.log.info("leading" if leads else f"standing by{holder}")
        self._judge_all_again()

    def _judge_all_again(self) -> None:
        if self._leading:
            for entry in self.pending():
                self._reconciler.queue.add(entry)

    def _csr_changed(self, entry: Pending) -> None:
        if self._settings.once and not entry.gone:
            if self.listed and entry not in self.backlog:
                entry.finished = True  # It came too late for this run.
            else:
                self.backlog.add(entry)
        if entry.gone:
            self._reconciler.forget(entry)
        if self._leading or entry.unconfirmed:
            self._reconciler.queue.add(entry)
        elif entry.gone:
            entry.finished = True

    def _nodes_changed(self, questions: Iterable[Question]) -> None:
        self._reconciler.nodes_changed(questions)

    def _nodes_health(self, error: ApiError | None) -> None:
        self._nodes.unknown = Unknown(f"the watch of Nodes is failing: {error}") if error else None
        self._nodes_tried.set()
        self._health(NODES, error)
        if error is None:
            self._judge_all_again()

    def _health(self, resource: Resource, error: ApiError | None) -> None:
        if error is None:
            self.log.debug(f"in step with {resource}")
            return
        self._metrics.watch_restart(resource.plural)
        if error.status == 0:  # Not every such failure passes the client's observer.
            self.troubles.failed("watch", resource, error)


def _start(work: Iterable[Coroutine[Any, Any, None]]) -> list[asyncio.Task[None]]:
    return [asyncio.create_task(coroutine) for coroutine in work]
