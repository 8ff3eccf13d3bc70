"""One replica of the approver, behind a connection of its own that can go bad."""

import asyncio
import time
from contextlib import contextmanager

from dev.approver import Approver
from tests.soak.traffic import RELEASE_AFTER
from tests.support.proxy import Proxy


class Replica:
    def __init__(self, name, plane, token, cleanup):
        self.name, self.processes, self._folder, self._cleanup = name, [], plane.folder, cleanup
        self.proxy = cleanup.enter_context(Proxy(plane))
        self._kubeconfig = plane.kubeconfig(
            plane.folder / f"{name}.kubeconfig", {"token": token}, server=self.proxy.url
        )
        self._policy = plane.folder / f"{name}.policy.yaml"
        self._policy.write_text(f"releaseAfterSeconds: {RELEASE_AFTER}\n")
        self._lag = lambda _: 0
        self._mishaps = iter(())
        self._failure = lambda _: None
        self.proxy.inject(self._forward)
        self.start()

    @property
    def process(self):
        return self.processes[-1]

    def start(self):
        log = self._folder / f"{self.name}.{len(self.processes)}.log"
        approver = Approver(log, "--kubeconfig", self._kubeconfig, "--policy", self._policy, "--leader-elect")
        self.processes.append(self._cleanup.enter_context(approver))

    @contextmanager
    def suffering(self, mishaps):
        """The next requests meet these faults of the proxy, one each. None lets a request through."""
        self._mishaps = iter(mishaps)
        yield
        self._mishaps = iter(())

    @contextmanager
    def failing(self, mishap, applies):
        """Each request that it applies to meets this fault of the proxy."""
        self._failure = lambda seen: mishap if applies(seen) else None
        yield
        self._failure = lambda _: None

    @contextmanager
    def lagging(self, seconds, applies):
        """Each part of an answer's body is this late, also on watches that are already open. Its headers are not."""
        self._lag = lambda seen: seconds if applies(seen) else 0
        yield
        self._lag = lambda _: 0

    async def _forward(self, exchange):
        if mishap := self._failure(exchange.seen) or next(self._mishaps, None):
            return await mishap(exchange)

        async def late(chunk, _):
            arrived = time.monotonic()
            while time.monotonic() < arrived + self._lag(exchange.seen):
                await asyncio.sleep(0.05)
            return chunk

        return await exchange.forward(late)
