"""A cluster that is made by docs/guides/new-cluster.md. Then things happen to the release."""

import pytest
import yaml

from csr_approver import __version__
from dev import rbac
from dev.cluster_api import ClusterApi
from dev.cluster_api import machine as cluster_api_machine
from dev.discovery import put_cluster, put_secret
from dev.objects import SERVING_SIGNER
from tests.pod.cluster import retried, until
from tests.pod.disk import RELEASED_VERSION
from tests.pod.manual import block, blocks, quoted
from tests.pod.release import (
    INVALID,
    Release,
    allowing,
    ask_with_a_token,
    assert_a_token_is_refused,
    assert_logs_fail,
    assert_the_built_in_approver_lets_in,
    await_logs,
    await_the_gates_refusal,
    command_in,
    joins_approved_by,
)
from tests.support.helm import CHART

SUBNET = "198.51.100.0/24"
GUIDE = "docs/guides/new-cluster.md"
BOOTSTRAP = "-f charts/csr-approver/values-bootstrap.yaml"
LABEL = "node-role.kubernetes.io/control-plane"


def write_the_guides_values(cluster):
    (cluster.clone / "my-values.yaml").write_text(block(GUIDE, "2.", "yaml").replace("10.2.0.0/16", SUBNET))


@pytest.fixture(scope="module")
def cluster(cluster):
    """The guide's steps, after a dry run."""
    cluster.init(block(GUIDE, "1.", "yaml"))
    machine = cluster.control_plane
    release = Release(cluster)

    cluster.kubectl(f"label node cp-1 {LABEL}-")
    release.apply({"dryRun": True}, BOOTSTRAP)
    until(lambda: "node affinity" in str(release.pods()), "the scheduler to refuse a node without the label")
    cluster.kubectl(f"label node cp-1 {LABEL}=true")  # As k3s sets it.
    assert_logs_fail(cluster, machine, *release.await_rollout())
    release.uninstall()
    cluster.kubectl(f"label node cp-1 {LABEL}= --overwrite")

    write_the_guides_values(cluster)
    cluster.shell(block(GUIDE, "3."))
    assert f"csr-approver {__version__} is starting" in await_logs(cluster, *release.await_rollout())
    assert release.leader() == "cp-1"
    assert "NotReady" in cluster.kubectl("get node cp-1")

    cluster.add_pod_network(machine)
    cluster.worker("worker-1")
    assert joins_approved_by(cluster) == ["csr-approver"]
    retried(cluster.shell, blocks(GUIDE, "4.")[0])
    return cluster


def test_on_the_hosts_network_an_invalid_policy_leaves_an_approver(cluster):
    """There, the old pod must end before the new one can start."""
    release = Release(cluster)
    release.apply(allowing("one"), BOOTSTRAP)
    release.await_rollout()
    with release.request_in("two") as request:
        cluster.await_hold(request, "DNSNameNotAllowed")
        release.apply(allowing("two"), BOOTSTRAP)
        cluster.await_issue(request)
    (old,) = release.await_rollout()

    with pytest.raises(RuntimeError, match="UPGRADE FAILED"):
        release.apply(INVALID, f"{BOOTSTRAP} --wait --timeout=10s")
    until(lambda: old not in release.pods(), "the old pod to end")
    release.assert_allows_only("two")
    (new,) = release.pods()
    assert "dnsNames" in cluster.kubectl(f"logs {new}")
    assert release.container(new)["restartCount"] == 0
    release.assert_status_names_the_invalid_policy()

    cluster.kubectl(f"delete pod {new}")
    release.assert_allows_only("two")
    assert not release.ready_pods()


def test_it_moves_to_the_pod_network_by_the_guide(cluster):
    release = Release(cluster)
    write_the_guides_values(cluster)
    check, move = blocks(GUIDE, "4.")
    cluster.shell(move)
    assert len(release.await_rollout()) == 2
    assert not any(pod["spec"].get("hostNetwork") for pod in release.pods().values())
    assert "No problem found" in retried(cluster.shell, check)


def test_an_invalid_policy_leaves_the_old_pods_approving(cluster):
    release = Release(cluster)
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


def test_nodes_join_after_an_uninstall_and_the_last_release_upgrades_by_the_changelog(cluster):
    release = Release(cluster)
    release.apply()
    cluster.kubectl("delete csr --all")
    cluster.shell(blocks("docs/installation.md", "Uninstall")[0])
    until(lambda: not release.pods(), "the pods to end")
    assert release.objects() == ""
    worker = cluster.worker("worker-2")
    assert joins_approved_by(cluster) == ["kube-controller-manager"]
    pod = cluster.run_pod(worker)
    assert_logs_fail(cluster, worker, pod)

    cluster.control_plane.load_images("released")
    release.apply(allowing("one"), chart=cluster.disk / "released/charts/csr-approver")
    assert f"csr-approver {RELEASED_VERSION} is starting" in await_logs(cluster, min(release.await_rollout()))
    assert await_logs(cluster, pod) == "hello\n"

    assert "No problem found" in cluster.shell(blocks("CHANGELOG.md", __version__)[0])
    assert f"csr-approver {__version__} is starting" in await_logs(cluster, min(release.await_rollout()))
    release.assert_allows_only("one")
    assert_a_token_is_refused(cluster, "worker-2", "NodeIsLive")


def test_it_discovers_the_cluster_that_runs_it_and_waits_for_the_kubelets_machine(cluster):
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


def test_a_kubelet_that_restarts_while_it_joins_gets_in_by_itself(cluster):
    release, worker = Release(cluster), cluster.boot("late-1")
    release.apply({"policy": {"bootstrap": {"nodeNames": ["worker-[0-9]+"]}}})
    release.await_rollout()
    cluster.kubectl("delete csr --all")
    with cluster.waiting_join(worker) as first:
        worker.shell("systemctl stop kubelet")  # While its request is held, so that it never sees the certificate.
        release.apply()
        cluster.await_issue(first)
        worker.shell("systemctl start kubelet")
        (second,) = until(lambda: cluster.api.states().keys() - {first}, "a request with a new key")
        cluster.await_hold(second, "JoinInProgress")
    assert joins_approved_by(cluster) == ["csr-approver", "csr-approver"]


def test_with_the_readmes_serving_only_install_joins_do_not_wait_for_the_pods(cluster):
    release = Release(cluster)
    release.apply(flags=quoted("README.md", "csr-approver", "-f charts/"))
    release.await_rollout()
    with release.request_in("example") as request:
        cluster.await_issue(request)
    cluster.kubectl("scale deployment csr-approver --replicas=0")
    until(lambda: not release.pods(), "the pods to end")
    assert_the_built_in_approver_lets_in(cluster, "worker-9")


def test_a_gate_whose_release_is_gone_is_reported_and_removed(cluster):
    release = Release(cluster)
    release.uninstall()
    cluster.kubectl("delete csr --all")
    cluster.kubectl("create namespace gone")
    cluster.shell("helm install csr-approver charts/csr-approver -n gone --set image.repository=$IMAGE")
    cluster.kubectl("delete namespace gone")
    await_the_gates_refusal(cluster, request := ask_with_a_token(cluster, "worker-8"))

    command = command_in(release.await_problems("ReleaseGone")["ReleaseGone"])
    cluster.shell("csr-approver --once || [ $? = 2 ]")  # It must not judge by the defaults.
    assert cluster.api.state(request) == "Pending"
    cluster.shell(command)
    assert_the_built_in_approver_lets_in(cluster, "worker-9")

    cluster.shell(block("docs/guides/recovery.md", "The release is gone"))
    assert release.objects() == ""


def test_where_no_node_can_run_the_pods_the_first_one_joins_and_then_the_gate_closes(cluster):
    """As under a hosted control plane at zero workers: here, a taint keeps the pods off the control plane."""
    release = Release(cluster)
    release.uninstall()
    for name in cluster.machines.keys() - {"cp-1"}:
        cluster.remove(name)
    cluster.kubectl("delete csr --all")
    cluster.kubectl("taint node cp-1 example.test/hosted:NoSchedule")
    release.apply({"controlPlaneOnly": False})
    until(lambda: "untolerated taint" in str(release.pods()), "the scheduler to find no Node")

    worker = cluster.boot("worker-3")
    worker.load_images("ours")
    cluster.kubeadm_join(worker)
    cluster.add_pod_network(worker)
    assert joins_approved_by(cluster) == ["kube-controller-manager"]
    release.await_rollout()
    assert release.nodes() == {"worker-3"}
    assert_a_token_is_refused(cluster, "worker-3", "NodeIsLive")
    assert "2 Well" in retried(cluster.shell, "csr-approver certificates")
