"""Comes back to the held CSRs, a share at a time, and to those that a full store dropped."""

import asyncio
from collections.abc import Callable
from itertools import count

from csr_approver.controller.store import Key, Store
from csr_approver.core.decision import Verdict
from csr_approver.kube.watch import Watch

RESYNC_SECONDS = 600  # Each held CSR is reconciled about this often, which keeps its Event alive.
RESYNC_STEP_SECONDS = 10
RELIST_SECONDS = 300  # while CSRs have been dropped from a full store


async def resync(store: Store, enqueue: Callable[[Key], None], watch: Watch) -> None:
    step = RESYNC_STEP_SECONDS
    for second in count(step, step):
        await asyncio.sleep(step)
        for entry in store:
            if entry.verdict is Verdict.HOLD and (hash(entry.key.uid) - second) % RESYNC_SECONDS < step:
                enqueue(entry.key)
        if store.dropped and (store.has_room or second % RELIST_SECONDS == 0):
            watch.relist()
