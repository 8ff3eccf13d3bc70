"""The watch's rules, one at a time, through the proxy."""

import asyncio
import json
import signal
import threading
import time
from asyncio import sslproto
from contextlib import ExitStack, suppress
from itertools import pairwise
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from csr_approver.kube import answers, listing, resources
from csr_approver.kube import watch as module
from csr_approver.kube.resources import NODES as RESOURCE
from dev.api import NODES
from dev.cluster_api import cluster, machine
from dev.discovery import put_secret
from dev.objects import node, renewal
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.clients import connected


class Names:
    """A cache of Nodes' names, and what its watch has reported."""

    def __init__(self):
        self.names, self.lists, self.errors, self.proofs = set(), 0, [], []
        self.watch = self.loop = None

    def begin_list(self):
        self.lists += 1
        return set(self.names)

    def prove(self):
        async def wait():
            await self.watch.prove()

        asyncio.run_coroutine_threadsafe(wait(), self.loop).result(30)

    async def run(self, client):
        def name(item):
            return item["metadata"]["name"]

        handlers = module.Handlers(name, lambda item: self.names.add(name(item)), self.names.discard, self.begin_list)
        observer = module.Observer(
            failed=lambda watch, verb, error: self.errors.append(str(error)),
            proved=lambda watch: self.proofs.append(watch.as_of),
        )
        self.watch, self.loop = module.Watch(client, RESOURCE, {}, handlers, observer), asyncio.get_running_loop()
        await self.watch.run()


@pytest.fixture
def follow(api, proxy, monkeypatch):
    """Starts a watch of the Nodes a, b and c, in pages of two."""
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    for name in "abc":
        api.put_node(node(name))
    store, stopped = Names(), threading.Event()

    async def run():
        async with connected(proxy.kubeconfig) as client:
            task = asyncio.create_task(store.run(client))
            await asyncio.to_thread(stopped.wait)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def start():
        thread = threading.Thread(target=asyncio.run, args=[run()])
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set)
        return store

    with ExitStack() as stack:
        yield start


@pytest.fixture
def following(proxy, follow):
    store = follow()
    wait_for(lambda: store.proofs and proxy.open_watches(), "the list and the watch")
    return store


def event(kind, **fields):
    return json.dumps({"type": kind, "object": fields}).encode() + b"\n"


def versions(proxy, at_least):
    wait_for(lambda: len(proxy.requests("watch")) >= at_least, "the watch")
    return [seen.query["resourceVersion"] for seen in proxy.requests("watch")]


def test_the_watch_runs_beside_a_slow_list_and_wins_over_it_but_proves_nothing_yet(api, proxy, follow):
    released = threading.Event()
    proxy.inject(faults.held_until(released), "list", when=lambda seen: "continue" in seen.query)
    store = follow()
    wait_for(proxy.open_watches, "the watch")
    api.call("DELETE", f"{NODES}/c")
    api.put_node(node("d"))
    wait_for(lambda: "d" in store.names, "the event")
    assert (store.proofs, store.watch.has_listed) == ([], False)
    released.set()
    wait_for(lambda: store.proofs, "the list")
    assert store.names == {"a", "b", "d"}


def test_a_watch_that_keeps_failing_beside_a_slow_list_is_reported_at_once_and_lets_the_next_list_end(proxy, follow):
    released = threading.Event()
    proxy.inject(faults.held_until(released), "list", when=lambda seen: "continue" in seen.query)
    proxy.inject(faults.status(500), "watch")
    store = follow()
    versions(proxy, 2)
    time.sleep(2)  # longer than the backoff before a third list
    assert (store.lists, len(store.errors), store.names) == (2, 1, {"a", "b"})
    released.set()
    wait_for(lambda: "c" in store.names, "the end of the list")


def test_a_list_that_is_asked_for_during_a_slow_one_follows_it_and_the_watch_goes_on(api, proxy, follow):
    released = threading.Event()
    proxy.inject(faults.held_until(released), "list", when=lambda seen: "continue" in seen.query)
    store = follow()
    wait_for(proxy.open_watches, "the watch")
    store.loop.call_soon_threadsafe(store.watch.relist)
    versions(proxy, 3)  # the one that was ended, a short one, and a long one
    api.put_node(node("d"))
    wait_for(lambda: "d" in store.names, "the event")
    assert store.lists == 1
    released.set()
    wait_for(lambda: store.lists == 2, "the second list", timeout=30)
    assert store.errors == []


def test_a_proof_is_one_short_watch_from_the_last_event_and_then_it_is_idle_again(api, proxy, following):
    created = api.call("POST", NODES, node("d"))["metadata"]["resourceVersion"]
    wait_for(lambda: "d" in following.names, "the event")
    proxy.silence_watches()
    api.put_node(node("e"))
    asked = time.monotonic()
    following.prove()
    assert ("e" in following.names, following.watch.as_of > asked) == (True, True)
    assert versions(proxy, 3)[1] == created
    assert [int(seen.query["timeoutSeconds"]) > 1 for seen in proxy.requests("watch")] == [True, False, True]
    assert (following.lists, following.errors) == (1, [])


def test_a_server_whose_version_has_gone_back_proves_nothing_until_a_new_list(proxy, following):
    """As when the connection died unnoticed, and etcd was restored. The real server accepts such a watch."""
    following.watch._version = str(10**9)
    following.prove()
    wait_for(lambda: following.lists == 2, "a new list")
    assert str(10**9) not in versions(proxy, 2)


FAILURES = {
    "a refused connection": faults.hang_up,
    "a 410 status": faults.status(410),
    "a 410 in the stream": faults.stream(event("ERROR", code=410)),
    "a 429": faults.status(429, retry_after=1),
    "a 500": faults.status(500),
    "a clean end before the timeout": faults.stream(b""),
    "a line that is not JSON": faults.stream(b"<html>\n"),
    "an event with no object": faults.stream(b'{"type": "ADDED"}\n'),
}


@pytest.mark.parametrize("act", FAILURES.values(), ids=FAILURES)
def test_a_new_list_replaces_the_cache_after(api, proxy, following, act):
    proxy.silence_watches()
    api.call("DELETE", f"{NODES}/a")
    fault = proxy.inject(act, "watch")
    following.prove()
    fault.times = 0
    assert following.errors
    wait_for(lambda: following.watch.error is None, "it to heal")
    assert (following.lists > 1, following.names) == (True, {"b", "c"})


def test_a_steady_watch_that_is_cut_is_listed_again_but_is_no_failure(proxy, following, monkeypatch):
    monkeypatch.setattr(module, "STEADY_SECONDS", 0)
    proxy.cut_watches()
    wait_for(lambda: len(following.proofs) == 2, "a new list")
    assert (following.lists, following.errors) == (2, [])


def test_an_event_past_the_limit_is_not_asked_for_again(api, proxy, following, monkeypatch):
    monkeypatch.setattr(answers, "MAX_OBJECT_BYTES", 50_000)
    for ballast in ("x" * 250_000, None):
        api.call("PATCH", f"{NODES}/a", {"metadata": {"annotations": {"ballast": ballast}}})
    api.put_node(node("d"))
    wait_for(lambda: following.lists > 1 and following.watch.error is None and "d" in following.names, "it to heal")


def test_an_expired_continue_token_restarts_the_list(proxy, follow):
    proxy.inject(faults.status(410), "list", times=1, when=lambda seen: "continue" in seen.query)
    store = follow()
    wait_for(lambda: store.proofs, "the list")
    assert (store.lists, store.names) == (2, {"a", "b", "c"})


@pytest.mark.parametrize("act", [faults.stream(b""), faults.status(410)], ids=["ends at once", "is always too old"])
def test_there_is_backoff_for_a_watch_that(proxy, follow, act):
    proxy.inject(act, "watch")
    follow()
    versions(proxy, 4)
    gaps = [b.time - a.time for a, b in pairwise(proxy.requests("watch"))]
    assert all(gap >= least for gap, least in zip(gaps, (0.35, 0.7, 1.4), strict=False))


def test_retry_after_is_obeyed(proxy, follow):
    proxy.inject(faults.status(429, retry_after=2), "watch", times=1)
    follow()
    versions(proxy, 2)
    first, second = proxy.requests("watch")[:2]
    assert second.time - first.time >= 2


def test_the_backoff_runs_from_under_1_to_30_seconds_with_jitter():
    def waits(attempt):
        return {module._backoff(SimpleNamespace(attempt_number=attempt, outcome=None)) for _ in range(50)}

    assert 0 < min(waits(1)) < max(waits(1)) < 1
    assert 20 < min(waits(10**6)) < max(waits(10**6)) <= 30


def test_a_watch_that_the_server_ends_on_time_is_proof_and_no_failure(proxy, follow, monkeypatch):
    monkeypatch.setattr(module, "WATCH_SECONDS", (2, 2))
    store = follow()
    wait_for(lambda: len(store.proofs) == 3, "two watches to end")
    assert (store.lists, store.errors, store.proofs[2] - store.proofs[1] >= 2) == (1, [], True)


def test_a_silent_watch_is_given_up_just_after_its_timeout(api, proxy, follow, monkeypatch):
    assert max(module.WATCH_SECONDS) + module.GRACE_SECONDS < module.SYNCED_FOR_SECONDS
    monkeypatch.setattr(module, "WATCH_SECONDS", (2, 2))
    store = follow()
    wait_for(proxy.open_watches, "the watch")
    proxy.silence_watches()
    api.put_node(node("d"))
    wait_for(lambda: "d" in store.names, "a new list")
    assert store.errors == ["no answer within 7 s"]


def test_a_watch_that_ends_with_a_backlog_is_no_proof(api, proxy, following):
    async def late_and_long(exchange):
        async def delay(chunk, _):
            await asyncio.sleep(max(exchange.seen.time + 1.2 - time.monotonic(), 0))
            return chunk

        return await exchange.forward(delay)

    proxy.silence_watches()
    api.call("PATCH", f"{NODES}/a", {"metadata": {"annotations": {"ballast": "x" * 200_000}}})
    api.file(renewal("a"))  # The server's version is then past that of any Node.
    proxy.inject(late_and_long, "watch", times=1)
    following.prove()
    assert [seen.query["timeoutSeconds"] for seen in proxy.requests("watch")][1:3] == ["1", "1"]
    assert len(following.proofs) == 2


def test_a_watch_that_always_has_a_backlog_is_proof_once_it_reaches_the_version_that_the_server_had(
    api, proxy, following, monkeypatch
):
    monkeypatch.setattr(module, "_BACKLOG_BYTES", -1)
    asked = time.monotonic()
    proving = threading.Thread(target=following.prove)
    proving.start()
    versions(proxy, 2)
    api.put_node(node("d"))
    proving.join()
    assert (following.errors, following.watch.as_of > asked) == ([], True)


def test_a_watch_is_no_proof_if_the_server_cannot_reach_etcd(plane, proxy, follow, monkeypatch):
    monkeypatch.setattr(module, "WATCH_SECONDS", (2, 2))
    store = follow()
    wait_for(lambda: store.proofs, "the list")
    plane.etcd.popen.send_signal(signal.SIGSTOP)
    try:
        frozen = time.monotonic()
        time.sleep(3)
        assert store.watch.as_of < frozen
    finally:
        plane.etcd.popen.send_signal(signal.SIGCONT)


def test_a_list_that_never_ends_is_an_error(proxy, follow):
    proxy.inject(faults.stream(b'{"metadata": {"resourceVersion": "1", "continue": "again"}, "items": []}'), "list")
    store = follow()
    assert "goes round in a circle" in wait_for(lambda: store.errors, "the failure")[0]


@pytest.mark.parametrize("resource", [resources.MACHINES, resources.CLUSTERS, resources.SECRETS], ids=str)
def test_the_version_check_across_namespaces_makes_the_server_read_no_object(
    second_plane, other, cluster_api, resource
):
    """Reading 10,000 Machines for each proof took the server longer than we wait for one."""

    def objects_read():
        return sum(
            sample.value
            for family in text_string_to_metric_families(other.raw("GET", "/metrics").data.decode())
            for sample in family.samples
            if sample.name.endswith("_list_fetched_objects_total") and resource.plural in str(sample.labels)
        )

    async def check():
        async with connected(second_plane.admin_kubeconfig) as client:
            await listing.list_objects(client, resource, {}, lambda _: None)
            after_list = objects_read()
            await listing.list_by_name(client, resource, "absent")
            return after_list, objects_read()

    cluster_api.put(cluster("blue", "fleet"))
    cluster_api.put(machine("m1", namespace="fleet"))
    put_secret(other, "fleet", "blue", {})
    before = objects_read()
    after_list, after_check = asyncio.run(check())
    other.call("DELETE", "/api/v1/namespaces/fleet/secrets/blue")
    assert before < after_list == after_check


@pytest.mark.parametrize("one_of_many", [True, False])
def test_in_a_fleet_only_the_management_cluster_is_read_in_large_pieces(api, kubeconfig, monkeypatch, one_of_many):
    monkeypatch.setattr(sslproto.SSLProtocol, "max_size", 8 * 1024)
    for name in "abc":
        api.call("POST", NODES, {"metadata": {"name": name, "annotations": {"padding": "x" * 200_000}}})

    async def largest_piece():
        largest = 0
        async with (
            connected(kubeconfig, one_of_many=one_of_many) as client,
            client.stream("list", RESOURCE, {}, 60) as chunks,
        ):
            async for chunk in chunks:
                largest = max(largest, len(chunk))
                time.sleep(0.03)  # The loop is busy, and the socket fills.
        return largest

    assert (asyncio.run(largest_piece()) <= 48 * 1024) == one_of_many
