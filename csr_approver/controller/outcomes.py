"""Logs what becomes of CSRs, whoever decides them: each certificate, and each decision that is not ours.

We log an outcome if we were waiting for it, or if its CSR was created since our start. So CSRs that were finished
before our start get no line, and a list after a lost connection logs just what the watch missed.

We go by the time of creation, because only the API server writes that. A requester chooses the times in
`managedFields`, and an approver those in a condition.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from csr_approver.controller.store import Store
from csr_approver.core.certificate import parse_certificate
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.facts.other_approvers import Decider, decider
from csr_approver.kube.client import Json
from csr_approver.kube.clock import loop_time
from csr_approver.kube.lease import DURATION
from csr_approver.observe import audit
from csr_approver.observe.log import Log
from csr_approver.text import timestamp

MAX_REMEMBERED = 10_000
REMEMBER_SECONDS = 2 * 3600  # Kubernetes deletes a finished CSR after an hour.
# A leader that dies logs nothing from then until its Lease has been taken over.
TAKEOVER_SECONDS = 2 * DURATION
MAX_STANDBY_BYTES = 4 * MIB


@dataclass
class History:
    """What has been logged. It outlives a runner, so that a new connection neither loses a line nor repeats one."""

    started: float = field(default_factory=loop_time)
    # A CSR that was created up to this time is logged only if we waited for it. Such timestamps sort as text.
    horizon: str = ""
    # By UID and kind of line: when the CSR was created, and when we logged it.
    logged: OrderedDict[tuple[str, str], tuple[str, float]] = field(default_factory=OrderedDict)
    awaited: set[tuple[str, str]] = field(default_factory=set)  # by the stores of earlier runners

    def keep_awaiting(self, store: Store) -> None:
        """Call when a runner has stopped."""
        pending = [entry.key.uid for entry in store]
        self.awaited.update((uid, "decidedByOther") for uid in pending)
        self.awaited.update((uid, "issued") for uid in (*pending, *store.unissued))

    def is_new(self, item: Json, kind: str, was_awaited: bool, server_time: float) -> bool:
        """True only once for each CSR and kind of line."""
        now = loop_time()
        if not self.horizon:  # Only now, after an answer, do we know the API server's clock.
            self.horizon = timestamp(server_time - (now - self.started) - 1)
        key = item["metadata"]["uid"], kind
        created = item["metadata"]["creationTimestamp"]
        is_due = created > self.horizon or was_awaited or key in self.awaited
        if key in self.logged or not is_due:
            return False
        self.awaited.discard(key)
        self.logged[key] = created, now
        self._forget_old(now)
        return True

    def _forget_old(self, now: float) -> None:
        """The horizon moves past what we forget, so that it is not logged again."""
        while self.logged:
            created, logged_at = next(iter(self.logged.values()))
            if len(self.logged) <= MAX_REMEMBERED and now - logged_at <= REMEMBER_SECONDS:
                return
            self.logged.popitem(last=False)
            self.horizon = max(self.horizon, created)


class OutcomeLog:
    def __init__(self, log: Log, now: Callable[[], float], is_leading: bool, history: History) -> None:
        """`now` is the API server's clock."""
        self._history = history
        self._log, self._now, self._is_leading = log, now, is_leading
        self._standby: deque[tuple[float, audit.Line, int]] = deque()  # when each was seen, and its size
        self._standby_bytes = 0

    def see(self, item: Json, was_pending: bool = False, was_unissued: bool = False) -> None:
        status = item.get("status") or {}
        is_new = self._history.is_new
        now = self._now()
        condition = next((c for c in status.get("conditions") or () if c["type"] in ("Approved", "Denied")), None)
        if condition and decider(condition) is not Decider.US and is_new(item, "decidedByOther", was_pending, now):
            self._write(audit.decided_by_other(Request.from_json(item), condition))
        if status.get("certificate") and is_new(item, "issued", was_pending or was_unissued, now):
            self._write(audit.issued(Request.from_json(item), parse_certificate(status["certificate"]), condition))

    def set_leading(self, is_leading: bool) -> None:
        """A new leader logs the lines that it kept as a standby. Some may then appear twice, but none is lost."""
        self._is_leading = is_leading
        if is_leading:
            self._trim_standby()
            for _, line, _ in self._standby:
                self._log.audit(*line)
            self._standby.clear()
            self._standby_bytes = 0

    def _write(self, line: audit.Line) -> None:
        if self._is_leading:
            self._log.audit(*line)
        else:
            size = 3 * len(str(line))  # about what its objects take
            self._standby.append((loop_time(), line, size))
            self._standby_bytes += size
            self._trim_standby()

    def _trim_standby(self) -> None:
        oldest = loop_time() - TAKEOVER_SECONDS
        while self._standby and (self._standby[0][0] < oldest or self._standby_bytes > MAX_STANDBY_BYTES):
            self._standby_bytes -= self._standby.popleft()[2]
