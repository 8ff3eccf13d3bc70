"""The test's promises and exceptions are those of docs/threat-model.md, and each exception is needed."""

import re

import pytest

from dev.programs import ROOT
from tests.threat_model import exceptions
from tests.threat_model.cluster import MINUTE
from tests.threat_model.promises import Promise
from tests.threat_model.steps import Steps
from tests.threat_model.world import BrokenPromiseError

# For each row, steps after which a promise is broken unless that row excuses it.
STORIES = {
    "Which new names and domains are yours": [("ask_for_name", "ldap")],
    "Which user of a shared token is your machine": [("ask_for_name", "cp-2")],
    "Whether a silent Node is being rebuilt": [
        ("reboot", "web-1", 30),
        ("ask_for_name", "web-1"),
        ("wait", 11 * MINUTE),
    ],
    "Whether a node token is in the right hands": [
        ("tighten_joins", {"requireNodeToken": True}),
        ("rebuild", "cp-1", "node token"),
        ("wait", 3 * MINUTE),
        ("reboot", "cp-1"),
    ],
    "Who else has a certificate for a name": [
        ("ask_for_name", "cp-2"),
        ("join", "cp-2"),
        ("wait", 3 * MINUTE),
        ("claim", "last name", "api.corp.example"),
    ],
    "Who owns an address that no Node keeps": [("claim", "worker", "10.0.0.200")],
    "Which of two Nodes with one address lies": [("claim", "worker", "10.0.0.11"), ("renew", "web-1"), ("finish",)],
    "Whether a name is a Service's or a node's": [
        ("ask_for_name", "shop"),
        ("claim", "last name", "shop"),
        ("wait", 5),
        ("create_service", "load balancer"),
        ("claim", "last name", "shop"),
    ],
    "Whether a load balancer publishes nodes' own addresses": [
        ("create_service", "load balancer", "web-4"),
        ("claim", "worker", "10.0.0.150"),
    ],
    "Whether a line in your policy is true": [("believe_forged_request", "worker", "ldap.corp.example")],
}


def first_column(heading):
    page = (ROOT / "docs/threat-model.md").read_text()
    section = page.partition(f"\n## {heading}\n")[2].partition("\n#")[0]
    return re.findall(r"^\| (.+?) \|", section, re.MULTILINE)[1:]


def play(story):
    steps = Steps()
    steps.start()
    for name, *arguments in story:
        getattr(steps, name)(*arguments)


def test_the_page_has_the_promises_of_the_test_and_no_others():
    assert first_column("What the defaults promise") == [promise.value for promise in Promise]


def test_the_page_has_the_exceptions_of_the_test_and_no_others():
    assert first_column("What no default can know") == list(exceptions.ROWS)


@pytest.mark.parametrize("row", exceptions.ROWS)
def test_a_promise_is_broken_without_the_exception(row, monkeypatch):
    play(STORIES[row])
    monkeypatch.delitem(exceptions.ROWS, row)
    with pytest.raises(BrokenPromiseError):
        play(STORIES[row])
