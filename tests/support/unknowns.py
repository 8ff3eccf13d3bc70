"""A decision made again, with one of its answers unknown."""

from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts
from tests.support.judging import FAILING


def without(question, evaluation):
    assert question in evaluation.facts
    answers = evaluation.facts | {question: FAILING}
    return decide(evaluation.request, evaluation.policy, Facts(answers.__getitem__), evaluation.now)


def reason_of(check, decision):
    (finding,) = (finding for finding in decision.findings if finding.check == check)
    return finding.reason
