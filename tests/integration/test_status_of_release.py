"""What `status` says of an installed release. The tests do the controllers' and the scheduler's part."""

import shlex
import time
from contextlib import ExitStack

import pytest
import yaml

from csr_approver.text import timestamp
from dev import approver
from dev.api import NODES
from dev.objects import CONTROL_PLANE, bootstrap, node
from tests.support.admission import await_joins_refused
from tests.support.helm import render
from tests.support.proxy import Proxy
from tests.support.startup import with_constants
from tests.support.status import Report

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/csr-approver"
NO_LEASE = {"leaderElection": {"enabled": False}, "replicaCount": 1}
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
PODS = "/api/v1/namespaces/kube-system/pods"


@pytest.fixture
def create(plane, token):
    with ExitStack() as stack:

        def create(*items):
            text = yaml.safe_dump_all(items)
            plane.kubectl("create", "-f-", stdin=text)
            stack.callback(plane.kubectl, "delete", "-f-", "--ignore-not-found", "--force", stdin=text)

        yield create


@pytest.fixture
def install(api, create):
    def install(manifest, ready=1, pods=()):
        """`pods` has each one's Node, or None."""
        metadata = {"namespace": "kube-system", "labels": manifest.template["metadata"]["labels"]}
        spec = {"serviceAccountName": "csr-approver", "containers": [{"name": "c", "image": "none"}]}
        made = (
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata | {"name": f"p{n}"},
                "spec": spec | {"nodeName": on},
            }
            for n, on in enumerate(pods)
        )
        create(manifest.policy_map, *manifest.all("Deployment", POLICY, BINDING), *made)
        api.call(
            "PATCH", f"{DEPLOYMENT}/status", {"status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": ready}}
        )

    return install


@pytest.fixture
def admin(plane):
    return "--kubeconfig", plane.admin_kubeconfig


@pytest.fixture
def overdue(tmp_path):
    """The environment in which every CSR has waited too long."""
    return with_constants(tmp_path, {"commands.snapshot": {"OVERDUE_SECONDS": -5}})


@pytest.fixture
def nodes(api):
    api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE))
    api.put_node(node("worker", "192.0.2.2"))


@pytest.mark.usefixtures("nodes")
def test_a_pod_off_the_control_plane_is_a_problem_until_it_has_ended(api, install, admin):
    install(render(NO_LEASE), pods=["cp", "worker", None])
    report = Report(*admin)
    assert (report.code, report.kinds) == (1, ["PodsOffControlPlane"])
    assert "(p1 on worker), although controlPlaneOnly is on" in report.said("PodsOffControlPlane")
    api.call("PATCH", "/api/v1/namespaces/kube-system/pods/p1/status", {"status": {"phase": "Failed"}})
    assert Report(*admin).problems == []


@pytest.mark.usefixtures("nodes")
def test_without_control_plane_only_pods_may_run_anywhere(install, admin):
    install(render(NO_LEASE | {"controlPlaneOnly": False}), pods=["worker"])
    assert Report(*admin).problems == []


@pytest.mark.usefixtures("nodes")
def test_a_terminating_pod_raises_the_alarm_only_while_its_node_exists(api, install, admin):
    install(render(NO_LEASE), pods=["cp", "worker"])
    assert "deletionTimestamp" in api.call("DELETE", f"{PODS}/p1")["metadata"]
    assert Report(*admin).kinds == ["PodsOffControlPlane"]
    api.call("DELETE", f"{NODES}/worker")
    assert Report(*admin).problems == []


@pytest.mark.usefixtures("nodes")
def test_replicas_on_one_node_are_a_problem_only_while_another_would_take_one(plane, api, install, admin):
    install(render(NO_LEASE), pods=["cp", "cp"])
    api.put_node(node("silent", "192.0.2.3", labels=CONTROL_PLANE, ready="Unknown"))
    api.put_node(node("cordoned", "192.0.2.4", labels=CONTROL_PLANE) | {"spec": {"unschedulable": True}})
    api.put_node(node("cp-2", "192.0.2.5", labels=CONTROL_PLANE))
    plane.kubectl(
        "taint", "node", "cp-2", "node-role.kubernetes.io/control-plane:NoSchedule", "storage=only:NoSchedule"
    )
    assert Report(*admin).problems == []

    plane.kubectl("taint", "node", "cp-2", "storage-")
    report = Report(*admin)
    assert (report.code, report.kinds) == (1, ["ReplicasShareNode"])
    assert "run on the Node cp, and would be lost together, although cp-2 would" in report.said("ReplicasShareNode")
    plane.kubectl(*only_command(report, "kubectl"), "--wait=false")
    assert Report(*admin).problems == []


def only_command(report, program):
    (command,) = report.commands
    assert command.startswith(f"{program} ")
    return shlex.split(command)[1:]


@pytest.mark.usefixtures("nodes")
def test_an_outage_is_one_problem_and_its_one_command_approves_by_the_policy(api, install, admin, overdue):
    install(render({"policy": {"bootstrap": {"nodeNames": ["n1"]}}}), ready=0, pods=["cp"])
    waiting = {"name": "c", "image": "none", "imageID": "", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    api.call("PATCH", f"{PODS}/p0/status", {"status": {"containerStatuses": [waiting]}})
    api.file(bootstrap("n1", name="ours"))
    api.file(bootstrap("n2", name="stranger"))
    report = Report(*admin, env=overdue)
    assert (report.code, report.kinds) == (1, ["NoPodReady"])
    assert "p0 on cp is waiting (ImagePullBackOff)\nJoins wait, because" in report.said("NoPodReady")
    table = approver.run("status", *admin).stdout
    assert ("approve   NotApproved" in table, "AutoApproved" in table) == (True, False)

    approver.run(*only_command(report, "csr-approver"), *admin)
    assert api.states() == {"ours": "Approved", "stranger": "Pending"}


def test_an_outage_has_the_kind_of_its_cause(plane, api, install, admin):
    api.put_node(node("worker", "192.0.2.2"))
    install(render(), ready=0, pods=[None])
    report = Report(*admin)
    assert (report.kinds, len(report.commands)) == (["NoControlPlaneNode"], 1)
    assert "set controlPlaneOnly: false in the chart's values. Whoever controls" in report.said("NoControlPlaneNode")

    api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE) | {"spec": {"unschedulable": True}})
    report = Report(*admin)
    assert (report.kinds, "cordoned (cp)" in report.said("PodsUnschedulable")) == (["PodsUnschedulable"], True)

    api.call("PATCH", DEPLOYMENT, {"spec": {"replicas": 0}})
    report = Report(*admin)
    assert report.kinds == ["NoPodReady"]
    plane.kubectl(*only_command(report, "kubectl"))
    assert api.call("GET", DEPLOYMENT)["spec"]["replicas"] > 0


def assert_status_agrees_with_the_gate(api, admin, is_closed):
    await_joins_refused(api, is_closed)
    message = Report(*admin).said("NoPodReady")
    assert ("Joins wait" in message, "lets the built-in approver grant joins" in message) == (is_closed, not is_closed)


@pytest.mark.usefixtures("nodes")
def test_it_says_that_joins_wait_only_while_a_control_plane_node_keeps_the_gate_closed(api, install, admin):
    install(render(), ready=0, pods=["cp"])
    assert_status_agrees_with_the_gate(api, admin, is_closed=True)
    api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE, ready="Unknown"))
    assert_status_agrees_with_the_gate(api, admin, is_closed=False)


@pytest.mark.usefixtures("nodes")
def test_it_says_that_joins_wait_only_while_a_pod_keeps_the_gate_closed(api, install, admin):
    install(render({"controlPlaneOnly": False}), ready=0, pods=["worker", None])
    assert_status_agrees_with_the_gate(api, admin, is_closed=True)
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(time.time() - 125)}
    api.call("PATCH", f"{PODS}/p0/status", {"status": {"conditions": [unready]}})
    assert_status_agrees_with_the_gate(api, admin, is_closed=False)


def test_with_a_policy_file_only_the_waiting_requests_show_an_outage(api, create, admin, overdue):
    api.put_node(node("cp", "192.0.2.1", labels=CONTROL_PLANE))
    create(*render({"builtInApprover": "none"}).all(BINDING))
    api.file(bootstrap("n1"))
    report = Report(*admin, "--policy", approver.DEFAULT_POLICY, env=overdue)
    assert (report.kinds, report.commands) == (["JoinsWait"], ["csr-approver --once"])
    assert "Joins and renewals wait" in report.said("JoinsWait")
    assert [csr["reason"] for csr in report.clusters["default"]["pending"]] == ["NotApproved"]


def test_a_gate_without_its_release_is_reported_and_the_defaults_approve_nothing(plane, api, create, admin, overdue):
    create(*render({"policy": {"blockedNodes": ["stolen"]}}).all(POLICY, BINDING))
    join = api.file(bootstrap("stolen"))
    report = Report(*admin, env=overdue)
    assert (report.code, report.kinds) == (1, ["ReleaseGone"])
    assert report.clusters["default"]["pending"][0]["message"].endswith("this cluster's policy is unknown")
    refused = approver.run("--once", *admin)
    assert (refused.returncode, "its release is gone" in refused.stderr, api.state(join)) == (2, True, "Pending")

    plane.kubectl(*only_command(report, "kubectl"))
    left = plane.kubectl("get", BINDING, "-ojsonpath={.items[*].metadata.name}")
    assert left == "csr-approver-blocked-nodes csr-approver-built-in-limits"
    assert (approver.run("--once", *admin).returncode, api.state(join)) == (2, "Pending")
    plane.kubectl(*only_command(Report(*admin), "kubectl"))
    assert (approver.run("--once", *admin).returncode, api.state(join)) == (0, "Approved")


def test_the_gate_of_an_approver_that_runs_elsewhere_is_no_problem(api, create, admin):
    create(*render({"rbac": {"only": True}}).all(POLICY, BINDING))
    assert Report(*admin).problems == []
    refused = approver.run("--once", *admin)
    assert (refused.returncode, "its policy is in another cluster" in refused.stderr) == (2, True)


@pytest.mark.usefixtures("nodes")
def test_each_admission_policy_must_exist_and_be_bound_to_deny(plane, install, admin):
    def fault():
        report = Report(*admin)
        assert (report.code, set(report.kinds)) == (1, {"AdmissionPolicyMissing"})
        return report.said("AdmissionPolicyMissing")

    install(render(NO_LEASE | {"policy": {"blockedNodes": ["stolen"]}}))
    gate, blocked = "csr-approver-built-in-approver", "csr-approver-blocked-nodes"
    assert Report(*admin).problems == []
    plane.kubectl("patch", BINDING, gate, "--type=merge", '-p={"spec": {"validationActions": ["Warn"]}}')
    assert f"{gate} lacks Deny" in fault()
    plane.kubectl("delete", BINDING, gate)
    plane.kubectl("delete", POLICY, blocked, "csr-approver-built-in-limits")
    message = fault()
    assert "built-in-limits, so the built-in approver ignores" in message
    assert f"there is no {BINDING} {gate}, so the built-in approver grants" in message
    assert f"there is no {POLICY} {blocked}, so the nodes in blockedNodes" in message
    before_upgrading = approver.run("preflight", *admin)
    assert (before_upgrading.returncode, f"there is no {BINDING} {gate}" in before_upgrading.stdout) == (1, True)


@pytest.mark.parametrize(
    "values",
    [{"builtInApprover": "all"}, {"policy": {"recognizers": ["node-serving"]}}, {"dryRun": True}],
    ids=str,
)
def test_a_release_that_has_no_gate_is_not_asked_for_one(install, admin, values):
    install(render(NO_LEASE | values))
    assert Report(*admin).problems == []


def test_it_connects_to_no_server_that_a_tenants_release_names(plane, create, admin, token, tmp_path):
    fleet = render({"fleet": {"enabled": True, "secrets": [{"name": "theirs"}]}, "dryRun": True}, "fleet", "default")
    with Proxy(plane) as theirs:
        files = {"a.kubeconfig": plane.kubeconfig(tmp_path / "theirs", {"token": token}, server=theirs.url).read_text()}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs", "namespace": "default"}}
        create(fleet.policy_map, fleet.one("Deployment"), secret | {"stringData": files})
        assert Report(*admin).code == 0
        assert approver.run("status", "--deployed", *admin).returncode == 2
        assert not theirs.seen
        assert list(Report(*admin, "--deployed", "-n", "default").clusters) == ["a"]
        assert theirs.seen
