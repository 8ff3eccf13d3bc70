"""A cluster adopts it by the README, and then kubeadm upgrades that cluster. `make test-kubeadm-upgrade` runs this."""

from dev.programs import KUBERNETES_VERSION
from tests.pod.adoption import API_SERVER_FLAG, CHECK, CHECK_CERTIFICATES, KUBELET_SETTING, adopt
from tests.pod.cluster import FIRST_VERSION, PATIENCE, retried
from tests.pod.release import Release, assert_a_token_is_refused, await_logs

SUBNET = "192.0.2.0/24"


def upgrade(cluster, machine, command):
    """The steps of kubeadm's own guide, for one node. A new kubelet restarts the API server once more."""
    machine.install(KUBERNETES_VERSION, ["kubeadm"])
    machine.shell(command)
    cluster.connect()
    retried(cluster.kubectl, f"drain {machine.name} --ignore-daemonsets --timeout={PATIENCE}s")
    machine.install(KUBERNETES_VERSION)
    machine.shell("systemctl restart kubelet")
    retried(cluster.kubectl, f"uncordon {machine.name}")
    retried(cluster.kubectl, f"get node {machine.name} | grep {KUBERNETES_VERSION}")
    retried(Release(cluster).await_rollout)


def test_both_settings_and_the_gate_survive(cluster):
    cluster.init()
    cluster.add_pod_network(cluster.control_plane)
    worker = cluster.worker("worker-1")
    adopt(cluster)
    assert cluster.api.call("GET", "/version")["gitVersion"] == f"v{FIRST_VERSION}"

    cluster.control_plane.load_images(KUBERNETES_VERSION)
    # The machines cannot pull the pause image under kubeadm's name for it, and the Job of the health check runs that.
    ignored = "--ignore-preflight-errors=SystemVerification,ImagePull,CreateJob"
    ignored += ",CoreDNSUnsupportedPlugins,CoreDNSMigration"  # This cluster has no CoreDNS.
    upgrade(cluster, cluster.control_plane, f"kubeadm upgrade apply --yes v{KUBERNETES_VERSION} {ignored}")
    upgrade(cluster, worker, f"kubeadm upgrade node {ignored}")

    assert cluster.api.call("GET", "/version")["gitVersion"] == f"v{KUBERNETES_VERSION}"
    assert API_SERVER_FLAG in cluster.kubectl("get pod kube-apiserver-cp-1 -oyaml")
    for machine in cluster.machines.values():
        assert KUBELET_SETTING in (machine.lib / "kubelet/config.yaml").read_text()
    assert "2 Well" in retried(cluster.shell, CHECK_CERTIFICATES)
    assert "No problem found" in retried(cluster.shell, CHECK)
    assert await_logs(cluster, cluster.run_pod(worker)) == "hello\n"
    assert_a_token_is_refused(cluster, "worker-1", "NodeIsLive")
