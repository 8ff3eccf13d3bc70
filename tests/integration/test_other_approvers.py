"""`Overridden` means that another approver defeated the policy then in force, for the controller and `status` alike."""

import time

from dev import approver as commands
from dev.objects import bootstrap, node, renewal, serving
from tests.support import proxy as faults
from tests.support.helm import render
from tests.support.status import Report


def settle(api, approver):
    """What was decided before this has been compared."""
    approver.await_decision(api.file(renewal("n9")), "approve")


def test_a_persons_approval_is_no_override_and_another_approvers_is(plane, api, kubeconfig, start):
    api.put_node(node("n1"))
    time.sleep(1)  # Times are recorded to the second.
    approver = start()
    for name in ("ours", "kubectl", "theirs"):
        approver.await_decision(api.file(bootstrap("n1", name)), "hold", "NodeIsLive")
    commands.run("approve", "ours", "--reason=rebuilt", "--yes", "--kubeconfig", plane.admin_kubeconfig)
    plane.kubectl("certificate", "approve", "kubectl")
    api.add_condition("theirs", "Approved", reason="AutoApproved", message="Auto approving")
    approver.await_message("someone else approved theirs")
    settle(api, approver)
    assert set(api.states().values()) == {"Approved"}
    assert approver.metric("overridden_total") == approver.metric("overridden_total", reason="NodeIsLive") == 1
    assert "1 CSR that this policy holds for NodeIsLive (theirs)" in Report("--kubeconfig", kubeconfig).said(
        "Overridden"
    )


def test_an_approval_of_what_we_could_not_judge_is_no_override(api, proxy, start):
    approver = start(kubeconfig=proxy.kubeconfig)
    proxy.inject(faults.status(500), "create", "subjectaccessreviews", when=lambda seen: b"node:n1" in seen.body)
    approver.await_decision(name := api.file(renewal("n1")), "hold", "ReviewUnanswered")
    api.add_condition(name, "Approved")
    settle(api, approver)
    assert (approver.metric("overridden_total"), approver.messages("someone else")) == (0, [])


def test_an_approval_from_before_the_policy_is_no_override_even_if_we_hear_of_it_later(api, proxy, start, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("{}")
    approver = start("--dry-run", "--policy", policy, kubeconfig=proxy.kubeconfig)
    api.put_node(node("n1", "192.0.2.7"))
    approver.await_decision(before := api.file(serving("n1", "192.0.2.7")), "approve")
    proxy.silence_watches("certificatesigningrequests")
    api.add_condition(before, "Approved")
    time.sleep(2)  # Times are recorded to the second.
    policy.write_text("serving: {ipRanges: [198.51.100.0/24]}")
    approver.await_decision(before, "hold", "IPNotAllowed")
    proxy.cut_watches()
    approver.await_decision(after := api.file(serving("n1", "192.0.2.7")), "hold", "IPNotAllowed")
    api.add_condition(after, "Approved", lastUpdateTime="2001-01-01T00:00:00Z")
    approver.await_message(f"someone else approved {after}")
    assert approver.metric("overridden_total") == 1


def test_status_leaves_out_an_approval_from_before_the_installed_policy(plane, api, token):
    config_maps = "/api/v1/namespaces/kube-system/configmaps"
    api.call("POST", config_maps, render({}).policy_map)
    try:
        api.add_condition(api.file(bootstrap("n1", "before")), "Approved")
        time.sleep(1)  # Times are recorded to the second.
        strict = {"data": {"policy.yaml": "bootstrap: {nodeNames: [worker]}"}}
        api.call("PATCH", f"{config_maps}/csr-approver", strict)
        api.add_condition(api.file(bootstrap("n2", "after")), "Approved")
        said = Report("--kubeconfig", plane.admin_kubeconfig).said("Overridden")
    finally:
        api.call("DELETE", f"{config_maps}/csr-approver")
    assert "1 CSR that this policy holds for NodeNameNotAllowed (after)" in said


def test_a_condition_dated_in_the_year_0000_stops_neither_status_nor_the_controller(api, kubeconfig, start):
    approver = start()
    for kind in ("Approved", "Denied"):
        approver.await_decision(name := api.file(serving(kind.lower(), "127.0.0.1", name=kind.lower())), "hold")
        api.add_condition(name, kind, lastUpdateTime="0000-06-01T00:00:00Z")
        assert api.csr(name)["status"]["conditions"][0]["lastUpdateTime"].startswith("0000")
    approver.await_message("someone else approved approved")
    assert {"Overridden", "NodesDenied"} <= set(Report("--kubeconfig", kubeconfig).kinds)
