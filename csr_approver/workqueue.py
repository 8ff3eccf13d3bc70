"""A work queue that is fair across groups, so that one requester's flood delays no other."""

import asyncio
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Groups take turns. Within one, the highest rank goes first, and equal ranks go in order of arrival.

    Every other turn is kept for groups that had nothing waiting, so they do not queue behind a thousand that flood.
    """

    def __init__(self) -> None:
        self._waiting: dict[K, tuple[str, tuple[float, int]]] = {}  # each with its group, and its place in that
        self._groups: dict[str, list[tuple[float, int, K]]] = {}  # sorted, with the next key last; none is empty
        # Each group is in one of these two lines.
        self._new_groups: OrderedDict[str, None] = OrderedDict()
        self._served_groups: OrderedDict[str, None] = OrderedDict()
        self._served_new_last = False
        # Keys handed out and not yet done; none is also waiting. With a value, it was added again meanwhile.
        self._active: dict[K, tuple[str, float] | None] = {}
        self._arrivals = count()
        self._ready = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    def waiting_in(self, group: str) -> int:
        return len(self._groups.get(group, ()))

    def add(self, key: K, group: str, rank: float = 0) -> None:
        if key in self._active:
            self._active[key] = group, rank
        elif key not in self._waiting:
            place = rank, -next(self._arrivals)
            self._waiting[key] = group, place
            if group not in self._groups:
                self._new_groups[group] = None
            insort(self._groups.setdefault(group, []), (*place, key))
            self._ready.set()

    def discard(self, key: K) -> None:
        """Take back each `add` that has not yet led to a `take`."""
        if key in self._active:
            self._active[key] = None
        elif key in self._waiting:
            group, place = self._waiting.pop(key)
            keys = self._groups[group]
            del keys[bisect_left(keys, place)]
            if not keys:
                del self._groups[group]
                self._new_groups.pop(group, None)
                self._served_groups.pop(group, None)

    async def wait(self) -> None:
        """Until `take` has something to give."""
        while not self._waiting:
            self._ready.clear()
            await self._ready.wait()

    def take(self) -> K:
        """The next key, which nobody else gets until `done`."""
        self._served_new_last = not self._served_groups or (bool(self._new_groups) and not self._served_new_last)
        group, _ = (self._new_groups if self._served_new_last else self._served_groups).popitem(last=False)
        self._served_groups[group] = None
        *_, key = self._groups[group][-1]
        self.discard(key)
        self._active[key] = None
        return key

    def done(self, key: K) -> None:
        if again := self._active.pop(key):
            self.add(key, *again)
