"""Memory, idle CPU and the delay of a serving request, on a large cluster."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks import etcd, rig
from benchmarks.rig import Options, Result
from dev import objects
from dev.api import CSRS, NODES
from dev.controlplane import ControlPlane
from dev.objects import Json
from dev.processes import wait_for

NODE_COUNT, CSR_COUNT = 5000, 50_000


def realistic_node(number: int) -> Json:
    name, ip = f"ip-10-0-{number >> 8}-{number & 255}.region.compute.example", f"10.0.{number >> 8}.{number & 255}"
    labels = {f"example.com/label-{index}": f"value-{number % (index + 2)}" for index in range(20)}
    node = objects.node(
        name, name, f"public-{name}", ip, f"2001:db8::{number:x}", labels=labels | {"kubernetes.io/hostname": name}
    )
    node["spec"] = {"providerID": f"cloud:///zone/i-{number:017x}"}
    node["status"]["images"] = [
        {
            "names": [f"images.example/app-{index}@sha256:{index:064x}", f"images.example/app-{index}:v1"],
            "sizeBytes": 10**8,
        }
        for index in range(56)
    ]
    return node


def _finished_csrs(plane: ControlPlane, size: int) -> Iterator[Json]:
    """Copies of two that went through the real approval and signing."""
    api = plane.api
    names = [api.file(objects.renewal("model")), api.file(objects.serving("model", "model"))]
    with plane.controller_manager("csrsigning"):
        for name in names:
            api.add_condition(name, "Approved")
        wait_for(lambda: set(api.states().values()) == {"Approved,Issued"}, "the certificates")
    models = [api.csr(name) for name in names]
    return (models[n % 2] | {"metadata": models[n % 2]["metadata"] | {"name": f"csr-{n}"}} for n in range(size))


def footprint(options: Options) -> Iterator[Result]:
    nodes, csrs = options.size(NODE_COUNT), options.size(CSR_COUNT)
    with rig.fresh_plane() as plane:
        api = plane.api
        etcd.store(plane, NODES, map(realistic_node, range(nodes)))
        etcd.store(plane, CSRS, _finished_csrs(plane, csrs))
        for path, expected in ((NODES, nodes), (CSRS, csrs)):
            if (found := api.call("GET", f"{path}?limit=1")["metadata"]["remainingItemCount"] + 1) != expected:
                raise RuntimeError(f"the API server has {found} under {path}")
        node = realistic_node(1)
        size = len(api.raw("GET", f"{NODES}/{node['metadata']['name']}").data) / 1000
        with rig.ours(plane, "--leader-elect") as approver, rig.Stopwatch(api) as stopwatch:
            approver.ready(timeout=300)
            delays = []
            for _ in range(3):
                time.sleep(rig.IDLE)
                delays.append(stopwatch.delay(api.file(objects.serving(node["metadata"]["name"], "10.0.0.1"))))
            idle, peak = rig.idle_percent(approver), rig.peak_mib(approver)
    work = f"{nodes:,} Nodes of {size:.0f} kB and {csrs:,} finished CSRs"
    yield Result(f"{work}: peak memory", f"{peak:.0f} MiB", "at most 100 MiB", peak <= 100)
    work, measured = f"The same: one serving request, {rig.IDLE} s after the last", f"{rig.spread(delays, 2)} s"
    yield Result(work, measured, "at most 2 s", median(delays) <= 2)
    yield Result("The same, idle, with election on", f"{idle:.2f}% of a core", "under 1%", idle < 1)
