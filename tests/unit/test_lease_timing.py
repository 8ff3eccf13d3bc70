"""When a replica goes to the Lease. tests/integration/test_lease.py has the election's rules."""

import asyncio
from contextlib import suppress

import pytest

from csr_approver.kube.client import ApiError
from csr_approver.kube.lease import RENEW_EVERY, RENEW_EVERY_IN_DISCOVERY, Lease
from tests.support import virtual_time


def attempts(renew_every, second_fails_after=None, starts_at=0):
    """The times at which a replica goes to the Lease, in its first 13 seconds."""
    times = []

    class Timed(Lease):
        async def step(self):
            times.append(virtual_time.now())
            if len(times) == 2 and second_fails_after is not None:
                await asyncio.sleep(second_fails_after)
                raise ApiError(0, "no answer")

    async def lead():
        await asyncio.sleep(starts_at)
        with suppress(TimeoutError):
            async with asyncio.timeout(13):
                await Timed(None, "", "a", virtual_time.now).run(lambda _: None, renew_every)

    virtual_time.run(lead())
    return [round(time - times[0] + starts_at, 2) for time in times]


@pytest.mark.parametrize(
    ("renew_every", "second_fails_after", "expected"),
    [
        (RENEW_EVERY, None, [0, 2, 4, 6, 8, 10, 12]),
        (RENEW_EVERY_IN_DISCOVERY, None, [0, 4, 8, 12]),
        (RENEW_EVERY_IN_DISCOVERY, 0.1, [0, 4, 6, 10]),
        (RENEW_EVERY_IN_DISCOVERY, 4.1, [0, 4, 8.1, 12]),
    ],
)
def test_a_renewal_that_fails_or_hangs_is_tried_again_before_the_leadership_ends(
    renew_every, second_fails_after, expected
):
    assert attempts(renew_every, second_fails_after) == expected


def test_leases_that_start_close_together_are_renewed_together():
    assert attempts(RENEW_EVERY, starts_at=0.03)[1:] == attempts(RENEW_EVERY, starts_at=0.1)[1:] == [2, 4, 6, 8, 10, 12]
