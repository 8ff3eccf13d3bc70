"""`csr-approver certificates`: which nodes will break, and when."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

import click

from csr_approver.cli import options, values
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.certificates.node_proxy import ask_kubelets, may_ask_kubelets
from csr_approver.commands.certificates.report import Certificates
from csr_approver.commands.certificates.states import Csr, assess
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import inspect, print_results
from csr_approver.commands.selector import Selector, selector_option
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.certificate import Certificate, parse_certificate
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.kube.resources import CSRS
from csr_approver.text import listed

_NOT_ASKED = Problem(
    "KubeletsNotAsked",
    "you may not get nodes/proxy, so this shows only what the CSRs tell, and issued ones are deleted after an hour. "
    "Whether each kubelet can be reached, and most expiry dates, are missing. That right also runs commands in every "
    "pod, so ask an administrator to run this, and do not grant it to the controller",
)


@click.command(
    cls=Command,
    examples={"Check two Nodes.": "worker-1 worker-2", "Check all but the Nodes with a label.": "-l '!retired'"},
)
@click.argument("names", type=values.node_name, metavar="[NODE]...", nargs=-1)
@selector_option
@options.option(
    "--expiring-within",
    type=values.duration,
    metavar="TIME",
    default="14d",
    show_default=True,
    help="When a certificate of unknown lifetime is expiring. Any other is, in the last tenth of its lifetime.",
)
@options.inspection
def certificates(
    names: tuple[str, ...], selector: Selector, expiring_within: float, output_format: Format, **flags: Any
) -> int:
    """Show each kubelet's certificates, and when they expire.

    It writes nothing. It exits 0 if all are well, else 1.
    """
    if names and selector.text:
        raise ConfigError("-l cannot go with Node names")
    results = inspect(Selection.of_command(flags), partial(_certificates, set(names), selector, expiring_within))
    answered = [cluster for cluster in results.clusters.values() if isinstance(cluster, Certificates)]
    if len(answered) == len(results.clusters):  # Else a Node may be in a cluster that did not answer.
        found = {node.name for cluster in answered for node in cluster.nodes}
        if missing := sorted(set(names) - found):
            raise ConfigError(f"there is no Node named {listed(missing)}; `kubectl get nodes` lists them")
        if selector.text and not found:
            raise ConfigError(selector.none_found)
    return print_results(results, Certificates, output_format)


async def _certificates(
    names: set[str], selector: Selector, expiring_within: float, snapshot: Snapshot
) -> Certificates:
    nodes = {
        kubelet.name: kubelet.node
        for kubelet in await snapshot.kubelets()
        if (not names or kubelet.name in names) and selector.matches(kubelet.node.labels)
    }
    may_ask = await may_ask_kubelets(snapshot.live)
    answers = await ask_kubelets(snapshot.live, nodes, partial(snapshot.progress, "Asking kubelets")) if may_ask else {}
    csrs, now = await _csrs_by_node(snapshot, nodes), snapshot.now()
    rows = [
        assess(node, answers.get(name), csrs[name], snapshot.policy, now, expiring_within)
        for name, node in nodes.items()
    ]
    rows.sort(key=lambda row: row.urgency)
    problems = snapshot.problems + ([] if may_ask else [_NOT_ASKED])
    return Certificates(problems, rows, now, snapshot.policy_used)


async def _csrs_by_node(snapshot: Snapshot, nodes: Collection[str]) -> dict[str, list[Csr]]:
    """For each Node and signer, the latest that was issued, and the latest that was not; the oldest first.

    The node's own are kept apart from those that others filed for it, so that nobody else can hide them.
    """
    latest: dict[tuple[str, str, bool, bool], Csr] = {}

    def keep(item: Json) -> None:
        if item["spec"]["signerName"] not in (CLIENT_SIGNER, SERVING_SIGNER):
            return
        request = Request.from_json(item)
        kind = request.requesting_node or request.node_name, request.signer, request.requester.is_node, request.issued
        if kind[0] in nodes and (kind not in latest or latest[kind].request.created <= request.created):
            issued = parse_certificate(item["status"]["certificate"]) if request.issued else None
            latest[kind] = Csr(request, issued if isinstance(issued, Certificate) else None)

    await snapshot.list(CSRS, keep)
    evaluations = await snapshot.evaluate([csr.request for csr in latest.values() if not csr.request.states])
    decisions = {evaluation.request.uid: evaluation.decision for evaluation in evaluations}
    by_node = defaultdict(list)
    for (node, *_), csr in sorted(latest.items(), key=lambda item: (item[1].request.created, item[1].request.issued)):
        by_node[node].append(csr._replace(decision=decisions.get(csr.request.uid)))
    return by_node
