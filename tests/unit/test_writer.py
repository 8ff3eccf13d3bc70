"""The writer on a driven clock. tests/integration/test_faults.py loses a real server's answers in the same ways."""

import asyncio
import math
from asyncio import sleep
from dataclasses import replace
from types import SimpleNamespace

import pytest

from csr_approver.controller.store import Entry, Key
from csr_approver.controller.writer import Writer
from csr_approver.core.request import Request
from csr_approver.kube.client import ApiError, NoAnswerError
from dev.objects import renewal
from tests.support.judging import evaluated
from tests.support.virtual_time import driven, now

LOST = NoAnswerError(0, "no answer")
BY_HAND = {"type": "Approved", "status": "True", "reason": "KubectlApprove"}


class Rig:
    """A writer, and a client that holds one CSR."""

    def __init__(self):
        self.csr = renewal("n1", "csr-1")
        self.csr["metadata"] |= {"uid": "uid-1", "resourceVersion": "7"}
        self.entry = Entry(Key("csr-1", "uid-1", "", "", 0, 0), "7")
        self.patches, self.written, self.warnings = [], [], []
        self.takes, self.error, self.is_stored, self.get_error = 0, None, True, None
        self.clock = SimpleNamespace(now=now)
        log = SimpleNamespace(warning=self.warnings.append)
        self.writer = Writer(self, log, lambda _, evaluation: self.written.append(evaluation))

    async def request(self, verb, resource, name, body, timeout, send_within):
        self.patches.append(SimpleNamespace(body=body, send_within=send_within))
        if self.is_stored:
            self.csr = self.csr | {"status": body["status"]}
        await sleep(self.takes)
        if self.error:
            raise self.error

    async def get(self, resource, name):
        await sleep(self.takes)
        if self.get_error:
            raise self.get_error
        return self.csr

    async def write(self, leading_for=lambda: math.inf):
        self.evaluation = replace(evaluated(self.csr | {"status": {}}), expires=now() + 10)
        return await self.writer.write(self.entry, self.evaluation, leading_for)

    def watch_shows_it(self):
        self.writer.confirm(self.entry.key, Request.from_json(self.csr))


async def after_a_lost_answer(is_stored=True):
    rig = Rig()
    rig.error, rig.is_stored = LOST, is_stored
    assert (await rig.write(), rig.written) == (False, [])
    return rig


@driven
async def test_a_patch_names_the_version_that_was_judged_and_is_reported_once():
    rig = Rig()
    assert await rig.write()
    rig.watch_shows_it()
    (patch,) = rig.patches
    assert patch.body["metadata"] == {"uid": "uid-1", "resourceVersion": "7"}
    assert [condition["type"] for condition in patch.body["status"]["conditions"]] == ["Approved"]
    assert (rig.written, rig.warnings) == ([rig.evaluation], [])


@pytest.mark.parametrize(("leading_for", "send_within"), [(3, 3), (60, 10)])
@driven
async def test_it_is_sent_only_while_we_lead_and_its_facts_are_fresh(leading_for, send_within):
    rig = Rig()
    await rig.write(lambda: leading_for)
    assert rig.patches[0].send_within == send_within


@driven
async def test_a_slow_patch_outlasts_renewals_of_the_lease():
    rig = Rig()
    rig.takes = 30
    assert await rig.write(lambda: 10)


@driven
async def test_a_patch_is_abandoned_when_we_stop_leading_and_the_watch_may_still_confirm_it():
    rig, until = Rig(), now() + 4
    rig.takes = 30
    assert (await rig.write(lambda: until - now()), now(), len(asyncio.all_tasks())) == (False, until, 1)
    rig.watch_shows_it()
    assert rig.written == [rig.evaluation]


@driven
async def test_a_refused_patch_is_not_ours_even_if_another_replica_wrote_the_same_condition():
    rig = Rig()
    rig.takes, rig.error = 2, ApiError(409, "conflict")
    writing = asyncio.create_task(rig.write())
    await sleep(1)
    rig.watch_shows_it()
    assert (await writing, rig.written, rig.warnings) == (False, [], [])


@pytest.mark.parametrize("error", [LOST, ApiError(504, "timeout")], ids=["is lost", "is a 504"])
@pytest.mark.parametrize("watch_after", [1, 3], ids=["before", "after"])
@driven
async def test_the_watch_confirms_a_patch_whose_answer(error, watch_after):
    rig = Rig()
    rig.takes, rig.error = 2, error
    writing = asyncio.create_task(rig.write())
    await sleep(watch_after)
    rig.watch_shows_it()
    await writing
    rig.watch_shows_it()
    assert rig.written == [rig.evaluation]


@driven
async def test_of_several_unanswered_patches_the_one_on_the_csr_is_reported():
    rig = await after_a_lost_answer()
    first, rig.is_stored = rig.evaluation, False
    await sleep(5)
    await rig.write()
    rig.watch_shows_it()
    assert [evaluation is first for evaluation in rig.written] == [True]


@driven
async def test_an_approval_by_someone_else_does_not_confirm_ours():
    rig = await after_a_lost_answer(is_stored=False)
    rig.csr["status"] = {"conditions": [BY_HAND]}
    rig.watch_shows_it()
    assert (rig.written, rig.warnings) == ([], [])


@driven
async def test_confirm_all_reads_the_csr_and_reports_what_was_written():
    rig = await after_a_lost_answer()
    await rig.writer.confirm_all(1)
    assert (rig.written, rig.warnings) == ([rig.evaluation], [])


DOUBTS = {
    "is still pending": lambda rig: rig.csr.pop("status"),
    "is gone": lambda rig: setattr(rig, "csr", None),
    "is another with the same name": lambda rig: rig.csr["metadata"].update(uid="uid-2"),
    "is malformed": lambda rig: rig.csr.pop("spec"),
    "cannot be read": lambda rig: setattr(rig, "get_error", ApiError(500, "broken")),
    "is not read in time": lambda rig: setattr(rig, "takes", 60),
}


@pytest.mark.parametrize("change", DOUBTS.values(), ids=DOUBTS)
@driven
async def test_confirm_all_warns_once_and_claims_nothing_if_the_csr(change):
    rig, began = await after_a_lost_answer(), now()
    change(rig)
    await rig.writer.confirm_all(1)
    await rig.writer.confirm_all(1)
    assert rig.warnings == ["our patch of csr-1 got no answer; if it was written, it has no audit line"]
    assert (rig.written, now() - began <= 1) == ([], True)


@driven
async def test_a_pause_begins_once_no_patch_is_in_flight_and_closes_the_writer_until_it_ends():
    rig, began = Rig(), now()
    rig.takes = 5
    writing = asyncio.create_task(rig.write())
    await sleep(1)
    async with rig.writer.paused():
        assert (now() - began, writing.done(), rig.writer.is_open) == (5, True, False)
        waiting = asyncio.create_task(rig.writer.wait_until_open())
        await sleep(1)
        assert not waiting.done()
    await waiting
    assert rig.writer.is_open
