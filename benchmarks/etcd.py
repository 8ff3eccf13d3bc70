"""Writes objects straight into etcd. Through the API, a large cluster takes a quarter of an hour to fill."""

import json
from base64 import b64encode
from collections.abc import Iterable
from uuid import uuid4

import urllib3

from dev.api import CSRS, NODES
from dev.controlplane import ControlPlane
from dev.objects import Json
from dev.processes import wait_for
from tests.support.large import SERVICES

_PREFIXES = {
    CSRS: "/registry/certificatesigningrequests",
    NODES: "/registry/minions",
    SERVICES: "/registry/services/specs/default",
}
_MOST_PUTS, _MOST_BYTES = 128, 1_400_000  # that etcd takes in one transaction

Pair = dict[str, str]  # a key and a value, each in base64


def store(plane: ControlPlane, path: str, items: Iterable[Json]) -> None:
    """Make these the only objects under `path`. They are stored as JSON, which the API server reads more slowly."""

    def pair(item: Json) -> Pair:
        metadata = item["metadata"] | {"uid": str(uuid4()), "resourceVersion": ""}
        value = json.dumps(item | {"metadata": metadata})
        return {"key": _encoded(f"{_PREFIXES[path]}/{metadata['name']}"), "value": _encoded(value)}

    load(plane, path, map(pair, items))


def dump(plane: ControlPlane, path: str) -> list[Pair]:
    """The very bytes that the API server stored, for `load`."""
    return [{"key": kv["key"], "value": kv["value"]} for kv in _call(plane, "range", _range(path)).get("kvs", ())]


def load(plane: ControlPlane, path: str, pairs: Iterable[Pair]) -> None:
    """Make these the only objects under `path`, and wait until the API server's cache has them."""
    answer = _call(plane, "deleterange", _range(path))
    changed, batch, size = "deleted" in answer, [], 0
    for pair in pairs:
        length = len(pair["key"]) + len(pair["value"])
        if len(batch) == _MOST_PUTS or size + length > _MOST_BYTES:
            _call(plane, "txn", {"success": batch})
            batch, size = [], 0
        batch.append({"requestPut": pair})
        size += length
    if batch:
        changed, answer = True, _call(plane, "txn", {"success": batch})

    def cached() -> int:
        empty_list = plane.api.call("GET", f"{path}?resourceVersion=0&fieldSelector=metadata.name=none")
        return int(empty_list["metadata"]["resourceVersion"])

    if changed:
        wait_for(lambda: cached() >= int(answer["header"]["revision"]), "the API server's cache", 300, every=0.2)


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _range(path: str) -> Json:
    return {"key": _encoded(f"{_PREFIXES[path]}/"), "range_end": _encoded(f"{_PREFIXES[path]}0")}


def _call(plane: ControlPlane, method: str, body: Json) -> Json:
    response = urllib3.request("POST", f"{plane.etcd_url}/v3/kv/{method}", json=body, timeout=120)
    if response.status != 200:
        raise RuntimeError(response.data)
    return response.json()
