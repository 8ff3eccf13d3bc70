"""1,000 discovered Clusters with 10 Machines each, in one process. Their kubeconfigs lead to three real API servers."""

import re
import signal
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks import rig
from benchmarks.rig import IDLE, Options, Result, spread
from csr_approver.kube import lease
from dev import cluster_api
from dev.api import Api, in_parallel
from dev.approver import Approver
from dev.cluster_api import ClusterApi
from dev.controlplane import ControlPlane
from dev.discovery import put_cluster
from dev.objects import node, serving

CLUSTERS, MACHINES = 1000, 10
SCRAPES = 10
FROZEN_SECONDS = 80  # Every watch and every Lease runs out.
NODES = {f"node-{number}": f"10.0.0.{number + 1}" for number in range(MACHINES)}


class _Delays(NamedTuple):
    """In milliseconds."""

    renewal: float
    serving: float


class _Round(NamedTuple):
    started: float
    peak: float
    idle: float
    scrape: float
    together: _Delays
    alone: _Delays
    added: float
    lapses: int
    recovered: float
    peak_after: float
    standby: float


def _install(management: ControlPlane) -> ClusterApi:
    """With no status subresource, so that a Machine takes one request to make and not two."""
    objects = ClusterApi(management.api)
    for kind in ("Cluster", "Machine"):
        definition = cluster_api.crd(kind)
        for version in definition["spec"]["versions"]:
            del version["subresources"]
        management.api.call("POST", cluster_api.CRDS, definition)
    objects.await_served()
    return objects


def _add(objects: ClusterApi, plane: ControlPlane, name: str) -> None:
    """With an administrator's certificate of its own, as in Cluster API, and a namespace of its own for its Lease."""
    plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    user = plane.certificate_user("kubernetes-admin", "system:masters")
    put_cluster(objects, f"{name}/blue", plane.kubeconfig(plane.folder / name, user, namespace=name).read_text())
    for machine, address in NODES.items():
        item = cluster_api.machine(machine, address, node_ref=machine, cluster="blue", namespace=name)
        objects.api.call("POST", objects.path("machines", name), item)


def _when_served(approver: Approver, clusters: int) -> float:
    """Mostly by the log. Scraping so many clusters again and again would take the CPU that the start needs."""

    def all_have_led() -> bool:
        time.sleep(1)
        return len(set(re.findall(r'"cluster":"([^"]+)","msg":"leading"', approver.output))) == clusters

    def all_are_served() -> float | None:
        asked = time.monotonic()
        if len(re.findall(r"\ncsr_approver_(?:synced|leader)\S+ 1\.0", approver.get("/metrics")[1])) == 2 * clusters:
            return asked
        time.sleep(5)
        return None

    approver.wait_for(all_have_led, "every Lease", 300)
    return approver.wait_for(all_are_served, "every watch", 600)


def _delays(api: Api) -> _Delays:
    """A renewal uses the last list of Machines. A serving request on an idle cluster waits for new lists."""
    renewal, waits = rig.median_latency(api, nodes=MACHINES), []
    with rig.Stopwatch(api) as stopwatch:
        for name, address in list(NODES.items())[:3]:
            time.sleep(IDLE)
            waits.append(stopwatch.delay(api.file(serving(name, address))))
    return _Delays(renewal, median(waits) * 1000)


def _recovery(approver: Approver, clusters: int) -> float:
    """The seconds until all are served again, after the process has lost every connection at one instant."""
    approver.popen.send_signal(signal.SIGSTOP)
    time.sleep(FROZEN_SECONDS)
    approver.popen.send_signal(signal.SIGCONT)
    began = time.monotonic()
    return _when_served(approver, clusters) - began


def _idle_as_standby(planes: list[ControlPlane], standby: Callable[[], Approver], clusters: int) -> float:
    """The Leases are made to last, so that no leader need share the cores."""
    for plane in planes:
        for item in plane.api.items("/apis/coordination.k8s.io/v1/leases"):
            if item["metadata"]["name"] == lease.NAME:
                path = f"/apis/coordination.k8s.io/v1/namespaces/{item['metadata']['namespace']}/leases/{lease.NAME}"
                plane.api.call("PATCH", path, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}})
    with standby() as approver:
        approver.wait_for(lambda: time.sleep(1) or approver.output.count("other leads") >= clusters, "every Lease", 300)
        return rig.idle_percent(approver)


def _round(clusters: int) -> _Round:
    # The measured cluster has a server to itself: all the clusters on one server would race for its CSRs.
    with (
        rig.fresh_plane() as management,
        rig.fresh_plane() as measured,
        rig.fresh_plane() as left,
        rig.fresh_plane() as right,
    ):
        objects, policy = _install(management), management.folder / "policy.yaml"
        for plane in (measured, left, right):
            for name, address in NODES.items():
                plane.api.put_node(node(name, address))
        _add(objects, measured, "cluster-0")
        policy.write_text("machines: {enabled: true, namespace: cluster-0, clusterName: blue}")
        flags = ["--leader-elect", f"--policy={policy}", f"--management-kubeconfig={management.admin_kubeconfig}"]
        with Approver(measured.folder / "alone.log", f"--kubeconfig={measured.folder}/cluster-0", *flags) as single:
            alone = _delays(measured.api)
            single.terminate()  # It releases the Lease.
        in_parallel(lambda number: _add(objects, (left, right)[number % 2], f"cluster-{number}"), range(1, clusters))

        def replica() -> Approver:
            return Approver(management.folder / f"{time.monotonic_ns()}.log", "--discover=cluster-api", *flags)

        began = time.monotonic()
        with replica() as approver:
            started = _when_served(approver, clusters) - began
            idle = rig.idle_percent(approver)
            together = _delays(measured.api)
            before = rig.cpu_seconds(approver)
            for _ in range(SCRAPES):
                approver.get("/metrics")
            scrape = (rig.cpu_seconds(approver) - before) / SCRAPES
            began = time.monotonic()
            _add(objects, left, "late")
            approver.wait_for(lambda: '"late/blue","msg":"leading"' in approver.output, "the new cluster", every=0.05)
            added, lapses = time.monotonic() - began, approver.output.count('"standing by')
            peak = rig.peak_mib(approver)
            recovered, peak_after = _recovery(approver, clusters + 1), rig.peak_mib(approver)
        standby = _idle_as_standby([measured, left, right], replica, clusters)
        return _Round(started, peak, idle, scrape, together, alone, added, lapses, recovered, peak_after, standby)


def discovery(options: Options) -> Iterator[Result]:
    clusters = options.size(CLUSTERS)
    rounds = [_round(clusters) for _ in range(options.rounds)]
    columns = map(list, zip(*rounds, strict=True))
    started, peak, idle, scrape, together, alone, added, lapses, recovered, peak_after, standby = columns
    work = f"{clusters:,} discovered clusters with {MACHINES} Machines each: peak memory"
    yield Result(work, f"{spread(peak)} MiB", "at most 640 MiB", max(peak) <= 640)
    yield Result("The same, from the start until all are served", f"{spread(started)} s", "60 s", max(started) <= 60)
    yield Result("The same, idle, with election on", f"{spread(idle, 1)}% of a core", "33%", median(idle) <= 33)
    yield Result("The same, idle, as a standby", f"{spread(standby, 1)}% of a core", "33%", median(standby) <= 33)
    yield Result("The same: one scrape of the metrics", f"{spread(scrape, 1)} s of CPU")
    for field, work in enumerate(("one renewal", "one serving request on an idle cluster")):
        many, one = ([delays[field] for delays in column] for column in (together, alone))
        yield rig.at_most(2, f"The same: {work}, against a single cluster", many, one)
    yield Result("The same, after losing every connection", f"{spread(recovered)} s, and {spread(peak_after)} MiB")
    yield Result("The same: serving a new cluster", f"{spread(added, 1)} s", "10 s", max(added) <= 10)
    yield Result(
        "The same: Leases that lapsed, or were not taken at the first try", str(sum(lapses)), "0", not any(lapses)
    )
