"""Writes a verdict to the CSR that was evaluated, and to no other. Finds out what became of a patch with no answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from csr_approver.cache import BoundedCache
from csr_approver.controller.approval import add_condition, new_condition, was_refused
from csr_approver.controller.store import Entry, Key, body_size
from csr_approver.core.decision import Evaluation
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.resources import CSRS
from csr_approver.observe.log import Log
from csr_approver.text import shown

_CONDITION_BYTES = 700  # about
_ATTEMPTS_KEPT = 4  # for each CSR
_EVALUATION_TO_BODY = 4  # about how much larger an Evaluation is than its request


class _Unconfirmed(NamedTuple):
    """Patches that may or may not have been written."""

    entry: Entry
    attempts: tuple[tuple[Json, Evaluation], ...]  # each condition, and why we sent it


class Writer:
    def __init__(self, client: Client, log: Log, on_written: Callable[[Entry, Evaluation], None]) -> None:
        """`on_written` is called once for each of our conditions that is known to be on a CSR."""
        self._client, self._log, self._on_written = client, log, on_written
        self._in_flight: dict[Key, Request | None] = {}  # with the decided CSR, if it arrived before the answer
        self._unconfirmed: BoundedCache[Key, _Unconfirmed] = BoundedCache(16 * MIB)
        # By UID. A list can show a CSR as pending after we have decided it, and we then send the same condition again.
        self._recently_written: BoundedCache[str, Json] = BoundedCache(MIB)
        self._is_idle, self._is_open = asyncio.Event(), asyncio.Event()
        self._is_idle.set()
        self._is_open.set()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Entered once no patch is in flight."""
        self._is_open.clear()
        try:
            await self._is_idle.wait()
            yield
        finally:
            self._is_open.set()

    @property
    def is_open(self) -> bool:
        return self._is_open.is_set()

    async def wait_until_open(self) -> None:
        while not self._is_open.is_set():
            await self._is_open.wait()

    async def write(self, entry: Entry, evaluation: Evaluation, leading_for: Callable[[], float]) -> bool:
        """Whether the condition is known to be written. Call only while `is_open`."""
        key, decision = entry.key, evaluation.decision
        condition = new_condition(decision.verdict, decision.reason.value, decision.message, self._client.clock.now())
        self._in_flight[key] = None
        self._is_idle.clear()
        is_written: bool | None = None  # None for "perhaps"
        try:
            is_written = await self._patch(evaluation, condition, leading_for)
        finally:
            decided = self._in_flight.pop(key)
            if not self._in_flight:
                self._is_idle.set()
            if is_written:
                self._unconfirmed.pop(key)
                self._recently_written.put(key.uid, condition, _CONDITION_BYTES)
                self._on_written(entry, evaluation)
            elif is_written is None and condition != self._recently_written.get(key.uid):
                self._remember(entry, condition, evaluation)
            if decided:
                self.confirm(key, decided)
        return bool(is_written)

    async def _patch(self, evaluation: Evaluation, condition: Json, leading_for: Callable[[], float]) -> bool | None:
        """Sends it only while its facts are fresh, and waits for the answer only while we lead. None is "perhaps"."""
        send_within = min(evaluation.expires - loop_time(), leading_for())
        try:
            async with _while_leading(leading_for):
                await add_condition(self._client, evaluation.request, condition, send_within)
        except ApiError as error:
            return False if was_refused(error) else None
        except TimeoutError:
            return None
        return True

    def confirm(self, key: Key, decided: Request | None) -> None:
        """The CSR was decided like this, or we will not see it again. Was it one of our unanswered patches?"""
        # Wait for the answer to a patch in flight, since another replica may have written the very same condition.
        if key in self._in_flight:
            self._in_flight[key] = decided
            return
        unconfirmed = self._unconfirmed.pop(key)
        if unconfirmed is None:
            return
        if decided is None:
            self._log.warning(f"our patch of {shown(key.name)} got no answer; if it was written, it has no audit line")
            return
        for condition, evaluation in unconfirmed.attempts:
            if condition in decided.conditions:
                self._on_written(unconfirmed.entry, evaluation)
                return

    async def confirm_all(self, seconds: float) -> None:
        """Before we stop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for entry, _ in self._unconfirmed.values():
                    with suppress(ApiError), well_formed(CSRS):
                        item = await self._client.get(CSRS, entry.key.name)
                        if item and (request := Request.from_json(item)).states and request.uid == entry.key.uid:
                            self.confirm(entry.key, request)
        for entry, _ in self._unconfirmed.values():
            self.confirm(entry.key, None)

    def _remember(self, entry: Entry, condition: Json, evaluation: Evaluation) -> None:
        earlier = self._unconfirmed.get(entry.key)
        attempts = earlier.attempts if earlier else ()
        attempts = (*attempts, (condition, evaluation))[-_ATTEMPTS_KEPT:]
        size = len(attempts) * _EVALUATION_TO_BODY * body_size(evaluation.request)
        self._unconfirmed.put(entry.key, _Unconfirmed(entry, attempts), size)


@asynccontextmanager
async def _while_leading(leading_for: Callable[[], float]) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, with a deadline that each renewal of the Lease moves."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (seconds := leading_for()) > 0:
            timer = loop.call_later(seconds, check)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(leading_for(), check)
        try:
            yield
        finally:
            timer.cancel()
