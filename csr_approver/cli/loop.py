"""Runs a command's coroutine on the one event loop."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _ThreadPerCall(ThreadPoolExecutor):
    """A hung exec plugin or name lookup must neither use up a pool that other clusters need, nor delay the exit."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return future


def run(work: Coroutine[Any, Any, T], exit_on_signal: int | None = None) -> T:
    """SIGTERM and Ctrl-C cancel `work`, once, and then exit with `exit_on_signal`, or as a shell expects."""
    received: list[int] = []

    async def main() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        loop.set_default_executor(_ThreadPerCall())

        def interrupt(number: int) -> None:
            if not received:
                received.append(number)
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, interrupt, number)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        # A second signal must not turn a clean stop into a kill.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + received[0] if exit_on_signal is None else exit_on_signal) from None
