"""The chart's admission policies, with the real API server and the real built-in approver."""

import pytest

from csr_approver import __version__
from csr_approver.core.policy import Policy
from dev import approver, objects
from dev.api import CSRS, NODES, RefusedError
from dev.processes import wait_for
from dev.release import write_manifest
from tests.support.admission import (
    OWN_ACCOUNT,
    SHARED_USER,
    approval_refusal,
    await_issued,
    await_joins_refused,
    await_refusal,
    await_refused,
    built_in_approver,
    refusal,
)
from tests.support.helm import CHART, RELEASED_CHARTS, HelmError, as_pod, render
from tests.support.release import Release

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture
def release(plane, tmp_path, launch):
    with Release(plane, tmp_path, launch) as release:
        yield release


@pytest.fixture
def control_plane_node(api):
    """It closes the gate."""
    api.put_node(objects.node("control-plane", "10.0.0.1", labels=objects.CONTROL_PLANE))


@pytest.mark.parametrize("identity", [OWN_ACCOUNT, SHARED_USER])
@pytest.mark.usefixtures("control_plane_node")
def test_the_built_in_approver_renews_and_cannot_approve_a_join(release, plane, api, tmp_path, identity):
    release.install()
    await_joins_refused(api)
    # With a node's user name, and a token's right to ask for any name.
    as_neighbour = {"username": "system:node:worker-1"}
    with built_in_approver(plane, tmp_path, identity) as manager:
        await_issued(manager, api, api.file(objects.renewal("worker-1")))
        await_refused(manager, api, api.file(objects.bootstrap("worker-2")))
        await_refused(manager, api, api.file(objects.bootstrap("worker-2", **as_neighbour)))


@pytest.mark.usefixtures("control_plane_node")
def test_with_the_pods_down_a_run_by_hand_lets_a_node_join_and_so_does_uninstalling(release, plane, api, tmp_path):
    release.install()
    await_joins_refused(api)
    with built_in_approver(plane, tmp_path) as manager:
        await_refused(manager, api, join := api.file(objects.bootstrap("worker-1")))
        await_refused(manager, api, impostor := api.file(objects.bootstrap("control-plane")))
        assert "1 approved" in approver.run("--once", "--kubeconfig", plane.admin_kubeconfig).stdout
        await_issued(manager, api, join)
        assert api.state(impostor) == "Pending"
        api.call("DELETE", CSRS)

        await_refused(manager, api, waiting := api.file(objects.bootstrap("worker-2")))
        release.helm("uninstall")
        assert release.remains() == []
        await_issued(manager, api, waiting)

        release.install()
        await_joins_refused(api)
        await_refused(manager, api, waiting := api.file(objects.bootstrap("worker-3")))

        plane.kubectl("delete", "validatingadmissionpolicybinding", f"{release.name}-built-in-approver")
        await_issued(manager, api, waiting)
        release.helm("upgrade", CHART)
        await_joins_refused(api)


@pytest.mark.usefixtures("control_plane_node")
def test_none_leaves_renewals_to_us_too_and_all_leaves_nothing(release, plane, api, tmp_path):
    release.install({"builtInApprover": "none"})
    await_refusal(api, objects.renewal("probe"), refused=True)
    with built_in_approver(plane, tmp_path) as manager:
        await_refused(manager, api, renewal := api.file(objects.renewal("worker-1")))
        await_refused(manager, api, join := api.file(objects.bootstrap("worker-2")))
        pod = release.start()
        await_issued(manager, api, renewal)
        await_issued(manager, api, join)
        pod.kill()

        release.helm("upgrade", CHART, values={"builtInApprover": "all"})
        await_issued(manager, api, api.file(objects.bootstrap("worker-3")))


@pytest.mark.parametrize("version", RELEASED_CHARTS)
@pytest.mark.usefixtures("control_plane_node")
def test_an_upgrade_that_reuses_a_released_charts_values_gets_the_new_defaults(release, api, version):
    release.helm("install", RELEASED_CHARTS[version], values={"policy": {"deny": "never"}})
    await_joins_refused(api, refused=version == "0.3.0")
    release.helm("upgrade", CHART, "--reuse-values")
    await_joins_refused(api)
    api.call("DELETE", NODES)
    await_joins_refused(api, refused=False)
    pod = release.deployment["spec"]["template"]["spec"]
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term == {"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]}
    assert {"key": "CriticalAddonsOnly", "operator": "Exists"} in pod["tolerations"]
    assert [toleration["tolerationSeconds"] for toleration in pod["tolerations"][-2:]] == [30, 30]
    assert pod["topologySpreadConstraints"][0]["matchLabelKeys"] == ["pod-template-hash"]
    assert not [volume for volume in pod["volumes"] if "emptyDir" in volume]
    assert release.deployment["spec"]["revisionHistoryLimit"] == 10


def test_an_install_whose_pods_do_not_start_leaves_no_gate_behind(release):
    with pytest.raises(HelmError, match="has been uninstalled"):
        release.install({}, "--rollback-on-failure", "--timeout=5s")
    assert release.remains() == []


def test_the_plain_manifest_lets_the_first_node_join_and_then_takes_over(plane, api, tmp_path, launch):
    write_manifest(CHART, "", tmp_path)
    manifest = f"-f={tmp_path}/csr-approver-{__version__}.yaml"
    first_node = objects.node("control-plane", labels=objects.CONTROL_PLANE)
    try:
        plane.kubectl("apply", manifest)
        api.put_node(first_node)  # Only a refusal shows that the API server has read the policy.
        await_joins_refused(api)
        api.call("DELETE", NODES)
        with built_in_approver(plane, tmp_path) as manager:
            await_issued(manager, api, api.file(objects.bootstrap("control-plane")))

            api.put_node(first_node)
            await_joins_refused(api)
            await_refused(manager, api, join := api.file(objects.bootstrap("worker-1")))
            deployment = api.call("GET", "/apis/apps/v1/namespaces/kube-system/deployments/csr-approver")
            arguments, options = as_pod(plane, deployment, tmp_path / "pod")
            pod = launch(*arguments, **options).ready()
            await_issued(manager, api, join)
            pod.kill()
    finally:
        plane.kubectl("delete", "--wait=false", "--ignore-not-found", manifest)
    await_joins_refused(api, refused=False)


@pytest.mark.parametrize("built_in", ["renewals", "none", "all"])
def test_the_built_in_approver_never_renews_a_blocked_node_or_grants_too_long(release, api, built_in):
    """There is no Node, so the gate is open."""
    blocked = f"blocked-{built_in}"  # The last test's admission policies still apply for a moment.
    pending = api.file(objects.renewal(blocked))
    release.install({"builtInApprover": built_in, "policy": {"blockedNodes": [blocked], "maxExpirationSeconds": 3600}})
    wait_for(lambda: "blockedNodes" in approval_refusal(api, pending), "the admission policy")
    assert "blockedNodes" in approval_refusal(api, pending, SHARED_USER)
    assert approval_refusal(api, pending, "an-administrator") == ""
    for request in (objects.renewal, objects.bootstrap):
        assert approval_refusal(api, api.file(request("worker-10"))) == ""
        assert approval_refusal(api, api.file(request("worker-10", expirationSeconds=3600))) == ""
        assert "maxExpirationSeconds" in approval_refusal(api, api.file(request("worker-10", expirationSeconds=3601)))


def test_the_limit_on_lifetimes_has_the_policys_own_default(release, api):
    most = Policy().max_expiration_seconds
    release.install()
    await_refusal(api, objects.renewal("worker-1", expirationSeconds=most + 1), True, f"which is {most}")
    assert approval_refusal(api, api.file(objects.renewal("worker-1", expirationSeconds=most))) == ""


def test_only_a_joining_kubelet_is_told_who_approves_it(release, api):
    def warning(csr):
        body = {"metadata": {"generateName": "csr-"}, "spec": csr["spec"]}
        return api.raw("POST", CSRS, body, acting_as=csr["spec"]).headers.get("Warning", "")

    release.install()
    wait_for(lambda: release.name in warning(objects.bootstrap("worker-1")), "the admission policy")
    notice = warning(objects.bootstrap("worker-1"))
    assert "approved by csr-approver" in notice
    assert f"`csr-approver status -n {release.name}`" in notice
    assert warning(objects.renewal("worker-1")) == ""
    assert warning(objects.serving("worker-1", "10.0.0.1")) == ""


@pytest.mark.parametrize("values", [{}, {"controlPlaneOnly": False}, {"rbac": {"only": True}}], ids=str)
def test_the_api_server_adds_nothing_to_the_admission_policies_that_gitops_would_show_as_drift(api, values):
    manifest = render(values | {"builtInApprover": "none", "policy": {"blockedNodes": ["worker-1"]}})
    for kind, resource in (("Policy", "policies"), ("PolicyBinding", "policybindings")):
        rendered = manifest.all(f"ValidatingAdmission{kind}")
        assert len(rendered) == 4
        for item in rendered:
            assert (
                api.call("POST", f"{ADMISSION}/validatingadmission{resource}?dryRun=All", item)["spec"] == item["spec"]
            )


def writes_of(node, namespace):
    """What a kubelet writes."""
    here, named = f"/api/v1/namespaces/{namespace}", {"metadata": {"name": node}}
    event = {"metadata": {"name": node}, "involvedObject": {"kind": "Pod", "namespace": namespace, "name": node}}
    return {
        "register": ("POST", NODES, objects.node(node)),
        "label": ("PATCH", f"{NODES}/{node}", {"metadata": {"labels": {"a": "b"}}}),
        "status": ("PATCH", f"{NODES}/{node}/status", {"status": {"addresses": []}}),
        "lease": ("POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", named),
        "csr": ("POST", CSRS, named | {"spec": objects.renewal(node)["spec"]}),
        "event": ("POST", f"{here}/events", event),
        "token": ("POST", f"{here}/serviceaccounts/{namespace}/token", {"spec": {}}),
        "pod status": ("PATCH", f"{here}/pods/{node}/status", {"status": {"message": "running"}}),
        "evict": ("POST", f"{here}/pods/{node}/eviction", named | {"apiVersion": "policy/v1", "kind": "Eviction"}),
        "delete": ("DELETE", f"{here}/pods/{node}", None),
    }


def test_a_blocked_node_can_write_nothing_and_its_neighbour_can(release, api, request):
    def refused(node):
        user, writes = f"system:node:{node}", writes_of(node, release.name)
        return {name for name, write in writes.items() if "blockedNodes" in refusal(api, *write, user)}

    release.install({"policy": {"blockedNodes": ["other", "worker-1"]}})
    pods = f"/api/v1/namespaces/{release.name}/pods"
    request.addfinalizer(lambda: api.call("DELETE", f"{pods}?gracePeriodSeconds=0"))
    for node in ("worker-1", "worker-10"):
        api.put_node(objects.node(node, "10.0.0.1"))
        spec = {"nodeName": node, "serviceAccountName": release.name, "containers": [{"name": "a", "image": "a"}]}
        api.call("POST", pods, {"metadata": {"name": node}, "spec": spec})
    wait_for(lambda: refused("worker-1"), "the admission policy")
    assert refused("worker-1") == writes_of("worker-1", release.name).keys()
    assert refused("worker-10") == set()

    # With only a node's own rights, and once an administrator has deleted its Node.
    api.call("DELETE", f"{NODES}/worker-1")
    kubelet = objects.renewal("worker-1")["spec"]
    with pytest.raises(RefusedError, match="blockedNodes"):
        api.call("POST", NODES, objects.node("worker-1"), acting_as=kubelet)

    release.helm("upgrade", CHART, "--reset-values")
    wait_for(lambda: not refused("worker-1"), "the admission policy to go")
    api.call("POST", NODES, objects.node("worker-1"), acting_as=kubelet)
