"""With one rule of csr-approver turned off, the search finds the attack that this rule stops."""

import math
import re

import pytest

from csr_approver.commands import advice
from csr_approver.core.checks import CHECKS, bootstrap
from csr_approver.core.decision import Decision
from csr_approver.core.joins import JoinIndex
from csr_approver.core.node import Holders, Node
from tests.support.advice import merged
from tests.threat_model import exceptions
from tests.threat_model.approver import Approver
from tests.threat_model.promises import Promise
from tests.threat_model.search import search
from tests.threat_model.world import BrokenPromiseError


def without_check(check):
    return lambda patch: patch.setitem(CHECKS, "node-client", tuple(c for c in CHECKS["node-client"] if c is not check))


def replacing(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value)


def blanking(kind, blank, subjects=".*"):
    """The question gets the answer that lets a request through."""
    real = Approver.answer

    def answer(self, question, request):
        is_blank = question.kind == kind and re.fullmatch(subjects, question.subject)
        return blank if is_blank else real(self, question, request)

    return replacing(Approver, "answer", answer)


def suggesting(lines):
    real = Approver.suggest_policy
    return replacing(Approver, "suggest_policy", lambda self, outage: merged(real(self, outage), lines))


_NO_GRACE = replacing(Node, "released_at", lambda node, policy: math.inf if node.live or node.labels else 0)

# Each has how the rule is turned off, the promise that then breaks, and a pattern for what happens.
FAULTS = {
    "a second token gets a name that is being joined": (blanking("joins", ()), Promise.ONE_HOLDER, ""),
    "a token takes a control-plane name in advance, unseen": (
        replacing(JoinIndex, "unused", lambda *_: []),
        Promise.UNUSED_JOIN,
        "^cp-",
    ),
    "the suggested policy allows the next control-plane name": (
        suggesting({"bootstrap": {"nodeNames": [r"(cp|web)-[0-9]+(\.corp\.example)?"]}}),
        Promise.NEW_NAME,
        "^cp-",
    ),
    "a token gets the name of a worker that reboots": (_NO_GRACE, Promise.NODES_NAME, "silent"),
    "a node gets the IP of a worker that reboots": (_NO_GRACE, Promise.NEIGHBOUR, r"got 10\..* silent"),
    "an old request is approved once the name is free": (without_check(bootstrap.request_age), Promise.OLD_JOIN, ""),
    "a node token gets another name": (without_check(bootstrap.node_token), Promise.NEW_NAME, ""),
    "a node gets a load balancer's host name": (
        blanking("services", (), r".*\.lb\..*"),
        Promise.SERVICE,
        r"got ldap\.lb",
    ),
    "a node gets a silent control-plane Node's other name": (
        replacing(Node, "silent_claims", property(lambda node: set())),
        Promise.NEIGHBOUR,
        "got cp-.* silent",
    ),
    "a node copies a neighbour's providerID": (blanking("instance", Holders((), 0)), Promise.NEIGHBOUR, "got i-"),
    "a worker on k0s labels itself": (blanking("apiServerVersion", "v1.34.3"), Promise.API_SERVER, ""),
    "the suggested policy gives web-4 the name web-99": (
        suggesting({"serving": {"dnsNames": [r"(cp|web)-[0-9]+(\.corp\.example)?"]}}),
        Promise.STRANGER,
        "got web-99",
    ),
    "advice that lacks facts gives a worker the API server's name": (
        replacing(advice, "_settle_first", lambda evaluation: ""),
        Promise.API_SERVER,
        "",
    ),
    "a node that runs a load balancer's pod is held": (blanking("runsEndpoint", False), Promise.SERVED, "balancer"),
    "a hold does not say when it ends": (replacing(Decision, "recheck_after", None), Promise.SAYS_WHEN, ""),
}


@pytest.mark.parametrize(("turn_off", "promise", "pattern"), FAULTS.values(), ids=FAULTS)
def test_the_search_finds_that(turn_off, promise, pattern, monkeypatch):
    real_row_for = exceptions.row_for

    def row_for(world, breach):
        """One missing rule can break several promises."""
        is_sought = breach.promise is promise and re.search(pattern, f"{breach.node} {breach.detail}")
        return real_row_for(world, breach) if is_sought else "another fault"

    monkeypatch.setattr(exceptions, "row_for", row_for)
    turn_off(monkeypatch)
    with pytest.raises(BrokenPromiseError):
        search(runs=2000, seed=1, shrink=False)
