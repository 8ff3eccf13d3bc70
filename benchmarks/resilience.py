"""What a flood, a throttling server and the loss of a leader cost an honest node; what retries cost the server."""

import random
import signal
import time
from collections.abc import Iterator

from benchmarks import etcd, rig
from benchmarks.footprint import NODE_COUNT, realistic_node
from benchmarks.rig import Options, Result
from dev import rbac
from dev.api import NODES, in_parallel
from dev.approver import Approver
from dev.controlplane import ControlPlane
from dev.objects import node, renewal, serving
from tests.support.proxy import Proxy, status, stream

FLOOD = 5000


def flood(options: Options) -> Iterator[Result]:
    size = options.size(FLOOD)
    with rig.fresh_plane() as plane, rig.Stopwatch(plane.api) as stopwatch:
        api = plane.api
        api.put_node(node("honest", "honest"))
        api.put_node(node("flooder", "honest-2"))
        api.put_node(node("honest-2"))

        def restart() -> tuple[float, list[float], float]:
            """The time from the start to the approval of a request that waited; the delays of those filed just after
            it; and the requests a second once everything is judged."""
            waiting, began = api.file(serving("honest", "honest")), time.monotonic()
            with rig.ours(plane) as approver:
                first = stopwatch.when_approved(waiting) - began
                delays = [stopwatch.delay(api.file(serving("honest", "honest"))) for _ in range(20)]
                approver.wait_for(lambda: not approver.metric("pending", reason="NotYetJudged"), "the verdicts", 120)
                before, began = approver.metric("api_requests_total"), time.monotonic()
                time.sleep(10)
                return first, delays, (approver.metric("api_requests_total") - before) / (time.monotonic() - began)

        quiet, _, _ = restart()
        in_parallel(api.file, [serving("flooder", "honest-2") for _ in range(size)])
        flooded, delays, cost = restart()
    added = flooded - quiet
    work = f"{size:,} held CSRs of one node"
    # The request has the same signer as the flood, so it may be the last that the list brings.
    yield Result(f"{work}: delay added to a request that waits at a restart", f"{added:.2f} s", "under 4 s", added < 4)
    yield Result("The same: worst delay of 20 filed just after", f"{max(delays):.2f} s", "under 1 s", max(delays) < 1)
    yield Result("The same: requests a second afterwards, Events included", f"{cost:.1f}", "at most 10", cost <= 10)


def retries(options: Options) -> Iterator[Result]:
    """Counted by a proxy, from when every request has been tried once."""
    size = options.size(150)
    with rig.fresh_plane() as plane, Proxy(plane) as proxy:
        in_parallel(plane.api.file, [renewal(f"n{number}") for number in range(size)])
        proxy.inject(status(500), "patch")
        with _behind(proxy, plane) as approver:
            approver.wait_for(lambda: len(proxy.requests("patch")) >= size + 5, "the first retries", 120)
            failing = _requests_a_second(proxy)
    with rig.fresh_plane() as plane, Proxy(plane) as proxy:
        rbac.revoke_review(plane.api, "selfnodeserver", "system:nodes")
        in_parallel(plane.api.file, [serving(f"n{number}", "name") for number in range(size)])
        with _behind(proxy, plane) as approver:
            approver.wait_for(lambda: approver.metric("pending", reason="NotAuthorized") == size, "the verdicts", 120)
            refused = _requests_a_second(proxy)
    # A retry takes one token. That of a failed patch makes two requests, since it needs a new access review.
    for who, rate, most in (
        ("renewals whose patches fail", failing, 18),
        ("nodes whose reviews are refused", refused, 10),
    ):
        work = f"{size} {who}: requests a second, Events and Lease included"
        yield Result(work, f"{rate:.1f}", f"at most {most}", rate <= most)


def throttled(options: Options) -> Iterator[Result]:
    dice, delays = random.Random(0), []
    with rig.fresh_plane() as plane, Proxy(plane) as proxy, rig.Stopwatch(plane.api) as stopwatch:
        etcd.store(plane, NODES, map(realistic_node, range(options.size(NODE_COUNT))))
        plane.api.put_node(node("honest", "honest"))
        with _behind(proxy, plane) as approver:
            approver.ready().await_message("leading")
            proxy.inject(status(429, retry_after=1), when=lambda _: dice.random() < 0.2)
            for _ in range(5):
                time.sleep(rig.IDLE)
                delays.append(stopwatch.delay(plane.api.file(serving("honest", "honest"))))
    work = f"One serving request with {options.size(NODE_COUNT):,} Nodes, while 20% of requests get a 429"
    # Each 429 makes a list longer, and long lists are followed by a pause of up to 60 s.
    yield Result(work, f"{rig.spread(delays, 1)} s", "at most 75 s", max(delays) <= 75)


def huge_answer(options: Options) -> Iterator[Result]:
    """From a tenant's server. Tiny values, and text with one wide character, take the most memory for their size."""
    values = b"[%s]" % b",".join([b"{}"] * 4_000_000), '"\U0001f600'.encode() + b"x" * 12_000_000 + b'"'
    peaks = []
    with rig.fresh_plane() as plane, Proxy(plane) as proxy, rig.Stopwatch(plane.api) as stopwatch:
        for value in (*values, b"[%s]" % b",".join([b"{}"] * 5_000_000)):
            item = b'{"metadata": {"name": "huge", "resourceVersion": "1"}, "spec": {"huge": %s}}' % value
            page = b'{"metadata": {"resourceVersion": "1"}, "items": [%s]}' % item
            fault = proxy.inject(stream(page), "list", "nodes", times=1)
            with _behind(proxy, plane) as approver:
                approver.ready().wait_for(lambda fault=fault: fault.hits, "the answer")
                stopwatch.when_approved(plane.api.file(renewal("n1")))
                peaks.append(rig.peak_mib(approver))
                approver.terminate()
    work = "One object of 12 MB, or one past the limit: peak memory"
    yield Result(work, f"{max(peaks):.0f} MiB", "under 256 MiB", max(peaks) < 256)


def _behind(proxy: Proxy, plane: ControlPlane) -> Approver:
    plane.kubeconfig(plane.folder / "approver.kubeconfig", {"token": rig.token(plane)}, server=proxy.url)
    return rig.ours(plane, "--leader-elect")


def _requests_a_second(proxy: Proxy) -> float:
    before, began = len(proxy.seen), time.monotonic()
    time.sleep(10)
    return (len(proxy.seen) - before) / (time.monotonic() - began)


def takeover(options: Options) -> Iterator[Result]:
    with rig.fresh_plane() as plane, rig.Stopwatch(plane.api) as stopwatch:

        def one(number: signal.Signals) -> float:
            with rig.ours(plane, "--leader-elect") as leader:
                leader.await_message("leading")
                with rig.ours(plane, "--leader-elect") as standby:
                    standby.ready().await_message("standing by")
                    began = time.monotonic()
                    leader.popen.send_signal(number)
                    leader.popen.wait()
                    seconds = stopwatch.when_approved(plane.api.file(renewal("n1"))) - began
                    standby.terminate()
            return seconds

        for how, number, most in (("a graceful stop", signal.SIGTERM, 5), ("a kill", signal.SIGKILL, 25)):
            worst = max(one(number) for _ in range(options.rounds))
            yield Result(
                f"From {how} to the standby's first approval, worst", f"{worst:.1f} s", f"{most} s", worst <= most
            )
