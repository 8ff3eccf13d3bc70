"""`csr-approver preflight`: which Nodes would get no serving certificate, and what the policy leaves open."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from csr_approver.cli import options
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.advice import Advice, Fix, advise, combine
from csr_approver.commands.files import as_far_as_files_tell
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.preflight import outlook
from csr_approver.commands.preflight.exposure import exposure
from csr_approver.commands.preflight.report import Cause, NodeResult, Preflight
from csr_approver.commands.problem import Problem
from csr_approver.commands.rehearsal import rehearse
from csr_approver.commands.results import inspect, print_results
from csr_approver.commands.selector import Selector, selector_option
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.errors import ConfigError
from csr_approver.facts.services import SERVICES
from csr_approver.kube.client import Json
from csr_approver.policy.chart_values import installation_in
from csr_approver.text import listed

_NO_IP = "NoIPAddress"
_NO_IP_MESSAGE = "the Node lists no IP, so its kubelet would file no request and have no serving certificate"
_NO_IP_ADVICE = Advice((Fix("Set the kubelet's --node-ip, or let the cloud controller give the Node its addresses."),))

Judged = list[tuple[NodeResult, Advice]]


@click.command(
    cls=Command,
    examples={
        "Judge the Nodes by a policy before you install it.": "--policy values.yaml",
        "List every Node in a file, with its verdict.": "-f nodes.yaml --policy values.yaml -o wide",
    },
)
@options.filename("Nodes, Services and Machines")
@selector_option
@options.inspection
def preflight(files: tuple[Path, ...], selector: Selector, output_format: Format, **flags: Any) -> int:
    """Judge the serving request that each Node's kubelet would file.

    It writes nothing. Run it before you install or upgrade. It exits 0 if every Node would be approved, the pods
    could be scheduled and the cluster is as the checks assume, else 1.
    """
    selection = Selection.of_command(flags, offline="-f" if files else "")
    results = inspect(selection, partial(_preflight, selector, _installation(selection, bool(files))), files)
    if selector.text and not any(isinstance(found, Problem) or found.nodes for found in results.clusters.values()):
        raise ConfigError(selector.none_found)
    return print_results(results, Preflight, output_format)


def _installation(selection: Selection, from_files: bool) -> Json | None:
    """What --policy says of the chart. None for a fleet, whose pods run in another cluster."""
    if selection.is_fleet and not from_files:
        return None
    selection.load_policy()  # A mistake in the file is named as every command names it.
    document = selection.policy_files.default()
    return installation_in(document.data(), document.source)


async def _preflight(selector: Selector, installation: Json | None, snapshot: Snapshot) -> Preflight:
    kubelets = [kubelet for kubelet in await snapshot.kubelets() if selector.matches(kubelet.node.labels)]
    judged, problems = await _judge(kubelets, snapshot)
    nodes = [result for result, _ in judged]
    checked = await outlook.check(snapshot, [node.name for node in nodes], installation)
    return Preflight(
        snapshot.problems + problems + checked.problems,
        checked.notes,
        nodes,
        _causes(judged),
        await exposure(snapshot),
        list(outlook.upgrade(snapshot)),
        snapshot.policy_used,
    )


async def _judge(kubelets: Sequence[Kubelet], snapshot: Snapshot) -> tuple[Judged, list[Problem]]:
    """By name. The problem says what files cannot settle."""
    judged = [
        (NodeResult(k.name, Verdict.IGNORE, _NO_IP, _NO_IP_MESSAGE), _NO_IP_ADVICE) for k in kubelets if not k.ips
    ]
    unchecked = set()
    async for evaluation in rehearse(snapshot, [kubelet for kubelet in kubelets if kubelet.ips]):
        if not snapshot.client:
            decision, checks = as_far_as_files_tell(evaluation.decision)
            evaluation = replace(evaluation, decision=decision)
            unchecked.update(checks)
        judged.append(_result(evaluation, snapshot.policy_place))
    judged.sort(key=lambda pair: pair[0].name)
    if snapshot.client:
        return judged, []
    if not await snapshot.list(SERVICES, bool):
        unchecked.add("Services")
    names = listed(["Review", *sorted(unchecked)])
    message = f"files cannot settle these checks, so they are taken to pass: {names}; run this against the cluster"
    return judged, [Problem("NotChecked", message)]


def _result(evaluation: Evaluation, place: tuple[str, ...]) -> tuple[NodeResult, Advice]:
    request, decision = evaluation.request, evaluation.decision
    result = NodeResult(request.node_name, decision.verdict, decision.reason, decision.message)
    if decision.verdict is Verdict.APPROVE:
        return result, Advice(())
    return result, Advice(tuple(fix for fix in advise(evaluation, place=place).fixes if not fix.needs_csr))


def _causes(judged: Judged) -> list[Cause]:
    groups: dict[object, Judged] = defaultdict(list)
    for result, advice in judged:
        if result.verdict is not Verdict.APPROVE:
            groups[result.reason, advice.cause].append((result, advice))
    largest_first = sorted(groups.values(), key=len, reverse=True)
    return [Cause([result for result, _ in group], combine([advice for _, advice in group])) for group in largest_first]
