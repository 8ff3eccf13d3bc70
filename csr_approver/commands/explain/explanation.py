"""One evaluation in full, with its advice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from csr_approver.commands.advice import Advice, Fix, advise
from csr_approver.commands.advice.table import REASONS
from csr_approver.commands.files import as_far_as_files_tell
from csr_approver.commands.results import node_of, verdict_json
from csr_approver.commands.snapshot import OVERDUE_SECONDS, REVIEWS_ALLOWED, Snapshot
from csr_approver.core.decision import Decision, Evaluation, Verdict
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.facts.other_approvers import look_back
from csr_approver.facts.source import Source
from csr_approver.kube.client import Json
from csr_approver.observe.audit import encode_facts
from csr_approver.tasks import in_parallel
from csr_approver.text import timestamp

_AT_ONCE = 32
_IF_STUCK = Fix(
    "The controller is down, or has another policy. Run `csr-approver status`, which says why and what to do."
)


@dataclass(frozen=True)
class Explanation:
    snapshot: Snapshot
    request: Request  # as it stands
    evaluation: Evaluation  # of that request as if it were pending: now, or for an approved one, at its approval
    nodes_in_files: int | None = None
    # Files cannot answer the access review. These are what would follow if it passed, and what stays unknown even so.
    if_allowed: Decision | None = None
    unknown_checks: Sequence[str] = ()

    @property
    def decision(self) -> Decision:
        return self.evaluation.decision

    @property
    def is_stuck(self) -> bool:
        """Whether the policy approves it, and a controller that is at work would have done so long ago."""
        is_waiting = self.decision.verdict is Verdict.APPROVE and not self.request.states
        return is_waiting and self.evaluation.now - self.request.created > OVERDUE_SECONDS

    @property
    def verdict(self) -> Json:
        """With its reason and message. A stuck CSR has the same ones as in `status`."""
        if self.is_stuck:
            stuck = {"reason": "NotApproved", "message": "the policy approves it, but nothing has acted on that"}
            return verdict_json(self.decision) | stuck
        return verdict_json(self.decision)

    @property
    def state(self) -> str:
        """As kubectl shows it."""
        issued = ["Issued"] if self.request.issued else []
        return ",".join([*self.request.states, *issued]) or "Pending"

    @property
    def conditions(self) -> list[Json]:
        return [{key: c.get(key) or "" for key in ("type", "reason", "message")} for c in self.request.conditions]

    @property
    def is_unfiled(self) -> bool:
        return bool(self.snapshot.files and self.request.name in self.snapshot.files.unfiled)

    @property
    def advice(self) -> Advice:
        """For files, it fits the verdict that would follow the review."""
        if self.is_stuck:
            return Advice((_IF_STUCK,))
        decision = self.if_allowed or self.decision
        if self.snapshot.files and (text := self._advice_about_the_files(decision)):
            return Advice((Fix(text),))
        request = self.evaluation.request
        if self.is_unfiled:
            request = replace(request, name="")  # It is in no cluster, so no command can name it.
        evaluation = replace(self.evaluation, request=request, decision=decision)
        return advise(evaluation, self.request, self.snapshot.policy_place)

    def _advice_about_the_files(self, decision: Decision) -> str:
        """Empty unless the next step is to supply what the files lack."""
        if self.request.approval:
            return ""
        if decision.verdict is Verdict.APPROVE and not self.request.states:
            when = "Once it is filed, run" if self.is_unfiled else "Run"
            return f"{when} `explain` against the cluster, which can settle what is unknown here."
        return REASONS[decision.reason].advice_for_files

    def to_json(self) -> Json:
        request, decision, advice = self.request, self.decision, self.advice
        if_allowed = None
        if self.if_allowed:
            if_allowed = verdict_json(self.if_allowed) | {"unknownChecks": self.unknown_checks}
        return {
            "name": request.name,
            "node": node_of(request),
            **self.verdict,
            "advice": str(advice),
            "fixes": advice.to_json(),
            "ifAllowed": if_allowed,
            "recognizer": decision.recognizer,
            "state": self.state,
            "conditions": self.conditions,
            "policy": self.snapshot.policy_used._asdict(),
            "request": _request_json(request),
            "recognizers": [
                {"name": match.recognizer, "enabled": match.enabled, "mismatch": match.mismatch}
                for match in decision.matches
            ],
            "findings": [finding.to_json() for finding in decision.findings],
            "facts": encode_facts(self.evaluation.facts),
            "ruleInput": decision.rule_input,
        }


async def explain_all(snapshot: Snapshot, requests: Sequence[Request]) -> list[Explanation]:
    evaluations = await in_parallel(partial(_evaluate, snapshot), requests, _AT_ONCE)
    explained = [Explanation(snapshot, *pair) for pair in zip(requests, evaluations, strict=True)]
    return [await _from_files(one) for one in explained] if snapshot.files else explained


async def _evaluate(snapshot: Snapshot, request: Request, *replacing: Source) -> Evaluation:
    if request.approval:  # Judged now, every join that worked would be held, since its own Node has the name.
        return await look_back(request, snapshot.policy, (await snapshot.sources()).replacing(*replacing))
    (evaluation,) = await snapshot.evaluate([request.as_if_pending()], *replacing)
    return evaluation


async def _from_files(explained: Explanation) -> Explanation:
    """Files cannot answer the access review, which comes before the checks. So judge again, as if it had passed."""
    snapshot, actual = explained.snapshot, explained.evaluation
    explained = replace(explained, nodes_in_files=len(await snapshot.nodes()))
    if actual.decision.reason is not Reason.REVIEW_UNANSWERED:
        return explained
    supposed = await _evaluate(snapshot, explained.request, REVIEWS_ALLOWED)
    # Show the real review, which is unknown, in place of the supposed one, which is the first finding.
    findings = (*actual.decision.findings, *supposed.decision.findings[1:])
    decision = replace(actual.decision, findings=findings, rule_input=supposed.decision.rule_input)
    evaluation = replace(actual, facts=supposed.facts | actual.facts, decision=decision)
    if_allowed, unknown_checks = as_far_as_files_tell(supposed.decision)
    return replace(explained, evaluation=evaluation, if_allowed=if_allowed, unknown_checks=unknown_checks)


def _request_json(request: Request) -> Json:
    x509, parsed = request.x509, None
    if isinstance(x509, Pkcs10):
        parsed = {
            "commonName": x509.common_name,
            "organization": x509.organization,
            "dnsNames": x509.dns_names,
            "ipAddresses": x509.ips,
            "key": x509.key,
        }
    return {
        "signerName": request.signer,
        "username": request.requester.username,
        "groups": request.requester.groups,
        "usages": request.usages,
        "expirationSeconds": request.expiration_seconds,
        "created": timestamp(request.created),
        "x509": parsed,
    }
