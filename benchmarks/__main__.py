"""Runs the benchmarks, and prints a Markdown table. Exits 1 if a target is missed. Linux only."""

import argparse
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import adoption, discovery, fleet, footprint, held, large, latency, load, resilience, speed
from benchmarks.rig import Options, Result, busy_and_stolen
from dev.programs import MissingProgramError

PARTS = {
    "throughput": speed.throughput,
    "latency": latency.latency,
    "scaling": speed.scaling,
    "default-limit": speed.default_limit,
    "footprint": footprint.footprint,
    "load": load.load,
    "adoption": adoption.adoption,
    "large-cost": large.cost,
    "large-csrs": partial(large.many, "CSRs"),
    "large-nodes": partial(large.many, "Nodes"),
    "large-services": partial(large.many, "Services"),
    "held-one-requester": partial(held.many, 1),
    "held-many-requesters": partial(held.many, 1000),
    "held-long-names": held.long_names,
    "held-many-ips": held.many_ips,
    "held-woken": held.woken,
    "flood": resilience.flood,
    "huge-answer": resilience.huge_answer,
    "retries": resilience.retries,
    "throttled": resilience.throttled,
    "takeover": resilience.takeover,
    "fleet": fleet.fleet,
    "discovery": discovery.discovery,
}
# These compare small differences. One round of any other part says enough.
REPEATED = {"throughput": 5, "latency": 3}
# These mostly wait on timers, so they run side by side.
WAITING = ("retries", "throttled", "takeover")
# It takes half as long as all the others together.
ONLY_IF_NAMED = ("discovery",)


def _arguments() -> argparse.Namespace:
    usual = [name for name in PARTS if name not in ONLY_IF_NAMED]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parts = f"{', '.join(PARTS)}; by default all but {', '.join(ONLY_IF_NAMED)}"
    parser.add_argument("--only", nargs="+", choices=PARTS, default=usual, metavar="PART", help=parts)
    parser.add_argument("--rounds", type=int, help="by default 5 for throughput, 3 for latency and 1 for the rest")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes, to try a benchmark quickly")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the throughput")
    return parser.parse_args()


def _run_part(name: str, arguments: argparse.Namespace) -> list[Result]:
    options = Options(arguments.rounds or REPEATED.get(name, 1), arguments.scale, arguments.chart)
    before, began = busy_and_stolen(), time.monotonic()
    results = list(PARTS[name](options))
    busy, stolen = (now - then for now, then in zip(busy_and_stolen(), before, strict=True))
    took = f"{name} took {time.monotonic() - began:.0f} s"
    print(f"{took}; the hypervisor withheld {stolen / (busy + stolen):.0%} of the CPU asked for", file=sys.stderr)
    return results


def _results(arguments: argparse.Namespace) -> Iterable[Result]:
    for name in arguments.only:
        if name not in WAITING:
            yield from _run_part(name, arguments)
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(_run_part, name, arguments) for name in arguments.only if name in WAITING]
        for part in running:
            yield from part.result()


def main() -> int:
    arguments, missed = _arguments(), False
    print("| Work | Measured | Target |\n|---|---|---|")
    for work, measured, target, met in _results(arguments):
        print(f"| {work} | {measured} | {target}{' (**missed**)' * (met is False)} |", flush=True)
        missed |= met is False
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
