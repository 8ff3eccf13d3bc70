"""The order in which clusters reconnect. tests/integration/test_faults.py has which ones must wait."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from csr_approver.kube.reconnect_limit import AT_ONCE, COUNTS_FOR_SECONDS, ReconnectLimit, Server
from tests.support import virtual_time


def admitted_at(attempts):
    """Each is a name, the seconds that it takes, the turns that it has wasted, and its timeout. They come in order."""
    times = {}

    async def run():
        limit, began = ReconnectLimit(), virtual_time.now()

        async def connect(name, seconds, slow_failures=0, timeout=100):
            async with asyncio.timeout(timeout), limit.turn(Server(slow_failures)):
                times[name] = round(virtual_time.now() - began, 3)
                await asyncio.sleep(seconds)

        await asyncio.gather(*(connect(*attempt) for attempt in attempts), return_exceptions=True)

    virtual_time.run(run())
    return times


def test_a_few_connect_at_once_and_the_newest_goes_next():
    times = admitted_at([(number, 0.1) for number in range(3 * AT_ONCE)])
    assert Counter(times.values()) == {0: AT_ONCE, 0.1: AT_ONCE, 0.2: AT_ONCE}
    assert (times[3 * AT_ONCE - 1], times[AT_ONCE]) == (0.1, 0.2)


def test_however_many_servers_hang_one_that_works_waits_for_one_turn():
    hanging = [(number, 60, 1) for number in range(20 * AT_ONCE)]
    times = admitted_at([*hanging[:AT_ONCE], ("works", 0.1), *hanging[AT_ONCE:]])
    assert times["works"] == COUNTS_FOR_SECONDS
    assert len(times) == len(hanging) + 1


def test_an_attempt_that_times_out_gives_up_its_turn_or_its_place():
    running = [(number, 60, 0, 0.5) for number in range(AT_ONCE)]
    waiting = [(f"gone-{number}", 60, 0, (0.2, 0.5)[number % 2]) for number in range(2 * AT_ONCE)]
    patient = [(f"patient-{number}", 60) for number in range(AT_ONCE)]
    times = admitted_at([*running, *patient, *waiting])
    assert [times[name] for name, _ in patient] == [0.5] * AT_ONCE


async def refuses():
    raise ConnectionRefusedError


async def hangs():
    await asyncio.Event().wait()


async def works():
    await asyncio.sleep(0.01)


@pytest.mark.parametrize(("outage", "attempts"), [(refuses, 50), (hangs, 3)])
def test_after_a_short_outage_a_server_goes_ahead_of_hundreds_that_keep_hanging(outage, attempts):
    async def run():
        limit, ours = ReconnectLimit(), Server()

        async def attempt(server, connect):
            with suppress(OSError):
                async with asyncio.timeout(4), limit.turn(server):
                    await connect()

        async def keep_hanging(server, start):
            await asyncio.sleep(start)
            while True:
                await attempt(server, hangs)

        others = [asyncio.create_task(keep_hanging(Server(), number / 75)) for number in range(300)]
        await asyncio.sleep(60)
        for _ in range(attempts):
            await attempt(ours, outage)
        wasted, began = ours.slow_failures, virtual_time.now()
        await attempt(ours, works)
        assert not any(task.done() for task in others)
        return wasted, ours.slow_failures, virtual_time.now() - began < COUNTS_FOR_SECONDS

    assert virtual_time.run(run()) == (attempts if outage is hangs else 0, 0, True)
