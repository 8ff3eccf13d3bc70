"""One costly read, such as a list, for all the requests that wait for it."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from csr_approver.kube.clock import loop_time
from csr_approver.tasks import cancel

TIME_SHARE = 0.1  # Over a minute, reading takes at most about this part of the time.
_FREE_DEBT_SECONDS = 30  # So after a quiet spell, 3 s of reading go with no pause.
_LONGEST_PAUSE = 60  # However long a list takes, no request waits longer than this for the next to begin.
# An API server lists about ten times faster. A list that seems slower than this has waited while we were busy, as in a
# flood of CSRs, and that time costs the server nothing.
_SLOWEST_BYTES_PER_SECOND = 5_000_000


class SharedRead:
    """A lone request gets its read at once. When reads are slow and requests many, they go in batches.

    Each second of reading adds ten seconds of debt, which time pays off. The next read waits until little is left.
    """

    def __init__(self, read: Callable[[], Awaitable[bool]], listed_bytes: Callable[[], int]) -> None:
        """`read` says whether it worked, and must not raise. One that failed costs no pause: its callers back off.

        `listed_bytes` gives the size of all its lists so far.
        """
        self._read, self._listed_bytes = read, listed_bytes
        self._current: asyncio.Task[None] | None = None  # the last that began
        self._current_began = -math.inf
        self._next: asyncio.Task[None] | None = None  # waits for its turn
        self._paid_off = -math.inf  # when the debt will be gone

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
        bytes_before = self._listed_bytes()
        if await self._read():
            size = self._listed_bytes() - bytes_before
            seconds = min(loop_time() - began, size / _SLOWEST_BYTES_PER_SECOND)
            self._paid_off = max(self._paid_off, began) + seconds / TIME_SHARE
            self._paid_off = min(self._paid_off, loop_time() + _FREE_DEBT_SECONDS + _LONGEST_PAUSE)

    def _pause(self) -> float:
        return max(self._paid_off - _FREE_DEBT_SECONDS - loop_time(), 0)
