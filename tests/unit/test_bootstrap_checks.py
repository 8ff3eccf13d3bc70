import pytest

from csr_approver.core.node_token import group_for
from csr_approver.core.times import seconds
from csr_approver.text import timestamp
from dev import objects
from dev.objects import CONTROL_PLANE, bootstrap, node, node_token, renewal
from tests.support.judging import judge, outcome, silent, table

LIVE, DEAD = [node("n1")], [node("n1", ready="Unknown")]
GUARD = {
    "a new name joins": ("live", [], 0, "approve"),
    "a live Node's name is held": ("live", LIVE, 0, "hold NodeIsLive"),
    "also when it is not ready": ("live", [node("n1", ready="False")], 0, "hold NodeIsLive"),
    "a dead Node's name is released": ("live", DEAD, 1199, "approve"),
    "so is that of a Node made in advance": ("live", [node("n1", ready=None)], 0, "approve"),
    "but not to a request that lay in wait": ("live", DEAD, 1200, "hold RequestTooOld"),
    "even if the Node is deleted": ("live", [], 1200, "hold RequestTooOld"),
    "and whatever protectNodes says": ("none", [], 1200, "hold RequestTooOld"),
    "a control-plane name is never released": (
        "live",
        [node("n1", ready="Unknown", labels=CONTROL_PLANE)],
        0,
        "hold NodeIsControlPlane",
    ),
    "all holds a dead Node's name": ("all", DEAD, 0, "hold NodeExists"),
    "all lets a new name join": ("all", [], 0, "approve"),
    "none holds nothing": ("none", LIVE, 0, "approve"),
}


@pytest.mark.parametrize(("mode", "nodes", "age", "expected"), **table(GUARD))
def test_protect_nodes(mode, nodes, age, expected):
    policy = {"deny": "rejected", "bootstrap": {"protectNodes": mode}}
    assert outcome(bootstrap("n1"), *nodes, age=age, policy=policy) == expected


def test_nobody_joins_while_nodes_are_unknown_but_nodes_still_renew():
    assert outcome(bootstrap("n1"), listed=False) == "hold NodesUnknown"
    assert outcome(renewal("n1"), listed=False) == "approve"


def test_a_node_cannot_take_a_neighbours_name():
    assert outcome(renewal("n1", username="system:node:n2"), *LIVE) == "hold NodeIsLive"


@pytest.mark.parametrize("reviews", [{}, {"selfnodeclient": False}], ids=["as self-renewal", "as node-client"])
def test_a_node_that_renews_itself_is_never_held_by_the_guard(reviews):
    policy = {"bootstrap": {"protectNodes": "all", "nodeNames": ["other"]}}
    assert outcome(renewal("n1"), *LIVE, policy=policy, reviews=reviews) == "approve"


def test_node_names_match_the_whole_name_and_a_token_is_never_denied():
    policy = {"deny": "rejected", "bootstrap": {"nodeNames": ["worker-[0-9]", "edge"]}}
    found = [outcome(bootstrap(name), policy=policy) for name in ("worker-1", "edge", "worker-10", "my-edge")]
    assert found == ["approve"] * 2 + ["hold NodeNameNotAllowed"] * 2


def filed_at(csr):
    return seconds(csr["metadata"]["creationTimestamp"])


@pytest.mark.parametrize(
    ("policy", "so_long", "expected"),
    [
        ({}, 599, "hold NodeIsLive"),
        ({}, 600, "approve"),
        ({"releaseAfterSeconds": 60}, 60, "approve"),
        ({"releaseAfterSeconds": 0}, -5, "approve"),  # The node controller's clock may be ahead.
    ],
)
def test_a_silent_worker_keeps_its_name_for_a_while(policy, so_long, expected):
    assert outcome(bootstrap("n1"), silent(node("n1"), so_long), policy=policy) == expected


def test_the_hold_for_a_silent_worker_says_when_it_ends_and_comes_back_then():
    csr = bootstrap("n1")
    decision = judge(csr, silent(node("n1"), 100), age=20)
    assert decision.recheck_after == 480
    assert decision.message.endswith(f"that ends at {timestamp(filed_at(csr) + 500)}")


def test_a_node_that_was_made_in_advance_keeps_nothing_once_the_node_controller_has_marked_it():
    item = objects.silent(node("n1"), 0)
    item["status"]["conditions"][0]["reason"] = "NodeStatusNeverUpdated"
    assert outcome(bootstrap("n1"), item) == "approve"


JUST_SILENT, SILENT_CONTROL_PLANE = silent(node("n1"), 0), silent(node("n1", labels=CONTROL_PLANE), 0)
REQUIRED = {"bootstrap": {"requireNodeToken": True}}
NODE_TOKENS = {
    "it needs no pattern": (node_token("n1"), [], {"bootstrap": {"nodeNames": ["other"]}}, "approve"),
    "it takes over a silent worker at once": (node_token("n1"), [JUST_SILENT], {}, "approve"),
    "and a control-plane Node": (node_token("n1"), [SILENT_CONTROL_PLANE], {}, "approve"),
    "also under all": (node_token("n1"), [JUST_SILENT], {"bootstrap": {"protectNodes": "all"}}, "approve"),
    "never a live Node": (node_token("n1"), LIVE, {}, "hold NodeIsLive"),
    "nor under all": (node_token("n1"), LIVE, {"bootstrap": {"protectNodes": "all"}}, "hold NodeIsLive"),
    "never a blocked one": (node_token("n1"), [], {"blockedNodes": ["n1"]}, "hold NodeBlocked"),
    "it gets no other name": (node_token("n2"), [], {"deny": "rejected"}, "hold WrongNodeToken"),
    "not even its first label": (node_token("n1.example.com"), [], {}, "hold WrongNodeToken"),
    "it may name several": (node_token("n2", "n1"), [], REQUIRED, "approve"),
    "it can be required": ({}, [], REQUIRED, "hold WrongNodeToken"),
    "the group means nothing on a user": (node_token("n1", user="alice"), [JUST_SILENT], {}, "hold NodeIsLive"),
    "rules still apply": (node_token("n1"), [], {"rules": [{"name": "no", "expression": "false"}]}, "hold RuleFailed"),
}


@pytest.mark.parametrize(("requester", "nodes", "policy", "expected"), **table(NODE_TOKENS))
def test_a_node_token(requester, nodes, policy, expected):
    assert outcome(bootstrap("n1", **requester), *nodes, policy=policy) == expected


def test_a_node_token_has_a_colon_for_each_dot_and_still_needs_its_review():
    csr = bootstrap("n1.example.com", **node_token("n1.example.com"))
    assert group_for("n1.example.com") == "system:bootstrappers:node:n1:example:com"
    assert outcome(csr, policy=REQUIRED) == "approve"
    assert outcome(csr, reviews={"nodeclient": False}) == "hold NotAuthorized"


def test_an_old_renewal_needs_no_node_token_even_as_node_client():
    assert outcome(renewal("n1"), *LIVE, age=9999, policy=REQUIRED, reviews={"selfnodeclient": False}) == "approve"
