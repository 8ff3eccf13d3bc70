"""Runs the benchmarks, and prints a Markdown table. Exits 1 if a target is missed. Linux only."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import fleet, footprint, resilience, speed
from benchmarks.rig import Result, busy_and_stolen
from dev.programs import MissingProgramError


def main() -> int:
    def throughput(rounds: int) -> Iterator[Result]:
        return speed.throughput(rounds, arguments.chart)

    suites = (throughput, speed.latency, speed.scaling, footprint.footprint, resilience.flood, resilience.takeover)
    by_name = {suite.__name__: suite for suite in (*suites, fleet.fleet)}
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the throughput")
    arguments, missed = parser.parse_args(), False
    print("| Work | Measured | Target |\n|---|---|---|")
    for name in arguments.only:
        before = busy_and_stolen()
        for work, measured, target, met in by_name[name](arguments.rounds):
            print(f"| {work} | {measured} | {target}{' (**missed**)' * (met is False)} |", flush=True)
            missed |= met is False
        busy, stolen = (now - then for now, then in zip(busy_and_stolen(), before, strict=True))
        print(f"{name}: the hypervisor withheld {stolen / (busy + stolen):.0%} of the CPU asked for", file=sys.stderr)
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
