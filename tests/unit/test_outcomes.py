"""What the log of outcomes costs, and where its limits are. tests/integration/test_issued.py has the real thing."""

import asyncio
from base64 import b64encode
from functools import wraps

from csr_approver.controller import outcomes
from csr_approver.controller.outcomes import History, OutcomeLog
from csr_approver.text import timestamp
from dev import pki
from dev.objects import renewal
from tests.support import virtual_time

CERTIFICATE = b64encode(pki.Authority().issue("system:node:n1", ["system:nodes"])[0]).decode()


class Lines(list):
    def audit(self, level, message, fields):
        self.append(fields)

    @property
    def issued(self):
        return [line["request"]["name"] for line in self if line["kind"] == "issued"]


def finished(name, certificate=CERTIFICATE, conditions=({"type": "Approved"},)):
    csr = renewal("n1", name) | {"status": {"conditions": conditions, "certificate": certificate}}
    csr["metadata"] |= {"uid": name, "creationTimestamp": timestamp(virtual_time.now())}
    return csr


def on_virtual_time(test):
    return wraps(test)(lambda **fixtures: virtual_time.run(test(**fixtures)))


@on_virtual_time
async def test_what_was_finished_before_the_start_is_not_read():
    old = finished("old") | {"spec": "reading this would raise"}
    await asyncio.sleep(5)
    log = OutcomeLog(lines := Lines(), virtual_time.now, is_leading=True, history=History())
    log.see(old)
    assert (lines, len(log._history.logged)) == ([], 0)


@on_virtual_time
async def test_what_is_forgotten_is_not_logged_again(monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_REMEMBERED", 10)
    log, csrs = OutcomeLog(lines := Lines(), virtual_time.now, is_leading=True, history=History()), []
    for number in range(50):
        await asyncio.sleep(1)
        csrs.append(finished(str(number)))
        for csr in reversed(csrs):
            log.see(csr)
    assert (lines.issued, len(log._history.logged)) == ([str(number) for number in range(50)], 10)

    await asyncio.sleep(outcomes.REMEMBER_SECONDS + 1)
    log.see(finished("much later"))
    assert len(log._history.logged) == 2


@on_virtual_time
async def test_a_standby_keeps_only_the_newest_lines(monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_STANDBY_BYTES", 20_000)
    log = OutcomeLog(lines := Lines(), virtual_time.now, is_leading=False, history=History())
    for number in range(100):
        log.see(finished(str(number)))
    log.set_leading(True)
    assert (len(lines.issued) < 10, lines.issued[-1]) == (True, "99")

    lines.clear()
    log.set_leading(False)
    log.see(finished("long before the takeover"))
    await asyncio.sleep(outcomes.TAKEOVER_SECONDS + 1)
    log.set_leading(True)
    assert lines == []


@on_virtual_time
async def test_a_certificate_that_is_unreadable_or_was_never_approved_still_gets_its_line():
    log = OutcomeLog(lines := Lines(), virtual_time.now, is_leading=True, history=History())
    log.see(finished("odd", certificate="AAAA", conditions=()))
    (line,) = lines
    assert (line["kind"], line["condition"], "not a well-formed" in line["unreadable"]) == ("issued", None, True)
