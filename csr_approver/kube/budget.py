"""A rate limit for the requests that approve nothing: retries and Events."""

import asyncio
from contextlib import suppress

from csr_approver.kube.clock import loop_time


class Budget:
    """Spaces requests out to `rate` a second. Whoever waits longest goes first."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._next = 0.0
        self._turn = asyncio.Lock()
        self._refunded = asyncio.Event()

    async def take(self) -> None:
        async with self._turn:
            while (wait := self._next - loop_time()) > 1e-6:
                self._refunded.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._refunded.wait()
            self.charge(1)

    def charge(self, requests: int) -> None:
        """Pay for requests that were made without `take`."""
        self._next = max(self._next, loop_time()) + requests * self._interval

    def refund(self) -> None:
        """A retry that got its work done is free, so that recovery runs at full speed."""
        self._next -= self._interval
        self._refunded.set()
