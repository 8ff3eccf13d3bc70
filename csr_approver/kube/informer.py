"""Keeps an index of one resource's objects. Lists are the evidence, and a watch keeps the index warm between them.

A watch proves nothing: it is served from the API server's cache, which can lag behind etcd and stay quiet all the
while. So only a list moves `as_of`.

`run` has two loops. One lists, at the start and whenever that is due. The other keeps a watch open, also during a
list. Each object that either brings goes past the `Merge`, which knows whether it is news, and then into the index.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from csr_approver.kube.answers import MALFORMED
from csr_approver.kube.client import ApiError, Client, Json, NoAnswerError
from csr_approver.kube.clock import loop_time
from csr_approver.kube.listing import current_version, list_objects
from csr_approver.kube.merge import Merge
from csr_approver.kube.parsing import Outline
from csr_approver.kube.resources import Resource
from csr_approver.kube.unreadable import Unreadable
from csr_approver.kube.watch import Watch
from csr_approver.tasks import backoff, cancel
from csr_approver.text import printable

__all__ = ["Index", "Informer", "Listing", "Observer", "Part", "Unreadable", "list_all", "namespaced_name"]

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

RELIST_SECONDS = 60
CATCH_UP_SECONDS = 5  # for a watch to bring what a list has found
_RELIST_FACTOR = 50  # so that listing again takes at most 2% of the time
_MAX_BACKOFF = 30
_MAX_NAMED = 1000  # unreadable objects at a time, in the log


class Index(Protocol[T_contra]):
    def put(self, key: str, value: T_contra | Unreadable | None) -> None:
        """None removes the object. Of an Unreadable, keep only its `brief()`."""

    def begin_list(self) -> set[str]:
        """The keys that it holds. The informer takes out each that the list brings, and then removes the rest."""


class Observer(NamedTuple):
    worked: Callable[["Informer[Any]"], None] = lambda _: None  # after each list, and when the watch works again
    failed: Callable[[str, Resource, ApiError], None] = lambda *_: None  # with the verb
    restarted: Callable[[Resource], None] = lambda _: None
    warned: Callable[[str], None] = lambda _: None
    crashed: Callable[[Exception], None] = lambda _: None  # a fault in our own code


@dataclass
class Part:
    """The objects under one selector. Parts are listed side by side, and none waits for another."""

    selector: Json
    as_of: float = -math.inf  # when its last whole list began
    error: ApiError | None = None  # of its last list
    task: asyncio.Task[None] | None = None


def namespaced_name(metadata: Json) -> str:
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])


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

        `parts` are selectors that are listed apart, so that a flood under one hides nothing under another.
        """
        self.client = client
        self.resource = resource
        self.parts = tuple(map(Part, parts))
        self.as_of = -math.inf  # when the last whole list began, by the event loop's clock
        self.period: float = RELIST_SECONDS  # between lists, where they are repeated
        self.error: ApiError | None = None  # of the last list
        self.watch_error: ApiError | None = None  # until a watch works again

        self._query = query or {}
        self._observer = observer or Observer()
        self._transform, self._index, self._key = transform, index, key
        self._merge = Merge()
        self._named: set[str] = set()  # the keys of the unreadable objects that the log has named

        self._list_task: asyncio.Task[None] | None = None
        self._wants_list = asyncio.Event()
        self._has_version = asyncio.Event()  # whether the last list has given the watch a version to start from
        self._asking_for_version = asyncio.Lock()

        self._watch: Watch | None = None

    @property
    def has_listed(self) -> bool:
        return self.as_of > -math.inf

    @property
    def synced(self) -> bool:
        return self.has_listed and self.error is None and self.watch_error is None

    def list(self) -> asyncio.Future[None]:
        """Starts a list, unless one is in flight. When the future is done, `as_of` has moved or `error` is set."""
        if self._list_task is None or self._list_task.done():
            self._has_version.clear()
            self._list_task = asyncio.create_task(self._list())
        return self._list_task

    def list_part(self, part: Part) -> asyncio.Future[None]:
        """Like `list`, for the part's own `as_of` and `error`. It does not wait for the other parts."""
        self.list()
        return self._start(part)

    def request_relist(self) -> None:
        """Has `run` list again: after the list in flight, and without waiting out a backoff."""
        self._wants_list.set()

    async def run(self, is_periodic: bool = False) -> None:
        """Lists and watches until it is cancelled. It may then be run again."""
        loops = asyncio.create_task(self._keep_listed(is_periodic)), asyncio.create_task(self._keep_watching())
        try:
            await asyncio.gather(*loops)
        finally:
            await cancel(*filter(None, (*loops, self._list_task, *self._running_parts())))
            self.as_of, self.error, self.watch_error = -math.inf, None, None
            for part in self.parts:
                part.as_of, part.error = -math.inf, None

    # Lists

    async def _keep_listed(self, is_periodic: bool) -> None:
        failures = 0
        pause: float | None  # None waits until a list is asked for
        while True:
            self._wants_list.clear()
            await self.list()
            if self.error:
                failures += 1
                pause = _pause_after(self.error, failures)
            else:
                failures = 0
                pause = self.period if is_periodic else None
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wants_list.wait()

    async def _list(self) -> None:
        began = loop_time()
        self._merge.begin_list(self._index.begin_list())
        try:
            for part in self.parts:
                self._start(part)
            while running := self._running_parts():  # `list_part` may start one again meanwhile.
                await asyncio.gather(*running)
        except BaseException:
            await cancel(*self._running_parts())
            self._merge.abandon_list()
            raise
        if any(part.error for part in self.parts):
            self._merge.abandon_list()
            return
        for key in self._merge.end_list():
            self._put(key, None)
        self.as_of, self.error = began, None
        self.period = max(RELIST_SECONDS, _RELIST_FACTOR * (loop_time() - began))
        if self._merge.is_watch_behind and self._watch:
            stuck_at = self._watch, self._merge.watched_version
            asyncio.get_running_loop().call_later(CATCH_UP_SECONDS, self._replace_watch_if_still_at, *stuck_at)
        self._observer.worked(self)

    def _start(self, part: Part) -> asyncio.Task[None]:
        if part.task is None or part.task.done():
            part.task = asyncio.create_task(self._list_part(part))
        return part.task

    def _running_parts(self) -> Sequence[asyncio.Task[None]]:
        return [part.task for part in self.parts if part.task and not part.task.done()]

    async def _list_part(self, part: Part) -> None:
        began = loop_time()
        try:
            if len(self.parts) > 1:
                await self._ask_for_version()
            await list_objects(self.client, self.resource, self._query | part.selector, self._listed, self._end_page)
        except ApiError as error:
            part.error = error.without_traceback()
            self._list_failed(error)
        else:
            part.as_of, part.error = began, None

    async def _ask_for_version(self) -> None:
        """The watch must start from a version that is older than every part. A part's own first page may be slow."""
        async with self._asking_for_version:
            if not self._has_version.is_set():
                self._end_page(await current_version(self.client, self.resource))

    def _listed(self, item: Json) -> None:
        key, version = self._identify(item)
        if self._merge.accepts_listed(key, version):
            self._put(key, item)

    def _end_page(self, version: int) -> None:
        must_watch_again = self._merge.end_page(version)
        if must_watch_again and self._watch:
            self._watch.task.cancel()
        self._has_version.set()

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
            query = self._query | {"resourceVersion": self._merge.begin_watch()}
            watch = self._watch = Watch(self.client, self.resource, query, self._watched, self._watch_works)
            try:
                await asyncio.wait([watch.task])
            finally:
                self._watch = None
                await cancel(watch.task)
            if not watch.task.cancelled() and (error := watch.task.result()):
                failures = 1 if watch.is_steady else failures + 1
                await self._recover_from(error, watch.is_steady, failures)

    async def _recover_from(self, error: ApiError, was_steady: bool, failures: int) -> None:
        self._observer.restarted(self.resource)
        was_cut = error.status == 0 and not isinstance(error, NoAnswerError)
        if was_steady and was_cut:
            return  # Load balancers cut connections. The next watch goes on from where this one was.
        has_expired = was_steady and error.status == 410  # That is routine too, but it takes a new list.
        if not has_expired:
            self.watch_error = error
            self._observer.failed("watch", self.resource, error)
        await asyncio.sleep(_pause_after(error, failures))
        if self.error is None:  # Else `_keep_listed` is at it, with its own backoff.
            self.list()
        await self._has_version.wait()

    def _watched(self, kind: str, item: Json) -> None:
        if kind == "BOOKMARK":
            self._merge.bookmark(int(item["metadata"]["resourceVersion"]))
            return
        key, version = self._identify(item)
        if self._merge.accepts_watched(key, version):
            self._put(key, None if kind == "DELETED" else item)

    def _watch_works(self) -> None:
        if self.watch_error:
            self.watch_error = None
            self._observer.worked(self)

    def _replace_watch_if_still_at(self, watch: Watch, version: int) -> None:
        if watch is self._watch and version == self._merge.watched_version:
            self._observer.warned(
                f"a list of {self.resource} found changes that the watch has not brought; the API server may lag "
                "behind etcd or have lost it, or a proxy may have stalled the watch. Watching on a new connection"
            )
            self._observer.restarted(self.resource)
            self.client.reconnect()
            watch.task.cancel()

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
        elif isinstance(value, Unreadable):
            self._values[key] = value.brief()
        else:
            self._values[key] = value

    def begin_list(self) -> set[str]:
        return set(self._values)


async def list_all(
    client: Client,
    resource: Resource,
    transform: Callable[[Json], T | None],
    query: Json | None = None,
    worked: Callable[[Informer[Any]], None] = lambda _: None,
) -> Listing[T]:
    """One list, and no watch. `worked` is that of an Observer. Raises ApiError."""
    listing, faults = Listing[T](), list[Exception]()
    informer = Informer(client, resource, transform, listing, query, Observer(worked, crashed=faults.append))
    await informer.list()
    if error := informer.error or next(iter(faults), None):
        raise error
    return listing


def _pause_after(error: ApiError, failures: int) -> float:
    return max(backoff(failures, _MAX_BACKOFF), error.retry_after)
