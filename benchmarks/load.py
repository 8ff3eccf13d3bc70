"""The load that we put on the API server of a large cluster, by its own metrics."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import etcd, rig
from benchmarks.footprint import NODE_COUNT, realistic_node
from benchmarks.rig import Options, Result, spread
from dev.api import NODES, Api
from dev.objects import Json, bootstrap, node, serving
from tests.support.large import SERVICES

SERVICE_COUNT = 10_000
SECONDS_BETWEEN_NODES = 5
WARM_UP_NODES, MEASURED_NODES = 6, 12  # The first lists after a quiet spell go with no pause.
HOPELESS_REQUESTS = 15
MOST_SHARE, MOST_DELAY = 0.15, 15

_LISTED = ("nodes", "services")
_METRICS = {
    "apiserver_response_sizes_sum": "bytes",
    "apiserver_request_duration_seconds_sum": "seconds",
    "apiserver_request_duration_seconds_count": "requests",
}


class _Load(NamedTuple):
    lists: Counter[tuple[str, str]]  # by what is counted, and by resource
    seconds: float


def _service(number: int) -> Json:
    """Headless, so that the API server has no IP to keep track of."""
    name = f"service-{number}"
    labels = {f"app.kubernetes.io/{key}": name for key in ("name", "instance", "component", "part-of")}
    metadata = {"name": name, "namespace": "default", "labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z"}
    spec = {"clusterIP": "None", "selector": labels, "ports": [{"name": "https", "port": 443}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _lists_so_far(api: Api) -> Counter[tuple[str, str]]:
    """Nobody else lists on this control plane."""
    lines = (line for line in api.raw("GET", "/metrics").data.decode().splitlines() if line.startswith(tuple(_METRICS)))
    totals = Counter[tuple[str, str]]()
    for family in text_string_to_metric_families("\n".join(lines)):
        for sample in family.samples:
            if sample.labels["verb"] == "LIST":
                totals[_METRICS[sample.name], sample.labels["resource"]] += sample.value
    return totals


def _load_of(api: Api, step: Callable[[int], None], numbers: range, every: float) -> _Load:
    before, began = _lists_so_far(api), time.monotonic()
    for done, number in enumerate(numbers, 1):
        step(number)
        time.sleep(max(began + done * every - time.monotonic(), 0))
    return _Load(_lists_so_far(api) - before, time.monotonic() - began)


def load(options: Options) -> Iterator[Result]:
    nodes, services = options.size(NODE_COUNT), options.size(SERVICE_COUNT)
    with rig.fresh_plane() as plane:
        api, serving_requests = plane.api, []
        etcd.store(plane, NODES, map(realistic_node, range(nodes)))
        etcd.store(plane, SERVICES, map(_service, range(services)))
        api.put_node(node("noisy", "127.0.0.1"))

        def ask_for_loopback(_: int) -> None:
            api.file(serving("noisy", "127.0.0.1"))

        def add_node(number: int) -> None:
            name, ip = f"new-{number}", f"10.1.0.{number + 1}"
            stopwatch.when_approved(api.file(bootstrap(name)))
            api.put_node(node(name, name, ip))
            serving_requests.append(api.file(serving(name, name, ip)))

        with rig.ours(plane) as approver, rig.Stopwatch(api) as stopwatch:
            approver.ready(timeout=300)
            _load_of(api, add_node, range(WARM_UP_NODES), SECONDS_BETWEEN_NODES)
            honest = _load_of(
                api, add_node, range(WARM_UP_NODES, WARM_UP_NODES + MEASURED_NODES), SECONDS_BETWEEN_NODES
            )
            delays = [stopwatch.delay(name) for name in serving_requests[WARM_UP_NODES:]]
            hopeless = _load_of(api, ask_for_loopback, range(HOPELESS_REQUESTS), every=1)

    sent = sum(value for (what, _), value in honest.lists.items() if what == "bytes")
    megabytes = sent / 1e6 * 60 / honest.seconds
    work = f"{nodes:,} Nodes, {services:,} Services and a new node every {SECONDS_BETWEEN_NODES} s: lists, each minute"
    # A faster machine lists more in the same time, so the targets are for the time.
    yield Result(work, f"{megabytes:.0f} MB")
    for resource in _LISTED:
        share = honest.lists["seconds", resource] / honest.seconds
        work = f"The same: the part of the time in which the API server lists {resource}"
        yield Result(work, f"{share:.0%}", f"at most {MOST_SHARE:.0%}", 0 < share <= MOST_SHARE)
    work = "The same: the delay of a serving request"
    yield Result(work, f"{spread(delays, 1)} s", f"at most {MOST_DELAY} s", median(delays) <= MOST_DELAY)
    pages = sum(hopeless.lists["requests", resource] for resource in _LISTED)
    work = "The same cluster, with one request a second for 127.0.0.1: pages of Nodes and Services that are listed"
    yield Result(work, f"{pages:.0f}", "0", pages == 0)
