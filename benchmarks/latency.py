"""The delay of one request, from its creation to its approval, beside the built-in approver."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from statistics import median

from benchmarks import etcd, rig
from benchmarks.footprint import realistic_node
from benchmarks.rig import IDLE, Options, Result, spread
from dev.api import NODES
from dev.objects import bootstrap, node, renewal, serving

IN_A_ROW, NODE_COUNT = 20, 100

_KINDS = {"renewal": renewal, "join": bootstrap, "serving request": lambda _: serving("n1", "n1", "10.0.0.1")}
_IN_A_ROW, _AFTER_IDLING = "0.1 s after the last", f"{IDLE} s after the last"


def latency(options: Options) -> Iterator[Result]:
    delays: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        # Each approver has a control plane to itself, so that both can be idle at once.
        timers = {"ours": _timer(stack, rig.ours), "built-in": _timer(stack, rig.built_in)}
        for number in range(options.rounds):
            for kind in _KINDS:
                sides = ["ours"] if kind == "serving request" else sorted(timers, reverse=bool(number % 2))
                if kind != "renewal":  # A renewal needs no Nodes.
                    time.sleep(IDLE)
                    for side in sides:
                        delays[kind, _AFTER_IDLING, side].append(timers[side](kind))
                for side in sides:
                    in_a_row = [timers[side](kind) for _ in range(options.size(IN_A_ROW))]
                    delays[kind, _IN_A_ROW, side].append(median(in_a_row))
    for kind, when in (("renewal", _IN_A_ROW), ("join", _IN_A_ROW), ("join", _AFTER_IDLING)):
        own, other = (spread(delays[kind, when, side], 1) for side in timers)
        yield Result(f"One {kind}, {when}, against the built-in", f"{own} against {other} ms")
    for when in (_IN_A_ROW, _AFTER_IDLING):
        own = delays["serving request", when, "ours"]
        work = f"One serving request with {NODE_COUNT} Nodes, {when}"
        yield Result(work, f"{spread(own, 1)} ms", "at most 100 ms", median(own) <= 100)


def _timer(stack: ExitStack, start: rig.Start) -> Callable[[str], float]:
    """Starts an approver. The result files one request of a kind, and gives its delay in milliseconds."""
    plane, numbers = stack.enter_context(rig.fresh_plane()), count()
    etcd.store(plane, NODES, map(realistic_node, range(2, NODE_COUNT + 1)))
    plane.api.put_node(node("n1", "n1", "10.0.0.1"))
    stopwatch = stack.enter_context(rig.Stopwatch(plane.api))
    stack.enter_context(start(plane))

    def one(kind: str) -> float:
        csr = _KINDS[kind](f"node-{next(numbers)}")
        time.sleep(0.05)
        return 1000 * stopwatch.delay(plane.api.file(csr))

    one("renewal")  # It waits for the start.
    return one
