import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.kube.retries import Budget, Retries, delay
from tests.support.virtual_time import now, run


@given(st.integers(1, 10**12))
def test_the_backoff_is_capped_and_cannot_overflow(failures):
    assert 0.4 <= delay(failures) <= 60


async def waits(retries, key, times):
    found = []
    for _ in range(times):
        began = now()
        retries.later(key, "")
        assert await retries.next() == key
        found.append(now() - began)
    return found


def test_the_backoff_doubles_for_each_key_alone_and_is_forgotten():
    async def scenario():
        retries = Retries(Budget(1000))
        assert await waits(retries, "a", 9) == pytest.approx([0.5, 1, 2, 4, 8, 16, 32, 60, 60], rel=0.21)
        retries.later("a", "")
        assert await waits(retries, "b", 1) == pytest.approx([0.5], rel=0.21)
        retries.forget("a")
        assert await waits(retries, "a", 1) == pytest.approx([0.5], rel=0.21)

    run(scenario())


@pytest.mark.parametrize("after", [0, 1], ids=["before it is due", "once it is due"])
def test_a_forgotten_key_never_comes(after):
    async def scenario():
        retries = Retries(Budget(1000))
        retries.later("a", "")
        await asyncio.sleep(after)
        retries.forget("a")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(retries.next(), 999)

    run(scenario())


def flooded():
    budget = Budget(8)
    retries = Retries(budget)
    for key in range(1000):
        retries.later(key, "flooder")
    return budget, retries


def test_the_budget_overrides_the_cap_and_a_flood_delays_no_other_group():
    async def scenario():
        _, retries = flooded()
        await asyncio.sleep(1)
        retries.later("honest", "other")
        began, times = now(), {}
        while len(times) < 1001:
            key = await retries.next()
            times[key] = now() - began
        assert max(times.values()) == pytest.approx(1000 / 8)
        assert times["honest"] < 1

    run(scenario())


def test_retries_that_succeed_are_free_and_dear_ones_cost_more():
    async def scenario(pay):
        budget, retries = flooded()
        await asyncio.sleep(1)
        began = now()
        for _ in range(101):
            await retries.next()
            pay(budget)
        return now() - began

    assert run(scenario(Budget.refund)) == pytest.approx(0)
    assert run(scenario(lambda budget: budget.charge(2))) == pytest.approx(300 / 8)
