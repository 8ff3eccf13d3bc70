"""How requests share a costly read, and how often it is made, on a driven clock."""

import asyncio
from itertools import pairwise

import pytest

from csr_approver.facts.shared_read import SharedRead
from tests.support.virtual_time import driven, now, run


class Lists:
    def __init__(self, takes, works=True, size=10**10):
        self.takes, self.works, self.began, self.waits = takes, works, [], []
        self.shared = SharedRead(self.read, lambda: size * len(self.began))

    async def read(self):
        self.began.append(now())
        await asyncio.sleep(self.takes)
        return self.works

    async def request(self):
        seen = now()
        await self.shared.after(seen)
        assert any(seen <= began <= now() - self.takes + 1e-6 for began in self.began)
        self.waits.append(now() - seen)

    async def one_a_second(self, seconds):
        async with asyncio.TaskGroup() as group:
            for _ in range(seconds):
                group.create_task(self.request())
                await asyncio.sleep(1)


@driven
async def test_a_lone_request_waits_only_for_its_list():
    lists = Lists(takes=5)
    for _ in range(3):
        await lists.request()
        await asyncio.sleep(60)
    assert lists.waits == pytest.approx([5, 5, 5])


@driven
async def test_requests_from_before_a_list_share_it_and_later_ones_share_the_next():
    lists, seen = Lists(takes=1), now()
    first = lists.shared.after(seen)
    await asyncio.sleep(0.5)
    assert lists.shared.after(seen) is first
    await asyncio.gather(lists.request(), lists.request())
    assert len(lists.began) == 2


@pytest.mark.parametrize("takes", [0.3, 2, 5])
def test_lists_take_a_tenth_of_the_time(takes):
    async def scenario():
        lists = Lists(takes)
        await lists.one_a_second(1200)
        assert len(lists.began) * takes / 1200 == pytest.approx(0.1, abs=0.012)

    run(scenario())


@pytest.mark.parametrize(("works", "apart"), [(True, 90), (False, 30)])
def test_the_pause_is_at_most_a_minute_and_none_follows_a_failure(works, apart):
    async def scenario():
        lists = Lists(takes=30, works=works)
        await lists.one_a_second(400)
        assert max(later - earlier for earlier, later in pairwise(lists.began)) == pytest.approx(apart)

    run(scenario())


@driven
async def test_stopping_ends_the_list_and_the_one_that_waits():
    lists = Lists(takes=5)
    first = lists.shared.after(now())
    await asyncio.sleep(1)
    second = lists.shared.after(now())
    await lists.shared.stop()
    assert (first.cancelled(), second.cancelled(), len(lists.began)) == (True, True, 1)


@driven
async def test_a_small_list_that_is_slow_because_we_are_busy_earns_no_pause():
    lists = Lists(takes=3, size=100_000)
    for _ in range(10):
        await lists.request()
    assert lists.waits == pytest.approx([3] * 10)
