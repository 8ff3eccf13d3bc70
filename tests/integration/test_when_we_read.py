"""An approval rests on reads from after its request, and a resource that fails holds up only what needs it."""

import asyncio
import time

import pytest

from dev.api import CSRS, NODES
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.creating import created
from tests.support.startup import with_constants

SERVICES = "/api/v1/namespaces/default/services"
QUICK_RESYNC = {"controller.resync": {"RESYNC_STEP_SECONDS": 0.2, "_SOONER_FOR_NEW_HOLDS": 1000}}


def test_a_service_or_a_node_from_just_before_the_request_counts(api, proxy, start):
    for name, ip in (("n1", "192.0.2.7"), ("n2", "192.0.2.8"), ("n3", "192.0.2.9")):
        api.put_node(node(name, ip))
    proxy.inject(lambda exchange: exchange.forward(lambda *_: asyncio.Event().wait()), "watch", "nodes")
    approver = start(kubeconfig=proxy.kubeconfig)
    approver.await_decision(api.file(serving("n1", "192.0.2.7")), "approve")
    api.put_node(node("owner", "192.0.2.8"))
    approver.await_decision(api.file(serving("n2", "192.0.2.8")), "hold", "AddressConflict")
    balancer = {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 443}]}}
    with created(api, SERVICES, balancer):
        api.call("PATCH", f"{SERVICES}/web/status", {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}})
        approver.await_decision(api.file(serving("n3", "192.0.2.9")), "hold", "ServiceAddress")


def test_requests_that_fail_for_certain_list_nothing_then_or_later(api, proxy, launch, tmp_path):
    api.put_node(node("n1", "127.0.0.1", "192.0.2.7"))
    approver = launch("--kubeconfig", proxy.kubeconfig, env=with_constants(tmp_path, QUICK_RESYNC)).ready()
    for _ in range(5):
        approver.await_decision(api.file(serving("n1", "127.0.0.1")), "hold", "ReservedAddress")
        approver.await_decision(api.file(serving("n1", "192.0.2.7", expirationSeconds=10**9)), "hold")
        time.sleep(0.2)
    assert [len(proxy.requests("list", resource)) for resource in ("nodes", "services")] == [1, 0]
    approver.await_decision(api.file(serving("n2", "192.0.2.8")), "hold", "NodeNotFound")
    wait_for(lambda: len(proxy.requests("list", "nodes")) > 1, "a list for a request that they could free")


@pytest.mark.parametrize("fault", [faults.status(500), faults.status(429, 60)], ids=["500", "429"])
def test_joins_go_on_while_nodes_cannot_be_listed(api, proxy, launch, fault):
    api.put_node(node("live", "192.0.2.7"))
    proxy.inject(fault, "list", "nodes")
    approver = launch("--kubeconfig", proxy.kubeconfig)
    approver.await_decision(api.file(serving("live", "192.0.2.7")), "hold", "NodesUnknown")
    approver.await_decision(api.file(bootstrap("new")), "approve")
    approver.await_decision(api.file(bootstrap("live")), "hold", "NodeIsLive")


def test_synced_is_0_while_services_cannot_be_listed_and_recovers_with_no_request(api, proxy, launch, tmp_path):
    api.put_node(node("n1", "192.0.2.7"))
    approver = launch("--kubeconfig", proxy.kubeconfig, env=with_constants(tmp_path, QUICK_RESYNC)).ready()
    proxy.inject(faults.status(500), "list", "services")
    name = api.file(serving("n1", "192.0.2.7"))
    approver.await_decision(name, "hold", "ServicesUnknown")
    for csr in (bootstrap("new"), renewal("n1")):
        approver.await_decision(api.file(csr), "approve")
    assert approver.metric("synced") == 0
    api.call("DELETE", f"{CSRS}/{name}")
    wait_for(lambda: approver.metric("pending") == 0, "the deletion")
    proxy.heal()
    wait_for(lambda: approver.metric("synced") == 1, "synced")


def test_a_join_is_held_while_we_cannot_see_what_others_approve(api, proxy, start):
    api.put_node(node("n1"))
    approver, name = start(kubeconfig=proxy.kubeconfig), api.file(bootstrap("n1"))
    approver.await_decision(name, "hold", "NodeIsLive")
    for verb in ("list", "watch"):
        proxy.inject(faults.status(500), verb, "certificatesigningrequests")
    proxy.cut_watches("certificatesigningrequests")
    approver.await_message("cannot list certificatesigningrequests")
    api.call("DELETE", f"{NODES}/n1")
    assert "is unknown" in approver.await_decision(name, "hold", "JoinInProgress")["msg"]
    proxy.heal()
    approver.await_decision(name, "approve", timeout=60)
