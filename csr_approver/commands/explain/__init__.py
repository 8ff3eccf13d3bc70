"""`csr-approver explain`: why a CSR gets its verdict; live, from files, or from a log."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from csr_approver.cli import options, output, values
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.explain.explanation import Explanation, explain_all
from csr_approver.commands.explain.text import print_explanations, print_summary
from csr_approver.commands.replay import run_replay
from csr_approver.commands.results import inspect_one
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Verdict
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.kube.answers import UnreadableError
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed, shown


@click.command(
    cls=Command,
    examples={
        "Explain one CSR.": "csr/csr-8b2lp",
        "Find out why a node has no certificate.": "--node worker-1",
        "Judge a PEM request, with what `kubectl get nodes -o yaml` printed.": "-f kubelet.csr -f nodes.yaml",
        "List the logged decisions that a new policy would change.": "--replay approver.log --policy new.yaml",
    },
)
@click.argument("name", type=values.csr_name, required=False)
@options.option("--node", type=values.node_name, metavar="NAME", help="Explain this node's newest CSRs.")
@options.filename("CSRs, PEM requests, Nodes, Services, EndpointSlices and Machines")
@options.file_option("--replay", "log", metavar="LOG", help="Judge a log's decisions again. Exits 0 if none changes.")
@options.inspection
def explain(
    name: str | None, node: str | None, files: tuple[Path, ...], log: Path | None, output_format: Format, **flags: Any
) -> int:
    """Show why a CSR gets its verdict, and what to do about it.

    It writes nothing. It exits 0 for approve, else 1.
    """
    if name and node:
        raise click.UsageError("name a CSR or pass --node, but not both")
    if files and log:
        raise click.UsageError("pass one of -f and --replay")
    if not (name or node or files or log):
        raise click.UsageError("name a CSR, or pass --node NAME, -f FILE or --replay LOG")
    selection = Selection.of_command(flags, offline="-f" if files else "--replay" if log else "")
    if log:
        return run_replay(log, selection, name, node, output_format)

    explained = inspect_one(selection, partial(_explain, name, node), files)
    if isinstance(explained, UnreadableError):
        _print_unreadable(explained, name, output_format)
        return 1
    for problem in explained[0].snapshot.problems:
        output.warning(problem.message)
    if output_format.is_data:
        output.data(_to_json(explained), output_format)
    elif len(explained) > 1 and not node:
        print_summary(explained, output_format is Format.WIDE)
    else:
        print_explanations(explained)
    return int(any(one.decision.verdict is not Verdict.APPROVE for one in explained))


async def _explain(name: str | None, node: str | None, snapshot: Snapshot) -> list[Explanation] | UnreadableError:
    if snapshot.files and not await snapshot.requests():
        await snapshot.sources()  # A mistake in another object says more.
        raise ConfigError(
            "the files hold no CertificateSigningRequest; add the output of `kubectl get csr -o yaml`, or a PEM request"
        )
    if name:
        try:
            return await explain_all(snapshot, [await snapshot.request(name)])
        except UnreadableError as error:
            return error
    requests = await snapshot.requests()
    if node:
        return await explain_all(snapshot, _newest(requests, node))
    pending = [request for request in requests if not request.states]
    decided = [request.name for request in requests if request.states]
    if pending and decided:
        output.warning(f"skipped {counted(len(decided), 'decided CSR')}: {listed(decided)}; name one to explain it")
    return await explain_all(snapshot, pending or requests)


def _newest(requests: Sequence[Request], node: str) -> list[Request]:
    """The newest for each signer, and each other requester's newest if that is still pending. The oldest first.

    A kubelet that waits asks for the same again every 15 minutes, so its older requests say nothing new.
    """
    if not (own := [request for request in requests if request.concerns(node)]):
        raise ConfigError(
            f"there is no CSR for the node {shown(node)}, or from it. Kubernetes deletes one an hour after it is "
            "decided; `csr-approver certificates` shows what each node has"
        )
    # Times are in whole seconds. Of two from one second, the pending one counts as the newer.
    own.sort(key=lambda request: (request.created, not request.states))
    of_signers = {request.signer: request for request in own}
    of_requesters = {(request.signer, request.requester.username): request for request in own}
    newest = [request for request in of_requesters.values() if not request.states or request in of_signers.values()]
    return sorted(newest, key=lambda request: request.created)


def _print_unreadable(error: UnreadableError, name: str | None, output_format: Format) -> None:
    advice = "It affects no other request. Find out who wrote it, and delete it with `kubectl delete csr`."
    verdict, reason = Verdict.HOLD, Reason.UNREADABLE
    if output_format.is_data:
        found = {"name": name, "verdict": verdict, "reason": reason, "message": str(error), "advice": advice}
        output.data(found, output_format)
    else:
        output.table([("Verdict", verdict), ("Reason", f"{reason}: {error}"), ("What to do", advice)], gap=2)


def _to_json(explained: list[Explanation]) -> Json:
    """Several CSRs still give a top-level verdict and reason: those of the first that is held, or else stuck."""
    if len(explained) == 1:
        return explained[0].to_json()
    first = min(explained, key=lambda one: (one.decision.verdict is not Verdict.HOLD, not one.is_stuck)).verdict
    return {"verdict": first["verdict"], "reason": first["reason"], "items": [one.to_json() for one in explained]}
