"""`csr-approver certificates`: which nodes will break, and when."""

import sys
from functools import partial
from itertools import groupby
from typing import Any

from csr_approver.cli import loop, output
from csr_approver.cli.clusters import for_each_cluster
from csr_approver.cli.output import Format
from csr_approver.cli.progress import progress_bar
from csr_approver.cli.selection import Selection, describe_policy, identify_policy
from csr_approver.commands import certificates as diagnosis
from csr_approver.commands.certificates import ADVICE, Certificates, NodeCertificates
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.problem import Problem
from csr_approver.kube.client import Client, Json
from csr_approver.text import counted, listed, shown, timestamp

_HEADER = ("NODE", "STATE", "ASKS", "REACHABLE", "CLIENT EXPIRES", "SERVING EXPIRES", "LATEST CSR", "DETAIL")
_YES_NO = {True: "yes", False: "no", None: "-"}
# On a terminal, a cluster with more Nodes than the first shows only the second for each state.
_MOST_ROWS, _ROWS_OF_A_STATE = 50, 10


def run(nodes: tuple[str, ...], output_format: Format, **flags: Any) -> int:
    selection, names = Selection.of_command(flags), set(nodes)

    async def work(client: Client, deployment: Deployment) -> tuple[Json, Certificates]:
        progress = partial(show, "Asking kubelets", client.server)
        found = await diagnosis.certificates(client, deployment, names, progress)
        return identify_policy(deployment.policy, deployment.source), found

    with progress_bar() as show:
        results = loop.run(for_each_cluster(selection, work))
    clusters = {
        name: (None, Certificates([], [result], 0)) if isinstance(result, Problem) else result
        for name, result in results.items()
    }
    if all(policy for policy, _ in clusters.values()):  # A Node may be in the cluster that did not answer.
        diagnosis.check_all_found(names, [found for _, found in clusters.values()])

    if output_format.is_data:
        output.data({"clusters": [_to_json(name, *result) for name, result in clusters.items()]}, output_format)
    else:
        for name, (policy, found) in clusters.items():
            if selection.is_fleet and (found.nodes or found.problems):
                output.heading(f"Cluster {name}")
            if policy and found.nodes:
                _print_rows(found, output_format is Format.WIDE, may_shorten=sys.stdout.isatty() and not names)
                _print_summary(found.nodes)
                output.line(f"Policy: {describe_policy(policy, selection.is_fleet)}")
            for problem in found.problems:
                output.problem(problem.message)
    return int(not all(found.is_well for _, found in clusters.values()))


def _by_state(nodes: list[NodeCertificates]) -> dict[str, list[NodeCertificates]]:
    return {state: list(group) for state, group in groupby(nodes, lambda node: node.state)}


def _print_rows(found: Certificates, is_wide: bool, may_shorten: bool) -> None:
    def expiry(time: float | None) -> str:
        if time is None:
            return "-"
        left = f"in {output.age(time - found.now)}" if time > found.now else f"{output.age(found.now - time)} ago"
        return f"{timestamp(time)[:10]} ({left})"

    def row(node: NodeCertificates) -> tuple[str, ...]:
        csr = f"{shown(node.csr.request.name)}: {node.csr.outcome}" if node.csr else "-"
        answers = _YES_NO[node.asks_for_serving], _YES_NO[node.is_reachable]
        expires = expiry(node.client_expires), expiry(node.serving_expires)
        return node.name, node.state, *answers, *expires, csr, node.message

    most = _ROWS_OF_A_STATE if may_shorten and not is_wide and len(found.nodes) > _MOST_ROWS else None
    nodes = [node for group in _by_state(found.nodes).values() for node in group[:most]]
    output.columns(_HEADER, map(row, nodes), {"DETAIL": is_wide})
    if left_out := len(found.nodes) - len(nodes):
        output.line(f"... and {left_out} more. To see every row, pass -o wide.")


def _print_summary(nodes: list[NodeCertificates]) -> None:
    groups = _by_state(nodes)
    for state, group in groups.items():
        if ADVICE[state]:
            output.heading(f"{state}: {counted(len(group), 'Node')} ({listed([node.name for node in group], 4)})")
            output.line(f"  {group[0].name}: {group[0].message}")
            output.line(f"  {ADVICE[state]}")
    output.line()
    output.line(f"{counted(len(nodes), 'Node')}: {', '.join(f'{len(g)} {state}' for state, g in groups.items())}")


def _to_json(cluster: str, policy: Json | None, found: Certificates) -> Json:
    return {
        "cluster": cluster,
        "policy": policy,
        "nodes": [_node_to_json(node) for node in found.nodes],
        "problems": [problem.to_json() for problem in found.problems],
    }


def _node_to_json(node: NodeCertificates) -> Json:
    csr = node.csr
    return {
        "name": node.name,
        "state": node.state,
        "message": node.message,
        "asksForServing": node.asks_for_serving,
        "reachable": node.is_reachable,
        "clientExpires": timestamp(node.client_expires) if node.client_expires else None,
        "servingExpires": timestamp(node.serving_expires) if node.serving_expires else None,
        "latestCSR": csr
        and {
            "name": csr.request.name,
            "signerName": csr.request.signer,
            "state": csr.state,
            "reason": csr.decision and csr.decision.reason,
        },
    }
