"""Judges the serving request that each Node's kubelet would file."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from csr_approver.commands.advice import Advice, Fix, advise, combine
from csr_approver.commands.cluster import evaluate_all
from csr_approver.commands.files import REVIEWS_ALLOWED, as_far_as_files_tell
from csr_approver.commands.nodes import NodeSnapshot
from csr_approver.commands.preflight.built_in import built_in_approver
from csr_approver.commands.preflight.exposure import BuiltInApprover, Exposure, exposure
from csr_approver.commands.problem import Problem
from csr_approver.core.api_server import certificate_warning
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.request import NODES_GROUP
from csr_approver.facts import permissions
from csr_approver.facts.reviews import grant_commands
from csr_approver.kube.client import ApiError
from csr_approver.text import listed

_BATCH = 250  # An Evaluation is large, so only so many are kept at once.
_NO_IP = "NoIPAddress"
_NO_IP_MESSAGE = "the Node lists no IP, so its kubelet would file no request and have no serving certificate"
_NO_IP_ADVICE = Advice((Fix("Set the kubelet's --node-ip, or let the cloud controller give the Node its addresses."),))


class NodeResult(NamedTuple):
    name: str
    verdict: Verdict
    reason: str
    message: str


class Cause(NamedTuple):
    """Nodes that would get no certificate, and that need the same thing done."""

    nodes: list[NodeResult]
    advice: Advice


@dataclass(frozen=True)
class Preflight:
    nodes: list[NodeResult]
    causes: list[Cause]  # the largest first
    problems: list[Problem]
    exposure: Exposure


async def preflight(snapshot: NodeSnapshot, on_judged: Callable[[int, int], None]) -> Preflight:
    kubelets, policy, client = snapshot.kubelets, snapshot.policy, snapshot.client
    sources = snapshot.sources.replacing(REVIEWS_ALLOWED)
    judged = [
        (NodeResult(k.name, Verdict.IGNORE, _NO_IP, _NO_IP_MESSAGE), _NO_IP_ADVICE) for k in kubelets if not k.ips
    ]
    asking, unchecked = [kubelet for kubelet in kubelets if kubelet.ips], set()
    for start in range(0, len(asking), _BATCH):
        on_judged(start, len(asking))
        requests = [kubelet.serving_request(sources.now()) for kubelet in asking[start : start + _BATCH]]
        for evaluation in await evaluate_all(requests, policy, sources):
            if client is None:
                decision, checks = as_far_as_files_tell(evaluation.decision)
                evaluation = replace(evaluation, decision=decision)
                unchecked.update(checks)
            judged.append(_result(evaluation))
    judged.sort(key=lambda pair: pair[0].name)

    problems = await _problems(snapshot, unchecked)
    built_in = await built_in_approver(client) if client else BuiltInApprover.UNKNOWN
    left_open = exposure(policy, [kubelet.node for kubelet in kubelets], built_in)
    return Preflight([result for result, _ in judged], _causes(judged), problems, left_open)


def _result(evaluation: Evaluation) -> tuple[NodeResult, Advice]:
    request, decision = evaluation.request, evaluation.decision
    result = NodeResult(request.node_name, decision.verdict, decision.reason, decision.message)
    if decision.verdict is Verdict.APPROVE:
        return result, Advice(())
    fixes = advise(evaluation).fixes
    # There is no CSR yet, so none to approve or deny by hand.
    return result, Advice(tuple(fix for fix in fixes if not any(request.name in line for line in fix.commands)))


def _causes(judged: list[tuple[NodeResult, Advice]]) -> list[Cause]:
    groups: dict[object, list[tuple[NodeResult, Advice]]] = defaultdict(list)
    for result, advice in judged:
        if result.verdict is not Verdict.APPROVE:
            groups[result.reason, advice.cause].append((result, advice))
    largest_first = sorted(groups.values(), key=len, reverse=True)
    return [Cause([result for result, _ in group], combine([advice for _, advice in group])) for group in largest_first]


async def _problems(snapshot: NodeSnapshot, unchecked: set[str]) -> list[Problem]:
    if snapshot.client is None:
        checks = listed(["Review", *sorted(unchecked)])
        message = f"files cannot settle these checks, so they are taken to pass: {checks}; run this against the cluster"
        return [Problem("NotChecked", message)]
    problems = []
    if warning := certificate_warning(snapshot.policy, snapshot.certificate):
        problems.append(Problem("ProxyCertificate", warning))
    try:
        if not await permissions.nodes_may_serve(snapshot.client, snapshot.policy):
            text = "nodes lack the role for the access review. The chart grants it; without the chart, run:"
            fix = Fix(text, commands=grant_commands(snapshot.policy.reviews.node_serving, NODES_GROUP))
            problems.append(Problem("NodesLackServingRole", str(fix)))
    except ApiError as error:
        problems.append(Problem("NotChecked", f"whether nodes have the role for the access review is unknown: {error}"))
    return problems
