"""Faults, while CSRs keep arriving."""

import asyncio
import json
from collections import Counter

import pytest

from csr_approver.controller.store import Entry, Key
from csr_approver.controller.writer import Writer
from csr_approver.core.request import Request
from csr_approver.observe.log import Log
from dev.api import CSRS, in_parallel
from dev.controlplane import ControlPlane
from dev.objects import node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.clients import connected
from tests.support.judging import evaluated
from tests.support.startup import with_constants
from tests.support.traffic import Traffic, assert_settled

WATCHED, REVIEWS = "certificatesigningrequests", "subjectaccessreviews"
GONE = json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n"


def test_a_watch_that_goes_silent_is_found_out_by_the_next_list(api, proxy, launch, tmp_path):
    soon = with_constants(tmp_path, {"kube.informer": {"RELIST_SECONDS": 2, "_RELIST_FACTOR": 1}})
    approver = launch("--kubeconfig", proxy.kubeconfig, env=soon).ready()
    wait_for(lambda: len(proxy.open_watches()) == 2, "the watches")
    proxy.silence_watches(WATCHED)
    with Traffic(api) as traffic:
        traffic.more()
    assert_settled(api, approver)
    approver.await_message(f"a list of {WATCHED} found changes that the watch has not brought")
    assert approver.metric("watch_restarts_total", resource=WATCHED) == 1


def test_the_api_server_is_down_at_our_start_and_later_killed(launch, tmp_path):
    with ControlPlane(tmp_path / "own") as plane:
        kubeconfig = plane.kubeconfig(tmp_path / "k", {"token": plane.approver_token()})
        with Traffic(plane.api) as traffic:
            traffic.more()
            plane.api_server.kill()
            approver = launch("--kubeconfig", kubeconfig, "--leader-elect")
            approver.await_message("cannot connect")
            plane.start_api_server()
            approver.ready().wait_for(lambda: approver.metric("decisions_total", verdict="approve"), "an approval", 60)
            failed = approver.metric("api_requests_total", code="0")
            plane.api_server.kill()
            wait_for(lambda: not approver.metric("synced"), "the outage to show")
            assert (approver.get("/healthz")[0], approver.get("/readyz")[0]) == (200, 200)
            plane.start_api_server()
            traffic.more()
        assert_settled(plane.api, approver, most_lines=40)
        assert failed < approver.metric("api_requests_total", code="0") < 300


FAULTS = {
    "a 410": (faults.stream(GONE), "watch", None, 3),
    "a stream cut in mid-line": (faults.cut_in_mid_line(cleanly=False), "watch", WATCHED, 3),
    "a stream ended in mid-line": (faults.cut_in_mid_line(cleanly=True), "watch", WATCHED, 3),
    "429 with Retry-After": (faults.status(429, retry_after=1), None, None, 12),
    "500 on reviews": (faults.status(500), "create", REVIEWS, 15),
    "503 on patches": (faults.status(503), "patch", None, 15),
    "a 401": (faults.status(401), None, None, 12),
    "dropped connections": (faults.hang_up, None, None, 12),
    "slow answers": (faults.slow(2), None, None, 30),
    "patches slower than other requests may be": (faults.slow(12), "patch", None, 3),
    "patches whose answers are lost": (faults.lose_the_answer, "patch", None, 6),
}


@pytest.mark.parametrize(("act", "verb", "resource", "times"), FAULTS.values(), ids=FAULTS)
def test_every_valid_csr_is_approved_once_after(api, proxy, start, act, verb, resource, times):
    traffic = Traffic(api)
    approver = start(kubeconfig=proxy.kubeconfig)
    wait_for(lambda: len(proxy.open_watches()) == 2, "the watches")
    with traffic:
        traffic.more(5)
        fault = proxy.inject(act, verb, resource, times)
        if verb in (None, "watch"):
            proxy.cut_watches(resource)
        wait_for(lambda: fault.hits == times, "the fault to run its course", timeout=90)
        traffic.more(5)
    assert_settled(api, approver)
    written = Counter(
        json.loads(seen.body)["metadata"]["uid"] for seen in proxy.requests("patch") if seen.status == 200
    )
    assert set(written.values()) == {1}
    assert len(proxy.seen) <= 30 + 3 * times + 5 * traffic.filed


@pytest.mark.parametrize("resource", [REVIEWS, "nodes", "services", "servicecidrs", "endpointslices", "configmaps"])
def test_a_429_on_any_read_holds_nothing(api, proxy, start, policy_file, resource):
    api.put_node(node("n1", "192.0.2.7"))
    throttle = faults.status(429, retry_after=1)
    fault = proxy.inject(throttle, None, resource, times=1, when=lambda seen: b"any-node" not in seen.body)
    approver = start("--policy", policy_file({}), kubeconfig=proxy.kubeconfig)
    approver.await_decision(api.file(serving("n1", "192.0.2.7")), "approve")
    assert (fault.hits, len(approver.decisions())) == (1, 1)


def test_a_lost_answer_is_still_reported_if_a_new_list_is_how_we_learn_of_it(api, proxy, start):
    approver = start(kubeconfig=proxy.kubeconfig)

    async def lose_all(exchange):
        proxy.silence_watches()
        return await faults.lose_the_answer(exchange)

    proxy.inject(lose_all, "patch", times=1)
    name = api.file(renewal("n1"))
    wait_for(lambda: 409 in [seen.status for seen in proxy.requests("patch")], "the retry to be refused")
    proxy.inject(faults.status(410), "watch", WATCHED, times=2)
    proxy.cut_watches(WATCHED)
    approver.await_decision(name, "approve")


def test_an_expired_continue_token_loses_nothing(api, proxy, start):
    in_parallel(api.file, [renewal("n1", f"valid-early-{number}") for number in range(510)])
    fault = proxy.inject(faults.status(410), "list", times=2, when=lambda seen: "continue" in seen.query)
    with Traffic(api) as traffic:
        approver = start(kubeconfig=proxy.kubeconfig)
        traffic.more()
    assert_settled(api, approver)
    assert fault.hits == 2


@pytest.mark.parametrize("act", [faults.slow(600), faults.status(500)], ids=["is slow", "fails"])
def test_old_and_new_requests_are_served_while_a_later_page_of_csrs(api, proxy, launch, tmp_path, act):
    first, last = (api.file(renewal("n1", name)) for name in ("a", "z"))
    proxy.inject(act, "list", WATCHED, when=lambda seen: "continue" in seen.query)
    pages_of_one = with_constants(tmp_path, {"kube.listing": {"PAGE_SIZE": 1}})
    approver = launch("--kubeconfig", proxy.kubeconfig, env=pages_of_one)
    approver.await_decision(first, "approve")
    approver.await_decision(api.file(renewal("n1", "new")), "approve")
    assert (approver.get("/readyz")[0], approver.metric("synced"), api.state(last)) == (503, 0, "Pending")


def test_only_a_cluster_that_has_lost_a_connection_needs_a_turn_to_open_one(api, proxy, launch, tmp_path):
    no_turns = with_constants(
        tmp_path, {"kube.reconnect_limit": {"AT_ONCE": 0}, "kube.client": {"_CONNECT_SECONDS": 11}}
    )
    approver = launch("--kubeconfig", proxy.kubeconfig, env=no_turns).ready()
    approver.await_decision(api.file(renewal("n1")), "approve")
    wait_for(lambda: len(proxy.open_watches()) == 2, "the watches")
    proxy.inject(faults.hang_up)  # A request that reaches it fails at once, so only one that waits can time out.
    proxy.cut_watches()

    def timed_out():
        every = approver.metric("api_request_duration_seconds_count")
        return every > approver.metric("api_request_duration_seconds_bucket", le="10.0")

    approver.wait_for(timed_out, "a request to time out", timeout=60)


def test_nothing_new_is_sent_during_a_retry_after(api, proxy, start):
    approver = start(kubeconfig=proxy.kubeconfig)
    proxy.inject(faults.status(429, retry_after=3), "patch", times=1)
    first = api.file(renewal("n1"))
    wait_for(lambda: approver.metric("api_requests_total", code="429"), "the 429")
    for name in (api.file(renewal("n2")), first):
        approver.await_decision(name, "approve")
    refused = proxy.requests("patch")[0]
    assert min(seen.time for seen in proxy.requests("create") if seen.time > refused.time) >= refused.time + 3


def test_our_own_kill_in_mid_backlog_loses_nothing(api, proxy, start):
    in_parallel(api.file, [renewal(f"n{number}", f"valid-early-{number}") for number in range(150)])
    proxy.inject(faults.slow(0.3), "patch")
    with Traffic(api):
        first = start("--workers=8", kubeconfig=proxy.kubeconfig)
        wait_for(lambda: len(first.decisions()) > 20, "a start on the backlog")
        first.kill()
        assert "Pending" in {state for name, state in api.states().items() if "early" in name}
        proxy.heal()
        second = start(kubeconfig=proxy.kubeconfig)
    expected = {name: "Approved" if name.startswith("valid") else "Pending" for name in api.states()}
    wait_for(lambda: api.states() == expected, "every approval", timeout=60)
    approved = [
        line["request"]["name"] for line in first.decisions() + second.decisions() if line["verdict"] == "approve"
    ]
    assert len(approved) == len(set(approved))
    assert all(len(csr["status"].get("conditions", [])) <= 1 for csr in api.items(CSRS))


def test_a_csr_that_a_late_list_shows_as_pending_again_gets_no_second_audit_line(api, proxy):
    """Our second patch is refused, but that answer is lost, and the CSR has a condition just like the one in it."""
    csr, written = api.csr(api.file(renewal("n1"))), []
    evaluation = evaluated(csr)

    async def scenario():
        async with connected(proxy.kubeconfig) as client:
            client.clock.now = lambda: evaluation.request.created
            writer = Writer(client, Log(), lambda entry, _: written.append(entry))
            first, again = (Entry(Key("", evaluation.request.uid, "", "", 0, 0), "") for _ in range(2))
            assert await writer.write(first, evaluation, lambda: 10)
            proxy.inject(faults.lose_the_answer, "patch")
            assert not await writer.write(again, evaluation, lambda: 10)
            writer.confirm(again.key, Request.from_json(api.csr(evaluation.request.name)))
            assert written == [first]

    asyncio.run(scenario())
