"""`preflight` says that the pods could be scheduled exactly where the real scheduler finds a Node for them."""

import json

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from dev.objects import CONTROL_PLANE, node
from dev.processes import Process, wait_for
from dev.programs import program
from tests.support.helm import render
from tests.support.judging import table

PODS = "/api/v1/namespaces/kube-system/pods"
ROLE = next(iter(CONTROL_PLANE))
ANYWHERE = {"controlPlaneOnly": False}


def host(labels=CONTROL_PLANE, taint=None, ready="True", cordoned=False):
    """`taint` is KEY=VALUE:EFFECT."""
    made = node("n1", "192.0.2.21", labels=labels, ready=ready) | {"spec": {"taints": [], "unschedulable": cordoned}}
    made["status"]["allocatable"] = {"cpu": "4", "memory": "8Gi", "pods": "100"}
    if taint:
        pair, effect = taint.split(":")
        key, value = pair.split("=")
        made["spec"]["taints"].append({"key": key, "value": value, "effect": effect})
    return made


def requiring(*terms):
    expressions = [{"matchExpressions": [{"key": "size", "operator": op, "values": values}]} for op, values in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": expressions}}
    return {"affinity": {"nodeAffinity": required}}


SIZED, NO = host(CONTROL_PLANE | {"size": "4"}), "PodsUnschedulable"
NOT_READY = host(taint="node.kubernetes.io/not-ready=:NoSchedule", ready="False")
CASES = {
    "kubeadm's taint": (host(taint=f"{ROLE}=:NoSchedule"), {}, None),
    "only a worker": (host({}), {}, "NoControlPlaneNode"),
    "only a worker, and any Node will do": (host({}), ANYWHERE, None),
    "another label": (
        host(),
        {"policy": {"controlPlaneLabel": "node-restriction.kubernetes.io/cp"}},
        "NoControlPlaneNode",
    ),
    "the taint of k3s": (host(taint="CriticalAddonsOnly=true:NoExecute"), {"tolerations": []}, None),
    "that taint, without controlPlaneOnly": (host(taint="CriticalAddonsOnly=true:NoExecute"), ANYWHERE, NO),
    "the taint of RKE2": (host(taint="node-role.kubernetes.io/etcd=true:NoExecute"), {}, None),
    "kubeadm's older taint": (host(taint="node-role.kubernetes.io/master=:NoSchedule"), {}, None),
    "no cloud controller yet": (host(taint="node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule"), {}, None),
    "a taint of its own": (host(taint="pool=a:NoSchedule"), {}, NO),
    "a mere preference": (host(taint="pool=a:PreferNoSchedule"), {}, None),
    "tolerated": (host(taint="pool=a:NoSchedule"), {"tolerations": [{"key": "pool", "value": "a"}]}, None),
    "another value tolerated": (host(taint="pool=a:NoSchedule"), {"tolerations": [{"key": "pool", "value": "b"}]}, NO),
    "no CNI yet": (NOT_READY, {}, NO),
    "no CNI yet, and every taint tolerated": (NOT_READY, {"tolerations": [{"operator": "Exists"}]}, None),
    "cordoned": (host(cordoned=True), {}, NO),
    "selected": (SIZED, {"nodeSelector": {"size": "4"}}, None),
    "not selected": (SIZED, {"nodeSelector": {"size": "5"}}, NO),
    "one of two terms": (SIZED, requiring(("In", ["5"]), ("Gt", ["3"])), None),
    "no term": (SIZED, requiring(("NotIn", ["4"]), ("Lt", ["4"]), ("DoesNotExist", [])), NO),
}


@pytest.fixture(scope="module")
def scheduler(shared_plane, tmp_path_factory):
    flags = f"--kubeconfig={shared_plane.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"
    with Process([program("kube-scheduler"), *flags], tmp_path_factory.mktemp("scheduler") / "log") as process:
        yield process


def is_scheduled(api, spec):
    def verdict():
        return [condition["status"] for condition in api.call("GET", f"{PODS}/ours")["status"].get("conditions", ())]

    api.call("POST", PODS, {"metadata": {"name": "ours"}, "spec": spec})
    try:
        return wait_for(verdict, "the scheduler", timeout=90) == ["True"]
    finally:
        api.call("DELETE", f"{PODS}/ours?gracePeriodSeconds=0")


@pytest.mark.usefixtures("scheduler", "token")
@pytest.mark.parametrize(("only_node", "values", "kind"), **table(CASES))
def test_preflight_agrees_with_the_scheduler(plane, api, tmp_path, only_node, values, kind):
    api.put_node(only_node)
    api.call("PATCH", "/api/v1/nodes/n1", {"spec": only_node["spec"]})  # A new Node is tainted as not ready.
    manifest = render(values)
    for text in yaml.safe_dump(values), manifest.text:
        (tmp_path / "file.yaml").write_text(text)
        flags = f"--kubeconfig={plane.admin_kubeconfig}", f"--policy={tmp_path / 'file.yaml'}"
        result = CliRunner().invoke(main, ["preflight", "-ojson", *flags], catch_exceptions=False)
        kinds = [problem["kind"] for problem in json.loads(result.stdout)["clusters"][0]["problems"]]
        assert (result.exit_code, kinds) == ((1, [kind]) if kind else (0, []))
    assert is_scheduled(api, manifest.pod) is (kind is None)
