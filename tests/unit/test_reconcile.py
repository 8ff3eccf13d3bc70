"""`reconcile` and `evaluate` on a driven clock, with sources whose age each test sets."""

import asyncio
import math
from collections import Counter
from types import SimpleNamespace

import pytest

from csr_approver.controller.reconcile import Reconciler
from csr_approver.controller.scheduler import Done, Retry, Wait
from csr_approver.controller.store import Reported, Store
from csr_approver.core.facts import ApiServerAddresses, ApiServerHost, HoldersOf, NodeNamed, Review, Unknown
from csr_approver.core.joins import JoinIndex
from csr_approver.core.node import Node, NodeIndex
from csr_approver.core.request import Request
from csr_approver.facts.nodes import answer_from
from csr_approver.facts.reviews import AccessReview, Reviews
from csr_approver.facts.source import Connection, Fixed, Known, Sources, Watched
from csr_approver.kube.client import ApiError
from csr_approver.kube.resources import NODES
from csr_approver.policy.file import validate_policy
from dev.objects import node, serving
from tests.support.virtual_time import now, run


class Nodes(Watched):
    questions = (NodeNamed, HoldersOf)

    def __init__(self, *nodes):
        super().__init__(None)
        self.index, self.listed = NodeIndex(), Informer()
        for item in nodes:
            self.index.put(item["metadata"]["name"], Node.from_json(item))

    def informer(self, policy):
        return self.listed

    def answer(self, question, policy):
        return answer_from(self.index, question, policy, 0)


class Informer:
    error, has_listed, listing = None, True, None
    client, resource = SimpleNamespace(listed_bytes=Counter()), NODES

    def __init__(self):
        self.as_of = now()

    def list(self):
        self.listing = self.listing or asyncio.get_running_loop().create_future()
        return self.listing


class SlowReviews(Reviews):
    def __init__(self):
        super().__init__(Connection(None, None))
        self.answer, self.asked, self.meanwhile = Review(True), 0, lambda: None

    async def ask(self, review, since=0):
        self.asked += 1
        known = Known(self.answer, now())
        await asyncio.sleep(0)
        self.meanwhile()
        if isinstance(self.answer, Review):
            self._cache.put(review, known, 1)
        return known


class NoAddresses(Fixed):
    """For the questions about the API server and Services."""

    def __init__(self):
        super().__init__(
            lambda question: {
                ApiServerHost: "",
                ApiServerAddresses: ("kubernetes.default.svc", "kubernetes.default", "kubernetes", "192.0.2.1"),
            }.get(type(question), ())
        )

    def topics(self, question, answer, request):
        return ()


class Rig:
    def __init__(self, csr, *nodes, policy=None):
        self.nodes, self.reviews, self.leading_for, self.patch_works = Nodes(*nodes), SlowReviews(), math.inf, True
        self.written, self.reported = [], []
        sources = Sources(NoAddresses(), self.reviews, self.nodes)
        self.store = Store(None, lambda _: None, lambda *_: None)
        self.store.put(Request.from_json(csr | {"metadata": csr["metadata"] | {"uid": "1", "resourceVersion": "1"}}))
        (self.key,) = (entry.key for entry in self.store)
        self.reconciler = Reconciler(
            validate_policy(policy or {"deny": "never"}, ""),
            self.store,
            sources,
            self.reviews,
            JoinIndex(),
            self,
            self,
            lambda: self.leading_for,
        )

    async def reconcile(self):
        return await self.reconciler.reconcile(self.key)

    is_open = True

    async def wait_until_open(self):
        self.is_open = True

    async def write(self, entry, evaluation, leading_for):
        self.written.append((evaluation.decision.verdict, evaluation.expires - now()))
        return self.patch_works

    def verdict(self, entry, evaluation):
        self.reported.append(evaluation.decision.reason)
        entry.last_reported = Reported(evaluation.decision.verdict, evaluation.decision.reason, 1, 0)


def honest():
    return Rig(serving("n1", "192.0.2.7"), node("n1", "192.0.2.7"))


def driven(test):
    return lambda: run(test())


@driven
async def test_it_frees_its_worker_while_nodes_are_listed():
    rig = honest()
    await asyncio.sleep(61)
    (ready,) = (await rig.reconcile()).on
    await asyncio.sleep(1)
    assert (ready.done(), rig.written, rig.reported) == (False, [], [])
    rig.nodes.listed.as_of = now()
    rig.nodes.listed.listing.set_result(None)
    await ready
    assert (await rig.reconcile(), rig.written, rig.reviews.asked) == (Done(), [("approve", 10)], 1)


@driven
async def test_a_request_that_was_woken_needs_a_list_from_after_that():
    rig = Rig(serving("n1", "192.0.2.7"))
    await rig.reconcile()
    await asyncio.sleep(1)
    rig.nodes.index.put("n1", Node.from_json(node("n1", "192.0.2.7")))
    (ready,) = (await rig.reconcile()).on
    assert (isinstance(ready, asyncio.Future), rig.written) == (True, [])


@driven
async def test_a_failing_list_holds_the_request_until_one_works():
    rig = honest()
    rig.nodes.listed.error = ApiError(0, "no answer")
    assert rig.nodes in (await rig.reconcile()).on
    assert (rig.written, rig.reported) == ([], ["NodesUnknown"])


@driven
async def test_old_answers_keep_a_request_pending_but_an_approval_needs_new_ones():
    rig = Rig(serving("n1", "192.0.2.7"))
    await rig.reconcile()
    await asyncio.sleep(60)
    await rig.reconcile()
    assert (rig.reported, rig.reviews.asked, rig.nodes.listed.listing) == (["NodeNotFound"] * 2, 1, None)
    rig.nodes.index.put("n1", Node.from_json(node("n1", "192.0.2.7")))
    rig.nodes.listed.as_of, rig.reviews.answer = now(), Review(False)
    result = await rig.reconcile()
    assert (rig.written, rig.reported[-1], [type(key) for key in result.polling]) == (
        [],
        "NotAuthorized",
        [AccessReview],
    )


@driven
async def test_a_request_for_500_ips_waits_for_its_own_node_and_one_conflict():
    ips = [f"10.0.{number // 250}.{number % 250 + 1}" for number in range(500)]
    result = await Rig(serving("n1", *ips), node("n1", *ips), node("n2", *ips[100:])).reconcile()
    about_nodes = {topic for topic in result.on if isinstance(topic, NodeNamed | HoldersOf)}
    assert (type(result), about_nodes) == (Wait, {NodeNamed("n1"), HoldersOf(ips[100])})


@driven
async def test_a_stale_request_comes_back_when_its_time_is_up():
    result = await Rig(serving("n1", "192.0.2.7"), node("n1"), policy={"deny": "stale"}).reconcile()
    assert result.after == pytest.approx(30, abs=10)


MEANWHILE = {
    "the policy changes": (lambda rig: setattr(rig.reconciler, "policy", validate_policy({}, "")), Wait(after=0)),
    "writing is paused": (lambda rig: setattr(rig, "is_open", False), Wait(after=0)),
    "the Lease is lost": (lambda rig: setattr(rig, "leading_for", 0), Wait(after=0)),
    "the CSR is deleted": (lambda rig: rig.store.remove("1"), Done()),
}


@pytest.mark.parametrize(("change", "result"), MEANWHILE.values(), ids=MEANWHILE)
def test_nothing_is_written_if_during_the_review(change, result):
    async def scenario():
        rig = honest()
        rig.reviews.meanwhile = lambda: change(rig)
        assert (await rig.reconcile(), rig.written) == (result, [])

    run(scenario())


@driven
async def test_errors_are_retried():
    rig = honest()
    rig.reviews.answer = Unknown("it timed out")
    assert isinstance(await rig.reconcile(), Retry)
    rig.reviews.answer, rig.patch_works = Review(True), False
    assert await rig.reconcile() == Retry()
