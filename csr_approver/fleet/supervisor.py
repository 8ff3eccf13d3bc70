"""Keeps one cluster's runner going."""

import asyncio
from contextlib import suppress
from typing import Any

from csr_approver.controller.runner import Runner, Settings
from csr_approver.controller.target import Target
from csr_approver.kube.lease import new_identity
from csr_approver.observe.metrics import Metrics

_RESTART_AFTER = 5


class ClusterSupervisor:
    """Starts a new runner only after a fault, or when the way to the API server changes."""

    def __init__(self, target: Target, settings: Settings, metrics: Metrics) -> None:
        self.runner: Runner | None = None  # None after a fault, until the next one starts
        self._target: Target | None = target
        self._settings, self._metrics = settings, metrics
        self._identity = new_identity()  # kept, so that the next runner need not wait for the Lease
        self._must_stop = asyncio.Event()

    def set(self, target: Target | None) -> None:
        self._target = target
        if target and self.runner and _connection(target) == _connection(self.runner.target):
            self.runner.update(target)
        elif self.runner or target is None:
            self._must_stop.set()

    async def run(self) -> None:
        """Until there is no target."""
        while target := self._target:
            self._must_stop.clear()
            self.runner = runner = Runner(target, self._settings, self._metrics, self._identity)
            runner.start_watching()
            runner.start_reconciling()
            must_stop, fault = asyncio.ensure_future(self._must_stop.wait()), runner.tasks.fault
            await asyncio.wait(list[asyncio.Future[Any]]([must_stop, fault]), return_when=asyncio.FIRST_COMPLETED)
            if fault.done():
                self.runner = None
                runner.log.error(f"a fault in csr-approver; starting again in {_RESTART_AFTER} s", fault.result())
            try:
                await runner.stop(release_lease=fault.done() or _lease_of(self._target) != _lease_of(target))
            except Exception as error:  # If this task ended, the whole fleet would fail its liveness probe.
                runner.log.error("a fault in csr-approver while stopping; please report it", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESTART_AFTER):
                    await must_stop


def _connection(target: Target) -> object:
    return target.credentials.config.cluster, target.credentials.config.namespace


def _lease_of(target: Target | None) -> object:
    return target and (target.credentials.config.cluster.server, target.credentials.config.namespace)
