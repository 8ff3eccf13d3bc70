"""Approvals a second on a backlog, beside the built-in approver."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import chart, etcd, rig
from benchmarks.rig import Options, Result, spread
from dev import objects
from dev.api import CSRS, NODES, in_parallel
from dev.controlplane import ControlPlane
from dev.processes import wait_for

BACKLOG = 2000
_REFILE_AFTER = 15 * 60  # seconds; a join of 20 minutes is too old


class Backlog:
    """Filed through the API once, and put back into etcd, byte for byte, for each run."""

    def __init__(self, plane: ControlPlane, kind: str, size: int) -> None:
        self.plane, self.kind, self.size = plane, kind, size
        self._file()

    def _file(self) -> None:
        plane, kind, size = self.plane, self.kind, self.size
        self._filed = time.monotonic()
        for path in (NODES, CSRS):
            etcd.load(plane, path, ())
        nodes = {f"node-{n}": (f"node-{n}", f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}") for n in range(1, size + 1)}
        if kind == "serving":
            in_parallel(plane.api.put_node, [objects.node(name, *addresses) for name, addresses in nodes.items()])
            csrs = [objects.serving(name, *addresses, name=name) for name, addresses in nodes.items()]
        else:
            csrs = [getattr(objects, kind)(name, name) for name in nodes]
        in_parallel(plane.api.file, csrs)
        self._stored = {path: etcd.dump(plane, path) for path in (NODES, CSRS)}

    def put_back(self) -> None:
        if time.monotonic() - self._filed > _REFILE_AFTER:
            self._file()
        for path, pairs in self._stored.items():
            etcd.load(self.plane, path, pairs)


class Run(NamedTuple):
    rate: float
    approver_ms: float  # of CPU for each request, from the first approval on
    api_server_ms: float


def _run(start: rig.Start, backlog: Backlog) -> Run:
    plane = backlog.plane
    backlog.put_back()
    with rig.Stopwatch(plane.api) as stopwatch, start(plane) as approver:
        wait_for(lambda: stopwatch.approved, "an approval", timeout=120)
        left = max(backlog.size - len(stopwatch.approved), 1)
        before = {process: rig.cpu_seconds(process) for process in (approver, plane.api_server)}
        rate = stopwatch.rate(backlog.size)
        costs = [1000 * (rig.cpu_seconds(process) - seconds) / left for process, seconds in before.items()]
    if set(plane.api.states().values()) != {"Approved"}:
        raise RuntimeError("a CSR changed, but not to Approved")
    return Run(rate, *costs)


def _in_turns(rounds: int, work: dict[str, tuple[rig.Start, Backlog]]) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in work}
    for number in range(rounds):
        for name in reversed(work) if number % 2 else work:  # So that drift favours neither side.
            runs[name].append(_run(*work[name]))
            print(f"round {number + 1}: {name}: {runs[name][-1].rate:.0f} a second", file=sys.stderr)
    return runs


def _rates(runs: list[Run]) -> list[float]:
    return [run.rate for run in runs]


def _at_least(least: float, work: str, one: list[Run], other: list[Run]) -> Result:
    """Each round's two runs follow one another, so their ratio does not depend on how fast the machine was then."""
    ratios = [first.rate / second.rate for first, second in zip(one, other, strict=True)]
    measured = f"{spread(ratios, 2)} times: {spread(_rates(one))} against {spread(_rates(other))} a second"
    return Result(work, measured, f"{least} times", median(ratios) >= least)


def throughput(options: Options) -> Iterator[Result]:
    size = options.size(BACKLOG)
    with rig.fresh_plane() as plane:
        joins, renewals, serving = (Backlog(plane, kind, size) for kind in ("bootstrap", "renewal", "serving"))
        work = {
            "joins, ours": (rig.ours, joins),
            "joins, built-in": (rig.built_in, joins),
            "renewals, built-in": (rig.built_in, renewals),
            "renewals, ours": (rig.ours, renewals),
            "serving, ours": (rig.ours, serving),
        }
        runs = _in_turns(options.rounds, work)
    if options.chart:
        options.chart.write_text(chart.bar_chart({name: _rates(runs[name]) for name in sorted(runs)}))
    # These guard against a loss. The aim is 1.0, but an approver that shares two cores with the API server is slowed
    # by its own CPU time, and Python takes more of that than Go.
    for least, what, one, other in (
        (0.9, "joins, against the built-in with its limit lifted", "joins, ours", "joins, built-in"),
        (0.7, "renewals by distinct nodes, likewise", "renewals, ours", "renewals, built-in"),
        (0.7, "serving requests, against our renewals", "serving, ours", "renewals, ours"),
    ):
        yield _at_least(least, f"{size:,} {what}", runs[one], runs[other])
    for name in sorted(runs):
        _, own, server = map(median, zip(*runs[name], strict=True))
        yield Result(f"CPU for each request: {name}", f"{own:.2f} ms, and {server:.2f} ms in the API server")


def default_limit(options: Options) -> Iterator[Result]:
    with rig.fresh_plane() as plane:
        full, short = (Backlog(plane, "bootstrap", options.size(size)) for size in (BACKLOG, 200))
        work = {"ours": (rig.ours, full), "built-in": (partial(rig.built_in, limit_lifted=False), short)}
        runs = _in_turns(options.rounds, work)
    yield _at_least(30, "Joins, against the built-in at its default limit", runs["ours"], runs["built-in"])


def scaling(options: Options) -> Iterator[Result]:
    few, many = options.size(BACKLOG), options.size(5 * BACKLOG)
    with rig.fresh_plane() as plane:
        work = {f"{size:,} joins": (rig.ours, Backlog(plane, "bootstrap", size)) for size in (few, many)}
        runs = _in_turns(options.rounds, work)
    for what, cost in (("time", lambda one: 1000 / one.rate), ("our CPU", lambda one: one.approver_ms)):
        small, large = ([cost(one) for one in found] for found in runs.values())
        yield rig.at_most(1.2, f"{many:,} requests against {few:,}: {what} for each", large, small, digits=2)
