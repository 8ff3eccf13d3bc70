"""`status` is green only when all is well, and raises no false alarm."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from csr_approver.text import timestamp
from dev import approver
from dev.api import CSRS, NODES, RefusedError
from dev.objects import BOOTSTRAP_GROUP, CONTROL_PLANE, bootstrap, node, renewal, serving, x509_request
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.proxy import Proxy
from tests.support.startup import with_constants
from tests.support.status import Report
from tests.support.unreadable import stored_nested

IPV4_ONLY = {"deny": "rejected", "serving": {"ipRanges": ["192.0.2.0/24"]}}


@pytest.fixture
def status(kubeconfig, policy_file, tmp_path):
    """No approver or signer runs, so on a slow machine every CSR would become overdue."""
    env = with_constants(tmp_path, {"commands.snapshot": {"OVERDUE_SECONDS": 3600}})
    return lambda policy=None: Report("--kubeconfig", kubeconfig, "--policy", policy_file(policy or {}), env=env)


def ready_since(seconds, *arguments, **options):
    made = node(*arguments, **options)
    made["status"]["conditions"][0]["lastTransitionTime"] = timestamp(seconds)
    return made


def approve(api, csr, reason="AutoApproved", after=5):
    """The times are in whole seconds, so the approval is dated after all that the test has made so far."""
    api.add_condition(api.file(csr), "Approved", reason=reason, lastUpdateTime=timestamp(time.time() + after))


def test_denied_nodes_are_a_problem_until_they_are_approved(api, kubeconfig, policy_file, status):
    def run_once(policy):
        for number in (1, 1, 2):
            api.file(serving(f"n{number}", f"192.0.2.2{number}", f"2001:db8::{number}"))
        before = status(policy)
        approver.run("--once", "--kubeconfig", kubeconfig, "--policy", policy_file(policy))
        return before

    for number in (1, 2):
        api.put_node(node(f"n{number}", f"192.0.2.2{number}", f"2001:db8::{number}"))
    assert "2 nodes (n1, n2) will be denied" in run_once(IPV4_ONLY).said("NodesDenied")
    approve(api, renewal("n1"))  # It says nothing of the serving certificate.
    report = status(IPV4_ONLY)
    assert (report.code, report.kinds) == (1, ["NodesDenied"])
    for part in ("2 nodes (n1, n2) denied", "IPNotAllowed", "2001:db8::", "ipRanges: [192.0.2.0/24, "):
        assert part in report.said("NodesDenied")
    assert "IPNotAllowed" in status().said("NodesDenied")

    run_once({})
    assert status().kinds == []


def test_a_persons_denial_is_no_problem_and_the_signers_refusal_is_one(api, status):
    for reason in ("DeniedByHand", "KubectlDeny"):
        api.add_condition(api.file(bootstrap(reason.lower())), "Denied", reason=reason)
    assert (status().code, status().kinds) == (0, [])
    api.add_condition(api.file(renewal("n1")), "Failed", reason="SignerValidationFailure")
    assert "1 node (n1)" in status().said("NotIssued")


def test_the_built_in_approver_giving_away_a_live_nodes_name_is_found(plane, api, status):
    api.put_node(ready_since(time.time() - 600, "live", "192.0.2.21"))
    created = time.time()
    with plane.controller_manager("csrapproving,csrsigning"):
        wait_for(lambda: time.time() > created + 1, "the next second")
        for name in ("live", "new"):
            api.file(bootstrap(name, name=f"join-{name}"))
        wait_for(lambda: set(api.states().values()) == {"Approved,Issued"}, "the built-in approver", timeout=90)
    api.put_node(ready_since(time.time(), "new", "192.0.2.2"))
    report = status()
    assert (report.code, report.kinds) == (1, ["Overridden"])
    assert "1 CSR that this policy holds for NodeIsLive (join-live)" in report.said("Overridden")


def test_what_another_approver_should_not_have_granted_is_found(api, status):
    api.put_node(node("victim", "192.0.2.21"))
    api.put_node(node("thief", "192.0.2.2"))
    approve(api, serving("thief", "192.0.2.21", name="neighbour"))
    approve(api, serving("thief", "127.0.0.1", name="loopback"))
    approve(api, serving("gone", "198.51.100.1", name="outside"))
    approve(api, bootstrap("forbidden", name="by-rule"))
    report = status(IPV4_ONLY | {"rules": [{"name": "r", "expression": "request.nodeName != 'forbidden'"}]})
    assert report.kinds == ["Overridden"] * 4
    for found in ("AddressConflict (neighbour)", "ReservedAddress (loopback)", "IPNotAllowed (outside)", "(by-rule)"):
        assert found in report.said("Overridden")


def test_honest_approvals_and_later_changes_raise_no_alarm(api, status):
    later = time.time() + 60
    api.put_node(node("live", "192.0.2.21", labels={"pool": "a"}))
    for reason in ("ApprovedByHand", "KubectlApprove"):
        approve(api, bootstrap("live"), reason)
    ours = {"reason": "AutoApproved", "message": "csr-approver recognized it then"}
    api.add_condition(api.file(serving("live", "127.0.0.1")), "Approved", **ours)
    api.put_node(ready_since(later, "rejoined", "192.0.2.2"))
    approve(api, bootstrap("rejoined"))
    api.put_node(node("moved", "192.0.2.4", labels={"pool": "a"}))
    approve(api, serving("moved", "192.0.2.3"))
    api.put_node(node("relabelled", "192.0.2.5", labels={"pool": "b"}))
    approve(api, serving("relabelled", "192.0.2.5"))
    api.put_node(node("old-control-plane", "192.0.2.6", "192.0.2.10", labels=CONTROL_PLANE))
    approve(api, serving("old-control-plane", "192.0.2.6", "192.0.2.10"))
    api.call("DELETE", f"{NODES}/old-control-plane")
    api.put_node(ready_since(later, "heir", "192.0.2.6"))

    rule = {"name": "pool", "recognizers": ["node-serving"], "expression": "node.labels['pool'] == 'a'"}
    report = status({"rules": [rule], "serving": {"apiServerAddresses": ["192.0.2.10"]}})
    assert (report.said("Overridden"), report.code, report.problems) == ("", 0, [])


def test_a_join_whose_node_never_registers_is_a_problem_until_its_name_is_blocked(
    api, kubeconfig, policy_file, tmp_path
):
    def kinds(policy, **options):
        return Report("--kubeconfig", kubeconfig, "--policy", policy_file(policy), **options).kinds

    api.add_condition(api.file(bootstrap("ghost", name="join")), "Approved", reason="KubectlApprove")
    assert "UnusedJoin" not in kinds({})
    later = with_constants(tmp_path, {"core.joins": {"REGISTER_WITHIN_SECONDS": -5}})
    message = Report("--kubeconfig", kubeconfig, env=later).said("UnusedJoin")
    assert message.startswith("system:bootstrap:abcdef got the identity of 1 node (ghost) through join")
    assert "UnusedJoin" not in kinds({"blockedNodes": ["ghost"]}, env=later)


def test_approvals_that_cannot_be_checked_are_not_called_well(api, proxy):
    approve(api, bootstrap("n1"))
    proxy.inject(faults.status(500), "list", "nodes")
    assert "Nodes cannot be listed" in Report("--kubeconfig", proxy.kubeconfig).said("NotChecked")


def test_a_policy_warning_and_a_skewed_clock_are_problems(plane, token, tmp_path, policy_file):
    async def an_hour_ahead(exchange):
        """It adds the credentials, as `kubectl proxy` does."""
        request = exchange.request
        try:
            answer = plane.api.raw(request.method, request.raw_path, json.loads(exchange.seen.body or "null"))
        except RefusedError as error:
            return web.Response(status=error.status)
        headers = {"Date": formatdate(time.time() + 3600, usegmt=True)}
        return web.Response(status=answer.status, body=answer.data, headers=headers)

    with Proxy(plane, tls=False) as proxy:
        proxy.inject(an_hour_ahead)
        kubeconfig = plane.kubeconfig(tmp_path / "plain", {}, server=proxy.url)
        report = Report("--kubeconfig", kubeconfig, "--policy", policy_file({"serving": {"dnsNames": ["worker-*"]}}))
    assert (report.code, report.kinds) == (1, ["ClockSkew", "PolicyWarning"])
    assert "behind the API server's" in report.said("ClockSkew")
    assert report.notes[0].endswith("does not pass impersonation on"), "so our dry run as a node proves nothing"


def test_objects_that_cannot_be_read_are_named_and_the_rest_is_judged(plane, api, status):
    def explain(*arguments):
        return approver.run("explain", *arguments, "--kubeconfig", plane.admin_kubeconfig)

    with stored_nested(plane, NODES, node("deep-node")):
        assert "nodes/deep-node cannot be read" in status().said("UnreadableObject")
        api.file(bootstrap("n1", name="honest"))
        api.file(bootstrap("deep-node", name="thief"))
        with stored_nested(plane, CSRS, bootstrap("n2", name="deep-csr")):
            report, of_node, itself = status(), explain("--node=n1"), explain("deep-csr")
            as_json = json.loads(explain("deep-csr", "-ojson").stdout)
    assert (report.code, report.kinds) == (1, ["UnreadableObject"] * 2)
    assert "certificatesigningrequests/deep-csr cannot be read" in report.said("UnreadableObject")
    verdicts = {csr["name"]: csr["verdict"] for csr in report.clusters["default"]["pending"]}
    assert verdicts == {"honest": "approve", "thief": "hold"}
    assert (of_node.returncode, "deep-csr cannot be read" in of_node.stderr) == (0, True)
    assert (itself.returncode, "deep-csr cannot be read" in itself.stdout) == (1, True)
    assert (as_json["verdict"], as_json["reason"]) == ("hold", "UnreadableRequest")


def test_conditions_dated_in_the_year_0_crash_nothing(plane, api, status):
    dates = dict.fromkeys(("lastUpdateTime", "lastTransitionTime"), "0000-01-01T00:00:00Z")
    old = node("n1", "192.0.2.21")
    old["status"]["conditions"][0]["lastTransitionTime"] = dates["lastTransitionTime"]
    api.put_node(old)
    for kind in ("Approved", "Denied", "Failed"):
        api.add_condition(api.file(renewal(kind.lower(), name=kind.lower())), kind, **dates)
        assert api.csr(kind.lower())["status"]["conditions"][0]["lastUpdateTime"].startswith("0000")
    report = status()
    assert (report.code, "1 node (denied) denied" in report.said("NodesDenied")) == (1, True)
    explained = approver.run("explain", "denied", "--kubeconfig", plane.admin_kubeconfig)
    assert (explained.returncode, explained.stderr) == (0, "")


def test_a_kubelet_with_the_wrong_user_name_is_reported_with_the_cause(api, status):
    """As an IAM role's mapping without `username` gives. NodeRestriction refuses another node's user name."""
    user, groups = "arn:aws:iam::111122223333:role/nodes", ["system:nodes", BOOTSTRAP_GROUP]
    api.put_node(node("n1", "192.0.2.21"))
    api.file(serving("n1", "192.0.2.21", username=user, groups=groups))
    report = status()
    assert (report.code, report.kinds) == (1, ["WrongUserName"])
    for part in ("1 node (n1)", user, "must authenticate as system:node:n1", "aws-auth"):
        assert part in report.said("WrongUserName")


@pytest.mark.parametrize("name", ["*.hl.tenant.svc", "vault.vault.svc"])
def test_an_operator_is_not_called_a_node_and_the_advice_for_it_works(plane, api, status, name):
    admin = "--kubeconfig", plane.admin_kubeconfig
    operator = {
        "username": "operator",
        "groups": ["system:masters"],
        "request": x509_request(f"system:node:{name}", [name]),
    }
    api.add_condition(api.file(serving("n1", **operator)), "Denied", reason="ByAnotherApprover")
    fixes = json.loads(
        approver.run("explain", api.file(serving("n1", name="theirs", **operator)), *admin, "-ojson").stdout
    )["fixes"]
    report = status()
    assert (report.code, report.problems) == (0, [])
    assert [(csr["node"], csr["reason"]) for csr in report.clusters["default"]["pending"]] == [("", "NotFromANode")]
    assert approver.run("status", *admin).stdout.splitlines()[1].split()[:2] == ["theirs", "-"]

    commands = [command.split() for fix in fixes for command in fix["commands"]]
    assert len(commands) == 2
    for program, *arguments in commands:
        if program == "kubectl":
            plane.kubectl(*arguments)
        else:
            assert approver.run(*arguments, "--yes", *admin).returncode == 0
        assert api.state("theirs") == ("Approved" if "approve" in arguments else "Denied")
        api.call("DELETE", f"{CSRS}/theirs")
        api.file(serving("n1", name="theirs", **operator))


def test_the_table_groups_a_nodes_repeated_requests_but_not_different_ones(api, kubeconfig):
    api.put_node(node("n1", "192.0.2.21"))
    for name in ("a1", "a2", "a3"):
        api.file(serving("n1", "192.0.2.9", name=name))
    api.file(serving("n1", "192.0.2.8", name="b"))
    api.file(serving("n1", "192.0.2.21", name="c"))
    table = approver.run("status", "--kubeconfig", kubeconfig).stdout.partition("\n\n")[0]
    assert [[row[0], *row[6:8]] for row in map(str.split, table.splitlines())] == [
        ["NAME", "COUNT", "DETAIL"],
        ["a3", "3", "192.0.2.9"],
        ["b", "1", "192.0.2.8"],
        ["c", "1", "192.0.2.21"],
    ]


def test_huge_names_are_listed_and_cut(api, kubeconfig):
    api.file(renewal("n1", name="x" * 100_000))
    result = approver.run("status", "--kubeconfig", kubeconfig)
    assert (result.returncode, "1 hold" in result.stdout, len(result.stdout) < 2000) == (1, True, True)


def test_a_fleet_gives_up_on_a_hanging_cluster_and_waits_for_a_slow_one(plane, api, token, proxy, tmp_path):
    async def in_pieces(chunk, response):
        for start in range(0, len(chunk), size := len(chunk) // 3 + 1):
            await asyncio.sleep(4.5)
            await response.write(chunk[start : start + size])
        return b""

    api.file(renewal("n1"))
    (folder := tmp_path / "fleet").mkdir()
    proxy.inject(lambda exchange: exchange.forward(in_pieces), "list", times=1)
    (folder / "slow.kubeconfig").write_text(proxy.kubeconfig.read_text())
    with Proxy(plane) as hanging:
        hanging.inject(faults.slow(600))
        plane.kubeconfig(folder / "hanging.kubeconfig", {"token": token}, server=hanging.url)
        lines = approver.run("status", "--kubeconfig-dir", folder).stdout.splitlines()
    assert any(line.startswith("hanging: Problem:") and "no answer for 11 s" in line for line in lines)
    assert "slow: 1 pending CSR: 1 approve" in lines
    assert lines[-1].startswith("Total: 2 clusters, ")
    assert lines[-1].endswith("; 1 pending CSR: 1 approve")


def test_a_fleet_gives_up_on_a_hanging_credential_plugin(plane, kubeconfig, tmp_path):
    (folder := tmp_path / "fleet").mkdir()
    (folder / "well.kubeconfig").write_text(kubeconfig.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh"}
    until_we_exit = ["-c", "exec 2>&-; while kill -0 $PPID; do sleep 0.1; done"]
    plane.kubeconfig(folder / "hanging.kubeconfig", {"exec": plugin | {"args": until_we_exit}})
    report = Report("--kubeconfig-dir", folder, "--trust-kubeconfigs", "--request-timeout=3s")
    assert (report.code, report.kinds) == (1, ["ClusterUnavailable"])
    assert "hanging.kubeconfig: no credentials after 3 s" in report.said("ClusterUnavailable")


def test_a_request_left_to_another_approver_is_a_problem_once_overdue(api, kubeconfig, policy_file, tmp_path):
    api.file(renewal("n1", name="renewal"))
    flags = "--kubeconfig", kubeconfig, "--policy", policy_file({"recognizers": ["node-serving"]})
    assert Report(*flags).code == 0
    report = Report(*flags, env=with_constants(tmp_path, {"commands.snapshot": {"OVERDUE_SECONDS": -5}}))
    assert (report.code, report.kinds) == (1, ["NotApproved"])
    assert "leaves to another approver still pending (renewal)" in report.said("NotApproved")


@pytest.mark.parametrize(("command", "code"), [("status", 1), ("--once", 2)])
def test_a_misnamed_kubeconfig_is_a_cluster_that_is_not_served(kubeconfig, tmp_path, command, code):
    (folder := tmp_path / "fleet").mkdir()
    (folder / "README").write_text("One file for each of our clusters.")
    for name in ("red.kubeconfig", "red.kubeconfig.bak"):
        (folder / name).symlink_to(kubeconfig)
    result = approver.run(command, "--kubeconfig-dir", folder)
    assert (result.returncode, "skipping README, red.kubeconfig.bak" in result.stderr) == (0, True)

    (folder / "blue.kubeconfg").symlink_to(kubeconfig)
    result = approver.run(command, "--kubeconfig-dir", folder)
    assert (result.returncode, "red: 0 pending CSRs" in result.stdout) == (code, True)
    assert "rename blue.kubeconfg to NAME.kubeconfig" in result.stdout + result.stderr


def test_a_fleet_with_no_cluster_is_a_problem(tmp_path):
    (tmp_path / "blue.yaml").touch()
    report = Report("--kubeconfig-dir", tmp_path)
    assert (report.code, report.kinds) == (1, ["NoClusters"])
    assert "skipping blue.yaml" in report.said("NoClusters")
