"""The record of joins: who gets a name that several ask for, and which approved joins no Node shows."""

import json
import re
from base64 import b64decode, b64encode

import pytest

from csr_approver.core.request import Request
from csr_approver.kube.parsing import MAX_VALUES, Scanner
from csr_approver.policy.file import validate_policy
from csr_approver.text import timestamp
from dev import pki
from dev.objects import bootstrap, node, node_token, renewal, serving
from tests.support.joins import NO_NODE, OTHER_TOKEN, POLICY, START, filed, index_of, join, registered
from tests.support.judging import FAILING, judge, outcome, table

RIVALS = {
    "another key was just approved": (filed(join(**OTHER_TOKEN), -130, -119), "hold JoinInProgress"),
    "also of the same token": (filed(join(), -130, -119), "hold JoinInProgress"),
    "but not two minutes ago": (filed(join(), -130, -120), "approve"),
    "nor for another name": (filed(join("n2"), -1, -1), "approve"),
    "the same key is no rival": (filed(bootstrap("n1", **OTHER_TOKEN), -1, -1), "approve"),
    "nor a renewal": (filed(renewal("n1", key=pki.new_key()), -1, -1), "approve"),
    "but a node that got another's name is": (
        filed(renewal("n1", key=pki.new_key(), username="system:node:n2"), -1, -1),
        "hold JoinInProgress",
    ),
    "nor one that the signer refused": (filed(join(), -1, -1, Failed=0), "approve"),
    "another requester's pending one does not count": (filed(join(**OTHER_TOKEN), 5), "approve"),
    "its own requester's newer one does": (filed(join(), 5), "hold JoinInProgress"),
    "unless that was denied": (filed(join(), 5, Denied=6), "approve"),
    "an older one does not": (filed(join(), -5), "approve"),
}


@pytest.mark.parametrize(("other", "expected"), **table(RIVALS))
def test_a_join_beside_another(other, expected):
    csr = filed(bootstrap("n1"))
    assert outcome(csr, csrs=[csr, other]) == expected


def test_a_node_token_waits_too_and_the_hold_says_until_when():
    decision = judge(filed(join(**node_token("n1"))), csrs=[filed(join(), -40, -30)], age=10)
    assert (decision.reason, decision.recheck_after) == ("JoinInProgress", 80)
    assert decision.message.endswith(f"that ends at {timestamp(START + 90)}")


def test_of_one_second_the_last_filed_is_the_newest_and_the_others_stay_held_after_its_two_minutes():
    first, second, last = filed(join()), filed(join()), filed(join())
    assert [outcome(one, csrs=[last, first, second]) for one in (first, second, last)] == [
        "hold JoinInProgress",
        "hold JoinInProgress",
        "approve",
    ]
    assert outcome(first, csrs=[first, filed(last, approved=0)], age=500) == "hold JoinInProgress"


def test_unknown_joins_hold_a_join_and_no_renewal():
    assert outcome(bootstrap("n1"), csrs=FAILING) == "hold JoinInProgress"
    assert outcome(renewal("n1"), csrs=FAILING, reviews={"selfnodeclient": False}) == "approve"


def test_an_approval_counts_from_before_it_is_sent_and_from_no_later_than_we_saw_it():
    ours, theirs = filed(join()), Request.from_json(filed(join(**OTHER_TOKEN)))
    index = index_of(ours)
    index.approving(Request.from_json(ours), START + 3)
    index.put(Request.from_json(ours), START + 4)  # A list may still show it as pending.
    assert [rival.approved for rival in index.rivals(theirs)] == [START + 3]
    index.put(Request.from_json(filed(ours, approved=9999)), START + 5)
    assert [rival.approved for rival in index.rivals(theirs)] == [START + 5]
    index.remove(ours["metadata"]["uid"])
    assert (index.rivals(theirs), len(index)) == ((), 0)


def test_a_join_waits_until_its_approval_is_seen_unless_its_kubelet_has_moved_on():
    csrs = {
        "too old": filed(join("a"), -1200),
        "repeated": filed(join("a"), -1000),
        "newest": filed(join("a"), -100),
        "left behind": filed(join("b"), -50),
        "approved": filed(join("b"), -40, -40),
        "blocked": filed(join("c"), -30),
        "patch fails": filed(join("d"), -20),
    }
    index = index_of(*csrs.values())
    index.approving(Request.from_json(csrs["patch fails"]), START)
    waiting = index.waiting(validate_policy({"blockedNodes": ["c"]}, ""), START)
    assert sorted(one.created - START for one in waiting) == [-1000, -100, -20]
    index.remove(csrs["approved"]["metadata"]["uid"])
    assert index.left_behind() == {csrs["left behind"]["metadata"]["uid"]}


UNUSED = {
    "it still has time": (NO_NODE, [], 120, False),
    "no Node came": (NO_NODE, [], 121, True),
    "its Node came in time": (registered(118), [], 999, False),
    "a Node came later, by another join": (registered(119), [filed(serving("n1", "n1"), 130, 130)], 999, True),
    "the name was not new": (registered(-999), [], 999, False),
    "its Node was served, and has been deleted": (NO_NODE, [filed(serving("n1", "n1"), 9, 9)], 999, False),
    "in its last second": (NO_NODE, [filed(serving("n1", "n1"), 118, 118)], 999, False),
    "a later join's Node was served and deleted": (NO_NODE, [filed(serving("n1", "n1"), 119, 119)], 999, True),
    "an earlier Node was served": (NO_NODE, [filed(serving("n1", "n1"), -9, -9)], 999, True),
    "a pending serving request shows nothing": (NO_NODE, [filed(serving("n1", "n1"), 9)], 999, True),
}


@pytest.mark.parametrize(("nodes", "others", "now", "is_unused"), **table(UNUSED))
def test_an_unused_join(nodes, others, now, is_unused):
    index = index_of(filed(join(), approved=0), filed(join("pending")), *others, now=now)
    assert [one.node for one in index.unused(nodes, POLICY, START + now)] == ["n1"] * is_unused


def test_a_join_is_not_unused_once_its_node_was_seen_or_its_name_is_blocked():
    index = index_of(filed(join(), approved=0))
    assert index.unused(NO_NODE, validate_policy({"blockedNodes": ["n1"]}, ""), START + 999) == []
    assert index.unused(registered(5), POLICY, START + 10) == index.unused(NO_NODE, POLICY, START + 999) == []


def with_metadata(csr, **fields):
    return csr | {"metadata": csr["metadata"] | fields}


def test_a_client_request_whose_record_might_not_last_is_held():
    owned = {"ownerReferences": [{"kind": "CSINode", "name": "n2"}]}
    assert outcome(with_metadata(join(), **owned)) == "hold UnreadableRequest"
    assert outcome(with_metadata(serving("n1", "n1"), **owned), node("n1", "n1")) == "approve"
    # The metadata, its name, its creationTimestamp and the list are four values.
    assert outcome(with_metadata(join(), finalizers=["a/b"] * 252)) == "approve"
    assert outcome(with_metadata(join(), finalizers=["a/b"] * 253)) == "hold UnreadableRequest"
    assert outcome(with_metadata(join(), labels={f"l{n}": "" for n in range(253)})) == "hold UnreadableRequest"


def test_such_a_join_is_recorded_if_another_approver_grants_it():
    granted = with_metadata(filed(join(**OTHER_TOKEN), approved=0), ownerReferences=[{}], name="x" * 2000)
    padded = with_metadata(granted, finalizers=["a/b"] * MAX_VALUES)
    scanner = Scanner()
    scanner.feed(json.dumps(padded | {"status": padded["status"] | {"certificate": "LS0t"}}))
    assert scanner.value()["status"]["conditions"] is None
    for csr in (granted, scanner.value()):
        (rival,) = index_of(csr).rivals(Request.from_json(join()))
        assert (rival.csr, rival.approved) == ("x" * 77 + "...", START)


def test_only_what_keeps_no_name_from_anyone_is_forgotten():
    old, recent, pending = filed(join("a"), approved=0), filed(join("b"), approved=200), filed(join("c"))
    index = index_of(old, recent, pending, filed(serving("d", "d"), approved=0), now=300)
    index.forget_oldest(9, START + 300)
    assert index.uids() == {recent["metadata"]["uid"], pending["metadata"]["uid"]}


def with_trailing_bits(csr):
    """Base64 ignores the last bits before its padding. The API server and the signer accept any value there."""
    pem = b64decode(csr["spec"]["request"])
    end = pem.index(b"=")
    changed = pem[: end - 1] + bytes([pem[end - 1] + 1]) + pem[end:]
    return csr | {"spec": csr["spec"] | {"request": b64encode(changed).decode()}}


def test_no_spelling_of_a_request_hides_it_from_the_record():
    padded = next(csr for csr in iter(join, None) if re.search(rb"\w=", b64decode(csr["spec"]["request"])))
    odd, honest = with_trailing_bits(padded), join(**OTHER_TOKEN)
    assert outcome(filed(odd)) == "approve"
    assert outcome(filed(odd), csrs=[filed(honest, -1, -1)]) == "hold JoinInProgress"
    assert outcome(filed(honest), csrs=[filed(odd, -1, -1)]) == "hold JoinInProgress"
