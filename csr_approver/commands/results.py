"""Runs a command's work on each selected cluster, or on files; prints the results, and gives the exit code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from csr_approver.cli import loop, output
from csr_approver.cli.output import Format
from csr_approver.cli.progress import progress_bar
from csr_approver.cli.selection import Selection
from csr_approver.commands.clusters import Work, on_cluster, on_fleet
from csr_approver.commands.files import read_files
from csr_approver.commands.policy_place import policy_place
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Decision
from csr_approver.core.request import CLIENT_SIGNER, NODES_GROUP, Request
from csr_approver.errors import ConfigError
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import Json

T = TypeVar("T")


@dataclass
class Results(Generic[T]):
    clusters: dict[str, T | Problem]  # Only in a fleet does a cluster that cannot be read become a Problem.
    is_fleet: bool = False
    problems: list[Problem] = field(default_factory=list)  # of the fleet as a whole

    @property
    def only(self) -> T | None:
        """The one cluster's result, unless this is a fleet."""
        result = None if self.is_fleet else self.clusters[ONLY_CLUSTER]
        return None if isinstance(result, Problem) else result

    @property
    def unwell(self) -> list[str]:
        return [name for name, result in self.clusters.items() if not (isinstance(result, Result) and result.is_well)]


class Result:
    """What a command found in one cluster."""

    UNAVAILABLE: ClassVar[Json]  # what stands for `to_json` if the cluster cannot be read
    problems: list[Problem]

    @property
    def is_well(self) -> bool:
        return not self.problems

    def to_json(self) -> Json:
        raise NotImplementedError

    def print(self, is_wide: bool) -> None:
        raise NotImplementedError

    def print_problems(self, prefix: str = "") -> None:
        for problem in self.problems:
            output.problem(problem.message, prefix)

    @classmethod
    def print_fleet(cls, results: Results[Any], is_wide: bool) -> None:
        for name, result in results.clusters.items():
            output.heading(f"Cluster {name}")
            if isinstance(result, Problem):
                output.problem(result.message)
            else:
                result.print(is_wide)


R = TypeVar("R", bound=Result)


def inspect(selection: Selection, work: Work[T], files: Sequence[Path] = ()) -> Results[T]:
    if files or not selection.is_fleet:
        return Results({ONLY_CLUSTER: inspect_one(selection, work, files)})
    with progress_bar() as show:
        return Results(loop.run(on_fleet(selection, work, show)), is_fleet=True)


def inspect_one(selection: Selection, work: Work[T], files: Sequence[Path] = ()) -> T:
    """In a fleet, --cluster must say which."""
    if files and selection.cluster:
        raise ConfigError("-f makes no connection, so leave out --cluster")
    contents = read_files(files) if files else None
    with progress_bar() as show:
        if contents:
            return loop.run(
                work(Snapshot(contents, *selection.load_policy(), show, policy_place=policy_place(selection)))
            )
        return loop.run(on_cluster(selection, work, show))


def print_results(results: Results[R], kind: type[R], output_format: Format) -> int:
    """The exit code: 0 if all is well, else 1."""
    if output_format.is_data:
        each = [{"cluster": name} | _cluster_json(result, kind) for name, result in results.clusters.items()]
        output.data({"clusters": each, "problems": [problem._asdict() for problem in results.problems]}, output_format)
    elif results.only:
        results.only.print(output_format is Format.WIDE)
    else:
        kind.print_fleet(results, output_format is Format.WIDE)
    return int(bool(results.problems or results.unwell))


def _cluster_json(result: Result | Problem, kind: type[Result]) -> Json:
    if isinstance(result, Problem):
        return {"policy": None} | kind.UNAVAILABLE | {"problems": [result._asdict()]}
    return result.to_json() | {"problems": [problem._asdict() for problem in result.problems]}


def verdict_json(decision: Decision) -> Json:
    return {"verdict": decision.verdict, "reason": decision.reason, "message": decision.message}


def node_of(request: Request) -> str:
    """Empty for a person's or an operator's serving request. Its signer makes them put a node's name in the CN."""
    is_a_kubelets = request.signer == CLIENT_SIGNER or NODES_GROUP in request.requester.groups
    return request.node_name if is_a_kubelets else ""
