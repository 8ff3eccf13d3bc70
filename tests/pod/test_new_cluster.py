"""docs/guides/new-cluster.md, on a cluster of its own."""

import pytest

from csr_approver import __version__
from dev.objects import CLIENT_SIGNER
from tests.pod.cluster import retried, until
from tests.pod.manual import block, blocks
from tests.pod.release import INVALID, Release, allowing, approver_of, assert_logs_fail, await_logs

GUIDE = "docs/guides/new-cluster.md"
BOOTSTRAP = "-f charts/csr-approver/values-bootstrap.yaml"
LABEL = "node-role.kubernetes.io/control-plane"


def test_it_runs_with_no_pod_network_outlives_an_invalid_policy_and_lets_the_first_worker_in(cluster):
    machine = cluster.boot("cp-1")
    cluster.init(machine, block(GUIDE, "1.", "yaml"))
    release = Release(cluster)

    cluster.kubectl(f"label node cp-1 {LABEL}-")
    release.apply({"dryRun": True}, BOOTSTRAP)
    until(lambda: "node affinity" in str(release.pods()), "the scheduler to refuse a node without the label")
    cluster.kubectl(f"label node cp-1 {LABEL}=true")  # As k3s sets it.
    assert_logs_fail(cluster, machine, *release.await_rollout())
    release.uninstall()
    cluster.kubectl(f"label node cp-1 {LABEL}= --overwrite")

    values = block(GUIDE, "2.", "yaml").replace("10.2.0.0/16", "192.0.2.0/24")
    (cluster.clone / "my-values.yaml").write_text(values)
    cluster.shell(block(GUIDE, "3."))
    assert f"csr-approver {__version__} is starting" in await_logs(cluster, *release.await_rollout())
    assert release.leader() == "cp-1"
    assert "NotReady" in cluster.kubectl("get node cp-1")

    cluster.add_pod_network(machine)
    cluster.worker("worker-1")
    assert list(map(approver_of, cluster.requests(CLIENT_SIGNER, "system:bootstrap:"))) == ["csr-approver"]
    check, move_to_the_pod_network = blocks(GUIDE, "4.")
    retried(cluster.shell, check)

    assert_an_invalid_policy_leaves_an_approver(cluster, release)

    (cluster.clone / "my-values.yaml").write_text(values)
    cluster.shell(move_to_the_pod_network)
    assert len(release.await_rollout()) == 2
    retried(cluster.shell, check)


def assert_an_invalid_policy_leaves_an_approver(cluster, release):
    """On the host's network, the old pod must end before the new one can start."""
    with release.request_in("two") as request:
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
