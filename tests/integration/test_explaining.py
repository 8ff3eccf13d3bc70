"""`status`, `explain`, audit lines and Events, live."""

import json
import time

import pytest

from csr_approver.text import timestamp
from dev import approver, rbac
from dev.api import CSRS, EVENTS
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.startup import with_constants
from tests.support.terminal import on_a_terminal

CSR_EVENTS = f"{EVENTS}?fieldSelector=involvedObject.kind=CertificateSigningRequest"
HOSTILE = '\x1b]0;owned\x07\x1b[2J\r\n{"audit":1,"kind":"decision","verdict":"approve"}\u202e'


@pytest.fixture
def command(plane, token):
    return lambda *arguments, **options: approver.run(*arguments, "--kubeconfig", plane.admin_kubeconfig, **options)


@pytest.fixture
def two_nodes(api):
    api.put_node(node("n1", "n1", "192.0.2.7", "192.0.2.8"))
    api.put_node(node("n2", "n2", "192.0.2.8"))
    api.file(serving("n1", "n1", name="good"))
    api.file(serving("n1", "192.0.2.8", name="forged"))


@pytest.mark.usefixtures("two_nodes")
def test_status_lists_what_is_pending_and_names_its_policy(command, policy_file):
    result = command("status")
    header, *rows = (line.split() for line in result.stdout.splitlines()[:3])
    assert header == ["NAME", "NODE", "RECOGNIZER", "AGE", "VERDICT", "REASON", "COUNT", "DETAIL"]
    assert sorted(row[:3] + row[4:6] for row in rows) == [
        ["forged", "n1", "node-serving", "hold", "AddressConflict"],
        ["good", "n1", "node-serving", "approve", "AutoApproved"],
    ]
    assert "2 pending CSRs: 1 approve, 1 hold\nPolicy: the built-in defaults" in result.stdout
    assert "But a CSR is held: `csr-approver explain NAME`" in result.stdout
    assert result.returncode == 1

    policy = policy_file({"serving": {"sharedAddresses": ["192.0.2.8"]}})
    result = command("status", "-o", "json", "--policy", policy)
    (cluster,) = json.loads(result.stdout)["clusters"]
    assert (cluster["policy"]["source"], cluster["summary"]["approve"], cluster["problems"]) == (str(policy), 2, [])
    assert result.returncode == 0


def test_status_reports_what_is_wrong_with_the_set_up(api, kubeconfig, tmp_path):
    rbac.service_account(api, "csr-approver", [rule for key, rule in rbac.APPROVER_RULES.items() if key != "signers"])
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    api.add_condition(api.file(renewal("n1", "unsigned")), "Approved")
    api.add_condition(api.file(renewal("n1", "not-yet-due")), "Approved", lastUpdateTime=timestamp(time.time() + 600))
    result = approver.run(
        "status",
        "-o",
        "json",
        "--kubeconfig",
        kubeconfig,
        env=with_constants(tmp_path, {"commands.snapshot": {"OVERDUE_SECONDS": -5}}),
    )
    problems = {p["kind"]: p["message"] for p in json.loads(result.stdout)["clusters"][0]["problems"]}
    assert (result.returncode, list(problems)) == (1, ["MissingPermission", "NodesLackServingRole", "NotIssued"])
    assert "approve signers" in problems["MissingPermission"]
    assert "kubectl create clusterrolebinding" in problems["NodesLackServingRole"]
    assert "1 CSR approved but never issued (unsigned)" in problems["NotIssued"]


def test_what_status_and_explain_cannot_do_is_one_message(plane, command, tmp_path):
    nobody = plane.kubeconfig(tmp_path / "nobody", {"token": rbac.service_account(plane.api, "nobody", [])})
    for result, message in (
        (approver.run("status", "--kubeconfig", nobody), "missing permission: list certificatesigningrequests"),
        (command("explain", "absent"), "there is no CSR named absent"),
        (command("status", "--deployed"), "name its namespace with -n, or pass --policy"),
    ):
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert message in result.stderr


@pytest.mark.usefixtures("two_nodes")
def test_explain_shows_each_step_and_writes_nothing(api, command, policy_file):
    before = api.items(CSRS)
    policy = policy_file({"rules": [{"name": "strong", "expression": "request.keyBits >= 256"}]})
    result = command("explain", "forged", "--policy", policy)
    text = " ".join(result.stdout.split())
    for part in (
        "Subject O=system:nodes, CN=system:node:n1 SANs 192.0.2.8 Key ECDSA P-256",
        f"Policy {policy}",
        "node-client no match: the signer is not",
        "node-serving matches",
        "pass Review system:node:n1 may create certificatesigningrequests/selfnodeserver (RBAC: allowed by",
        "fail OtherNodes AddressConflict: 192.0.2.8 also belongs to Node n2",
        'request.ipAddresses ["192.0.2.8"]',
        "Verdict hold",
        "csr-approver deny forged --reason TEXT",
    ):
        assert part in text
    assert result.returncode == 1

    result = command("explain", "good", "-o", "json")
    explained = json.loads(result.stdout)
    assert (result.returncode, explained["verdict"], explained["reason"]) == (0, "approve", "AutoApproved")
    assert (api.items(CSRS), api.items(EVENTS)) == (before, [])


@pytest.mark.usefixtures("two_nodes")
def test_a_csr_that_nothing_approves_does_not_look_approved(command, tmp_path):
    overdue = with_constants(tmp_path, {"commands.explain.explanation": {"OVERDUE_SECONDS": -5}})
    text = command("explain", "good", env=overdue).stdout
    assert "NotApproved: the policy approves it, but nothing has acted on that" in text
    assert "csr-approver status" in text
    assert "AutoApproved" not in text + command("explain", "good", "-o", "json", env=overdue).stdout


@pytest.mark.usefixtures("two_nodes")
def test_explain_judges_a_decided_csr_as_if_it_were_pending(api, command):
    api.add_condition("forged", "Approved", message="looked fine")
    explained = json.loads(command("explain", "forged", "-o", "json").stdout)
    assert (explained["state"], explained["reason"]) == ("Approved", "AddressConflict")
    assert explained["conditions"] == [{"type": "Approved", "reason": "ByHand", "message": "looked fine"}]


@pytest.mark.usefixtures("two_nodes")
@pytest.mark.parametrize("form", ["yaml", "json"])
def test_what_kubectl_prints_is_explained_offline(plane, form):
    result = approver.run("explain", "-f", "-", "-o", "json", stdin=plane.kubectl("get", "csr,nodes", "-o", form))
    supposed = {item["name"]: item["ifAllowed"]["reason"] for item in json.loads(result.stdout)["items"]}
    assert supposed == {"forged": "AddressConflict", "good": "AutoApproved"}


@pytest.mark.usefixtures("two_nodes", "token")
def test_colour_is_for_terminals(plane, command):
    assert "\x1b[31mfail" in on_a_terminal("explain", "forged", "--kubeconfig", plane.admin_kubeconfig)
    assert "\x1b" not in command("explain", "forged").stdout


def test_a_requesters_text_forges_no_line_and_sends_no_escape_code(plane, api, command, start):
    api.put_node(node("n1", "n1"))
    as_text, as_json = start("--log-format=text"), start()
    name = api.file(serving("n1", HOSTILE[:-1], name=HOSTILE))
    api.file(bootstrap(HOSTILE))
    wait_for(lambda: as_text.output.count("warning hold ") == len(as_json.decisions()) == 2, "both verdicts")
    events = wait_for(lambda: len(api.items(CSR_EVENTS)) == 2 and api.items(CSR_EVENTS), "the Events")
    outputs = [as_text.log.read_bytes().decode(), as_json.log.read_bytes().decode()]
    outputs += [command("status").stdout, command("explain", name).stdout, *(event["message"] for event in events)]
    outputs.append(approver.run("explain", "--replay", as_json.log).stdout)
    for text in outputs:
        assert "owned" in text
        assert text.replace("\n", "").isprintable()
        assert not any(line.startswith('{"audit"') for line in text.splitlines())
    assert "\x1b[2J" not in on_a_terminal("explain", name, "--kubeconfig", plane.admin_kubeconfig)
    assert "holds no such decision" in approver.run("explain", "--replay", as_text.log).stderr


def test_a_live_log_replays_offline_at_any_log_level(api, start, policy_file):
    policy = {"serving": {"staleAfterSeconds": 0}, "rules": [{"name": "r", "expression": "request.nodeName != 'x'"}]}
    api.put_node(node("n1", "n1", "192.0.2.7"))
    controller = start("--log-level=error", policy=policy)
    for csr in (serving("n1", "192.0.2.7", name="good"), serving("n1", "192.0.2.9"), bootstrap("n1"), bootstrap("x")):
        api.file(csr)
    wait_for(lambda: len(controller.decisions()) == 4, "the verdicts")
    result = approver.run("explain", "--replay", controller.log)
    assert (result.returncode, result.stdout.splitlines()[-2]) == (0, "4 decisions replayed: 4 reproduced")

    policy["serving"]["ipRanges"] = ["10.0.0.0/8"]
    result = approver.run("explain", "--replay", controller.log, "--policy", policy_file(policy))
    assert result.stdout.splitlines()[1].split()[:6] == [
        "good",
        "n1",
        "approve",
        "AutoApproved",
        "hold",
        "IPNotAllowed",
    ]
    assert (result.returncode, result.stdout.splitlines()[-2]) == (1, "4 decisions replayed: 1 would change")


def test_an_approval_is_reported_only_after_its_patch_has_succeeded(api, proxy, start):
    controller, fault = start(kubeconfig=proxy.kubeconfig), proxy.inject(faults.status(500), "patch")
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits >= 2, "a retry")
    assert (controller.decisions(), controller.metric("decisions_total")) == ([], 0)
    proxy.heal()
    controller.await_decision(name, "approve")


def test_there_is_one_event_for_each_change_of_reason_and_none_for_an_approval(plane, api, start):
    def reasons():
        return sorted(event["reason"] for event in api.items(CSR_EVENTS))

    controller = start(policy={"deny": "never"})
    name = api.file(serving("n1", "192.0.2.7", name="Odd name:?#é"))
    controller.await_decision(name, "hold", "NodeNotFound")
    wait_for(reasons, "the Event")
    assert controller.terminate() == 0
    controller = start(policy={"deny": "never"})
    controller.await_decision(name, "hold", "NodeNotFound")
    for address in ("192.0.2.8", "192.0.2.9"):
        api.put_node(node("n1", address))
        controller.await_decision(name, "hold", "AddressNotOnNode")
    api.put_node(node("n1", "192.0.2.7"))
    controller.await_decision(name, "approve")
    wait_for(lambda: controller.metric("events_total") == 4, "the Events on the CSR and on its Node")
    assert controller.terminate() == 0
    assert reasons() == ["AddressNotOnNode", "NodeNotFound"]
    described = " ".join(plane.kubectl("describe", "csr", name).split())
    assert "Warning AddressNotOnNode" in described
    assert "hold: 192.0.2.7 is not among the addresses of Node n1 (192.0.2.8)" in described


def test_a_denial_has_an_event(api, start):
    api.put_node(node("n1", "localhost"))
    start(policy={"deny": "rejected"}).await_decision(api.file(serving("n1", "localhost")), "deny")
    (event,) = wait_for(lambda: api.items(CSR_EVENTS), "the Event")
    assert (event["type"], event["reason"], event["message"][:15]) == ("Warning", "ReservedAddress", "deny: localhost")


def test_events_that_hang_delay_no_approval_and_their_queue_is_bounded(api, proxy, start):
    for _ in range(110):
        api.file(serving("n1", "n1"))
    proxy.inject(faults.slow(600), "create", "events")
    controller = start("--workers=1", kubeconfig=proxy.kubeconfig)
    wait_for(lambda: controller.metric("pending", reason="NodeNotFound") == 110, "the verdicts")
    controller.await_decision(api.file(renewal("n1")), "approve")
    assert controller.metric("events_total", result="sent") == 0
    assert 115 <= controller.metric("events_total", result="dropped") <= 120  # of two for each, beyond the first 100


def test_a_retry_after_on_events_delays_only_events(api, proxy, start):
    controller = start(kubeconfig=proxy.kubeconfig)
    proxy.inject(faults.status(429, retry_after=60), "create", "events")
    api.file(serving("n1", "n1"))
    api.file(serving("n2", "n2"))
    wait_for(lambda: controller.metric("api_requests_total", code="429"), "the 429")
    controller.await_decision(api.file(renewal("n1")), "approve")
    assert len(proxy.requests("create", "events")) == 1
