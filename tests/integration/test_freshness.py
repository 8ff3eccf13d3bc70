"""Nothing is approved on Nodes, a clock or a certificate that is out of date."""

import asyncio
import time

import pytest

from dev.api import EVENTS, NODES
from dev.controlplane import ControlPlane
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.startup import with_clock_ahead, with_constants

OWN_NAME = "kubernetes.default.svc"  # A certificate without it is taken for a proxy's.


async def headers_only(exchange):
    return await exchange.forward(lambda *_: asyncio.Event().wait())


@pytest.mark.parametrize("act", [headers_only, faults.status(500)], ids=["is silent", "fails"])
def test_requests_are_judged_on_a_new_read_while_the_watch_of_nodes(api, proxy, start, act):
    api.put_node(node("thief", "192.0.2.7"))
    proxy.inject(act, "watch", "nodes")
    approver = start(kubeconfig=proxy.kubeconfig)
    api.put_node(node("owner", "192.0.2.7"))
    api.put_node(node("honest", "192.0.2.8"))
    approver.await_decision(api.file(bootstrap("owner")), "hold", "NodeIsLive")
    approver.await_decision(api.file(serving("thief", "192.0.2.7")), "hold", "AddressConflict")
    approver.await_decision(api.file(serving("honest", "192.0.2.8")), "approve")
    if act is not headers_only:
        assert (approver.metric("synced"), len(approver.messages("cannot watch nodes"))) == (0, 1)


def test_an_idle_controller_lists_no_nodes_and_approves_nothing_on_old_ones(api, proxy, start):
    api.put_node(node("n1", "192.0.2.7"))
    approver = start(kubeconfig=proxy.kubeconfig)
    wait_for(lambda: len(proxy.open_watches()) == 2, "the watches")
    approver.await_decision(api.file(bootstrap("new")), "approve")
    assert (len(proxy.requests("list", "nodes")), len(proxy.requests("get", "nodes"))) == (1, 1)

    proxy.inject(faults.status(500), "list", "nodes")
    name = api.file(serving("n1", "192.0.2.7"))
    approver.await_decision(name, "hold", "NodesUnknown")
    approver.await_decision(api.file(renewal("n1")), "approve")
    assert (approver.metric("synced"), len(approver.messages("cannot list nodes"))) == (0, 1)
    proxy.heal()
    approver.await_decision(name, "approve")
    assert approver.metric("synced") == 1


def test_after_an_etcd_restore_joins_go_on_and_live_nodes_stay_protected(launch, tmp_path):
    with ControlPlane(tmp_path / "own") as plane:
        api, kubeconfig = plane.api, plane.kubeconfig(tmp_path / "k", {"token": plane.approver_token()})
        api.put_node(node("restored"))
        snapshot, approver = plane.snapshot(), launch("--kubeconfig", kubeconfig).ready()
        api.call("DELETE", f"{NODES}/restored")
        for number in range(100):  # The restored server is then far behind the versions that we have seen.
            api.put_node(node("lost", labels={"number": str(number)}))
        approver.await_decision(api.file(bootstrap("lost")), "hold", "NodeIsLive")
        plane.restore(snapshot)
        api.put_node(node("new"))
        for name in ("restored", "new"):
            approver.await_decision(api.file(bootstrap(name)), "hold", "NodeIsLive", timeout=90)
        approver.await_decision(api.file(bootstrap("lost")), "approve")
        assert approver.metric("pending") == 2


def test_an_address_just_added_to_a_large_node_is_protected(api, start):
    many = [f"198.51.100.{number}" for number in range(1, 81)]
    api.put_node(node("thief", "192.0.2.7"))
    approver = start()
    for addresses in (many, [*many, "192.0.2.7"]):
        api.put_node(node("large", *addresses))
    approver.await_decision(api.file(serving("thief", "192.0.2.7")), "hold", "AddressConflict")


def test_ages_are_measured_by_the_api_servers_clock(api, launch, kubeconfig, tmp_path):
    api.put_node(node("n1", "192.0.2.9"))
    api.put_node(node("dead", ready="Unknown"))
    approver = launch("--kubeconfig", kubeconfig, env=with_clock_ahead(tmp_path, 22 * 60)).ready()
    early = api.file(serving("n1", "192.0.2.7"))
    approver.await_decision(early, "hold", "AddressNotOnNode")
    approver.await_decision(api.file(bootstrap("dead")), "approve")
    assert approver.metric("oldest_pending_age_seconds") < 30
    (warning,) = approver.messages("clock")
    assert any(f"is {seconds} s ahead of the API server's" in warning for seconds in range(1315, 1322))


def test_a_replaced_certificate_is_forgotten_but_not_one_that_a_load_balancer_still_shows(
    plane, api, token, launch, tmp_path
):
    for name, ip in (("n1", "192.0.2.71"), ("n2", "192.0.2.72"), ("n3", "192.0.2.73")):
        api.put_node(node(name, ip))
    constants = {"facts.api_server": {"LOOK_EVERY_SECONDS": 0.5, "FORGET_AFTER_SECONDS": 2}}
    with faults.Proxy(plane) as balancer:
        balancer.present([OWN_NAME, "192.0.2.71"], [OWN_NAME, "192.0.2.72"])
        kubeconfig = plane.kubeconfig(tmp_path / "k", {"token": token}, server=balancer.url)
        approver = launch("--kubeconfig", kubeconfig, env=with_constants(tmp_path, constants)).ready()
        replaced, kept = api.file(serving("n1", "192.0.2.71")), api.file(serving("n2", "192.0.2.72"))
        for name in (replaced, kept):
            approver.await_decision(name, "hold", "APIServerAddress")
        balancer.present([OWN_NAME, "192.0.2.73"], [OWN_NAME, "192.0.2.72"])
        approver.await_decision(replaced, "approve")
        approver.await_decision(api.file(serving("n3", "192.0.2.73")), "hold", "APIServerAddress")
    assert api.state(kept) == "Pending"


@pytest.mark.parametrize("how", ["registers", "reports again"])
def test_a_join_that_another_approver_granted_is_not_overridden_because_its_node_then(api, proxy, start, how):
    if how == "reports again":
        api.put_node(node("n1", ready="Unknown"))
        time.sleep(1)  # Times are recorded to the second.
    approver = start("--dry-run", kubeconfig=proxy.kubeconfig)
    fault = proxy.inject(faults.slow(2), "create", "subjectaccessreviews", times=1)
    name = api.file(bootstrap("n1"))
    wait_for(lambda: fault.hits, "our review")
    api.add_condition(name, "Approved")
    joined = node("n1")
    joined["status"]["conditions"][0]["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    api.put_node(joined)
    approver.await_decision(name, "approve")
    assert (approver.metric("overridden_total"), approver.messages("someone else")) == (0, [])


def test_the_event_of_a_held_csr_is_written_again_before_it_expires(api, launch, kubeconfig, tmp_path):
    constants = {
        "observe.events": {"REPEAT_SECONDS": 2},
        "controller.resync": {"RESYNC_SECONDS": 1, "RESYNC_STEP_SECONDS": 1},
    }
    approver = launch("--kubeconfig", kubeconfig, env=with_constants(tmp_path, constants)).ready()
    api.file(serving("n1", "n1"))
    wait_for(lambda: len(api.items(EVENTS)) >= 3, "the Events")
    assert ({event["reason"] for event in api.items(EVENTS)}, len(approver.decisions())) == ({"NodeNotFound"}, 1)
