"""Which policy applies, on what `helm template` prints. The tests do the Deployment controller's part."""

from contextlib import ExitStack

import pytest
import yaml

from dev import approver, rbac
from dev.api import LEASE, LEASES
from dev.objects import bootstrap, node
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.helm import CHART, RELEASED_CHARTS, Manifest, helm, render
from tests.support.startup import with_constants
from tests.support.status import Report

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/csr-approver"
CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/csr-approver"
READY = {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}
ADMISSION = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
NO_POLICY = {"CSR_APPROVER_POLICY": ""}
STRICT = {"bootstrap": {"nodeNames": ["worker-[0-9]+"]}}


@pytest.fixture
def install(plane, api, token):
    """Without the chart's roles; the account and its rights are those of the `token` fixture."""
    with ExitStack() as stack:

        def install(values, name="csr-approver"):
            manifest = render(values, release=name)
            text = yaml.safe_dump_all([manifest.policy_map, *manifest.all("Deployment", *ADMISSION)])
            plane.kubectl("create", "-f-", stdin=text)
            stack.callback(plane.kubectl, "delete", "--ignore-not-found", "-f-", stdin=text)
            api.call("PATCH", f"{DEPLOYMENT.replace('csr-approver', name)}/status", {"status": READY})

        yield install


@pytest.fixture
def admin(plane):
    return "--kubeconfig", plane.admin_kubeconfig


def test_pods_that_are_missing_or_on_another_policy_are_problems(api, install, admin):
    install({"leaderElection": {"enabled": False}, "replicaCount": 1})
    assert Report("--deployed", *admin).problems == []
    api.call("PATCH", f"{DEPLOYMENT}/status", {"status": READY | {"updatedReplicas": 1}})
    api.call("PATCH", CONFIG_MAP, {"data": {"policy.yaml": "deny: never"}})
    assert Report("--deployed", *admin).kinds == ["RolloutUnfinished", "PolicyNotInUse"]
    api.call("PATCH", f"{DEPLOYMENT}/status", {"status": READY | {"readyReplicas": 0}})
    assert "no pod of Deployment kube-system/csr-approver is ready" in Report("--deployed", *admin).said("NoPodReady")
    api.call("DELETE", DEPLOYMENT)
    assert Report("--deployed", *admin).kinds == ["NoPodReady"]


def test_the_lease_must_be_seen_to_change_whatever_time_it_shows(api, install, admin, start):
    install({})
    spec = {"holderIdentity": "dead-pod", "renewTime": "2999-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}
    api.call("POST", LEASES, {"metadata": {"name": "csr-approver"}, "spec": spec})
    report = Report("--deployed", *admin)
    assert (report.code, report.kinds) == (1, ["NoLeader"])
    assert "dead-pod has not renewed the Lease kube-system/csr-approver" in report.said("NoLeader")
    assert report.commands == ["csr-approver --once -n kube-system"]
    api.call("DELETE", LEASE)
    start("--leader-elect")
    assert Report("--deployed", *admin).problems == []


def test_an_invalid_policy_is_reported_beside_what_is_pending_and_approves_nothing(api, install, admin):
    install({"dryRun": True, "policy": {"serving": {"dnsNames": ["("]}}})
    api.file(bootstrap("n1", name="join"))
    report = Report("--deployed", *admin)
    assert (report.code, report.kinds) == (1, ["InvalidPolicy"])
    assert "dnsNames" in report.said("InvalidPolicy")
    assert [csr["name"] for csr in report.clusters["default"]["pending"]] == ["join"]
    assert (approver.run("--once", "--deployed", *admin).returncode, api.state("join")) == (2, "Pending")
    api.call("PATCH", f"{DEPLOYMENT}/status", {"status": READY | {"readyReplicas": 0}})
    report = Report(*admin)
    assert (report.kinds, report.commands) == (["InvalidPolicy"], ["helm rollback csr-approver -n kube-system"])


def test_preflight_and_suggest_policy_start_from_the_installed_policy(api, install, admin):
    install({"policy": {"deny": "never", "serving": {"ipRanges": ["198.51.100.0/24"]}}})
    api.put_node(node("n1", "n1", "192.0.2.21"))
    held = approver.run("preflight", *admin)
    assert (held.returncode, "IPNotAllowed: 1 Node (n1)" in held.stdout) == (1, True)
    suggested = yaml.safe_load(approver.run("suggest-policy", *admin).stdout)
    assert (suggested["deny"], suggested["serving"]["ipRanges"]) == ("never", ["192.0.2.0/24"])


def test_the_controller_uses_and_follows_the_installed_policy(api, install, admin, launch):
    install({"policy": STRICT})
    api.file(bootstrap("worker-1", name="worker"))
    api.file(bootstrap("stranger", name="stranger"))
    assert approver.run("--once", "--deployed", *admin).returncode == 1
    assert api.states() == {"worker": "Approved", "stranger": "Pending"}
    controller = launch(*admin, env=NO_POLICY).ready()
    controller.await_decision("stranger", "hold")
    api.call("PATCH", CONFIG_MAP, {"data": {"policy.yaml": "bootstrap: {nodeNames: [stranger]}"}})
    controller.await_decision("stranger", "approve")
    api.call("DELETE", CONFIG_MAP)
    controller.await_message("cannot follow the installed policy")
    controller.await_decision(api.file(bootstrap("worker-2")), "hold", "NodeNameNotAllowed")


@pytest.fixture
def create(plane, api):
    with ExitStack() as stack:

        def create(*items):
            text = yaml.safe_dump_all(items)
            plane.kubectl("create", "-f-", stdin=text)
            stack.callback(plane.kubectl, "delete", "--wait=false", "--ignore-not-found", "-f-", stdin=text)

        yield create


def policy_source(*flags):
    return Report(*flags).clusters["default"]["policy"]["source"]


def test_a_tenants_config_map_is_never_believed(api, install, create, admin):
    fleet = {"fleet": {"enabled": True, "secrets": [{"name": "theirs"}]}}
    create(render({"policy": {"deny": "never"}}, namespace="default").policy_map)
    create(render(fleet, "fleet", "default").policy_map, render(fleet, "fleet", "default").one("Deployment"))
    assert policy_source(*admin) == "the built-in defaults"
    insisting = approver.run("status", "--deployed", *admin)
    assert (insisting.returncode, "found no release in kube-system" in insisting.stderr) == (2, True)

    install({"policy": STRICT, "leaderElection": {"enabled": False}, "replicaCount": 1})
    api.file(bootstrap("stranger", name="join"))
    assert "ConfigMap kube-system/csr-approver" in approver.run("explain", "join", *admin).stdout
    assert (approver.run("--once", *admin).returncode, api.state("join")) == (1, "Pending")
    assert (approver.run("--once", "-ndefault", *admin).returncode, api.state("join")) == (0, "Approved")


@pytest.mark.parametrize("chart", [CHART, RELEASED_CHARTS["0.3.0"]], ids=lambda chart: chart.name)
def test_a_release_is_found_where_its_cluster_role_binding_points(api, create, admin, chart):
    values = {"policy": STRICT, "dryRun": True}
    manifest = Manifest(helm("template", "trial", chart, "--namespace=default", values=values))
    create(*manifest.all("ConfigMap", "Deployment", "ClusterRoleBinding"))
    report = Report(*admin)
    assert report.clusters["default"]["policy"]["source"] == "ConfigMap default/trial-csr-approver"
    assert "PolicyNotInUse" not in report.kinds


def test_a_release_with_no_cluster_role_binding_is_found_by_its_admission_policies(create, admin):
    create(
        *render({"leaderElection": {"enabled": False}, "replicaCount": 1}, "own", "default").all(
            "ConfigMap", *ADMISSION
        )
    )
    assert policy_source(*admin) == "ConfigMap default/own-csr-approver"


def test_policy_overrules_the_release_and_who_may_not_look_is_told_so(api, install, admin, proxy, policy_file):
    install({"policy": STRICT})
    assert policy_source("--kubeconfig", proxy.kubeconfig).endswith("we may not look for an installed release")
    assert proxy.requests("list", "configmaps") == []
    api.file(bootstrap("stranger", name="join"))
    values = policy_file({"replicaCount": 1, "policy": {"bootstrap": {"nodeNames": ["stranger"]}}})
    assert (approver.run("--once", "--policy", values, *admin).returncode, api.state("join")) == (0, "Approved")


def test_who_may_not_look_for_the_release_approves_nothing_by_the_defaults(api, install, kubeconfig):
    install({"policy": {"blockedNodes": ["stolen"]}})
    api.file(bootstrap("stolen", name="join"))
    for command in (["--once"], ["approve", "join", "--reason=why", "--yes"]):
        result = approver.run(*command, "--kubeconfig", kubeconfig)
        assert (result.returncode, "we may not look for an installed release" in result.stderr) == (2, True)
        assert "Pass --policy FILE" in result.stderr
    controller = approver.run("--kubeconfig", kubeconfig, "--metrics-bind-address=0")
    assert (controller.returncode, "Pass --policy FILE" in controller.stderr) == (2, True)
    assert "1 would be approved" in approver.run("--once", "--dry-run", "--kubeconfig", kubeconfig).stdout
    assert api.state("join") == "Pending"


def test_a_real_release_takes_over_from_a_dry_run(install, admin, launch, tmp_path):
    install({"policy": {"deny": "never"}, "dryRun": True}, name="csr-approver-trial")
    controller = launch(
        *admin, env=NO_POLICY | with_constants(tmp_path, {"fleet.releases": {"_READ_EVERY_SECONDS": 0.2}})
    ).ready()
    install({"policy": STRICT})
    wait_for(lambda: controller.audited("policy")[-1]["document"] == STRICT, "the real release's policy")


def test_a_controller_that_cannot_tell_whether_there_is_a_release_approves_nothing(api, proxy, launch):
    rbac.bind(api, "may-look", "cluster-admin", "system:serviceaccount:kube-system:csr-approver", "User")
    fault = proxy.inject(faults.status(503), "create", "selfsubjectaccessreviews")
    api.file(bootstrap("n1", name="join"))
    controller = launch("--kubeconfig", proxy.kubeconfig, env=NO_POLICY)
    controller.await_message("cannot follow the installed policy")
    wait_for(lambda: fault.hits > 1, "another try")
    assert (api.state("join"), controller.get("/readyz")[0]) == ("Pending", 503)
    proxy.heal()
    controller.await_decision("join", "approve")


def test_a_refusal_does_not_say_that_the_chart_grants_the_right(kubeconfig, admin):
    refused = approver.run("explain", "any", *admin, "--as=nobody").stderr
    assert ("missing permission: get" in refused, "chart grants" in refused) == (True, False)
    result = approver.run("status", "--deployed", "--kubeconfig", kubeconfig)
    assert (result.returncode, "chart grants" in result.stderr) == (2, False)
    assert 'cannot list resource "configmaps"' in result.stderr
    assert "or pass --policy FILE" in result.stderr


def test_a_fleets_releases_bring_their_clusters_and_policies(plane, api, install, admin, kubeconfig, tmp_path):
    """One API server is the hosting cluster and each hosted one."""
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(tmp_path / "ran")]}
    files = {
        "blue.kubeconfig": kubeconfig.read_text(),
        "green.kubeconfig": kubeconfig.read_text(),
        "green.policy.yaml": "{}",
    }
    other_files = {"red": plane.kubeconfig(tmp_path / "red", {"exec": plugin}).read_text()}
    shared = {"dryRun": True, "policy": STRICT}
    install(shared | {"fleet": {"enabled": True, "secrets": [{"name": "clusters"}]}})
    assert Report("--deployed", *admin).kinds == ["NoClusters"]

    secrets = "/api/v1/namespaces/kube-system/secrets"
    api.call("POST", secrets, {"metadata": {"name": "clusters"}, "stringData": files})
    api.call("POST", secrets, {"metadata": {"name": "red"}, "stringData": other_files})
    try:
        red = {"name": "red", "items": [{"key": "red", "path": "red.kubeconfig"}]}
        install(shared | {"fleet": {"enabled": True, "trustKubeconfigs": True, "secrets": [red]}}, "csr-approver-2")
        api.call("PATCH", f"{DEPLOYMENT}/status", {"status": READY | {"readyReplicas": 0}})
        api.file(bootstrap("stranger", name="stranger"))
        report = Report("--deployed", *admin)
        verdicts = {name: [csr["verdict"] for csr in found["pending"]] for name, found in report.clusters.items()}
        assert verdicts == {"blue": ["hold"], "green": ["approve"], "red": []}
        assert report.kinds == ["NoPodReady", "ClusterUnavailable"]
        assert "`csr-approver --once --deployed -n kube-system`" in report.said("NoPodReady")
        assert "--trust-kubeconfigs" in report.said("ClusterUnavailable")
        assert not (tmp_path / "ran").exists()
        assert list(Report("--deployed", *admin, "--cluster", "blue").clusters) == ["blue"]
    finally:
        api.call("DELETE", f"{secrets}/clusters")
        api.call("DELETE", f"{secrets}/red")
