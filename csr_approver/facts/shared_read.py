"""One costly read, such as a list, for all the requests that wait for it."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from csr_approver.kube.clock import loop_time
from csr_approver.tasks import cancel

TIME_SHARE = 0.1  # Over a minute, reading takes at most about this part of the time.
_FREE_SECONDS = 3  # After a quiet spell, so much reading goes with no pause.
_LONGEST_PAUSE = 60  # However long a list takes, no request waits longer than this for the next to begin.


class SharedRead:
    """A lone request gets its read at once. When reads are slow and requests many, they go in batches."""

    def __init__(self, read: Callable[[], Awaitable[bool]]) -> None:
        """`read` says whether it worked, and must not raise. One that failed costs no pause: its callers back off."""
        self._read = read
        self._current: asyncio.Task[None] | None = None  # the last that began
        self._current_began = -math.inf
        self._next: asyncio.Task[None] | None = None  # waits for its turn
        self._last_seconds = 0.0  # that the last read took
        self._paid_off = -math.inf  # when enough time will have passed for the reads so far to be TIME_SHARE of it

    def after(self, time: float) -> asyncio.Future[None]:
        """Done when a read that began at `time` or later has ended."""
        if self._current and not self._current.done() and self._current_began >= time:
            return self._current
        if self._next is None:
            self._next = asyncio.create_task(self._take_turn())
        return self._next

    async def stop(self) -> None:
        await cancel(*filter(None, (self._next, self._current)))
        self._next = None

    async def _take_turn(self) -> None:
        if self._current and not self._current.done():
            await asyncio.wait([self._current])
        await asyncio.sleep(self._pause())
        self._current, self._next = self._next, None
        began = self._current_began = loop_time()
        if await self._read():
            self._charge(began, seconds=loop_time() - began)

    def _charge(self, began: float, seconds: float) -> None:
        cost = min(seconds, self._last_seconds)  # One slow read is a hiccup, and should not delay the next as well.
        self._last_seconds = seconds
        self._paid_off = max(self._paid_off, began) + cost / TIME_SHARE
        latest = loop_time() + _FREE_SECONDS / TIME_SHARE + _LONGEST_PAUSE
        self._paid_off = min(self._paid_off, latest)

    def _pause(self) -> float:
        return max(self._paid_off - _FREE_SECONDS / TIME_SHARE - loop_time(), 0)
