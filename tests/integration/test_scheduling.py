"""Where the chart's pods go, with the real scheduler and the real controllers. The test does the kubelets' part."""

import pytest

from dev import objects
from dev.api import NODES
from dev.processes import Process, wait_for
from dev.programs import program
from tests.support.helm import CHART
from tests.support.release import Release


@pytest.fixture
def plane(second_plane):
    """The controllers would act on what other tests leave in the shared one."""
    flags = [f"--kubeconfig={second_plane.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    with (
        second_plane.controller_manager("deployment,replicaset"),
        Process([program("kube-scheduler"), *flags], second_plane.folder / "kube-scheduler.log"),
    ):
        yield second_plane


def add_node(api, name):
    node = objects.node(name, labels=objects.CONTROL_PLANE | {"kubernetes.io/hostname": name})
    node["status"]["allocatable"] = {"cpu": "2", "memory": "2Gi", "pods": "110"}
    api.put_node(node)
    api.call("PATCH", f"{NODES}/{name}", {"spec": {"taints": None}})  # as the node controller would


def await_rollout(release):
    """Returns the pods' Nodes."""
    api, path = release.plane.api, f"/api/v1/namespaces/{release.name}/pods"

    def is_rolled_out():
        deployment = release.deployment
        pods = api.items(path)
        for pod in pods:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                api.call("DELETE", f"{path}/{name}?gracePeriodSeconds=0")
            elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                api.call("PATCH", f"{path}/{name}/status", {"status": ready})
        status = deployment["status"]
        counts = [len(pods), *(status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas"))]
        return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == [2] * 4

    wait_for(is_rolled_out, "the rollout", timeout=120)
    return sorted(pod["spec"]["nodeName"] for pod in api.items(path))


def test_both_replicas_fit_one_node_each_rollout_spreads_them_and_a_plain_drain_takes_them(plane, tmp_path):
    add_node(plane.api, "cp-1")
    with Release(plane, tmp_path, launch=None) as release:
        release.install()
        assert await_rollout(release) == ["cp-1", "cp-1"]
        add_node(plane.api, "cp-2")
        for number in range(3):
            release.helm("upgrade", CHART, values={"podAnnotations": {"rollout": str(number)}})
            assert await_rollout(release) == ["cp-1", "cp-2"]
        assert "evicting pod" in plane.kubectl("drain", "cp-1", "--ignore-daemonsets", "--dry-run=server")
