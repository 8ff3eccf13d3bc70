"""Which reads an evaluation rests on, on a driven clock."""

import asyncio
from asyncio import sleep
from types import SimpleNamespace

import pytest

from csr_approver.core.facts import (
    ApiServerEndpoints,
    MachinesNamed,
    Review,
    ReviewOf,
    ServiceRanges,
    ServicesWith,
    Unknown,
)
from csr_approver.core.machine import ClusterKey
from csr_approver.core.request import Request
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.machines import Machines, MachineScope
from csr_approver.facts.nodes import Nodes
from csr_approver.facts.source import Connection, Fixed, NotReadyError, Polled, Sources
from csr_approver.kube.client import ApiError
from csr_approver.kube.informer import Observer
from csr_approver.kube.resources import NODES, Permission
from csr_approver.policy.file import validate_policy
from dev.cluster_api import GROUP, machine
from dev.objects import bootstrap, node, node_token, serving
from tests.support.scripted_server import ScriptedServer
from tests.support.virtual_time import driven, now, run

POLICY = validate_policy({"deny": "never"}, "")
IP = "192.0.2.7"


class Endpoints(Polled):
    questions, reads, takes, error = (ApiServerEndpoints,), 0, 0, None

    async def read(self):
        self.reads += 1
        await sleep(self.takes)
        if self.error:
            raise self.error
        return ("192.0.2.1",)

    def answer(self, question, found, policy):
        return found

    def topics(self, question, answer, request):
        return None if isinstance(answer, Unknown) else ()


class SlowServices(Endpoints):
    questions = (ServicesWith, ServiceRanges)

    def answer(self, question, found, policy):
        return ()

    def topics(self, question, answer, request):
        return None


class Rig:
    """Its watch of Nodes lags from the start."""

    def __init__(self, *nodes):
        self.server, self.announced = ScriptedServer(*nodes), []
        self.server.lagging = True
        connection = Connection(self.server, None, self.announced.append)
        self.nodes, self.endpoints = Nodes(connection), Endpoints(connection)
        others = Fixed(lambda question: "" if question.kind == "apiServerHost" else ())
        self.sources = Sources(others, Fixed(lambda _: Review(True), [ReviewOf]), self.nodes, self.endpoints)

    async def start(self, seconds):
        self.task = asyncio.create_task(self.nodes.informer(POLICY).run())
        await sleep(seconds)
        return self

    async def reason(self, csr, queued_for=0, **options):
        """As the controller does it, which begins again after each wait."""
        request = Request.from_json(csr | {"metadata": csr["metadata"] | {"uid": csr["metadata"]["name"]}})
        options.setdefault("seen", now())
        for _ in range(6):
            try:
                return (await evaluate(request, POLICY, self.sources, wait=False, **options)).decision.reason
            except NotReadyError as slow:
                await asyncio.wait([slow.ready])
                await sleep(queued_for)
        return "still waiting"

    @property
    def reads(self):
        return len(self.server.times("list")), len(self.server.times("get"))


@driven
async def test_a_list_from_just_before_the_request_approves_nothing():
    rig = await Rig(node("n1", IP)).start(0.001)
    rig.server.put(node("owner", IP))
    assert await rig.reason(serving("n1", IP)) == "AddressConflict"


@driven
async def test_the_reads_that_a_request_needs_run_side_by_side():
    rig = await Rig(node("n1", IP)).start(60)
    rig.server.page_takes, rig.endpoints.takes, began = 2, 2, now()
    assert (await rig.reason(serving("n1", IP)), now() - began) == ("AutoApproved", pytest.approx(2))


@pytest.mark.parametrize(
    ("csr", "reason"),
    [
        (serving("n1", "127.0.0.1"), "ReservedAddress"),
        (serving("n1", IP, expirationSeconds=10**9), "ExpirationTooLong"),
        (bootstrap("n2", **node_token("n3")), "WrongNodeToken"),
    ],
)
def test_a_request_that_fails_for_certain_causes_no_read(csr, reason):
    async def scenario():
        rig = await Rig(node("n1", IP)).start(600)
        assert (await rig.reason(csr), rig.reads, rig.endpoints.reads) == (reason, (1, 0), 0)

    run(scenario())


@driven
async def test_a_slow_list_counts_for_the_requests_that_waited_for_it_and_not_for_a_later_one():
    rig = await Rig(node("n1", IP)).start(60)
    rig.server.page_takes = 25
    early = asyncio.gather(*(rig.reason(serving("n1", IP)) for _ in range(50)))
    await sleep(11)
    late = asyncio.create_task(rig.reason(serving("n1", IP)))
    rig.server.put(node("owner", IP))
    assert (set(await early), await late, rig.reads) == ({"AutoApproved"}, "AddressConflict", (3, 0))


@driven
async def test_a_list_does_not_count_for_a_request_that_then_sat_in_the_queue():
    rig = await Rig(node("n1", IP)).start(60)
    assert await rig.reason(serving("n1", IP), queued_for=61) == "still waiting"


@driven
async def test_an_old_list_keeps_a_hold_but_approves_nothing():
    began, rig = now(), await Rig(node("n1", IP), node("owner", IP)).start(60)
    assert (await rig.reason(serving("n1", IP), held_since=began), rig.reads) == ("AddressConflict", (1, 0))
    rig.server.delete("owner")
    rig.server.catch_up()
    await sleep(1)
    rig.server.lagging = True
    rig.server.put(node("owner", IP))
    assert (await rig.reason(serving("n1", IP), held_since=began), rig.reads) == ("AddressConflict", (2, 0))


@driven
async def test_a_join_gets_its_one_node_and_a_burst_of_them_shares_a_list():
    rig = await Rig(*(node(f"n{number}") for number in range(40))).start(60)
    rig.server.put(node("owner"))
    assert (await rig.reason(bootstrap("owner")), rig.reads) == ("NodeIsLive", (1, 1))
    seen = now()
    for number in range(100):
        assert await rig.reason(bootstrap(f"new-{number}"), seen=seen) == "AutoApproved"
        await sleep(0.01)
    assert rig.reads == (2, 11)


@driven
async def test_a_join_needs_no_list_that_works():
    rig = Rig(node("owner"))
    rig.server.errors["list"] = ApiError(500, "broken")
    await rig.start(1)
    found = [await rig.reason(csr) for csr in (bootstrap("new"), bootstrap("owner"), serving("owner", "owner"))]
    assert found == ["AutoApproved", "NodeIsLive", "NodesUnknown"]


@driven
async def test_a_failing_list_holds_requests_and_its_source_announces_when_it_works_again():
    rig = await Rig(node("n1", IP)).start(60)
    rig.server.errors["list"] = rig.server.errors["get"] = ApiError(500, "broken")
    assert [await rig.reason(csr) for csr in (bootstrap("new"), serving("n1", IP))] == ["NodesUnknown"] * 2
    rig.announced.clear()
    rig.server.errors["list"] = None
    await sleep(5)
    assert (set(rig.announced), await rig.reason(serving("n1", IP))) == ({rig.nodes}, "AutoApproved")


@driven
async def test_a_source_with_no_watch_shares_its_read_and_reads_again_only_for_an_approval_or_after_an_error():
    began, rig = now(), await Rig(node("n1", IP)).start(0)
    assert set(await asyncio.gather(*(rig.reason(serving("n1", IP)) for _ in range(5)))) == {"AutoApproved"}
    await sleep(60)
    assert (await rig.reason(serving("n1", "192.0.2.8"), held_since=began), rig.endpoints.reads) == (
        "AddressNotOnNode",
        1,
    )
    rig.endpoints.error = ApiError(403, "forbidden")
    rig.endpoints.error.request = Permission("get", NODES)
    assert (await rig.reason(serving("n1", IP)), rig.endpoints.reads) == ("APIServerUnknown", 2)
    rig.endpoints.error = None
    await sleep(11)
    assert await rig.reason(serving("n1", IP), held_since=began) == "AutoApproved"


@driven
async def test_a_cluster_sees_and_hears_of_only_the_machines_whose_spec_names_it():
    server, heard = ScriptedServer(machine("w2", cluster="green", labels={f"{GROUP}/cluster-name": "blue"})), []
    scope = MachineScope(SimpleNamespace(client=server, observer=Observer()), ClusterKey("fleet", "blue"))
    machines = Machines(Connection(None, scope, heard.append))

    async def after(change):
        heard.clear()
        server.put(change)
        await machines.informer(POLICY).list()
        found = [name for name in ("old", "new", "w1", "w2") if machines.answer(MachinesNamed(name), POLICY)]
        return found, sorted(topic.subject for topic in heard if topic is not machines)

    assert await after(machine("w1", "old")) == (["old", "w1"], ["old", "w1"])
    assert await after(server.objects["w1"]) == (["old", "w1"], [])
    assert await after(machine("w1", "new")) == (["new", "w1"], ["new", "old", "w1"])
    assert await after(machine("w1", cluster="green")) == ([], ["new", "w1"])


@pytest.mark.parametrize(("error", "reason"), [(None, "AutoApproved"), (ApiError(0, "no answer"), "APIServerUnknown")])
@driven
async def test_slow_reads_do_not_age_each_other_out(error, reason):
    rig, services = await Rig(node("n1", IP)).start(60), SlowServices(Connection(ScriptedServer(), None))
    rig.sources = rig.sources.replacing(services)
    rig.server.page_takes, rig.endpoints.takes, services.takes = 11, 11, 30
    rig.endpoints.error = services.error = error
    assert await rig.reason(serving("n1", IP)) == reason
    assert (rig.reads, rig.endpoints.reads, services.reads) == ((2, 0), 1, 1)
