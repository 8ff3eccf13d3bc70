"""The informer and the client against a real API server. tests/unit/test_informer.py has the races."""

import asyncio
import json
import threading
from contextlib import ExitStack, suppress

import pytest

from csr_approver.kube import answers, informer, listing, resources, watch
from csr_approver.kube.client import ApiError
from dev.api import NODES
from dev.objects import bootstrap, node, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.clients import connected
from tests.support.startup import with_constants


def name_of(item):
    return item["metadata"]["name"]


class Names(informer.Listing):
    """An index of Nodes' names, and what its informer has reported."""

    def __init__(self):
        super().__init__()
        self.lists, self.errors, self.informer = 0, [], None

    @property
    def names(self):
        return set(self._values.copy())

    def begin_list(self):
        self.lists += 1
        return super().begin_list()

    def synced(self):
        return self.informer and self.informer.synced

    def is_steady(self):
        watching = self.synced() and self.informer._watch
        return watching and watching.is_steady

    async def run(self, client):
        observer = informer.Observer(failed=lambda verb, resource, error: self.errors.append(str(error)))
        self.informer = informer.Informer(client, resources.NODES, name_of, self, observer=observer)
        await self.informer.run()


@pytest.fixture
def follow(api, proxy, monkeypatch):
    """Starts an informer of the Nodes a, b and c, in pages of two."""
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    monkeypatch.setattr(watch, "STEADY_SECONDS", 0.5)
    for name in "abc":
        api.put_node(node(name))
    index, stopped = Names(), threading.Event()

    async def run():
        async with connected(proxy.kubeconfig) as client:
            task = asyncio.create_task(index.run(client))
            await asyncio.to_thread(stopped.wait)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def start():
        thread = threading.Thread(target=asyncio.run, args=[run()])
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopped.set)
        return index

    with ExitStack() as stack:
        yield start


@pytest.fixture
def following(follow):
    index = follow()
    wait_for(index.is_steady, "the list and the watch")
    return index


def event(kind, **fields):
    return json.dumps({"type": kind, "object": fields}).encode() + b"\n"


def is_later_page(seen):
    return "continue" in seen.query


def test_a_list_is_consistent_and_the_watch_runs_beside_it_from_its_version(api, proxy, follow):
    released = threading.Event()
    proxy.inject(faults.held_until(released), "list", when=is_later_page)
    index = follow()
    wait_for(proxy.open_watches, "the watch")
    api.call("DELETE", f"{NODES}/c")
    api.put_node(node("d"))
    wait_for(lambda: "d" in index.names, "the event")
    assert not index.informer.has_listed
    released.set()
    wait_for(index.synced, "the list")
    assert index.names == {"a", "b", "d"}
    assert not any("resourceVersion" in seen.query for seen in proxy.requests("list"))


@pytest.mark.parametrize("how", ["times out", "is cut"])
def test_the_next_watch_goes_on_from_the_last_event_with_no_list_if_one(api, proxy, follow, monkeypatch, how):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (3, 3) if how == "times out" else (300, 300))
    index = follow()
    wait_for(index.is_steady, "the watch")
    created = api.call("POST", NODES, node("d"))["metadata"]["resourceVersion"]
    wait_for(lambda: "d" in index.names, "the event")
    before = len(proxy.requests("watch"))
    if how == "is cut":
        proxy.cut_watches()
    following = wait_for(lambda: proxy.requests("watch")[before:], "the next watch")[0]
    assert (int(following.query["resourceVersion"]) >= int(created), index.lists, index.errors) == (True, 1, [])


FAILURES = {
    "a refused connection": faults.hang_up,
    "a 410 status": faults.status(410),
    "a 410 in the stream": faults.stream(event("ERROR", code=410)),
    "a 500": faults.status(500),
    "a clean end at once": faults.stream(b""),
    "a line that is not JSON": faults.stream(b"<html>\n"),
    "an event with no object": faults.stream(b'{"type": "ADDED"}\n'),
}


@pytest.mark.parametrize("act", FAILURES.values(), ids=FAILURES)
def test_a_new_list_replaces_the_index_while_the_watch_fails_with(api, proxy, following, act):
    proxy.silence_watches()
    api.call("DELETE", f"{NODES}/a")
    proxy.inject(act, "watch")
    proxy.cut_watches()
    wait_for(lambda: following.names == {"b", "c"}, "a new list")
    assert (bool(following.errors), following.synced()) == (True, False)
    proxy.heal()
    wait_for(following.synced, "it to heal")


def test_an_event_past_the_limit_is_not_asked_for_again(api, following, monkeypatch):
    monkeypatch.setattr(answers, "MAX_OBJECT_BYTES", 50_000)
    for ballast in ("x" * 250_000, None):
        api.call("PATCH", f"{NODES}/a", {"metadata": {"annotations": {"ballast": ballast}}})
    api.put_node(node("d"))
    wait_for(lambda: following.lists > 1 and following.synced() and "d" in following.names, "it to heal")


def test_an_expired_continue_token_restarts_the_list(proxy, follow):
    proxy.inject(faults.status(410), "list", times=1, when=is_later_page)
    index = follow()
    wait_for(index.synced, "the list")
    assert (index.lists, index.names) == (2, {"a", "b", "c"})


@pytest.mark.parametrize(("verb", "when"), [("list", is_later_page), ("watch", bool)], ids=["a page", "a watch"])
def test_after_a_429_only_that_request_is_repeated_and_not_before_its_time(proxy, follow, verb, when):
    proxy.inject(faults.status(429, retry_after=1), verb, times=2, when=when)
    index = follow()
    wait_for(index.is_steady, "the list and the watch")
    first, second, third = filter(when, proxy.requests(verb))
    assert (second.time - first.time >= 1, third.time - second.time >= 1) == (True, True)
    assert (index.lists, len(proxy.requests()), index.errors) == (1, 5, [])


def test_a_server_that_answers_only_429_is_given_up_on(proxy, monkeypatch):
    async def list_nodes():
        async with connected(proxy.kubeconfig) as client:
            await informer.list_all(client, resources.NODES, name_of)

    monkeypatch.setattr("csr_approver.kube.client._MAX_THROTTLED", 1)
    proxy.inject(faults.status(429))
    with pytest.raises(ApiError, match="429"):
        asyncio.run(list_nodes())
    assert len(proxy.seen) == 2


def test_a_silent_list_is_given_up(proxy, follow, monkeypatch):
    monkeypatch.setattr(listing, "_MAX_SILENCE", 2)
    proxy.inject(faults.slow(60), "list", times=1)
    index = follow()
    wait_for(index.synced, "the second list")
    assert index.errors[0] == "no answer within 2 s"


def test_a_list_that_never_ends_is_an_error(proxy, follow):
    proxy.inject(faults.stream(b'{"metadata": {"resourceVersion": "1", "continue": "again"}, "items": []}'), "list")
    index = follow()
    assert "goes round in a circle" in wait_for(lambda: index.errors, "the failure")[0]


def test_after_reconnect_a_request_does_not_use_the_old_connection(proxy):
    ports = []

    async def note(exchange):
        ports.append(exchange.request.transport.get_extra_info("peername")[1])
        return await exchange.forward()

    async def three_requests():
        async with connected(proxy.kubeconfig) as client:
            for after in (list, client.reconnect, list):
                assert await client.get(resources.NODES, "absent") is None
                after()

    proxy.inject(note)
    asyncio.run(three_requests())
    assert ports[0] == ports[1] != ports[2]


def test_a_long_list_of_one_signer_hides_no_request_of_the_other(api, proxy, launch, tmp_path):
    api.put_node(node("n1", "n1"))
    for number in range(3):
        api.file(bootstrap("n1", f"flood-{number}"))
    last = api.file(serving("n1", "n1", name="the-last-by-name"))
    proxy.inject(faults.slow(600), "list", when=is_later_page)
    small_pages = with_constants(tmp_path, {"kube.listing": {"PAGE_SIZE": 2}})
    launch("--kubeconfig", proxy.kubeconfig, env=small_pages).await_decision(last, "approve", timeout=20)


def test_a_long_retry_after_fails_a_list_at_once_and_the_next_list_waits_for_it(proxy, monkeypatch):
    async def list_twice():
        async with connected(proxy.kubeconfig) as client:
            with pytest.raises(ApiError, match="429"):
                await informer.list_all(client, resources.NODES, name_of)
            await informer.list_all(client, resources.NODES, name_of)

    monkeypatch.setattr("csr_approver.kube.client._THROTTLED_STREAM_SECONDS", 1)
    proxy.inject(faults.status(429, retry_after=1), times=1)
    asyncio.run(list_twice())
    first, second = proxy.seen
    assert second.time - first.time >= 1
