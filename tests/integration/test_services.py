"""The default for serving requests, with real Services and the least rights."""

import json

import pytest

from dev import rbac
from dev.api import NODES
from dev.approver import run
from dev.objects import CONTROL_PLANE, node, serving
from dev.programs import HAS_SERVICE_CIDRS
from tests.support import proxy as faults
from tests.support.creating import PUBLIC, created
from tests.support.unreadable import stored_nested

SERVICES = "/api/v1/namespaces/default/services"
VIP = "10.10.0.99"


def service(name, **spec):
    return {"metadata": {"name": name}, "spec": {"ports": [{"port": 443}]} | spec}


def kubelet(api, name, *addresses, **options):
    api.put_node(node(name, *addresses, **options))
    return api.file(serving(name, *addresses))


def test_no_node_gets_a_services_address_until_the_service_is_gone(api, start):
    approver = start()
    with (
        created(api, SERVICES, service("vault", type="LoadBalancer", externalIPs=["10.10.0.21"])) as vault,
        created(api, SERVICES, service("vault-internal", clusterIP="None")),
    ):
        api.call("PATCH", f"{SERVICES}/vault/status", {"status": {"loadBalancer": {"ingress": [{"ip": VIP}]}}})
        held = {
            "a name of Service default/vault,": kubelet(api, "vault.default", "vault.default"),
            "a name of Service default/vault-internal": kubelet(api, "v-0.vault-internal", "v-0.vault-internal"),
            "the ClusterIP of Service default/vault": kubelet(api, "n1", vault["spec"]["clusterIP"]),
            "the ClusterIP of Service default/kubernetes": kubelet(api, "cp", "10.96.0.1", labels=CONTROL_PLANE),
            "the load balancer IP": kubelet(api, "n3", VIP),
        }
        if HAS_SERVICE_CIDRS:
            held["in the ServiceCIDR 10.96.0.0/16"] = kubelet(api, "n2", "10.96.0.2")
        for words, name in held.items():
            assert words in approver.await_decision(name, "hold", "ServiceAddress")["msg"]
        approver.await_decision(kubelet(api, "honest", "honest", "10.10.0.21"), "approve")
    approver.await_decision(held["the load balancer IP"], "approve", timeout=60)
    assert run("explain", "--replay", approver.log).returncode == 0


def test_a_dead_control_plane_nodes_name_and_ip_are_its_own_until_it_is_deleted(api, start):
    api.put_node(node("cp-1", "10.10.0.1", ready="Unknown", labels=CONTROL_PLANE))
    api.put_node(node("dead", "10.10.0.22", ready="Unknown"))
    approver = start()
    held = [kubelet(api, "n1", "10.10.0.1"), kubelet(api, "cp-1.corp.test", "cp-1")]
    for name in held:
        approver.await_decision(name, "hold", "AddressConflict")
    approver.await_decision(kubelet(api, "n2", "10.10.0.22"), "approve")
    api.call("DELETE", f"{NODES}/cp-1")
    for name in held:
        approver.await_decision(name, "approve")


@pytest.mark.parametrize(
    ("rule", "reason", "right"),
    [
        ("services", "ServicesUnknown", "list services"),
        ("servicecidrs", "ServicesUnknown", "list servicecidrs"),
        ("endpointslices", "APIServerUnknown", "get endpointslices in namespace default"),
        ("cluster-info", "APIServerUnknown", "get configmaps in namespace kube-public"),
    ],
)
def test_a_hold_names_the_missing_right(plane, api, start, tmp_path, rule, reason, right):
    rules = [granted for name, granted in rbac.APPROVER_RULES.items() if name != rule]
    token = rbac.service_account(api, f"without-{rule}", rules)
    approver = start(kubeconfig=plane.kubeconfig(tmp_path / "less", {"token": token}))
    assert f"missing permission: {right}" in approver.await_decision(kubelet(api, "n1", "n1"), "hold", reason)["msg"]


def test_before_kubernetes_had_service_cidrs_cluster_ips_still_count(api, proxy, start):
    proxy.inject(faults.status(404), resource="servicecidrs")
    approver = start(kubeconfig=proxy.kubeconfig)
    approver.await_decision(kubelet(api, "n1", "10.96.0.1"), "hold", "ServiceAddress")
    approver.await_decision(kubelet(api, "n2", "10.96.0.2"), "approve")


def test_a_service_that_cannot_be_read_holds_only_requests_for_its_addresses(plane, api, start):
    deep = {"apiVersion": "v1", "kind": "Service"} | service("deep", clusterIP="10.96.0.77")
    with stored_nested(plane, SERVICES, deep):
        approver = start()
        approver.await_decision(kubelet(api, "n1", "n1"), "approve")
        assert "default/deep" in approver.await_decision(kubelet(api, "deep", "deep"), "hold")["msg"]
        held = approver.await_decision(kubelet(api, "n2", "10.96.0.77"), "hold")
        assert "the ClusterIP of Service default/deep" in held["msg"]
        assert len(approver.messages("services/deep in namespace default cannot be read")) == 1


CLUSTER_INFO = {
    "clusters: [{cluster: {server: 'https://N1.:6443/path'}}]": "APIServerAddress",
    "clusters: [{cluster: {server: 'https://[2001:DB8:0::1]:6443'}}]": "APIServerAddress",
    "clusters: [{cluster: {server: 'n1:6443'}}]": "APIServerAddress",
    "clusters: [{cluster: {server: ''}}]": "AutoApproved",
    "": "AutoApproved",
    "clusters: [": "APIServerUnknown",
}


def test_cluster_info_as_installers_write_it(plane, api, token):
    name = kubelet(api, "n1", "n1", "2001:db8::1")
    for kubeconfig, reason in CLUSTER_INFO.items():
        with created(api, PUBLIC, {"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": kubeconfig}}):
            result = run("explain", name, "-o", "json", "--kubeconfig", plane.admin_kubeconfig)
        assert json.loads(result.stdout)["reason"] == reason, kubeconfig


def test_services_come_from_the_files_too(plane, api):
    ip, services = ("10.96.0.2", "services,servicecidrs") if HAS_SERVICE_CIDRS else ("10.96.0.1", "services")
    name = kubelet(api, "n1", ip)
    for kinds, reason in ((f"csr,nodes,{services}", "ServiceAddress"), ("csr,nodes", "AutoApproved")):
        result = run("explain", name, "-f", "-", "-o", "json", stdin=plane.kubectl("get", kinds, "-A", "-o", "yaml"))
        assert json.loads(result.stdout)["ifAllowed"]["reason"] == reason
