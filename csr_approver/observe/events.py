"""A Warning on a CSR that is held or denied, and on the Node of a serving one. Never in the way of an approval."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress

from csr_approver.core.decision import Evaluation
from csr_approver.core.request import NODE_PREFIX, SERVING_SIGNER
from csr_approver.kube.client import TIMEOUT, ApiError, Client, Json
from csr_approver.kube.resources import EVENTS
from csr_approver.observe.metrics import ClusterMetrics
from csr_approver.text import printable, shown, timestamp
from csr_approver.token_bucket import TokenBucket
from csr_approver.workqueue import WorkQueue

REPEAT_SECONDS = 1800  # An Event expires after an hour, but a pending CSR stays for a day.
MAX_WAITING = 1000
MAX_WAITING_PER_REQUESTER = 100


class Events:
    def __init__(
        self, client: Client, budget: TokenBucket, metrics: ClusterMetrics, may_write: Callable[[], float]
    ) -> None:
        """`may_write` gives the seconds of leadership that are left."""
        self._client, self._budget, self._metrics, self._may_write = client, budget, metrics, may_write
        self._queue: WorkQueue[str] = WorkQueue()
        self._unsent: dict[str, Json] = {}

    def warn(self, evaluation: Evaluation, occasion: str) -> None:
        """`occasion` tells apart the Events of one CSR that have the same reason."""
        request, decision = evaluation.request, evaluation.decision
        csr = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "name": request.name}
        self._add(evaluation, csr | {"uid": request.uid}, decision.verdict, occasion)
        if request.signer == SERVING_SIGNER:
            # The requester's own Node, whichever it asks for. As in a kubelet's Events, the name stands for the UID.
            name = request.requester.username.removeprefix(NODE_PREFIX)
            node = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}
            self._add(evaluation, node, f"{decision.verdict} serving CSR {shown(request.name)}", f"{occasion} node")

    def _add(self, evaluation: Evaluation, involved_object: Json, summary: str, occasion: str) -> None:
        request, decision = evaluation.request, evaluation.decision
        requester = request.requester.username
        if len(self._unsent) >= MAX_WAITING or self._queue.waiting_in(requester) >= MAX_WAITING_PER_REQUESTER:
            self._metrics.count("events", "dropped")
            return
        # The same name after a restart, so that the API server refuses the repeat.
        digest = hashlib.sha256(f"{request.uid} {decision.verdict} {decision.reason} {occasion}".encode()).hexdigest()
        name, now = f"csr-approver.{digest[:20]}", timestamp(evaluation.now)
        if name in self._unsent:
            return
        self._unsent[name] = {
            "metadata": {"name": name},
            "involvedObject": involved_object,
            "type": "Warning",
            "reason": decision.reason,
            "message": printable(f"{summary}: {decision.message}", 1024),
            "source": {"component": "csr-approver"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._queue.add(name, requester)

    async def run(self) -> None:
        while True:
            await self._queue.wait()
            await self._budget.take()
            await self._client.cool_down()
            name = self._queue.take()
            self._metrics.count("events", await self._send(self._unsent[name]))
            self._unsent.pop(name)
            self._queue.done(name)

    async def flush(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._unsent:
                    await asyncio.sleep(0.02)

    async def _send(self, event: Json) -> str:
        if (remaining := self._may_write()) <= 0:
            return "dropped"
        try:
            await self._client.request("create", EVENTS, body=event, timeout=min(remaining, TIMEOUT))
        except ApiError as error:
            await asyncio.sleep(error.retry_after)
            return "sent" if error.status == 409 else "failed"
        return "sent"
