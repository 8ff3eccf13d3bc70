"""`csr-approver suggest-policy`: a commented policy, from a cluster's Nodes or from another approver's values."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import click

from csr_approver.cli import options, output
from csr_approver.cli.help import Command
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.files import read_input
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import Result, Results, inspect, print_results
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.suggest import postfinance
from csr_approver.commands.suggest.draft import Draft
from csr_approver.commands.suggest.learn import learn
from csr_approver.documents import MIB
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed

_VALUES = "values"


@dataclass
class Suggestion(Result):
    UNAVAILABLE: ClassVar[Json] = {"review": []}

    problems: list[Problem]
    draft: Draft
    as_values: bool

    def to_json(self) -> Json:
        return {"policy": self.draft.to_json(), "review": self.draft.to_review}

    def print(self, is_wide: bool = False) -> None:
        click.echo(self.draft.to_yaml(self.as_values))
        if marked := self.draft.to_review:  # The policy usually goes straight into a file.
            output.warning(f"read the {counted(len(marked), 'comment')} marked REVIEW before using this")

    @classmethod
    def print_fleet(cls, results: Results[Any], is_wide: bool) -> None:
        for name, result in results.clusters.items():
            if isinstance(result, Problem):
                output.error(f"{name}: {result.message}")
            else:
                output.line(f"--- # {name}")
                result.print()


@click.command(
    cls=Command,
    examples={
        "Write the chart's values, with a first policy.": "-o values > values.yaml",
        "Convert another approver's Helm values.": "--from-postfinance helmrelease.yaml -o values",
    },
)
@options.filename("Nodes, Services and Machines")
@options.file_option(
    "--from-postfinance",
    "theirs",
    metavar="VALUES",
    help="Convert postfinance/kubelet-csr-approver's values, Deployment, HelmRelease or Application; - is stdin.",
)
@options.inspection_with(
    options.option(
        "-o",
        "--output",
        "form",
        type=click.Choice([*(one.value for one in Format), _VALUES], case_sensitive=False),
        default="text",
        metavar="FORMAT",
        help="text is a policy file, and values is a values file for the chart. json and yaml are reports.",
    )
)
def suggest_policy(files: tuple[Path, ...], theirs: Path | None, form: str, **flags: Any) -> int:
    """Print a commented policy that fits the cluster's Nodes.

    It writes nothing. The other keys of the installed policy, or of --policy, are kept.
    """
    selection = Selection.of_command(flags, offline="--from-postfinance" if theirs else "-f" if files else "")
    as_values = form == _VALUES
    output_format = Format.TEXT if as_values else Format(form)
    if not theirs:
        results = inspect(selection, partial(_suggest, as_values), files)
        if as_values and len(results.clusters) > 1:
            raise ConfigError(f"a values file holds one policy; pass --cluster with one of: {listed(results.clusters)}")
        return print_results(results, Suggestion, output_format)
    if files or selection.cluster or selection.policy:
        raise ConfigError("--from-postfinance reads only VALUES; leave out -f, --policy and --cluster")
    suggestion = Suggestion([], postfinance.convert(*read_input(theirs, MIB)), as_values)
    if output_format.is_data:
        output.data(suggestion.to_json(), output_format)
    else:
        suggestion.print()
    return 0


async def _suggest(as_values: bool, snapshot: Snapshot) -> Suggestion:
    return Suggestion([], await learn(snapshot), as_values)
