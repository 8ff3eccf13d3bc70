"""Memory and idle CPU on a large cluster."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import islice
from uuid import uuid4

import urllib3

from benchmarks import rig
from benchmarks.rig import Result
from dev import objects
from dev.api import CSRS, NODES
from dev.controlplane import ControlPlane
from dev.objects import Json
from dev.processes import wait_for

NODE_COUNT, CSR_COUNT = 5000, 50_000


def _realistic_node(number: int) -> Json:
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


def _finished_csrs(plane: ControlPlane) -> Iterator[Json]:
    """Copies of two that went through the real approval and signing."""
    api = plane.api
    names = [api.file(objects.renewal("model")), api.file(objects.serving("model", "model"))]
    with plane.controller_manager("csrsigning"):
        for name in names:
            api.add_condition(name, "Approved")
        wait_for(lambda: set(api.states().values()) == {"Approved,Issued"}, "the certificates")
    models = [api.csr(name) for name in names]
    for number in range(CSR_COUNT - len(models)):
        model = models[number % 2]
        yield model | {"metadata": model["metadata"] | {"name": f"csr-{number}", "resourceVersion": ""}}


def _store(plane: ControlPlane, prefix: str, items: Iterable[Json]) -> None:
    """Straight into etcd: through the API, this many take a quarter of an hour."""

    def put(item: Json) -> Json:
        item["metadata"]["uid"] = str(uuid4())
        pair = {"key": f"/registry/{prefix}/{item['metadata']['name']}", "value": json.dumps(item)}
        return {"requestPut": {key: b64encode(text.encode()).decode() for key, text in pair.items()}}

    remaining = iter(items)
    while batch := [put(item) for item in islice(remaining, 100)]:
        response = urllib3.request("POST", f"{plane.etcd_url}/v3/kv/txn", json={"success": batch}, timeout=60)
        if response.status != 200:
            raise RuntimeError(response.data)


def footprint(_: int) -> Iterator[Result]:
    with rig.fresh_plane() as plane:
        api = plane.api
        _store(plane, "minions", map(_realistic_node, range(NODE_COUNT)))
        _store(plane, "certificatesigningrequests", _finished_csrs(plane))
        for path, expected in ((NODES, NODE_COUNT), (CSRS, CSR_COUNT)):
            if (found := api.call("GET", f"{path}?limit=1")["metadata"]["remainingItemCount"] + 1) != expected:
                raise RuntimeError(f"the API server has {found} under {path}")
        node = _realistic_node(1)
        size = len(api.raw("GET", f"{NODES}/{node['metadata']['name']}").data) / 1000
        with rig.ours(plane, "--leader-elect") as approver:
            approver.ready(timeout=300)
            approver.await_decision(api.file(objects.serving(node["metadata"]["name"], "10.0.0.1")), "approve")
            idle, peak = rig.idle_percent(approver), rig.peak_mib(approver)
    work = f"5,000 Nodes of {size:.0f} kB and 50,000 finished CSRs"
    yield Result(f"{work}: peak memory", f"{peak:.0f} MiB", "at most 100 MiB", peak <= 100)
    yield Result("The same, idle, with election on", f"{idle:.2f}% of a core", "under 1%", idle < 1)
