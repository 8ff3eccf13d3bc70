"""When a CSR that was not issued counts as trouble."""

import pytest

from csr_approver.commands.certificates import Csr
from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from dev.objects import renewal


@pytest.mark.parametrize(
    ("condition", "verdict", "seconds", "is_stuck"),
    [
        pytest.param(None, Verdict.HOLD, 1, True, id="held"),
        pytest.param(None, Verdict.HOLD, 3700, False, id="held so long ago that a later one may be issued and gone"),
        pytest.param(None, Verdict.APPROVE, 5, False, id="about to be approved"),
        pytest.param(None, Verdict.APPROVE, 40, True, id="no controller runs"),
        pytest.param(None, Verdict.IGNORE, 5, False, id="left to another approver"),
        pytest.param("Approved", None, 5, False, id="about to be issued"),
        pytest.param("Approved", None, 40, True, id="no signer runs"),
        pytest.param("Failed", None, 1, True, id="failed"),
    ],
)
def test_a_csr_is_stuck_if_it_is_recent_and_not_on_its_way(condition, verdict, seconds, is_stuck):
    request = Request.from_json(renewal("n1") | {"status": {"conditions": [{"type": condition}] if condition else []}})
    csr = Csr(request, None, verdict and Decision(verdict, Reason.PASSED, ""))
    assert csr.is_stuck(request.created + seconds) is is_stuck
