"""Runs the benchmarks, and prints a Markdown table. Exits 1 if a target is missed. Linux only."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import adoption, discovery, fleet, footprint, held, latency, resilience, speed
from benchmarks.rig import Options, busy_and_stolen
from dev.programs import MissingProgramError

PARTS = {
    "throughput": speed.throughput,
    "latency": latency.latency,
    "held-one-requester": partial(held.many, 1),
    "held-many-requesters": partial(held.many, 1000),
    "held-long-names": held.long_names,
    "held-many-ips": held.many_ips,
    "held-woken": held.woken,
    "footprint": footprint.footprint,
    "adoption": adoption.adoption,
    "retries": resilience.retries,
    "throttled": resilience.throttled,
    "huge-answer": resilience.huge_answer,
    "flood": resilience.flood,
    "takeover": resilience.takeover,
    "default-limit": speed.default_limit,
    "scaling": speed.scaling,
    "fleet": fleet.fleet,
    "discovery": discovery.discovery,
}
# These compare small differences. One round of any other part takes minutes, and says enough.
REPEATED = {"throughput": 5, "latency": 3}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, help="by default 5 for throughput, 3 for latency and 1 for the rest")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes, to try a benchmark quickly")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the throughput")
    arguments, missed = parser.parse_args(), False
    print("| Work | Measured | Target |\n|---|---|---|")
    for name in arguments.only:
        options = Options(arguments.rounds or REPEATED.get(name, 1), arguments.scale, arguments.chart)
        before, began = busy_and_stolen(), time.monotonic()
        for work, measured, target, met in PARTS[name](options):
            print(f"| {work} | {measured} | {target}{' (**missed**)' * (met is False)} |", flush=True)
            missed |= met is False
        busy, stolen = (now - then for now, then in zip(busy_and_stolen(), before, strict=True))
        took = f"{name} took {time.monotonic() - began:.0f} s"
        print(f"{took}; the hypervisor withheld {stolen / (busy + stolen):.0%} of the CPU asked for", file=sys.stderr)
    return int(missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
