"""Approvals by another approver that the policy would not have given.

Kubernetes removes a decided CSR after an hour, so that is how far back this sees.
"""

import math
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Evaluation, Finding
from csr_approver.core.facts import HoldersOf, NodeNamed, Question, Unknown
from csr_approver.core.node import Holders, Node
from csr_approver.core.reasons import Reason
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.facts.dns import Dns
from csr_approver.facts.other_approvers import failures, look_back, may_override
from csr_approver.facts.source import Fixed, Sources
from csr_approver.tasks import in_parallel
from csr_approver.text import counted, listed, printable, shown

_AT_ONCE = 32

# Failures that were failures at the time too. The others rest on what may have changed since, such as a Node's
# addresses. For a join, `look_back` has already put the Node back as it was.
_CERTAIN_IN_HINDSIGHT = {
    Reason.UNREADABLE,
    Reason.UNRECOGNIZED,
    Reason.NOT_AUTHORIZED,
    Reason.NODE_BLOCKED,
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


async def overrides(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """One problem for each reason."""
    since = snapshot.target.policy_since if snapshot.target else 0
    if not (granted := [request for request in await snapshot.requests() if may_override(request, since)]):
        return
    sources = (await snapshot.sources()).replacing(Fixed(lambda _: Unknown("DNS may have changed"), Dns.questions))
    evaluations = await in_parallel(lambda request: look_back(request, snapshot.policy, sources), granted, _AT_ONCE)
    groups: dict[Reason, list[tuple[Request, Finding]]] = defaultdict(list)
    unknown = []
    for request, evaluation in zip(granted, evaluations, strict=True):
        if finding := next((f for f in failures(evaluation) if _failed_then_too(f, evaluation, sources)), None):
            groups[finding.reason].append((request, finding))
        elif evaluation.decision.reason in (Reason.NODES_UNKNOWN, Reason.REVIEW_UNANSWERED):
            unknown.append(evaluation.decision.message)
    for group in groups.values():
        yield Problem("Overridden", _describe([request for request, _ in group], group[-1][1]))
    if unknown:
        yield Problem("NotChecked", f"{counted(len(unknown), 'approval')} by others could not be checked: {unknown[0]}")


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
        f"We would have said: {finding.message}\n"
        "The policy has no effect on what another approver grants. Turn that one off; for kube-controller-manager's, "
        "set the chart's builtInApprover. If nobody can explain the request, follow docs/guides/compromised-node.md, "
        "because Kubernetes cannot revoke the certificate."
    )


def _failed_then_too(finding: Finding, evaluation: Evaluation, sources: Sources) -> bool:
    """The controller looks at once. We may look an hour later, when the cluster has changed."""
    request, then = evaluation.request, evaluation.now

    def node(name: str, time: float = then) -> Node | None:
        """As it was at that time."""
        question: Question[Any] = NodeNamed(name)
        known = sources.of(question).cached(question, request, evaluation.policy)
        return known.answer.before(time) if known and isinstance(known.answer, Node) else None

    match finding.reason:
        # A Node that is gone, or has come back, may have had the control-plane label, or another providerID.
        case Reason.API_SERVER_ADDRESS | Reason.FOREIGN_NAME:
            return node(request.node_name) is not None
        case Reason.ADDRESS_CONFLICT:  # An address that was freed may have gone to a node that started later.
            held = (a for q, a in evaluation.facts.items() if isinstance(q, HoldersOf) and isinstance(a, Holders))
            others = (node(name) for holders in held for name in holders.names if name != request.node_name)
            return any(other and other.live for other in others)
        case Reason.NO_MACHINE:  # It may have been deleted since, but Cluster API deletes the Node first.
            return node(request.node_name, math.inf) is not None
        case Reason.RULE_FAILED if rule := finding.rule:  # A Node's labels may have changed.
            return not rule.program.reads_node or (request.signer == CLIENT_SIGNER and not node(request.node_name))
    return finding.reason in _CERTAIN_IN_HINDSIGHT
