"""The edges of the Machine rule."""

from dataclasses import replace

from csr_approver.core.checks.machines import keys_for
from csr_approver.core.facts import MachinesNamed
from csr_approver.core.machine import ClusterKey, Machine, MachineIndex, linking_domain
from csr_approver.policy.file import validate_policy
from dev.cluster_api import machine
from dev.objects import bootstrap, node, serving
from tests.support.judging import evaluated, judge, outcome
from tests.support.unknowns import reason_of, without

IP = "10.0.0.1"


def on(**keys):
    return {"machines": {"enabled": True, **keys}}


def test_a_name_must_have_both_affixes_to_lose_them():
    policy = validate_policy(on(nodeNames=["bm-{machine}-x"]), "").machines
    assert keys_for("bm-w1-x", policy) == ["bm-w1-x", "w1"]
    assert [keys_for(name, policy) for name in ("bm-w1", "w1-x")] == [["bm-w1"], ["w1-x"]]


def test_a_machine_with_the_short_name_wins_over_one_under_another_domain():
    machines = [machine("w1"), machine("other", "w1.b.example")]
    assert outcome(bootstrap("w1.a.example"), machines=machines, policy=on(domains=["a.example"])) == "approve"


def test_a_neighbour_is_no_liar_while_either_machine_is_unknown():
    nodes, machines = (node("n1", IP), node("n2", IP)), [machine("n1", IP), machine("n2", "10.0.0.2")]
    evaluation = evaluated(serving("n1", IP), *nodes, machines=machines, policy=on())
    assert evaluation.decision.verdict == "approve"
    for name in ("n1", "n2"):
        assert reason_of("OtherNodes", without(MachinesNamed(name), evaluation)) == "NodesUnknown"


def test_a_neighbour_may_be_honest_if_one_of_its_machines_has_no_ip_yet():
    machines = [machine("n2", "10.0.0.2"), machine("twin", "n2")]
    decision = judge(serving("n1", IP), node("n1", IP), node("n2", IP), machines=machines, policy=on(exempt=["n1"]))
    assert decision.reason == "AddressConflict"


def test_a_machine_may_lack_all_that_is_optional():
    bare = {"metadata": {"name": "m1", "creationTimestamp": "2026-01-01T00:00:00Z"}}
    assert ClusterKey.of_machine(bare) == ("", "")
    assert Machine.from_json(bare).names == ("m1",)
    assert Machine.from_json(bare | {"status": {"addresses": [{"type": "Hostname"}]}}).addresses == ()


def test_a_machine_was_not_yet_deleted_just_before_its_deletion():
    deleted = replace(Machine.from_json(machine("m1")), deleted=100)
    assert [deleted.before(time, "").deleted for time in (100, 101)] == [None, 100]


def test_only_another_well_formed_name_needs_a_domain():
    assert linking_domain("w1.a.example", "w1.a.example") == ""
    assert linking_domain("w1.a.example", "w1.") == ""


def test_the_index_gives_four_machines_and_first_the_one_with_that_very_name():
    index = MachineIndex()
    for item in (*(machine(f"w1.zone{number}") for number in range(5)), machine("w1")):
        index.put(item["metadata"]["name"], Machine.from_json(item))
    assert [one.name for one in index.named("w1")] == ["w1", "w1.zone0", "w1.zone1", "w1.zone2"]
