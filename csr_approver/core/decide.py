"""The decision on a request: parse it, recognize it, review the requester, and run the checks."""

from csr_approver.core.checks import CHECKS
from csr_approver.core.checks.case import Case, failed, failed_for_certain, passed, unknown
from csr_approver.core.decision import Decision, Finding, Match, Outcome, Verdict, objection
from csr_approver.core.facts import Facts, Review, ReviewOf, Unknown
from csr_approver.core.pkcs10 import Unreadable
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.recognizers import RECOGNIZERS, loosest_recognizer
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, SERVING_SIGNER, Request
from csr_approver.text import printable, shown


def decide(request: Request, policy: Policy, facts: Facts, now: float) -> Decision:
    if ignored := _not_ours(request, policy):
        return Decision(Verdict.IGNORE, *ignored)
    x509 = request.x509
    if isinstance(x509, Unreadable):
        return _held(failed_for_certain("Parse", Reason.UNREADABLE, f"the request is refused: {printable(x509.why)}"))

    matches = tuple(Match(r.name, r.name in policy.recognizers, r.mismatch(request, x509)) for r in RECOGNIZERS)
    matching = [match.recognizer for match in matches if match.enabled and not match.mismatch]
    if not matching:
        return _unrecognized(request, matches)

    if blocked := next(filter(request.concerns, policy.blocked_nodes), ""):
        message = f"node {blocked} is in blockedNodes, so no request from it or for it is approved"
        return _held(failed_for_certain("Blocked", Reason.NODE_BLOCKED, message), matching[0], matches)

    reviews: list[Finding] = []
    for recognizer in matching:
        subresource = policy.reviews.of(recognizer)
        reviews.append(_review(request, subresource, facts.ask(ReviewOf(subresource))))
        if reviews[-1].outcome is Outcome.UNKNOWN:
            return _held(reviews[-1], recognizer, matches, tuple(reviews))
        if reviews[-1].outcome is Outcome.PASS:
            break
    else:
        return _held(reviews[0], matching[0], matches, tuple(reviews))

    case = Case(request, x509, request.node_name, recognizer, policy, facts, now)
    findings = [finding for check in CHECKS[recognizer] for finding in check(case)]
    if against := objection(findings):
        verdict, cause = against
        reason, message = cause.reason, cause.message
    else:
        verdict, reason = Verdict.APPROVE, Reason.AUTO_APPROVED
        message = f"csr-approver recognized a {recognizer} request for {case.node_name}, and every check passed"
    return Decision(verdict, reason, message, recognizer, matches, (*reviews, *findings), case.rule_input)


def review_resource(subresource: str) -> str:
    return f"certificatesigningrequests/{subresource}".removesuffix("/")


def _not_ours(request: Request, policy: Policy) -> tuple[Reason, str] | None:
    if request.signer not in (CLIENT_SIGNER, SERVING_SIGNER):
        return Reason.OTHER_SIGNER, f"the signer is {shown(request.signer)}, not one of the two for kubelets"
    if request.states:
        return Reason.ALREADY_DECIDED, f"it is already {' and '.join(request.states)}"
    if request.signer not in policy.signers:
        return Reason.RECOGNIZER_DISABLED, f"the policy has no recognizer for {request.signer}"
    if request.signer == SERVING_SIGNER and not (request.requester.is_node or request.has_wrong_user_name):
        return Reason.NOT_FROM_A_NODE, f"the requester, {shown(request.requester.username)}, is not a node"
    return None


def _unrecognized(request: Request, matches: tuple[Match, ...]) -> Decision:
    if disabled := [match.recognizer for match in matches if not match.mismatch]:
        message = f"only {disabled[0]} matches, and the policy's recognizers leave it out"
        return Decision(Verdict.IGNORE, Reason.RECOGNIZER_DISABLED, message, matches=matches)
    closest = next(match for match in matches if match.recognizer == loosest_recognizer(request.signer).name)
    message = f"it is not a {closest.recognizer} request: {closest.mismatch}"
    if request.has_wrong_user_name:
        message += f"; {_wrong_user_name(request)}"
    return _held(failed_for_certain("Shape", Reason.UNRECOGNIZED, message), matches=matches)


def _review(request: Request, subresource: str, answer: Review | Unknown) -> Finding:
    user, resource = shown(request.requester.username), review_resource(subresource)
    if isinstance(answer, Unknown):
        return unknown("Review", Reason.REVIEW_UNANSWERED, f"whether {user} may create {resource}", answer)
    because = f" ({printable(answer.reason, 400)})" if answer.reason else ""
    if answer.allowed:
        return passed("Review", f"{user} may create {resource}{because}")
    if request.has_wrong_user_name:
        way_out = _wrong_user_name(request)
    else:
        way_out = "grant that only if it should have such certificates"
    return failed("Review", Reason.NOT_AUTHORIZED, f"{user} may not create {resource}{because}; {way_out}")


def _wrong_user_name(request: Request) -> str:
    return (
        f"the kubelet of {request.node_name} must authenticate as {NODE_PREFIX}{request.node_name}, so the node was "
        "renamed and must bootstrap again, or its identity is mapped to the wrong user name, as by a bad IAM mapping"
    )


def _held(
    cause: Finding, recognizer: str = "", matches: tuple[Match, ...] = (), findings: tuple[Finding, ...] = ()
) -> Decision:
    return Decision(Verdict.HOLD, cause.reason, cause.message, recognizer, matches, findings or (cause,))
