"""The election's rules, one at a time: on a real API server, with clocks that the test moves."""

import asyncio
from contextlib import suppress

import pytest

from csr_approver.kube import lease as module
from csr_approver.kube.client import ApiError
from csr_approver.kube.lease import Lease, new_identity
from dev.api import LEASE, LEASES
from tests.support import proxy as faults
from tests.support.clients import connected


class Candidate:
    def __init__(self, runner, client, name, now):
        self.now, self._runner = now, runner
        self.lease = Lease(client, "kube-system", name, lambda: self.now)

    def step(self, after=0):
        """Whether it leads afterwards."""
        self.now += after
        with suppress(ApiError):
            self._runner.run(self.lease.step())
        return self.lease.remaining() > 0

    def release(self):
        self._runner.run(self.lease.release())


@pytest.fixture
def candidates(proxy):
    """Two, whose clocks have nothing in common."""
    with asyncio.Runner() as runner:
        connection = connected(proxy.kubeconfig)
        client = runner.run(connection.__aenter__())
        yield Candidate(runner, client, "a", 5), Candidate(runner, client, "b", 90_000)
        runner.run(connection.__aexit__(None, None, None))


def test_the_first_to_ask_leads_for_15_seconds_and_renews_with_one_request(api, proxy, candidates):
    a, b = candidates
    assert (a.step(), b.step()) == (True, False)
    spec = api.call("GET", LEASE)["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]) == ("a", 15, 0)
    proxy.seen.clear()
    assert a.step(after=2)
    assert [seen.verb for seen in proxy.seen] == ["update"]


def test_the_identity_is_unique_even_on_one_host():
    assert new_identity() != new_identity()


def test_expiry_counts_from_when_the_observer_last_saw_a_change(api, candidates):
    a, b = candidates
    a.step()
    assert not b.step(after=1000)
    assert not b.step(after=14.9)
    a.step(after=2)
    assert not b.step(after=1)
    assert not b.step(after=14.9)
    assert b.step(after=0.2)
    assert api.call("GET", LEASE)["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("written", ["1999-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"])
def test_expiry_is_by_the_records_own_duration_and_never_by_its_times(api, candidates, written):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 60, "renewTime": written}
    api.call("POST", LEASES, {"metadata": {"name": "csr-approver"}, "spec": spec})
    a, _ = candidates
    assert [a.step(), a.step(after=59), a.step(after=1)] == [False, False, True]


def test_leadership_ends_10_seconds_after_the_last_good_renewal_was_sent(proxy, candidates):
    a, _ = candidates
    a.step()

    async def takes_three_seconds(exchange):
        a.now += 3
        return await exchange.forward()

    proxy.inject(takes_three_seconds, "update", times=1)
    a.step(after=2)
    assert a.lease.remaining() == 7
    proxy.inject(faults.status(500))
    assert [a.step(after=6.9), a.step(after=0.1)] == [True, False]
    proxy.heal()
    assert a.step(after=2)


def test_a_hung_renewal_gives_up_and_extends_nothing(proxy, candidates, monkeypatch):
    a, _ = candidates
    a.step()
    monkeypatch.setattr(module, "_TIMEOUT", 0.2)
    proxy.inject(faults.slow(600))
    a.step(after=4)
    assert a.lease.remaining() == 6


def test_of_two_that_see_it_free_only_one_takes_it(api, proxy, candidates):
    a, b = candidates
    a.step()
    a.release()

    async def beaten_to_it(exchange):
        api.call("PATCH", LEASE, {"spec": {"holderIdentity": "quicker", "leaseDurationSeconds": 15}})
        return await exchange.forward()

    proxy.inject(beaten_to_it, "update", times=1)
    assert not b.step()
    assert api.call("GET", LEASE)["spec"]["holderIdentity"] == "quicker"


def test_a_leader_that_finds_another_name_stops_at_once(api, candidates):
    a, _ = candidates
    a.step()
    api.call("PATCH", LEASE, {"spec": {"holderIdentity": "other"}})
    assert not a.step(after=1)


def test_a_leader_survives_an_edit_or_the_deletion_of_the_lease(api, candidates):
    a, _ = candidates
    a.step()
    api.call("PATCH", LEASE, {"metadata": {"labels": {"edited": "yes"}}})
    assert a.step(after=2)
    assert api.call("GET", LEASE)["metadata"]["labels"] == {"edited": "yes"}
    api.call("DELETE", LEASE)
    assert a.step(after=2)
    assert api.call("GET", LEASE)["spec"]["holderIdentity"] == "a"


def test_a_release_frees_it_at_once(candidates):
    a, b = candidates
    a.step()
    b.step()
    a.release()
    assert (a.lease.remaining() > 0, b.step()) == (False, True)


def test_a_release_writes_only_if_a_fresh_read_names_us(api, proxy, candidates):
    a, _ = candidates
    a.step()
    api.call("PATCH", LEASE, {"spec": {"holderIdentity": "other"}})
    proxy.seen.clear()
    a.release()
    assert [seen.verb for seen in proxy.seen] == ["get"]
