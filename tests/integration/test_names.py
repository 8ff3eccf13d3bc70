"""One name has one holder: between joins, while a node reboots, and among the addresses that others have."""

import asyncio
import secrets
import threading

import pytest

from csr_approver.core.times import seconds
from dev import pki
from dev.api import CSRS, NODES, Api, RefusedError, in_parallel
from dev.approver import run
from dev.controlplane import API_NAME, ControlPlane
from dev.objects import BOOTSTRAP_GROUP, CLIENT_SIGNER, CONTROL_PLANE, bootstrap, node, renewal, serving, silent
from dev.processes import wait_for
from dev.programs import KUBERNETES_VERSION
from tests.support import proxy as faults
from tests.support.creating import created
from tests.support.startup import with_constants

CSR_RESOURCE = "certificatesigningrequests"
APPROVAL = f"{CSR_RESOURCE}/approval"
SERVICES = "/api/v1/namespaces/default/services"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


def join(name, token="abcdef"):
    """With a new key, as a kubelet makes each time that it starts."""
    return bootstrap(name, key=pki.new_key(), username=f"system:bootstrap:{token}")


def approved(api):
    return [name for name, state in api.states().items() if state.startswith("Approved")]


def short_window(folder, seconds):
    modules = "core.joins", "core.checks.bootstrap"
    return with_constants(folder, {module: {"REGISTER_WITHIN_SECONDS": seconds} for module in modules})


def test_of_many_tokens_that_ask_at_once_one_gets_the_name_even_while_its_patch_is_slow(api, proxy, start):
    released = threading.Event()
    proxy.inject(faults.held_until(released), "patch", APPROVAL)
    approver = start(kubeconfig=proxy.kubeconfig)
    in_parallel(api.file, [join("cp-2", f"token{number}") for number in range(8)])
    wait_for(lambda: approver.metric("pending", reason="JoinInProgress") == 7, "seven holds")
    assert approver.metric("oldest_join_age_seconds") > 0
    released.set()
    wait_for(lambda: approved(api), "the approval")
    assert len(proxy.requests("patch", APPROVAL)) == 1
    assert run("explain", "--replay", approver.log).returncode == 0


def test_an_approval_by_anyone_before_our_start_keeps_the_name_until_its_csr_is_deleted(api, plane, start):
    waiting = api.file(join("cp-2", "second") | {"metadata": {"name": "a-listed-first"}})
    first = api.file(join("cp-2"))
    api.add_condition(first, "Approved")
    approver = start()
    assert "that ends at 20" in approver.await_decision(waiting, "hold", "JoinInProgress")["msg"]
    explained = run("explain", waiting, "-o", "json", "--kubeconfig", plane.admin_kubeconfig)
    assert "JoinInProgress" in explained.stdout
    api.call("DELETE", f"{CSRS}/{first}")
    approver.await_decision(waiting, "approve")


def test_a_kubelet_that_restarts_gets_in_by_its_newest_request_and_leaves_an_unused_join(
    api, launch, kubeconfig, tmp_path
):
    *_, newest_at_start = (api.file(join("n1")) for _ in range(4))
    approver = launch("--kubeconfig", kubeconfig, env=short_window(tmp_path, 7)).ready()
    approver.await_decision(newest_at_start, "approve")
    *_, newest = (api.file(join("n1")) for _ in range(3))
    approver.await_decision(newest, "approve")
    wait_for(lambda: approver.metric("unused_joins") == 1, "the first join to be unused")
    api.put_node(node("n1"))
    assert sorted(approved(api)) == sorted([newest_at_start, newest])
    wait_for(lambda: approver.metric("oldest_join_age_seconds") == 0, "no join that is waited for")
    assert (approver.metric("pending"), approver.metric("held_age_seconds")) == (5, 0)
    api.call("DELETE", f"{CSRS}/{newest_at_start}")
    wait_for(lambda: approver.metric("unused_joins") == 0, "the end of the alert")


def test_a_rebooting_worker_keeps_its_name_and_ip_and_they_are_released_in_time_with_no_event(api, start):
    api.put_node(node("w1", "192.0.2.7"))
    api.put_node(node("w2", "192.0.2.7"))
    approver = start(policy={"releaseAfterSeconds": 6})
    waiting = {api.file(join("w1")): "NodeIsLive", api.file(serving("w2", "192.0.2.7")): "AddressConflict"}
    for name, reason in waiting.items():
        approver.await_decision(name, "hold", reason)
    api.put_node(silent(node("w1", "192.0.2.7"), 0))
    for name in waiting:
        line = approver.await_decision(name, "approve")
        assert line["now"] >= silent_since(api, "w1") + 6


def silent_since(api, name):
    return seconds(api.call("GET", f"{NODES}/{name}")["status"]["conditions"][0]["lastTransitionTime"])


def is_accepted(client):
    try:
        return bool(client.call("GET", CSRS))
    except RefusedError:
        return False


def test_a_real_node_token_takes_over_its_silent_control_plane_node_and_gets_no_other_name(api, plane, start):
    api.put_node(silent(node("cp-1.corp.test", labels=CONTROL_PLANE), 0))
    approver = start(policy={"bootstrap": {"nodeNames": ["worker-[0-9]+"], "requireNodeToken": True}})
    secret = secrets.token_hex(8)
    data = {"token-id": "nodetk", "token-secret": secret, "usage-bootstrap-authentication": "true"}
    data["auth-extra-groups"] = f"{BOOTSTRAP_GROUP},system:bootstrappers:node:cp-1:corp:test"
    token = {"metadata": {"name": "bootstrap-token-nodetk"}, "type": "bootstrap.kubernetes.io/token"}
    with created(api, "/api/v1/namespaces/kube-system/secrets", token | {"stringData": data}):
        kubelet = Api(plane.url, plane.ca, f"nodetk.{secret}")
        wait_for(lambda: is_accepted(kubelet), "the token")
        own, other = (kubelet.call("POST", CSRS, join(name)) for name in ("cp-1.corp.test", "worker-1"))
    approver.await_decision(own["metadata"]["name"], "approve")
    approver.await_decision(other["metadata"]["name"], "hold", "WrongNodeToken")
    approver.await_decision(api.file(join("worker-2")), "hold", "WrongNodeToken")


def test_a_copied_provider_id_ties_no_name_until_the_other_node_is_gone(api, start):
    for name in ("owner", "thief"):
        api.put_node(node(name, f"i-0abc.{name}.test") | {"spec": {"providerID": "aws:///zone/i-0abc"}})
    approver, name = start(), api.file(serving("thief", "i-0abc.thief.test"))
    assert "Node owner" in approver.await_decision(name, "hold", "ForeignName")["msg"]
    api.call("DELETE", f"{NODES}/owner")
    approver.await_decision(name, "approve")


@pytest.mark.parametrize(("field", "address"), [("ip", "192.0.2.7"), ("hostname", "n1.lb.test")])
def test_a_load_balancers_address_is_only_for_a_node_that_runs_its_pod(api, proxy, start, field, address):
    api.put_node(node("n1", "n1", address))
    approver = start(kubeconfig=proxy.kubeconfig)
    balancer = {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 443}]}}
    endpoints = {
        "metadata": {"name": "web-1", "labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.244.1.4"], "nodeName": "n1"}],
    }
    with created(api, SERVICES, balancer):
        api.call("PATCH", f"{SERVICES}/web/status", {"status": {"loadBalancer": {"ingress": [{field: address}]}}})
        approver.await_decision(api.file(serving("n1", "n1")), "approve")
        assert proxy.requests("list", "endpointslices") == []
        name = api.file(serving("n1", address))
        approver.await_decision(name, "hold", "ServiceAddress")
        with created(api, SLICES, endpoints):
            approver.await_decision(name, "approve", timeout=60)


def test_on_k0s_only_a_label_that_no_kubelet_can_set_earns_the_api_servers_name(launch, policy_file, tmp_path):
    restricted = "node-restriction.kubernetes.io/control-plane"
    with ControlPlane(tmp_path / "k0s", f"--version=v{KUBERNETES_VERSION}+k0s") as plane:
        kubeconfig = plane.kubeconfig(tmp_path / "k", {"token": plane.approver_token()})
        plane.api.put_node(node("n1", API_NAME, labels={**CONTROL_PLANE, restricted: ""}))
        name = plane.api.file(serving("n1", API_NAME))
        by_default = launch("--kubeconfig", kubeconfig, "--dry-run")
        assert "on k0s" in by_default.await_decision(name, "hold", "APIServerAddress")["msg"]
        policy = policy_file({"controlPlaneLabel": restricted})
        launch("--kubeconfig", kubeconfig, "--policy", policy).await_decision(name, "approve")


def test_a_join_that_a_list_brings_waits_for_the_approval_on_a_later_page(api, proxy, launch, tmp_path):
    constants = {"kube.informer": {"RELIST_SECONDS": 2, "_RELIST_FACTOR": 1}, "kube.listing": {"PAGE_SIZE": 1}}
    proxy.inject(lambda exchange: exchange.forward(lambda *_: asyncio.Event().wait()), "watch", CSR_RESOURCE)
    proxy.inject(faults.slow(1), "list", CSR_RESOURCE, when=lambda seen: "continue" in seen.query)
    approver = launch("--kubeconfig", proxy.kubeconfig, env=with_constants(tmp_path, constants)).ready()
    released = threading.Event()
    paused = proxy.inject(faults.held_until(released), "list", CSR_RESOURCE)
    wait_for(lambda: paused.hits, "the next list")
    api.add_condition(api.file(join("n1") | {"metadata": {"name": "z-approved"}}), "Approved")
    api.file(join("n1", "second") | {"metadata": {"name": "a-second"}})
    released.set()
    approver.await_decision("a-second", "hold", "JoinInProgress")


def test_no_join_is_approved_while_a_failed_list_may_have_left_a_gap(api, proxy, launch, tmp_path):
    """Retries are all but stopped here, so the list that works must wake the join."""
    constants = {"kube.informer": {"RELIST_SECONDS": 1, "_RELIST_FACTOR": 1}}
    constants["controller.runner"] = {"BACKGROUND_REQUESTS_PER_SECOND": 0.001}
    approver = launch("--kubeconfig", proxy.kubeconfig, env=with_constants(tmp_path, constants)).ready()
    proxy.inject(faults.status(500), "list", CSR_RESOURCE, when=lambda seen: "fieldSelector" in seen.query)
    wait_for(lambda: approver.metric("synced") == 0, "a list to fail")
    name = api.file(join("n1"))
    assert "cannot list" in approver.await_decision(name, "hold", "JoinInProgress")["msg"]
    approver.await_decision(api.file(renewal("n2")), "approve")
    proxy.heal()
    approver.await_decision(name, "approve")


def test_a_join_that_the_garbage_collector_would_delete_is_not_approved(api, plane, start):
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "00000000-0000-0000-0000-000000000000"}
    name, csr = "owned", join("cp-2")
    api.call("POST", CSRS, csr | {"metadata": {"name": name, "ownerReferences": [owner]}}, acting_as=csr["spec"])
    assert "ownerReferences" in start().await_decision(name, "hold", "UnreadableRequest")["msg"]
    with plane.controller_manager("garbagecollector"):
        wait_for(lambda: name not in api.states(), "its deletion", timeout=60)


def test_joins_that_wait_for_the_first_list_cost_nothing_meanwhile_and_need_no_second(api, proxy, launch, tmp_path):
    names = [api.file(join(f"n{number}")) for number in range(3)]
    released = threading.Event()
    proxy.inject(faults.held_until(released), "list", CSR_RESOURCE, when=lambda seen: "continue" in seen.query)
    approver = launch(
        "--kubeconfig", proxy.kubeconfig, env=with_constants(tmp_path, {"kube.listing": {"PAGE_SIZE": 2}})
    )
    wait_for(lambda: any("continue" in seen.query for seen in proxy.requests("list", CSR_RESOURCE)), "a second page")
    approver.await_decision(api.file(renewal("n9")), "approve")
    assert approver.metric("pending", reason="NotYetJudged") == 2
    assert approver.metric("reviews_total") == 1
    released.set()
    for name in names:
        approver.await_decision(name, "approve")
    first_pages = [seen for seen in proxy.requests("list", CSR_RESOURCE) if "continue" not in seen.query]
    assert sum(CLIENT_SIGNER in seen.query["fieldSelector"] for seen in first_pages) == 1
