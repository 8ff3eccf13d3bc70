"""Nodes that were denied, or whose approved requests were not signed.

Kubernetes removes a decided CSR after an hour, so that is how far back this sees.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any

from csr_approver.commands.advice import Advice, advise, combine
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import node_of
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.request import Request
from csr_approver.facts.other_approvers import Decider, decider
from csr_approver.text import counted, listed, printable, shown


async def signer_problems(snapshot: Snapshot) -> AsyncIterator[Problem]:
    requests = await snapshot.requests()
    waiting = (request for request in requests if request.awaits_signer)
    if unissued := [request.name for request in waiting if snapshot.is_overdue(request.decided_at)]:
        yield Problem(
            "NotIssued",
            f"{counted(len(unissued), 'CSR')} approved but never issued ({listed(unissued, 3)}); check that "
            "kube-controller-manager runs its csrsigning controller, with the cluster's signing key",
        )
    if failed := _not_followed_by_approval((r for r in requests if "Failed" in r.states), requests):
        yield Problem(
            "NotIssued",
            f"the signer refused the CSRs of {_nodes(failed)}. {_example(failed[-1], 'Failed')}. Correct that, and "
            "the kubelet asks again",
        )


async def denials(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """One problem for each cause. A pending CSR that the policy denies counts too."""
    requests = await snapshot.requests()
    refused = [r for r in requests if "Denied" in r.states and decider(_condition(r, "Denied")) is not Decider.PERSON]
    if snapshot.live_target.has_valid_policy:
        refused += [e.request for e in await snapshot.pending() if e.decision.verdict is Verdict.DENY]
    refused = _not_followed_by_approval(refused, requests)
    evaluations = await snapshot.evaluate(map(Request.as_if_pending, refused))
    groups: dict[object, list[tuple[Request, Evaluation, Advice]]] = defaultdict(list)
    for request, evaluation in zip(refused, evaluations, strict=True):
        advice = advise(evaluation, request, snapshot.policy_place)
        groups[_reason(request, "Denied"), advice.cause].append((request, evaluation, advice))
    for group in groups.values():
        request, evaluation, _ = group[-1]
        nodes, decision = _nodes([member[0] for member in group]), evaluation.decision
        if request.states:
            lines = [f"{nodes} denied, and not approved since. {_example(request, 'Denied')}"]
        else:
            lines = [f"{nodes} will be denied. {shown(request.name)}: {decision.reason}: {decision.message}"]
        if snapshot.live_target.has_valid_policy:
            lines.append(str(combine([member[2] for member in group])))
        yield Problem("NodesDenied", "\n".join(lines))


def _not_followed_by_approval(refused: Iterable[Request], requests: Iterable[Request]) -> list[Request]:
    """The last one of each node and signer, unless a later one was approved."""
    approved = (request for request in requests if request.states == ["Approved"])
    # Times are in whole seconds. Of two in one second, the approval counts as the later.
    in_order = sorted([*refused, *approved], key=lambda request: request.decided_at)
    last = {(_node(request), request.signer): request for request in in_order if _node(request)}
    return [request for request in last.values() if request.states != ["Approved"]]


def _condition(request: Request, kind: str) -> dict[str, Any]:
    return next((condition for condition in request.conditions if condition["type"] == kind), {})


def _reason(request: Request, kind: str) -> str:
    return str(_condition(request, kind).get("reason", ""))


def _example(request: Request, kind: str) -> str:
    message = printable(_condition(request, kind).get("message", "")[:1024])
    return f"{shown(request.name)} is {kind} as {shown(_reason(request, kind))}: {message or 'no message'}"


def _node(request: Request) -> str:
    return node_of(request) or request.requesting_node


def _nodes(requests: list[Request]) -> str:
    names = sorted(set(map(_node, requests)))
    return f"{counted(len(names), 'node')} ({listed(names, 4)})"
