"""Leader election on a Lease.

It does not fence: a write that was sent in time can arrive late. What makes two leaders harmless is that each patch
names the version of the CSR that was judged.
"""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import Callable
from typing import Any

from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.resources import LEASES
from csr_approver.text import timestamp

NAME = "csr-approver"
DURATION = 15
RENEW_WITHIN = 10
RENEW_EVERY = 2
RENEW_EVERY_IN_DISCOVERY = 4  # The Leases are most of what a thousand idle clusters cost.
_TIMEOUT = 4  # so that one hung request still leaves time to renew
_TICK = 0.25  # Renewals fall on ticks, so that a fleet's Leases wake the process together.


def new_identity() -> str:
    """Pods on the host's network share its name, and a restarted one keeps its own."""
    return f"{socket.gethostname()}_{uuid.uuid4()}"


class Lease:
    def __init__(
        self, client: Client, namespace: str, identity: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.resource = LEASES._replace(namespace=namespace)
        self._client, self._identity, self._clock = client, identity, clock
        self._record: Json | None = None  # as last read or written
        self._changed = 0.0  # when we saw its spec change, on our clock; its own times are never trusted
        self._deadline = -math.inf  # RENEW_WITHIN after the last successful renewal was sent
        self._renewed = asyncio.Event()

    @property
    def holder(self) -> str:
        return str(self._record["spec"].get("holderIdentity") or "") if self._record else ""

    def remaining(self) -> float:
        """For how many more seconds this process leads; not positive if it does not."""
        return self._deadline - self._clock()

    async def wait(self) -> None:
        """Until this process leads."""
        while self.remaining() <= 0:
            self._renewed.clear()
            await self._renewed.wait()

    async def run(self, on_change: Callable[[bool], None], renew_every: float = RENEW_EVERY) -> None:
        """A standby looks as often as a leader renews."""
        last_reported = None
        while True:
            began, period = self._clock(), renew_every
            try:
                await self.step()
            except ApiError:  # The client's observer reports it.
                period = RENEW_EVERY
            if (leads := self.remaining() > 0) != last_reported:
                on_change(last_reported := leads)
            await asyncio.sleep(round((began + period) / _TICK) * _TICK - self._clock())

    async def step(self) -> None:
        """Renew the Lease, or take it if it is free. Raises ApiError."""
        if self.remaining() > 0:
            try:
                return await self._claim()  # A leader needs no read first: the write names its version.
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._deadline = -math.inf
        await self._read()
        if self._is_free():
            await self._claim()
        return None

    async def release(self) -> None:
        """Call once no write is in flight. Raises ApiError."""
        self._deadline = -math.inf
        await self._read()
        if self._record and self.is_ours:
            await self._write(self._record["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1})

    @property
    def is_ours(self) -> bool:
        """Whether the last record that we saw names us, even if our leadership has lapsed."""
        return self.holder == self._identity

    def _is_free(self) -> bool:
        if self._record is not None and self.holder and not self.is_ours:
            with well_formed(self.resource):
                return bool(self._clock() >= self._changed + self._record["spec"].get("leaseDurationSeconds", DURATION))
        return True

    async def _read(self) -> None:
        try:
            self._see(await self._client.request("get", self.resource, NAME, timeout=_TIMEOUT))
        except ApiError as error:
            if error.status != 404:
                raise
            self._record = None

    async def _claim(self) -> None:
        sent, now = self._clock(), timestamp(time.time(), "microseconds")
        spec: dict[str, Any] = self._record["spec"] if self._record else {}
        if not self.is_ours:
            with well_formed(self.resource):
                transitions = spec.get("leaseTransitions", 0) + 1 if self._record else 0
            spec = {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        await self._write(spec | {"renewTime": now, "leaseDurationSeconds": DURATION})
        self._deadline = sent + RENEW_WITHIN
        self._renewed.set()

    async def _write(self, spec: Json) -> None:
        metadata = self._record["metadata"] if self._record else {"name": NAME}
        verb, name = ("update", NAME) if self._record else ("create", "")
        body = {"metadata": metadata, "spec": spec}
        self._see(await self._client.request(verb, self.resource, name, body, timeout=_TIMEOUT))

    def _see(self, lease: Json) -> None:
        with well_formed(self.resource):
            metadata = {key: value for key, value in lease["metadata"].items() if key != "managedFields"}
            spec = dict(lease.get("spec") or {})
        if self._record is None or spec != self._record["spec"]:
            self._changed = self._clock()
        self._record = {"metadata": metadata, "spec": spec}


class NoElection:
    """Stands in for a Lease where there is no election."""

    def remaining(self) -> float:
        return math.inf

    async def wait(self) -> None:
        return
