"""When a leader renews, and a standby looks. tests/integration/test_lease.py has the election's rules."""

import asyncio
from contextlib import suppress

import pytest

from csr_approver.kube.client import ApiError
from csr_approver.kube.lease import RETRY_EVERY, SPARING_RENEW_EVERY, Lease
from tests.support import virtual_time


def attempts(renew_every, second_fails_after=None, leads=True, seconds=13):
    """The times at which a replica goes to the Lease, in its first `seconds`."""
    times = []

    class Timed(Lease):
        def remaining(self):
            return int(leads)

        async def step(self):
            times.append(virtual_time.now())
            if len(times) == 2 and second_fails_after is not None:
                await asyncio.sleep(second_fails_after)
                raise ApiError(0, "no answer")

    async def lead():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await Timed(None, "", "a", virtual_time.now).run(lambda _: None, renew_every)

    virtual_time.run(lead())
    return [round(time - times[0], 1) for time in times]


@pytest.mark.parametrize(
    ("renew_every", "second_fails_after", "expected"),
    [
        (RETRY_EVERY, None, [0, 2, 4, 6, 8, 10, 12]),
        (SPARING_RENEW_EVERY, None, [0, 4, 8, 12]),
        (SPARING_RENEW_EVERY, 0.1, [0, 4, 6, 8, 12]),
        (SPARING_RENEW_EVERY, 4.1, [0, 4, 8.1, 12]),
    ],
)
def test_a_renewal_that_fails_or_hangs_is_tried_again_before_the_leadership_ends(
    renew_every, second_fails_after, expected
):
    assert attempts(renew_every, second_fails_after) == expected


def test_a_sparing_standby_looks_often_only_while_a_handover_is_likely():
    times = attempts(SPARING_RENEW_EVERY, leads=False, seconds=30)
    assert times == [0, 2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28]
