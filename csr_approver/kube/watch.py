"""Keeps a store in step with the API server: list, then watch, and never stall in silence."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from csr_approver.kube import stream
from csr_approver.kube.client import ApiError, Client, Json, TooLargeError
from csr_approver.kube.resources import Resource

T = TypeVar("T")

# Bookmarks are no heartbeat. Only the end of a watch shows that the server is still there.
WATCH_SECONDS = (45, 70)
GRACE_SECONDS = 5
STEADY_SECONDS = 1
BACKOFF = wait_exponential(multiplier=0.5, max=30)
_LIST_TIMEOUT = 60
_BETWEEN_SHORT_WATCHES = 0.25


class Store(Protocol[T]):
    def slim(self, item: Json) -> T | None:
        """What to keep of an object; None for nothing."""

    def replace(self, items: dict[str, T]) -> None:
        """A complete list, by name."""

    def update(self, item: Json, deleted: bool) -> None: ...


async def pages(client: Client, resource: Resource, query: Json, limit: int) -> AsyncIterator[Json]:
    """Raises ApiError, with 410 if the continue token expires."""
    token: Json = {}
    tokens = set()
    while True:
        try:
            page = await client.request("list", resource, query=query | token | {"limit": limit}, timeout=_LIST_TIMEOUT)
        except TooLargeError:  # Else a few huge objects could stop us for good.
            if limit == 1:
                raise
            limit = max(limit // 8, 1)
            continue
        with well_formed(resource):
            token = {"continue": page["metadata"].get("continue")}
            if token["continue"] in tokens:
                raise ApiError(0, f"the list of {resource} goes round in a circle")
            tokens.add(token["continue"])
        yield page
        if not token["continue"]:
            return


@contextmanager
def well_formed(resource: Resource) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ApiError(0, f"the server sent malformed {resource} ({type(error).__name__})") from error


class Watch(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        query: Json,
        page_size: int,
        store: Store[T],
        on_health: Callable[[ApiError | None], None],
        keep_pace: bool = False,
    ) -> None:
        """`on_health` gets each failure, and None when the store has caught up.

        With `keep_pace`, falling behind the stream is a failure too.
        """
        self.listed = False  # a first list is complete
        self.healthy = False  # the store is in step; false from a failure until the next list or steady watch
        self._client, self._resource, self._query, self._page_size = client, resource, query, page_size
        self._store, self._on_health = store, on_health
        self._on_pace = self._pace if keep_pace else None
        self._behind = False
        self._steady: asyncio.TimerHandle | None = None
        self._version = ""  # where to resume; empty means list first

    async def run(self) -> None:
        while True:  # Each round starts with no backoff.
            await AsyncRetrying(wait=_wait, retry=retry_if_exception_type(ApiError))(self._attempt)

    async def _attempt(self) -> None:
        """Returns if the next attempt may follow at once, and raises ApiError if it must back off."""
        resumed, watch_began = bool(self._version), None
        try:
            if not resumed:
                await self._list()
            watch_began = time.monotonic()
            await self._watch()
        except ApiError as error:
            # "Too large" means that the server was restored to an earlier state.
            gone = error.status == 410 or "Too large resource version" in str(error)
            if gone:
                self._version = ""
            steady = self.healthy and watch_began is not None and time.monotonic() - watch_began > STEADY_SECONDS
            self.healthy = False
            self._on_health(error)
            if error.retry_after or not (steady or (gone and resumed)):
                raise

    async def _list(self) -> None:
        items: dict[str, T] = {}
        async for page in pages(self._client, self._resource, self._query, self._page_size):
            with well_formed(self._resource):
                version = page["metadata"]["resourceVersion"]
                for item in page.pop("items") or ():
                    if (kept := self._store.slim(item)) is not None:
                        items[item["metadata"]["name"]] = kept
        self._store.replace(items)
        self._version, self.listed = version, True
        self._caught_up()

    async def _watch(self) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        query = {"resourceVersion": self._version, "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        async with self._client.watch(
            self._resource, self._query | query, seconds + GRACE_SECONDS, self._on_pace
        ) as events:
            began, empty = time.monotonic(), True
            # A resumed watch first replays what was missed, and nothing marks the end of that.
            self._catch_up_in(STEADY_SECONDS + stream.BEHIND_SECONDS * self._behind)
            try:
                async for event in events:
                    with well_formed(self._resource):
                        if event["type"] != "BOOKMARK":
                            self._store.update(event["object"], event["type"] == "DELETED")
                        self._version, empty = event["object"]["metadata"]["resourceVersion"], False
            finally:
                self._catch_up_in(None)
        if time.monotonic() - began < STEADY_SECONDS:
            if empty:
                raise ApiError(0, f"the watch of {self._resource} ended at once")
            await asyncio.sleep(_BETWEEN_SHORT_WATCHES)

    def _pace(self, behind: bool) -> None:
        if behind:
            self._behind = True
            self._catch_up_in(None)
            if self.healthy:
                self.healthy = False
                self._on_health(ApiError(0, "changes come faster than we can read them"))
        elif self._steady is None and not self.healthy:
            self._catch_up_in(STEADY_SECONDS + stream.BEHIND_SECONDS)

    def _catch_up_in(self, seconds: float | None) -> None:
        if self._steady:
            self._steady.cancel()
        self._steady = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._caught_up)

    def _caught_up(self) -> None:
        self._behind = False
        if not self.healthy:
            self.healthy = True
            self._on_health(None)


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    # The jitter keeps the clients of a server that comes back from returning all at once.
    return max(BACKOFF(state) * random.uniform(0.7, 1), error.retry_after if isinstance(error, ApiError) else 0)
