"""Runs a command's coroutine on the one event loop."""

import asyncio
import gc
import os
import resource
import signal
import threading
from asyncio import sslproto
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from csr_approver.cli import signals
from csr_approver.observe import log

T = TypeVar("T")

_STOP_SECONDS = 13  # A clean stop takes at most 12.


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


def run(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM and Ctrl-C cancel `work`, once, and then exit."""
    received: list[int] = []
    gc.freeze()  # The modules' objects live for good, so no collection need look at them, nor the one at exit.

    # asyncio gives each TLS connection a 256 KiB buffer, which would be most of a fleet's memory. It has no setting.
    sslproto.SSLProtocol.max_size = 16 * 1024
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):  # If the limit stays too low, a fleet says so.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def main() -> T:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        loop.set_default_executor(_ThreadPerCall())

        def interrupt(number: int, _: object) -> None:
            """Runs outside the loop, which is stuck for as long as a write to a full log pipe is."""
            if not received:
                received.append(number)
                deadline = threading.Timer(_STOP_SECONDS, lambda: os._exit(_exit_code(number)))
                deadline.daemon = True
                deadline.start()
                loop.call_soon_threadsafe(task.cancel)

        for number in signals.STOP:
            loop.add_signal_handler(number, lambda: None)  # so that the loop wakes, whichever thread gets the signal
            signal.signal(number, interrupt)
        return await task

    try:
        result = asyncio.run(main())
    except asyncio.CancelledError:
        if not received:
            raise
    if received:  # also if the work ended before it could be cancelled
        # A second signal must not turn a clean stop into a kill.
        for number in signals.STOP:
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(_exit_code(received[0]))
    signals.exit_at_once()  # The loop has put Python's own handlers back.
    return result


def _exit_code(signal_number: int) -> int:
    """A gap in the audit log is no clean stop."""
    return signals.exit_code(signal_number) if log.is_complete() else 2
