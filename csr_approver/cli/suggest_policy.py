"""`csr-approver suggest-policy`: a commented policy, from a cluster's Nodes or from another approver's values."""

from pathlib import Path
from typing import Any

import click

from csr_approver.cli import node_commands, output
from csr_approver.cli.inputs import read_input
from csr_approver.cli.node_commands import ClusterResult
from csr_approver.cli.output import Format
from csr_approver.cli.policy_text import as_yaml
from csr_approver.cli.selection import Selection
from csr_approver.commands.nodes import NodeSnapshot
from csr_approver.commands.problem import Problem
from csr_approver.commands.suggest import postfinance, suggest
from csr_approver.commands.suggest.draft import Draft
from csr_approver.documents import MIB, load_mapping
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.text import counted


def run(files: tuple[Path, ...], values: Path | None, output_format: Format, **flags: Any) -> int:
    selection = Selection.of_command(flags, offline="--from-postfinance" if values else "-f" if files else "")
    if values:
        if files or selection.cluster or selection.policy:
            raise ConfigError("--from-postfinance reads only VALUES; leave out -f, --policy and --cluster")
        draft = _converted(values)
        if output_format.is_data:
            output.data(_to_json(draft), output_format)
        else:
            _print(draft)
        return 0
    clusters = node_commands.on_nodes(_suggest, selection, files)
    if output_format.is_data:
        each = [{"cluster": name} | _cluster_json(found) for name, found in clusters.items()]
        output.data({"clusters": each}, output_format)
    else:
        for name, found in clusters.items():
            if isinstance(found, Problem):
                output.error(f"{name}: {found.message}")
            else:
                if selection.is_fleet and not files:
                    output.line(f"--- # {name}")
                _print(found.result)
    return int(any(isinstance(found, Problem) for found in clusters.values()))


async def _suggest(snapshot: NodeSnapshot, _: object) -> Draft:
    return suggest(snapshot.kubelets, snapshot.policy, snapshot.certificate, snapshot.machines)


def _converted(values: Path) -> Draft:
    data, name = read_input(values, MIB)
    if not data.strip():  # What a failed `helm get values` leaves. Their defaults may be looser than the real values.
        raise ConfigError(f"{name} is empty; if the chart runs with its default values, write {{}} in it")
    return postfinance.convert(load_mapping(data, name), name)


def _print(draft: Draft) -> None:
    click.echo(as_yaml(draft))
    if marked := draft.to_review:  # The policy usually goes straight into a file.
        output.warning(f"read the {counted(len(marked), 'comment')} marked REVIEW before using this")


def _to_json(draft: Draft) -> Json:
    return {"policy": draft.to_json(), "review": draft.to_review}


def _cluster_json(found: ClusterResult[Draft] | Problem) -> Json:
    if isinstance(found, Problem):
        return {"policy": None, "review": [], "problems": [found.to_json()]}
    return _to_json(found.result) | {"problems": []}
