"""`csr-approver explain`: why a CSR gets its verdict; live, from files, or from a log."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from csr_approver.cli import loop, output
from csr_approver.cli.explanation import explanation, print_explanation, print_summary
from csr_approver.cli.inputs import read_dump
from csr_approver.cli.output import Format
from csr_approver.cli.replay import run_replay
from csr_approver.cli.selection import Selection
from csr_approver.commands.advice import advise
from csr_approver.commands.cluster import connect, evaluate_all, get_request, kubelet_requests, live_sources
from csr_approver.commands.files import Dump
from csr_approver.core.decision import Verdict
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed, shown


def run(
    name: str | None, node: str | None, files: tuple[Path, ...], log: Path | None, output_format: Format, **flags: Any
) -> int:
    if name and node:
        raise click.UsageError("name a CSR or pass --node, but not both")
    if files and log:
        raise click.UsageError("pass one of -f and --replay")
    if not (name or node or files or log):
        raise click.UsageError("name a CSR, or pass --node NAME, -f FILE or --replay LOG")
    selection = Selection.of_command(flags, offline="-f" if files else "--replay" if log else "")
    if log:
        return run_replay(log, selection, name, node, output_format)

    dump = read_dump(files) if files else None
    explained = loop.run(_from_files(dump, selection, name, node) if dump else _live(selection, name, node))
    if output_format.is_data:
        output.data(explained[0] if len(explained) == 1 else _together(explained), output_format)
    elif dump and len(explained) > 1 and not node:
        print_summary(explained, _about_files(dump, explained), output_format)
    else:
        for index, one in enumerate(explained):
            if index:
                output.line("-" * 72)
            notes = _about_files(dump, [one]) if dump else []
            print_explanation(one, no_hint=bool(files or selection.is_fleet), notes=notes)
    return int(any(one["verdict"] is not Verdict.APPROVE for one in explained))


async def _live(selection: Selection, name: str | None, node: str | None) -> list[Json]:
    target = await selection.only_target()
    async with connect(target.credentials) as client:
        deployment = selection.deployment(target)
        requests = [await get_request(client, name)] if name else _newest(await kubelet_requests(client), node or "")
        sources = await live_sources(client, deployment)
        evaluations = await evaluate_all((request.as_if_pending() for request in requests), deployment.policy, sources)
    return [explanation(r, e, advise(e, r), deployment.source) for r, e in zip(requests, evaluations, strict=True)]


async def _from_files(dump: Dump, selection: Selection, name: str | None, node: str | None) -> list[Json]:
    if not dump.requests:
        raise ConfigError(
            "the files hold no CertificateSigningRequest; add the output of `kubectl get csr -o yaml`, or a PEM request"
        )
    if name and name not in dump.requests:
        raise ConfigError(f"the files hold no CSR named {shown(name)}, only: {listed(dump.requests)}")
    if name or node:
        requests = [dump.requests[name]] if name else _newest(dump.requests.values(), node or "")
    else:
        requests = _pending_or_all(list(dump.requests.values()))
        if decided := [r.name for r in dump.requests.values() if r.states and not requests[0].states]:
            output.warning(f"skipped {counted(len(decided), 'decided CSR')}: {listed(decided)}; name one to explain it")
    policy, source = selection.load_policy()
    explained = []
    for request in requests:
        evaluation, if_allowed = await dump.evaluate(request.as_if_pending(), policy)
        advice = dump.advise(request, evaluation, if_allowed)
        explained.append(explanation(request, evaluation, advice, source, if_allowed))
    return explained


def _pending_or_all(requests: list[Request]) -> list[Request]:
    return [request for request in requests if not request.states] or requests


def _newest(requests: Iterable[Request], node: str) -> list[Request]:
    """One for each signer, since a kubelet that waits asks for the same again every 15 minutes."""
    own = sorted((request for request in requests if request.concerns(node)), key=lambda request: request.created)
    if not own:
        raise ConfigError(
            f"there is no CSR for the node {shown(node)}, or from it. Kubernetes deletes one an hour after it is "
            "decided; `csr-approver certificates` shows what each node has"
        )
    return list({request.signer: request for request in _pending_or_all(own)}.values())


def _about_files(dump: Dump, explained: list[Json]) -> list[tuple[str, str]]:
    notes = [("Nodes", f"{len(dump.nodes)} in the files, taken to be all that there are" if dump.nodes else "none")]
    if any(one["name"] in dump.from_pem for one in explained):
        supposed = "the node itself if there are SANs, else a joining machine's bootstrap token"
        notes.append(("Supposed", f"PEM does not say who asks, or when. We suppose {supposed}, just now"))
    return notes


def _together(explained: list[Json]) -> Json:
    """Several CSRs still give a top-level verdict and reason: those of the first that is held, if one is."""
    first = min(explained, key=lambda one: one["verdict"] is not Verdict.HOLD)
    return {"verdict": first["verdict"], "reason": first["reason"], "items": explained}
