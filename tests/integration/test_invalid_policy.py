"""An upgrade to an invalid policy, with real Helm and the real Deployment controller. The tests run the pods."""

import pytest

from dev import approver
from dev.discovery import put_secret
from dev.objects import bootstrap
from dev.processes import wait_for
from tests.support.helm import CHART
from tests.support.release import Release
from tests.support.status import Report

INVALID = {"serving": {"dnsNames": ["("]}}


def only(node, kib=0):
    inventory = {f"node-{n:05}.rack.example.test": [f"10.0.{n // 256}.{n % 256}"] for n in range(kib * 1024 // 52)}
    return {"bootstrap": {"nodeNames": [node]}, "serving": {"inventory": inventory}}


@pytest.fixture(scope="module", autouse=True)
def _deployment_controller(shared_plane):
    controller = shared_plane.controller_manager("deployment")
    yield
    controller.kill()


class Rollouts(Release):
    def replica_sets(self):
        return self.plane.api.call("GET", f"/apis/apps/v1/namespaces/{self.name}/replicasets")["items"]

    def upgrade(self, values):
        """Returns the new ReplicaSet."""
        known = {item["metadata"]["name"] for item in self.replica_sets()}
        self.helm("upgrade", CHART, "--install", values=values)
        return wait_for(
            lambda: next((item for item in self.replica_sets() if item["metadata"]["name"] not in known), None),
            "a ReplicaSet",
        )

    def versions(self):
        return self.plane.kubectl(
            "get", "cm", "-n", self.name, "-lapp.kubernetes.io/component=policy-version", "-oname"
        ).split()


@pytest.fixture
def release(plane, api, tmp_path, launch):
    with Rollouts(plane, tmp_path, launch) as release:
        yield release
    api.call("DELETE", f"/apis/apps/v1/namespaces/{release.name}/replicasets")


def on_the_hosts_network(plane):
    return {"hostNetwork": True, "replicaCount": 1, "apiServer": {"host": "$(NODE_IP)", "port": plane.port}}


def assert_is_up_unready_and_reports_it(pod):
    pod.await_message("not a valid RE2 pattern")
    assert (pod.metric("config_invalid"), pod.get("/healthz")[0], pod.get("/readyz")[0]) == (1, 200, 503)


def test_the_new_pod_reports_it_and_the_commands_judge_by_the_ready_pods_policy(release, plane, api):
    running = release.upgrade({"policy": only("worker-1")})
    path = f"/apis/apps/v1/namespaces/{release.name}/replicasets/{running['metadata']['name']}/status"
    api.call("PATCH", path, {"status": {"replicas": 2, "readyReplicas": 2, "availableReplicas": 2}})
    release.upgrade({"policy": only("worker-2")})  # Its pods never become ready.
    release.upgrade({"policy": INVALID, "leaderElection": {"enabled": False}, "replicaCount": 1})
    for name in ("worker-1", "worker-2"):
        api.file(bootstrap(name, name=name))
    assert_is_up_unready_and_reports_it(release.launch())

    admin = "--kubeconfig", plane.admin_kubeconfig
    report = Report(*admin)
    found = report.clusters["default"]
    assert {csr["name"]: csr["verdict"] for csr in found["pending"]} == {"worker-1": "approve", "worker-2": "hold"}
    assert found["policy"]["source"].endswith(running["metadata"]["name"])
    assert "dnsNames" in report.said("InvalidPolicy")
    assert approver.run("--once", *admin).returncode == 1
    assert api.states() == {"worker-1": "Approved", "worker-2": "Pending"}


@pytest.mark.parametrize("kib", [0, 250])
def test_on_the_hosts_network_the_new_pod_approves_by_the_last_valid_one(release, plane, api, kib):
    values = on_the_hosts_network(plane)
    for policy in (only("worker-2"), only("worker-1", kib), INVALID, INVALID | {"deny": "never"}):
        release.upgrade(values | {"policy": policy})
    release.await_right("list", "replicasets", group="apps", namespace=release.name)
    pod = release.launch()
    pod.await_decision(api.file(bootstrap("worker-1")), "approve", timeout=90)
    pod.await_decision(api.file(bootstrap("worker-2")), "hold", "NodeNameNotAllowed")
    assert_is_up_unready_and_reports_it(pod)


def test_so_does_a_fleets_pod_for_a_named_policy(release, plane, api, kubeconfig):
    chosen = {"labels": {"serve": "true"}, "annotations": {"csr-approver/policy": "strict"}}
    put_secret(api, release.name, "blue", {"kubeconfig": kubeconfig.read_text()}, **chosen)
    fleet = {"enabled": True, "discover": {"mode": "secrets", "selector": "serve", "namespaces": [release.name]}}
    for policy in (only("worker-1"), INVALID):
        release.upgrade(on_the_hosts_network(plane) | {"fleet": fleet | {"policies": {"strict": policy}}})
    release.await_right("list", "replicasets", group="apps", namespace=release.name)
    pod = release.launch()
    pod.await_decision(api.file(bootstrap("worker-1")), "approve", timeout=90)
    pod.await_decision(api.file(bootstrap("worker-2")), "hold", "NodeNameNotAllowed")
    assert_is_up_unready_and_reports_it(pod)


def test_a_large_policy_stays_until_no_pod_needs_it(release, api):
    """With no replicas, each rollout is over at once."""
    seen = []
    for policy in (only("a", 210), only("b", 210), only("c"), only("d")):
        release.upgrade({"policy": policy, "replicaCount": 0})
        seen.append(set(release.versions()))
    (first,), (second,) = seen[0], seen[2]
    assert seen == [{first}, {first, second}, {second}, set()]
    release.helm("rollback", "1")
    assert release.versions() == [first]
    release.helm("uninstall")
    assert release.versions() == []
