"""Running work in the background, side by side, and again after a failure."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from tenacity import AsyncRetrying, wait_fixed

T = TypeVar("T")
R = TypeVar("R")

FIRST_DELAY = 0.5
RESTART_AFTER = 5


def backoff(failures: int, longest: float = 60) -> float:
    """The seconds to wait after that many failures in a row. The jitter keeps clients from coming back together."""
    doublings = min(failures - 1, 32)  # so that the power stays small
    return min(FIRST_DELAY * 2.0**doublings, longest) * random.uniform(0.8, 1)


async def cancel(*tasks: asyncio.Future[Any], after: float = 0) -> None:
    """Cancel those that have not ended `after` so many seconds, and wait for them. Their errors are not raised."""
    if tasks and after:
        await asyncio.wait(tasks, timeout=after)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def in_parallel(work: Callable[[T], Awaitable[R]], items: Iterable[T], at_once: int) -> list[R]:
    """The results, in the order of `items`. The first error cancels the rest, and is raised."""
    remaining = enumerate(items)
    results: dict[int, R] = {}

    async def worker() -> None:
        for number, item in remaining:
            results[number] = await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(at_once)]
    try:
        await asyncio.gather(*workers)
    finally:
        await cancel(*workers)
    return [results[number] for number in range(len(results))]


async def keep_running(work: Callable[[], Awaitable[None]], on_fault: Callable[[Exception], None]) -> None:
    """Until `work` returns. After an exception it is started again, RESTART_AFTER seconds later."""
    async for attempt in AsyncRetrying(wait=wait_fixed(RESTART_AFTER)):
        with attempt:
            try:
                await work()
            except Exception as error:
                on_fault(error)
                raise


class Tasks:
    """Named tasks that nobody awaits. `fault` gets the first exception that one of them raises."""

    def __init__(self) -> None:
        self.fault: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._running: dict[object, asyncio.Task[None]] = {}

    def start(self, name: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Unless it was started before, and has not been stopped."""
        if name not in self._running:
            self._running[name] = asyncio.create_task(work())
            self._running[name].add_done_callback(self._note_fault)

    async def stop(self, *names: object) -> None:
        await cancel(*(self._running.pop(name) for name in names if name in self._running))

    async def stop_all(self) -> None:
        await self.stop(*self._running)

    def _note_fault(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) and not self.fault.done():
            self.fault.set_result(error)
