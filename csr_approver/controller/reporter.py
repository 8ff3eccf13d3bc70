"""Tells operators of each change of verdict, once: an audit line, a count and perhaps an Event."""

from csr_approver.cache import BoundedCache
from csr_approver.controller.store import Entry, Reported
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.kube.clock import loop_time
from csr_approver.observe import audit
from csr_approver.observe.events import REPEAT_SECONDS, Events
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import ClusterMetrics
from csr_approver.observe.warnings import REPEAT_AFTER
from csr_approver.text import shown
from csr_approver.token_bucket import TokenBucket

# A node can change why its CSRs are held as often as it likes, and one line can take 50 kB.
REPEATED_HOLDS_AT_ONCE = 20
SECONDS_PER_REPEATED_HOLD = 10
_ALLOWANCE_BYTES = 500  # about


class _Allowance:
    """One requester's, of lines for CSRs that were held before."""

    def __init__(self) -> None:
        self.lines = TokenBucket(1 / SECONDS_PER_REPEATED_HOLD, REPEATED_HOLDS_AT_ONCE)
        self.warnings = TokenBucket(1 / REPEAT_AFTER)


class Reporter:
    def __init__(self, log: Log, metrics: ClusterMetrics, events: Events, dry_run: bool) -> None:
        self._log, self._metrics, self._events, self._dry_run = log, metrics, events, dry_run
        self._allowances: BoundedCache[str, _Allowance] = BoundedCache(4 * MIB)

    def verdict(self, entry: Entry, evaluation: Evaluation, with_event: bool = True) -> None:
        """A hold whose line is left out gets it when it is next judged, if there is room by then."""
        decision, last = evaluation.decision, entry.last_reported
        is_new = last is None or (last.verdict, last.reason) != (decision.verdict, decision.reason)
        if is_new:
            self._metrics.count("decisions", decision.recognizer or "none", decision.verdict, decision.reason)
        is_logged = last is not None and last.is_logged and not is_new
        if not is_logged and self._has_room_for_line(entry, decision.verdict):
            audit.log_decision(self._log, evaluation, self._dry_run)
            is_logged = True
        # An Event expires, so a hold gets a new one in each period.
        period = int((evaluation.now - entry.key.created) // REPEAT_SECONDS)
        changes = int(is_new)
        if last:
            period = max(period, last.event_period)
            changes += last.changes
        entry.last_reported = Reported(decision.verdict, decision.reason, changes, max(period, 0), is_logged)
        if self._dry_run or entry.last_reported == last or not is_logged:
            return
        if decision.verdict is Verdict.APPROVE:
            self._metrics.time("approval_duration", loop_time() - entry.key.first_seen)
        elif with_event and decision.verdict is not Verdict.IGNORE:
            self._events.warn(evaluation, f"{changes} {entry.last_reported.event_period}")

    def too_late(self, entry: Entry, ours: Evaluation) -> None:
        """Someone else has decided the CSR. The verdict that was due still matters, above all in a dry run."""
        if entry.last_reported is None and (ours.decision.verdict is Verdict.HOLD or self._dry_run):
            self.verdict(entry, ours, with_event=False)

    def overridden(self, decided: Request, reason: Reason) -> None:
        self._metrics.count("overridden", reason)
        self._log.warning(
            f"someone else approved {shown(decided.name)}, which we held for {reason} "
            f"(their message: {shown((decided.approval or {}).get('message') or '')}). Our checks have no effect on a "
            "request that another approver grants; see docs/installation.md"
        )

    def _has_room_for_line(self, entry: Entry, verdict: Verdict) -> bool:
        """Only further lines for a CSR that is still held are limited. Each uses up some of the allowance."""
        if entry.last_reported is None or verdict is not Verdict.HOLD:
            return True
        requester = entry.key.requester
        allowance = self._allowances.get(requester) or _Allowance()
        self._allowances.put(requester, allowance, _ALLOWANCE_BYTES)
        if allowance.lines.try_take():
            return True
        if allowance.warnings.try_take():
            self._log.warning(
                f"the reasons for holding the CSRs of {shown(requester)} change too often to log each change; "
                "`csr-approver status` shows the current ones"
            )
        return False
