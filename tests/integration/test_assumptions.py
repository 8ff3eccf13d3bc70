"""`status` and `preflight` check what the verdicts rely on, and what kubeadm would undo."""

import json

import pytest
import yaml

from dev import approver
from dev.api import NODES
from dev.controlplane import ControlPlane
from dev.objects import CONTROL_PLANE, node
from dev.programs import KUBERNETES_VERSION
from tests.support.helm import render
from tests.support.status import Report

CONFIG_MAPS, PODS = (f"/api/v1/namespaces/kube-system/{plural}" for plural in ("configmaps", "pods"))
RESTRICTED = "node-restriction.kubernetes.io/control-plane"
FLAG, AUTHORITY = "kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"


@pytest.fixture
def admin(plane, token):
    return "--kubeconfig", plane.admin_kubeconfig


def preflight(*flags):
    result = approver.run("preflight", "-ojson", *flags)
    return result.returncode, [problem["kind"] for problem in json.loads(result.stdout)["clusters"][0]["problems"]]


@pytest.fixture(scope="module")
def odd_plane(tmp_path_factory):
    """It says that it is k0s, and has no NodeRestriction."""
    with ControlPlane(tmp_path_factory.mktemp("odd"), f"--version=v{KUBERNETES_VERSION}+k0s", plugins="") as plane:
        plane.approver_token()
        yield plane


def test_a_cluster_without_node_restriction_is_found_and_nothing_is_written(odd_plane, policy_file):
    odd_plane.api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE | {RESTRICTED: ""}))
    flags = "--kubeconfig", odd_plane.admin_kubeconfig, "--policy", policy_file({"controlPlaneLabel": RESTRICTED})
    before, report = odd_plane.api.items(NODES), Report(*flags)
    assert (report.code, report.kinds) == preflight(*flags) == (1, ["NoNodeRestriction"])
    assert odd_plane.api.items(NODES) == before


def test_on_k0s_the_standard_label_is_a_problem_wherever_something_rests_on_it(odd_plane, policy_file):
    kind, admin = "ForgeableControlPlaneLabel", ("--kubeconfig", odd_plane.admin_kubeconfig)
    odd_plane.api.call("DELETE", NODES)
    odd_plane.api.put_node(node("worker", "192.0.2.2"))
    assert kind in preflight(*admin)[1]
    assert kind not in preflight(*admin, "--policy", policy_file({"controlPlaneOnly": False}))[1]
    assert kind not in Report(*admin).kinds

    odd_plane.api.put_node(node("worker", "192.0.2.2", labels=CONTROL_PLANE))
    message = Report(*admin).said(kind)
    assert ("Nodes with that label: worker." in message, RESTRICTED in message, "gate" in message) == (
        True,
        True,
        False,
    )
    manifest = render({"leaderElection": {"enabled": False}, "replicaCount": 1})
    text = yaml.safe_dump_all(manifest.all("ConfigMap", "Deployment"))
    odd_plane.kubectl("create", "-f-", stdin=text)
    assert "The pods and the gate still go by that label" in Report(*admin).said(kind)
    odd_plane.kubectl("delete", "-f-", stdin=text)


def test_who_may_not_act_as_a_node_is_told_what_was_not_checked(admin, kubeconfig):
    report = Report(*admin)
    assert (report.code, report.notes) == (0, [])
    for flags in (("--kubeconfig", kubeconfig), (*admin, "--as=system:serviceaccount:kube-system:csr-approver")):
        result = approver.run("status", *flags)
        assert result.returncode == 0
        assert "Note: not checked whether NodeRestriction is on: you may not impersonate a node" in result.stdout


def test_a_blocked_name_that_is_only_a_live_nodes_short_name_is_a_problem(api, admin, policy_file):
    api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE))
    api.put_node(node("w1.corp.example", "192.0.2.2"))
    api.put_node(node("w2.corp.example", "192.0.2.3", ready="Unknown"))
    short = "--policy", policy_file({"blockedNodes": ["w1"]})
    report = Report(*admin, *short)
    assert (report.code, report.kinds) == preflight(*admin, *short) == (1, ["BlockedNodeMisnamed"])
    assert "does not block w1.corp.example" in report.said("BlockedNodeMisnamed")
    assert Report(*admin, "--policy", policy_file({"blockedNodes": ["w", "w1", "w1.corp.example", "w2"]})).code == 0


@pytest.fixture
def kubeadm(plane, api):
    """Makes the two ConfigMaps and the API servers' mirror pods, as kubeadm and the kubelets do."""

    def remove():
        plane.kubectl("-nkube-system", "delete", "configmaps,pods", "-lmade-by=kubeadm-test", "--force")

    def make(asks, extra_arguments, verifies):
        remove()
        labels = {"made-by": "kubeadm-test"}
        kubelet = {"kind": "KubeletConfiguration"} | ({"serverTLSBootstrap": True} if asks else {})
        cluster = {"kind": "ClusterConfiguration", "apiServer": {"extraArgs": extra_arguments}}
        for name, key, value in ("kubelet-config", "kubelet", kubelet), ("kubeadm-config", cluster["kind"], cluster):
            metadata = {"name": name, "labels": labels}
            api.call("POST", CONFIG_MAPS, {"metadata": metadata, "data": {key: yaml.safe_dump(value)}})
        for name, has_flag in verifies.items():
            metadata = {
                "name": f"kube-apiserver-{name}",
                "labels": labels | {"component": "kube-apiserver"},
                "annotations": {"kubernetes.io/config.mirror": "hash"},
            }
            command = ["kube-apiserver", *([f"--{FLAG}={AUTHORITY}"] if has_flag else [])]
            spec = {"nodeName": name, "containers": [{"name": "kube-apiserver", "image": "none", "command": command}]}
            api.call("POST", PODS, {"metadata": metadata, "spec": spec})

    yield make
    remove()


def test_kubeadms_settings_must_be_on_and_must_last(kubeadm, admin, policy_file):
    kubeadm(asks=False, extra_arguments=[], verifies={"cp-1": False})
    report = Report(*admin)
    assert (report.code, report.kinds) == (1, ["ServerTLSBootstrapOff", "KubeletsNotVerified"])
    assert Report(*admin, "--policy", policy_file({"recognizers": ["node-client"]})).problems == []

    kubeadm(asks=True, extra_arguments=[], verifies={"cp-1": True})
    would_be_lost = Report(*admin)
    assert would_be_lost.commands == ["kubectl -n kube-system edit configmap kubeadm-config"]

    kept = [{"name": FLAG, "value": AUTHORITY}]
    kubeadm(asks=True, extra_arguments=kept, verifies={"cp-1": True, "cp-2": False})
    message = Report(*admin).said("KubeletsNotVerified")
    assert (message.startswith("the API server on cp-2 has no"), "kubeadm-config" in message) == (True, False)


@pytest.mark.parametrize(
    ("extra_arguments", "verifies"),
    [([{"name": FLAG, "value": AUTHORITY}], {"cp": True}), ({FLAG: AUTHORITY}, {"cp": True}), ([], {})],
    ids=["v1beta4", "v1beta3", "a hosted control plane"],
)
def test_kubeadms_settings_are_well(kubeadm, admin, extra_arguments, verifies):
    kubeadm(True, extra_arguments, verifies)
    assert Report(*admin).problems == []
