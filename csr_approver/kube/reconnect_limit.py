"""Limits how many connections the process opens at once to API servers that have just failed it.

When a whole fleet loses its connections, thousands of handshakes would share the CPU, time out together, and begin
again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

AT_ONCE = 32
COUNTS_FOR_SECONDS = 1  # An attempt that takes longer is waiting for its server, and costs us nothing.
_MAX_SLOW_FAILURES = 20  # so that a server that hung for a day does not wait behind those that have hung for an hour


@dataclass
class Server:
    slow_failures: int = 0  # since its last connection: attempts that took their whole turn, and failed


class ReconnectLimit:
    def __init__(self) -> None:
        self._admitted: set[asyncio.Future[None]] = set()
        self._queues: list[dict[asyncio.Future[None], None]] = [{} for _ in range(_MAX_SLOW_FAILURES + 1)]

    @asynccontextmanager
    async def turn(self, server: Server) -> AsyncIterator[None]:
        """The fewest slow failures go first. Among equals the newest does, as the oldest has no time left to finish."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._queues[server.slow_failures]
        queue[ticket] = None
        self._admit()
        try:
            await ticket
            try:
                yield
            except BaseException:  # A timeout comes as a cancellation.
                if ticket not in self._admitted:
                    server.slow_failures = min(server.slow_failures + 1, _MAX_SLOW_FAILURES)
                raise
            server.slow_failures = 0
        finally:
            queue.pop(ticket, None)
            self._end(ticket)

    def _admit(self) -> None:
        while len(self._admitted) < AT_ONCE and (queue := next(filter(None, self._queues), None)):
            ticket, _ = queue.popitem()
            if not ticket.cancelled():
                self._admitted.add(ticket)
                ticket.set_result(None)
                ticket.get_loop().call_later(COUNTS_FOR_SECONDS, self._end, ticket)

    def _end(self, ticket: asyncio.Future[None]) -> None:
        self._admitted.discard(ticket)
        self._admit()


@lru_cache(maxsize=1)
def reconnect_limit(_: asyncio.AbstractEventLoop) -> ReconnectLimit:
    return ReconnectLimit()
