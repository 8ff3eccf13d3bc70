"""The watch's rules, one at a time, through the proxy."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from types import SimpleNamespace

import pytest

from csr_approver.kube import client as client_module
from csr_approver.kube import watch as module
from csr_approver.kube.resources import NODES as RESOURCE
from dev.api import NODES
from dev.objects import node
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.clients import connected


class Names:
    def __init__(self):
        self.lists, self.names, self.health = [], set(), []
        self.seconds_for_an_event = 0

    def slim(self, item):
        return True

    def replace(self, items):
        self.names = set(items)
        self.lists.append(sorted(items))

    def update(self, item, deleted):
        time.sleep(self.seconds_for_an_event)
        self.names = self.names - {item["metadata"]["name"]} if deleted else self.names | {item["metadata"]["name"]}


@pytest.fixture
def follow(api, proxy):
    """Starts a watch of the Nodes a, b and c, in pages of two."""
    for name in "abc":
        api.put_node(node(name))
    store, stopped = Names(), threading.Event()

    async def run(keep_pace):
        async with connected(proxy.kubeconfig) as client:
            task = asyncio.create_task(
                module.Watch(client, RESOURCE, {}, 2, store, store.health.append, keep_pace).run()
            )
            await asyncio.to_thread(stopped.wait)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def start(keep_pace=False, seconds_for_an_event=0):
        store.seconds_for_an_event = seconds_for_an_event
        thread = threading.Thread(target=asyncio.run, args=[run(keep_pace)])
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set)
        return store

    with ExitStack() as stack:
        yield start


def event(kind, **fields):
    return json.dumps({"type": kind, "object": fields}).encode() + b"\n"


def versions(proxy, at_least):
    wait_for(lambda: len(proxy.requests("watch")) >= at_least, "the watch")
    return [seen.query["resourceVersion"] for seen in proxy.requests("watch")]


def test_the_store_gets_nothing_before_the_list_is_complete(proxy, follow):
    released = threading.Event()
    fault = proxy.inject(faults.held_until(released), "list", when=lambda seen: "continue" in seen.query)
    store = follow()
    wait_for(lambda: fault.hits, "the second page")
    assert (store.lists, store.health) == ([], [])
    released.set()
    assert wait_for(lambda: store.lists, "the list") == [["a", "b", "c"]]


def test_the_watch_starts_at_the_lists_version_and_events_and_bookmarks_advance_it(api, proxy, follow):
    store, before = follow(), api.call("GET", f"{NODES}/c")["metadata"]["resourceVersion"]
    assert int(versions(proxy, 1)[0]) >= int(before)
    created = api.call("POST", NODES, node("d"))["metadata"]["resourceVersion"]
    wait_for(lambda: "d" in store.names, "the event")
    later = api.call("POST", NODES, node("e"))["metadata"]["resourceVersion"]
    wait_for(lambda: "e" in store.names, "the event")
    proxy.inject(faults.stream(event("BOOKMARK", metadata={"resourceVersion": created})), "watch", times=1)
    proxy.cut_watches()
    assert versions(proxy, 3)[1:3] == [later, created]
    assert len(store.lists) == 1


RESUMES = {
    "a refused connection": faults.hang_up,
    "a 429": faults.status(429, retry_after=1),
    "a 500": faults.status(500),
    "a 504 in the stream": faults.stream(event("ERROR", code=504)),
    "a line that is not JSON": faults.stream(b"<html>\n"),
    "an event with no object": faults.stream(b'{"type": "ADDED"}\n'),
}


@pytest.mark.parametrize("act", RESUMES.values(), ids=RESUMES)
def test_it_resumes_with_no_new_list_after(api, proxy, follow, act):
    proxy.inject(act, "watch", times=2)
    store = follow()
    wait_for(lambda: any(store.health), "the failure")
    api.put_node(node("d"))
    wait_for(lambda: "d" in store.names and store.health[-1] is None, "the watch to resume")
    assert len(store.lists) == 1


RELISTS = {
    "a 410 status": faults.status(410),
    "a 410 in the stream": faults.stream(event("ERROR", code=410)),
    "a server restored to the past": faults.stream(event("ERROR", code=504, message="Too large resource version: 9")),
}


@pytest.mark.parametrize("act", RELISTS.values(), ids=RELISTS)
def test_a_new_list_replaces_the_store_after(api, proxy, follow, act):
    store = follow()
    wait_for(proxy.open_watches, "the watch")
    proxy.silence_watches()
    api.call("DELETE", f"{NODES}/a")
    proxy.inject(act, "watch", times=1)
    proxy.cut_watches()
    wait_for(lambda: len(store.lists) == 2, "the second list")
    assert store.names == {"b", "c"}


def test_an_expired_continue_token_restarts_the_list(proxy, follow):
    proxy.inject(faults.status(410), "list", times=1, when=lambda seen: "continue" in seen.query)
    store = follow()
    assert wait_for(lambda: store.lists, "the list") == [["a", "b", "c"]]
    assert ["continue" in seen.query for seen in proxy.requests("list")] == [False, True, False, True]


def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(api, follow, monkeypatch):
    for name in "ab":
        api.call("PATCH", f"{NODES}/{name}", {"metadata": {"annotations": {"ballast": "x" * 100_000}}})
    monkeypatch.setattr(client_module, "MAX_LIST_BYTES", 150_000)
    store = follow()
    assert wait_for(lambda: store.lists, "the list") == [["a", "b", "c"]]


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
        return {module._wait(SimpleNamespace(attempt_number=attempt, outcome=None)) for _ in range(50)}

    assert 0 < min(waits(1)) < max(waits(1)) < 1
    assert 20 < min(waits(10**6)) < max(waits(10**6)) <= 30


def test_the_server_is_asked_for_a_timeout_and_its_clean_close_is_no_failure(proxy, follow, monkeypatch):
    monkeypatch.setattr(module, "WATCH_SECONDS", (2, 2))
    store = follow()
    versions(proxy, 3)
    assert {seen.query["timeoutSeconds"] for seen in proxy.requests("watch")} == {"2"}
    assert (len(store.lists), store.health) == (1, [None])


def test_a_silent_watch_is_given_up_just_after_that_timeout(api, proxy, follow, monkeypatch):
    assert max(module.WATCH_SECONDS) + module.GRACE_SECONDS < 90
    monkeypatch.setattr(module, "WATCH_SECONDS", (2, 2))
    store = follow()
    (watch,) = wait_for(proxy.open_watches, "the watch")
    proxy.silence_watches()
    api.put_node(node("d"))
    wait_for(lambda: "d" in store.names, "a new watch")
    assert time.monotonic() - watch.seen.time > 2
    assert "no answer within 7 s" in str(store.health[1])


def test_a_watch_that_cannot_keep_up_is_unhealthy_until_it_has(api, proxy, follow):
    version = api.call("GET", f"{NODES}/c")["metadata"]["resourceVersion"]
    line = event("MODIFIED", metadata={"name": "a", "resourceVersion": version}, ballast="x" * 20_000)
    proxy.inject(faults.stream(line * 300), "watch", times=1)
    store = follow(keep_pace=True, seconds_for_an_event=0.01)
    wait_for(lambda: len(store.health) == 3, "it to fall behind and catch up")
    assert [error and str(error) for error in store.health] == [None, "changes come faster than we can read them", None]


def test_watches_that_end_at_once_after_an_event_are_no_hot_loop(proxy, follow):
    proxy.inject(faults.stream(event("BOOKMARK", metadata={"resourceVersion": "1"})), "watch")
    follow()
    versions(proxy, 4)
    assert all(b.time - a.time >= 0.25 for a, b in pairwise(proxy.requests("watch")))


def test_a_list_that_never_ends_is_an_error(proxy, follow):
    proxy.inject(faults.stream(b'{"metadata": {"resourceVersion": "1", "continue": "again"}, "items": []}'), "list")
    store = follow()
    assert "goes round in a circle" in str(wait_for(lambda: store.health, "the failure")[0])
