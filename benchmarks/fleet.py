"""200 clusters in one process: many kubeconfigs onto three real API servers."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks import rig
from benchmarks.rig import Options, Result, spread
from dev.approver import Approver
from dev.controlplane import ControlPlane

CLUSTERS = 200
ACCOUNT = "system:serviceaccount:kube-system:csr-approver"


def _add(plane: ControlPlane, folder: Path, name: str) -> None:
    """With a client certificate of its own, and a namespace of its own for its Lease."""
    plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    plane.kubeconfig(folder / f"{name}.kubeconfig", plane.certificate_user(ACCOUNT), namespace=name)


def _round(clusters: int) -> tuple[float, ...]:
    # The measured cluster has a server to itself: all the clusters on one server would race for its CSRs.
    with rig.fresh_plane() as measured, rig.fresh_plane() as left, rig.fresh_plane() as right:
        with rig.ours(measured, "--leader-elect"):
            alone = rig.median_latency(measured.api)
        folder = measured.folder / "fleet"
        folder.mkdir()
        for number in range(clusters):
            _add((left, right)[number % 2] if number else measured, folder, f"cluster-{number}")
        with Approver(measured.folder / "fleet.log", "--kubeconfig-dir", folder, "--leader-elect") as approver:

            def until(condition: Callable[[], object], what: str) -> float:
                began = time.monotonic()
                approver.wait_for(lambda: time.sleep(0.25) or condition(), what, 180)
                return time.monotonic() - began

            until(lambda: approver.metric("synced") == approver.metric("leader") == clusters, "every cluster")
            idle = rig.idle_percent(approver)
            together = rig.median_latency(measured.api)
            _add(left, folder, "late")
            added = until(lambda: approver.metric("leader", cluster="late"), "the new cluster")
            (folder / "late.kubeconfig").unlink()
            removed = until(lambda: 'cluster="late"' not in approver.get("/metrics")[1], "its series to go")
            peak = rig.peak_mib(approver)
    return peak, idle, together, alone, max(added, removed)


def fleet(options: Options) -> Iterator[Result]:
    clusters = options.size(CLUSTERS)
    peak, idle, together, alone, follows = map(
        list, zip(*(_round(clusters) for _ in range(options.rounds)), strict=True)
    )
    yield Result(f"{clusters} clusters: peak memory", f"{spread(peak)} MiB", "at most 250 MiB", max(peak) <= 250)
    yield Result("The same, idle, with election on", f"{spread(idle, 1)}% of a core", "under 13%", median(idle) < 13)
    yield rig.at_most(2, "The same: one request, against a single cluster", together, alone)
    worst = max(follows)
    yield Result("The same: starting a new cluster or dropping one, worst", f"{worst:.1f} s", "10 s", worst <= 10)
