"""Who decided a CSR, and whether another approver defeated the policy. The controller and `status` both ask here."""

from dataclasses import replace
from enum import Enum, auto
from typing import Any

from csr_approver.core.decide import decide
from csr_approver.core.decision import Decision, Evaluation, Finding, Outcome, Verdict
from csr_approver.core.facts import Answers, Facts, MachinesNamed, NodeNamed, Question, RivalJoins, Unknown
from csr_approver.core.node import Node
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.source import Sources

_BY_A_PERSON = ("ApprovedByHand", "DeniedByHand", "KubectlApprove", "KubectlDeny")
_OUR_REASONS = frozenset(Reason)


class Decider(Enum):
    US = auto()  # any replica of the controller
    PERSON = auto()  # with `csr-approver` or `kubectl certificate`
    ANOTHER_APPROVER = auto()


def decider(condition: dict[str, Any]) -> Decider:
    """Who wrote this Approved or Denied condition, by its own word. Only the API server's audit log has proof."""
    reason = condition.get("reason")
    if reason in _BY_A_PERSON:
        return Decider.PERSON
    if condition["type"] == "Denied":
        is_ours = reason in _OUR_REASONS
    else:  # kube-controller-manager gives the same reason.
        is_ours = reason == Reason.AUTO_APPROVED and condition.get("message", "").startswith("csr-approver ")
    return Decider.US if is_ours else Decider.ANOTHER_APPROVER


def may_override(request: Request, policy_since: float) -> bool:
    """Whether another approver granted it, under a policy that has been in force since that time."""
    approval = request.approval
    is_theirs = approval is not None and decider(approval) is Decider.ANOTHER_APPROVER
    return is_theirs and request.decided_at >= int(policy_since)  # Times are recorded to the second.


def failures(evaluation: Evaluation) -> list[Finding]:
    """What an approval of it defeats, with the verdict's own cause first. What is merely unknown does not count."""
    decision = evaluation.decision
    if decision.verdict not in (Verdict.HOLD, Verdict.DENY):
        return []
    failed = [finding for finding in decision.findings if finding.outcome is Outcome.FAIL]
    if decision.reason is not Reason.NOT_AUTHORIZED:  # One recognizer's review was refused, but the next one's passed.
        failed = [finding for finding in failed if finding.reason is not Reason.NOT_AUTHORIZED]
    return sorted(failed, key=lambda finding: finding.reason is not decision.reason)


async def look_back(decided: Request, policy: Policy, sources: Sources, wait: bool = True) -> Evaluation:
    """The verdict that was due when it was decided. `wait` is as for `evaluate`."""
    then = decided.decided_at
    consulted: Answers = {}

    def judge(request: Request, policy: Policy, facts: Facts, _now: float) -> Decision:
        nonlocal consulted
        past = _as_they_were(facts, request, policy, then)
        consulted = past.consulted
        return decide(request, policy, past, then)

    evaluation = await evaluate(decided.as_if_pending(), policy, sources, wait=wait, judge=judge)
    return replace(evaluation, facts=consulted, now=then)


def _as_they_were(facts: Facts, request: Request, policy: Policy, time: float) -> Facts:
    """Takes back what the approval itself has caused: a join's Node has registered, and its Machine has a nodeRef."""
    is_client = request.signer == CLIENT_SIGNER
    name = request.node_name

    def had_node() -> bool:
        return policy.watches_nodes and isinstance(past.ask(NodeNamed(name)), Node)

    def answer(question: Question[Any]) -> Any:
        found = facts.ask(question)
        if isinstance(found, Unknown):
            return found
        if isinstance(question, RivalJoins):
            return tuple(rival for rival in found if rival.approved is not None and rival.approved <= time)
        if isinstance(question, MachinesNamed):
            new_node = name if is_client and not had_node() else ""
            return tuple(machine.before(time, new_node) for machine in found)
        return found.before(time) if is_client and isinstance(found, Node) else found

    past = Facts(answer)
    return past
