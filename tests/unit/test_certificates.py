"""When a CSR that was not issued, or a certificate that is near its end, counts as trouble."""

import pytest

from csr_approver.commands.certificates.node_proxy import Contact, KubeletAnswer
from csr_approver.commands.certificates.states import Csr, assess
from csr_approver.core.certificate import Certificate
from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.node import Node
from csr_approver.core.reasons import Reason
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.policy.file import validate_policy
from dev.objects import node, renewal
from tests.support.judging import table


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


DAY, NOW = 86400, 1_800_000_000


def assessed(expiry, issued=None, renews=True, policy=None):
    """`issued` is the first and last day of the latest client certificate, counted from now."""
    request = Request.from_json(renewal("n1") | {"status": {"certificate": "x", "conditions": [{"type": "Approved"}]}})
    csrs = [Csr(request, Certificate("01", "", (), (), *(NOW + days * DAY for days in issued)))] if issued else []
    answer = KubeletAnswer(Contact.ANSWERED, "", True, renews, {key: NOW + days * DAY for key, days in expiry.items()})
    return assess(Node.from_json(node("n1")), answer, csrs, validate_policy(policy or {}, ""), NOW, 14 * DAY)


ENDS = {
    "unknown lifetime, 15 days left": ({CLIENT_SIGNER: 15}, None, "Well"),
    "unknown lifetime, 13 days left": ({CLIENT_SIGNER: 13}, None, "Expiring"),
    "the serving certificate too": ({CLIENT_SIGNER: 300, SERVING_SIGNER: 13}, None, "Expiring"),
    "37 of 365 days": ({CLIENT_SIGNER: 37}, (-328, 37), "Well"),
    "36 of 365 days": ({CLIENT_SIGNER: 36}, (-329, 36), "Expiring"),
    "half of one day": ({CLIENT_SIGNER: 0.5}, (-0.5, 0.5), "Well"),
    "only its CSR tells": ({}, (-0.95, 0.05), "Expiring"),
    "one has ended and the other is about to": ({CLIENT_SIGNER: 1, SERVING_SIGNER: -1}, None, "Expired"),
}


@pytest.mark.parametrize(("expiry", "issued", "state"), **table(ENDS))
def test_a_certificate_is_expiring_in_its_last_tenth_or_else_within_the_given_time(expiry, issued, state):
    row = assessed(expiry, issued)
    assert (row.state, "newer one" in row.message) == (state, False)


def test_a_renewal_that_was_issued_and_not_stored_hides_nothing():
    row = assessed({CLIENT_SIGNER: 7}, issued=(0, 365))
    assert (row.state, row.client_expires) == ("Expiring", NOW + 7 * DAY)
    assert "does not use the newer one" in row.message


def test_a_kubelet_need_not_renew_if_the_policy_leaves_client_certificates_to_others():
    assert assessed({}, renews=False).state == "NotRenewing"
    assert assessed({}, renews=False, policy={"recognizers": ["node-serving"]}).state == "Well"
