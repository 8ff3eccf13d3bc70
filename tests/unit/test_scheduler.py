"""The scheduler on a driven clock, with a `reconcile` that returns what each test tells it to."""

import asyncio
import gc
import weakref
from itertools import pairwise
from typing import NamedTuple

import pytest

from csr_approver.controller.scheduler import RECHECK_SHARE, Done, Retry, Scheduler, Wait, new_recheck_budget
from csr_approver.token_bucket import TokenBucket
from tests.support.virtual_time import now, run


class Key(NamedTuple):
    name: object
    group: str = ""
    rank: float = 0
    size: int = 0


A, B, POLLED = Key("a"), Key("b"), Key("polled")


class Rig:
    def __init__(self, result, workers=4, takes=0, costly=()):
        """`result` gives the result for a key. Each reconcile takes `takes` seconds."""
        self.runs, self.began, self.is_leading = [], now(), asyncio.Event()
        self.is_leading.set()

        async def reconcile(key):
            self.runs.append((key, now() - self.began))
            await asyncio.sleep(takes)
            return result(key)

        self.scheduler = Scheduler(
            reconcile, TokenBucket(8), new_recheck_budget(), self.is_leading.wait, lambda key: key in costly
        )
        self._task = asyncio.create_task(self.scheduler.run(workers))

    async def add(self, *keys, then_wait=1):
        for key in keys:
            self.scheduler.add(key)
        await asyncio.sleep(then_wait)

    async def wake(self, topic):
        self.scheduler.wake(topic)
        await asyncio.sleep(1)

    def times(self, key):
        return [time for ran, time in self.runs if ran == key]


def driven(test):
    return lambda: run(test())


@driven
async def test_a_topic_wakes_just_the_keys_that_wait_for_it_now():
    topics = {A: ("x",), B: ("y",)}
    rig = Rig(lambda key: Wait(on=topics[key]))
    await rig.add(A, B)
    topics[A] = ("z",)
    for topic in "xxz":
        await rig.wake(topic)
    assert (rig.times(A), rig.times(B)) == ([0, 1, 3], [0])


@driven
async def test_a_topic_that_keeps_changing_looks_at_each_waiter_once_until_it_has_run():
    class Counting(list):
        def __contains__(self, key):
            self.append(key)
            return False

    rig = Rig(lambda _: Wait(on=("x",)), costly=(looked_at := Counting()))
    await rig.add(A)
    for _ in range(100):
        rig.scheduler.wake("x")
    await asyncio.sleep(1)
    await rig.wake("x")
    assert (len(looked_at), rig.times(A)) == (3, [0, 1, 2])


@driven
async def test_a_future_wakes_its_waiters_when_it_is_done():
    future = asyncio.get_running_loop().create_future()
    rig = Rig(lambda _: Done() if future.done() else Wait(on=(future,)))
    await rig.add(A, B, then_wait=5)
    future.set_result(None)
    await asyncio.sleep(99)
    assert rig.times(A) == rig.times(B) == [0, 5]


@driven
async def test_each_result_replaces_the_timer_of_the_last():
    results = iter([Wait(on=("x",), after=30), Wait(after=10), Done()])
    rig = Rig(lambda _: next(results))
    await rig.add(A)
    await rig.wake("x")
    await asyncio.sleep(99)
    assert rig.times(A) == [0, 1, 11]


@driven
async def test_the_backoff_doubles_and_starts_again_after_done():
    results = iter([Retry()] * 9 + [Done(), Retry(), Done()])
    rig = Rig(lambda _: next(results))
    await rig.add(A, then_wait=1000)
    await rig.add(A, then_wait=10)
    gaps = [later - earlier for earlier, later in pairwise(rig.times(A))]
    assert gaps[:9] + gaps[10:] == pytest.approx([0.5, 1, 2, 4, 8, 16, 32, 60, 60, 0.5], rel=0.21)


@driven
async def test_a_key_added_while_it_runs_runs_once_more_and_never_beside_itself():
    rig = Rig(lambda _: Done(), takes=5)
    for _ in range(3):
        await rig.add(A)
    await asyncio.sleep(99)
    assert rig.times(A) == [0, 5]


@pytest.mark.parametrize("when", [1, 5.1], ids=["while it runs", "while it waits"])
def test_a_forgotten_key_never_comes_back(when):
    async def scenario():
        rig = Rig(lambda _: Retry(on=("x",)), takes=5)
        await rig.add(A, then_wait=when)
        rig.scheduler.forget(A)
        await asyncio.sleep(99)
        await rig.wake("x")
        assert rig.times(A) == [0]

    run(scenario())


@driven
async def test_a_polled_key_is_retried_once_for_all_its_waiters_and_only_while_it_has_some():
    rig = Rig(lambda key: Retry() if key == POLLED else Wait(polling=(POLLED,)))
    await rig.add(A, B, then_wait=5)
    assert len(rig.times(POLLED)) == 3
    rig.scheduler.forget(A)
    await asyncio.sleep(5)
    rig.scheduler.forget(B)
    await asyncio.sleep(999)
    assert (len(rig.times(POLLED)), rig.times(A), rig.times(B)) == (4, [0], [0])


FLOOD = [Key(number, "flooder") for number in range(500)]


@driven
async def test_eight_retries_run_a_second_and_a_flood_of_them_delays_no_other_group():
    rig = Rig(lambda _: Retry())
    await rig.add(*FLOOD)
    await rig.add(A, then_wait=30)
    assert sum(10 <= time < 30 for _, time in rig.runs) == pytest.approx(8 * 20, abs=2)
    assert rig.times(A)[1] - rig.times(A)[0] < 1.5


@driven
async def test_judging_again_is_paced_by_its_cost_and_delays_neither_a_new_key_nor_another_groups_hold():
    rig = Rig(lambda key: Wait(on=(key.group,), cpu_seconds=0.02 if key.group else 0.001))
    await rig.add(*FLOOD, A)
    for _ in range(10):
        await rig.wake("flooder")
    assert len(rig.runs) - len(FLOOD) == pytest.approx(10 * RECHECK_SHARE / 0.02, abs=6)
    rig.scheduler.wake("")
    await rig.add(B)
    assert (rig.times(A), rig.times(B)) == ([0, pytest.approx(11, abs=0.21)], [11])


def test_nothing_keeps_the_topics_of_a_scheduler_that_has_gone():
    async def scenario():
        topic = asyncio.Event()
        await Rig(lambda _: Wait(on=(topic,))).add(A)
        return weakref.ref(topic)

    reference = run(scenario())
    gc.collect()
    assert reference() is None


@driven
async def test_a_backlog_of_retries_is_not_paced_once_they_succeed():
    rig = Rig(lambda key: Retry() if now() == rig.began else Done())
    await rig.add(*FLOOD)
    assert len(rig.runs) == 2 * len(FLOOD)


@driven
async def test_a_backlog_of_holds_is_not_paced_once_they_are_approved():
    rig = Rig(lambda key: Wait(on=("x",), cpu_seconds=0.02) if now() == rig.began else Done())
    await rig.add(*FLOOD)
    await rig.wake("x")
    assert len(rig.runs) == 2 * len(FLOOD)


@driven
async def test_costly_keys_wait_for_the_budget_and_others_do_not():
    rig = Rig(lambda _: Wait(), costly=set(FLOOD))
    await rig.add(*FLOOD, A, then_wait=10)
    assert (rig.times(A), len(rig.runs)) == ([0], pytest.approx(81, abs=2))


@driven
async def test_no_more_run_at_once_than_there_are_workers_and_none_starts_on_a_standby():
    rig = Rig(lambda _: Done(), workers=2, takes=1)
    await rig.add(*FLOOD[:6], then_wait=1.5)
    rig.is_leading.clear()
    await asyncio.sleep(8.5)
    rig.is_leading.set()
    await asyncio.sleep(5)
    assert [time for _, time in rig.runs] == [0, 0, 1, 1, 10, 10]


@pytest.mark.parametrize(("size", "most"), [(1500, 64), (44_000, 3)])
def test_few_large_keys_start_in_one_turn_of_the_event_loop(size, most):
    async def scenario():
        rig, seen = Rig(lambda _: Done(), workers=64, takes=1), []
        for number in range(64):
            rig.scheduler.add(Key(number, size=size))
        while len(rig.runs) < 64:
            await asyncio.sleep(0)
            seen.append(len(rig.runs))
        assert max(later - earlier for earlier, later in pairwise([0, *seen])) == most

    run(scenario())
