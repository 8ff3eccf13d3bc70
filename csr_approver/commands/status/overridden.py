"""Approvals by another approver that the policy would not have given.

Kubernetes removes a decided CSR after an hour, so that is how far back this sees.
"""

from collections import defaultdict
from collections.abc import AsyncIterator

from csr_approver.commands.advice import case_of
from csr_approver.commands.advice.hindsight import Hindsight
from csr_approver.commands.advice.table import REASONS
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Evaluation, Finding, Outcome
from csr_approver.core.facts import NodeNamed, Unknown
from csr_approver.core.node import Node
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.facts.dns import Dns
from csr_approver.facts.other_approvers import failures, look_back, may_override
from csr_approver.facts.source import Fixed, Sources
from csr_approver.tasks import in_parallel
from csr_approver.text import counted, listed, printable, shown

_AT_ONCE = 32
# kube-controller-manager gives the same reason as we do, so only its message tells its approvals.
_BY_THE_BUILT_IN_APPROVER = "Auto approving kubelet client certificate"
_IF_UNEXPLAINED = (
    "If nobody can explain the request, follow docs/guides/compromised-node.md, because Kubernetes cannot revoke the "
    "certificate."
)


async def overrides(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """One problem for each reason, and each kind of approver."""
    since = snapshot.target.policy_since if snapshot.target else 0
    if not (granted := [request for request in await snapshot.requests() if may_override(request, since)]):
        return
    sources = (await snapshot.sources()).replacing(Fixed(lambda _: Unknown("DNS may have changed"), Dns.questions))
    evaluations = await in_parallel(lambda request: look_back(request, snapshot.policy, sources), granted, _AT_ONCE)
    groups: dict[tuple[Reason, str], list[tuple[Request, Finding]]] = defaultdict(list)
    unchecked = []
    for request, evaluation in zip(granted, evaluations, strict=True):
        if certain := [finding for finding in failures(evaluation) if _failed_then_too(finding, evaluation, sources)]:
            groups[certain[0].reason, _what_to_do(request, certain)].append((request, certain[0]))
        elif unknown := _unknown_findings(evaluation):
            unchecked.append(unknown[0].message)
    for (_, what_to_do), group in groups.items():
        requests, last_finding = [request for request, _ in group], group[-1][1]
        yield Problem("Overridden", f"{_describe(requests, last_finding)}\n{what_to_do} {_IF_UNEXPLAINED}")
    if unchecked:
        approvals = counted(len(unchecked), "approval")
        yield Problem("NotChecked", f"{approvals} by others could not be checked: {unchecked[0]}")


def _unknown_findings(evaluation: Evaluation) -> list[Finding]:
    """DNS is not asked, on purpose. A rule's error is mostly about a label, which may have been there at the time."""
    unknown = [finding for finding in evaluation.decision.findings if finding.outcome is Outcome.UNKNOWN]
    return [finding for finding in unknown if finding.reason not in (Reason.DNS_UNANSWERED, Reason.RULE_ERROR)]


def _describe(requests: list[Request], finding: Finding) -> str:
    """`finding` is that of the last request."""
    last, nodes = requests[-1], sorted({request.node_name or request.requester.username for request in requests})
    approval = last.approval or {}
    return (
        f"another approver granted {counted(len(requests), 'CSR')} that this policy holds for {finding.reason} "
        f"({listed([request.name for request in requests], 3)}), for {counted(len(nodes), 'node')} "
        f"({listed(nodes, 4)}).\n"
        f"{shown(last.requester.username)} asked for {shown(last.name)}, which is Approved as "
        f"{shown(approval.get('reason', ''))}: {printable(approval.get('message', '')[:1024]) or 'no message'}\n"
        f"We would have said: {finding.message}"
    )


def _what_to_do(request: Request, failed: list[Finding]) -> str:
    approval = request.approval or {}
    if not approval.get("message", "").startswith(_BY_THE_BUILT_IN_APPROVER):
        return (
            "The policy has no effect on what another approver grants. Turn that one off; for "
            "kube-controller-manager's, set the chart's builtInApprover."
        )
    open_gate = (
        "That is kube-controller-manager's approver. The chart lets it approve joins while csr-approver has nowhere "
        "to run, so that a cluster can heal itself. If there was no such outage, set the chart's builtInApprover."
    )
    if any(finding.reason is Reason.NODE_IS_CONTROL_PLANE for finding in failed):
        return (
            f"{open_gate}\nThis is expected of a control-plane kubelet that bootstrapped again after an outage, but a "
            "stolen token looks the same. If the token and the time are that machine's, nothing is wrong, and this "
            "report ends when Kubernetes deletes the CSR, about an hour after its approval."
        )
    return open_gate


def _failed_then_too(finding: Finding, evaluation: Evaluation, sources: Sources) -> bool:
    is_certain = REASONS[finding.reason].certain_in_hindsight
    if isinstance(is_certain, bool):
        return is_certain

    def node_now(name: str) -> Node | None:
        question = NodeNamed(name)
        known = sources.of(question).cached(question, evaluation.request, evaluation.policy)
        return known.answer if known and isinstance(known.answer, Node) else None

    case = case_of(evaluation)
    assert case, "only a readable request reaches the checks"
    return is_certain(Hindsight(case, finding, evaluation.now, node_now))
