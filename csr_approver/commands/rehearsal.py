"""Judges the serving requests that kubelets would file, for `preflight` and `suggest-policy`."""

from collections.abc import AsyncIterator, Sequence

from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.snapshot import REVIEWS_ALLOWED, Snapshot
from csr_approver.core.decision import Evaluation
from csr_approver.facts.source import Source

_BATCH = 250  # An Evaluation is large, so only so many are kept at once.


async def rehearse(snapshot: Snapshot, kubelets: Sequence[Kubelet], *replacing: Source) -> AsyncIterator[Evaluation]:
    """Each access review is taken to be allowed."""
    for start in range(0, len(kubelets), _BATCH):
        snapshot.progress("Judging", start, len(kubelets))
        requests = [kubelet.serving_request(snapshot.now()) for kubelet in kubelets[start : start + _BATCH]]
        for evaluation in await snapshot.evaluate(requests, REVIEWS_ALLOWED, *replacing):
            yield evaluation
