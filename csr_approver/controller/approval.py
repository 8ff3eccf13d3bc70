"""The one write that approves or denies a CSR, for the controller and for a person."""

import math

from csr_approver.core.decision import Verdict
from csr_approver.core.request import Request
from csr_approver.kube.client import ApiError, Client, Json
from csr_approver.kube.resources import APPROVAL
from csr_approver.text import printable, timestamp

# A hung admission webhook with `failurePolicy: Ignore` delays a patch by up to 30 s. The server itself gives up at 34.
PATCH_TIMEOUT = 35


def new_condition(verdict: Verdict, reason: str, message: str, now: float) -> Json:
    return {
        "type": "Approved" if verdict is Verdict.APPROVE else "Denied",
        "status": "True",
        "reason": reason,
        "message": printable(message, 1024),
        "lastUpdateTime": timestamp(now),
        "lastTransitionTime": timestamp(now),
    }


async def add_condition(client: Client, request: Request, condition: Json, send_within: float = math.inf) -> None:
    """To this very version of the CSR. Raises ApiError."""
    patch = {
        # Without these, a CSR recreated under the same name would get this one's verdict.
        "metadata": {"resourceVersion": request.resource_version, "uid": request.uid},
        # A merge patch replaces the whole list.
        "status": {"conditions": [*request.conditions, condition]},
    }
    await client.request("patch", APPROVAL, request.name, patch, timeout=PATCH_TIMEOUT, send_within=send_within)


def was_refused(error: ApiError) -> bool:
    """After any other failure, the condition may have been written all the same."""
    return 0 < error.status < 500
