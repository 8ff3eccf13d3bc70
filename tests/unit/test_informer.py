"""The informer on a driven clock: one race or fault a test."""

import asyncio
import json
from asyncio import sleep
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.kube.client import ApiError
from csr_approver.kube.informer import Informer, Listing, Observer, list_all
from csr_approver.kube.resources import NODES
from tests.support.scripted_server import ScriptedServer
from tests.support.virtual_time import driven, now, run

CUT = ApiError(0, "the answer was cut short")


def item(name, value=0):
    return {"metadata": {"name": name}, "value": value}


def name_and_value(item):
    return item["metadata"]["name"], item["value"]


class Rig:
    def __init__(self, transform=name_and_value, **options):
        self.server, self.index = ScriptedServer(*map(item, "abc")), Listing()
        self.failures, self.warnings, self.crashes = [], [], []
        observer = Observer(
            failed=lambda verb, _, error: self.failures.append((verb, error.status)),
            warned=self.warnings.append,
            crashed=self.crashes.append,
        )
        self.informer = Informer(self.server, NODES, transform, self.index, observer=observer, **options)

    async def start(self, is_periodic=False, seconds=5):
        self.task = asyncio.create_task(self.informer.run(is_periodic))
        await sleep(seconds)
        return self

    @property
    def held(self):
        return dict(self.index.items)

    @property
    def lists(self):
        return len(self.server.times("list"))


@driven
async def test_an_idle_informer_lists_once_and_no_watch_moves_as_of():
    began, rig = now(), await Rig().start()
    rig.server.put(item("d"))
    rig.server.delete("a")
    await sleep(7200)
    assert (set(rig.held), rig.lists, rig.informer.as_of) == ({"b", "c", "d"}, 1, began)
    assert (rig.informer.synced, rig.failures, len(rig.server.times("watch")) > 11) == (True, [], True)


@driven
async def test_requests_share_the_list_in_flight_and_it_counts_from_its_start():
    rig = await Rig().start()
    rig.server.page_takes, began = 4, now()
    first = rig.informer.list()
    await sleep(6)
    assert (rig.informer.list() is first, rig.informer.as_of < began) == (True, True)
    await first
    assert (rig.lists, rig.informer.as_of, now()) == (2, began, began + 12)


@driven
async def test_a_list_is_right_while_the_watch_lags_and_the_late_events_undo_nothing():
    rig = await Rig().start()
    rig.server.lagging = True
    for change in (item("a", 1), item("a", 2), item("gone")):
        rig.server.put(change)
    rig.server.delete("gone")
    rig.server.delete("b")
    await rig.informer.list()
    assert rig.held == {"a": 2, "c": 0}
    rig.index.put = lambda *change: pytest.fail(f"an old event was applied: {change}")
    rig.server.catch_up()
    await sleep(60)
    assert (rig.warnings, rig.crashes) == ([], [])


@driven
async def test_a_watch_that_missed_what_a_list_found_is_replaced_and_that_is_said():
    rig = await Rig().start(is_periodic=True)
    rig.server.lagging = True
    rig.server.put(item("d"))
    await sleep(61)
    assert ("d" in rig.held, len(rig.warnings), rig.server.reconnects) == (True, 1, 1)
    assert rig.server.calls[-1][1:] == ("watch", rig.server.calls[-1][2] | {"resourceVersion": rig.server.version})


@driven
async def test_the_watch_runs_beside_a_slow_list_and_wins_over_it():
    rig = Rig()
    rig.server.page_takes = 10
    await rig.start(seconds=11)
    rig.server.put(item("b", 1))
    rig.server.put(item("d"))
    rig.server.delete("c")
    await sleep(1)
    assert (rig.held, rig.informer.has_listed) == ({"a": 0, "b": 1, "d": 0}, False)
    await sleep(30)
    assert (rig.held, rig.informer.synced) == ({"a": 0, "b": 1, "d": 0}, True)


STEPS = st.lists(
    st.tuples(st.sampled_from(["put", "delete", "list", "lag", "catch up", "cut"]), st.sampled_from("abcd"))
)


@given(STEPS, st.booleans())
def test_in_any_order_of_changes_lists_and_lags_the_index_ends_as_the_server_is(steps, items_first):
    async def scenario():
        rig = await Rig().start()
        server = rig.server
        server.page_takes, server.items_first = 1.5, items_first
        for number, (step, name) in enumerate(steps):
            {
                "put": lambda: server.put(item(name, number)),  # noqa: B023
                "delete": lambda: name in server.objects and server.delete(name),  # noqa: B023
                "list": rig.informer.list,
                "lag": lambda: setattr(server, "lagging", True),
                "catch up": server.catch_up,
                "cut": lambda: server.cut_watch(CUT),
            }[step]()
            await sleep(1)
        server.catch_up()
        await sleep(60)
        assert rig.held == dict(map(name_and_value, server.objects.values()))

    run(scenario())


@pytest.mark.parametrize(("page_takes", "gap"), [(0, 60), (1, 153)])
@driven
async def test_a_periodic_list_waits_60_seconds_or_50_times_what_it_took(page_takes, gap):
    rig = Rig()
    rig.server.page_takes = page_takes
    await rig.start(is_periodic=True, seconds=1000)
    assert {b - a for a, b in pairwise(rig.server.times("list"))} == {gap}
    assert (rig.warnings, len(rig.server.times("watch")) <= 4) == ([], True)


@driven
async def test_a_list_that_is_asked_for_during_another_follows_it():
    rig = Rig()
    rig.server.page_takes = 10
    await rig.start()
    rig.informer.request_relist()
    await sleep(100)
    assert [b - a for a, b in pairwise(rig.server.times("list"))] == [30]


@pytest.mark.parametrize(("error", "lists"), [(CUT, 1), (ApiError(410, "too old"), 2)], ids=["is cut", "is too old"])
@driven
async def test_it_is_no_failure_if_a_steady_watch(error, lists):
    rig = await Rig().start()
    rig.server.cut_watch(error)
    await sleep(0.1)
    rig.server.put(item("d"))
    await sleep(5)
    assert ("d" in rig.held, rig.lists, rig.failures) == (True, lists, [])


@pytest.mark.parametrize("verb", ["list", "watch"])
@driven
async def test_a_failure_is_retried_with_backoff_of_at_most_30_seconds_until_it_heals(verb):
    rig = await Rig().start()
    rig.server.errors[verb] = ApiError(500, "broken")
    rig.informer.list() if verb == "list" else rig.server.cut_watch(CUT)
    await sleep(600)
    gaps = [b - a for a, b in pairwise(rig.server.times(verb)[1:])]
    assert (gaps[0] <= 1, 20 < gaps[-1] <= 30, len(gaps) < 35) == (True, True, True)
    assert (rig.informer.synced, bool(rig.informer.error), set(rig.failures)) == (False, verb == "list", {(verb, 500)})
    rig.server.errors[verb] = None
    await sleep(33)
    assert rig.informer.synced


@driven
async def test_a_failed_list_removes_nothing_obeys_retry_after_and_leaves_its_connection():
    rig = await Rig().start()
    rig.server.errors["list"] = ApiError(503, "busy", retry_after=50)
    await rig.informer.list()
    await sleep(49)
    assert (set(rig.held), rig.lists, rig.server.reconnects) == ({"a", "b", "c"}, 2, 1)


@driven
async def test_after_an_etcd_restore_the_watch_goes_back_to_the_lists_version():
    rig = await Rig().start(is_periodic=True)
    for value in range(20):
        rig.server.put(item("lost", value))
    await sleep(1)
    rig.server.history, rig.server.version = [], 4
    del rig.server.objects["lost"]
    await sleep(60)
    rig.server.put(item("new"))
    await sleep(1)
    assert set(rig.held) == {"a", "b", "c", "new"}


@driven
async def test_when_it_stops_nothing_of_it_goes_on_and_its_list_no_longer_counts():
    rig = await Rig().start()
    rig.server.page_takes = 100
    waiting = rig.informer.list()
    rig.task.cancel()
    await sleep(1)
    assert (waiting.done(), rig.informer.has_listed, len(asyncio.all_tasks())) == (True, False, 1)


@driven
async def test_an_object_of_another_shape_is_named_once_and_is_read_again_when_it_is_mended():
    rig = await Rig().start(is_periodic=True)
    rig.server.put({"metadata": {"name": "b"}})
    await sleep(200)
    assert (set(rig.held), [one.name for one in rig.index.unreadable]) == ({"a", "c"}, ["b"])
    assert (len(rig.warnings), rig.crashes, rig.informer.synced) == (1, [], True)
    assert rig.warnings[0].startswith("nodes/b cannot be read: reading it failed with KeyError('value')")
    rig.server.put(item("b"))
    await sleep(1)
    assert (set(rig.held), rig.index.unreadable) == ({"a", "b", "c"}, [])


@driven
async def test_an_error_in_our_own_index_is_reported_as_ours_and_stops_nothing():
    def put(key, value):
        if key == "b":
            raise KeyError("ours")
        Listing.put(rig.index, key, value)

    rig = Rig()
    rig.index.put = put
    await rig.start()
    assert (set(rig.held), rig.failures, [error.args for error in rig.crashes]) == ({"a", "c"}, [], [("ours",)])


@driven
async def test_a_commands_list_raises_our_own_errors_as_they_are():
    with pytest.raises(ZeroDivisionError):
        await list_all(ScriptedServer(item("a")), NODES, lambda item: 1 / item["value"])


# Parts

LEFT, RIGHT = "spec.side=left", "spec.side=right"


def sided(name, side, value=0):
    return item(name, value) | {"spec": {"side": side}}


def in_two_parts():
    rig = Rig(parts=[{"fieldSelector": LEFT}, {"fieldSelector": RIGHT}])
    rig.server.put(sided("a", "left"))
    rig.server.put(sided("b", "right"))
    rig.server.delete("c")
    return rig


@pytest.mark.parametrize(("slow", "other"), [(LEFT, "b"), (RIGHT, "a")])
@driven
async def test_a_slow_first_page_of_one_part_delays_neither_the_other_nor_the_watch(slow, other):
    rig = in_two_parts()
    rig.server.delays[slow] = 100
    await rig.start(seconds=1)
    rig.server.put(sided("new", "left"))
    await sleep(1)
    assert (set(rig.held), rig.informer.has_listed) == ({other, "new"}, False)
    await sleep(100)
    assert (set(rig.held), rig.informer.synced) == ({"a", "b", "new"}, True)


@driven
async def test_a_part_that_fails_does_not_cancel_the_other():
    rig = in_two_parts()
    rig.server.errors[LEFT], rig.server.delays[RIGHT] = CUT, 10
    began, (left, right) = now(), rig.informer.parts
    await rig.informer.list()
    assert (set(rig.held), left.error, right.error, right.as_of) == ({"b"}, CUT, None, began)
    assert (rig.informer.error, rig.informer.has_listed) == (CUT, False)


@driven
async def test_a_part_can_be_listed_again_while_the_other_is_still_at_it():
    rig = in_two_parts()
    rig.server.lagging, rig.server.delays[RIGHT] = True, 100
    await rig.start()
    rig.server.put(sided("new", "left"))
    asked, left = now(), rig.informer.parts[0]
    await rig.informer.list_part(left)
    assert (now(), left.as_of, set(rig.held)) == (asked, asked, {"a", "new"})
    await sleep(100)
    assert (set(rig.held), rig.informer.has_listed) == ({"a", "b", "new"}, True)


# The size of pages, and memory


def limits(server):
    return [query["limit"] for _, verb, query in server.calls if verb == "list" and "continue" not in query]


async def list_or_fail(server, times):
    for _ in range(times):
        with suppress(ApiError):
            await list_all(server, NODES, name_and_value)


@pytest.mark.parametrize("error", [CUT, ApiError(504, "timeout")], ids=["is cut", "times out"])
@driven
async def test_pages_get_smaller_after_a_list_and_larger_only_while_they_are_quick(error):
    server = ScriptedServer(item("a"))
    server.errors["list"] = error
    await list_or_fail(server, 4)
    server.errors["list"], server.page_takes = None, 20
    await list_or_fail(server, 2)
    server.page_takes = 1
    await list_or_fail(server, 8)
    assert limits(server) == [500, 125, 31, 8, 8, 8, 8, 16, 32, 64, 128, 256, 500, 500]


@pytest.mark.parametrize("error", [ApiError(403, "no"), ApiError(0, "cannot connect", is_unreachable=True)])
@driven
async def test_a_failure_that_no_size_of_page_would_mend_leaves_it(error):
    server = ScriptedServer(item("a"))
    server.errors["list"] = error
    await list_or_fail(server, 2)
    assert limits(server) == [500, 500]


@driven
async def test_a_listing_keeps_little_of_a_large_object_that_it_cannot_read():
    large = {"metadata": {"name": "a", "labels": {"a": "b" * 10**5}}, "spec": {"clusterIP": "None", "ip": "x" * 10**5}}
    (kept,) = (await list_all(ScriptedServer(large), NODES, name_and_value)).unreadable
    assert (kept.name, kept.outline["spec"]["clusterIP"], len(json.dumps(kept.outline)) < 500) == ("a", "None", True)


@driven
async def test_the_error_of_a_list_keeps_none_of_what_was_being_read():
    rig = Rig()
    rig.server.put({"metadata": {"name": "odd"}})
    rig.server.objects["odd"]["metadata"]["resourceVersion"] = "no number"
    await rig.informer.list()
    error = rig.informer.error
    assert (error.__traceback__, error.__cause__, error.__context__) == (None, None, None)
