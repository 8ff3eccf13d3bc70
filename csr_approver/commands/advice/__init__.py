"""What an operator should do about a decision. Following it must fix the problem, and must not open another."""

from collections.abc import Iterable
from dataclasses import replace

from csr_approver.commands.advice.fix import Advice, Fix, combine
from csr_approver.commands.advice.table import REASONS, Unchecked
from csr_approver.core.checks.case import Case
from csr_approver.core.decision import Evaluation, Outcome, Verdict
from csr_approver.core.facts import ApiServerEndpoints, Facts, ReviewOf, Unknown
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import Request

__all__ = ["Advice", "Fix", "advise", "case_of", "combine"]


def advise(evaluation: Evaluation, current: Request | None = None, place: tuple[str, ...] = ()) -> Advice:
    """`current` is the CSR as it stands, if it may be decided already. `place` is `Snapshot.policy_place`."""
    fixes = _after_the_decision(evaluation, current) if current and current.states else _fixes(evaluation)
    return Advice(tuple(replace(fix, place=place) for fix in fixes))


def case_of(evaluation: Evaluation) -> Case | None:
    """To put a check's questions to the facts that an evaluation rested on. None if the request is unreadable."""
    request = evaluation.request
    if not isinstance(request.x509, Pkcs10):
        return None
    facts = Facts(lambda question: evaluation.facts.get(question, question.if_not_recorded))
    recognizer = evaluation.decision.recognizer
    return Case(request, request.x509, request.node_name, recognizer, evaluation.policy, facts, evaluation.now)


def _fixes(evaluation: Evaluation) -> list[Fix]:
    fixes = list(_from_the_table(evaluation))
    if first := _settle_first(evaluation):
        return [Fix(f"{fix.loosens_if}, {first}") if fix.loosens_if else fix for fix in fixes]
    return fixes


def _from_the_table(evaluation: Evaluation) -> Iterable[Fix]:
    advice = REASONS[evaluation.decision.reason].advice
    if isinstance(advice, str):
        return [Fix(advice)]
    if isinstance(advice, Unchecked):
        return advice.fixes(evaluation.request, evaluation.policy)
    case = case_of(evaluation)
    assert case, "only a readable request reaches the checks"
    return advice(case)


def _settle_first(evaluation: Evaluation) -> str:
    """What to do in place of loosening anything, while a fact is unknown. Empty if all are known.

    An entry in the policy can lift several checks at once, also one that would have failed if it had had its facts.
    """
    if evaluation.facts.get(ApiServerEndpoints(), ()) is None:
        return "run this against the cluster for the way to allow it. Files cannot tell whether that is safe."
    # No advice lifts the access review, so it may be unknown, as it always is with -f.
    answers = [answer for question, answer in evaluation.facts.items() if not isinstance(question, ReviewOf)]
    has_unknown_answer = any(isinstance(answer, Unknown) for answer in answers)
    has_unknown_finding = any(finding.outcome is Outcome.UNKNOWN for finding in evaluation.decision.findings)
    if has_unknown_answer or has_unknown_finding:
        return "first settle what `explain` shows as unknown. Until then, we cannot tell whether it is safe to allow."
    return ""


def _after_the_decision(evaluation: Evaluation, current: Request) -> list[Fix]:
    if current.awaits_signer:
        text = "It is approved, and waits for the signer. If that lasts, check kube-controller-manager's csrsigning."
        return [Fix(text)]
    if current.states == ["Approved"]:
        return [Fix("Nothing. It is approved, which is final. The facts may have changed since.")]
    if "Denied" not in current.states:
        return [_refused_by_the_signer(current)]
    if _is_from_a_kubelet(current):
        again = "The kubelet asks again, at once if you restart it"
    else:
        again = "Whoever filed it must file it again"
    if evaluation.decision.verdict is Verdict.APPROVE:
        text = "It was denied, which is final, but this policy would approve it now. Its condition says who denied it."
        return [Fix(f"{text} {again}.")]
    next_request = replace(evaluation.request, name="")  # It has no name yet, so the commands say <NAME>.
    return [
        Fix(f"It was denied, which is final. {again}. What follows applies to that next request."),
        *_fixes(replace(evaluation, request=next_request)),
    ]


def _refused_by_the_signer(request: Request) -> Fix:
    refused = "The signer refused it, as its Failed condition says."
    if _is_from_a_kubelet(request):
        return Fix(f"{refused} Correct that, and the kubelet asks again.")
    return Fix(
        f"{refused} A person or a program filed it, not a kubelet, and must file it again with a signer that fits. "
        "The two kubelet signers sign only for nodes. Kubernetes has no signer for other servers, so use your own CA."
    )


def _is_from_a_kubelet(request: Request) -> bool:
    requester = request.requester
    return requester.is_node or request.has_wrong_user_name or "system:bootstrappers" in requester.groups
