"""Approvals a second and the delay of one request, beside the built-in approver."""

import asyncio
import ssl
import sys
from collections.abc import Callable, Iterator
from functools import partial
from math import nan
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
import yaml

from benchmarks import chart, rig
from benchmarks.rig import Result, spread
from dev import objects
from dev.api import CSRS, in_parallel
from dev.controlplane import ControlPlane
from dev.processes import Process, wait_for

BACKLOG = 2000
Start = Callable[[ControlPlane], Process]


def _backlog(plane: ControlPlane, kind: str, size: int) -> None:
    nodes = {f"node-{n}": (f"node-{n}", f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}") for n in range(1, size + 1)}
    if kind == "serving":
        in_parallel(plane.api.put_node, [objects.node(name, *addresses) for name, addresses in nodes.items()])
        csrs = [objects.serving(name, *addresses, name=name) for name, addresses in nodes.items()]
    else:
        csrs = [getattr(objects, kind)(name, name) for name in nodes]
    in_parallel(plane.api.file, csrs)


def _patch_all(plane: ControlPlane) -> None:
    """The same account and concurrency as ours, with no watch, review or judgement."""
    token = yaml.safe_load((plane.folder / "approver.kubeconfig").read_text())["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    body, names = b'{"status": {"conditions": [{"type": "Approved", "status": "True"}]}}', iter(range(1, BACKLOG + 1))

    async def worker(session: aiohttp.ClientSession) -> None:
        for number in names:
            async with session.patch(f"{plane.url}{CSRS}/node-{number}/approval", data=body) as response:
                await response.read()

    async def workers() -> None:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.ca))
        async with aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as session:
            await asyncio.gather(*(worker(session) for _ in range(64)))

    asyncio.run(workers())


class Run(NamedTuple):
    rate: float
    approver_ms: float  # of CPU for each request, from the first approval on
    api_server_ms: float


def run(start: Start, kind: str, size: int = BACKLOG) -> Run:
    with rig.fresh_plane() as plane:
        _backlog(plane, kind, size)
        with rig.Stopwatch(plane.api) as stopwatch, start(plane) as approver:
            wait_for(lambda: stopwatch.approved, "an approval", timeout=120)
            left = size - len(stopwatch.approved)
            before = {process: rig.cpu_seconds(process) for process in (approver, plane.api_server)}
            rate = stopwatch.rate(size)
            costs = [1000 * (rig.cpu_seconds(process) - seconds) / left for process, seconds in before.items()]
        if set(plane.api.states().values()) != {"Approved"}:
            raise RuntimeError("a CSR changed, but not to Approved")
    return Run(rate, *costs)


def _ceiling() -> Run:
    with rig.fresh_plane() as plane:
        _backlog(plane, "bootstrap", BACKLOG)
        with rig.Stopwatch(plane.api) as stopwatch:
            before = rig.cpu_seconds(plane.api_server)
            _patch_all(plane)
            return Run(stopwatch.rate(BACKLOG), nan, 1000 * (rig.cpu_seconds(plane.api_server) - before) / BACKLOG)


_RUNS = {
    "bootstrap, ours": partial(run, rig.ours, "bootstrap"),
    "bootstrap, built-in": partial(run, rig.built_in, "bootstrap"),
    "bootstrap, built-in at its default limit": partial(
        run, partial(rig.built_in, limit_lifted=False), "bootstrap", 200
    ),
    "renewal, ours": partial(run, rig.ours, "renewal"),
    "renewal, built-in": partial(run, rig.built_in, "renewal"),
    "serving, ours": partial(run, rig.ours, "serving"),
    "ceiling: patches only": _ceiling,
}
_RATIOS = (
    (
        "2,000 bootstrap requests, against the built-in with its limit lifted",
        "bootstrap, ours",
        "bootstrap, built-in",
        1.2,
    ),
    ("2,000 renewals by distinct nodes, likewise", "renewal, ours", "renewal, built-in", 1.0),
    (
        "Bootstrap requests, against its default limit",
        "bootstrap, ours",
        "bootstrap, built-in at its default limit",
        30,
    ),
    ("2,000 serving requests, against our renewals", "serving, ours", "renewal, ours", 0.9),
)


def throughput(rounds: int, chart_file: Path | None) -> Iterator[Result]:
    runs: dict[str, list[Run]] = {name: [] for name in _RUNS}
    for number in range(rounds):
        for name in reversed(_RUNS) if number % 2 else _RUNS:  # So that drift favours neither side.
            runs[name].append(_RUNS[name]())
            print(f"round {number + 1}: {name}: {runs[name][-1].rate:.0f} a second", file=sys.stderr)
    rates = {name: [one.rate for one in found] for name, found in runs.items()}
    if chart_file:
        chart_file.write_text(chart.bar_chart(rates))
    for work, one, other, least in _RATIOS:
        ratio = median(rates[one]) / median(rates[other])
        measured = f"{ratio:.2f} times: {spread(rates[one])} against {spread(rates[other])} a second"
        yield Result(work, measured, f"{least} times", ratio >= least)
    yield Result("The API server's ceiling: patches only", f"{spread(rates['ceiling: patches only'])} a second")
    for name in ("bootstrap, ours", "bootstrap, built-in", "renewal, ours", "renewal, built-in"):
        _, own, server = map(median, zip(*runs[name], strict=True))
        yield Result(f"CPU for each request: {name}", f"{own:.2f} ms, and {server:.2f} ms in the API server")


def latency(rounds: int) -> Iterator[Result]:
    def one(start: Start) -> float:
        with rig.fresh_plane() as plane, start(plane):
            return rig.median_latency(plane.api)

    pairs = [(one(rig.ours), one(rig.built_in)) for _ in range(rounds)]
    own, theirs = map(list, zip(*pairs, strict=True))
    yield rig.at_most(1.3, "One request on an idle cluster, created to approved, against the built-in", own, theirs)


def scaling(rounds: int) -> Iterator[Result]:
    pairs = [(run(rig.ours, "bootstrap"), run(rig.ours, "bootstrap", 10 * BACKLOG)) for _ in range(rounds)]
    for what, cost in (("time", lambda one: 1000 / one.rate), ("our CPU", lambda one: one.approver_ms)):
        small, large = ([cost(one) for one in runs] for runs in zip(*pairs, strict=True))
        yield rig.at_most(1.2, f"20,000 requests against 2,000: {what} for each", large, small, digits=2)
