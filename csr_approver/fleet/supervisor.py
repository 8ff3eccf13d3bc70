"""Keeps one cluster's runner going."""

import asyncio
from typing import Any

from csr_approver.controller.outcomes import History
from csr_approver.controller.runner import Runner, Settings
from csr_approver.facts.target import Target
from csr_approver.kube.lease import new_identity
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import Metrics
from csr_approver.tasks import RESTART_AFTER, cancel, keep_running
from csr_approver.token_bucket import TokenBucket


class ClusterSupervisor:
    """Starts a new runner only after a fault, or when the way to the API server changes."""

    def __init__(self, target: Target, settings: Settings, metrics: Metrics, recheck_budget: TokenBucket) -> None:
        self.runner: Runner | None = None  # None after a fault, until the next one starts
        self._target: Target | None = target
        self._settings, self._metrics, self._recheck_budget = settings, metrics, recheck_budget
        self._identity = new_identity()  # kept, so that the next runner need not wait for the Lease
        self._log, self._history = Log(target.name), History()
        self._must_stop = asyncio.Event()

    def set(self, target: Target | None) -> None:
        self._target = target
        if target and self.runner and _connection(target) == _connection(self.runner.target):
            self.runner.update(target)
        elif self.runner or target is None:
            self._must_stop.set()

    async def run(self) -> None:
        """Until there is no target."""
        while self._target:
            await keep_running(self._run_one, self._report)

    async def _run_one(self) -> None:
        """One runner, until it must stop. Raises its fault."""
        if (target := self._target) is None:
            return
        self._must_stop.clear()
        self.runner = runner = Runner(
            target, self._settings, self._metrics, self._identity, self._history, self._recheck_budget
        )
        runner.start_watching()
        runner.start_reconciling()
        must_stop, fault = asyncio.ensure_future(self._must_stop.wait()), runner.tasks.fault
        await asyncio.wait(list[asyncio.Future[Any]]([must_stop, fault]), return_when=asyncio.FIRST_COMPLETED)
        await cancel(must_stop)
        try:
            await runner.stop(release_lease=fault.done() or _lease_of(self._target) != _lease_of(target))
        finally:
            self._history.keep_awaiting(runner.store)
            if fault.done():
                raise fault.result()

    def _report(self, fault: Exception) -> None:
        self.runner = None
        self._log.error(
            f"a fault in csr-approver; please report it. Starting again in {RESTART_AFTER} s", exc_info=fault
        )


def _connection(target: Target) -> object:
    return target.credentials.config.cluster, target.credentials.config.namespace


def _lease_of(target: Target | None) -> object:
    return target and (target.credentials.config.cluster.server, target.credentials.config.namespace)
