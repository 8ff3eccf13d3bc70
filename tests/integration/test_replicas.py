"""Several processes, one Lease. The takeover times are in the benchmarks."""

import json
import signal
import threading
from itertools import pairwise

import pytest

from dev import rbac
from dev.api import LEASE, in_parallel
from dev.objects import renewal
from dev.processes import wait_for
from tests.support import proxy as faults


@pytest.fixture
def pair(start, proxy):
    """A leader behind the proxy, and a standby."""
    leader = start("--leader-elect", kubeconfig=proxy.kubeconfig)
    leader.await_message("leading")
    standby = start("--leader-elect")
    standby.await_message("standing by")
    return leader, standby


def test_a_standby_watches_is_ready_and_writes_nothing(api, proxy, pair):
    leader, standby = pair
    proxy.inject(faults.status(500), "patch", times=3)
    name = api.file(renewal("n1"))
    wait_for(lambda: standby.metric("pending") == 1, "the standby to see it")
    leader.await_decision(name, "approve")
    assert [replica.metric("leader") for replica in pair] == [1, 0]
    assert (standby.get("/readyz")[0], standby.metric("synced"), standby.decisions()) == (200, 1, [])
    wait_for(lambda: len(proxy.requests("update", "leases")) >= 5, "renewals")
    gaps = sorted(b.time - a.time for a, b in pairwise(proxy.requests("update", "leases")))
    assert gaps[len(gaps) // 2] == pytest.approx(2, abs=0.9)


def test_stopping_finishes_what_is_in_flight_and_only_then_releases(api, proxy, pair):
    leader, standby = pair
    fault = proxy.inject(faults.slow(2), "patch")
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits, "the patch")
    assert leader.terminate() == 0
    read, release = proxy.seen[-2:]
    assert (read.verb, release.status, json.loads(release.body)["spec"]["holderIdentity"]) == ("get", 200, "")
    assert release.time >= proxy.requests("patch")[0].time + 2
    assert [line["verdict"] for line in leader.decisions(name)] == ["approve"]
    standby.await_decision(api.file(renewal("n2")), "approve")


def test_after_a_kill_the_standby_takes_up_the_backlog(api, pair):
    leader, standby = pair
    leader.kill()
    standby.await_decision(api.file(renewal("n1")), "approve", timeout=60)


def test_a_leader_frozen_past_its_deadline_starts_no_write_and_stands_by(api, proxy, pair):
    leader, standby = pair
    released = threading.Event()
    fault = proxy.inject(faults.held_until(released), "create", "subjectaccessreviews")
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits, "the review")
    leader.popen.send_signal(signal.SIGSTOP)
    released.set()  # On waking, it finds its review allowed.
    standby.await_decision(name, "approve", timeout=60)
    later = api.file(renewal("n2"))
    leader.popen.send_signal(signal.SIGCONT)
    leader.await_message("standing by")
    standby.await_decision(later, "approve")
    assert proxy.requests("patch") == proxy.requests("create", "events") == []
    assert standby.terminate() == 0
    leader.await_decision(api.file(renewal("n3")), "approve")


def test_leadership_is_checked_between_the_review_and_the_write(api, proxy, start):
    approver, released = start("--leader-elect", kubeconfig=proxy.kubeconfig), threading.Event()
    fault = proxy.inject(faults.held_until(released), "create", "subjectaccessreviews")
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits, "the review")
    api.call("PATCH", LEASE, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
    approver.await_message("standing by; other leads")
    released.set()
    wait_for(lambda: approver.metric("queue_depth") == 1, "the request to be put back")
    assert proxy.requests("patch") == []
    api.call("DELETE", LEASE)
    approver.await_decision(name, "approve")


def test_two_leaders_approve_each_csr_once(api, start):
    both = start(), start()
    names = in_parallel(api.file, [renewal(f"n{number}") for number in range(60)])
    wait_for(lambda: set(api.states().values()) == {"Approved"}, "the approvals")
    assert [approver.terminate() for approver in both] == [0, 0]
    assert sorted(line["request"]["name"] for approver in both for line in approver.decisions()) == sorted(names)


def test_stopping_needs_no_permission(api, start):
    approver = start("--leader-elect")
    approver.await_message("leading")
    rbac.unbind(api, "csr-approver")
    approver.await_message("missing permission: update leases")
    before = len(approver.messages())
    assert approver.terminate(timeout=15) == 0
    about_the_lease, last = approver.messages()[before:]
    assert (about_the_lease[:32], last) == ("could not release the Lease (403", "stopped")


def test_stopping_needs_no_api_server(api, proxy, start):
    approver = start("--leader-elect", kubeconfig=proxy.kubeconfig)
    approver.await_decision(api.file(renewal("n0")), "approve")
    wait_for(lambda: proxy.requests("watch", "certificatesigningrequests"), "the watch")
    proxy.inject(faults.slow(600))
    api.file(renewal("n1"))
    wait_for(lambda: len(proxy.requests("create", "subjectaccessreviews")) == 3, "the review")
    assert approver.terminate(timeout=15) == 0
    assert approver.messages("could not release the Lease (no answer)")


def test_revoked_rbac_is_reported_and_restoring_it_is_enough(api, start):
    approver = start("--leader-elect")
    approver.await_message("leading")
    rbac.unbind(api, "csr-approver")
    approver.await_message("missing permission")
    name = api.file(renewal("n1"))
    approver.await_message("standing by")
    assert api.state(name) == "Pending"
    rbac.service_account(api, "csr-approver", rbac.APPROVER_RULES.values())
    approver.await_decision(name, "approve", timeout=60)
    assert approver.messages("we can update leases in namespace kube-system again")
