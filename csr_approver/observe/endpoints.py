"""/metrics, /healthz and /readyz."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web

from csr_approver.errors import ConfigError
from csr_approver.observe.metrics import Metrics, State


class Observed(Protocol):
    is_healthy: bool

    @property
    def alive(self) -> bool:
        """Our own tasks run. Never depends on an API server: a restart would not fix it."""

    @property
    def why_not_ready(self) -> str:
        """Empty if we are ready."""

    @property
    def invalid(self) -> Mapping[str, bool]: ...

    def states(self) -> Mapping[str, State]: ...


@asynccontextmanager
async def serve(address: tuple[str, int], metrics: Metrics, observed: Observed) -> AsyncIterator[None]:
    async def scrape(_: web.Request) -> web.Response:
        # A large fleet's samples take seconds to format, and approvals must not wait for that.
        body = await asyncio.to_thread(metrics.render, observed.states(), observed.invalid, observed.is_healthy)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    def probe(failure: Callable[[], str]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def answer(_: web.Request) -> web.Response:
            return web.Response(status=503, text=f"{why}\n") if (why := failure()) else web.Response(text="ok\n")

        return answer

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/healthz", probe(lambda: "" if observed.alive else "a task has stopped"))
    app.router.add_get("/readyz", probe(lambda: observed.why_not_ready))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    host, port = address
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise ConfigError(
                f"cannot serve metrics on {host}:{port}: {why}; pass another --metrics-bind-address, or 0 to serve none"
            ) from None
        yield
    finally:
        await runner.cleanup()
