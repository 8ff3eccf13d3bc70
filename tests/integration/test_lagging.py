"""The API server's own watch cache lags behind etcd, or the API server has lost etcd. Its watches stay quiet."""

import pytest

from dev.cluster_api import ClusterApi, machine
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support.etcd_relay import MACHINES_PREFIX, NODES_PREFIX, Balancer, RelayedPlane
from tests.support.planes import emptied_afterwards
from tests.support.startup import with_constants

MISSED = "found changes that the watch has not brought"


@pytest.fixture(scope="module")
def relayed_plane(tmp_path_factory):
    with RelayedPlane(tmp_path_factory.mktemp("relayed")) as plane:
        yield plane


@pytest.fixture
def plane(relayed_plane):
    with emptied_afterwards(relayed_plane):
        yield relayed_plane
        relayed_plane.relay.heal()


def cached_names(api, path):
    return [item["metadata"]["name"] for item in api.items(f"{path}?resourceVersion=0")]


def test_while_nodes_lag_forged_requests_are_held_and_honest_ones_served(plane, api, launch, kubeconfig, tmp_path):
    api.put_node(node("thief", "192.0.2.7"))
    constants = {"kube.informer": {"RELIST_SECONDS": 6, "_RELIST_FACTOR": 1}}
    constants["controller.resync"] = {"RESYNC_STEP_SECONDS": 1}
    constants["kube.listing"] = {"PAGE_SIZE": 2}  # The lagging cache refuses a later page.
    approver = launch("--kubeconfig", kubeconfig, env=with_constants(tmp_path, constants)).ready()
    plane.relay.lag(NODES_PREFIX)
    api.put_node(node("owner", "192.0.2.7"))
    api.put_node(node("honest", "192.0.2.8"))
    assert cached_names(api, "/api/v1/nodes") == ["thief"]
    approver.await_decision(api.file(bootstrap("owner")), "hold", "NodeIsLive")
    approver.await_decision(api.file(serving("thief", "192.0.2.7")), "hold", "AddressConflict")
    approver.await_decision(api.file(serving("honest", "192.0.2.8")), "approve")
    approver.await_decision(api.file(bootstrap("new")), "approve")

    early = api.file(serving("new", "192.0.2.9"))
    approver.await_decision(early, "hold", "NodeNotFound")
    api.put_node(node("new", "192.0.2.9"))  # No watch wakes the request.
    approver.await_decision(early, "approve", timeout=200)
    approver.await_message(f"nodes {MISSED}")
    assert approver.metric("decisions_total", verdict="approve") == 3


def test_while_machines_lag_one_that_is_gone_admits_nobody_and_a_new_one_does(plane, api, start):
    objects = ClusterApi(api)
    objects.install()
    objects.put(machine("gone"))
    policy = {"machines": {"enabled": True, "namespace": "fleet", "clusterName": "blue"}}
    approver = start("--management-kubeconfig", plane.admin_kubeconfig, policy=policy)
    wait_for(lambda: approver.metric("synced"), "the list of Machines")
    plane.relay.lag(MACHINES_PREFIX)
    objects.put(machine("new"))
    objects.delete(machine("gone"))
    assert cached_names(api, objects.path("machines")) == ["gone"]
    approver.await_decision(api.file(renewal("gone")), "hold", "NoMachine")
    approver.await_decision(api.file(bootstrap("gone")), "hold", "NoMachine")
    approver.await_decision(api.file(bootstrap("new")), "approve")
    assert approver.metric("decisions_total", verdict="approve") == 1


def test_a_request_is_approved_after_the_api_server_of_our_watch_has_lost_etcd(plane, token, launch, tmp_path):
    """With the real timers it takes at most 60 s to the next list, and 30 s for that to fail."""
    constants = {"kube.informer": {"RELIST_SECONDS": 3, "_RELIST_FACTOR": 1}, "kube.listing": {"_MAX_SILENCE": 5}}
    healthy = plane.second_api_server()
    with Balancer(plane.port) as balancer, healthy.api_server:
        kubeconfig = plane.kubeconfig(tmp_path / "k", {"token": token}, server=f"https://127.0.0.1:{balancer.port}")
        approver = launch("--kubeconfig", kubeconfig, env=with_constants(tmp_path, constants)).ready()
        approver.await_decision(healthy.api.file(renewal("n1")), "approve")
        plane.relay.cut_off()
        balancer.target = healthy.port
        approver.await_decision(healthy.api.file(renewal("n2")), "approve", timeout=60)
        approver.await_message(f"certificatesigningrequests {MISSED}")
        approver.await_decision(healthy.api.file(renewal("n3")), "approve")
        assert approver.metric("watch_restarts_total", resource="certificatesigningrequests") >= 1
