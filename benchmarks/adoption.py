"""`preflight` and `suggest-policy` on a large cluster, live and from what kubectl prints."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import etcd, rig
from benchmarks.footprint import NODE_COUNT, realistic_node
from benchmarks.rig import Options, Result
from dev.api import NODES
from dev.approver import SCRIPT
from dev.objects import CONTROL_PLANE
from dev.processes import clean_environment

# A child starts with its parent's peak memory, so a small parent must stand between the command and us.
_MEASURE = """
import resource, subprocess, sys, time
started = time.monotonic()
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), check=True)
print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def adoption(options: Options) -> Iterator[Result]:
    nodes, rounds = options.size(NODE_COUNT), options.rounds
    small, large = _measure(nodes // 10, rounds), _measure(nodes, rounds)
    for work, (seconds, mib) in large.items():
        measured, met = f"{rig.spread(seconds, 1)} s, {mib:.0f} MiB", median(seconds) <= 15 and mib <= 220
        yield Result(f"{work}, {nodes:,} Nodes", measured, "at most 15 s and 220 MiB", met)
        ratio = median(seconds) / median(small[work][0])
        yield Result(f"The same, against {nodes // 10:,} Nodes", f"{ratio:.1f} times", "at most 15 times", ratio <= 15)


def _measure(nodes: int, rounds: int) -> dict[str, tuple[list[float], float]]:
    """The seconds of each round, and the peak memory. Preflight must pass every Node under the suggested policy."""
    with rig.fresh_plane() as plane:
        control_plane, *workers = map(realistic_node, range(nodes))
        control_plane["metadata"]["labels"] |= CONTROL_PLANE  # Else the chart's pods would have nowhere to run.
        etcd.store(plane, NODES, [control_plane, *workers])
        dump, policy, report = (plane.folder / name for name in ("nodes.yaml", "policy.yaml", "report.txt"))
        dump.write_text(plane.kubectl("get", "nodes", "-o", "yaml"))
        found = {}
        for origin, flags in (("live", ["--kubeconfig", plane.admin_kubeconfig]), ("from a file", ["-f", dump])):
            for output, command in ((policy, ["suggest-policy"]), (report, ["preflight", "--policy", policy])):
                seconds, peaks = zip(*(_run(output, *command, *flags) for _ in range(rounds)), strict=True)
                found[f"`{command[0]}` {origin}"] = list(seconds), max(peaks)
            if f"{nodes} Nodes: {nodes} approve" not in report.read_text():
                raise RuntimeError(report.read_text())
    return found


def _run(output: Path, *arguments: str | Path) -> tuple[float, float]:
    command = [sys.executable, "-c", _MEASURE, output, SCRIPT, *arguments]
    seconds, mib = subprocess.check_output(command, env=clean_environment({})).split()
    return float(seconds), float(mib)
