"""Keeps a cache synced with the API server, and knows up to what time that has been proved.

Silence proves nothing: a watch can be open and deliver nothing, and after an etcd restore it does. A list is proof.
So is, if no connection was lost since the list, a watch that the server ended at its timeout, or one that has
reached the version that the server had at some known time.
"""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from csr_approver.kube.answers import check_size, decode, from_status
from csr_approver.kube.client import ApiError, Client, Json, NoAnswerError, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.listing import list_by_name, list_objects
from csr_approver.kube.resources import Resource

WATCH_SECONDS = (45, 70)
GRACE_SECONDS = 5
PROOF_WITHIN_SECONDS = 7
SYNCED_FOR_SECONDS = 120
STEADY_SECONDS = 5  # A watch that is cut after this long is routine, and no failure.
# What follows a short list takes over its connection. Beside a long one it opens its own, so that nothing waits for it.
SHORT_LIST_SECONDS = 2
BACKOFF = wait_exponential(multiplier=0.5, max=30)
# At its timeout, the server drops the events that it could not yet send. If there were any, the buffers between us were
# full, so more than this many bytes reach us after the timeout.
_BACKLOG_BYTES = 128 * 1024


class Handlers(NamedTuple):
    """What a watch needs of the cache that it fills."""

    key: Callable[[Json], str]
    put: Callable[[Json], None]
    delete: Callable[[str], None]
    # The keys that the cache holds. The watch takes out each that it meets, and deletes the rest after the list.
    begin_list: Callable[[], set[str]]
    # A list may be made of parts, each with its own selector. The watch is not narrowed by them.
    list_parts: Callable[[], Iterable[Json]] = lambda: [{}]


class Observer(NamedTuple):
    restarted: Callable[["Watch"], None] = lambda _: None
    failed: Callable[["Watch", str, ApiError], None] = lambda *_: None  # with the verb
    proved: Callable[["Watch"], None] = lambda _: None


class Watch:
    def __init__(self, client: Client, resource: Resource, query: Json, cache: Handlers, observer: Observer) -> None:
        self.resource = resource
        self.as_of = -math.inf  # The cache has every change up to this time, by the event loop's clock.
        self.error: ApiError | None = None  # from a failure until a new list and a watch have both worked
        self._client, self._query, self._cache, self._observer = client, query, cache, observer
        self._proof: asyncio.Future[None] | None = None  # asked for, and not yet given
        self._wants_list = asyncio.Event()
        self._wants_short_watch = False
        self._long_watch: asyncio.Timeout | None = None
        # These belong to the current list and the watches after it.
        self._listed_at = self._watched_until = -math.inf
        self._version = ""
        self._goal: tuple[int, float] | None = None  # a version to reach, and when the server had it
        self._newer_than_list: set[str] | None = None  # while the list runs: the keys that the watch has delivered
        self._missing: set[str] = set()

    @property
    def has_listed(self) -> bool:
        return self.as_of > -math.inf

    @property
    def synced(self) -> bool:
        return self.error is None and loop_time() - self.as_of <= SYNCED_FOR_SECONDS

    @property
    def awaits_proof(self) -> bool:
        return self._proof is not None or self.error is not None

    def prove(self) -> asyncio.Future[None]:
        """Advance `as_of` now, which takes a second. The future is done once it has advanced, or `error` is set."""
        if self._proof is None:
            loop = asyncio.get_running_loop()
            self._proof, self._wants_short_watch = loop.create_future(), True
            overdue = NoAnswerError(0, f"nothing showed within {PROOF_WITHIN_SECONDS} s that our copy is current")
            timer = loop.call_later(PROOF_WITHIN_SECONDS, self._fail_if_waiting, self._proof, overdue)
            self._proof.add_done_callback(lambda _: timer.cancel())
            self._end_long_watch()
        return self._proof

    def relist(self) -> None:
        """Also cuts a backoff short."""
        self._wants_list.set()
        self._end_long_watch()

    async def run(self) -> None:
        """Until cancelled. It may then be run again."""
        try:
            while True:  # Each round starts with no backoff.
                retrying = AsyncRetrying(wait=_backoff, sleep=self._sleep, retry=retry_if_exception_type(ApiError))
                await retrying(self._attempt)
        finally:
            self.as_of = -math.inf
            self._end_proof()

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wants_list.wait()

    async def _attempt(self) -> None:
        """One list, and the watches after it. Raises ApiError if the next attempt must back off.

        Every failure leads to a new list, because etcd may have been restored while we were not connected.
        The first one cuts a running list short. After that a list runs to its end, so that a fault that lasts, in the
        watch or in one part of the list, does not hide the rest.
        """
        self._wants_list.clear()
        self._listed_at = self._watched_until = -math.inf
        self._wants_short_watch, self._version, self._goal = self.error is not None, "0", None
        verb, began, listed, fail_fast = "list", loop_time(), math.inf, self.error is None
        tasks: list[asyncio.Task[None]] = []
        try:
            self._version = str(await self._server_version())
            listing = asyncio.create_task(self._list(fail_fast))
            watching = asyncio.create_task(self._keep_watching(listing))
            tasks += listing, watching
            await asyncio.wait(tasks if fail_fast else [listing], return_when=asyncio.FIRST_COMPLETED)
            if listing.done():
                listing.result()
                self._listed_at, listed = began, loop_time()
                self._note_proof()
                if self._wants_list.is_set():
                    self._end_long_watch()
            verb = "watch"
            await watching
        except ApiError as error:
            self._observer.restarted(self)
            steady = self.error is None and loop_time() - listed > STEADY_SECONDS and not error.retry_after
            if not steady or isinstance(error, NoAnswerError) or error.status not in (0, 410):
                self._fail(verb, error)
            if not steady:
                raise
        finally:
            await _cancel(*tasks)

    async def _list(self, fail_fast: bool) -> None:
        newer = set[str]()
        self._missing, self._newer_than_list = self._cache.begin_list(), newer

        def put(item: Json) -> None:
            self._missing.discard(key := self._cache.key(item))
            if key not in newer:
                self._cache.put(item)

        parts: list[asyncio.Task[None]] = []
        try:
            for query in self._cache.list_parts():
                if parts:  # The one before may have been told to retry later.
                    await self._client.cool_down()
                parts.append(asyncio.create_task(list_objects(self._client, self.resource, self._query | query, put)))
                await asyncio.wait(parts[-1:], timeout=SHORT_LIST_SECONDS)
            await asyncio.wait(parts, return_when=asyncio.FIRST_EXCEPTION if fail_fast else asyncio.ALL_COMPLETED)
            await asyncio.gather(*parts)
        finally:
            await _cancel(*parts)
        while self._missing:
            self._cache.delete(self._missing.pop())
        self._missing.clear()  # An emptied set keeps its memory.
        self._newer_than_list = None

    async def _keep_watching(self, listing: asyncio.Task[None]) -> None:
        """Until the list is over, and a new one is wanted."""
        await asyncio.wait([listing], timeout=SHORT_LIST_SECONDS)
        while not (listing.done() and self._wants_list.is_set()):
            delivered_until = await (self._watch(1) if self._wants_short_watch else self._watch_until_interrupted())
            asked = loop_time()
            version = await self._server_version()
            if delivered_until:
                self._note_watched(delivered_until)
            else:
                self._wants_short_watch, self._goal = True, self._goal or (version, asked)

    async def _watch_until_interrupted(self) -> float | None:
        try:
            async with asyncio.timeout(None) as self._long_watch:
                return await self._watch(random.randint(*WATCH_SECONDS))
        except TimeoutError:
            return None
        finally:
            self._long_watch = None

    async def _server_version(self) -> int:
        """This shows two things that a watch cannot: that the server still reaches etcd, and that etcd was not restored
        while a connection of ours was dead unnoticed."""
        _, current = await list_by_name(self._client, self.resource, "csr-approver-version-check")
        with well_formed(self.resource):
            if current < int(self._version):
                raise ApiError(410, "the server's resourceVersion has gone back, as it does after an etcd restore")
        return current

    async def _watch(self, seconds: int) -> float | None:
        """The time of its timeout, if it delivered every change up to then."""
        query = self._query | {"watch": "true", "resourceVersion": self._version, "allowWatchBookmarks": "true"}
        ends, late_bytes = loop_time() + seconds, 0
        async with self._client.stream(
            "watch", self.resource, query | {"timeoutSeconds": seconds}, seconds + GRACE_SECONDS
        ) as chunks:
            async for line in _lines(chunks):
                if loop_time() > ends:
                    late_bytes += len(line)
                self._apply(await decode(line))
        if loop_time() < ends - seconds / 100:  # The two clocks run at slightly different rates.
            raise ApiError(0, "the server ended the watch before its timeout")
        if loop_time() > ends + GRACE_SECONDS:  # This process was frozen.
            raise NoAnswerError(0, "the end of the watch was seen too late")
        return ends if late_bytes <= _BACKLOG_BYTES else None

    def _apply(self, event: Json) -> None:
        with well_formed(self.resource):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise from_status(item, 500, 0)
            if kind != "BOOKMARK":
                key = self._cache.key(item)
                if self._newer_than_list is not None:
                    self._newer_than_list.add(key)
                    self._missing.discard(key)
                if kind == "DELETED":
                    self._cache.delete(key)
                else:
                    self._cache.put(item)
            self._version = item["metadata"]["resourceVersion"]
            if self._goal and int(self._version) >= self._goal[0]:
                self._note_watched(self._goal[1])

    def _note_watched(self, until: float) -> None:
        self._watched_until, self._goal = max(self._watched_until, until), None
        self._note_proof()
        self._wants_short_watch = self.awaits_proof

    def _note_proof(self) -> None:
        if self._listed_at == -math.inf:
            return
        self.as_of = max(self._listed_at, self._watched_until)
        if loop_time() - self._watched_until < PROOF_WITHIN_SECONDS:
            self.error = None
        if self.error is None:
            self._observer.proved(self)
            self._end_proof()

    def _fail_if_waiting(self, proof: asyncio.Future[None], error: ApiError) -> None:
        if proof is self._proof:
            self._wants_short_watch = True
            self._end_long_watch()
            self._fail("watch", error)

    def _fail(self, verb: str, error: ApiError) -> None:
        self.error = error
        self._observer.failed(self, verb, error)
        self._end_proof()

    def _end_proof(self) -> None:
        if self._proof:
            self._proof.set_result(None)
            self._proof = None

    def _end_long_watch(self) -> None:
        if self._long_watch and not self._long_watch.expired():
            self._long_watch.reschedule(0)


async def _cancel(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
    line = bytearray()
    async for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for part in ended:
            line += part
            yield line
            line.clear()
        line += rest
        check_size(len(line))
    if line:
        raise ApiError(0, "the watch was cut in the middle of an event")


def _backoff(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    # The jitter keeps the clients of a server that comes back from returning all at once.
    return max(BACKOFF(state) * random.uniform(0.7, 1), error.retry_after if isinstance(error, ApiError) else 0)
