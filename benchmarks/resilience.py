"""What a flood and the loss of a leader cost an honest node."""

import signal
import time
from collections.abc import Iterator

from benchmarks import rig
from benchmarks.rig import Result
from dev.api import in_parallel
from dev.objects import node, renewal, serving

FLOOD = 5000


def flood(_: int) -> Iterator[Result]:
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
        in_parallel(api.file, [serving("flooder", "honest-2") for _ in range(FLOOD)])
        flooded, delays, cost = restart()
    added = flooded - quiet
    work = "5,000 held CSRs of one node"
    yield Result(f"{work}: delay added to a request that waits at a restart", f"{added:.2f} s", "under 1 s", added < 1)
    yield Result("The same: worst delay of 20 filed just after", f"{max(delays):.2f} s", "under 1 s", max(delays) < 1)
    yield Result("The same: requests a second afterwards, Events included", f"{cost:.1f}", "at most 10", cost <= 10)


def takeover(rounds: int) -> Iterator[Result]:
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
            worst = max(one(number) for _ in range(rounds))
            yield Result(
                f"From {how} to the standby's first approval, worst", f"{worst:.1f} s", f"{most} s", worst <= most
            )
