"""Addresses that someone else holds: a silent Node, a load balancer, or a Node with the same providerID."""

import pytest

from dev.controlplane import API_IP, API_NAME
from dev.objects import CONTROL_PLANE, node, serving
from tests.support.judging import FAILING, judge, outcome, service, silent, table

IP, NAME = "10.0.0.1", "n1.corp.example"
ASKS, ASKER = serving("n1", IP, NAME), node("n1", IP, NAME)

SILENT = {
    "a rebooting worker keeps its IP": (silent(node("n2", IP), 590), {}, "hold AddressConflict"),
    "and its names": (silent(node("n2", NAME), 590), {}, "hold AddressConflict"),
    "but not for long": (silent(node("n2", IP, NAME), 610), {}, "approve"),
    "nor at all with 0": (silent(node("n2", IP), 0), {"releaseAfterSeconds": 0}, "approve"),
    "nor if it is blocked": (silent(node("n2", IP), 0), {"blockedNodes": ["n2"]}, "approve"),
    "a control-plane Node keeps its names for good": (
        silent(node("cp", NAME, labels=CONTROL_PLANE), 99999),
        {"releaseAfterSeconds": 0},
        "hold AddressConflict",
    ),
}


@pytest.mark.parametrize(("other", "policy", "expected"), **table(SILENT))
def test_a_silent_node(other, policy, expected):
    assert outcome(ASKS, ASKER, other, policy=policy) == expected


def test_a_conflict_ends_by_itself_only_when_its_last_holder_lets_go():
    rebooting = silent(node("n2", IP), 100), silent(node("n3", NAME), 400)
    decision = judge(ASKS, ASKER, *rebooting)
    assert decision.recheck_after == 500
    assert "that ends at 20" in decision.message
    for_good = judge(ASKS, ASKER, *rebooting, node("n4", IP))
    assert (for_good.recheck_after, "that ends" in for_good.message) == (None, False)


def test_a_request_with_several_conflicts_waits_for_the_one_that_ends_last():
    decision = judge(ASKS, ASKER, silent(node("n2", NAME), 100), node("n3", IP))
    assert next(question.subject for finding in decision.findings for question in finding.depends_on) == IP


def test_a_node_that_is_named_after_the_api_server_does_not_hold_the_control_plane():
    control_plane, squatter = node("cp", API_IP, labels=CONTROL_PLANE), node(API_IP, API_IP)
    assert outcome(serving("cp", API_IP), control_plane, squatter, endpoints=(API_IP,)) == "approve"
    assert outcome(serving(API_IP, API_IP), control_plane, squatter, endpoints=(API_IP,)) == "hold APIServerAddress"


def balancer(name, *addresses):
    item = service(name, ingress=addresses)
    entries = [{"ip" if address[0].isdigit() else "hostname": address} for address in addresses]
    return item | {"status": {"loadBalancer": {"ingress": entries}}}


BALANCERS = {
    "its IP": ([balancer("web", IP)], [], "hold ServiceAddress"),
    "its host name, however young the Service": ([balancer("web", NAME.upper())], [], "hold ServiceAddress"),
    "either, on a node that runs its pod": ([balancer("web", IP, NAME)], ["default/web"], "approve"),
    "not for another Service's pod": ([balancer("web", IP)], ["other/web"], "hold ServiceAddress"),
    "two share the IP, and it runs one": ([balancer("a", IP), balancer("b", IP)], ["default/a"], "hold ServiceAddress"),
    "or both": ([balancer("a", IP), balancer("b", IP)], ["default/a", "default/b"], "approve"),
    "the pods are unknown": ([balancer("web", IP)], FAILING, "hold ServicesUnknown"),
    "they are not asked for if it lists another Node": ([balancer("web", NAME, "n2")], FAILING, "approve"),
    "an ordinary one has one of each kind": ([balancer("web", IP, "n2", "2001:db8::2")], [], "hold ServiceAddress"),
    "or if no load balancer has the address": ([balancer("web", "10.9.9.9")], FAILING, "approve"),
}


@pytest.mark.parametrize(("services", "pods", "expected"), **table(BALANCERS))
def test_a_load_balancer(services, pods, expected):
    asker = ASKER | {"metadata": {"name": "n1", "creationTimestamp": "2020-01-01T00:00:00Z"}}
    assert outcome(ASKS, asker, node("n2", "2001:db8::2"), services=services, runs_pods_of=pods) == expected


def instance(item, year, provider_id="aws:///zone-a/i-0abc"):
    metadata = item["metadata"] | {"creationTimestamp": f"{year}-01-01T00:00:00Z"}
    return item | {"metadata": metadata, "spec": {"providerID": provider_id}}


TWINS = {
    "an older Node has it": (instance(node("n2"), 2020), {}, "hold ForeignName"),
    "however it is spelt": (instance(node("n2"), 2020, "other://I-0ABC"), {}, "hold ForeignName"),
    "or a younger one, from which it may have copied": (instance(node("n2"), 2022), {}, "hold ForeignName"),
    "or one that reboots": (silent(instance(node("n2"), 2020), 60), {}, "hold ForeignName"),
    "but not the Node of its last life": (silent(instance(node("n2"), 2020), 700), {}, "approve"),
    "nor a blocked one": (instance(node("n2"), 2020), {"blockedNodes": ["n2"]}, "approve"),
}


@pytest.mark.parametrize(("other", "policy", "expected"), **table(TWINS))
def test_a_provider_id(other, policy, expected):
    asker = instance(node("n1", "i-0abc.internal"), 2021)
    assert outcome(serving("n1", "i-0abc.internal"), asker, other, policy=policy) == expected


def test_a_shared_provider_id_matters_only_for_a_name_that_is_made_from_it():
    assert outcome(ASKS, instance(ASKER, 2021), instance(node("n2"), 2020)) == "approve"


RESTRICTED = "node-restriction.kubernetes.io/control-plane"


@pytest.mark.parametrize(
    ("version", "label", "expected"),
    [
        ("v1.34.3", *CONTROL_PLANE, "approve"),
        ("v1.34.3+k0s", *CONTROL_PLANE, "hold APIServerAddress"),
        ("v1.34.3+k0s", "node-role.kubernetes.io/master", "hold APIServerAddress"),
        ("v1.34.3+k0s", RESTRICTED, "approve"),
        (FAILING, *CONTROL_PLANE, "hold APIServerUnknown"),
        (FAILING, RESTRICTED, "approve"),
    ],
)
def test_a_role_label_earns_nothing_on_k0s(version, label, expected):
    labelled = node("n1", API_NAME, API_IP, labels={label: ""})
    policy = {"controlPlaneLabel": label}
    assert outcome(serving("n1", API_NAME, API_IP), labelled, version=version, policy=policy) == expected


@pytest.mark.parametrize(
    ("name", "asks_for", "expected"),
    [
        ("web-4.corp.example", "web-4", "approve"),
        ("web-4.corp.example", "web-99", "hold DNSNameNotAllowed"),
        ("10.0.0.1", "10", "hold DNSNameNotAllowed"),
    ],
)
def test_a_pattern_can_stand_for_the_first_label(name, asks_for, expected):
    policy = {"serving": {"dnsNames": ["{shortName}"]}}
    assert outcome(serving(name, asks_for), node(name, asks_for), policy=policy) == expected
