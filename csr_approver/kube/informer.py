"""Keeps an index of one resource's objects. Lists are the evidence, and a watch keeps the index warm between them.

A watch proves nothing: it is served from the API server's cache, which can lag behind etcd and stay quiet all the
while. So only a list moves `as_of`. The watch runs beside each list, and resource versions say which of the two is
newer.
"""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from csr_approver.kube.answers import MALFORMED, check_size, decode, from_status
from csr_approver.kube.client import ApiError, Client, Json, NoAnswerError, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.listing import list_objects
from csr_approver.kube.parsing import Outline
from csr_approver.kube.resources import Resource
from csr_approver.tasks import backoff, cancel, in_parallel
from csr_approver.text import printable, shown

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

RELIST_SECONDS = 60
WATCH_SECONDS = (300, 600)  # as in client-go
STEADY_SECONDS = 2  # A watch that has run for this long works. If it is cut later, that is routine.
CATCH_UP_SECONDS = 5  # for a watch to bring what a list has found
_RELIST_FACTOR = 50  # so that listing again takes at most 2% of the time
_MAX_BACKOFF = 30
_MAX_NAMED = 1000  # unreadable objects at a time, in the log


class Unreadable(NamedTuple):
    """Stands in for an object that we cannot read."""

    resource: Resource
    outline: Json  # at least its top two levels
    why: str

    @property
    def name(self) -> str:
        return str(self.outline["metadata"]["name"])

    def __str__(self) -> str:
        return (
            f"{self.resource.plural}/{shown(self.name)}{self._where} cannot be read: {self.why}. It affects no other "
            "object. Find out who wrote it, then delete it, or clear its metadata.managedFields"
        )

    @property
    def _where(self) -> str:
        namespace = self.outline["metadata"].get("namespace")
        return f" in namespace {shown(str(namespace))}" if namespace else ""


class Index(Protocol[T_contra]):
    def put(self, key: str, value: T_contra | Unreadable | None) -> None:
        """None removes the object."""

    def begin_list(self) -> set[str]:
        """The keys that it holds. The informer takes out each that the list brings, and then removes the rest."""


class Observer(NamedTuple):
    worked: Callable[["Informer[Any]"], None] = lambda _: None  # after each list, and when the watch works again
    failed: Callable[[str, Resource, ApiError], None] = lambda *_: None  # with the verb
    restarted: Callable[[Resource], None] = lambda _: None
    warned: Callable[[str], None] = lambda _: None
    crashed: Callable[[Exception], None] = lambda _: None  # a fault in our own code


def namespaced_name(metadata: Json) -> str:
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])


@dataclass
class _RunningList:
    unseen: set[str]  # keys that the index holds, and the list has not brought
    versions: dict[str, int] = field(default_factory=dict)  # by key; after a page, only those newer than the list
    version: int = 0  # known after its first page
    newest: int = 0  # among its objects


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        transform: Callable[[Json], T | None],
        index: Index[T],
        query: Json | None = None,
        observer: Observer | None = None,
        key: Callable[[Json], str] = namespaced_name,
        parts: Sequence[Json] = ({},),
    ) -> None:
        """`transform` gives None for an object that the index should not hold. `key` gets an object's metadata.

        `parts` are selectors that are listed side by side, so that a flood under one hides nothing under another.
        """
        self.resource = resource
        self.as_of = -math.inf  # when the last whole list began, by the event loop's clock
        self.period: float = RELIST_SECONDS  # between lists, where they are repeated
        self.error: ApiError | None = None  # of the last list
        self._watch_error: ApiError | None = None
        self.client, self._query, self._observer = client, query or {}, observer or Observer()
        self._transform, self._index, self._key, self._parts = transform, index, key, parts
        self._list_task: asyncio.Task[None] | None = None
        self._running_list: _RunningList | None = None
        self._watch_task: asyncio.Task[None] | None = None
        self._is_steady = False  # whether that watch has run for STEADY_SECONDS
        self._listed_version = self._watched_version = 0
        self._has_version, self._wants_list = asyncio.Event(), asyncio.Event()
        self._named: set[str] = set()  # the keys of the unreadable objects that the log has named

    @property
    def has_listed(self) -> bool:
        return self.as_of > -math.inf

    @property
    def synced(self) -> bool:
        return self.has_listed and self.error is None and self._watch_error is None

    def list(self) -> asyncio.Future[None]:
        """Starts a list, unless one is in flight. When the future is done, `as_of` has moved or `error` is set."""
        if self._list_task is None or self._list_task.done():
            self._has_version.clear()
            self._list_task = asyncio.create_task(self._list())
        return self._list_task

    def request_relist(self) -> None:
        """Has `run` list again: after the list in flight, and without waiting out a backoff."""
        self._wants_list.set()

    async def run(self, is_periodic: bool = False) -> None:
        """Lists and watches until it is cancelled. It may then be run again."""
        loops = asyncio.create_task(self._keep_listed(is_periodic)), asyncio.create_task(self._keep_watching())
        try:
            await asyncio.gather(*loops)
        finally:
            await cancel(*filter(None, (*loops, self._list_task, self._watch_task)))
            self.as_of, self.error, self._watch_error = -math.inf, None, None

    # Lists

    async def _keep_listed(self, is_periodic: bool) -> None:
        failures = 0
        while True:
            self._wants_list.clear()
            await self.list()
            failures = failures + 1 if self.error else 0
            pause = _pause_after(self.error, failures) if self.error else self.period if is_periodic else None
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wants_list.wait()

    async def _list(self) -> None:
        began, watched_before = loop_time(), self._watched_version
        running = self._running_list = _RunningList(self._index.begin_list())

        def on_object(item: Json) -> None:
            key, version = self._identify(item)
            running.unseen.discard(key)
            running.newest = max(running.newest, version)
            if version >= running.versions.get(key, 0):
                running.versions[key] = version
                self._put(key, item)

        def on_page(metadata: Json) -> None:
            if not running.version:
                self._listed_version = running.version = int(metadata["resourceVersion"])
                self._has_version.set()
                if running.version < watched_before:  # etcd was restored, and a watch from the future stays silent.
                    self._watched_version = 0
                    self._end_watch()
            running.versions = {key: version for key, version in running.versions.items() if version > running.version}

        async def list_part(part: Json) -> None:
            if part is not self._parts[0]:
                await self._has_version.wait()  # So that no part is older than the version that the watch goes on from.
            await list_objects(self.client, self.resource, self._query | part, on_object, on_page)

        try:
            await in_parallel(list_part, self._parts, len(self._parts))
        except ApiError as error:
            self._list_failed(error)
            return
        finally:
            self._running_list = None
        for key in running.unseen.difference(running.versions):
            self._put(key, None)
        running.unseen.clear()
        self.as_of, self.error = began, None
        self.period = max(RELIST_SECONDS, _RELIST_FACTOR * (loop_time() - began))
        if running.newest > self._watched_version and self._watch_task:
            where = self._watch_task, self._watched_version
            asyncio.get_running_loop().call_later(CATCH_UP_SECONDS, self._replace_watch_if_still_at, *where)
        self._observer.worked(self)

    def _list_failed(self, error: ApiError) -> None:
        if self.error is None:
            self.request_relist()  # Whoever asked for this list, `run` now repeats it until it works.
        self.error = error
        if error.status != 404:  # An older server lacks some APIs, and is well.
            self.client.reconnect()
        self._observer.failed("list", self.resource, error)

    # The watch

    async def _keep_watching(self) -> None:
        failures = 0
        await self._has_version.wait()
        while True:
            self._is_steady = False
            watch = self._watch_task = asyncio.create_task(self._watch())
            await asyncio.wait([watch])
            self._watch_task = None
            try:
                if not watch.cancelled():
                    watch.result()
            except ApiError as error:
                failures = 1 if self._is_steady else failures + 1
                await self._recover_from(error, failures)

    async def _recover_from(self, error: ApiError, failures: int) -> None:
        self._observer.restarted(self.resource)
        if self._is_steady and error.status == 0 and not isinstance(error, NoAnswerError):
            return  # Load balancers cut connections. The next watch goes on from where this one was.
        if not (self._is_steady and error.status == 410):
            self._watch_error = error
            self._observer.failed("watch", self.resource, error)
        await asyncio.sleep(_pause_after(error, failures))
        if self.error is None:
            self.list()
        await self._has_version.wait()

    async def _watch(self) -> None:
        """Until the server ends it. Raises ApiError."""
        self._watched_version = max(self._watched_version, self._listed_version)
        seconds = random.randint(*WATCH_SECONDS)
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        query |= self._query | {"resourceVersion": self._watched_version}
        async with self.client.stream("watch", self.resource, query, seconds + CATCH_UP_SECONDS) as chunks:
            steady = asyncio.get_running_loop().call_later(STEADY_SECONDS, self._watch_works)
            try:
                async for line in _lines(chunks):
                    self._apply(await decode(line, levels=3))
            finally:
                steady.cancel()
        if not self._is_steady:
            raise ApiError(0, "the server ended the watch at once")

    def _apply(self, event: Json) -> None:
        with well_formed(self.resource):
            kind, item = event["type"], event["object"]
            if kind == "ERROR":
                raise from_status(item, 500, 0)
            self._watched_version = int(item["metadata"]["resourceVersion"])
            if kind == "BOOKMARK":
                return
            key, version = self._identify(item)
        running = self._running_list
        if version <= max(self._listed_version, running.versions.get(key, 0) if running else 0):
            return
        if running:
            running.versions[key] = version
            running.unseen.add(key)
        if isinstance(event, Outline):
            item = Outline(item, event.why)
        self._put(key, None if kind == "DELETED" else item)

    def _watch_works(self) -> None:
        self._is_steady = True
        if self._watch_error:
            self._watch_error = None
            self._observer.worked(self)

    def _replace_watch_if_still_at(self, watch: asyncio.Task[None], version: int) -> None:
        if watch is self._watch_task and version == self._watched_version:
            self._observer.warned(
                f"a list of {self.resource} found changes that the watch has not brought; the API server may lag "
                "behind etcd or have lost it, or a proxy may have stalled the watch. Watching on a new connection"
            )
            self._observer.restarted(self.resource)
            self.client.reconnect()
            self._end_watch()

    def _end_watch(self) -> None:
        if self._watch_task:
            self._watch_task.cancel()

    # One object

    def _identify(self, item: Json) -> tuple[str, int]:
        metadata = item["metadata"]
        if not isinstance(metadata["name"], str):
            raise TypeError("its name is not text")
        return self._key(metadata), int(metadata["resourceVersion"])

    def _put(self, key: str, item: Json | None) -> None:
        """Whatever goes wrong here affects only this object."""
        value = None if item is None else self._read(item)
        try:
            self._index.put(key, value)
        except Exception as error:
            self._observer.crashed(error)
        if not isinstance(value, Unreadable):
            self._named.discard(key)
        elif key not in self._named and len(self._named) < _MAX_NAMED:
            self._named.add(key)
            self._observer.warned(str(value))

    def _read(self, item: Json) -> T | Unreadable | None:
        if isinstance(item, Outline):
            return Unreadable(self.resource, item, item.why)
        try:
            return self._transform(item)
        except Exception as error:
            if not isinstance(error, MALFORMED):
                self._observer.crashed(error)
            return Unreadable(self.resource, item, f"reading it failed with {printable(repr(error), 200)}")


class Listing(Generic[T]):
    """The simplest index: every object, in the order of the list."""

    def __init__(self) -> None:
        self._values: dict[str, T | Unreadable] = {}

    @property
    def items(self) -> list[T]:
        return [value for value in self._values.values() if not isinstance(value, Unreadable)]

    @property
    def unreadable(self) -> list[Unreadable]:
        return [value for value in self._values.values() if isinstance(value, Unreadable)]

    def put(self, key: str, value: T | Unreadable | None) -> None:
        if value is None:
            self._values.pop(key, None)
        else:
            self._values[key] = value

    def begin_list(self) -> set[str]:
        return set(self._values)


async def list_all(
    client: Client, resource: Resource, transform: Callable[[Json], T | None], query: Json | None = None
) -> Listing[T]:
    """One list, and no watch. Raises ApiError."""
    listing, faults = Listing[T](), list[Exception]()
    informer = Informer(client, resource, transform, listing, query, Observer(crashed=faults.append))
    await informer.list()
    if error := informer.error or next(iter(faults), None):
        raise error
    return listing


def _pause_after(error: ApiError, failures: int) -> float:
    return max(backoff(failures, _MAX_BACKOFF), error.retry_after)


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
