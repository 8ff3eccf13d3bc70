"""Hands queued CSRs to workers, fairly across requesters."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any

from csr_approver.controller.pending import Pending
from csr_approver.kube.workqueue import WorkQueue


async def cancel(tasks: Collection[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Tasks:
    """Tasks that nobody awaits, until it is time to stop."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def finish(self, seconds: float = 0) -> None:
        """Cancel those that have not ended after `seconds`."""
        if self._running and seconds:
            await asyncio.wait(self._running, timeout=seconds)
        await cancel(self._running)


class Dispatcher:
    def __init__(self, work: Callable[[Pending], Awaitable[None]], may_start: Callable[[], Awaitable[None]]) -> None:
        self.workers = Tasks()
        self._work, self._may_start = work, may_start
        self._usual: WorkQueue[Pending] = WorkQueue()
        # One with a thousand SANs takes the CPU for milliseconds. With every worker on those, all else would wait.
        self._bulky: WorkQueue[Pending] = WorkQueue()

    def __len__(self) -> int:
        return len(self._usual) + len(self._bulky)

    def add(self, entry: Pending) -> None:
        if not entry.finished:
            queue = self._bulky if entry.is_bulky else self._usual
            queue.add(entry, entry.request.requester.username, entry.request.created)

    async def run(self, workers: int) -> None:
        await asyncio.gather(self._serve(self._usual, workers), self._serve(self._bulky, 1))

    async def _serve(self, queue: WorkQueue[Pending], workers: int) -> None:
        async def work(entry: Pending) -> None:
            try:
                await self._work(entry)
            finally:
                queue.done(entry)
                slots.release()

        slots = asyncio.Semaphore(workers)
        while True:
            await slots.acquire()
            await queue.wait()
            await self._may_start()
            self.workers.spawn(work(queue.take()))
