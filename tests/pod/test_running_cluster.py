"""One control-plane node and two workers, which adopt csr-approver by the README and then live with it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from csr_approver import __version__
from dev import objects, rbac
from dev.api import CSRS, NODES, Api
from dev.cluster_api import ClusterApi
from dev.cluster_api import machine as cluster_api_machine
from dev.discovery import put_cluster, put_secret
from dev.objects import CLIENT_SIGNER, SERVING_SIGNER
from tests.pod.cluster import retried, until
from tests.pod.disk import RELEASED_VERSION, REPOSITORY
from tests.pod.machine import address
from tests.pod.manual import block, blocks, quoted
from tests.pod.release import INVALID, Release, allowing, approver_of, assert_logs_fail, await_logs
from tests.support.helm import CHART

README = ("README.md", "Adopt it")
CANNOT_JOIN = "docs/guides/node-cannot-join.md"
COMPROMISED = "docs/guides/compromised-node.md"
TOKENS = "system:bootstrap:"


@pytest.fixture(scope="module")
def adopted(cluster):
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
def release(adopted):
    """With the chart's default values, and none of an earlier test's requests."""
    release = Release(adopted)
    release.apply()
    release.await_rollout()
    adopted.kubectl("delete csr --all")
    return release


def joins_approved_by(cluster):
    return list(map(approver_of, cluster.requests(CLIENT_SIGNER, TOKENS)))


def assert_a_token_is_refused(cluster, node, reason):
    """Both by us, and to the built-in approver. kubeadm would not ask, so this files the request as a thief would."""
    thief = Api(cluster.url, cluster.ca, cluster.control_plane.shell("kubeadm token create").strip())
    csr = objects.bootstrap(node)
    name = thief.call("POST", CSRS, csr)["metadata"]["name"]
    until(lambda: any(name in line and "denied request" in line for line in built_in_log(cluster)), "its attempt")
    cluster.await_hold(name, reason)
    cluster.api.call("DELETE", f"{CSRS}/{name}")


def built_in_log(cluster):
    return cluster.kubectl("logs kube-controller-manager-cp-1 --tail=200").splitlines()


def test_after_the_readmes_steps_the_api_server_verifies_each_kubelet(adopted):
    worker = adopted.worker("worker-1")
    pod = adopted.run_pod(worker)
    assert adopted.kubectl(f"logs {pod}") == "hello\n"

    switch = "sed -i 's/^serverTLSBootstrap:.*/serverTLSBootstrap: {}/' /var/lib/kubelet/config.yaml"
    worker.shell(f"{switch.format('false')}; systemctl restart kubelet")  # It then signs its own certificate.
    retried(adopted.kubectl, f"logs {pod} 2>&1 | grep x509")
    with pytest.raises(RuntimeError, match="UntrustedCertificate"):
        adopted.shell("csr-approver certificates")
    worker.shell(f"{switch.format('true')}; systemctl restart kubelet")
    assert await_logs(adopted, pod) == "hello\n"


def test_two_confined_pods_run_on_the_control_plane_alone_and_hand_over(cluster, release):
    assert release.nodes() == {"cp-1"}
    leader = until(lambda: release.leader() in release.pods() and release.leader(), "a leader")
    (standby,) = release.pods().keys() - {leader}
    assert cluster.kubectl(f"exec {leader} -- id -u") == "65532\n"
    with pytest.raises(RuntimeError, match="Read-only file system"):
        cluster.kubectl(f"exec {leader} -- touch /var/tmp/file")  # Its mode lets anyone write.
    status = f"exec {leader} -- csr-approver status"
    policy = "/etc/csr-approver/policy/policy.yaml"
    with pytest.raises(RuntimeError, match=f"in the pod, pass --policy {policy}"):
        cluster.kubectl(f"{status} --deployed")
    assert "No problem found" in cluster.kubectl(f"{status} --policy {policy}")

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
    worker.set_address(address(cluster.unused_number()))
    worker.shell("systemctl start kubelet")
    until(lambda: worker.address in str(cluster.api.call("GET", f"{NODES}/worker-1")["status"]), "the new address")
    assert await_logs(cluster, pod) == "hello\n"
    assert "Well" in cluster.shell("csr-approver certificates worker-1")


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


def test_an_invalid_policy_leaves_the_old_pods_approving(cluster, release):
    release.apply(allowing("one"))
    old = release.await_rollout()
    with pytest.raises(RuntimeError, match="UPGRADE FAILED"):
        release.apply(INVALID, "--wait --timeout=10s")
    (new,) = release.pods().keys() - old
    retried(cluster.kubectl, f"logs {new} | grep dnsNames")
    release.assert_status_names_the_invalid_policy()
    assert release.ready_pods() == old

    cluster.kubectl(f"delete pod {' '.join(old)}")
    until(lambda: len(release.ready_pods()) == 2, "two pods in their place")
    release.assert_allows_only("one")
    cluster.shell("helm rollback csr-approver -n kube-system")
    assert len(release.await_rollout()) == 2


def test_nodes_join_after_an_uninstall_and_the_last_release_upgrades_by_the_changelog(cluster, release):
    cluster.shell(blocks("docs/installation.md", "Uninstall")[0])
    until(lambda: not release.pods(), "the pods to end")
    kinds = "all,configmaps,clusterroles,validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert cluster.kubectl(f"get {kinds} -lapp.kubernetes.io/name=csr-approver -oname") == ""
    worker = cluster.worker("worker-4")
    assert joins_approved_by(cluster) == ["kube-controller-manager"]
    pod = cluster.run_pod(worker)
    assert_logs_fail(cluster, worker, pod)

    for machine in cluster.machines.values():
        machine.load_images("released")
    release.apply(allowing("one"), chart=cluster.disk / "released/charts/csr-approver")
    assert f"csr-approver {RELEASED_VERSION} is starting" in await_logs(cluster, min(release.await_rollout()))
    assert release.nodes() != {"cp-1"}
    assert await_logs(cluster, pod) == "hello\n"

    assert "No problem found" in cluster.shell(blocks("CHANGELOG.md", __version__)[0])
    assert f"csr-approver {__version__} is starting" in await_logs(cluster, min(release.await_rollout()))
    assert release.nodes() == {"cp-1"}
    release.assert_allows_only("one")
    assert_a_token_is_refused(cluster, "worker-4", "NodeIsLive")
    cluster.remove("worker-4")


def test_it_discovers_the_cluster_that_runs_it_and_waits_for_the_kubelets_machine(cluster, adopted):
    """A self-managed cluster, as `clusterctl move` leaves it."""
    release, management, worker = Release(cluster), ClusterApi(cluster.api), cluster.worker("worker-1")
    pod = cluster.run_pod(worker)
    management.install()
    put_cluster(management, "team-a/blue", cluster.kubeconfig.read_text())
    put_secret(cluster.api, "team-b", "unrelated", {})
    rbac.grant_review(cluster.api, "selfnodeserver", "system:nodes")
    release.apply(yaml.safe_load((CHART / "examples/discover-cluster-api.yaml").read_text()))
    pods = release.await_rollout()

    cluster.kubectl("delete csr --all")
    worker.shell("rm /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet")
    (request,) = until(lambda: cluster.requests(SERVING_SIGNER, worker.user), "the kubelet's request")
    cluster.await_hold(request["metadata"]["name"], "NoMachine")
    assert_logs_fail(cluster, worker, pod)

    management.put(cluster_api_machine(worker.name, worker.address, node_ref=worker.name, namespace="team-a"))
    assert await_logs(cluster, pod) == "hello\n"
    assert "team-a/blue: 0 pending CSRs" in cluster.shell("csr-approver status --deployed")
    assert {release.container(pod)["restartCount"] for pod in pods} == {0}
    rbac.revoke_review(cluster.api, "selfnodeserver", "system:nodes")
