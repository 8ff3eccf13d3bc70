"""Tells operators of each change of verdict, once: an audit line, a count and perhaps an Event."""

import time

from csr_approver.controller.pending import Pending
from csr_approver.core.decision import Verdict
from csr_approver.core.policy import Policy
from csr_approver.observe import audit
from csr_approver.observe.audit import Judgement
from csr_approver.observe.events import Events
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import ClusterMetrics
from csr_approver.text import shown


class Reporter:
    def __init__(self, log: Log, metrics: ClusterMetrics, events: Events, policy: Policy, dry_run: bool) -> None:
        self._log, self._metrics, self._events, self._policy, self._dry_run = log, metrics, events, policy, dry_run

    def verdict(self, entry: Pending, judgement: Judgement) -> None:
        decision = judgement.decision
        if entry.told == (decision.verdict, decision.reason):
            return
        entry.told = decision.verdict, decision.reason
        entry.changes += 1
        audit.log_decision(self._log, judgement, self._policy, self._dry_run)
        self._metrics.decision(decision)
        if self._dry_run:
            return
        if decision.verdict is Verdict.APPROVE:
            self._metrics.approved(time.monotonic() - entry.seen)
        elif decision.verdict is Verdict.DENY or (decision.verdict is Verdict.HOLD and not entry.gone):
            self._events.warn(judgement, entry.changes)

    def decided_by_another(self, entry: Pending) -> None:
        conditions = entry.outcome.conditions if entry.outcome else ()
        approval = next((condition for condition in conditions if condition["type"] == "Approved"), None)
        if approval and entry.verdict in (Verdict.HOLD, Verdict.DENY):
            self._metrics.overridden(entry.reason)
            self._log.warning(
                f"someone else approved {shown(entry.request.name)}, which we held for {entry.reason} "
                f"(their message: {shown(approval.get('message') or '')}). Our checks bind only where no other "
                "approver acts; see docs/installation.md"
            )
