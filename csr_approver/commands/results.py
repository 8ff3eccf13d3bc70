"""Runs a command's work on each selected cluster, or on files; prints the results, and gives the exit code."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from csr_approver.cli import loop, output
from csr_approver.cli.clusters import for_each_cluster
from csr_approver.cli.output import Format
from csr_approver.cli.progress import progress_bar
from csr_approver.cli.selection import Selection
from csr_approver.commands.cluster import connect
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.files import read_files
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.decision import Decision
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import Client, Json

T = TypeVar("T")
Work = Callable[[Snapshot], Coroutine[Any, Any, T]]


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


class Result:
    """What a command found in one cluster."""

    UNAVAILABLE: ClassVar[Json]  # what stands for `to_json` if the cluster cannot be read
    HAS_FLEET_PROBLEMS: ClassVar[bool] = False  # whether the JSON has `problems` beside `clusters`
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
    if files and selection.cluster:
        raise ConfigError("-f makes no connection, so leave out --cluster")

    def on_cluster(client: Client, target: Deployment) -> Awaitable[T]:
        return work(Snapshot(client, target.policy, target.source, target, partial(show, client.server)))

    snapshot = Snapshot(read_files(files), *selection.load_policy()) if files else None
    with progress_bar() as show_progress:

        def show(cluster: str, activity: str, done: int, total: int | None) -> None:
            show_progress(activity, cluster, done, total)

        if snapshot:
            snapshot.progress = partial(show, ONLY_CLUSTER)
            return Results({ONLY_CLUSTER: loop.run(work(snapshot))})
        return Results(loop.run(for_each_cluster(selection, on_cluster)), selection.is_fleet)


def inspect_one(selection: Selection, work: Work[T], files: Sequence[Path] = ()) -> T:
    """For a command that names a CSR, which is in one cluster."""

    async def on_cluster() -> T:
        target = await selection.only_target()
        async with connect(target.credentials) as client:
            snapshot = Snapshot(client, target.policy, target.policy_source, selection.deployment(target))
            snapshot.name = target.name
            return await work(snapshot)

    return loop.run(work(Snapshot(read_files(files), *selection.load_policy())) if files else on_cluster())


def print_results(results: Results[R], kind: type[R], output_format: Format) -> int:
    """The exit code: 0 if all is well, else 1."""
    clusters, is_wide = results.clusters, output_format is Format.WIDE
    if output_format.is_data:
        whole = {"problems": _as_json(results.problems)} if kind.HAS_FLEET_PROBLEMS else {}
        each = [{"cluster": name} | _cluster_json(result, kind) for name, result in clusters.items()]
        output.data({"clusters": each} | whole, output_format)
    elif results.only:
        results.only.print(is_wide)
    else:
        kind.print_fleet(results, is_wide)
    return int(bool(results.problems) or not all(map(is_well, clusters.values())))


def is_well(result: Result | Problem) -> bool:
    return isinstance(result, Result) and result.is_well


def _cluster_json(result: Result | Problem, kind: type[Result]) -> Json:
    if isinstance(result, Problem):
        return {"policy": None} | kind.UNAVAILABLE | {"problems": _as_json([result])}
    return result.to_json() | {"problems": _as_json(result.problems)}


def _as_json(problems: list[Problem]) -> list[dict[str, str]]:
    return [problem.to_json() for problem in problems]


def verdict_json(decision: Decision) -> Json:
    return {"verdict": decision.verdict, "reason": decision.reason, "message": decision.message}


def addresses_of(request: Request) -> tuple[str, ...]:
    return tuple(request.x509.addresses) if isinstance(request.x509, Pkcs10) else ()
