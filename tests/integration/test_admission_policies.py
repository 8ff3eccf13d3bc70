"""The chart's admission policies, with the real API server and the real built-in approver."""

import pytest

from csr_approver import __version__
from dev import approver, objects, rbac
from dev.api import CSRS, NODES, RefusedError
from dev.processes import wait_for
from dev.release import write_manifests
from tests.support.helm import CHART, RELEASED_CHARTS, as_pod
from tests.support.release import Release

OWN_ACCOUNT = "system:serviceaccount:kube-system:certificate-controller"
SHARED_USER = "system:kube-controller-manager"
ISSUED = "Approved,Issued"


@pytest.fixture
def release(plane, tmp_path, launch):
    with Release(plane, tmp_path, launch) as release:
        yield release


def built_in_approver(plane, folder, identity=OWN_ACCOUNT):
    """With the signer. Its flags and its certificate are kubeadm's."""
    kubeconfig = plane.kubeconfig(folder / "controller-manager.kubeconfig", plane.certificate_user(SHARED_USER))
    if identity == SHARED_USER:
        rbac.bind(plane.api, "controller-manager", "system:controller:certificate-controller", SHARED_USER, "User")
    flags = (f"--kubeconfig={kubeconfig}", f"--use-service-account-credentials={identity == OWN_ACCOUNT}")
    return plane.controller_manager("csrapproving,csrsigning", *flags)


def refusal(api, method, path, body, user):
    """Of a dry run; empty if there is none. The user has every right, so only admission can refuse it."""
    try:
        api.raw(method, f"{path}?dryRun=All", body, {"username": user, "groups": ["system:masters"]})
    except RefusedError as error:
        return str(error)
    return ""


def await_refusal(api, csr, refused):
    """The API server applies an admission policy a moment after it is stored."""
    name = api.file(csr)
    condition = {"type": "Approved", "status": "True"}
    patch = ("PATCH", f"{CSRS}/{name}/approval", {"status": {"conditions": [condition]}}, OWN_ACCOUNT)
    wait_for(lambda: ("left to csr-approver" in refusal(api, *patch)) == refused, "the admission policy")
    api.call("DELETE", f"{CSRS}/{name}")


def await_joins_refused(api, refused=True):
    await_refusal(api, objects.bootstrap("probe"), refused)


def await_issued(manager, api, name):
    manager.wait_for(lambda: api.state(name) == ISSUED, f"a certificate for {name}", timeout=90)


def await_refused(manager, api, name):
    def tried():
        return any(name in line and "left to csr-approver" in line for line in manager.output.splitlines())

    manager.wait_for(tried, f"the built-in approver to be refused {name}", timeout=90)
    assert api.state(name) == "Pending"


@pytest.mark.parametrize("identity", [OWN_ACCOUNT, SHARED_USER])
def test_the_built_in_approver_renews_and_cannot_approve_a_join(release, plane, api, tmp_path, identity):
    release.install()
    await_joins_refused(api)
    # With a node's user name, and a token's right to ask for any name.
    as_neighbour = {"username": "system:node:worker-1"}
    with built_in_approver(plane, tmp_path, identity) as manager:
        await_issued(manager, api, api.file(objects.renewal("worker-1")))
        await_refused(manager, api, api.file(objects.bootstrap("worker-2")))
        await_refused(manager, api, api.file(objects.bootstrap("worker-2", **as_neighbour)))


def test_with_the_pods_down_a_run_by_hand_lets_a_node_join_and_so_does_uninstalling(release, plane, api, tmp_path):
    api.put_node(objects.node("control-plane", "10.0.0.1"))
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
def test_an_upgrade_that_reuses_a_released_charts_values_gets_the_new_defaults(release, api, version):
    release.helm("install", RELEASED_CHARTS[version], values={"policy": {"deny": "never"}})
    await_joins_refused(api, refused=False)
    release.helm("upgrade", CHART, "--reuse-values")
    await_joins_refused(api)
    pod = release.deployment["spec"]["template"]["spec"]
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term == {"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]}
    assert {"key": "CriticalAddonsOnly", "operator": "Exists"} in pod["tolerations"]
    assert release.deployment["spec"]["revisionHistoryLimit"] == 10


def test_the_talos_manifest_lets_the_first_node_join_and_the_plain_one_then_takes_over(plane, api, tmp_path, launch):
    write_manifests(CHART, "", tmp_path)
    talos, plain = (f"-f={tmp_path}/csr-approver-{__version__}{suffix}.yaml" for suffix in ("-talos", ""))
    try:
        plane.kubectl("apply", talos)
        await_joins_refused(api, refused=False)
        with built_in_approver(plane, tmp_path) as manager:
            await_issued(manager, api, api.file(objects.bootstrap("control-plane")))

            plane.kubectl("apply", plain)
            await_joins_refused(api)
            await_refused(manager, api, join := api.file(objects.bootstrap("worker-1")))
            deployment = api.call("GET", "/apis/apps/v1/namespaces/kube-system/deployments/csr-approver")
            arguments, options = as_pod(plane, deployment, tmp_path / "pod")
            pod = launch(*arguments, **options).ready()
            await_issued(manager, api, join)
            pod.kill()
    finally:
        plane.kubectl("delete", "--wait=false", "--ignore-not-found", plain)
    await_joins_refused(api, refused=False)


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
