"""The edges of a Decision: what it says, what it asks, and when it wants another look."""

from dataclasses import replace

import pytest

from csr_approver.core.decision import Finding, Outcome
from csr_approver.core.facts import NodeNamed
from csr_approver.core.reasons import Reason
from csr_approver.core.recognizers import as_if_from_its_node, loosest_recognizer, why_not_by_hand
from csr_approver.core.request import Request
from dev.controlplane import API_IP
from dev.objects import CONTROL_PLANE, bootstrap, node, renewal, serving
from tests.support.judging import FAILING, evaluated, judge, outcome, table

IP = "10.0.0.1"
ASKS_FOR_API = serving("n1", API_IP)

MESSAGES = {
    "a worker lacks the label": (ASKS_FOR_API, [node("n1", API_IP)], {}, "lacks the label"),
    "no label is trusted": (ASKS_FOR_API, [node("n1", API_IP)], {"policy": {"controlPlaneLabel": ""}}, "trusts no"),
    "on k0s the label is not trusted": (
        ASKS_FOR_API,
        [node("n1", API_IP, labels=CONTROL_PLANE)],
        {"version": "v1.34.3+k0s"},
        "on k0s any worker",
    ),
    "a foreign name has a way out": (serving("n1", "ldap"), [node("n1", "ldap")], {}, "a name must start with"),
    "a client request is no join": (bootstrap("n1", usages=["server auth"]), [], {}, "not a node-client request"),
    "a serving request is none": (serving("n1"), [], {}, "not a node-serving request"),
    "a refused review": (bootstrap("n1"), [], {"reviews": {"nodeclient": False}}, "grant that only if"),
    "a name has no records": (
        serving("n1", "n1", IP),
        [node("n1", "n1", IP)],
        {"policy": {"serving": {"resolveDNS": True}}},
        "n1 resolves to nothing",
    ),
    "a name has other records": (
        serving("n1", "n1", IP),
        [node("n1", "n1", IP)],
        {"policy": {"serving": {"resolveDNS": True}}, "dns": {"n1": ("10.0.0.2",)}},
        "n1 resolves to 10.0.0.2",
    ),
}


@pytest.mark.parametrize(("csr", "nodes", "world", "words"), **table(MESSAGES))
def test_the_message_names_the_cause(csr, nodes, world, words):
    assert words in judge(csr, *nodes, **world).message


def test_only_a_kubelet_with_the_wrong_user_name_is_told_so():
    assert "must authenticate" not in judge(bootstrap("n1", usages=["server auth"])).message
    assert "must authenticate" in judge(serving("n1", "n1", username="system:node:n2", groups=[])).message


def test_every_refused_review_is_a_finding():
    decision = judge(renewal("n1"), reviews={"selfnodeclient": False, "nodeclient": False})
    assert [finding.reason for finding in decision.findings] == ["NotAuthorized"] * 2


def test_a_node_with_no_label_is_refused_the_api_servers_address_whatever_the_version():
    assert outcome(ASKS_FOR_API, node("n1", API_IP), version=FAILING) == "hold APIServerAddress"


def test_a_request_from_the_future_has_no_age():
    policy = {"rules": [{"name": "new", "expression": "request.ageSeconds == 0"}]}
    assert outcome(renewal("n1"), policy=policy, age=-5) == "approve"


def rules(*expressions):
    return {"rules": [{"name": f"r{number}", "expression": one} for number, one in enumerate(expressions)]}


def test_only_a_rule_that_reads_dns_asks_it_or_waits_for_it():
    csr, own, dns = serving("n1", "n1"), node("n1", "n1"), {"n1": FAILING}
    plain, reads_dns = "request.nodeName == 'n1'", "size(request.resolvedAddresses) > 0"
    assert "dns" not in {question.kind for question in evaluated(csr, own, policy=rules(plain), dns=dns).facts}
    decision = judge(csr, own, policy=rules(plain, reads_dns), dns=dns)
    assert [finding.outcome for finding in decision.findings[-2:]] == ["pass", "unknown"]
    assert decision.rule_input["request"]["resolvedAddresses"] == []


def test_only_a_rule_that_reads_the_age_is_looked_at_again():
    assert judge(renewal("n1"), policy=rules("request.nodeName == 'n2'")).recheck_after is None
    policy = rules("request.ageSeconds > 9999")
    assert [judge(renewal("n1"), policy=policy, age=age).recheck_after for age in (0, 50, 999)] == [1, 5, 60]


def test_a_hold_lacks_facts_only_if_its_reason_is_a_failed_read():
    csr, own = serving("n1", "n1"), node("n1", "n1")
    assert evaluated(csr, own, services=FAILING).lacks_facts
    assert not evaluated(serving("n1", "localhost"), own, services=FAILING).lacks_facts
    broken_rule = evaluated(csr, own, policy=rules("node.labels['missing'] == ''"))
    assert (broken_rule.decision.reason, broken_rule.lacks_facts) == ("RuleError", False)


def test_a_failure_lacks_no_facts_although_another_read_has_failed():
    held = evaluated(bootstrap("n1"), node("n1"))
    other = Finding("Other", Outcome.UNKNOWN, Reason.SERVICES_UNKNOWN, "")
    decision = replace(held.decision, findings=(*held.decision.findings, other))
    assert not replace(held, decision=decision, facts={NodeNamed("n2"): FAILING}).lacks_facts


BY_HAND = {
    "a join": (bootstrap("n1"), ""),
    "a serving request that an administrator filed": (serving("n1", "n1", username="alice", groups=[]), ""),
    "one that another node filed": (serving("n1", "n1", username="system:node:n2"), "it is not a node-serving request"),
    "a blocked node's": (bootstrap("blocked"), "node blocked is in blockedNodes"),
    "an unreadable one": (bootstrap("n1", request=""), "we cannot tell what would be signed, because it is not"),
}


@pytest.mark.parametrize(("csr", "why"), **table(BY_HAND))
def test_what_a_person_may_approve(csr, why):
    found = why_not_by_hand(Request.from_json(csr), ["blocked"])
    assert found.startswith(why) if why else found == ""


def test_a_join_is_never_taken_for_its_nodes_own_request():
    request = Request.from_json(bootstrap("n1"))
    assert as_if_from_its_node(request) == request


def test_a_decision_wants_another_look_as_soon_as_any_finding_does():
    decision = judge(bootstrap("n1"))
    findings = tuple(decision.findings[0]._replace(recheck_after=seconds) for seconds in (9, None, 5))
    assert replace(decision, findings=findings).recheck_after == 5


def test_a_serving_request_needs_the_nodes_group():
    request = Request.from_json(serving("n1", "n1", groups=["system:authenticated"]))
    assert "not in system:nodes" in loosest_recognizer(request.signer).mismatch(request, request.x509)
