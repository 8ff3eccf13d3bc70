"""`--once`: judge what is pending now, and stop."""

import asyncio
import time
from collections.abc import Callable

from csr_approver.controller.cluster import Cluster
from csr_approver.controller.pending import Pending
from csr_approver.errors import ConfigError
from csr_approver.kube.resources import EVENTS

PATIENCE = 30  # seconds with no progress
_WRITE_ATTEMPTS = 3


async def judge_backlog(cluster: Cluster, on_progress: Callable[[int, int], None]) -> list[Pending]:
    """The CSRs that were pending. `on_progress` gets how many are done, of how many. Raises ConfigError."""
    cluster.start()
    try:
        await _first_list(cluster)
        backlog = left = list(cluster.backlog)
        progressed = time.monotonic()
        while left and time.monotonic() - progressed < PATIENCE:
            await asyncio.sleep(0.05)
            before, left = left, [entry for entry in left if not _is_done(entry)]
            progressed = time.monotonic() if len(left) < len(before) else progressed
            on_progress(len(backlog) - len(left), len(backlog))
        return backlog
    finally:
        await cluster.stop(drain_seconds=8, event_seconds=3)


async def _first_list(cluster: Cluster) -> None:
    began = time.monotonic()
    while True:
        if any(permission.resource != EVENTS for permission in cluster.lacking):
            raise ConfigError("stopped, for want of the permissions named above")
        if cluster.listed:
            return
        # A long list is no reason to give up; a failing one is.
        if cluster.troubles.last and time.monotonic() - began > PATIENCE:
            raise ConfigError(f"gave up after {PATIENCE} s: {cluster.troubles.last}")
        for task in cluster.tasks:
            if task.done():
                task.result()
        await asyncio.sleep(0.02)


def _is_done(entry: Pending) -> bool:
    return entry.finished or entry.told is not None or entry.failed_writes >= _WRITE_ATTEMPTS
