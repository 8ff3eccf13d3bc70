"""The edges of what a Node holds, and of how an audit line keeps it."""

import json
import math
from dataclasses import replace

import pytest

from csr_approver.core.checks.names import is_tied
from csr_approver.core.facts import ApiServerEndpoints, HoldersOf, HoldersOfInstance, NodeNamed
from csr_approver.core.node import MAX_ADDRESSES, Holders, Node, NodeIndex
from csr_approver.core.policy import Policy
from dev.objects import bootstrap, node, serving
from tests.support.judging import evaluated, judge, outcome, silent
from tests.support.unknowns import without

POLICY = Policy()
LIVE = Node("n1", ("10.0.0.1",), {}, "", live=True, created=100, ready_changed=200)
SILENT = Node("n1", ("10.0.0.1",), {}, "", live=False, created=100, ready_changed=200)


def test_a_silent_node_holds_its_addresses_until_its_release_and_its_name_for_ever():
    assert [SILENT.holds("10.0.0.1", POLICY, now) for now in (799, 800)] == [True, False]
    assert SILENT.holds("n1", POLICY, 9999)
    assert not SILENT.holds("10.0.0.2", POLICY, 300)


def test_a_node_before_a_time():
    assert LIVE.before(100) is None
    assert LIVE.before(200).released_at(POLICY) == 0
    assert LIVE.before(201) == LIVE


def test_an_unreadable_node_keeps_its_name_and_tells_nothing_else():
    unreadable = Node.unreadable("n1")
    assert (unreadable.released_at(POLICY), unreadable.oversized) == (math.inf, True)


def test_an_oversized_node_still_claims_the_longest_name_that_a_certificate_can_have():
    longest, too_long = "a" * 253 + ".", "b" * 255
    item = node("n1", longest, too_long, *(f"x{number}" for number in range(MAX_ADDRESSES)))
    assert Node.from_json(item).addresses[:2] == ("a" * 253, "x0")


def test_a_live_nodes_name_is_held_for_no_set_time():
    decision = judge(bootstrap("n1"), node("n1"))
    assert (decision.recheck_after, "is live" in decision.message) == (None, True)


def test_of_many_holders_the_requester_is_left_out_only_if_it_is_one():
    others = [node(f"other-{number}", "10.0.0.1") for number in range(6)]
    policy = {"serving": {"matchNodeAddresses": False}}
    for own in (node("n1", "10.0.0.1"), node("n1"), silent(node("n1", "10.0.0.1"), 9999)):
        assert "belongs to 6 Nodes" in judge(serving("n1", "10.0.0.1"), *others, own, policy=policy).message


def test_holders_past_those_that_we_look_at_may_be_honest(monkeypatch):
    monkeypatch.setattr("csr_approver.facts.nodes.MOST_HOLDERS", 5)
    names = [f"liar-{number}" for number in range(7)]
    nodes = [node(name, "10.0.0.1") for name in ("n1", *names)]
    decision = judge(serving("n1", "10.0.0.1"), *nodes, policy={"blockedNodes": names})
    assert "belongs to 7 Nodes" in decision.message


def on_instance(name, *addresses):
    return node(name, *addresses) | {"spec": {"providerID": "aws:///zone-a/i-0abc"}}


def test_a_shared_provider_id_counts_once_the_other_node_is_released():
    csr, own = serving("n1", "i-0abc.ec2.internal"), on_instance("n1", "i-0abc.ec2.internal")
    decision = judge(csr, own, silent(on_instance("n2"), 100))
    assert "because Node n2 has it too" in decision.message
    assert decision.recheck_after == 500
    assert outcome(csr, own, silent(on_instance("n2"), 100), age=510) == "approve"


def test_a_provider_id_whose_holders_are_unknown_ties_nothing():
    csr, own = serving("n1", "i-0abc.ec2.internal"), on_instance("n1", "i-0abc.ec2.internal")
    assert without(HoldersOfInstance("i-0abc"), evaluated(csr, own)).reason == "NodesUnknown"


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (NodeNamed("n1"), SILENT),
        (HoldersOf("10.0.0.1"), Holders(("n1",), 7, {"n1": 800})),
        (ApiServerEndpoints(), None),
    ],
)
def test_an_answer_is_the_same_after_an_audit_line(question, answer):
    assert question.decode(json.loads(json.dumps(question.encode(answer)))) == answer


def test_an_audit_line_leaves_out_what_is_the_default():
    assert HoldersOf("10.0.0.1").encode(Holders(("n1",), 1)) == {"answer": ("n1",)}
    assert "silentSince" not in NodeNamed("n1").encode(LIVE)["answer"]


def test_an_audit_line_that_lacks_a_nodes_age_reads_as_a_node_of_no_age():
    fields = {"answer": {"addresses": [], "labels": {}, "providerID": "", "live": True}}
    assert NodeNamed("n1").decode(fields).created == 0


def test_a_node_with_no_instance_id_is_tied_to_no_empty_label():
    assert not is_tied(".example", "n1", (), "")


def test_a_node_is_oversized_only_past_the_limit_and_a_label_may_be_null():
    def with_label(value):
        return Node.from_json(node("n1", labels={"k": value}))

    assert [with_label("v" * size).oversized for size in (65535, 65536)] == [False, True]
    assert with_label(None).labels == {"k": ""}


def test_holders_that_are_not_all_named_never_let_go_by_themselves():
    assert [Holders(("a",), count, {"a": 5}).released_at for count in (1, 2)] == [5, math.inf]


def test_a_change_to_a_node_wakes_the_addresses_that_it_gains_loses_or_keeps_while_silent():
    index = NodeIndex()
    assert index.put("n1", LIVE) == {"n1", "10.0.0.1"}
    assert index.put("n1", replace(LIVE, addresses=("10.0.0.1", "10.0.0.2"))) == {"10.0.0.2"}
    index.put("n1", SILENT)
    assert index.put("n1", replace(SILENT, addresses=("10.0.0.3",))) == {"10.0.0.1", "10.0.0.3"}


def test_a_node_that_is_named_by_its_ip_is_tied_to_that_name_and_not_to_its_first_part():
    assert [is_tied(name, "10.0.0.1", (), "") for name in ("10.0.0.1", "10.example")] == [True, False]
