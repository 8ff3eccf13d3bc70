"""Limits how many connections the process opens at once to API servers that have just failed it.

When a whole fleet loses its connections, thousands of handshakes would share the CPU, time out together, and begin
again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

AT_ONCE = 32
COUNTS_FOR_SECONDS = 1  # An attempt that takes longer is waiting for its server, and costs us nothing.


class Admission:
    def __init__(self) -> None:
        self._admitted: set[asyncio.Future[None]] = set()
        self._waiting: dict[bool, dict[asyncio.Future[None], None]] = {False: {}, True: {}}  # by `failed_last_time`

    @asynccontextmanager
    async def turn(self, failed_last_time: bool) -> AsyncIterator[None]:
        """Servers that work go first. So does the newest attempt, since the oldest has no time left to finish."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[failed_last_time][ticket] = None
        self._admit()
        try:
            await ticket
            yield
        finally:
            self._waiting[failed_last_time].pop(ticket, None)
            self._end(ticket)

    def _admit(self) -> None:
        while len(self._admitted) < AT_ONCE and (waiting := self._waiting[False] or self._waiting[True]):
            ticket, _ = waiting.popitem()
            if not ticket.cancelled():
                self._admitted.add(ticket)
                ticket.set_result(None)
                ticket.get_loop().call_later(COUNTS_FOR_SECONDS, self._end, ticket)

    def _end(self, ticket: asyncio.Future[None]) -> None:
        self._admitted.discard(ticket)
        self._admit()


@lru_cache(maxsize=1)
def admission_of(_: asyncio.AbstractEventLoop) -> Admission:
    return Admission()
