"""`csr-approver status`: what is pending and why, and what is wrong with the set-up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from csr_approver.cli import loop, output
from csr_approver.cli.clusters import for_each_cluster
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection, describe_policy, identify_policy
from csr_approver.commands.problem import Problem
from csr_approver.commands.status import Status, cluster_status
from csr_approver.commands.status.health import release_problems
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.fleet.config import NoClustersError
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed, shown


def run(node: str | None, output_format: Format, **flags: Any) -> int:
    selection = Selection.of_command(flags)
    clusters, of_fleet = _diagnose(selection)
    if node:
        clusters = {name: _only_of(node, found) for name, found in clusters.items()}
    if output_format.is_data:
        each = [{"cluster": name} | _to_json(found) for name, found in clusters.items()]
        output.data({"clusters": each, "problems": [problem.to_json() for problem in of_fleet]}, output_format)
    else:
        if node:
            output.line(f"Only the CSRs for the node {shown(node)}, or from it, are listed and counted.")
        _print_table(clusters, selection.is_fleet, output_format is Format.WIDE)
        if selection.is_fleet:
            _print_fleet(clusters, of_fleet)
        else:
            _print_cluster(clusters[ONLY_CLUSTER])
    return int(bool(of_fleet) or any(map(_needs_attention, clusters.values())))


def _diagnose(selection: Selection) -> tuple[dict[str, Status | Problem], list[Problem]]:
    """Each cluster's status, and the problems of a fleet as a whole."""
    problems: list[Problem] = []
    if installed := selection.installed:
        installed.defaults_replace_invalid_policy = True
        for release, workload, _, policy_error in installed.installations:
            problems += release_problems(release, workload, policy_error)
    try:
        clusters = loop.run(for_each_cluster(selection, cluster_status))
    except NoClustersError as error:
        return {}, [*problems, Problem("NoClusters", f"the fleet has no cluster, so nothing is approved: {error}")]
    if not selection.is_fleet and isinstance(only := clusters[ONLY_CLUSTER], Status):
        return {ONLY_CLUSTER: only._replace(problems=problems + only.problems)}, []
    return clusters, problems


def _only_of(node: str, found: Status | Problem) -> Status | Problem:
    if isinstance(found, Problem):
        return found
    return found._replace(pending=[e for e in found.pending if e.request.concerns(node)])


def _pending(found: Status | Problem) -> list[Evaluation]:
    return found.pending if isinstance(found, Status) else []


def _problems(found: Status | Problem) -> list[Problem]:
    return found.problems if isinstance(found, Status) else [found]


def _needs_attention(found: Status | Problem) -> bool:
    return bool(_problems(found)) or any(e.decision.verdict is Verdict.HOLD for e in _pending(found))


def _summary(pending: list[Evaluation]) -> dict[str, int]:
    verdicts = Counter(evaluation.decision.verdict for evaluation in pending)
    return {verdict.value: verdicts[verdict] for verdict in Verdict}


def _addresses(evaluation: Evaluation) -> tuple[str, ...]:
    x509 = evaluation.request.x509
    return tuple(x509.addresses) if isinstance(x509, Pkcs10) else ()


def _policy(found: Status) -> Json:
    return identify_policy(found.deployment.policy, found.deployment.source)


def _to_json(found: Status | Problem) -> Json:
    return {
        "policy": _policy(found) if isinstance(found, Status) else None,
        "pending": [
            {
                "name": e.request.name,
                "node": e.request.node_name,
                "requester": e.request.requester.username,
                "addresses": _addresses(e),
                "recognizer": e.decision.recognizer,
                "ageSeconds": max(int(e.now - e.request.created), 0),
                "verdict": e.decision.verdict,
                "reason": e.decision.reason,
                "message": e.decision.message,
            }
            for e in _pending(found)
        ],
        "summary": _summary(_pending(found)),
        "problems": [problem.to_json() for problem in _problems(found)],
    }


def _print_fleet(clusters: Mapping[str, Status | Problem], problems: list[Problem]) -> None:
    for name, found in clusters.items():
        _print_cluster(found, prefix=f"{name}: ")
    if clusters:
        output.line()
    for problem in problems:
        output.problem(problem.message)
    troubled = [name for name, found in clusters.items() if _needs_attention(found)]
    which = f"{len(troubled)} with a problem or a held CSR ({listed(troubled)})" if troubled else "none with a problem"
    pending = [evaluation for found in clusters.values() for evaluation in _pending(found)]
    output.line(f"Total: {counted(len(clusters), 'cluster')}, {which}; {_count(pending)}")


def _print_cluster(found: Status | Problem, prefix: str = "") -> None:
    if isinstance(found, Status):
        no_hint = bool(prefix) or not found.deployment.has_this_policy
        output.line(prefix + _count(found.pending))
        output.line(f"{prefix}Policy: {describe_policy(_policy(found), no_hint)}")
    for problem in _problems(found):
        output.problem(problem.message, prefix)
    if not _problems(found):
        held = " But a CSR is held: `csr-approver explain NAME` says what to do." if _needs_attention(found) else ""
        output.line(f"{prefix}No problem found in the set-up.{held}")


def _count(pending: list[Evaluation]) -> str:
    verdicts = ", ".join(f"{number} {verdict}" for verdict, number in _summary(pending).items() if number)
    return f"{counted(len(pending), 'pending CSR')}: {verdicts}" if pending else "0 pending CSRs"


def _print_table(clusters: Mapping[str, Status | Problem], is_fleet: bool, is_wide: bool) -> None:
    header = [
        "CLUSTER",
        "NAME",
        "NODE",
        "RECOGNIZER",
        "AGE",
        "VERDICT",
        "REASON",
        "COUNT",
        "REQUESTER",
        "SANS",
        "DETAIL",
    ]
    if rows := [[name, *row] for name, found in clusters.items() for row in _rows(_pending(found))]:
        output.columns(header, rows, {"CLUSTER": is_fleet, "REQUESTER": is_wide, "SANS": is_wide})
        output.line()


def _rows(pending: list[Evaluation]) -> Iterator[list[str]]:
    """A waiting kubelet asks again every 15 minutes. Its row has the newest CSR's name and the oldest one's age."""
    groups: dict[object, list[Evaluation]] = defaultdict(list)
    for e in pending:
        request, decision = e.request, e.decision
        asks_for = request.node_name or request.uid, request.signer, _addresses(e)
        groups[request.requester.username, asks_for, decision.verdict, decision.reason].append(e)
    for group in groups.values():
        oldest, request, decision = group[0], group[-1].request, group[-1].decision
        detail = decision.message
        if decision.verdict is Verdict.APPROVE:
            detail = listed(_addresses(oldest)) if _addresses(oldest) else f"for {shown(request.requester.username)}"
        names = [shown(request.name), shown(request.node_name or "-"), decision.recognizer or "-"]
        age = output.age(oldest.now - oldest.request.created)
        wide = shown(request.requester.username), listed(_addresses(oldest))
        yield [*names, age, decision.verdict, decision.reason, str(len(group)), *wide, detail]
