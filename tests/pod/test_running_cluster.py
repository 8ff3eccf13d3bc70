"""One control-plane node and two workers, which adopt it by the README. Then things happen to the nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from dev import objects
from dev.api import NODES
from dev.discovery import put_secret
from dev.objects import SERVING_SIGNER
from tests.pod.adoption import INSTALL, adopt
from tests.pod.cluster import PATIENCE, PODS, retried, until
from tests.pod.disk import PAUSE_IMAGE
from tests.pod.manual import block, blocks, quoted
from tests.pod.rebuilding import GUIDE as REBUILD
from tests.pod.rebuilding import rebuild
from tests.pod.release import (
    Release,
    ask_with_a_token,
    assert_a_token_is_refused,
    assert_the_built_in_approver_lets_in,
    await_logs,
    await_the_gates_refusal,
    command_in,
    joins_approved_by,
)

SUBNET = "192.0.2.0/24"
PODS_DOWN = ("docs/guides/recovery.md", "csr-approver's pods are down")
COMPROMISED = "docs/guides/compromised-node.md"


@pytest.fixture(scope="module")
def cluster(cluster):
    """The README's steps, after a first try with an image that does not exist."""
    cluster.init()
    cluster.add_pod_network(cluster.control_plane)
    with ThreadPoolExecutor() as pool:
        list(pool.map(cluster.worker, ["worker-1", "worker-2"]))

    with pytest.raises(RuntimeError, match="has been uninstalled"):
        cluster.shell(f"IMAGE=localhost/mistyped\n{INSTALL.strip()} --timeout=10s")
    assert Release(cluster).objects() == ""
    assert_the_built_in_approver_lets_in(cluster, "worker-9")

    adopt(cluster)
    return cluster


@pytest.fixture
def release(cluster):
    """With the chart's default values, and none of an earlier test's requests."""
    release = Release(cluster)
    release.apply()
    release.await_rollout()
    cluster.kubectl("delete csr --all")
    return release


def test_after_the_readmes_steps_the_api_server_verifies_each_kubelet(cluster):
    worker = cluster.worker("worker-1")
    pod = cluster.run_pod(worker)
    assert await_logs(cluster, pod) == "hello\n"

    switch = "sed -i 's/^serverTLSBootstrap:.*/serverTLSBootstrap: {}/' /var/lib/kubelet/config.yaml"
    worker.shell(f"{switch.format('false')}; systemctl restart kubelet")  # It then signs its own certificate.
    retried(cluster.kubectl, f"logs {pod} 2>&1 | grep x509")
    with pytest.raises(RuntimeError, match="UntrustedCertificate"):
        cluster.shell("csr-approver certificates")
    worker.shell(f"{switch.format('true')}; systemctl restart kubelet")
    assert await_logs(cluster, pod) == "hello\n"


def test_two_confined_pods_run_on_the_control_plane_alone_and_hand_over(cluster, release):
    assert release.nodes() == {"cp-1"}
    leader = until(lambda: release.leader() in release.pods() and release.leader(), "a leader")
    (standby,) = release.pods().keys() - {leader}
    assert cluster.kubectl(f"exec {leader} -- id -u") == "65532\n"
    with pytest.raises(RuntimeError, match="Read-only file system"):
        cluster.kubectl(f"exec {leader} -- touch /var/tmp/file")  # Its mode lets anyone write.
    temporary_file = "import tempfile; print(tempfile.NamedTemporaryFile().name)"  # Client keys pass through one.
    assert cluster.kubectl(f"exec {leader} -- python3 -c '{temporary_file}'").startswith("/dev/shm/")
    status = cluster.kubectl(f"exec {leader} -- csr-approver status")
    assert "/etc/csr-approver/policy/policy.yaml" in status
    assert "No problem found" in status

    # With no room on the control plane, the new pod must wait. The finalizer keeps the old one's status for us to read.
    cluster.kubectl("taint node cp-1 example.test/full:NoSchedule")
    path = f"{PODS}/{leader}"
    cluster.api.call("PATCH", path, {"metadata": {"finalizers": ["example.test/keep"]}})
    cluster.api.call("DELETE", path)
    assert until(lambda: release.container(leader)["state"].get("terminated"), "its end")["exitCode"] == 0
    cluster.api.call("PATCH", path, {"metadata": {"finalizers": None}})
    until(lambda: "2 node(s) didn't match Pod's node affinity" in str(release.pods()), "the workers to be refused")
    until(lambda: release.leader() == standby, "the standby to lead")
    with release.request_in("example") as request:
        cluster.await_issue(request)
    cluster.kubectl("taint node cp-1 example.test/full-")


def test_a_token_is_refused_a_live_nodes_name_also_after_kubeadm_has_restored_its_bindings(cluster, release):
    assert_a_token_is_refused(cluster, "worker-1", "NodeIsLive")
    cluster.kubectl("delete clusterrolebinding kubeadm:node-autoapprove-bootstrap")
    cluster.control_plane.shell("kubeadm init phase bootstrap-token --config=/etc/kubeadm.yaml")
    cluster.kubectl("get clusterrolebinding kubeadm:node-autoapprove-bootstrap")
    assert_a_token_is_refused(cluster, "worker-1", "NodeIsLive")
    assert_a_token_is_refused(cluster, "cp-1", "NodeIsLive")


def test_a_node_whose_ip_changes_heals(cluster, release):
    worker = cluster.worker("worker-1")
    pod = cluster.run_pod(worker)
    worker.shell("systemctl stop kubelet")
    worker.take_new_address()
    worker.shell("systemctl start kubelet")
    until(lambda: worker.address in str(cluster.api.call("GET", f"{NODES}/worker-1")["status"]), "the new address")
    assert await_logs(cluster, pod) == "hello\n"
    assert "Well" in retried(cluster.shell, "csr-approver certificates worker-1")


def test_a_rebuilt_node_joins_with_a_node_token_by_the_guide_and_a_deleted_tokens_request_does_not(cluster, release):
    token = cluster.control_plane.shell("kubeadm token create").strip()
    old_request = ask_with_a_token(cluster, "worker-1", token)
    cluster.await_hold(old_request, "NodeIsLive")
    cluster.control_plane.shell(f"kubeadm token delete {token}")

    cluster.machines["worker-1"].destroy()
    worker = cluster.boot("worker-1")
    with pytest.raises(RuntimeError, match='a Node with name "worker-1" and status "Ready" already exists'):
        cluster.kubeadm_join(worker)
    worker.shell(quoted(*REBUILD, "kubeadm reset") + " --force")

    rebuild(cluster, worker, cluster.kubeadm_join)  # It also gets a serving certificate, by the README's ConfigMap.
    assert cluster.api.state(old_request) == "Denied"
    assert joins_approved_by(cluster) == ["csr-approver"]
    assert await_logs(cluster, cluster.run_pod(worker)) == "hello\n"


def test_with_the_pods_down_a_join_says_why_it_waits_and_is_let_in_by_the_guide(cluster, release):
    once, describe, _, _ = blocks(*PODS_DOWN)
    worker = cluster.boot("worker-3")
    release.break_pods()
    with cluster.waiting_join(worker) as request:
        worker.await_in_kubelet_log("Joins to this cluster are approved by csr-approver")
        command = command_in(release.await_problems("NoPodReady")["NoPodReady"])
        assert command.startswith(once.strip())
        retried(cluster.shell, f"{describe.strip()} | grep ErrImage")
        assert cluster.api.state(request) == "Pending"
        cluster.shell(command)
    assert joins_approved_by(cluster) == ["csr-approver"]

    until(lambda: cluster.requests(SERVING_SIGNER, worker.user), "its serving request")
    cluster.shell(once)
    assert "Well" in retried(cluster.shell, "csr-approver certificates worker-3")
    cluster.remove("worker-3")


def test_with_the_pods_down_the_guides_last_resort_lets_a_join_in(cluster, release):
    _, _, remove_gate, restore_gate = blocks(*PODS_DOWN)
    worker = cluster.boot("worker-4")
    release.break_pods()
    with cluster.waiting_join(worker) as request:
        await_the_gates_refusal(cluster, request)
        cluster.shell(remove_gate)
        worker.shell(quoted(*PODS_DOWN, "systemctl restart"))
    assert set(joins_approved_by(cluster)) == {"kube-controller-manager"}

    cluster.shell(restore_gate)
    assert_a_token_is_refused(cluster, "worker-1", "NodeIsLive")
    cluster.remove("worker-4")


def run_daemon_set(cluster, machine, **spec):
    """The name of its one pod."""
    labels = {"app": "daemon"}
    spec |= {"nodeSelector": {"kubernetes.io/hostname": machine.name}}
    spec |= {"containers": [{"name": "daemon", "image": PAUSE_IMAGE, "imagePullPolicy": "Never"}]}
    template = {"metadata": {"labels": labels}, "spec": spec}
    daemon_set = {"metadata": {"name": "daemon"}, "spec": {"selector": {"matchLabels": labels}, "template": template}}
    cluster.api.call("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", daemon_set)
    cluster.kubectl(f"rollout status daemonset/daemon --timeout={PATIENCE}s")
    return retried(cluster.kubectl, "get pods -lapp=daemon -ojsonpath={.items[0].metadata.name}")


def test_a_node_is_locked_out_by_the_guide_despite_its_finalizers(cluster, release):
    worker = cluster.worker("worker-2")
    put_secret(cluster.api, "kube-system", "password", {"password": "secret"})
    pod = cluster.run_pod(worker, imagePullSecrets=[{"name": "password"}])
    daemon = run_daemon_set(cluster, worker, imagePullSecrets=[{"name": "password"}])

    def as_node(arguments):
        return worker.shell(f"kubectl --kubeconfig=/etc/kubernetes/kubelet.conf --namespace=kube-system {arguments}")

    def assert_refused(arguments, by):
        with pytest.raises(RuntimeError, match=by):
            as_node(arguments)

    (worker.etc / "renewal.yaml").write_text(yaml.safe_dump(objects.renewal("worker-2")))
    (worker.etc / "node.yaml").write_text(yaml.safe_dump(objects.node("worker-2")))
    writes = (
        "create -f /etc/renewal.yaml",
        "annotate node worker-2 a=b",
        "annotate lease worker-2 a=b -nkube-node-lease",
    )
    for write in writes:
        as_node(f"{write} --dry-run=server")
    kept = {"finalizers": ["example.test/keep"]}
    node = {"username": worker.user, "groups": ["system:nodes", "system:authenticated"]}
    for path in (f"{NODES}/worker-2", *(f"{PODS}/{name}/status" for name in (pod, daemon))):
        changed = cluster.api.call("PATCH", path, {"metadata": kept}, acting_as=node)
        assert changed["metadata"]["finalizers"] == kept["finalizers"]

    (cluster.clone / "my-values.yaml").write_text(block(COMPROMISED, "1.", "yaml"))
    cluster.shell(block(COMPROMISED, "1."))
    for write in writes:
        assert_refused(write, by="blocked-nodes")
    release.await_rollout()
    assert_a_token_is_refused(cluster, "worker-2", "NodeBlocked")
    as_node("get secret password")

    cluster.shell(block(COMPROMISED, "2."))
    assert pod in (cluster.clone / "worker-2-pods.yaml").read_text()

    remove, check = blocks(COMPROMISED, "3.")
    cluster.shell(remove)
    assert "worker-2" not in cluster.shell(check)
    assert_refused("get secret password", by="no relationship found")
    as_node("get services")
    (worker.logs / "kubelet.log").write_text("")
    worker.shell("systemctl restart kubelet")
    worker.await_in_kubelet_log("Unable to register node")
    assert_refused("create -f /etc/node.yaml", by="blocked-nodes")
    assert "worker-2" not in cluster.shell(check)
    assert "No problem found" in retried(cluster.shell, "csr-approver status")
    cluster.remove("worker-2")
