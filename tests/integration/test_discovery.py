"""--discover. The second API server is the management cluster. The first is a workload cluster; at times both are."""

import json
from itertools import groupby

import pytest

from dev import approver, rbac
from dev.api import LEASE, LEASES
from dev.cluster_api import GROUP, ClusterApi, cluster, machine
from dev.discovery import put_cluster, put_secret
from dev.objects import bootstrap, renewal
from dev.processes import free_port, wait_for
from tests.support import proxy as faults
from tests.support.proxy import Proxy

SERVE = {"serve": "yes"}
SECRETS = ("--discover=secrets", "--discover-selector=serve=yes")
CLUSTER_API = "--discover=cluster-api"


@pytest.fixture
def management(second_plane, other, tmp_path):
    """A proxy in front of it, which keeps the `urls` asked for. `flag` leads through it, with every right."""

    async def note(exchange):
        proxy.urls.append(exchange.request.raw_path)
        return await exchange.forward()

    token = rbac.service_account(other, "discoverer", [rbac.rule("*", "*", "*")])
    with Proxy(second_plane) as proxy:
        proxy.urls = []
        proxy.note_urls = lambda: proxy.inject(note)
        path = second_plane.kubeconfig(tmp_path / "management", {"token": token}, server=proxy.url)
        proxy.flag = f"--management-kubeconfig={path}"
        yield proxy
    for namespace in {item["metadata"]["namespace"] for item in other.items("/api/v1/secrets")}:
        other.call("DELETE", f"/api/v1/namespaces/{namespace}/secrets")


@pytest.fixture
def blue(kubeconfig):
    return kubeconfig.read_text()


@pytest.fixture
def green(second_plane, other, tmp_path):
    """The management cluster itself, as a second workload cluster."""
    return second_plane.kubeconfig(tmp_path / "green", {"token": second_plane.approver_token()}).read_text()


def served(controller):
    lines = controller.get("/metrics")[1].splitlines()
    return {line.split('"')[1] for line in lines if line.startswith("csr_approver_synced{") and line.endswith(" 1.0")}


def await_served(controller, *names):
    controller.wait_for(lambda: served(controller) == set(names), f"only {names} to be served")


def test_a_cluster_is_followed_from_before_its_secret_until_it_is_gone(
    plane, api, other, cluster_api, management, blue, launch, tmp_path
):
    management.note_urls()
    put_secret(other, "fleet", "blue-ca", {"tls.key": "the CA's key"})
    cluster_api.put(cluster("blue", "fleet", finalizers=["example.test/hold"]) | {"spec": {"paused": True}})
    controller = launch(CLUSTER_API, management.flag, "--leader-elect").ready()
    controller.await_message("waiting for the Secret CLUSTER-kubeconfig of fleet/blue")
    assert (controller.metric("config_invalid"), controller.metric("fleet_healthy")) == (0, 1)

    first = {"token": rbac.service_account(api, "rotated", rbac.APPROVER_RULES.values())}
    put_secret(other, "fleet", "blue-kubeconfig", {"value": plane.kubeconfig(tmp_path / "first", first).read_text()})
    assert controller.await_decision(api.file(renewal("n1")), "approve")["cluster"] == "fleet/blue"
    lease = api.call("GET", LEASE)["spec"]

    rbac.unbind(api, "rotated")
    what = {"verb": "patch", "resource": "certificatesigningrequests", "subresource": "approval"}
    rbac.await_access(api, {"user": "system:serviceaccount:kube-system:rotated"}, what, allowed=False)
    name = api.file(renewal("n1"))
    put_secret(other, "fleet", "blue-kubeconfig", {"value": blue})
    cluster_api.delete(cluster("blue", "fleet"))  # Its finalizer keeps it, as Cluster API's does.
    controller.await_decision(name, "approve")
    assert api.call("GET", LEASE)["spec"]["acquireTime"] == lease["acquireTime"]
    assert len(controller.messages("judging CSRs")) == 1

    other.call("PATCH", cluster_api.path("clusters", "fleet", "blue"), {"metadata": {"finalizers": None}})
    wait_for(lambda: "fleet/blue" not in controller.get("/metrics")[1], "the series to go")
    assert api.call("GET", LEASE)["spec"]["holderIdentity"] == ""
    assert {url for url in management.urls if "secrets" in url} == {"/api/v1/namespaces/fleet/secrets/blue-kubeconfig"}


def test_secrets_are_chosen_by_label_and_namespace_and_a_bad_one_affects_no_other(
    plane, api, other, management, blue, token, launch, tmp_path
):
    def kubeconfig(user, **cluster):
        return {"kubeconfig": plane.kubeconfig(tmp_path / "tenant", user, **cluster).read_text()}

    marker = tmp_path / "ran"
    (tmp_path / "token").write_text(token)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(marker)]}
    bad = {
        "plugin": kubeconfig({"exec": plugin}),
        "file": kubeconfig({"tokenFile": str(tmp_path / "token")}),
        "down": kubeconfig({"token": "t"}, server=f"https://127.0.0.1:{free_port()}"),
        "broken": {"kubeconfig": "{"},
        "other-key": {"admin.conf": blue},
    }
    for name, data in bad.items():
        put_secret(other, "one", name, data, labels=SERVE)
    put_secret(other, "one", "unlabelled", {"kubeconfig": blue})
    put_secret(other, "three", "elsewhere", {"kubeconfig": blue}, labels=SERVE)
    namespaces = ("--discover-namespace=one", "--discover-namespace=two")
    controller = launch(*SECRETS, *namespaces, management.flag, "--trust-kubeconfigs").ready()
    put_secret(other, "two", "blue", {"value": blue}, labels=SERVE)
    assert controller.await_decision(api.file(renewal("n1")), "approve")["cluster"] == "two/blue"
    await_served(controller, "two/blue")
    assert not marker.exists()
    assert controller.messages("Secret one/plugin uses exec,")
    assert controller.messages("Secret one/file uses tokenFile,")
    assert controller.messages("has no key kubeconfig or value; set --discover-key to one of: admin.conf")
    assert token not in controller.output

    put_secret(other, "two", "blue", {"kubeconfig": "{", "value": blue}, labels=SERVE)
    controller.await_message("it keeps its last good state")
    controller.await_decision(api.file(renewal("n1")), "approve")
    other.call("DELETE", "/api/v1/namespaces/two/secrets/blue")
    await_served(controller)

    result = approver.run("status", *SECRETS, management.flag, "--discover-key=admin.conf", "--cluster=one/other-key")
    assert result.stdout.startswith("one/other-key: 0 pending CSRs")


def test_a_cluster_gets_the_policy_that_it_names_or_none(api, other, management, blue, launch, tmp_path):
    def choose(name):
        annotations = {} if name is None else {"csr-approver/policy": name}
        put_secret(other, "one", "blue", {"value": blue}, labels=SERVE, annotations=annotations)

    folder = tmp_path / "policies"
    folder.mkdir()
    (folder / "short.yaml").write_text("maxExpirationSeconds: 3600")
    (folder / "broken.yaml").write_text("maxExpiration: 3600")
    (tmp_path / "outside.yaml").write_text("{}")
    choose("short")
    controller = launch(*SECRETS, management.flag, f"--policy-dir={folder}")
    long = api.file(renewal("n1", expirationSeconds=7200))
    controller.await_decision(long, "hold", "ExpirationTooLong")
    assert (controller.get("/readyz")[0], controller.metric("fleet_healthy")) == (503, 0)

    choose("broken")
    controller.await_message("nothing is approved for it")
    await_served(controller)
    (folder / "broken.yaml").write_text("maxExpirationSeconds: 3600")
    await_served(controller.ready(), "one/blue")

    choose("../outside")
    assert "nothing is approved for it" in controller.await_message("names the policy ../outside,")
    await_served(controller)
    short = api.file(renewal("n1", expirationSeconds=3600))
    for name in (str(tmp_path / "outside"), "short.yaml", ""):
        put_secret(other, "two", "blue", {"value": blue}, labels=SERVE, annotations={"csr-approver/policy": name})
        result = approver.run("--once", *SECRETS, management.flag, f"--policy-dir={folder}", "--discover-namespace=two")
        assert (result.returncode, "choose one of: broken, short" in result.stderr) == (2, True)
    assert api.states() == {long: "Pending", short: "Pending"}
    choose(None)
    controller.await_decision(long, "approve")


def test_each_cluster_has_its_own_machines_and_an_outage_stops_no_cluster(
    api, other, cluster_api, management, blue, green, launch, policy_file
):
    management.note_urls()
    put_cluster(cluster_api, "one/same", blue)
    put_cluster(cluster_api, "two/same", green)
    cluster_api.put(machine("n1", cluster="same", namespace="one"))
    cluster_api.put(machine("n2", cluster="same", namespace="two"))
    policy = policy_file({"machines": {"enabled": True, "namespace": "one", "clusterName": "same"}})
    controller = launch(CLUSTER_API, management.flag, f"--policy={policy}").ready()
    for workload, own, foreign in ((api, "n1", "n2"), (other, "n2", "n1")):
        controller.await_decision(workload.file(bootstrap(own)), "approve")
        controller.await_decision(workload.file(bootstrap(foreign)), "hold", "NoMachine")
    read = {url.partition("?")[0] for url in management.urls if "/machines" in url}
    assert read == {f"/apis/{GROUP}/v1beta2/namespaces/{namespace}/machines" for namespace in ("one", "two")}

    management.heal()
    management.inject(faults.hang_up)
    management.cut_watches()
    controller.wait_for(lambda: controller.metric("fleet_healthy") == 0, "the outage to show")
    controller.await_decision(api.file(renewal("n1")), "approve")
    assert (controller.get("/readyz")[0], controller.metric("config_invalid")) == (200, 0)
    cluster_api.delete(cluster("same", "two"))
    management.heal()
    await_served(controller, "one/same")


def test_a_secret_gets_another_namespaces_machines_only_where_all_secrets_share_a_namespace(
    api, other, cluster_api, management, blue, green, launch, policy_file
):
    cluster_api.put(machine("n1", cluster="blue", namespace="one"))
    put_secret(other, "one", "blue", {"value": blue}, labels=SERVE)
    put_secret(other, "two", "green", {"value": green}, labels=SERVE)
    policy = policy_file({"machines": {"enabled": True, "namespace": "one", "clusterName": "blue"}})
    flags = (*SECRETS, management.flag, f"--policy={policy}")
    join = other.file(bootstrap("n1"))

    controller = launch(*flags)
    controller.await_decision(api.file(bootstrap("n1")), "approve")
    assert "nothing is approved for it" in controller.await_message("a Secret in two may use only that namespace's")
    assert (served(controller), controller.metric("config_invalid", cluster="two/green")) == ({"one/blue"}, 1)
    result = approver.run("--once", *flags, "--discover-namespace=one", "--discover-namespace=two")
    assert (result.returncode, "two/green: " in result.stderr, other.state(join)) == (2, True, "Pending")

    assert approver.run("--once", *flags, "--discover-namespace=two").returncode == 0
    assert other.state(join) == "Approved"


def test_a_missing_crd_is_named_and_heals_in_v1beta1_too(api, other, management, blue, launch):
    controller = launch(CLUSTER_API, management.flag)
    controller.await_message("has no clusters.cluster.x-k8s.io")
    result = approver.run("status", CLUSTER_API, management.flag)
    assert (result.returncode, "has no clusters.cluster.x-k8s.io" in result.stderr) == (2, True)
    assert controller.get("/readyz")[0] == 503
    older = ClusterApi(other, ["v1beta1"])
    older.install()
    try:
        put_cluster(older, "fleet/blue", blue)
        controller.await_decision(api.file(renewal("n1")), "approve", timeout=60)
        controller.ready()
    finally:
        older.uninstall()


def test_the_commands_cover_a_discovered_fleet(api, other, cluster_api, management, blue, green, policy_file):
    def run(*arguments):
        return approver.run(*arguments, CLUSTER_API, management.flag, f"--policy={policy}")

    def each(command):
        return {item["cluster"]: item for item in json.loads(run(command, "-o", "json").stdout)["clusters"]}

    policy = policy_file({"machines": {"enabled": True}})
    put_cluster(cluster_api, "one/blue", blue)
    put_cluster(cluster_api, "two/green", green)
    cluster_api.put(machine("n1", cluster="blue", namespace="one"))
    for workload in (api, other):
        workload.file(bootstrap("n1", "same"))
        read = rbac.rule(rbac.CERTIFICATES, "certificatesigningrequests", "get")
        rbac.grant(workload, "read", [read], "system:serviceaccounts")

    reasons = {name: item["pending"][0]["reason"] for name, item in each("status").items()}
    assert reasons == {"one/blue": "AutoApproved", "two/green": "NoMachine"}
    assert [run("explain", "same", "--cluster", name).returncode for name in reasons] == [0, 1]
    assert (run("--once").returncode, api.state("same"), other.state("same")) == (1, "Approved", "Pending")
    cluster_api.put(cluster("new", "one"))
    for command in ("preflight", "certificates"):
        clusters = each(command)
        assert list(clusters) == ["one/blue", "one/new", "two/green"]
        assert clusters["one/new"]["problems"][0]["message"] == "there is no Secret one/new-kubeconfig"


def test_a_label_moves_a_cluster_between_two_releases_with_no_gap(api, cluster_api, management, blue, launch):
    def label(shard):
        put_cluster(cluster_api, "fleet/blue", blue, labels={"shard": shard})

    label("a")
    a, b = (launch(CLUSTER_API, management.flag, f"--discover-selector=shard={s}", "--leader-elect") for s in "ab")
    a.await_decision(api.file(renewal("n1")), "approve")
    before = api.call("GET", LEASE)
    b.ready()
    label("b")
    b.wait_for(lambda: api.file(renewal("n1")) and b.decisions(), "the other release to judge")
    wait_for(lambda: set(api.states().values()) == {"Approved"}, "every request that was filed meanwhile")
    names = sorted(api.states())
    wait_for(
        lambda: sorted(line["request"]["name"] for line in a.decisions() + b.decisions()) == names, "one line each"
    )

    # It was handed over. Had the first release only stopped, the second would have waited for the Lease to expire.
    since = before["metadata"]["resourceVersion"]
    query = f"fieldSelector=metadata.name=csr-approver&watch=1&timeoutSeconds=1&resourceVersion={since}"
    events = api.raw("GET", f"{LEASES}?{query}").data.splitlines()
    specs = [before["spec"], *(json.loads(event)["object"]["spec"] for event in events)]
    holders = [holder for holder, _ in groupby(spec["holderIdentity"] for spec in specs)]
    assert [bool(holder) for holder in holders] == [True, False, True]
    assert (served(a), served(b)) == (set(), {"fleet/blue"})


MISTAKES = {
    "every Secret": (["--discover=secrets", "--discover-selector= "], "needs --discover-selector"),
    "a folder too": ([CLUSTER_API, "--kubeconfig-dir=."], "cannot go with --kubeconfig-dir"),
    "no mode": (["--policy-dir=."], "--policy-dir goes with --discover"),
    "a list of namespaces": ([CLUSTER_API, "--discover-namespace=a,b"], "repeat the flag"),
    "no such folder": ([CLUSTER_API, "--policy-dir=/nonexistent"], "cannot read the folder /nonexistent"),
    "a bad selector": (["--discover=secrets", "--discover-selector=a=b=c"], "refuses --discover-selector"),
}


@pytest.mark.parametrize(("flags", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_stops_the_start(plane, flags, message):
    result = approver.run(*flags, f"--kubeconfig={plane.admin_kubeconfig}", "--metrics-bind-address=0")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
