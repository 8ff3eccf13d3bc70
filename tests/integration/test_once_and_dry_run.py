import pytest

from csr_approver.controller.once import PATIENCE
from dev import approver, rbac
from dev.api import EVENTS, in_parallel
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from dev.programs import ROOT
from tests.support import proxy as faults
from tests.support.startup import with_constants
from tests.support.terminal import on_a_terminal

ONCE = "--once", "--policy", approver.DEFAULT_POLICY


@pytest.fixture
def impatient(tmp_path):
    return with_constants(tmp_path, {"controller.once": {"PATIENCE": 3}})


def test_once_exits_0_only_if_nothing_is_held(api, kubeconfig):
    def once():
        result = approver.run(*ONCE, "--kubeconfig", kubeconfig)
        return result.returncode, result.stdout

    assert once() == (0, "0 pending CSRs: 0 approved, 0 denied, 0 held, 0 ignored\n")
    api.file(renewal("n1", "renewal"))
    api.file(serving("n1", "n1", name="serving"))
    assert once() == (1, "2 pending CSRs: 1 approved, 0 denied, 1 held (1 NodeNotFound), 0 ignored\n")
    assert api.states() == {"renewal": "Approved", "serving": "Pending"}
    assert sorted((event["involvedObject"]["kind"], event["reason"]) for event in api.items(EVENTS)) == [
        ("CertificateSigningRequest", "NodeNotFound"),
        ("Node", "NodeNotFound"),
    ]
    api.put_node(node("n1", "n1"))
    assert once() == (0, "1 pending CSR: 1 approved, 0 denied, 0 held, 0 ignored\n")


def test_once_does_not_report_success_for_a_patch_that_failed(api, proxy, impatient):
    api.file(renewal("n1"))
    proxy.inject(faults.status(500), "patch")
    result = approver.run(*ONCE, "--kubeconfig", proxy.kubeconfig, env=impatient)
    assert (result.returncode, result.stdout.split(", ")[-1]) == (1, "1 left pending by errors\n")


@pytest.mark.parametrize(("verb", "resource"), [("list", "nodes"), ("create", "subjectaccessreviews"), ("patch", None)])
def test_once_retries_what_fails_for_a_while(api, proxy, verb, resource):
    in_parallel(api.file, [bootstrap(f"n{number}") for number in range(100)])
    fault = proxy.inject(faults.status(503), verb, resource, times=2, when=lambda seen: b"any-node" not in seen.body)
    result = approver.run(*ONCE, "--kubeconfig", proxy.kubeconfig)
    assert (result.returncode, fault.hits, set(api.states().values())) == (0, 2, {"Approved"})


@pytest.mark.parametrize("resource", ["services", "endpointslices"])
def test_once_retries_the_reads_for_a_serving_request(api, proxy, policy_file, resource):
    api.put_node(node("n1", "192.0.2.7"))
    name = api.file(serving("n1", "192.0.2.7"))
    fault = proxy.inject(faults.status(503), None, resource, times=1)
    result = approver.run("--once", "--kubeconfig", proxy.kubeconfig, "--policy", policy_file({}))
    assert (result.returncode, fault.hits, api.state(name)) == (0, 1, "Approved")


def test_once_retries_a_second_review_after_the_first_was_refused(api, proxy):
    name = api.file(bootstrap("n1", username="system:node:n1"))
    fault = proxy.inject(faults.status(503), "create", times=1, when=lambda seen: b'"nodeclient"' in seen.body)
    result = approver.run(*ONCE, "--kubeconfig", proxy.kubeconfig)
    assert (result.returncode, fault.hits, api.state(name)) == (0, 1, "Approved")


def test_once_does_not_wait_where_every_read_has_worked(api, kubeconfig, policy_file, tmp_path):
    api.file(renewal("n1"))
    policy = policy_file({"rules": [{"name": "r", "expression": "node.labels['pool'] == 'a'"}]})
    patient = with_constants(tmp_path, {"controller.once": {"PATIENCE": 3600}})
    result = approver.run("--once", "--kubeconfig", kubeconfig, "--policy", policy, env=patient)
    assert (result.returncode, "1 held (1 RuleError)" in result.stdout) == (1, True)


def test_once_is_as_patient_as_the_manual_says():
    assert f"cannot list within {PATIENCE} s" in (ROOT / "docs/command-line.md").read_text()


def test_once_stops_for_a_missing_permission(api, proxy):
    rbac.service_account(api, "csr-approver", [rule for key, rule in rbac.APPROVER_RULES.items() if key != "approval"])
    proxy.inject(faults.slow(0.3), "create", "subjectaccessreviews")  # It must not stop before it has said why.
    result = approver.run(*ONCE, "--kubeconfig", proxy.kubeconfig)
    assert result.returncode == 2
    assert "missing permission: patch certificatesigningrequests/approval" in result.stderr


def test_once_gives_up_on_a_server_that_keeps_failing(proxy, policy_file, impatient):
    proxy.inject(faults.status(503))
    result = approver.run("--once", "--kubeconfig", proxy.kubeconfig, "--policy", policy_file({}), env=impatient)
    assert result.returncode == 2
    assert "error: gave up after 3 s" in result.stderr


def test_a_long_backlog_has_a_progress_bar_on_a_terminal(api, proxy):
    in_parallel(api.file, [bootstrap(f"n{number}") for number in range(120)])
    proxy.inject(faults.slow(0.2), "patch")
    screen = on_a_terminal(*ONCE, "--kubeconfig", proxy.kubeconfig)
    assert "Judging" in screen
    assert "/120" in screen
    assert "info    approve csr-" in screen
    assert screen.rstrip().endswith("120 pending CSRs: 120 approved, 0 denied, 0 held, 0 ignored")


def test_a_dry_run_writes_nothing_and_needs_no_right_to(api, proxy, start, policy_file):
    writing = ("approval", "signers", "events", "leases")
    rbac.service_account(api, "csr-approver", [rule for key, rule in rbac.APPROVER_RULES.items() if key not in writing])
    api.put_node(node("n1", "n1"))
    policy = {"serving": {"staleAfterSeconds": 0}}
    controller = start("--dry-run", "--leader-elect", kubeconfig=proxy.kubeconfig, policy=policy)
    for csr, verdict in ((renewal("n1"), "approve"), (serving("n1", "other"), "deny"), (bootstrap("n1"), "hold")):
        line = controller.await_decision(api.file(csr), verdict)
        assert (line["dryRun"], line["msg"][:8]) == (True, "dry run:")
        assert controller.metric("decisions_total", verdict=verdict) == 1
    result = approver.run("--once", "--dry-run", "--kubeconfig", proxy.kubeconfig, "--policy", policy_file(policy))
    assert result.stdout.startswith("3 pending CSRs: 1 would be approved, 1 would be denied, 1 held")
    assert controller.terminate() == 0
    assert controller.messages("permission") == []
    writes = {seen.resource for seen in proxy.seen if seen.verb not in ("get", "list", "watch")}
    assert writes == {"subjectaccessreviews", "selfsubjectaccessreviews"}


def test_a_dry_run_gives_its_verdict_even_where_another_approver_was_quicker(api, proxy, start):
    controller = start("--dry-run", "--workers=1", kubeconfig=proxy.kubeconfig)
    fault = proxy.inject(faults.slow(2), "create", "subjectaccessreviews", times=1)
    names = [api.file(renewal("n1")), api.file(renewal("n2"))]
    wait_for(lambda: fault.hits, "the first review")
    for name in names:
        api.add_condition(name, "Approved")
    for name in names:
        controller.await_decision(name, "approve")
    assert len(controller.decisions()) == 2
