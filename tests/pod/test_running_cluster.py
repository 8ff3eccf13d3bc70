"""One control-plane node and two workers, which adopt it by the README. Then things happen to the nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from csr_approver import __version__
from dev import objects
from dev.api import NODES
from dev.discovery import put_secret
from dev.objects import CLIENT_SIGNER, SERVING_SIGNER
from tests.pod.cluster import retried, until
from tests.pod.disk import REPOSITORY
from tests.pod.manual import block, blocks, quoted
from tests.pod.release import TOKENS, Release, assert_a_token_is_refused, await_logs, joins_approved_by

SUBNET = "192.0.2.0/24"
README = ("README.md", "Adopt it")
CANNOT_JOIN = "docs/guides/node-cannot-join.md"
COMPROMISED = "docs/guides/compromised-node.md"


@pytest.fixture(scope="module")
def cluster(cluster):
    """The README's steps, on a cluster that kubeadm made with its defaults."""
    cluster.init(cluster.boot("cp-1"))
    cluster.add_pod_network(cluster.control_plane)
    with ThreadPoolExecutor() as pool:
        list(pool.map(cluster.worker, ["worker-1", "worker-2"]))

    build, install, check_certificates, check_logs = blocks(*README)
    assert f"IMAGE={REPOSITORY} " in build  # There is no Docker here, and the machines have that image already.
    assert f"docker push $IMAGE:{__version__}" in build
    assert "3 approve" in cluster.shell(install)
    with pytest.raises(RuntimeError, match="3 NotAsking"):
        cluster.shell(check_certificates)

    setting = quoted(*README, "serverTLSBootstrap")
    for machine in cluster.machines.values():
        machine.shell(f"echo '{setting}' >> /var/lib/kubelet/config.yaml; systemctl restart kubelet")
    path = "/api/v1/namespaces/kube-system/configmaps/kubelet-config"
    cluster.api.call("PATCH", path, {"data": {"kubelet": cluster.api.call("GET", path)["data"]["kubelet"] + setting}})
    retried(cluster.shell, check_certificates)

    flag = quoted(*README, "--kubelet-certificate-authority")
    cluster.control_plane.shell(
        f"sed '/- kube-apiserver$/a\\    - {flag}' /etc/kubernetes/manifests/kube-apiserver.yaml > /etc/new.yaml\n"
        "mv /etc/new.yaml /etc/kubernetes/manifests/kube-apiserver.yaml"
    )
    retried(cluster.kubectl, f"get pod kube-apiserver-cp-1 -oyaml | grep -e {flag}")
    assert f"csr-approver {__version__} is starting" in retried(cluster.shell, check_logs)
    # A restarted kubelet reports its pods as not ready, until it has probed them again.
    assert "No problem found" in retried(cluster.shell, "csr-approver status")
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
    status = cluster.kubectl(f"exec {leader} -- csr-approver status")
    assert "/etc/csr-approver/policy/policy.yaml" in status
    assert "No problem found" in status

    # With no room on the control plane, the new pod must wait. The finalizer keeps the old one's status for us to read.
    cluster.kubectl("taint node cp-1 example.test/full:NoSchedule")
    path = f"/api/v1/namespaces/kube-system/pods/{leader}"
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


def test_a_rebuilt_node_joins_again_by_the_guide_and_we_approve_it(cluster, release):
    cluster.machines["worker-1"].power_off()
    worker = cluster.boot("worker-1")
    with pytest.raises(RuntimeError, match='a Node with name "worker-1" and status "Ready" already exists'):
        cluster.kubeadm_join(worker)
    assert joins_approved_by(cluster) == []

    prepare, check = blocks(CANNOT_JOIN, "Rebuild a node")
    printed = cluster.control_plane.shell(f"export KUBECONFIG=/etc/kubernetes/admin.conf\n{prepare}")
    worker.shell(quoted(CANNOT_JOIN, "Rebuild a node", "kubeadm reset") + " --force")
    cluster.kubeadm_join(worker, printed.splitlines()[-1])
    assert joins_approved_by(cluster) == ["csr-approver"]
    cluster.add_pod_network(worker)
    assert "Well" in retried(cluster.shell, check)
    assert await_logs(cluster, cluster.run_pod(worker)) == "hello\n"


def test_with_the_pods_down_a_join_waits_until_it_is_let_in_by_the_guide(cluster, release):
    cluster.kubectl("scale deployment csr-approver --replicas=0")
    worker = cluster.boot("worker-3")
    until(lambda: not release.pods(), "the pods to end")
    once = block(CANNOT_JOIN, "If the controller is not running")
    with ThreadPoolExecutor() as pool:
        join = pool.submit(cluster.kubeadm_join, worker)
        until(lambda: cluster.requests(CLIENT_SIGNER, TOKENS), "the kubelet's request")
        try:
            with pytest.raises(RuntimeError, match=once.strip()):
                cluster.shell("csr-approver status --node worker-3")
            assert not join.done()
        finally:
            cluster.shell(once)
        join.result()
    assert joins_approved_by(cluster) == ["csr-approver"]

    until(lambda: cluster.requests(SERVING_SIGNER, worker.user), "its serving request")
    cluster.shell(once)
    assert "Well" in retried(cluster.shell, "csr-approver certificates worker-3")
    cluster.remove("worker-3")
    cluster.kubectl("scale deployment csr-approver --replicas=2")


def test_a_blocked_node_is_locked_out_by_the_guide(cluster, release):
    worker = cluster.worker("worker-2")
    put_secret(cluster.api, "kube-system", "password", {"password": "secret"})
    pod = cluster.run_pod(worker, imagePullSecrets=[{"name": "password"}])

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
    assert_refused("get secret password", by="no relationship found")
    as_node("get services")
    log = worker.logs / "kubelet.log"
    log.write_text("")
    worker.shell("systemctl restart kubelet")
    until(lambda: "Unable to register node" in log.read_text(), "the kubelet's attempt")
    assert_refused("create -f /etc/node.yaml", by="blocked-nodes")
    assert "worker-2" not in cluster.shell(check)
    assert "No problem found" in retried(cluster.shell, "csr-approver status")
    cluster.remove("worker-2")
