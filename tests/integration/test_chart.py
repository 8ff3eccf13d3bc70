"""Real `helm install`, and then the program as the installed Deployment would run it. No pod runs here."""

import json
import shlex
from contextlib import suppress

import pytest

from dev import approver, cluster_api, objects, rbac
from dev.api import CSRS, RBAC, Api, RefusedError
from dev.cluster_api import GROUP, ClusterApi, machine
from dev.discovery import put_cluster, put_secret
from dev.processes import wait_for
from tests.chart.test_pods import USUAL_VALUES
from tests.support.helm import CHART, EXAMPLES, RELEASED_CHARTS, render
from tests.support.release import Release


@pytest.fixture
def release(plane, tmp_path, launch):
    with Release(plane, tmp_path, launch) as release:
        yield release


def await_states(api, expected):
    wait_for(lambda: api.states() == expected, f"the CSRs to be {expected}", timeout=90)


def file_all_three(api):
    api.put_node(objects.node("control-plane", "10.0.0.100", labels=objects.CONTROL_PLANE))
    api.put_node(objects.node("worker-1", "worker-1", "10.0.0.1"))
    api.file(objects.bootstrap("worker-2", name="join"))
    api.file(objects.renewal("worker-1", name="renew"))
    api.file(objects.serving("worker-1", "worker-1", "10.0.0.1", name="serve"))


ALL_APPROVED = dict.fromkeys(("join", "renew", "serve"), "Approved")


def test_with_no_values_it_approves_all_three_kinds_and_says_why_it_holds_a_fourth(release, plane, api):
    notes = release.install()
    rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
    pod = release.start()
    file_all_three(api)
    await_states(api, ALL_APPROVED)
    api.call("DELETE", CSRS)  # With no signer here, `status` would report them as never issued.
    pod.await_decision(api.file(objects.bootstrap("worker-1", name="impostor")), "hold", "NodeIsLive")
    pod.wait_for(lambda: pod.metric("events_total", result="sent"), "the Event")
    lease = api.call("GET", f"/apis/coordination.k8s.io/v1/namespaces/{release.name}/leases/csr-approver")
    assert lease["spec"]["holderIdentity"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = release.deployment["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"]
        assert pod.get(path)[0] == 200

    ready = {"status": {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}}  # No Deployment controller runs here.
    api.call("PATCH", f"/apis/apps/v1/namespaces/{release.name}/deployments/{release.name}/status", ready)
    typed = (line.replace("NAME", "impostor") for line in notes.split("\n") if line.startswith("  csr-approver "))
    status, explain = (approver.run(*shlex.split(line)[1:], "--kubeconfig", plane.admin_kubeconfig) for line in typed)
    assert f"ConfigMap {release.name}/{release.name}" in status.stdout
    assert "No problem found in the set-up." in status.stdout
    assert "NodeIsLive" in status.stdout
    assert "NodeIsLive" in explain.stdout

    release.helm("uninstall")
    assert release.remains() == []
    release.await_right("watch", "certificatesigningrequests", allowed=False)
    assert pod.terminate(timeout=60) == 0


def test_its_account_cannot_approve_for_another_signer(release, plane, api):
    release.install()
    release.await_right("approve", "signers", name=objects.CLIENT_SIGNER)
    account = Api(plane.url, plane.ca, rbac.token_of(api, release.name, release.name))
    account.add_condition(api.file(objects.bootstrap("worker-1")), "Approved")
    other = api.file(objects.bootstrap("worker-1", signerName="kubernetes.io/kube-apiserver-client"))
    with pytest.raises(RefusedError, match="not permitted to approve"):
        account.add_condition(other, "Approved")


def test_an_upgrade_from_a_dry_run_brings_the_new_policy_and_only_its_rights(release, plane, api):
    release.install({"dryRun": True})
    rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
    file_all_three(api)
    before, pod = release.deployment, release.start()
    for name in ALL_APPROVED:
        pod.await_decision(name, "approve", timeout=90)
    assert set(api.states().values()) == {"Pending"}
    pod.kill()

    release.helm("upgrade", CHART, values=CHART / "examples/serving-only.yaml")
    assert release.deployment["spec"]["template"]["metadata"] != before["spec"]["template"]["metadata"]
    release.await_right("approve", "signers", name=objects.SERVING_SIGNER)
    release.await_right("approve", "signers", name=objects.CLIENT_SIGNER, allowed=False)
    release.start()
    await_states(api, {"join": "Pending", "renew": "Pending", "serve": "Approved"})

    api.call("DELETE", f"{RBAC}/namespaces/default/rolebindings/{release.name}:events")
    release.await_right("create", "events", group="", namespace="default", allowed=False)
    status = approver.run("status", "-o", "json", "--kubeconfig", plane.admin_kubeconfig)
    problems = {p["kind"]: p["message"] for p in json.loads(status.stdout)["clusters"][0]["problems"]}
    assert f"{release.name}: missing permission: create events" in problems["MissingPermission"]


def with_policy_of(kib):
    """Values whose policy has about that size, and allows only worker-1 to join."""
    inventory = {f"node-{n:05}.rack.example.test": [f"10.0.{n // 256}.{n % 256}"] for n in range(kib * 1024 // 52)}
    return {"policy": {"bootstrap": {"nodeNames": ["worker-1"]}, "serving": {"inventory": inventory}}}


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_from_the_released_chart_to_a_policy_of_nearly_a_mebibyte_and_back(release, api, server_side):
    """Each step changes the type of the policy's volume, which a merge could get wrong."""

    def volume_types():
        return release.deployment["spec"]["template"]["spec"]["volumes"][0].keys() - {"name"}

    large = with_policy_of(1000)
    release.helm("install", RELEASED_CHARTS["0.1.0"], f"--server-side={server_side}")
    release.helm("upgrade", CHART)
    assert volume_types() == {"downwardAPI"}
    release.helm("upgrade", CHART, values=large)
    assert volume_types() == {"configMap"}
    stored = api.call("GET", f"/api/v1/namespaces/{release.name}/configmaps/{release.name}")["data"]["policy.yaml"]
    assert len(stored) > 950 * 1024
    release.helm("rollback", "2")
    assert volume_types() == {"downwardAPI"}
    release.helm("rollback", "1")
    assert volume_types() == {"configMap"}
    release.helm("uninstall")
    assert release.remains() == []


def test_after_kubectl_applies_an_invalid_policy_an_old_pod_starts_with_its_own(release, plane, api):
    """Its own is about the largest that the pod template carries."""
    valid, invalid = (
        render(values, release.name, release.name).text
        for values in (with_policy_of(190), {"policy": {"serving": {"dnsNames": ["("]}}})
    )
    try:
        plane.kubectl("apply", "-f-", stdin=valid)
        before = release.deployment
        plane.kubectl("apply", "-f-", stdin=invalid)
        release.await_right("watch", "certificatesigningrequests")
        pod = release.start(before)
        pod.await_decision(api.file(objects.bootstrap("worker-1")), "approve", timeout=90)
        pod.await_decision(api.file(objects.bootstrap("worker-2")), "hold", "NodeNameNotAllowed")
        status = approver.run("status", "--kubeconfig", plane.admin_kubeconfig)
        assert status.returncode != 0
        assert "dnsNames" in status.stdout + status.stderr
        pod.kill()
    finally:
        plane.kubectl("delete", "--wait=false", "-f-", stdin=valid)


def test_after_an_upgrade_to_an_invalid_policy_an_old_pod_starts_with_its_own_large_one(release, plane, api):
    def status():
        return approver.run("status", "--kubeconfig", plane.admin_kubeconfig).stdout

    release.install(with_policy_of(300))
    before = release.deployment
    assert "differs from the policy that the pods" not in status()
    plane.kubectl("patch", "cm", release.name, "-n", release.name, '-p={"data": {"policy.yaml": "{}"}}')
    assert "differs from the policy that the pods" in status()
    plane.kubectl("delete", "cm", release.name, "-n", release.name)

    release.helm("upgrade", CHART, "--set=policy.serving.dnsNames={(}", values=with_policy_of(300))
    assert "dnsNames" in status()
    release.await_right("watch", "certificatesigningrequests")
    pod = release.start(before)
    pod.await_decision(api.file(objects.bootstrap("worker-1")), "approve", timeout=90)
    pod.await_decision(api.file(objects.bootstrap("worker-2")), "hold", "NodeNameNotAllowed")
    release.helm("rollback")
    assert release.deployment["spec"]["template"] == before["spec"]["template"]


def test_the_bootstrap_values_reach_the_api_server_without_its_service(release, plane, api):
    release.install(CHART / "values-bootstrap.yaml", f"--set=apiServer.port={plane.port}")
    rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
    release.start()
    file_all_three(api)
    await_states(api, ALL_APPROVED)


def test_with_a_renamed_review_nodes_join_after_kubeadms_binding_is_gone(release, api):
    release.install({"policy": {"reviews": {"node-client": "guardednodeclient"}}})
    rbac.unbind(api, "kubeadm:node-autoapprove-bootstrap")
    rbac.await_review(api, "nodeclient", objects.BOOTSTRAP_GROUP, allowed=False)
    rbac.await_review(api, "guardednodeclient", objects.BOOTSTRAP_GROUP, allowed=True)
    release.start()
    api.file(objects.bootstrap("worker-1", name="join"))
    await_states(api, {"join": "Approved"})


def test_a_fleet_serves_its_secrets_with_the_rights_of_the_rbac_only_rendering(release, plane, api, tmp_path):
    """One API server is both the hosting and the hosted cluster."""
    only = {"rbac": {"only": True, "subjects": [{"kind": "User", "name": "fleet-approver"}]}}
    hosted = render(only, release=f"{release.name}-hosted").text
    user = plane.certificate_user("fleet-approver")
    secrets = {
        "blue-kubeconfig": {"value": plane.kubeconfig(tmp_path / "blue", user).read_text()},
        "hosted-clusters": {"blue.policy.yaml": "bootstrap: {nodeNames: [worker-.*]}"},
    }
    for name, data in secrets.items():
        api.call("POST", f"/api/v1/namespaces/{release.name}/secrets", {"metadata": {"name": name}, "stringData": data})
    plane.kubectl("create", "-f-", stdin=hosted)
    try:
        release.install(CHART / "examples/fleet.yaml")
        rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
        pod = release.start()
        file_all_three(api)
        api.file(objects.bootstrap("stranger", name="stranger"))
        await_states(api, ALL_APPROVED | {"stranger": "Pending"})
        pod.await_decision("stranger", "hold", "NodeNameNotAllowed")
        assert pod.metric("leader", cluster="blue") == 1
        release.await_right("watch", "certificatesigningrequests", allowed=False)
        status = approver.run("status", "--deployed", "-n", release.name, "--kubeconfig", plane.admin_kubeconfig)
        assert "blue: 1 pending CSR: 1 hold" in status.stdout
        pod.kill()
    finally:
        plane.kubectl("delete", "--wait=false", "-f-", stdin=hosted)


def only_a_node_with_a_machine_joins(pod, api):
    pod.await_decision(api.file(objects.bootstrap("worker-1")), "approve")
    pod.await_decision(api.file(objects.bootstrap("invented")), "hold", "NoMachine")
    assert pod.metric("synced") == 1


def test_its_account_reads_the_machines_of_one_namespace_of_its_own_cluster(release, plane, api):
    own = ClusterApi(api)
    own.install()
    try:
        own.put(machine("worker-1"))
        release.install(CHART / "examples/machines.yaml")
        release.await_right("watch", "machines", group=GROUP, namespace="fleet")
        release.await_right("list", "machines", allowed=False, group=GROUP, namespace="default")
        only_a_node_with_a_machine_joins(release.start(), api)

        api.call("DELETE", f"{RBAC}/namespaces/fleet/rolebindings/{release.name}:machines")
        release.await_right("watch", "machines", allowed=False, group=GROUP, namespace="fleet")
        status = approver.run("status", "--kubeconfig", plane.admin_kubeconfig)
        assert f"{release.name}: missing permission on the management cluster" in status.stdout
    finally:
        own.uninstall()


def test_it_reads_machines_through_a_management_kubeconfig_secret(release, api, second_plane, cluster_api, tmp_path):
    cluster_api.put(machine("worker-1"))
    token = rbac.service_account(cluster_api.api, "reader", [rbac.rule(GROUP, "machines", "list", "watch")])
    data = {"kubeconfig": second_plane.kubeconfig(tmp_path / "management", {"token": token}).read_text()}
    secret = {"metadata": {"name": "management-kubeconfig"}, "stringData": data}
    api.call("POST", f"/api/v1/namespaces/{release.name}/secrets", secret)
    release.install(CHART / "examples/machines-elsewhere.yaml")
    only_a_node_with_a_machine_joins(release.start(), api)


def test_it_discovers_clusters_with_its_own_token_and_an_invalid_named_policy_stops_the_rollout(
    release, plane, api, second_plane, other, request, tmp_path
):
    management = cluster_api.ClusterApi(api)
    management.install()
    request.addfinalizer(management.uninstall)
    kubeconfig = second_plane.kubeconfig(tmp_path / "blue", {"token": second_plane.approver_token()}).read_text()
    put_cluster(management, "team-a/blue", kubeconfig, annotations={"csr-approver/policy": "with-pools"})
    put_secret(api, "team-b", "unrelated", {})
    example = CHART / "examples/discover-cluster-api.yaml"
    release.install(example)
    pod = release.start()
    pod.await_decision(other.file(objects.bootstrap("pool-1")), "approve")
    pod.await_decision(other.file(objects.bootstrap("invented", name="invented")), "hold", "NoMachine")
    release.await_right("list", "secrets", allowed=False, group="", namespace="team-a")
    release.await_right("get", "secrets", allowed=False, group="", namespace="kube-system")
    assert not pod.messages("missing permission")

    deployed = ["status", "--deployed", "-n", release.name, "--kubeconfig", plane.admin_kubeconfig]
    status = approver.run(*deployed).stdout
    assert "team-a/blue: 1 pending CSR: 1 hold" in status
    assert f"ConfigMap {release.name}/{release.name}-policies: with-pools.yaml" in status

    old = release.deployment
    release.helm("upgrade", CHART, "--set=fleet.policies.with-pools.machines.exempt={(}", values=example)
    new = release.launch()
    new.await_message("nothing is approved for it")
    assert new.get("/readyz")[0] == 503
    assert "not a valid RE2 pattern" in approver.run(*deployed).stdout
    pod.terminate()
    release.start(old).await_decision(other.file(objects.bootstrap("pool-2")), "approve")


def test_it_discovers_secrets_with_its_own_token(release, api, second_plane, other, tmp_path):
    kubeconfig = second_plane.kubeconfig(tmp_path / "blue", {"token": second_plane.approver_token()}).read_text()
    chosen = {"labels": {"csr-approver/serve": "true"}, "annotations": {"csr-approver/policy": "serving-only"}}
    put_secret(api, "hosted-clusters", "blue", {"kubeconfig": kubeconfig}, **chosen)
    release.install(CHART / "examples/discover-secrets.yaml")
    pod = release.start()
    file_all_three(other)
    pod.await_decision("serve", "approve")
    assert other.states() == {"serve": "Approved", "join": "Pending", "renew": "Pending"}
    release.await_right("list", "secrets", allowed=False, group="", namespace="kube-system")


def test_the_pod_passes_the_restricted_level_and_on_the_hosts_network_would_not(release, api):
    path, level = f"/api/v1/namespaces/{release.name}", {"pod-security.kubernetes.io/enforce": "restricted"}
    api.call("PATCH", path, {"metadata": {"labels": level}})
    release.install()

    def admit(spec):
        return api.call("POST", f"{path}/pods?dryRun=All", {"metadata": {"name": "pod"}, "spec": spec})

    spec = release.deployment["spec"]["template"]["spec"]
    assert admit(spec)["spec"]["priority"] == 2_000_000_000
    with pytest.raises(RefusedError, match="violates PodSecurity"):
        admit(spec | {"hostNetwork": True})


def test_the_api_server_takes_every_field_that_helm_template_prints(plane):
    fleets = [{"fleet": {"enabled": True, "discover": {"mode": mode}}} for mode in ("", "cluster-api")]
    renderings = [*EXAMPLES, *fleets, USUAL_VALUES, {"builtInApprover": "none", "policy": {"blockedNodes": ["a"]}}]
    built_in = [
        item
        for values in renderings
        for item in render(values, release="rendered").objects
        if not item["apiVersion"].startswith("monitoring.coreos.com/")
    ]
    for item in built_in:
        if "namespace" in item["metadata"]:  # An example's own namespaces do not exist here.
            item["metadata"]["namespace"] = "default"
    for namespace in {item["metadata"].get("namespace", "default") for item in built_in}:
        with suppress(RefusedError):  # It may exist already.
            plane.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": built_in})
    created = plane.kubectl("create", "--dry-run=server", "--validate=strict", "-oname", "-f-", stdin=listing)
    assert len(created.split()) == len(built_in)
