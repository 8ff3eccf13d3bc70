"""A work queue that is fair across groups, so that one requester's flood delays no other."""

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Groups take turns. Within one, the highest rank goes first, and equal ranks go in order of arrival."""

    def __init__(self) -> None:
        self._turns: OrderedDict[str, list[tuple[float, int, K]]] = OrderedDict()  # a heap each; none is empty
        self._waiting: set[K] = set()  # the keys in the heaps, each held once
        # Keys handed out and not yet done; none is also waiting. With a value, it was added again meanwhile.
        self._active: dict[K, tuple[str, float] | None] = {}
        self._arrivals = count()
        self._ready = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    def waiting_in(self, group: str) -> int:
        return len(self._turns.get(group, ()))

    def add(self, key: K, group: str, rank: float = 0) -> None:
        if key in self._active:
            self._active[key] = group, rank
        elif key not in self._waiting:
            self._waiting.add(key)
            heapq.heappush(self._turns.setdefault(group, []), (-rank, next(self._arrivals), key))
            self._ready.set()

    async def wait(self) -> None:
        """Until `take` has something to give."""
        while not self._waiting:
            self._ready.clear()
            await self._ready.wait()

    def take(self) -> K:
        """The next key, which nobody else gets until `done`."""
        group, heap = self._turns.popitem(last=False)
        key = heapq.heappop(heap)[2]
        if heap:
            self._turns[group] = heap
        self._waiting.remove(key)
        self._active[key] = None
        return key

    def done(self, key: K) -> None:
        if again := self._active.pop(key):
            self.add(key, *again)
