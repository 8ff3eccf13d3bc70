"""docs/guides/recovery.md: first with one control-plane node, and then with two. The tests build on each other.

Kubernetes' timers are the default ones. etcd is one external member, so it has its quorum whichever node is lost.
"""

import pytest
import yaml

from dev.objects import CLIENT_SIGNER
from tests.pod import expiry
from tests.pod.cluster import PATIENCE, TOKENS, retried, until
from tests.pod.manual import block, blocks
from tests.pod.rebuilding import rebuild
from tests.pod.release import Release, await_logs, command_in, joins_approved_by

SUBNET = "203.0.113.0/24"
GUIDE = "docs/guides/recovery.md"
MAKE_KUBECONFIG, INSTALL_KUBECONFIG, KEEP_IT_RENEWED, CHECK_NODE = blocks(GUIDE, "A kubelet's certificate has expired")
# A second controller manager and scheduler need the elections that files/kubeadm.yaml turns off.
WITH_ELECTIONS = "{kind: ClusterConfiguration, controllerManager: {}, scheduler: {}}"


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.init(block("docs/guides/new-cluster.md", "1.", "yaml"), WITH_ELECTIONS)
    cluster.add_pod_network(cluster.control_plane)
    release = Release(cluster)
    release.apply({"policy": {"releaseAfterSeconds": 60}})  # So that a worker does not wait 10 minutes for its name.
    release.await_rollout()
    cluster.worker("worker-1")
    retried(cluster.shell, "csr-approver certificates")
    return cluster


def black_out(cluster):
    """For so long that the kubelets' certificates expire."""
    cluster.kubectl("delete csr --all")  # Kubernetes deletes them after an hour.
    for machine in cluster.machines.values():
        machine.power_off()
        expiry.expire_kubelet(cluster, machine)


def give_lasting_token(cluster, machine, token):
    """kubeadm deletes this file after the join. Other systems keep it."""
    kubeconfig = yaml.safe_load((machine.etc / "kubernetes/kubelet.conf").read_text())
    kubeconfig["users"][0]["user"] = {"token": token}
    (machine.etc / "kubernetes/bootstrap-kubelet.conf").write_text(yaml.safe_dump(kubeconfig))


def test_after_a_blackout_a_kubeadm_cluster_comes_back_by_the_guide(cluster):
    control_plane, worker = cluster.control_plane, cluster.worker("worker-1")
    black_out(cluster)
    expiry.expire_control_plane(cluster, control_plane)
    for machine in (control_plane, worker):
        machine.power_on()
        machine.await_in_kubelet_log("bootstrap client certificate in /etc/kubernetes/kubelet.conf is expired")

    control_plane.shell(block(GUIDE, "The whole cluster was off") + INSTALL_KUBECONFIG + KEEP_IT_RENEWED)
    cluster.connect()

    handed_over = cluster.on_control_plane(f"{MAKE_KUBECONFIG}cat kubelet.conf")
    (worker.lib / "home/kubelet.conf").write_text(handed_over)
    worker.shell(INSTALL_KUBECONFIG + KEEP_IT_RENEWED)
    assert "1 Well" in retried(cluster.shell, CHECK_NODE)

    for machine in (control_plane, worker):
        assert "client-key-data" not in (machine.etc / "kubernetes/kubelet.conf").read_text()
        assert machine.user in machine.shell("kubectl --kubeconfig=/etc/kubernetes/kubelet.conf auth whoami")
    assert "2 Well" in retried(cluster.shell, "csr-approver certificates")
    Release(cluster).await_problems()
    assert joins_approved_by(cluster) == []


def test_after_a_blackout_kubelets_that_keep_a_token_come_back_with_nobodys_help(cluster):
    control_plane, worker = cluster.control_plane, cluster.worker("worker-1")
    token = control_plane.shell("kubeadm token create --ttl 0").strip()
    for machine in (control_plane, worker):
        give_lasting_token(cluster, machine, token)
    black_out(cluster)

    control_plane.power_on()
    cluster.connect()
    (request,) = until(lambda: cluster.requests(CLIENT_SIGNER, TOKENS), "the control plane's join")
    cluster.await_issue(request["metadata"]["name"])
    assert joins_approved_by(cluster) == ["kube-controller-manager"]
    assert "1 Well" in retried(cluster.shell, "csr-approver certificates cp-1")

    worker.power_on()
    assert "2 Well" in retried(cluster.shell, "csr-approver certificates")
    assert sorted(joins_approved_by(cluster)) == ["csr-approver", "kube-controller-manager"]
    assert await_logs(cluster, cluster.run_pod(worker)) == "hello\n"
    assert "for 1 node (cp-1)" in Release(cluster).await_problems("Overridden")["Overridden"]


def test_with_a_second_control_plane_node_the_pods_are_spread_and_can_be_drained(cluster):
    release = Release(cluster)
    cluster.remove("worker-1")
    cluster.kubectl("delete csr --all")
    machine = cluster.boot_for_control_plane("cp-2")
    cluster.join_control_plane(machine)
    cluster.add_pod_network(machine)
    assert release.nodes() == {"cp-1"}
    release.await_problems("ReplicasShareNode")

    release.apply()
    release.await_rollout()
    assert release.nodes() == {"cp-1", "cp-2"}
    release.await_problems()

    cluster.kubectl(f"drain cp-1 --ignore-daemonsets --timeout={PATIENCE}s")
    release.await_rollout()
    assert release.nodes() == {"cp-2"}
    release.await_problems()  # No other Node would take a pod.
    cluster.kubectl("uncordon cp-1")
    assert "delete pod" in command_in(release.await_problems("ReplicasShareNode")["ReplicasShareNode"])


def test_a_join_that_starts_as_the_node_with_both_pods_dies_succeeds(cluster):
    release, worker = Release(cluster), cluster.boot("worker-2")
    command = cluster.control_plane.shell("kubeadm token create --print-join-command")
    cluster.kubectl("delete csr --all")
    until(lambda: release.leader() in release.ready_pods(), "a leader")
    assert release.nodes() == {"cp-2"}

    cluster.machines["cp-2"].power_off()
    cluster.kubeadm_join(worker, command)
    assert joins_approved_by(cluster) == ["csr-approver"]
    cluster.add_pod_network(worker)
    assert "1 Well" in retried(cluster.shell, "csr-approver certificates worker-2")


def test_the_lost_node_is_rebuilt_with_a_node_token_by_the_guide(cluster):
    release = Release(cluster)
    cluster.kubectl("delete csr --all")
    cluster.machines["cp-2"].destroy()
    rebuild(cluster, cluster.boot_for_control_plane("cp-2"), cluster.join_control_plane)
    assert joins_approved_by(cluster) == ["csr-approver"]

    *spread, check = block(GUIDE, "A control-plane node is lost").splitlines()
    cluster.shell("\n".join(spread))
    release.await_rollout()
    assert release.nodes() == {"cp-1", "cp-2"}
    assert "No problem found" in retried(cluster.shell, check)
