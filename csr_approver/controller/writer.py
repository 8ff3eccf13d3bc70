"""Writes a verdict to the CSR that was judged, and to no other."""

import time

from csr_approver.controller.pending import Pending
from csr_approver.core.decision import Verdict
from csr_approver.kube.client import TIMEOUT, ApiError, Client
from csr_approver.kube.resources import APPROVAL
from csr_approver.observe.audit import Judgement
from csr_approver.text import printable, timestamp


async def write(client: Client, entry: Pending, judgement: Judgement, leading_for: float) -> bool:
    """Whether the condition is known to be written."""
    request, decision, now = judgement.request, judgement.decision, timestamp(time.time())
    condition = {
        "type": "Approved" if decision.verdict is Verdict.APPROVE else "Denied",
        "status": "True",
        "reason": decision.reason.value,
        "message": printable(decision.message, 1024),
        "lastUpdateTime": now,
        "lastTransitionTime": now,
    }
    patch = {
        # Without these, a CSR recreated under the same name would get this one's verdict.
        "metadata": {"resourceVersion": request.resource_version, "uid": request.uid},
        # A merge patch replaces the whole list.
        "status": {"conditions": [*request.conditions, condition]},
    }
    try:
        await client.request("patch", APPROVAL, request.name, patch, timeout=min(leading_for, TIMEOUT))
    except ApiError as error:
        entry.failed_writes += 1
        if error.status == 0 or error.status >= 500:
            entry.unconfirmed = (*entry.unconfirmed[-3:], (condition, judgement))
        return False
    return True


def confirmed(entry: Pending) -> Judgement | None:
    """The judgement whose patch got no answer, if the watch has since shown that it was written."""
    conditions = entry.outcome.conditions if entry.outcome else ()
    return next((judgement for condition, judgement in entry.unconfirmed if condition in conditions), None)
