import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.tasks import backoff, cancel, in_parallel, keep_running
from csr_approver.token_bucket import TokenBucket
from tests.support.virtual_time import now, run


def driven(test):
    return lambda: run(test())


@given(st.integers(1, 10**12))
def test_the_backoff_is_capped_and_cannot_overflow(failures):
    assert 0.4 <= backoff(failures) <= 60


@driven
async def test_cancel_lets_the_quick_finish():
    quick, slow = (asyncio.create_task(asyncio.sleep(seconds)) for seconds in (1, 9))
    await cancel(quick, slow, after=2)
    assert (quick.cancelled(), slow.cancelled()) == (False, True)


@driven
async def test_in_parallel_keeps_the_order_and_the_limit():
    began = now()
    assert await in_parallel(lambda seconds: asyncio.sleep(seconds, seconds), [5, 1, 2, 3], at_once=2) == [5, 1, 2, 3]
    assert now() - began == 6


@driven
async def test_the_first_error_in_parallel_is_raised_and_leaves_nothing_running():
    async def divide(seconds):
        await asyncio.sleep(seconds)
        return 1 / seconds

    with pytest.raises(ZeroDivisionError):
        await in_parallel(divide, [9, 0, 9], at_once=2)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@driven
async def test_work_is_started_again_until_it_returns():
    began, faults = now(), []

    async def fail_twice():
        if len(faults) < 2:
            raise RuntimeError

    await keep_running(fail_twice, faults.append)
    assert (len(faults), now() - began) == (2, 10)


@driven
async def test_a_bucket_gives_its_burst_at_once_and_then_its_rate():
    bucket = TokenBucket(rate=2, burst=3)
    await asyncio.sleep(100)
    began, times = now(), []
    for tokens in (1, 2, 1, 8):
        await bucket.take(tokens)
        times.append(now() - began)
    assert (times, bucket.try_take()) == ([0, 0, 0.5, 4.5], False)
    await asyncio.sleep(0.5)
    assert [bucket.try_take(), bucket.try_take()] == [True, False]
