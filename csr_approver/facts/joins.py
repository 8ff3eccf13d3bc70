"""Which other joins there are for a name. The answers come from the CSRs that the controller or a command lists."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any

from csr_approver.core.facts import Question, RivalJoins, Unknown
from csr_approver.core.joins import Join, JoinIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.source import Connection, Known, NotReadyError, Source, describe_failed_read
from csr_approver.kube.client import ApiError
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Part

_MOST_RECORDS = 70_000  # more than the pending CSRs that the store keeps, and than we can approve in two minutes


class Joins(Source):
    """The controller's record. Its own approvals count from before they are sent, and others' once they are seen.

    The watch brings CSRs in order, so it shows a request only after all the approvals that came before it. A list does
    not. So no join is judged before the first list is complete, nor before the end of one during which it arrived.
    """

    questions = (RivalJoins,)

    def __init__(self, connection: Connection, csrs: Informer[Any], client_csrs: Part) -> None:
        super().__init__(connection)
        self.index = JoinIndex()
        self._csrs, self._client_csrs = csrs, client_csrs
        self._needs_list_since = loop_time()
        self._forget_at = _MOST_RECORDS
        self._arrived_in_list: set[str] = set()
        self._last_list = -math.inf  # the `as_of` for which that set holds

    def require_new_list(self) -> None:
        """For a new leader, whose watch may have missed what the last one approved."""
        self._needs_list_since = loop_time()

    def put(self, request: Request) -> None:
        now = self.connection.client.clock.now()
        changed = self.index.put(request, now)
        self._announce(changed)
        listing = self._client_csrs.task
        if changed and changed.is_pending and listing and not listing.done():
            self._waiting_for_list().add(changed.uid)
        if len(self.index) > self._forget_at:
            self.index.forget_oldest(len(self.index) - _MOST_RECORDS // 2, now)
            self._forget_at = max(_MOST_RECORDS, len(self.index) + _MOST_RECORDS // 10)

    def remove(self, uid: str) -> None:
        self._arrived_in_list.discard(uid)
        self._announce(self.index.remove(uid))

    def list_awaited_by(self, uid: str) -> asyncio.Future[None] | None:
        """The list that this CSR must wait for, if it is a join. To judge it meanwhile would only slow that list."""
        if self.index.get(uid) and not self._client_csrs.error and not self._has_listed_for(uid):
            return self._csrs.list_part(self._client_csrs)
        return None

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        # During a list, we ignore the watch's events from before it began, and rely on the list for those changes.
        # So a list that has failed may have left a gap in the record.
        if error := self._client_csrs.error:
            return Known(Unknown(describe_failed_read(error)))
        return Known(self.index.rivals(request)) if self._has_listed_for(request.uid) else None

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        # The list may have ended while the request waited for its review. Another would make more joins wait.
        if known := self.cached(question, request, policy):
            return known
        raise NotReadyError(self._csrs.list_part(self._client_csrs))

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        return None if isinstance(answer, Unknown) else (question,)

    def _has_listed_for(self, uid: str) -> bool:
        return self._client_csrs.as_of >= self._needs_list_since and uid not in self._waiting_for_list()

    def _waiting_for_list(self) -> set[str]:
        """The UIDs of the joins that arrived during a list. The next list to be complete frees them all."""
        if self._last_list != self._client_csrs.as_of:
            self._last_list = self._client_csrs.as_of
            self._arrived_in_list = set()
        return self._arrived_in_list

    def _announce(self, changed: Join | None) -> None:
        if changed:
            self.connection.on_change(RivalJoins(changed.node))


class ListedJoins(Source):
    """For a command. It lists the CSRs only if a join is judged."""

    questions = (RivalJoins,)

    def __init__(self, read: Callable[[], Awaitable[JoinIndex]]) -> None:
        self._read = read

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        try:
            return Known((await self._read()).rivals(request))
        except ApiError as error:
            return Known(Unknown(describe_failed_read(error)))


def join_index(requests: Iterable[Request], now: float) -> JoinIndex:
    index = JoinIndex()
    for request in requests:
        index.put(request, now)
    return index
