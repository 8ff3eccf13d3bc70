"""An event loop on which waiting takes no time."""

import asyncio
import selectors
from functools import wraps


class _Selector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and for nothing that will come"
        self.now += timeout
        return super().select(0)


class _Loop(asyncio.SelectorEventLoop):
    def time(self):
        return self._selector.now


def run(coroutine):
    with asyncio.Runner(loop_factory=lambda: _Loop(_Selector())) as runner:
        return runner.run(coroutine)


def driven(test):
    """Makes a test of a coroutine function."""
    return wraps(test)(lambda *args, **kwargs: run(test(*args, **kwargs)))


def now():
    return asyncio.get_running_loop().time()
