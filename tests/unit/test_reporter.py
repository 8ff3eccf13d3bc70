"""Which verdicts get an audit line, a count and an Event."""

from asyncio import sleep
from dataclasses import replace
from itertools import cycle, islice

import pytest

from csr_approver.controller.reporter import REPEATED_HOLDS_AT_ONCE, SECONDS_PER_REPEATED_HOLD, Reporter
from csr_approver.controller.store import Entry, Key
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.observe.events import REPEAT_SECONDS
from dev.objects import renewal
from tests.support.judging import evaluated
from tests.support.virtual_time import driven, now

CSR = renewal("n1", "csr-1")
APPROVED = evaluated(CSR)
BLOCKED = evaluated(CSR, policy={"blockedNodes": ["n1"]})
REFUSED = evaluated(CSR, reviews={"selfnodeclient": False, "nodeclient": False})
IGNORED = evaluated(CSR, policy={"recognizers": ["node-serving"]})


class Rig:
    """Stands in for the log, the metrics and the Events."""

    def __init__(self, dry_run=False):
        self.lines, self.warnings, self.counts, self.durations, self.events = [], [], [], [], []
        self.reporter = Reporter(self, self, self, dry_run)
        self.entry = entry_of("system:node:n1")

    def audit(self, level, message, fields):
        self.lines.append(fields["reason"])

    def warning(self, message):
        self.warnings.append(message)

    def count(self, name, *labels):
        self.counts.append((name, labels[-1]))

    def time(self, name, seconds):
        self.durations.append(seconds)

    def warn(self, evaluation, occasion):
        self.events.append((evaluation.decision.reason, occasion))

    def report(self, *evaluations):
        for evaluation in evaluations:
            self.reporter.verdict(self.entry, evaluation)

    def use_up_the_allowance(self):
        """The first hold is free. Returns the verdict that would be the next change."""
        changes = cycle([BLOCKED, REFUSED])
        self.report(*islice(changes, 1 + REPEATED_HOLDS_AT_ONCE))
        assert len(self.lines) == 1 + REPEATED_HOLDS_AT_ONCE
        self.lines.clear()
        self.events.clear()
        return next(changes)


def entry_of(requester):
    return Entry(Key("csr-1", "uid-1", "", requester, APPROVED.request.created, now()), "")


@driven
async def test_each_change_is_reported_once_and_an_approval_gets_a_duration_and_no_event():
    rig = Rig()
    rig.report(BLOCKED, BLOCKED, REFUSED, REFUSED, BLOCKED)
    await sleep(3)
    rig.report(APPROVED, APPROVED)
    reasons = ["NodeBlocked", "NotAuthorized", "NodeBlocked", "AutoApproved"]
    assert (rig.lines, rig.counts, rig.durations) == (reasons, [("decisions", reason) for reason in reasons], [3])
    assert [reason for reason, _ in rig.events] == reasons[:3]
    assert len(set(rig.events)) == 3, "the API server would refuse an Event with the same name"


@driven
async def test_a_lasting_hold_gets_a_new_event_in_each_period_and_no_new_line():
    rig = Rig()
    ages = (0, REPEAT_SECONDS - 1, REPEAT_SECONDS, REPEAT_SECONDS - 1, 2 * REPEAT_SECONDS)  # A clock may step back.
    rig.report(*(replace(BLOCKED, now=BLOCKED.now + age) for age in ages))
    assert (len(rig.lines), len(rig.events), len(set(rig.events))) == (1, 3, 3)


@pytest.mark.parametrize(("dry_run", "evaluation"), [(True, BLOCKED), (True, APPROVED), (False, IGNORED)])
@driven
async def test_a_dry_run_or_an_ignored_request_gets_only_a_line_and_a_count(dry_run, evaluation):
    rig = Rig(dry_run)
    rig.report(evaluation)
    assert (len(rig.lines), len(rig.counts), rig.events, rig.durations) == (1, 1, [], [])


@driven
async def test_a_hold_past_the_allowance_is_counted_at_once_and_gets_its_line_and_event_later():
    rig = Rig()
    left_out = rig.use_up_the_allowance()
    rig.report(left_out, left_out)
    assert (rig.lines, rig.events, len(rig.warnings)) == ([], [], 1)
    assert "system:node:n1 change too often" in rig.warnings[0]
    await sleep(SECONDS_PER_REPEATED_HOLD)
    rig.report(left_out, left_out)
    assert (rig.lines, len(rig.events), len(rig.counts)) == ([left_out.decision.reason], 1, 2 + REPEATED_HOLDS_AT_ONCE)


@driven
async def test_the_allowance_hides_no_approval_no_first_hold_and_no_other_requester():
    rig = Rig()
    rig.use_up_the_allowance()
    rig.report(APPROVED)
    rig.entry = entry_of("system:node:n1")
    rig.report(BLOCKED)
    rig.entry = entry_of("system:node:n2")
    rig.report(BLOCKED, REFUSED)
    assert rig.lines == ["AutoApproved", "NodeBlocked", "NodeBlocked", "NotAuthorized"]


@pytest.mark.parametrize(
    ("dry_run", "ours", "lines"),
    [(False, BLOCKED, ["NodeBlocked"]), (False, APPROVED, []), (True, APPROVED, ["AutoApproved"])],
)
@driven
async def test_when_another_approver_was_quicker_we_log_a_hold_but_claim_no_approval(dry_run, ours, lines):
    rig = Rig(dry_run)
    rig.reporter.too_late(rig.entry, ours)
    rig.reporter.too_late(rig.entry, REFUSED if lines else ours)
    assert (rig.lines, rig.events) == (lines, [])


@driven
async def test_an_override_is_counted_and_quotes_the_other_approver_safely():
    rig = Rig()
    condition = {"type": "Approved", "status": "True", "message": "two\nlines"}
    rig.reporter.overridden(Request.from_json(CSR | {"status": {"conditions": [condition]}}), Reason.NODE_BLOCKED)
    assert rig.counts == [("overridden", "NodeBlocked")]
    assert "approved csr-1, which we held for NodeBlocked (their message: two\\nlines)" in rig.warnings[0]
