"""`csr-approver approve` and `deny`: a person's decision, recorded on the CSR."""

import sys
from typing import Any, NamedTuple

import click

from csr_approver.cli import loop, output
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection, describe_policy, identify_policy
from csr_approver.commands.by_hand import Preview, authenticated_user, preview
from csr_approver.commands.cluster import connect
from csr_approver.controller.approval import add_condition, new_condition, was_refused
from csr_approver.controller.target import Target
from csr_approver.core.decision import Verdict
from csr_approver.core.pkcs10 import Unreadable
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.kube.client import ApiError, Json
from csr_approver.kube.clock import ServerClock
from csr_approver.text import counted, shown

_PAST_TENSE = {Verdict.APPROVE: "approved", Verdict.DENY: "denied"}


class _Proposal(NamedTuple):
    """All that the person is shown. Nothing is read again between the question and the write."""

    target: Target
    server: str
    clock: ServerClock
    policy: Json
    verdict: Verdict
    message: str
    previews: list[Preview]

    @property
    def reason(self) -> str:
        return f"{_PAST_TENSE[self.verdict].title()}ByHand"


def run(verb: str, names: tuple[str, ...], reason: str, yes: bool, output_format: Format, **flags: Any) -> int:
    verdict, is_data = Verdict(verb), output_format.is_data
    if is_data and not yes:
        raise ConfigError(f"-o {output_format} asks no question, so it needs --yes")
    selection = Selection.of_command(flags)
    if selection.installed:
        selection.installed.check_namespace_is_trusted()

    async def propose() -> _Proposal:
        target = await selection.only_target()
        async with connect(target.credentials) as client:
            deployment = selection.deployment(target)
            message = f"{await authenticated_user(client)} {_PAST_TENSE[verdict]} it by hand: {reason}"
            previews = await preview(client, list(dict.fromkeys(names)), verdict, deployment)
        policy = identify_policy(deployment.policy, deployment.source)
        return _Proposal(target, client.server, client.clock, policy, verdict, message, previews)

    proposal = loop.run(propose())
    if not is_data:
        _print_proposal(proposal, selection.is_fleet)
    if not (yes or _confirm(proposal)):
        output.line("Nothing was written.")
        return 1
    errors = loop.run(_write(proposal, report=not is_data))
    if is_data:
        output.data(_to_json(proposal, errors), output_format)
    return int(any(errors))


def _confirm(proposal: _Proposal) -> bool:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise ConfigError("nothing was written, because there is no terminal to ask on; pass --yes to go ahead")
    return click.confirm(f"{proposal.verdict.title()} {counted(len(proposal.previews), 'CSR')}? It cannot be undone.")


async def _write(proposal: _Proposal, report: bool) -> list[str]:
    """For each CSR, what went wrong; empty if it was written."""
    errors = []
    async with connect(proposal.target.credentials) as client:
        for evaluation, _ in proposal.previews:
            condition = new_condition(proposal.verdict, proposal.reason, proposal.message, proposal.clock.now())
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


def _print_proposal(proposal: _Proposal, is_fleet: bool) -> None:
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
    rows = [
        ("Cluster", f"{proposal.target.name} ({proposal.server})" if is_fleet else proposal.server),
        ("Policy", describe_policy(proposal.policy, is_fleet)),
        ("To record", f"{proposal.reason}: {proposal.message}"),
    ]
    output.table(rows, gap=2)
    output.line()


def _to_json(proposal: _Proposal, errors: list[str]) -> Json:
    return {
        "cluster": proposal.target.name,
        "policy": proposal.policy,
        "condition": {"reason": proposal.reason, "message": proposal.message},
        "items": [
            {
                "name": evaluation.request.name,
                "node": evaluation.request.node_name,
                "verdict": evaluation.decision.verdict,
                "reason": evaluation.decision.reason,
                "message": evaluation.decision.message,
                "error": error or None,
            }
            for (evaluation, _), error in zip(proposal.previews, errors, strict=True)
        ],
    }
