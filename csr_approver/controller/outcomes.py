"""Logs what becomes of CSRs, whoever decides them: each certificate, and each decision that is not ours.

An outcome is new if the store was waiting for it, or if the API server recorded it since our start. So the CSRs that
were finished before are neither parsed nor remembered, and a list after a lost connection adds just what was missed.
"""

from collections import OrderedDict, deque
from collections.abc import Callable

from csr_approver.core.certificate import parse_certificate
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.documents import MIB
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
_OUR_REASONS = frozenset(Reason)


class OutcomeLog:
    def __init__(self, log: Log, now: Callable[[], float], is_leading: bool) -> None:
        """`now` is the API server's clock."""
        self._log, self._now, self._is_leading = log, now, is_leading
        self._started = loop_time()
        # Times are the API server's own text, which sorts as they do. Up to the horizon, all counts as logged.
        self._horizon = ""
        self._logged: OrderedDict[tuple[str, str], str] = OrderedDict()  # since then: the time, by UID and subresource
        self._standby: deque[tuple[float, audit.Line, int]] = deque()  # when each was seen, and its size
        self._standby_bytes = 0

    def see(self, item: Json, was_pending: bool = False, was_unissued: bool = False) -> None:
        status = item.get("status") or {}
        condition = next((c for c in status.get("conditions") or () if c["type"] in ("Approved", "Denied")), None)
        if condition and not _is_ours(condition) and self._is_new(item, "approval", was_pending):
            line = audit.decided_by_other(Request.from_json(item), condition, _last_write(item, "approval")[1])
            self._write(line)
        if status.get("certificate") and self._is_new(item, "status", was_pending or was_unissued):
            certificate = parse_certificate(status["certificate"])
            self._write(audit.issued(Request.from_json(item), certificate, condition, _last_write(item, "approval")[1]))

    def set_leading(self, is_leading: bool) -> None:
        """A new leader cannot know how far the old one got, and a line twice is better than none."""
        self._is_leading = is_leading
        if is_leading:
            self._trim_standby()
            for _, line, _ in self._standby:
                self._log.audit(*line)
            self._standby.clear()
            self._standby_bytes = 0

    def _is_new(self, item: Json, subresource: str, was_awaited: bool) -> bool:
        """True only once for each write to the subresource."""
        if not self._horizon:  # Only now, after an answer, do we know the API server's clock.
            self._horizon = timestamp(self._now() - (loop_time() - self._started) - 1)
        key, (time, _) = (item["metadata"]["uid"], subresource), _last_write(item, subresource)
        if key in self._logged or (time <= self._horizon and not was_awaited):
            return False
        self._logged[key] = time
        too_old = timestamp(self._now() - REMEMBER_SECONDS)
        while len(self._logged) > MAX_REMEMBERED or next(iter(self._logged.values()), too_old) < too_old:
            self._horizon = max(self._horizon, self._logged.popitem(last=False)[1])
        return True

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


def _is_ours(condition: Json) -> bool:
    """Any replica's, which has a decision line. The built-in approver's reason is AutoApproved too."""
    if condition["type"] == "Denied":
        return condition.get("reason") in _OUR_REASONS
    return condition.get("reason") == Reason.AUTO_APPROVED and condition.get("message", "").startswith("csr-approver ")


def _last_write(item: Json, subresource: str) -> tuple[str, str]:
    """Its time and its field manager. The time in a condition will not do, because the approver chooses that.

    A CSR that was filed with only a name in its metadata has no managed fields. Then we go by its creation.
    """
    metadata = item["metadata"]
    entries = (entry for entry in metadata.get("managedFields") or () if entry.get("subresource") == subresource)
    writes = ((entry.get("time") or "", entry.get("manager") or "") for entry in entries)
    return max(writes, default=(metadata["creationTimestamp"], ""))
