"""What held CSRs cost, when there are very many, or they are very large."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from statistics import median

from benchmarks import etcd, rig
from benchmarks.rig import Options, Result, spread
from dev.api import CSRS
from dev.approver import Approver
from dev.controlplane import ControlPlane
from dev.objects import Json, bootstrap, node, serving, x509_request
from dev.processes import wait_for

MOST_MIB, MOST_DELAY = 220, 8
MOST_JOIN_DELAY = 60  # It waits for the whole list.
JUDGING = 20  # seconds that a flood is given to be judged


def _fill(plane: ControlPlane, model: Json, variants: Iterable[tuple[str, Json]]) -> None:
    """With copies of a CSR that was really filed. A variant is a name, and what differs in the spec."""
    filed = plane.api.csr(plane.api.file(model))
    copies = (
        filed | {"metadata": filed["metadata"] | {"name": name}, "spec": filed["spec"] | spec}
        for name, spec in variants
    )
    etcd.store(plane, CSRS, copies)


def _await_holds(approver: Approver, reason: str, number: int, timeout: float = 600) -> None:
    def done() -> bool:
        return approver.metric("decisions_total", reason=reason) >= number

    wait_for(done, f"{number} verdicts of {reason}", timeout, every=1)


def _memory(work: str, peaks: list[float]) -> Result:
    return Result(work, f"{max(peaks):.0f} MiB", f"under {MOST_MIB} MiB", max(peaks) < MOST_MIB)


def many(requesters: int, options: Options) -> Iterator[Result]:
    """Tokens ask for a live Node's name. Each round is a restart, and only the last waits for the verdicts."""
    size, at_start, joins, later, peaks = options.size(100_000), [], [], [], []
    with rig.fresh_plane() as plane:
        api = plane.api
        api.put_node(node("honest", "honest"))
        variants = ((f"held-{n}", {"username": f"system:bootstrap:{n % requesters:06}"}) for n in range(size))
        _fill(plane, bootstrap("honest"), variants)

        def honest_delay() -> float:
            name = f"the-last-in-a-list-{time.monotonic_ns()}"
            return stopwatch.delay(api.file(serving("honest", "honest", name=name)))

        with rig.Stopwatch(api) as stopwatch:
            for number in range(1, options.rounds + 1):
                with rig.ours(plane) as approver:
                    approver.wait_for(lambda approver=approver: approver.get("/healthz")[0], "/healthz", every=0.05)
                    join = api.file(bootstrap(f"new-{number}", f"the-last-join-{number}"))
                    at_start.append(honest_delay())
                    joins.append(stopwatch.delay(join))
                    approver.ready(timeout=600)
                    later.append(max(honest_delay() for _ in range(5)))
                    if number == options.rounds:
                        with suppress(TimeoutError):
                            _await_holds(approver, "NodeIsLive", size, JUDGING)
                        judged, last = approver.metric("decisions_total", reason="NodeIsLive"), honest_delay()
                    peaks.append(rig.peak_mib(approver))
    who = "one requester" if requesters == 1 else f"{min(requesters, size):,} requesters"
    yield _memory(f"{size:,} held CSRs from {who}: peak memory, with {judged:,.0f} judged", peaks)
    for when, delays in (("as we start", at_start), ("once we are ready, worst of 5", later), ("at the end", [last])):
        work, met = f"The same: an honest serving request filed {when}", median(delays) <= MOST_DELAY
        yield Result(work, f"{spread(delays, 2)} s", f"at most {MOST_DELAY} s", met)
    work, met = "The same: an honest join filed as we start", median(joins) <= MOST_JOIN_DELAY
    yield Result(work, f"{spread(joins, 1)} s", f"at most {MOST_JOIN_DELAY} s", met)


def long_names(options: Options) -> Iterator[Result]:
    size, peaks, logged = options.size(900), [], []
    with rig.fresh_plane() as plane:
        plane.api.put_node(node("live"))
        _fill(plane, bootstrap("live"), ((f"{n}-".ljust(500_000, "x"), {}) for n in range(size)))
        for _ in range(options.rounds):
            with rig.ours(plane) as approver:
                _await_holds(approver, "UnreadableRequest", size)
                peaks.append(rig.peak_mib(approver))
                logged.append(approver.log.stat().st_size / size / 1000)
    yield _memory(f"{size:,} held CSRs with names of 500 kB: peak memory", peaks)
    yield Result("The same: logged for each", f"{spread(logged, 1)} kB")


def many_ips(options: Options) -> Iterator[Result]:
    size, costs = options.size(2000), []

    def variant(number: int) -> tuple[str, Json]:
        ips = [str(ip_address("10.0.0.0") + 500 * number + offset) for offset in range(500)]
        return f"held-{number}", {"request": x509_request("system:node:missing", ips)}

    with rig.fresh_plane() as plane:
        plane.api.put_node(node("unrelated", "unrelated"))
        _fill(plane, serving("missing", "missing"), map(variant, range(size)))
        with rig.ours(plane) as approver:
            _await_holds(approver, "NodeNotFound", size)
            for number in range(options.rounds):
                before = _cpu_once_quiet(approver)
                plane.api.put_node(node("unrelated", "unrelated", labels={"round": str(number)}))
                costs.append(_cpu_once_quiet(approver) - before)
            peak = rig.peak_mib(approver)
    work = f"{size:,} held CSRs of 500 IPs each: CPU for one label change on an unrelated Node"
    yield Result(work, f"{spread(costs, 2)} s", "under 1 s", median(costs) < 1)
    yield _memory("The same: peak memory", [peak])


def woken(options: Options) -> Iterator[Result]:
    """A node changes its own Node once a second, and each change concerns all of its held requests."""
    size, ips = options.size(200), [str(ip_address("10.1.0.0") + offset) for offset in range(500)]
    with rig.fresh_plane() as plane:
        api, stop = plane.api, threading.Event()
        for item in (node("noisy", *ips), node("owner", ips[-1]), node("honest", "honest")):
            api.put_node(item)
        _fill(plane, serving("noisy", *ips), ((f"held-{number}", {}) for number in range(size)))

        def change_a_label() -> None:
            while not stop.wait(1):
                api.put_node(node("noisy", *ips, labels={"time": str(time.monotonic_ns())}))

        with rig.ours(plane) as approver, rig.Stopwatch(api) as stopwatch:
            _await_holds(approver, "AddressConflict", size)
            (noise := threading.Thread(target=change_a_label, daemon=True)).start()
            busy, delays = rig.idle_percent(approver, 10), []
            for number in range(5):
                time.sleep(1.1)
                delays += [
                    stopwatch.delay(api.file(csr)) for csr in (bootstrap(f"new-{number}"), serving("honest", "honest"))
                ]
            stop.set()
            noise.join()
    work = f"{size} held CSRs of 500 IPs, whose Node changes each second: an honest request, worst of 10"
    yield Result(work, f"{max(delays):.2f} s, at {busy:.0f}% of a core", "at most 4 s", max(delays) <= 4)


def _cpu_once_quiet(approver: Approver) -> float:
    """Its CPU seconds so far, after two seconds in which it used under 5% of a core."""
    wait_for(lambda: rig.idle_percent(approver, 2) < 5, "the approver to go quiet", timeout=600)
    return rig.cpu_seconds(approver)
