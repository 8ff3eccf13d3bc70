"""Fairness and the budget, by order and by count. The full-size flood and its delays are in the benchmarks."""

import time

from dev import rbac
from dev.api import CSRS, in_parallel
from dev.objects import node, renewal, serving
from dev.processes import wait_for


def test_after_a_restart_a_flood_goes_behind_another_node_and_its_newest_goes_first(api, start):
    api.put_node(node("honest", "honest"))
    honest = api.file(serving("honest", "honest"))
    in_parallel(api.file, [serving("flooder", "flooder") for _ in range(300)])
    last_second = max(csr["metadata"]["creationTimestamp"] for csr in api.items(CSRS))
    wait_for(
        lambda: api.csr(api.file(renewal("clock")))["metadata"]["creationTimestamp"] > last_second,
        "a second",
        every=0.3,
    )
    newest = api.file(serving("flooder", "flooder"))
    approver = start("--workers=1", policy={"recognizers": ["node-serving"]})
    approver.await_decision(honest, "approve")
    approver.await_decision(newest, "hold")
    assert {line["request"]["name"] for line in approver.decisions()[:2]} == {honest, newest}


def test_a_node_that_flaps_under_its_own_flood_costs_no_review(api, proxy, start):
    in_parallel(api.file, [serving("n1", "192.0.2.7") for _ in range(100)])
    approver = start(kubeconfig=proxy.kubeconfig, policy={"deny": "never"})
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 100, "the verdicts")
    before = approver.metric("reviews_total")
    for number in range(10):
        api.put_node(node("n1", f"198.51.100.{number}"))
    wait_for(lambda: approver.metric("pending", reason="AddressNotOnNode") == 100, "the new verdicts")
    assert approver.metric("reviews_total") == before


def test_many_refused_identities_and_their_events_cost_at_most_10_requests_a_second(api, proxy, start):
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    in_parallel(api.file, [serving(f"n{number}", "name") for number in range(150)])
    approver = start("--leader-elect", kubeconfig=proxy.kubeconfig)
    wait_for(lambda: approver.metric("pending", reason="NotAuthorized") == 150, "the verdicts")
    began, before = time.monotonic(), len(proxy.seen)
    wait_for(lambda: len(proxy.seen) >= before + 60, "retries")
    assert (len(proxy.seen) - before) / (time.monotonic() - began) <= 10
    assert {"events", "subjectaccessreviews"} <= {seen.resource for seen in proxy.seen[before:]}
    rbac.grant_review(api, "selfnodeserver", "system:nodes")
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 150, "the grant to be noticed", timeout=60)


MANY = [f"2001:db8::{number:x}" for number in range(1, 1001)]


def test_bulky_requests_wait_apart_and_are_still_judged_again(api, start):
    bulky = serving("big", *MANY)
    in_parallel(api.file, [bulky | {"metadata": {"name": f"bulky-{number}"}} for number in range(40)])
    api.put_node(node("honest", "honest"))
    honest = api.file(serving("honest", "honest"))
    approver = start(policy={"deny": "never"})
    approver.await_decision(honest, "approve")
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 40, "the verdicts")
    assert [line["request"]["name"] for line in approver.decisions()].index(honest) < 20
    for addresses in (MANY[:-2], MANY[:-1], MANY):  # The last two come within the second that a bulky Node rests.
        api.put_node(node("big", *addresses))
    wait_for(lambda: approver.metric("decisions_total", verdict="approve") == 41, "the approvals", timeout=60)
