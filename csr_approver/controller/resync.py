"""Comes back to what is held, since a watch that should wake it may be lagging."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import Any

from csr_approver.controller.store import Key, Store
from csr_approver.core.decision import Verdict
from csr_approver.core.policy import Policy
from csr_approver.facts.source import Sources
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer

RESYNC_SECONDS = 600  # Each held CSR is reconciled about this often, which keeps its Event alive.
RESYNC_STEP_SECONDS = 10
# A new hold may rest on a list from just before its Node registered. If the watch lags, only a list can wake it.
_SOONER_FOR_NEW_HOLDS = 6  # times, which makes 10 s of the usual 60


async def resync(
    store: Store, enqueue: Callable[[Key], None], csrs: Informer[Any], sources: Sources, policy: Callable[[], Policy]
) -> None:
    """Unless a list could free a held request, Nodes and Machines are listed only when a request asks."""
    step = RESYNC_STEP_SECONDS
    for second in count(step, step):
        await asyncio.sleep(step)
        held = [entry for entry in store if entry.verdict is Verdict.HOLD]
        for entry in held:
            if (hash(entry.key.uid) - second) % RESYNC_SECONDS < step:  # Each has its own moment.
                enqueue(entry.key)
        if hopeful := [entry.key.first_seen for entry in held if not entry.fails_for_certain]:
            _list_again(sources.watches(policy()), newest_hold=max(hopeful))
        for source in sources.failing(policy()):  # So that `synced` recovers, even if no request asks again.
            source.shared_read.after(loop_time() - step)
        if store.dropped and store.has_room:
            csrs.request_relist()


def _list_again(informers: list[Informer[Any]], newest_hold: float) -> None:
    """A list wakes the requests whose answers it changes, and no others."""
    for informer in informers:
        period = informer.period / _SOONER_FOR_NEW_HOLDS if informer.as_of < newest_hold else informer.period
        if informer.has_listed and not informer.error and loop_time() - informer.as_of >= period:
            informer.list()
