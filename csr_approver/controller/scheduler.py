"""Decides when each key is reconciled. It owns the fair queues, what each key waits for, the timers and the backoff.

A new key goes straight to the workers, as does one that has waited for a read. A retry costs the API server, and
judging a held request again costs CPU, so each first passes a rate limit. Requesters take turns in every queue.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from csr_approver.tasks import backoff, cancel
from csr_approver.token_bucket import TokenBucket
from csr_approver.workqueue import WorkQueue

RECHECK_SHARE = 0.2  # Judging held requests again takes at most this part of the process's time.
_RECHECK_BURST = 0.05  # seconds
# We start at most this many bytes of requests in one turn of the event loop. One with a thousand SANs takes the CPU for
# milliseconds. If every worker began on such a one at once, the API server's answers would wait for a second.
_BYTES_PER_TURN = 128 * 1024


class Queued(Hashable, Protocol):
    @property
    def group(self) -> str:
        """Groups take turns."""

    @property
    def rank(self) -> float:
        """Within a group, the highest goes first."""

    @property
    def size(self) -> int:
        """In bytes, which the work grows with."""


K = TypeVar("K", bound=Queued)


@dataclass(frozen=True, slots=True)
class Done:
    """Nothing is left to do, unless the key is added again."""


@dataclass(frozen=True, slots=True)
class Wait(Generic[K]):
    on: tuple[Hashable, ...] = ()  # topics for `wake`; a future wakes itself when it is done
    after: float | None = None  # seconds
    # Refused access reviews. Each is queued as a key of its own, and retried once for all the CSRs that wait for it.
    polling: tuple[K, ...] = ()
    cpu_seconds: float = 0  # that judging it took, and will take again; 0 if it only waits for a read


class Retry(Wait[K]):
    """Like Wait, but the key also comes back by itself, with backoff and within the budget."""

    __slots__ = ()


Result = Done | Wait[K]


def new_recheck_budget() -> TokenBucket:
    """Its tokens are seconds. All the clusters of a fleet share one."""
    return TokenBucket(RECHECK_SHARE, _RECHECK_BURST)


class Scheduler(Generic[K]):
    def __init__(
        self,
        reconcile: Callable[[K], Awaitable[Result[K]]],
        retry_budget: TokenBucket,
        recheck_budget: TokenBucket,
        may_start: Callable[[], Awaitable[None]],
        needs_api_read: Callable[[K], bool],
    ) -> None:
        """`reconcile` must not raise. A retry takes one token, and so does a key that `needs_api_read`."""
        self._reconcile, self._may_start, self._needs_api_read = reconcile, may_start, needs_api_read
        self._retry_budget, self._recheck_budget = retry_budget, recheck_budget
        self._ready: WorkQueue[K] = WorkQueue()
        self._retries: WorkQueue[K] = WorkQueue()
        self._rechecks: WorkQueue[K] = WorkQueue()
        self._running: set[K] = set()  # less those that were forgotten meanwhile, whose results do not count
        self._workers: set[asyncio.Task[None]] = set()
        self._waiting: dict[K, Wait[K]] = {}  # the last result of each key that is not done
        self._waiters: dict[Hashable, set[K]] = {}  # by topic; no set is empty
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        """How many keys wait for a worker."""
        return len(self._ready) + len(self._rechecks)

    def add(self, key: K, is_retry: bool = False) -> None:
        if is_retry or self._needs_api_read(key):
            self._retries.add(key, key.group, key.rank)
        elif self._cpu_seconds(key):
            self._rechecks.add(key, key.group, key.rank)
        else:
            self._ready.add(key, key.group, key.rank)

    def wake(self, topic: Hashable) -> None:
        """Each waiter is woken once, and then no more until it has run, however often the topic changes."""
        for key in self._end_topic(topic):
            self.add(key)

    def forget(self, key: K) -> None:
        self._ready.discard(key)
        self._running.discard(key)
        self._apply(key, Done())

    async def run(self, workers: int) -> None:
        """Until cancelled; then call `drain`."""
        await asyncio.gather(self._dispatch(workers), self._pace_retries(), self._pace_rechecks())

    async def drain(self, seconds: float) -> None:
        """Let the keys in progress finish."""
        await cancel(*self._workers, after=seconds)
        for timer in self._timers.values():
            timer.cancel()

    async def _dispatch(self, workers: int) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self._workers.remove(task)
            slots.release()

        slots = asyncio.Semaphore(workers)
        started_bytes = 0
        while True:
            await slots.acquire()
            await self._wait_for_turn(self._ready)
            key = self._ready.take()
            self._running.add(key)
            task = asyncio.create_task(self._work(key))
            self._workers.add(task)
            task.add_done_callback(end)
            started_bytes += key.size
            if started_bytes > _BYTES_PER_TURN:
                started_bytes = 0
                await asyncio.sleep(0)

    async def _pace_retries(self) -> None:
        while True:
            await self._wait_for_turn(self._retries)
            await self._retry_budget.take()
            if self._retries:
                self._release(self._retries)

    async def _pace_rechecks(self) -> None:
        while True:
            await self._wait_for_turn(self._rechecks)
            key = self._release(self._rechecks)
            await self._recheck_budget.take(self._cpu_seconds(key))

    def _release(self, queue: WorkQueue[K]) -> K:
        """Moves the next key of a rate-limited queue on to the workers."""
        key = queue.take()
        queue.done(key)
        self._ready.add(key, key.group, key.rank)
        return key

    def _cpu_seconds(self, key: K) -> float:
        return self._waiting[key].cpu_seconds if key in self._waiting else 0

    async def _wait_for_turn(self, queue: WorkQueue[K]) -> None:
        while True:
            await queue.wait()
            await self._may_start()
            if queue:
                return

    async def _work(self, key: K) -> None:
        came_from = self._paced_queue_of(key)
        self._retries.discard(key)
        self._rechecks.discard(key)
        try:
            result = await self._reconcile(key)
        finally:
            self._ready.done(key)
        if key in self._running:
            self._running.remove(key)
            self._apply(key, result)
        # This key is done, so the fault that held it may be over. Then the next in its queue need not wait for a token.
        if isinstance(result, Done) and came_from is not None and len(came_from) > 0:
            self._release(came_from)

    def _paced_queue_of(self, key: K) -> WorkQueue[K] | None:
        """The rate limit that the key comes back through. None if this is its first run."""
        if key in self._failures:
            return self._retries
        if key in self._waiting:
            return self._rechecks
        return None

    def _apply(self, key: K, result: Result[K]) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._subscribe(key, result)
        if isinstance(result, Done):
            self._failures.pop(key, None)
            self._retries.discard(key)
            self._rechecks.discard(key)
            return
        for polled in result.polling:
            if polled not in self._failures:
                self._apply(polled, Retry())
        after, is_retry = result.after, False
        if isinstance(result, Retry):
            self._failures[key] = self._failures.get(key, 0) + 1
            delay = backoff(self._failures[key])
            if after is None or delay < after:
                after, is_retry = delay, True
        if after is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(after, self.add, key, is_retry)

    def _end_topic(self, topic: Hashable) -> set[K]:
        """Returns its waiters."""
        if topic in self._failures:  # It is a review that was retried only for those waiters.
            self.forget(topic)
        return self._waiters.pop(topic, set())

    def _subscribe(self, key: K, result: Result[K]) -> None:
        """Replace what `key` waits for."""
        before = _topics(self._waiting.pop(key, None))
        topics = _topics(result)
        if isinstance(result, Wait):
            self._waiting[key] = result
        for topic in before - topics:
            waiters = self._waiters.get(topic, set())
            waiters.discard(key)
            if not waiters:
                self._end_topic(topic)
        for topic in topics:
            if isinstance(topic, asyncio.Future) and topic not in self._waiters:
                topic.add_done_callback(self.wake)
            self._waiters.setdefault(topic, set()).add(key)


def _topics(result: Result[K] | None) -> set[Hashable]:
    return {*result.on, *result.polling} if isinstance(result, Wait) else set()
