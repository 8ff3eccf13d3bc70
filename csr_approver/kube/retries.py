"""When to try again: a backoff for each key, and one budget for them all."""

import asyncio
import random
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from csr_approver.kube.workqueue import WorkQueue

K = TypeVar("K", bound=Hashable)

FIRST_DELAY = 0.5
MAX_DELAY = 60.0


def delay(failures: int) -> float:
    return min(FIRST_DELAY * 2.0 ** min(failures - 1, 16), MAX_DELAY) * random.uniform(0.8, 1)


def _now() -> float:
    return asyncio.get_running_loop().time()


class Budget:
    """Spaces requests out to `rate` a second. Whoever waits longest goes first."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._next = 0.0
        self._turn = asyncio.Lock()
        self._refunded = asyncio.Event()

    async def take(self) -> None:
        async with self._turn:
            while (wait := self._next - _now()) > 1e-6:
                self._refunded.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._refunded.wait(), wait)
            self.charge(1)

    def charge(self, requests: int) -> None:
        """Pay for requests that were made without `take`."""
        self._next = max(self._next, _now()) + requests * self._interval

    def refund(self) -> None:
        """A retry that got its work done is free, so that recovery runs at full speed."""
        self._next -= self._interval
        self._refunded.set()


class Retries(Generic[K]):
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._failures: dict[K, int] = {}
        self._timers: dict[K, asyncio.TimerHandle | None] = {}  # None once the key is due
        self._due: WorkQueue[K] = WorkQueue()

    def later(self, key: K, group: str) -> None:
        """Count a failure and schedule a retry, unless one is scheduled."""
        if key not in self._timers:
            self._failures[key] = self._failures.get(key, 0) + 1
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(delay(self._failures[key]), self._fall_due, key, group)

    def forget(self, key: K) -> None:
        self._failures.pop(key, None)
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def close(self) -> None:
        for key in list(self._timers):
            self.forget(key)

    async def next(self) -> K:
        """The next key that is due, once the budget allows one request. For one consumer."""
        while True:
            await self._due.wait()
            key = self._due.take()
            self._due.done(key)
            if self._is_due(key):
                await self._budget.take()
                if self._is_due(key):
                    del self._timers[key]
                    return key

    def _is_due(self, key: K) -> bool:
        return key in self._timers and self._timers[key] is None

    def _fall_due(self, key: K, group: str) -> None:
        self._timers[key] = None
        self._due.add(key, group)
