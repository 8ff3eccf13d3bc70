"""The policy, where it needs a live cluster: real Nodes, the server's certificate, DNS and time."""

import time

import pytest

from dev import rbac
from dev.api import LEASE, NODES, RefusedError
from dev.controlplane import API_IP, API_NAME
from dev.objects import BOOTSTRAP_GROUP, CONTROL_PLANE, bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.dns_server import SILENT, DnsServer

AS_N1 = {"username": "system:node:n1", "groups": ["system:nodes"]}


def test_a_node_can_claim_any_address_but_not_the_control_plane_label(api, start):
    api.put_node(node("n1"))
    api.put_node(node("n2", "192.0.2.8"))
    approver = start()
    claims = {
        "192.0.2.8": "AddressConflict",
        "n2": "AddressConflict",
        "kubernetes.default.svc": "ReservedAddress",
        "*.example.test": "MalformedName",
        API_NAME: "APIServerAddress",
        API_IP: "APIServerAddress",
    }
    api.call("PATCH", f"{NODES}/n1/status", {"status": node("n1", *claims)["status"]}, AS_N1)
    names = {address: api.file(serving("n1", address)) for address in claims}
    for address, reason in claims.items():
        approver.await_decision(names[address], "hold", reason)
    with pytest.raises(RefusedError, match=r"^403 "):
        api.call("PATCH", f"{NODES}/n1", {"metadata": {"labels": CONTROL_PLANE}}, AS_N1)
    assert set(api.states().values()) == {"Pending"}
    api.call("PATCH", f"{NODES}/n1", {"metadata": {"labels": CONTROL_PLANE}})
    approver.await_decision(names[API_NAME], "approve")


@pytest.mark.parametrize("change", ["dies", "moves", "is deleted"])
def test_a_conflict_ends_when_the_other_node(api, start, change):
    api.put_node(node("n1", "192.0.2.8"))
    api.put_node(node("n2", "192.0.2.8"))
    approver, name = start(), api.file(serving("n1", "192.0.2.8"))
    assert "Node n2" in approver.await_decision(name, "hold", "AddressConflict")["msg"]
    if change == "is deleted":
        api.call("DELETE", f"{NODES}/n2")
    else:
        api.put_node(node("n2", "192.0.2.8", ready="Unknown") if change == "dies" else node("n2", "192.0.2.9"))
    approver.await_decision(name, "approve")


def test_a_stale_request_is_denied_when_its_time_is_up(api, start):
    api.put_node(node("n1", "192.0.2.9"))
    approver = start(policy={"serving": {"staleAfterSeconds": 3}})
    name = api.file(serving("n1", "192.0.2.7"))
    line = approver.await_decision(name, "deny", "AddressNotOnNode")
    assert line["now"] - line["request"]["created"] >= 3
    (condition,) = api.csr(name)["status"]["conditions"]
    assert (condition["type"], condition["reason"]) == ("Denied", "AddressNotOnNode")
    assert condition["message"] == "192.0.2.7 is not among the addresses of Node n1 (192.0.2.9)"


def test_a_copy_of_the_node_that_is_behind_denies_nothing(api, proxy, start):
    api.put_node(node("n1", "192.0.2.9"))
    approver = start(kubeconfig=proxy.kubeconfig, policy={"serving": {"staleAfterSeconds": 0}})
    wait_for(lambda: proxy.open_watches("nodes"), "the watch")
    proxy.silence_watches("nodes")
    api.put_node(node("n1", "192.0.2.7"))
    name = api.file(serving("n1", "192.0.2.7"))
    assert "our copy is behind" in approver.await_decision(name, "hold")["msg"]
    proxy.cut_watches("nodes")
    approver.await_decision(name, "approve")


def test_nodes_are_unknown_while_their_list_fails(api, proxy, start):
    api.put_node(node("n1", "n1"))
    approver = start(kubeconfig=proxy.kubeconfig)
    wait_for(lambda: proxy.open_watches("nodes"), "the watch")
    proxy.inject(faults.status(500), resource="nodes")
    proxy.cut_watches("nodes")
    approver.await_message("cannot list nodes")
    assert not approver.metric("synced")
    held = [api.file(serving("n1", "n1")), api.file(bootstrap("n2")), api.file(bootstrap("n3"))]
    for name in held:
        approver.await_decision(name, "hold", "NodesUnknown")
    approver.await_decision(api.file(renewal("n1")), "approve")
    api.put_node(node("n3"))
    proxy.heal()
    approver.await_decision(held[0], "approve", timeout=60)
    approver.await_decision(held[1], "approve")
    approver.await_decision(held[2], "hold", "NodeIsLive")


def test_dns_is_asked_again_and_silent_names_stall_nobody(api, start):
    for name, ip in (("n1", "192.0.2.7"), ("n2", "192.0.2.8"), ("n3", "192.0.2.9")):
        api.put_node(node(name, f"{name}.test", ip))
    with DnsServer({"n1.test": ["192.0.2.7"], "n3.test": SILENT}) as dns:
        approver = start("--workers=1", policy={"serving": {"resolveDNS": True, "nameservers": [dns.address]}})
        silent = [api.file(serving("n3", "n3.test", "192.0.2.9")) for _ in range(20)]
        wait_for(lambda: "n3.test" in dns.asked, "a lookup")
        approver.await_decision(api.file(serving("n1", "n1.test", "192.0.2.7")), "approve")
        missing = api.file(serving("n2", "n2.test", "192.0.2.8"))
        approver.await_decision(missing, "hold", "DNSMismatch")
        dns.records["n2.test"] = ["192.0.2.8"]
        approver.await_decision(missing, "approve")
        approver.wait_for(lambda: approver.metric("pending", reason="DNSUnanswered"), "the deadline")
    assert {api.state(name) for name in silent} == {"Pending"}


def test_a_rule_sees_the_live_node_and_the_passing_of_time(api, start):
    api.put_node(node("n1", "n1"))
    rules = [{"name": "pool", "expression": "'pool' in node.labels && request.ageSeconds >= 3"}]
    approver, name = start(policy={"rules": rules}), api.file(serving("n1", "n1"))
    approver.await_decision(name, "hold", "RuleFailed")
    api.put_node(node("n1", "n1", labels={"pool": "a"}))
    line = approver.await_decision(name, "approve")
    assert line["now"] - line["request"]["created"] >= 3


@pytest.mark.parametrize("change", ["stops reporting", "is deleted"])
def test_a_machine_rejoins_by_itself_once_its_old_node(api, start, change):
    api.put_node(node("n1"))
    approver, name = start(), api.file(bootstrap("n1"))
    approver.await_decision(name, "hold", "NodeIsLive")
    if change == "is deleted":
        api.call("DELETE", f"{NODES}/n1")
    else:
        api.put_node(node("n1", ready="Unknown"))
    approver.await_decision(name, "approve")


def test_the_built_in_approver_overrides_the_guard_and_we_say_so(plane, api, proxy, start):
    api.put_node(node("n1"))
    time.sleep(1)  # The Node must be older than the approvals, and times are recorded to the second.
    approver, first = start(kubeconfig=proxy.kubeconfig), api.file(bootstrap("n1"))
    approver.await_decision(first, "hold", "NodeIsLive")
    with plane.controller_manager("csrapproving"):
        assert "NodeIsLive" in approver.await_message(f"someone else approved {first}", timeout=60)
        # Also when it is quicker than our first judgement.
        proxy.inject(faults.slow(2), "create", "subjectaccessreviews")
        approver.await_message(f"someone else approved {api.file(bootstrap('n1'))}")
    assert approver.metric("overridden_total", reason="NodeIsLive") == 2


def test_beside_the_built_in_approver_the_guard_bites_through_a_subresource_of_our_own(plane, api, start):
    rbac.unbind(api, "kubeadm:node-autoapprove-bootstrap")
    rbac.await_review(api, "nodeclient", BOOTSTRAP_GROUP, allowed=False)
    rbac.grant_review(api, "guardednodeclient", BOOTSTRAP_GROUP)
    api.put_node(node("n1"))
    thief, newcomer = api.file(bootstrap("n1")), api.file(bootstrap("n2"))
    with plane.controller_manager("csrapproving"):
        renewed = api.file(renewal("n1"))
        wait_for(lambda: api.state(renewed) == "Approved", "the built-in approver", timeout=60)
        approver = start(policy={"reviews": {"node-client": "guardednodeclient"}})
        approver.await_decision(newcomer, "approve")
        approver.await_decision(thief, "hold", "NodeIsLive")
    assert api.state(thief) == "Pending"


def test_asking_about_the_resource_itself_needs_no_role(api, start):
    rbac.unbind(api, "review-selfnodeserver")
    api.put_node(node("n1", "n1"))
    start(policy={"reviews": {"node-serving": ""}}).await_decision(api.file(serving("n1", "n1")), "approve")


def test_an_answer_from_dns_does_not_outlive_a_spell_as_standby(api, start):
    api.put_node(node("n1", "n1.test", "192.0.2.7"))
    with DnsServer({"n1.test": SILENT}) as dns:
        approver = start("--leader-elect", policy={"serving": {"resolveDNS": True, "nameservers": [dns.address]}})
        name = api.file(serving("n1", "n1.test", "192.0.2.7"))
        wait_for(lambda: dns.asked, "the lookup")
        api.call("PATCH", LEASE, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 16}})
        approver.await_message("standing by")
        dns.records["n1.test"] = ["192.0.2.7"]
        wait_for(lambda: approver.metric("queue_depth"), "the lookup to end")
        dns.records["n1.test"] = ["192.0.2.99"]
        approver.await_decision(name, "hold", "DNSMismatch", timeout=60)
