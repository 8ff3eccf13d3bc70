import pytest

from dev.objects import CONTROL_PLANE, bootstrap, node, renewal
from tests.support.judging import outcome, table

LIVE, DEAD = [node("n1")], [node("n1", ready="Unknown")]
GUARD = {
    "a new name joins": ("live", [], 0, "approve"),
    "a live Node's name is held": ("live", LIVE, 0, "hold NodeIsLive"),
    "also when it is not ready": ("live", [node("n1", ready="False")], 0, "hold NodeIsLive"),
    "a dead Node's name is released": ("live", DEAD, 1199, "approve"),
    "so is that of a Node made in advance": ("live", [node("n1", ready=None)], 0, "approve"),
    "but not to a request that lay in wait": ("live", DEAD, 1200, "hold RequestTooOld"),
    "unless the Node is deleted": ("live", [], 9999, "approve"),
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
