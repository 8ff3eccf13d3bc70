"""What the decided CSRs show: nodes that were refused, and approvals that the policy would not have given.

Kubernetes removes a decided CSR after an hour, so that is how far back this sees.
"""

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any

from csr_approver.commands.advice import Advice, advise, combine
from csr_approver.commands.cluster import OVERDUE_SECONDS, evaluate_all
from csr_approver.commands.problem import Problem
from csr_approver.commands.status.snapshot import ClusterSnapshot
from csr_approver.core.decision import Evaluation, Finding, Outcome, Verdict
from csr_approver.core.facts import HoldersOf, NodeNamed, Question, Unknown
from csr_approver.core.node import Holders, Node
from csr_approver.core.reasons import Reason
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.facts.dns import Dns
from csr_approver.facts.source import Fixed
from csr_approver.text import counted, listed, printable, shown

_BY_A_PERSON = ("ApprovedByHand", "DeniedByHand", "KubectlApprove", "KubectlDeny")
_OUR_MESSAGE = "csr-approver "  # kube-controller-manager's approvals have the same reason as ours.

# Failures that were failures at the time too. The others rest on what may have changed since, such as a Node's
# addresses. For a join, `evaluate` has already put the Node back as it was.
_CERTAIN_IN_HINDSIGHT = {
    Reason.UNREADABLE,
    Reason.UNRECOGNIZED,
    Reason.NOT_AUTHORIZED,
    Reason.WEAK_KEY,
    Reason.EXPIRATION_TOO_LONG,
    Reason.NODE_NAME_NOT_ALLOWED,
    Reason.NODE_IS_LIVE,
    Reason.NODE_EXISTS,
    Reason.NODE_IS_CONTROL_PLANE,
    Reason.REQUEST_TOO_OLD,
    Reason.MALFORMED_NAME,
    Reason.RESERVED_ADDRESS,
    Reason.DNS_NAME_NOT_ALLOWED,
    Reason.IP_NOT_ALLOWED,
    Reason.NOT_IN_INVENTORY,
    Reason.INVENTORY_CONFLICT,
    Reason.MACHINE_TAKEN,
    Reason.MACHINE_DELETING,
}


async def signer_problems(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    waiting = (request for request in snapshot.decided if request.awaits_signer)
    if unissued := [request.name for request in waiting if snapshot.now - request.decided_at > OVERDUE_SECONDS]:
        yield Problem(
            "NotIssued",
            f"{counted(len(unissued), 'CSR')} approved but never issued ({listed(unissued, 3)}); check that "
            "kube-controller-manager runs its csrsigning controller, with the cluster's signing key",
        )
    if failed := _not_followed_by_approval((r for r in snapshot.decided if "Failed" in r.states), snapshot):
        yield Problem(
            "NotIssued",
            f"the signer refused the CSRs of {_nodes(failed)}. {_example(failed[-1], 'Failed')}. Correct that, and "
            "the kubelet asks again",
        )


async def denials(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    """One problem for each cause. A pending CSR that the policy denies counts too."""
    refused = [r for r in snapshot.decided if "Denied" in r.states and _reason(r, "Denied") not in _BY_A_PERSON]
    if snapshot.deployment.has_this_policy:
        refused += [e.request for e in snapshot.pending if e.decision.verdict is Verdict.DENY]
    refused = _not_followed_by_approval(refused, snapshot)
    evaluations = await evaluate_all(map(Request.as_if_pending, refused), snapshot.deployment.policy, snapshot.sources)
    groups: dict[object, list[tuple[Request, Evaluation, Advice]]] = defaultdict(list)
    for request, evaluation in zip(refused, evaluations, strict=True):
        advice = advise(evaluation, request)
        groups[_reason(request, "Denied"), advice.cause].append((request, evaluation, advice))
    for group in groups.values():
        request, evaluation, _ = group[-1]
        nodes, decision = _nodes([member[0] for member in group]), evaluation.decision
        if request.states:
            lines = [f"{nodes} denied, and not approved since. {_example(request, 'Denied')}"]
        else:
            lines = [f"{nodes} will be denied. {shown(request.name)}: {decision.reason}: {decision.message}"]
        if snapshot.deployment.has_this_policy:
            lines.append(str(combine([member[2] for member in group])))
        yield Problem("NodesDenied", "\n".join(lines))


async def overrides(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    """One problem for each reason."""
    granted = list(filter(_is_by_another_approver, snapshot.decided))
    sources = snapshot.sources.replacing(Fixed(lambda _: Unknown("DNS may have changed since"), Dns.questions))
    evaluations = await evaluate_all(granted, snapshot.deployment.policy, sources, in_hindsight=True)
    groups: dict[Reason, list[tuple[Request, Finding]]] = defaultdict(list)
    unknown = []
    for request, evaluation in zip(granted, evaluations, strict=True):
        findings = evaluation.decision.findings if evaluation.decision.verdict is not Verdict.APPROVE else ()
        failures = (finding for finding in findings if finding.outcome is Outcome.FAIL)
        if finding := next((f for f in failures if _failed_then_too(f, evaluation, snapshot)), None):
            groups[finding.reason].append((request, finding))
        elif evaluation.decision.reason in (Reason.NODES_UNKNOWN, Reason.REVIEW_UNANSWERED):
            unknown.append(evaluation.decision.message)
    for reason, group in groups.items():
        requests = [request for request, _ in group]
        request, finding = group[-1]
        yield Problem(
            "Overridden",
            f"another approver granted {counted(len(group), 'CSR')} that this policy holds for {reason} "
            f"({listed([r.name for r in requests], 3)}), for {_nodes(requests)}.\n"
            f"{shown(request.requester.username)} asked, and we find: {finding.message.partition('; ')[0]}. "
            f"{_example(request, 'Approved')}\n"
            "The policy has no effect on what another approver grants. Turn that one off, or remove the role that "
            "lets it approve; see docs/installation.md. If nobody can explain the request, revoke the token or "
            "isolate the node that asked, because Kubernetes cannot revoke the certificate.",
        )
    if unknown:
        yield Problem("NotChecked", f"{counted(len(unknown), 'approval')} by others could not be checked: {unknown[0]}")


def _is_by_another_approver(request: Request) -> bool:
    if request.states != ["Approved"] or _reason(request, "Approved") in _BY_A_PERSON:
        return False
    return not _condition(request, "Approved").get("message", "").startswith(_OUR_MESSAGE)


def _failed_then_too(finding: Finding, evaluation: Evaluation, snapshot: ClusterSnapshot) -> bool:
    request, then = evaluation.request, evaluation.now

    def node(name: str, time: float = then) -> Node | None:
        """As it was at that time."""
        question: Question[Any] = NodeNamed(name)
        known = snapshot.sources.of(question).cached(question, request, evaluation.policy)
        return known.answer.before(time) if known and isinstance(known.answer, Node) else None

    match finding.reason:
        case Reason.NOT_AUTHORIZED if evaluation.decision.reason is not Reason.NOT_AUTHORIZED:
            return False  # A later recognizer's review passed.
        case Reason.API_SERVER_ADDRESS:  # A Node that is gone, or has come back, may have had the label.
            return node(request.node_name) is not None
        case Reason.ADDRESS_CONFLICT:  # An address that was freed may have gone to a node that started later.
            held = (a for q, a in evaluation.facts.items() if isinstance(q, HoldersOf) and isinstance(a, Holders))
            others = (node(name) for holders in held for name in holders.names if name != request.node_name)
            return any(other and other.live for other in others)
        case Reason.NO_MACHINE:  # It may have been deleted since, but Cluster API deletes the Node first.
            return node(request.node_name, math.inf) is not None
        case Reason.RULE_FAILED:  # A Node's labels may have changed.
            rule = next(rule for rule in evaluation.policy.rules if finding.check == f"Rule {shown(rule.name)}")
            return not rule.program.reads_node or (request.signer == CLIENT_SIGNER and not node(request.node_name))
    return finding.reason in _CERTAIN_IN_HINDSIGHT


def _not_followed_by_approval(refused: Iterable[Request], snapshot: ClusterSnapshot) -> list[Request]:
    """The last one of each node and signer, unless a later one was approved."""
    approved = (request for request in snapshot.decided if request.states == ["Approved"])
    # Times are in whole seconds. Of two in one second, the approval counts as the later.
    in_order = sorted([*refused, *approved], key=lambda request: request.decided_at)
    last = {(request.node_name, request.signer): request for request in in_order}
    return [request for request in last.values() if request.states != ["Approved"]]


def _condition(request: Request, kind: str) -> dict[str, Any]:
    return next((condition for condition in request.conditions if condition["type"] == kind), {})


def _reason(request: Request, kind: str) -> str:
    return str(_condition(request, kind).get("reason", ""))


def _example(request: Request, kind: str) -> str:
    message = printable(_condition(request, kind).get("message", "")[:1024])
    return f"{shown(request.name)} is {kind} as {shown(_reason(request, kind))}: {message or 'no message'}"


def _nodes(requests: list[Request]) -> str:
    names = sorted({request.node_name or request.requester.username for request in requests})
    return f"{counted(len(names), 'node')} ({listed(names, 4)})"
