"""Approvals a second and the delay of one request, beside the built-in approver."""

import asyncio
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import median

import aiohttp
import yaml

from benchmarks import rig
from benchmarks.rig import Result, spread
from dev import objects
from dev.api import CSRS, in_parallel
from dev.controlplane import ControlPlane

BACKLOG = 2000
Start = Callable[[ControlPlane], AbstractContextManager[object]]


def _backlog(plane: ControlPlane, kind: str, size: int) -> None:
    nodes = {f"node-{n}": (f"node-{n}", f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}") for n in range(1, size + 1)}
    if kind == "serving":
        in_parallel(plane.api.put_node, [objects.node(name, *addresses) for name, addresses in nodes.items()])
        csrs = [objects.serving(name, *addresses, name=name) for name, addresses in nodes.items()]
    else:
        csrs = [getattr(objects, kind)(name, name) for name in nodes]
    rig.file_all(plane.api, csrs)


def _patches_only(plane: ControlPlane) -> AbstractContextManager[object]:
    """The API server's ceiling: the same account and concurrency, with no watch, review or judgement."""
    token = yaml.safe_load((plane.folder / "approver.kubeconfig").read_text())["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    body, names = b'{"status": {"conditions": [{"type": "Approved", "status": "True"}]}}', iter(range(1, BACKLOG + 1))

    async def worker(session: aiohttp.ClientSession) -> None:
        for number in names:
            async with session.patch(f"{plane.url}{CSRS}/node-{number}/approval", data=body) as response:
                await response.read()

    async def run() -> None:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.ca))
        async with aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as session:
            await asyncio.gather(*(worker(session) for _ in range(32)))

    asyncio.run(run())
    return nullcontext()


def rate(start: Start, kind: str, size: int = BACKLOG) -> float:
    with rig.fresh_plane() as plane:
        _backlog(plane, kind, size)
        with rig.Stopwatch(plane.api) as stopwatch, start(plane):
            found = stopwatch.rate(size)
        if set(plane.api.states().values()) != {"Approved"}:
            raise RuntimeError("a CSR changed, but not to Approved")
    return found


RATES = {
    "bootstrap, ours": partial(rate, rig.ours, "bootstrap"),
    "bootstrap, built-in": partial(rate, rig.built_in, "bootstrap"),
    "bootstrap, built-in at its default limit": partial(
        rate, partial(rig.built_in, limit_lifted=False), "bootstrap", 200
    ),
    "renewal, ours": partial(rate, rig.ours, "renewal"),
    "renewal, built-in": partial(rate, rig.built_in, "renewal"),
    "serving, ours": partial(rate, rig.ours, "serving"),
    "ceiling: patches only": partial(rate, _patches_only, "bootstrap"),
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


def measure_rates(rounds: int) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in RATES}
    for number in range(rounds):
        for name in reversed(RATES) if number % 2 else RATES:  # So that drift favours neither side.
            rates[name].append(RATES[name]())
            print(f"round {number + 1}: {name}: {rates[name][-1]:.0f} a second", file=sys.stderr)
    return rates


def throughput(rates: dict[str, list[float]]) -> Iterator[Result]:
    for work, one, other, least in _RATIOS:
        ratio = median(rates[one]) / median(rates[other])
        measured = f"{ratio:.2f} times: {spread(rates[one])} against {spread(rates[other])} a second"
        yield Result(work, measured, f"{least} times", ratio >= least)
    yield Result("The API server's ceiling: patches only", f"{spread(rates['ceiling: patches only'])} a second")


def latency(rounds: int) -> Iterator[Result]:
    def one(start: Start) -> float:
        with rig.fresh_plane() as plane, start(plane):
            return rig.median_latency(plane.api)

    pairs = [(one(rig.ours), one(rig.built_in)) for _ in range(rounds)]
    own, theirs = map(list, zip(*pairs, strict=True))
    ratio = median(own) / median(theirs)
    measured = f"{ratio:.2f} times: {spread(own, 1)} against {spread(theirs, 1)} ms"
    yield Result("One request on an idle cluster, created to approved", measured, "at most 1.3 times", ratio <= 1.3)


def scaling(_: int) -> Iterator[Result]:
    def cost(size: int) -> tuple[float, float]:
        """Milliseconds a request: on the clock, and of our CPU from the first approval on."""
        with rig.fresh_plane() as plane:
            _backlog(plane, "bootstrap", size)
            with rig.Stopwatch(plane.api) as stopwatch, rig.ours(plane) as approver:
                approver.wait_for(lambda: stopwatch.approved, "an approval", 120)
                before, done = rig.cpu_seconds(approver), len(stopwatch.approved)
                return 1000 / stopwatch.rate(size), 1000 * (rig.cpu_seconds(approver) - before) / (size - done)

    for what, small, large in zip(("time", "our CPU"), cost(BACKLOG), cost(10 * BACKLOG), strict=True):
        measured = f"{large / small:.2f} times: {large:.2f} against {small:.2f} ms"
        yield Result(
            f"20,000 requests against 2,000: {what} for each", measured, "at most 1.2 times", large / small <= 1.2
        )
