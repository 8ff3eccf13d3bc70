"""The real image, installed by the real chart, in real pods."""

from uuid import uuid4

import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

from csr_approver import __version__
from dev import objects, rbac
from dev.api import CSRS, EVENTS
from dev.cluster_api import ClusterApi, machine
from dev.discovery import put_cluster, put_secret
from dev.processes import wait_for
from tests.pod.cluster import ADDRESS, NODE
from tests.support.helm import CHART, RELEASED_CHART, HelmError

BOOTSTRAP = f"--values={CHART / 'values-bootstrap.yaml'}"
POLICY = "/etc/csr-approver/policy/policy.yaml"
INVALID = {"policy": {"serving": {"dnsNames": ["("]}}}


def until(condition, what):
    return wait_for(condition, what, timeout=120, every=0.5)


def retried(command, *arguments):
    """Its output, once it succeeds."""
    return Retrying(stop=stop_after_delay(120), wait=wait_fixed(1), reraise=True)(command, *arguments)


def allowing(domain):
    """Values whose policy lets a node have its name, and its name in this domain."""
    return {"policy": {"serving": {"dnsNames": ["{node}", rf"{{node}}\.{domain}"]}}}


def ask(cluster, domain):
    """Files the serving request of a new Node in this domain."""
    node = f"worker-{uuid4().hex[:6]}"
    cluster.api.put_node(objects.node(node, node, f"{node}.{domain}"))
    return cluster.api.file(objects.serving(node, node, f"{node}.{domain}"))


def await_approval(cluster, name):
    until(lambda: cluster.api.state(name) == "Approved,Issued", f"the approval of {name}")


def await_hold(cluster, name):
    until(lambda: any(event["involvedObject"]["name"] == name for event in cluster.api.items(EVENTS)), "an Event")
    assert cluster.api.state(name) == "Pending"


def assert_policy_allows_only(cluster, domain):
    await_approval(cluster, ask(cluster, domain))
    await_hold(cluster, other := ask(cluster, "other"))
    cluster.api.call("DELETE", f"{CSRS}/{other}")


def assert_logs_fail(cluster, pod):
    assert until(cluster.serving_requests, "the kubelet's request") == ["Pending"]
    with pytest.raises(RuntimeError, match="tls: internal error"):
        cluster.kubectl("logs", pod)


def await_logs(cluster, pod):
    """The API server verifies the kubelet's certificate against the cluster's CA."""
    assert f"csr-approver {__version__} is starting" in retried(cluster.kubectl, "logs", pod)
    assert cluster.serving_requests() == ["Approved,Issued"]


def assert_status_names_the_error(cluster):
    with pytest.raises(RuntimeError, match="dnsNames"):
        cluster.shell("csr-approver status --deployed")


def test_the_steps_to_adopt_it_work_on_a_running_cluster(cluster):
    """The commands are those of README.md and docs/guides/running-cluster.md."""
    cluster.join(serverTLSBootstrap=False)
    cluster.mark_control_plane("")
    cluster.add_pod_network()

    assert "1 approve" in cluster.shell("csr-approver preflight")
    cluster.shell("csr-approver suggest-policy > policy.yaml")
    cluster.shell("csr-approver preflight --policy policy.yaml")
    cluster.shell("{ echo policy:; sed 's/^/  /' policy.yaml; } > my-values.yaml")
    cluster.shell("helm install csr-approver charts/csr-approver -n kube-system -f my-values.yaml")
    assert "ConfigMap kube-system/csr-approver" in cluster.shell("csr-approver preflight --deployed")
    pod = min(cluster.await_rollout())
    with pytest.raises(RuntimeError, match="x509"):  # The kubelet signed its own certificate.
        cluster.kubectl("logs", pod)
    with pytest.raises(RuntimeError, match="UntrustedCertificate"):
        cluster.shell("csr-approver certificates --deployed")

    cluster.node.kubelet.terminate(timeout=60)
    cluster.node.boot(ADDRESS, serverTLSBootstrap=True)
    await_logs(cluster, pod)
    # A restarted kubelet reports its pods as not ready, until it has probed them again.
    assert "No problem found" in retried(cluster.shell, "csr-approver status --deployed")
    assert "Well" in cluster.shell("csr-approver certificates --deployed")

    in_pod = ("exec", pod, "--", "csr-approver", "status")
    with pytest.raises(RuntimeError, match=f"in the pod, pass --policy {POLICY}"):
        cluster.kubectl(*in_pod, "--deployed")
    assert "No problem found" in cluster.kubectl(*in_pod, "--policy", POLICY)


def test_with_default_values_two_confined_pods_make_kubectl_logs_work_and_hand_over(cluster):
    cluster.join()
    cluster.mark_control_plane("")
    cluster.add_pod_network()
    cluster.helm("install", CHART, "--set=dryRun=true")
    assert_logs_fail(cluster, min(cluster.await_rollout()))

    cluster.helm("upgrade", CHART, "--reset-values")
    pods = cluster.await_rollout()
    leader = cluster.leader()
    (standby,) = pods - {leader}
    await_logs(cluster, leader)

    assert cluster.kubectl("exec", leader, "--", "id", "-u") == "65532\n"
    with pytest.raises(RuntimeError, match="Read-only file system"):
        cluster.kubectl("exec", leader, "--", "touch", "/var/tmp/file")  # Its mode lets anyone write.

    # The finalizer keeps the pod's status for us to read.
    cluster.kubectl("patch", "pod", leader, '--patch={"metadata": {"finalizers": ["example.test/keep"]}}')
    cluster.kubectl("delete", "pod", leader, "--wait=false")
    assert until(lambda: cluster.container(leader)["state"].get("terminated"), "its end")["exitCode"] == 0
    until(lambda: cluster.leader() not in ("", leader), "another leader")
    await_approval(cluster, ask(cluster, "example"))
    assert standby in cluster.ready_pods()


def test_it_upgrades_from_the_released_chart_and_outlives_an_invalid_policy(cluster):
    cluster.join()
    cluster.mark_control_plane("")
    cluster.add_pod_network()
    cluster.helm("install", RELEASED_CHART, f"--set=image.tag={__version__}", values=allowing("one"))
    cluster.await_rollout()
    assert_policy_allows_only(cluster, "one")

    cluster.helm("upgrade", CHART, values=allowing("two"))
    old = cluster.await_rollout()
    assert_policy_allows_only(cluster, "two")

    with pytest.raises(HelmError, match="UPGRADE FAILED"):
        cluster.helm("upgrade", CHART, "--wait", "--timeout=15s", values=INVALID)
    (new,) = cluster.pods().keys() - old
    until(lambda: "dnsNames" in str(cluster.pods()[new]["status"]), "the error, as `kubectl describe pod` shows it")
    assert_status_names_the_error(cluster)
    assert cluster.ready_pods() == old

    cluster.kubectl("delete", "pod", *old)
    until(lambda: len(cluster.ready_pods()) == 2, "two pods in their place")
    assert_policy_allows_only(cluster, "two")

    cluster.helm("rollback")
    assert len(cluster.await_rollout()) == 2
    cluster.helm("uninstall")
    until(lambda: not cluster.pods(), "the pods to end")
    assert cluster.kubectl("get", "all,configmaps", "-lapp.kubernetes.io/name=csr-approver", "-oname") == ""


def test_the_bootstrap_values_work_with_no_pod_network_and_outlive_an_invalid_policy(cluster):
    cluster.join()
    cluster.helm("install", CHART, BOOTSTRAP, "--set=dryRun=true")
    until(lambda: "node affinity" in str(cluster.pods()), "the scheduler to refuse a node without the label")
    cluster.mark_control_plane("true")
    assert_logs_fail(cluster, min(cluster.await_rollout()))

    cluster.helm("upgrade", CHART, BOOTSTRAP, values=allowing("one"))
    (pod,) = cluster.await_rollout()
    await_logs(cluster, pod)
    assert cluster.leader() == NODE
    assert "NotReady" in cluster.kubectl("get", "node", NODE)

    await_hold(cluster, request := ask(cluster, "two"))
    cluster.helm("upgrade", CHART, BOOTSTRAP, values=allowing("two"))
    await_approval(cluster, request)

    cluster.helm("upgrade", CHART, BOOTSTRAP, values=INVALID)
    until(lambda: "policy.yaml: serving.dnsNames" in cluster.kubectl("logs", pod), "the error in the log")
    assert_status_names_the_error(cluster)
    assert_policy_allows_only(cluster, "two")
    assert cluster.ready_pods() == {pod}
    assert cluster.container(pod)["restartCount"] == 0


def test_it_discovers_the_cluster_that_runs_it_and_waits_for_the_kubelets_machine(cluster):
    """A self-managed cluster, as `clusterctl move` leaves it."""
    cluster.join()
    cluster.mark_control_plane("")
    cluster.add_pod_network()
    plane, management = cluster.plane, ClusterApi(cluster.api)
    management.install()
    user = plane.certificate_user("kubernetes-admin", "system:masters")
    kubeconfig = plane.kubeconfig(cluster.folder / "blue", user, server=f"https://{ADDRESS}:{plane.port}")
    put_cluster(management, "team-a/blue", kubeconfig.read_text())
    put_secret(cluster.api, "team-b", "unrelated", {})
    rbac.grant_review(cluster.api, "selfnodeserver", "system:nodes")

    cluster.helm("install", CHART, values=CHART / "examples/discover-cluster-api.yaml")
    pods = cluster.await_rollout()
    until(lambda: "NoMachine" in str(cluster.api.items(EVENTS)), "the Event about the kubelet's request")
    assert_logs_fail(cluster, min(pods))

    management.put(machine(NODE, ADDRESS, node_ref=NODE, namespace="team-a"))
    await_logs(cluster, min(pods))
    assert "team-a/blue: 0 pending CSRs" in cluster.shell("csr-approver status --deployed")
    assert {cluster.container(pod)["restartCount"] for pod in pods} == {0}
