"""Many clusters from one folder, on two real API servers."""

import json
import shutil
from itertools import count

import pytest
import yaml

from dev import approver, rbac
from dev.api import LEASE, in_parallel
from dev.discovery import put_secret
from dev.objects import node, renewal, serving
from dev.processes import free_port, wait_for
from tests.support import proxy as faults


class MountedSecret:
    """Changes as the kubelet changes one: a new hidden folder, a swap of `..data`, then the links."""

    def __init__(self, path):
        self.path, self._files, self._versions = path, {}, count()
        path.mkdir()

    def update(self, **changes):
        """`a="..."` is a.kubeconfig, and `a_policy="..."` is a.policy.yaml. None removes one."""
        for key, text in changes.items():
            name, _, policy = key.partition("_")
            self._files[f"{name}.policy.yaml" if policy else f"{name}.kubeconfig"] = text
        old, new = (self.path / "..data").resolve(), self.path / f"..version{next(self._versions)}"
        new.mkdir()
        for name, text in self._files.items():
            if text is not None:
                (new / name).write_text(text)
        (self.path / "..data_tmp").symlink_to(new.name)
        (self.path / "..data_tmp").rename(self.path / "..data")
        for name, text in self._files.items():
            if text is None:
                (self.path / name).unlink(missing_ok=True)
            elif not (self.path / name).is_symlink():
                (self.path / name).symlink_to(f"..data/{name}")
        shutil.rmtree(old, ignore_errors=True)
        return self.path


@pytest.fixture
def folder(tmp_path):
    return MountedSecret(tmp_path / "fleet")


@pytest.fixture
def a(kubeconfig):
    return kubeconfig.read_text()


@pytest.fixture
def b(second_plane, other, tmp_path):
    return second_plane.kubeconfig(tmp_path / "b", {"token": second_plane.approver_token()}).read_text()


def verdicts(controller, name):
    return {line["cluster"]: f"{line['verdict']} {line['reason']}" for line in controller.decisions(name)}


def with_user(kubeconfig, user, **cluster):
    document = yaml.safe_load(kubeconfig)
    document["users"][0]["user"] = user
    document["clusters"][0]["cluster"].update(cluster)
    return yaml.safe_dump(document)


def test_reviews_facts_and_policies_never_cross(api, other, a, b, folder, launch):
    rbac.revoke_review(other, "selfnodeserver", "system:nodes")
    for cluster in (api, other):
        cluster.put_node(node("n1", "192.0.2.7"))
        cluster.file(serving("n1", "192.0.2.7", name="same"))
        cluster.file(renewal("n1", "long", expirationSeconds=7200))
    other.put_node(node("n2", "192.0.2.7"))
    controller = launch("--kubeconfig-dir", folder.update(a=a, b=b, a_policy="maxExpirationSeconds: 3600"))
    controller.wait_for(lambda: len(controller.decisions()) == 4, "the verdicts")
    assert verdicts(controller, "same") == {"a": "approve AutoApproved", "b": "hold NotAuthorized"}
    assert verdicts(controller, "long") == {"a": "hold ExpirationTooLong", "b": "approve AutoApproved"}

    rbac.grant_review(other, "selfnodeserver", "system:nodes")
    controller.wait_for(lambda: controller.metric("pending", cluster="b", reason="AddressConflict"), "the conflict")
    assert (api.state("same"), other.state("same")) == ("Approved", "Pending")
    assert controller.metric("api_requests_total", code="401") == 0
    assert approver.run("explain", "--replay", controller.log).returncode == 0


def test_the_folder_is_followed(api, other, a, b, folder, launch):
    controller = launch("--kubeconfig-dir", folder.update(a=a), "--leader-elect").ready()
    name = other.file(renewal("n1", expirationSeconds=7200))
    folder.update(b=b, b_policy="maxExpirationSeconds: 3600")
    controller.await_decision(name, "hold", "ExpirationTooLong")
    holder = other.call("GET", LEASE)["spec"]["holderIdentity"]

    folder.update(b_policy="maxExpirationSeconds: 7200")
    controller.await_decision(name, "approve")
    assert other.call("GET", LEASE)["spec"]["holderIdentity"] == holder

    folder.update(b=with_user(b, {"token": "expired"}))
    controller.await_message("refuses our credentials (401)")
    name = other.file(renewal("n1"))
    folder.update(b=b)
    controller.await_decision(name, "approve")

    folder.update(b=None, b_policy=None)
    wait_for(lambda: 'cluster="b"' not in controller.get("/metrics")[1], "the series to go")
    assert other.call("GET", LEASE)["spec"]["holderIdentity"] == ""
    controller.await_decision(api.file(renewal("n1")), "approve")
    assert (
        len([line for line in controller.lines() if line["msg"].startswith("judging") and line["cluster"] == "a"]) == 1
    )


def test_a_file_that_turns_invalid_keeps_its_last_good_state(api, a, folder, launch):
    controller = launch("--kubeconfig-dir", folder.update(a=a, a_policy="maxExpirationSeconds: 3600")).ready()
    folder.update(a="users: [", a_policy="maxExpiration: 9999")
    assert "it keeps its last good state" in controller.await_message("did you mean maxExpirationSeconds?")
    assert controller.messages("a.kubeconfig: line")
    assert controller.metric("config_invalid", cluster="a") == 1
    controller.await_decision(api.file(renewal("n1", expirationSeconds=3600)), "approve")
    controller.await_decision(api.file(renewal("n1", expirationSeconds=3601)), "hold")
    folder.update(a=a, a_policy=None)
    wait_for(lambda: set(api.states().values()) == {"Approved"}, "the default policy")
    assert controller.metric("config_invalid") == 0


@pytest.mark.parametrize(("file", "text"), [("a.policy.yaml", "deny: maybe"), ("a.policy.yml", "deny: never")])
def test_a_cluster_whose_policy_was_never_valid_approves_nothing(api, proxy, launch, tmp_path, file, text):
    (tmp_path / "plain").mkdir()
    shutil.copy(proxy.kubeconfig, tmp_path / "plain/a.kubeconfig")
    (tmp_path / "plain" / file).write_text(text)
    name = api.file(renewal("n1"))
    controller = launch("--kubeconfig-dir", tmp_path / "plain").ready()
    assert "a.policy.yaml" in controller.await_message("nothing is approved for it")
    assert (proxy.seen, controller.metric("config_invalid"), controller.metric("synced")) == ([], 1, 0)
    (tmp_path / "plain/a.policy.yaml").write_text("{}")
    controller.await_decision(name, "approve")


def test_a_tenants_kubeconfig_runs_nothing_and_reads_nothing(api, a, token, folder, launch, tmp_path):
    marker, secret = tmp_path / "ran", tmp_path / "secret"
    secret.write_text(token)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(marker)]}
    tenants = {
        "exec": with_user(a, {"exec": plugin}),
        "auth-provider": with_user(a, {"auth-provider": {"name": "gcp", "config": {"cmd-path": f"touch {marker}"}}}),
        "tokenFile": with_user(a, {"tokenFile": str(secret)}),
        "client-certificate": with_user(a, {"client-certificate": str(secret)}),
        "client-key": with_user(a, {"client-key": str(secret)}),
        "certificate-authority": with_user(a, {"token": token}, **{"certificate-authority": str(secret)}),
    }
    name = api.file(renewal("n1"))
    controller = launch("--kubeconfig-dir", folder.update(**tenants)).ready()
    for key in tenants:
        assert "--trust-kubeconfigs" in controller.await_message(f"{key}.kubeconfig uses {key},")
    assert (marker.exists(), api.state(name), controller.metric("api_requests_total")) == (False, "Pending", 0)
    launch("--kubeconfig-dir", folder.path, "--trust-kubeconfigs").await_decision(name, "approve")
    wait_for(marker.exists, "the plugin, now that it is trusted")


def test_a_file_with_no_credentials_borrows_none(plane, api, a, folder, launch):
    environment = {"KUBECONFIG": str(plane.admin_kubeconfig)}
    name = api.file(renewal("n1"))
    controller = launch("--kubeconfig-dir", folder.update(a=with_user(a, {})), env=environment)
    controller.await_message("system:anonymous")
    assert api.state(name) == "Pending"


def test_clusters_that_are_down_slow_flooded_or_wrong_delay_no_other_and_fail_no_probe(
    api, other, a, b, proxy, folder, launch
):
    in_parallel(api.file, [renewal(f"n{number}") for number in range(100)])
    hung = proxy.inject(
        faults.slow(600), "create", "subjectaccessreviews", when=lambda seen: b"any-node" not in seen.body
    )
    down = with_user(a, {"token": "t"}, server=f"https://127.0.0.1:{free_port()}")
    path = folder.update(
        b=b, down=down, slow=proxy.kubeconfig.read_text(), wrong="{", refused=with_user(a, {"token": "t"})
    )
    controller = launch("--kubeconfig-dir", path, "--workers=4").ready()
    wait_for(lambda: hung.hits >= 4, "every worker of the slow cluster to hang")
    controller.await_decision(other.file(renewal("n1")), "approve")
    assert controller.metric("queue_depth", cluster="slow") > 50
    assert (controller.get("/healthz")[0], controller.get("/readyz")[0]) == (200, 200)
    assert [controller.metric("synced", cluster=name) for name in ("b", "down", "wrong", "refused")] == [1, 0, 0, 0]


def test_replicas_fail_over_cluster_by_cluster(api, other, a, b, proxy, launch, tmp_path):
    first = MountedSecret(tmp_path / "first").update(a=proxy.kubeconfig.read_text(), b=b)
    leader = launch("--kubeconfig-dir", first, "--leader-elect")
    leader.wait_for(lambda: leader.metric("leader") == 2, "both Leases")
    standby = launch("--kubeconfig-dir", MountedSecret(tmp_path / "second").update(a=a, b=b), "--leader-elect").ready()
    proxy.inject(faults.hang_up)
    standby.await_decision(api.file(renewal("n1")), "approve", timeout=60)
    leader.await_decision(other.file(renewal("n1")), "approve")
    leads = [[replica.metric("leader", cluster=name) for name in "ab"] for replica in (leader, standby)]
    assert leads == [[0, 1], [1, 0]]


def test_status_explain_once_and_dry_run_cover_the_fleet(api, other, a, b, folder):
    def run(*arguments):
        return approver.run(*arguments, "--kubeconfig-dir", folder.path)

    folder.update(a=a, b=b)
    api.put_node(node("n1", "n1"))
    for cluster in (api, other):
        cluster.file(serving("n1", "n1", name="same"))
    rows = [line.split() for line in run("status").stdout.splitlines()[:3]]
    assert [(row[0], row[6]) for row in rows] == [("CLUSTER", "REASON"), ("a", "AutoApproved"), ("b", "NodeNotFound")]

    assert "pass --cluster with one of: a, b" in run("explain", "same").stderr
    for cluster in (api, other):
        rbac.grant(
            cluster,
            "read",
            [rbac.rule(rbac.CERTIFICATES, "certificatesigningrequests", "get")],
            "system:serviceaccounts",
        )
    assert [run("explain", "same", "--cluster", name).returncode for name in "ab"] == [0, 1]

    assert run("--once", "--dry-run").stdout.startswith("a: 1 pending CSR: 1 would be approved")
    assert api.state("same") == "Pending"
    result = run("--once")
    assert (result.returncode, api.state("same"), other.state("same")) == (1, "Approved", "Pending")
    assert result.stdout.splitlines()[1] == "b: 1 pending CSR: 0 approved, 0 denied, 1 held (1 NodeNotFound), 0 ignored"

    folder.update(c="{")
    assert run("--once").returncode == 2
    clusters = json.loads(run("status", "-o", "json").stdout)["clusters"]
    assert [[problem["kind"] for problem in cluster["problems"]] for cluster in clusters] == [
        [],
        [],
        ["ClusterUnavailable"],
    ]


def test_no_file_and_no_answer_of_one_cluster_ends_the_others(api, other, a, b, proxy, folder, launch):
    chain = "".join(f"a{n + 1}: &a{n + 1} {'[' * 50}*a{n}{']' * 50}\n" for n in range(30))
    deep = f"a0: &a0 x\n{chain}" + with_user(a, {"auth-provider": {"config": "HERE"}}).replace("HERE", "*a30")
    odd = renewal("n1") | {"spec": renewal("n1")["spec"] | {"username": ["a"]}}
    answer = {"metadata": {"resourceVersion": "1"}, "items": [odd]}
    proxy.inject(faults.stream(json.dumps(answer).encode()), "list", "certificatesigningrequests")
    folder.update(b=b, deep=deep, odd=proxy.kubeconfig.read_text())
    controller = launch("--kubeconfig-dir", folder.path).ready()
    controller.await_decision(other.file(renewal("n1")), "approve")
    controller.await_message("deep.kubeconfig: user local")
    controller.await_message("malformed certificatesigningrequests")
    result = approver.run("status", "-o", "json", "--kubeconfig-dir", folder.path)
    assert [len(cluster["problems"]) for cluster in json.loads(result.stdout)["clusters"]] == [0, 1, 1]


def test_a_discovered_kubeconfig_must_be_https(plane, api, a, launch, request):
    with faults.Proxy(plane, tls=False) as plain:
        put_secret(api, "default", "plain", {"kubeconfig": with_user(a, {}, server=plain.url)}, labels={"plain": "1"})
        request.addfinalizer(lambda: api.call("DELETE", "/api/v1/namespaces/default/secrets/plain"))
        controller = launch("--discover=secrets", "--discover-selector=plain", "--kubeconfig", plane.admin_kubeconfig)
        assert "nothing is approved for it" in controller.await_message("must be reached by https")
        assert (controller.metric("config_invalid"), plain.seen) == (1, [])
