"""What `status` says of an installed release. The tests do the controllers' and the scheduler's part."""

import re
import shlex
from contextlib import ExitStack

import pytest
import yaml

from dev import approver
from dev.objects import CONTROL_PLANE, bootstrap, node
from tests.support.helm import RELEASED_CHARTS, Manifest, helm, render
from tests.support.proxy import Proxy
from tests.support.startup import with_constants
from tests.support.status import Report

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/csr-approver"
NO_LEASE = {"leaderElection": {"enabled": False}, "replicaCount": 1}
BINDING = "ValidatingAdmissionPolicyBinding"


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
        create(manifest.policy_map, *manifest.all("Deployment", BINDING), *made)
        api.call(
            "PATCH", f"{DEPLOYMENT}/status", {"status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": ready}}
        )

    return install


@pytest.fixture
def admin(plane):
    return "--kubeconfig", plane.admin_kubeconfig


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
def test_an_older_charts_pod_on_a_worker_is_a_problem(install, admin):
    text = helm("template", "csr-approver", RELEASED_CHARTS["0.2.0"], "--namespace=kube-system", values=NO_LEASE)
    install(Manifest(text), pods=["worker"])
    assert "(p0 on worker), as this older chart allows. Upgrade it" in Report(*admin).said("PodsOffControlPlane")


def test_with_no_control_plane_node_it_names_the_value_and_how_to_let_joins_in(plane, api, install, admin):
    api.put_node(node("worker", "192.0.2.2"))
    install(render(NO_LEASE), ready=0, pods=[None])
    join = api.file(bootstrap("n1"))
    report = Report(*admin)
    assert report.kinds == ["NoPodReady", "NoControlPlaneNode", "JoinsWait"]
    assert "`--set controlPlaneOnly=false`. Whoever controls" in report.said("NoControlPlaneNode")
    assert report.said("JoinsWait").startswith("joins wait until")

    commands = {words[0]: words[1:] for words in map(shlex.split, re.findall("`(.+?)`", report.said("JoinsWait")))}
    assert (approver.run(*commands["csr-approver"], *admin).returncode, api.state(join)) == (0, "Approved")
    plane.kubectl(*commands["kubectl"])
    assert "JoinsWait" not in Report(*admin).kinds


def test_what_is_left_to_us_waits_also_where_no_release_is_found(api, create, admin, tmp_path):
    create(*render({"builtInApprover": "none"}).all(BINDING))
    api.file(bootstrap("n1"))
    report = Report(*admin, env=with_constants(tmp_path, {"commands.snapshot": {"OVERDUE_SECONDS": -5}}))
    assert report.kinds == ["NotApproved", "JoinsWait"]
    assert report.said("JoinsWait").startswith("joins and renewals wait until")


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
