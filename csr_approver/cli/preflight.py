"""`csr-approver preflight`: which Nodes would get no serving certificate, and what the policy leaves open."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from csr_approver.cli import node_commands, output
from csr_approver.cli.node_commands import ClusterResult
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection, describe_policy
from csr_approver.commands import preflight as diagnosis
from csr_approver.commands.advice import Fix
from csr_approver.commands.preflight import Cause, Preflight
from csr_approver.commands.problem import Problem
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed

_MOST_LINES_OF_A_FIX = 12


def run(files: tuple[Path, ...], output_format: Format, **flags: Any) -> int:
    selection = Selection.of_command(flags, offline="-f" if files else "")
    clusters = node_commands.on_nodes(diagnosis.preflight, selection, files)
    is_fleet = selection.is_fleet and not files
    if output_format.is_data:
        output.data(
            {"clusters": [{"cluster": name} | _to_json(cluster) for name, cluster in clusters.items()]}, output_format
        )
    else:
        for name, cluster in clusters.items():
            if is_fleet:
                output.heading(f"Cluster {name}")
            if isinstance(cluster, Problem):
                output.problem(cluster.message)
                continue
            if output_format is Format.WIDE:
                output.table([("NODE", "VERDICT", "REASON", "DETAIL"), *cluster.result.nodes])
                output.line()
            _print(cluster.result, describe_policy(cluster.policy, is_fleet or bool(files)))
    return int(any(isinstance(c, Problem) or c.result.causes for c in clusters.values()))


def _to_json(cluster: ClusterResult[Preflight] | Problem) -> Json:
    if isinstance(cluster, Problem):
        return {"policy": None, "nodes": [], "problems": [cluster.to_json()], "causes": [], "leftOpen": None}
    found = cluster.result
    return {
        "policy": cluster.policy,
        "nodes": [node._asdict() for node in found.nodes],
        "problems": [problem.to_json() for problem in found.problems],
        "causes": [
            {"reason": nodes[0].reason, "nodes": [node.name for node in nodes], "fixes": advice.to_json()}
            for nodes, advice in found.causes
        ],
        "leftOpen": {
            "compromisedNode": found.exposure.compromised_node,
            "bootstrapToken": found.exposure.bootstrap_token,
        },
    }


def _print(found: Preflight, policy: str) -> None:
    verdicts = Counter(node.verdict for node in found.nodes).most_common()
    output.line(f"{counted(len(found.nodes), 'Node')}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts)}")
    output.line(f"Policy: {policy}")
    for cause in found.causes:
        _print_cause(cause)
    if found.causes:
        output.line()
        output.line("Each Node is under its first cause only. If nobody gave it an address, treat it as compromised.")
    if found.problems:
        output.line()
    for problem in found.problems:
        output.problem(problem.message)
    for who, gains in zip(("A compromised node", "A bootstrap token"), found.exposure, strict=True):
        output.heading(f"{who} could still get")
        for gain in gains:
            output.line(f"  - {gain}")


def _print_cause(cause: Cause) -> None:
    first, names = cause.nodes[0], [node.name for node in cause.nodes]
    output.heading(f"{first.reason}: {counted(len(names), 'Node')} ({listed(names, 4)})")
    output.line(f"  {first.name}: {first.message}")
    for fix in cause.advice.fixes:
        text, *details = _lines(fix)
        output.line(f"  - {text}")
        for line in details:
            output.line(f"  {line}")


def _lines(fix: Fix) -> list[str]:
    """Part of a list must not be pasted in as if it were the whole, so a long one is left out."""
    lines = str(fix).splitlines()
    if len(lines) <= _MOST_LINES_OF_A_FIX:
        return lines
    note = "    # Too long to show: see -o json, or let `csr-approver suggest-policy` write a shorter policy."
    return [*str(replace(fix, policy={})).splitlines(), note]
