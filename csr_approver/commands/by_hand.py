"""`csr-approver approve` and `deny`: a person's decision, recorded on the CSR."""

import sys
from functools import partial
from typing import Any, NamedTuple

import click

from csr_approver.cli import loop, options, output, values
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.clusters import connect
from csr_approver.commands.results import inspect_one, verdict_json
from csr_approver.commands.snapshot import REVIEWS_ALLOWED, Snapshot
from csr_approver.controller.approval import add_condition, new_condition, was_refused
from csr_approver.core.decision import Evaluation, Finding, Outcome, Verdict, objection
from csr_approver.core.pkcs10 import Unreadable
from csr_approver.core.policy import Policy
from csr_approver.core.recognizers import as_if_from_its_node, why_not_by_hand
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.resources import Resource
from csr_approver.text import counted, shown

_WHO_AM_I = Resource("authentication.k8s.io", "selfsubjectreviews")
_PAST_TENSE = {Verdict.APPROVE: "approved", Verdict.DENY: "denied"}


def _command(verdict: Verdict, example_reason: str) -> click.Command:
    @click.command(
        verdict.value,
        cls=Command,
        help=(
            f"{verdict.title()} CSRs by hand, whatever the policy says.\n\n"
            "It shows each request and asks first. It exits 0 if every decision is written, else 1."
        ),
        examples={f"{verdict.title()} one CSR.": f"csr-8b2lp --reason '{example_reason}'"},
    )
    @click.argument("names", type=values.csr_name, metavar="NAME...", nargs=-1, required=True)
    @options.option(
        "--reason", type=values.reason, metavar="TEXT", required=True, help="Recorded on the CSR, with your name."
    )
    # A variable that was left in a shell would answer every later question.
    @options.option("--yes", is_flag=True, envvar=None, help="Do not ask. It is required off a terminal.")
    @options.inspection
    def decide(names: tuple[str, ...], reason: str, yes: bool, output_format: Format, **flags: Any) -> int:
        if output_format.is_data and not yes:
            raise ConfigError(f"-o {output_format} asks no question, so it needs --yes")
        selection = Selection.of_command(flags, approves=verdict is Verdict.APPROVE)
        proposal = inspect_one(selection, partial(_propose, verdict, names, reason))
        if not output_format.is_data:
            _print_proposal(proposal)
        if not (yes or _confirm(proposal)):
            output.line("Nothing was written.")
            return 1
        errors = loop.run(_write(proposal, report=not output_format.is_data))
        if output_format.is_data:
            output.data(_to_json(proposal, errors), output_format)
        return int(any(errors))

    return decide


approve = _command(Verdict.APPROVE, "worker-1 was reinstalled")
deny = _command(Verdict.DENY, "we have no such machine")


class _Proposal(NamedTuple):
    """All that the person is shown. Nothing is read again between the question and the write."""

    snapshot: Snapshot
    verdict: Verdict
    message: str
    previews: list[tuple[Evaluation, list[Finding]]]  # each with what else the policy has against it

    @property
    def reason(self) -> str:
        return f"{_PAST_TENSE[self.verdict].title()}ByHand"


async def _propose(verdict: Verdict, names: tuple[str, ...], reason: str, snapshot: Snapshot) -> _Proposal:
    """Raises ConfigError unless every one of the CSRs can be given this verdict."""
    message = f"{await _authenticated_user(snapshot.live)} {_PAST_TENSE[verdict]} it by hand: {reason}"
    requests = [await snapshot.request(name) for name in dict.fromkeys(names)]
    refusals = {request.name: _refusal(request, verdict, snapshot.policy) for request in requests}
    if any(refusals.values()):
        raise ConfigError("\n".join(f"cannot {verdict} {shown(name)}: {why}" for name, why in refusals.items() if why))
    actual = await snapshot.evaluate(requests)
    # The policy stops at a requester that may not ask. An approval by hand overrides the checks after that too.
    supposed = await snapshot.evaluate(map(as_if_from_its_node, requests), REVIEWS_ALLOWED)
    return _Proposal(
        snapshot, verdict, message, list(zip(actual, map(_other_objections, actual, supposed), strict=True))
    )


def _other_objections(actual: Evaluation, supposed: Evaluation) -> list[Finding]:
    against = [finding for finding in supposed.decision.findings if finding.outcome is not Outcome.PASS]
    if not (found := objection(actual.decision.findings)):
        return against
    _, cause = found
    # The two were judged a moment apart, so the same finding may have another time in it.
    return [finding for finding in against if (finding.check, finding.reason) != (cause.check, cause.reason)]


async def _authenticated_user(client: Client) -> str:
    """Who the API server takes us for."""
    try:
        answer = await client.request("create", _WHO_AM_I, body={})
    except ApiError as error:
        if error.status != 403:
            raise
        raise ConfigError(
            f"the API server does not say who you are ({error}), so the decision cannot name you. That needs "
            "the right to create selfsubjectreviews"
        ) from None
    with well_formed(_WHO_AM_I):
        return shown(answer["status"]["userInfo"]["username"])


def _refusal(request: Request, verdict: Verdict, policy: Policy) -> str:
    if request.signer not in (CLIENT_SIGNER, SERVING_SIGNER):
        return f"its signer is {shown(request.signer)}, not one of the two for kubelets; use `kubectl certificate`"
    if request.states:
        return f"it is already {' and '.join(request.states)}, and that cannot be changed"
    if verdict is Verdict.APPROVE and (why := why_not_by_hand(request, policy.blocked_nodes)):
        return f"{why}. `csr-approver explain` says what to do"
    return ""


def _confirm(proposal: _Proposal) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ConfigError("nothing was written, because there is no terminal to ask on; pass --yes to go ahead")
    return click.confirm(f"{proposal.verdict.title()} {counted(len(proposal.previews), 'CSR')}? It cannot be undone.")


async def _write(proposal: _Proposal, report: bool) -> list[str]:
    """For each CSR, what went wrong; empty if it was written."""
    errors = []
    async with connect(proposal.snapshot.live.credentials) as client:
        for evaluation, _ in proposal.previews:
            condition = new_condition(proposal.verdict, proposal.reason, proposal.message, proposal.snapshot.now())
            try:
                await add_condition(client, evaluation.request, condition)
                errors.append("")
            except ApiError as error:
                errors.append(_describe_failure(error, evaluation.request))
            if report:
                output.line(f"{shown(evaluation.request.name)}: {errors[-1] or _PAST_TENSE[proposal.verdict]}")
    return errors


def _describe_failure(error: ApiError, request: Request) -> str:
    if error.status in (404, 409):
        return "not written, because it was changed, replaced or deleted after it was shown; run the command again"
    if error.status == 403:
        needs = f"patch certificatesigningrequests/approval, and to approve for the signer {request.signer}"
        return f"not written ({error}); you need the rights to {needs}"
    if was_refused(error):
        return f"not written ({error})"
    return f"it may or may not have been written ({error}); `kubectl get csr` shows which"


def _allows(request: Request) -> str:
    x509 = request.x509
    if isinstance(x509, Unreadable):
        return f"unknown, because {x509.why}"
    if request.signer == CLIENT_SIGNER:
        return (
            f"its holder to act as {shown(x509.common_name)} in the group {shown(x509.organization)}, which "
            "includes reading the Secrets of that node's pods, and renewing this certificate"
        )
    return f"its holder to serve TLS, trusted by this cluster, as: {', '.join(map(shown, x509.addresses)) or 'nothing'}"


def _print_proposal(proposal: _Proposal) -> None:
    for evaluation, other_objections in proposal.previews:
        request, decision = evaluation.request, evaluation.decision
        seconds = request.expiration_seconds
        lifetime = f"at most {output.age(seconds)}" if seconds else "as long as the signer allows; by default, a year"
        rows = [
            ("CSR", f"{shown(request.name)}, filed {output.age(evaluation.now - request.created)} ago"),
            ("Requester", f"{shown(request.requester.username)} ({', '.join(map(shown, request.requester.groups))})"),
            ("Node", shown(request.node_name or "-")),
            ("Would allow", _allows(request)),
            ("Valid for", f"{lifetime}. Kubernetes cannot revoke a certificate"),
            ("Policy says", f"{decision.verdict}: {decision.reason}: {decision.message}"),
            *(("Also against", f"{finding.reason}: {finding.message}") for finding in other_objections),
        ]
        output.table(rows, gap=2)
        output.line()
    name, server = proposal.snapshot.name, proposal.snapshot.live.server
    rows = [
        ("Cluster", server if name == ONLY_CLUSTER else f"{name} ({server})"),
        ("Policy", str(proposal.snapshot.policy_used)),
        ("To record", f"{proposal.reason}: {proposal.message}"),
    ]
    output.table(rows, gap=2)
    output.line()


def _to_json(proposal: _Proposal, errors: list[str]) -> Json:
    return {
        "cluster": proposal.snapshot.name,
        "policy": proposal.snapshot.policy_used._asdict(),
        "condition": {"reason": proposal.reason, "message": proposal.message},
        "items": [
            {
                "name": evaluation.request.name,
                "node": evaluation.request.node_name,
                **verdict_json(evaluation.decision),
                "error": error or None,
            }
            for (evaluation, _), error in zip(proposal.previews, errors, strict=True)
        ],
    }
