"""The Machine rule, and the neighbour whose lie a Machine shows."""

import asyncio
import json

import pytest

from csr_approver.core.checks.machines import only_by_address
from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts, Review, ReviewOf
from csr_approver.core.machine import ClusterKey, Machine, MachineIndex
from csr_approver.core.node import MOST_HOLDERS, Node, NodeIndex
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.facts.machines import fixed_machines, machines_in_files
from csr_approver.facts.nodes import fixed_nodes
from csr_approver.facts.other_approvers import look_back
from csr_approver.facts.source import Fixed, Sources
from csr_approver.observe import audit
from csr_approver.policy.file import validate_policy
from csr_approver.policy.warnings import warnings_about
from dev.cluster_api import machine
from dev.objects import bootstrap, node, renewal, serving
from tests.support.judging import FAILING, evaluated, judge, outcome, table
from tests.support.machine_cases import CASES, CLUSTER, expected, policy_of, request_of

ON = {"machines": {"enabled": True}}
IP, OTHER_IP = "10.0.0.1", "10.0.0.2"
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def on(**keys):
    return {"machines": {"enabled": True, **keys}}


def filed(csr, time):
    csr["metadata"]["creationTimestamp"] = time
    return csr


@pytest.mark.parametrize(("case", "variant"), **table(CASES))
def test_the_providers_cases_and_their_audit_lines(case, variant):
    ours = [item for item in case["machines"] if ClusterKey.of_machine(item) == CLUSTER]
    evaluation = evaluated(request_of(case), *case["nodes"], machines=ours, policy=policy_of(variant))
    assert (evaluation.decision.verdict, evaluation.decision.reason) == expected(variant)
    request, recorded, now = audit.decode(json.loads(json.dumps(audit.encode(evaluation, False))))
    assert decide(request, evaluation.policy, Facts(recorded.__getitem__), now) == evaluation.decision


TAKEN, DELETED = "hold MachineTaken", "hold MachineDeleting"
# For a join, a renewal and a serving request of the node w1.
RULE = {
    "unknown": (FAILING, {}, ["hold MachinesUnknown"] * 3),
    "unknown, though the name is exempt": (FAILING, {"exempt": ["w1"]}, ["hold MachinesUnknown"] * 3),
    "none": ([machine("w2", IP)], {}, ["hold NoMachine"] * 3),
    "none, and the name is exempt": ([], {"exempt": ["w[0-9]"]}, ["approve"] * 3),
    "an exempt name is still held to its Machine": ([machine("w1", node_ref="x")], {"exempt": ["w1"]}, [TAKEN] * 3),
    "several": ([machine("w1", IP), machine("m", "w1")], {"exempt": ["w1"]}, ["hold SeveralMachines"] * 3),
    "waiting": ([machine("w1", IP)], {}, ["approve"] * 3),
    "named in capitals, with a trailing dot": ([machine("m", "W1.", IP)], {}, ["approve"] * 3),
    "joined": ([machine("w1", IP, node_ref="w1")], {}, [TAKEN, "approve", "approve"]),
    "only its nodeRef has the name": ([machine("m", IP, node_ref="w1")], {}, ["hold NoMachine"] * 3),
    "being deleted": ([machine("w1", IP, **DELETING)], {}, [DELETED, "approve", DELETED]),
    "another IP": ([machine("w1", OTHER_IP)], {}, ["approve", "approve", "hold AddressNotOnMachine"]),
    "a prefix is no range": ([machine("w1", "10.0.0.0/24")], {}, ["approve", "approve", "hold AddressNotOnMachine"]),
    "an extra range": ([machine("w1")], {"extraRanges": ["10.0.0.0/24"]}, ["approve"] * 3),
}


@pytest.mark.parametrize("deny", ["never", "rejected"])
@pytest.mark.parametrize(("machines", "keys", "outcomes"), **table(RULE))
def test_the_rule_holds_and_never_denies(machines, keys, outcomes, deny):
    world = {"machines": machines, "policy": on(**keys) | {"deny": deny}, "age": 600}
    registered = node("w1", "w1", IP)
    assert outcome(bootstrap("w1"), **world) == outcomes[0]
    assert outcome(renewal("w1"), registered, **world) == outcomes[1]
    assert outcome(renewal("w1"), registered, reviews={"selfnodeclient": False}, **world) == outcomes[1]
    assert outcome(serving("w1", "w1", IP), registered, **world) == outcomes[2]


def test_an_external_name_is_an_address_but_finds_no_machine():
    item = machine("w1", IP)
    item["status"]["addresses"].append({"type": "ExternalDNS", "address": "public"})
    assert outcome(serving("w1", "public"), node("w1", "public"), machines=[item], policy=ON) == "approve"
    assert outcome(bootstrap("public"), machines=[item], policy=ON) == "hold NoMachine"


@pytest.mark.parametrize("name", ["w1.other.test", "w1.sub.corp.test", "w2.lab.corp.test", "corp.test"])
def test_a_domain_goes_only_after_a_short_name(name):
    world = {"machines": [machine("w1", "w2.lab")], "policy": on(domains=["corp.test"])}
    assert outcome(bootstrap("w1.corp.test"), **world) == "approve"
    assert outcome(bootstrap(name), **world) == "hold NoMachine"


DOMAINS, PREFIX = {"domains": ["corp.test"]}, {"nodeNames": ["bm-{machine}"]}
# The Machine's name, the keys, the node's name, and whether they match.
NAMES = {
    "a listed domain is dropped": ("w1.corp.test", DOMAINS, "w1", True),
    "no other is": ("w1.lab.test", DOMAINS, "w1", False),
    "any domain is swapped for a listed one": ("w1.ec2.internal", DOMAINS, "w1.corp.test", True),
    "but not the other way": ("w1.corp.test", DOMAINS, "w1.ec2.internal", False),
    "an IP has no first label": ("10.0.0.1", DOMAINS, "10.corp.test", False),
    "a prefix": ("w1", PREFIX, "bm-w1", True),
    "only if it is listed": ("w1", {}, "bm-w1", False),
    "only once": ("w1", PREFIX, "bm-bm-w1", False),
    "the plain name still counts": ("w1", PREFIX, "w1", True),
    "a suffix": ("w1", {"nodeNames": ["{machine}-node"]}, "w1-node", True),
    "a prefix and a domain": ("w1", PREFIX | DOMAINS, "bm-w1.corp.test", True),
}


@pytest.mark.parametrize(("own", "keys", "name", "matches"), **table(NAMES))
def test_the_names_that_a_machine_gives(own, keys, name, matches):
    item, expected = machine("m", IP), "approve" if matches else "hold NoMachine"
    item["status"]["addresses"].append({"type": "Hostname", "address": own})
    assert outcome(bootstrap(name), machines=[item], policy=on(**keys)) == expected
    assert outcome(serving(name, name, IP), node(name, name, IP), machines=[item], policy=on(**keys)) == expected
    assert only_by_address(Machine.from_json(item), name, validate_policy(on(**keys), "").machines) is matches


def test_a_machines_own_name_does_not_depend_on_its_addresses():
    policy = validate_policy(on(**PREFIX), "").machines
    assert not only_by_address(Machine.from_json(machine("w1", "w1", "bm-w1")), "bm-w1", policy)


def test_hosts_of_one_short_name_in_several_domains_each_find_their_own_machine():
    machines = [machine(f"m{n}", f"w1.dc{n}.test", node_ref="" if n == 5 else "other") for n in range(6)]
    assert outcome(bootstrap("w1.dc5.test"), machines=machines, policy=on(domains=["dc5.test"])) == "approve"
    assert outcome(bootstrap("w1.lab"), machines=machines, policy=on(domains=["lab"])) == "hold SeveralMachines"


@pytest.mark.parametrize(("time", "result"), [("09:55:00", "approve"), ("09:54:59", "hold RequestBeforeMachine")])
def test_a_join_may_be_five_minutes_older_than_its_machine(time, result):
    machines = [machine("w1", creationTimestamp="2026-01-01T10:00:00Z")]
    assert outcome(filed(bootstrap("w1"), f"2026-01-01T{time}Z"), machines=machines, policy=ON) == result


def test_without_the_key_no_machine_is_asked_about():
    facts = evaluated(serving("w1", IP), node("w1", IP), node("w2", IP)).facts
    assert not [question for question in facts if "machines" in question.kind.lower()]


def beside(liars, *honest, machines=(), policy=ON):
    """The decision on w1, when these many Nodes with Machines list its IP before any honest one does."""
    names = [f"liar-{number}" for number in range(liars)]
    nodes = [node(name, IP) for name in (*names, "w1", *honest)]
    machines = [machine("w1", IP), *(machine(name, OTHER_IP) for name in names), *machines]
    return judge(serving("w1", IP), *nodes, machines=machines, policy=policy)


@pytest.mark.parametrize("liars", [1, 3, 4, 5, MOST_HOLDERS - 1, MOST_HOLDERS])
def test_liars_block_nobody_and_hide_no_honest_holder(liars):
    assert beside(liars).verdict == "approve"
    assert beside(liars, "no-machine").reason == "AddressConflict"
    assert beside(liars, "twin", machines=[machine("twin", IP)]).reason == "AddressConflict"


def test_a_holder_that_we_did_not_see_is_not_taken_for_a_liar():
    assert beside(MOST_HOLDERS + 1).reason == "AddressConflict"


def test_the_conflict_names_only_the_holder_that_counts():
    assert "belongs to Node no-machine;" in beside(5, "no-machine").message


def test_a_claim_counts_if_the_policy_or_any_machine_of_that_name_backs_it():
    assert beside(1, policy=on(extraRanges=["10.0.0.0/24"])).reason == "AddressConflict"
    assert beside(1, machines=[machine("second", "liar-0", IP)]).reason == "AddressConflict"
    assert beside(0, "going", machines=[machine("going", IP, **DELETING)]).reason == "AddressConflict"
    assert beside(1, policy={}).reason == "AddressConflict"


@pytest.mark.parametrize(
    ("exempt", "holders_machine", "result"),
    [(True, [], "hold AddressConflict"), (True, [OTHER_IP], "approve"), (False, [], "approve")],
)
def test_a_machine_with_no_ip_does_not_give_its_nodes_ip_to_an_exempt_node(exempt, holders_machine, result):
    machines = [machine("holder", *holders_machine), machine("unrelated" if exempt else "w1", IP)]
    nodes = node("holder", IP), node("w1", IP)
    assert outcome(serving("w1", IP), *nodes, machines=machines, policy=on(exempt=["w1"])) == result


def test_no_claim_is_discounted_or_blamed_while_machines_are_unknown():
    nodes = node("w1", IP), node("liar", IP)
    decision = judge(serving("w1", IP), *nodes, machines=FAILING, policy=ON)
    assert decision.reason == "MachinesUnknown"
    assert [finding.outcome for finding in decision.findings if finding.check == "OtherNodes"] == ["unknown"]


HINDSIGHT = {
    "its Node came after": ("w1", "10:01", {}, "AutoApproved"),
    "its Machine has been deleted since": (
        "w1",
        "10:01",
        {"deletionTimestamp": "2026-01-01T11:00:00Z"},
        "AutoApproved",
    ),
    "its Machine was being deleted": ("w1", "10:01", DELETING, "MachineDeleting"),
    "its Node was there before": ("w1", "09:00", {}, "MachineTaken"),
    "the nodeRef is another's": ("other", "10:01", {}, "MachineTaken"),
}


@pytest.mark.parametrize(("node_ref", "registered", "metadata", "reason"), **table(HINDSIGHT))
def test_a_join_that_another_granted_is_judged_by_the_machine_as_it_was(node_ref, registered, metadata, reason):
    csr, its_node = filed(bootstrap("w1"), "2026-01-01T10:00:00Z"), node("w1", ready="Unknown")
    csr["status"] = {"conditions": [{"type": "Approved", "status": "True", "lastUpdateTime": "2026-01-01T10:00:01Z"}]}
    its_node["metadata"]["creationTimestamp"] = f"2026-01-01T{registered}:00Z"
    nodes, machines = NodeIndex(), MachineIndex()
    nodes.put("w1", Node.from_json(its_node))
    item = machine("w1", node_ref=node_ref, creationTimestamp="2026-01-01T08:00:00Z", **metadata)
    machines.put("w1", Machine.from_json(item))
    policy = validate_policy(ON, "")
    sources = Sources(
        Fixed(lambda _: ()),
        Fixed(lambda _: Review(True), [ReviewOf]),
        fixed_nodes(nodes, policy),
        fixed_machines(machines),
    )
    evaluation = asyncio.run(look_back(Request.from_json(csr), policy, sources))
    assert evaluation.decision.reason == reason


def test_a_cluster_sees_only_its_own_machines():
    items = [
        machine("w1", namespace="elsewhere"),
        machine("w2", cluster="green", labels={"cluster.x-k8s.io/cluster-name": "blue"}),
        machine("w3"),
    ]
    policy = validate_policy(on(namespace=CLUSTER.namespace, clusterName=CLUSTER.name), "")
    found = machines_in_files(lambda _, on_object: list(map(on_object, items)), policy)
    assert [one.name for one in found] == ["w3"]


def test_the_index_names_what_changed():
    index = MachineIndex()

    def put(*names, **options):
        return index.put("w1", Machine.from_json(machine("w1", *names, **options)))

    assert put("old.corp.test") == {"w1", "old.corp.test", "old"}
    assert put("old.corp.test") == set()
    assert put("new", node_ref="host") == {"w1", "old.corp.test", "old", "new", "host"}
    assert [len(index.named(name)) for name in ("old", "new", "w1")] == [0, 1, 1]
    assert (index.put("w1", None), len(index)) == ({"w1", "new", "host"}, 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"namespace": "fleet"}, "machines: set both namespace and clusterName"),
        ({"namespace": "fleet", "clusterName": "fleet/blue"}, "machines.clusterName: fleet/blue is not a Kubernetes"),
        ({"domains": ["*.corp.test"]}, "is not a DNS name"),
        ({"nodeNames": ["bm-{node}"]}, "with {machine} in it once"),
        ({"nodeNames": ["{machine}-{machine}"]}, "with {machine} in it once"),
        ({"extraRanges": ["vpn"]}, "is not a CIDR"),
        ({"cluster": "blue"}, "did you mean clusterName"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(ConfigError, match=message):
        validate_policy(on(**keys), "policy")


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"machines": {"namespace": "fleet", "clusterName": "blue"}}, "no effect until machines.enabled"),
        (on(exempt=[".*"]), "a token can invent a node"),
        (on(exempt=["{node}"]), "a token can invent a node"),
        (on(exempt=["pool-*"]), "looks like a glob"),
    ],
)
def test_keys_that_are_surely_not_meant_get_a_warning(policy, words):
    (warning,) = warnings_about(validate_policy(policy, ""))
    assert words in warning
