"""Cluster API's Machines on one real API server, and the CSRs that need them on another."""

import asyncio
import json
from base64 import b64encode

import pytest
import yaml

from dev import approver, rbac
from dev.api import EVENTS, RBAC
from dev.cluster_api import GROUP, ClusterApi, machine
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults

POLICY = {"machines": {"enabled": True, "namespace": "fleet", "clusterName": "blue"}}
READER = "machine-reader"
WATCHING = {"verb": "watch", "group": GROUP, "resource": "machines", "namespace": "fleet"}
IP, OTHER_IP = "192.0.2.21", "192.0.2.22"


def let_read_machines(plane, allowed=True):
    """With the two commands of docs/cluster-api.md."""
    if allowed:
        plane.kubectl("-nfleet", "create", "role", READER, "--verb=list,watch", f"--resource=machines.{GROUP}")
        plane.kubectl("-nfleet", "create", "rolebinding", READER, f"--role={READER}", f"--user={READER}")
    else:
        plane.kubectl("-nfleet", "delete", "role,rolebinding", READER, "--ignore-not-found")
    rbac.await_access(plane.api, {"user": READER}, WATCHING, allowed)


@pytest.fixture
def management(second_plane, cluster_api, tmp_path):
    """The flags for a user who may only list and watch the Machines in `fleet`."""
    cluster_api.put(machine("unrelated"))
    let_read_machines(second_plane)
    yield "--management-kubeconfig", second_plane.kubeconfig(tmp_path / "m", second_plane.certificate_user(READER))
    let_read_machines(second_plane, allowed=False)


@pytest.fixture
def gateway(second_plane, cluster_api, tmp_path):
    """A proxy in front of the management cluster; `gateway.flags` go through it."""
    token = rbac.service_account(second_plane.api, READER, [rbac.rule(GROUP, "machines", "list", "watch")])
    with faults.Proxy(second_plane) as proxy:
        file = second_plane.kubeconfig(tmp_path / "g", {"token": token}, server=proxy.url)
        proxy.flags = "--management-kubeconfig", file
        yield proxy


@pytest.fixture
def command(plane, token, policy_file):
    """Its exit code and JSON output. `token` lets nodes pass the serving review."""

    def command(*arguments, policy=POLICY):
        own = "--kubeconfig", plane.admin_kubeconfig, "--policy", policy_file(policy), "-ojson"
        result = approver.run(*arguments, *own)
        assert result.stderr == ""
        return result.returncode, json.loads(result.stdout)

    return command


def test_a_node_joins_serves_and_renews_as_its_machine_comes_and_goes(api, cluster_api, management, start):
    cluster_api.put(machine("w1", IP, namespace="elsewhere"))
    cluster_api.put(machine("w1-green", "w1", IP, cluster="green"))
    running = start(*management, policy=POLICY)
    join = api.file(bootstrap("w1"))
    running.await_decision(join, "hold", "NoMachine")
    cluster_api.put(machine("w1"))
    running.await_decision(join, "approve")

    api.put_node(node("w1", "w1", IP))
    serve = api.file(serving("w1", "w1", IP))
    running.await_decision(serve, "hold", "AddressNotOnMachine")
    joined = machine("w1", f"{IP}/24", node_ref="w1", finalizers=["example.test/drain"])
    cluster_api.put(joined)
    running.await_decision(serve, "approve")
    running.await_decision(api.file(renewal("w1")), "approve")

    cluster_api.delete(joined)
    api.put_node(node("w1", "w1", OTHER_IP))
    late = api.file(serving("w1", OTHER_IP))
    running.await_decision(late, "hold", "MachineDeleting")
    cluster_api.api.call("PATCH", cluster_api.path("machines", "fleet", "w1"), {"metadata": {"finalizers": None}})
    running.await_decision(late, "hold", "NoMachine")
    renew = api.file(renewal("w1"))
    running.await_decision(renew, "hold", "NoMachine")
    cluster_api.put(machine("w1"))
    running.await_decision(renew, "approve")

    assert running.terminate() == 0
    assert not running.messages("management")
    replayed = approver.run("explain", "--replay", running.log)
    assert replayed.returncode == 0, replayed.stdout


def test_liars_stop_blocking_their_neighbour_once_their_machines_show_it(api, cluster_api, management, start):
    liars = [f"liar-{number}" for number in range(5)]
    for name in (*liars, "w1"):
        api.put_node(node(name, IP))
    cluster_api.put(machine("w1", IP))
    running = start(*management, policy=POLICY)
    honest = api.file(serving("w1", IP))
    for name in liars:
        running.await_decision(honest, "hold", "AddressConflict")
        cluster_api.put(machine(name, OTHER_IP))
    running.await_decision(honest, "approve")
    running.await_decision(api.file(serving("liar-0", IP)), "hold", "AddressNotOnMachine")


def test_while_the_management_cluster_is_down_only_renewals_go_on(api, cluster_api, gateway, start):
    for name, ip in (("joining", OTHER_IP), ("w1", IP), ("liar", OTHER_IP)):
        cluster_api.put(machine(name, ip))
    for name in ("w1", "liar"):
        api.put_node(node(name, IP))
    gateway.inject(lambda exchange: exchange.forward(lambda *_: asyncio.Event().wait()), "watch")
    running = start(*gateway.flags, policy=POLICY)
    wait_for(lambda: running.metric("synced"), "the first list")
    gateway.inject(faults.status(503), "list")
    cluster_api.delete(machine("joining"))
    cluster_api.put(machine("liar", IP))
    running.await_decision(api.file(renewal("w1")), "approve")
    join, serve = api.file(bootstrap("joining")), api.file(serving("w1", IP))
    for name in (join, serve):
        running.await_decision(name, "hold", "MachinesUnknown")
    assert (running.metric("synced"), running.get("/readyz")[0]) == (0, 200)
    gateway.heal()
    running.await_decision(join, "hold", "NoMachine", timeout=60)
    running.await_decision(serve, "hold", "AddressConflict")
    assert (running.metric("synced"), running.metric("decisions_total", verdict="approve")) == (1, 1)


def test_a_missing_crd_is_one_message_and_heals_with_v1beta1(api, other, second_plane, start, command):
    flags = "--management-kubeconfig", second_plane.admin_kubeconfig
    running = start(*flags, policy=POLICY)
    code, report = command("status", *flags)
    (problem,) = report["clusters"][0]["problems"]
    assert (code, problem["kind"]) == (1, "MachinesUnavailable")
    assert "has no machines.cluster.x-k8s.io, in v1beta2 or v1beta1" in problem["message"]
    join = api.file(bootstrap("w1"))
    assert "has no machines.cluster.x-k8s.io" in running.await_decision(join, "hold", "MachinesUnknown")["msg"]

    older = ClusterApi(other, ["v1beta1"])
    older.install()
    try:
        older.put(machine("w1"))
        running.await_decision(join, "approve", timeout=60)
        assert command("status", *flags)[1]["clusters"][0]["problems"] == []
        warning, recovery = running.messages("machines")
    finally:
        older.uninstall()
    assert "pass --management-kubeconfig" in warning
    assert recovery.endswith("again")


def test_a_missing_right_is_one_message_and_once_waits_for_it(
    api, second_plane, cluster_api, management, launch, kubeconfig, policy_file, command
):
    let_read_machines(second_plane, allowed=False)
    cluster_api.put(machine("w1"))
    join = api.file(bootstrap("w1"))
    (problem,) = command("status", *management)[1]["clusters"][0]["problems"]
    assert "missing permission on the management cluster" in problem["message"]
    once = launch("--once", "--kubeconfig", kubeconfig, "--policy", policy_file(POLICY), *management)
    once.wait_for(lambda: "MachinesUnknown" in once.output, "the hold")
    (event,) = wait_for(lambda: api.items(EVENTS), "the Event")
    assert READER in once.output
    assert "log says why" in event["message"]
    assert READER not in event["message"]
    let_read_machines(second_plane)
    assert once.popen.wait(60) == 0
    assert api.state(join) == "Approved"
    assert once.output.count("retrying with backoff") == 1


def test_each_cluster_reads_its_own_machines_for_as_long_as_a_policy_needs_it(
    api, other, second_plane, cluster_api, gateway, kubeconfig, launch, tmp_path
):
    folder = tmp_path / "fleet"
    folder.mkdir()
    (folder / "blue.kubeconfig").write_text(kubeconfig.read_text())
    second_plane.kubeconfig(folder / "green.kubeconfig", {"token": second_plane.approver_token()})
    cluster_api.put(machine("blue-1"))
    cluster_api.put(machine("green-1", cluster="green"))
    running = launch("--kubeconfig-dir", folder, *gateway.flags).ready()
    running.await_decision(api.file(bootstrap("any")), "approve")
    assert not gateway.seen

    for name in ("blue", "green"):
        keys = POLICY["machines"] | {"clusterName": name}
        (folder / f"{name}.policy.yaml").write_text(yaml.safe_dump({"machines": keys}))
    wait_for(lambda: running.output.count('"clusterName"') == 2, "the policies")
    for cluster, own, foreign in ((api, "blue-1", "green-1"), (other, "green-1", "blue-1")):
        running.await_decision(cluster.file(bootstrap(own)), "approve")
        running.await_decision(cluster.file(bootstrap(foreign)), "hold", "NoMachine")
    selectors = {seen.query["labelSelector"] for seen in gateway.seen}
    assert selectors == {f"{GROUP}/cluster-name={name}" for name in ("blue", "green")}

    (folder / "blue.policy.yaml").write_text("machines: {enabled: true}")
    assert "it keeps its last good state" in running.await_message("machines.enabled needs machines.namespace")
    for name in ("blue", "green"):
        (folder / f"{name}.policy.yaml").write_text("{}")
    wait_for(lambda: list(api.states().values()) == ["Approved"] * 3 and not gateway.open_watches(), "the watch to end")


@pytest.mark.parametrize("stale", ["credentials", "CA"])
def test_a_management_kubeconfig_needs_no_restart_to_replace_its(
    plane, api, second_plane, cluster_api, management, start, stale
):
    file = management[1]
    valid = file.read_text()
    other_ca = {"certificate_authority_data": b64encode(plane.authority.pem).decode()} if stale == "CA" else {}
    second_plane.kubeconfig(file, {"token": "expired"}, **other_ca)
    cluster_api.put(machine("w1"))
    running, join = start(*management, policy=POLICY), api.file(bootstrap("w1"))
    running.await_message("certificate is not trusted" if other_ca else "refuses our credentials")
    file.write_text(valid)
    running.await_decision(join, "approve")


def test_status_sees_a_wrong_cluster_name_and_a_right_to_list_but_not_to_watch(second_plane, management, command):
    role = f"{RBAC}/namespaces/fleet/roles/{READER}"
    second_plane.api.call("PATCH", role, {"rules": [rbac.rule(GROUP, "machines", "list")]})
    rbac.await_access(second_plane.api, {"user": READER}, WATCHING, allowed=False)
    misspelt = {"machines": POLICY["machines"] | {"clusterName": "bleu"}}
    empty, right = command("status", *management, policy=misspelt)[1]["clusters"][0]["problems"]
    assert (empty["kind"], right["kind"]) == ("NoMachines", "MissingPermission")
    assert ": watch machines in namespace fleet;" in right["message"]


def test_outside_discovery_the_policy_must_name_its_cluster(kubeconfig, policy_file):
    result = approver.run(
        "--once", "--kubeconfig", kubeconfig, "--policy", policy_file({"machines": {"enabled": True}})
    )
    assert result.returncode == 2
    assert "machines.enabled needs machines.namespace and machines.clusterName" in result.stderr


def test_the_commands_agree_live_and_from_files(plane, api, second_plane, cluster_api, management, command, tmp_path):
    for number in (1, 2):
        cluster_api.put(machine(f"w{number}", f"192.0.2.2{number}"))
        name = f"w{number}.corp.test"
        api.put_node(node(name, name, f"192.0.2.2{number}", f"100.64.0.{number}"))
    api.put_node(node("pool-1", "192.0.2.31"))
    serve = api.file(serving("w1.corp.test", "w1.corp.test", IP, "100.64.0.1"))
    (tmp_path / "own.yaml").write_text(plane.kubectl("get", "csr,nodes", "-oyaml"))
    (tmp_path / "machines.yaml").write_text(second_plane.kubectl("get", f"machines.{GROUP}", "-A", "-oyaml"))
    files = "-f", tmp_path / "own.yaml", "-f", tmp_path / "machines.yaml"

    assert command("explain", serve, *management)[1]["reason"] == "NoMachine"
    assert command("explain", *files)[1]["ifAllowed"]["reason"] == "NoMachine"
    assert "hold no Machine" in command("explain", *files[:2])[1]["ifAllowed"]["message"]
    code, report = command("preflight", *management)
    assert (code, {one["reason"] for one in report["clusters"][0]["nodes"]}) == (1, {"NoMachine"})

    suggested = command("suggest-policy", *management)[1]["clusters"][0]["policy"]
    gaps = {"domains": ["corp.test"], "extraRanges": ["100.64.0.0/24"], "exempt": ["pool-1"]}
    assert suggested["machines"] == POLICY["machines"] | gaps
    for source in (management, files):
        assert command("preflight", *source, policy=suggested)[1]["clusters"][0]["causes"] == []
    assert command("explain", serve, *management, policy=suggested)[0] == 0


def test_certificates_and_approve_name_the_machines_objection(plane, api, management, command, policy_file):
    """The Node has no address, so the API server connects to nothing."""
    api.put_node(node("invented"))
    name = api.file(renewal("invented"))

    code, report = command("certificates", *management)
    (row,) = report["clusters"][0]["nodes"]
    assert (code, row["latestCSR"]["reason"]) == (1, "NoMachine")

    flags = "--kubeconfig", plane.admin_kubeconfig, "--policy", policy_file(POLICY), *management
    result = approver.run("approve", name, "--reason=it is in a pool", "--yes", *flags)
    assert (result.returncode, "hold: NoMachine" in result.stdout, api.state(name)) == (0, True, "Approved")


def test_an_honest_join_that_another_granted_is_not_reported(api, cluster_api, management, command):
    cluster_api.put(machine("w1"))
    for name in ("w1", "invented"):
        api.add_condition(api.file(bootstrap(name, name=f"csr-of-{name}")), "Approved")
        api.put_node(node(name))
    cluster_api.put(machine("w1", node_ref="w1"))
    problems = json.dumps(command("status", *management)[1]["clusters"][0]["problems"])
    assert "csr-of-invented" in problems
    assert "csr-of-w1" not in problems
