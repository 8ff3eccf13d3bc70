"""Many objects of 1.4 MB: what they cost in memory and in CPU, and how long honest requests wait behind them."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator

from benchmarks import rig
from benchmarks.rig import Options, Result
from csr_approver.kube.streams import read_page
from dev.api import CSRS, NODES
from dev.objects import bootstrap, node, renewal, serving
from tests.support.large import SERVICES, create, large_csr, large_node, large_service

COUNT = 170
MOST_MIB, MOST_SECONDS, MOST_TIMES = 256, 60, 5
_CHUNK_BYTES = 16 * 1024  # one TLS record

_KINDS = {"CSRs": (CSRS, large_csr), "Nodes": (NODES, large_node), "Services": (SERVICES, large_service)}


def many(kind: str, options: Options) -> Iterator[Result]:
    """The honest requests wait at our start, and their names come after all the large ones in a list."""
    (path, make), count = _KINDS[kind], options.size(COUNT)
    delays, peaks = [], []
    with rig.fresh_plane() as plane:
        api = plane.api
        api.put_node(node("worker", "worker"))
        for number in range(count):
            create(api, path, make(f"large-{number}"))
        for number in range(options.rounds):
            with rig.Stopwatch(api) as stopwatch:
                honest = bootstrap(f"new-{number}"), renewal("worker"), serving("worker", "worker")
                names = [api.file(csr | {"metadata": {"name": f"z-{csr['metadata']['name']}"}}) for csr in honest]
                began = time.monotonic()
                with rig.ours(plane) as approver:
                    delays.append(max(map(stopwatch.when_approved, names)) - began)
                    peaks.append(rig.peak_mib(approver.ready(timeout=600)))
    work = f"{count} {kind} of 1.4 MB: peak memory"
    yield Result(work, f"{max(peaks):.0f} MiB", f"under {MOST_MIB} MiB", max(peaks) < MOST_MIB)
    work = "The same: from our start until a join, a renewal and a serving request are all approved"
    yield Result(work, f"{rig.spread(delays, 1)} s", f"at most {MOST_SECONDS} s", max(delays) <= MOST_SECONDS)


def cost(options: Options) -> Iterator[Result]:
    """The CPU time to read one page that the API server sent, against `json.loads` on the whole of it."""
    fields = {f"f:{number}": {} for number in range(100_000)}
    entry = {"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields}
    shapes = {
        "one long text": large_node("n"),
        "a text of quotes and backslashes": node("n") | {"spec": {"providerID": '"\\' * 700_000}},
        "100,000 managed fields": node("n") | {"metadata": {"name": "n", "managedFields": [entry]}},
        "250,000 empty images": node("n") | {"status": {"images": [{}] * 250_000}},
    }
    with rig.fresh_plane() as plane:
        for shape, item in shapes.items():
            plane.api.raw("POST", NODES, item)
            page = plane.api.raw("GET", NODES).data
            plane.api.raw("DELETE", f"{NODES}/n")
            ours, plain = _least_cpu_seconds(_read_in_chunks, page), _least_cpu_seconds(json.loads, page)
            work = f"Reading a Node with {shape}, {len(page) / 1e6:.1f} MB of JSON, against `json.loads`"
            measured = f"{ours / plain:.1f} times: {1000 * ours:.0f} against {1000 * plain:.0f} ms"
            yield Result(work, measured, f"at most {MOST_TIMES} times", ours <= MOST_TIMES * plain)


def _read_in_chunks(page: bytes) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(page), _CHUNK_BYTES):
            yield page[start : start + _CHUNK_BYTES]

    asyncio.run(read_page(chunks(), lambda _: None))


def _least_cpu_seconds(read: Callable[[bytes], object], page: bytes) -> float:
    seconds = []
    for _ in range(7):
        began = time.process_time()
        read(page)
        seconds.append(time.process_time() - began)
    return min(seconds)
