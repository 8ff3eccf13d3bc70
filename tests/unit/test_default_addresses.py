"""With no policy, a node gets only names that are tied to it, and no address of a Service."""

import json

import pytest

from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts
from csr_approver.observe import audit
from dev.cluster_api import machine
from dev.controlplane import API_IP
from dev.objects import CONTROL_PLANE, node, serving
from tests.support.judging import CASES, FAILING, evaluated, outcome, service, table

SHAPES = {shape["platform"]: shape for shape in json.loads((CASES / "node-shapes.json").read_text())}
UUID = "7d1e0040-3b2a-4c5d-8e9f-0a1b2c3d4e5f"
VIP = "10.0.9.9"
WORLD = {
    "service_cidrs": ("10.96.0.0/16", "fd00:96::/108"),
    "services": [
        service("kubernetes", ip="10.96.0.1"),
        service("vault", "vault", ip="10.96.7.7", clusterIPs=["10.96.7.7", "FD00:96::7"], externalIPs=["10.0.0.1"]),
        service("vault-internal", "vault", ip="None"),
        service("ingress", ip="10.96.7.8", ingress=[VIP]),
        service("dual", ip="10.96.7.9", ingress=["10.0.9.8", "2001:db8::98"]),
        service("svclb", ip="10.96.7.10", ingress=["10.0.0.2", "10.0.0.3"]),
        service("late", ip="10.96.7.11", created="2026-03-01T00:00:00Z"),
        service("twice", "new", ip="10.96.7.12", created="2026-03-01T00:00:00Z"),
        service("twice", "old", ip="10.96.7.13"),
        service("twice", "newer", ip="10.96.7.14", created="2026-04-01T00:00:00Z"),
    ],
}


def registered(name, *addresses, provider_id="", **options):
    item = node(name, *addresses, **options) | {"spec": {"providerID": provider_id, "podCIDR": "10.0.0.0/24"}}
    item["metadata"]["creationTimestamp"] = "2026-02-01T00:00:00Z"
    return item


def claiming(name, *addresses, policy=None, world=None, **options):
    """The node writes the addresses into its Node, and asks for them. Its audit line must give the same decision."""
    nodes = registered(name, *addresses, **options), node("neighbour", "10.0.0.2")
    policy = {"deny": "rejected"} | (policy or {})
    evaluation = evaluated(serving(name, *addresses), *nodes, policy=policy, **WORLD | (world or {}))
    request, recorded, now = audit.decode(json.loads(json.dumps(audit.encode(evaluation, False))))
    assert decide(request, evaluation.policy, Facts(recorded.__getitem__), now) == evaluation.decision
    return f"{evaluation.decision.verdict} {evaluation.decision.reason}".removesuffix(" AutoApproved")


@pytest.mark.parametrize("shape", **table(SHAPES))
def test_nodes_as_real_platforms_write_them(shape):
    addresses = dict.fromkeys(entry["address"] for entry in shape["addresses"] if entry["address"])
    # A kubelet asks for an IP as an IP, whatever its type on the Node.
    found = claiming(shape["node"], *addresses, provider_id=shape.get("providerID", ""))
    assert found == {"approve": "approve", "hold": "hold ForeignName"}[shape["default"]]


FOREIGN = {
    "another host's": ("n1", ["ldap.corp.example"], ""),
    "one that only starts alike": ("n1", ["n10.corp.example"], ""),
    "one under the node's": ("n1", ["ldap.n1"], ""),
    "the first number of a node that is named by its IP": ("10.0.0.1", ["10.corp.example"], ""),
    "one made from an IP that is not requested": ("n1", ["ip-10-0-0-7.ec2.internal", "10.0.0.1"], ""),
    "or from the end of one": ("n1", ["ip-110-0-0-1.ec2.internal", "10.0.0.1"], ""),
    "or with no prefix": ("n1", ["10-0-0-1.corp.example", "10.0.0.1"], ""),
    "a providerID that is a word": ("n1", ["ldap.corp.example"], "aws:///zone/ldap"),
    "or only starts like an ID": ("n1", ["i-0abcz.corp.example"], "aws:///zone/i-0abcz"),
    "another instance's ID": ("n1", ["i-0abd.ec2.internal"], "aws:///zone/i-0abc"),
    "an ID that is not the last segment": ("n1", [f"{UUID}.cloud.example"], f"x://{UUID}/n1"),
}


@pytest.mark.parametrize(("name", "addresses", "provider_id"), **table(FOREIGN))
def test_a_foreign_name_is_held_and_never_denied(name, addresses, provider_id):
    assert claiming(name, *addresses, provider_id=provider_id) == "hold ForeignName"
    assert claiming(name, *addresses, provider_id=provider_id, labels=CONTROL_PLANE) == "hold ForeignName"


LDAP = "ldap.corp.example"
MACHINES = {"machines": {"enabled": True, "exempt": ["n1"]}}
TIES = {
    "dnsNames": ({"serving": {"dnsNames": [r"ldap\..*"]}}, {}, "approve"),
    "an inventory entry": ({"serving": {"inventory": {"n1": [LDAP, "10.0.0.1"]}}}, {}, "approve"),
    "sharedAddresses": ({"serving": {"sharedAddresses": [LDAP]}}, {}, "approve"),
    "its Machine": (MACHINES, {"machines": [machine("n1", LDAP, "10.0.0.1")]}, "approve"),
    "not another's Machine": (MACHINES, {"machines": [machine("n2", LDAP)]}, "hold ForeignName"),
    "perhaps a Machine": (MACHINES, {"machines": FAILING}, "hold MachinesUnknown"),
    "not DNS": ({"serving": {"resolveDNS": True}}, {"dns": {LDAP: ("10.0.0.1",)}}, "hold ForeignName"),
}


@pytest.mark.parametrize(("policy", "world", "expected"), **table(TIES))
def test_what_else_ties_a_name(policy, world, expected):
    assert claiming("n1", LDAP, "10.0.0.1", policy=policy, world=world) == expected


SERVICE_NAMES = [
    *["vault", "vault.vault", "vault-0.vault-internal", "vault-0.vault-internal.vault", "twice"],
    *["web.ns.svc.other.domain", "10-244-0-5.ns.pod", "a.b.c.pod.cluster.local"],
]


@pytest.mark.parametrize("name", SERVICE_NAMES)
def test_a_token_that_joins_under_a_services_name_gets_no_certificate_for_it(name):
    assert claiming(name, name) == "hold ServiceAddress"
    assert claiming(name, name, labels=CONTROL_PLANE, policy={"serving": {"dnsNames": [".*"]}}) == "hold ServiceAddress"
    assert claiming(name, name, policy={"bootstrap": {"nodeNames": ["other"]}}) == "hold ServiceAddress"
    assert claiming(name, name, policy={"bootstrap": {"nodeNames": [name]}}) == "approve"


def test_node_names_excuse_only_the_nodes_own_name():
    assert claiming("vault", "vault.vault", policy={"bootstrap": {"nodeNames": ["vault.*"]}}) == "hold ServiceAddress"


@pytest.mark.parametrize("name", ["late", "late.default", "twice.new", "vault.other", "a.vault", "a.b.vault-internal"])
def test_neither_a_younger_service_nor_a_near_miss_holds_a_node(name):
    assert claiming(name, name) == "approve"


def test_every_service_is_older_than_a_node_that_does_not_exist():
    policy = {"serving": {"matchNodeAddresses": False}}
    assert outcome(serving("late", "late"), policy=policy, **WORLD) == "hold ServiceAddress"


@pytest.mark.parametrize("ip", ["10.96.0.1", "10.96.7.7", "fd00:96::7"])
def test_nothing_gives_a_node_a_cluster_ip(ip):
    everything = {"inventory": {"n1": [ip]}, "sharedAddresses": [ip], "ipRanges": [ip]}
    world = {"api": ("kubernetes.default.svc", API_IP, "10.96.0.1"), "service_cidrs": ()}
    for policy in ({}, {"serving": everything}):
        assert claiming("n1", ip, labels=CONTROL_PLANE, policy=policy, world=world) == "hold ServiceAddress"


@pytest.mark.parametrize("address", ["10.96.200.1", "fd00:96::99", VIP, "10.0.9.8", "n1.vault-internal"])
def test_the_inventory_and_sharing_lift_the_other_service_checks(address):
    assert claiming("n1", address) == "hold ServiceAddress"
    assert claiming("n1", address, policy={"serving": {"inventory": {"n1": [address]}}}) == "approve"
    assert claiming("n1", address, policy={"serving": {"sharedAddresses": [address]}}) == "approve"


def test_ip_ranges_lift_the_service_cidr_but_not_a_load_balancer():
    policy = {"serving": {"ipRanges": ["10.0.0.0/8"]}}
    assert claiming("n1", "10.96.200.1", policy=policy) == "approve"
    assert claiming("n1", VIP, policy=policy) == "hold ServiceAddress"


def test_a_load_balancer_may_publish_the_nodes_own_ips():
    assert claiming("n1", "10.0.0.3") == claiming("n1", VIP, labels=CONTROL_PLANE) == "approve"
    assert claiming("n1", "10.0.0.3", policy={"blockedNodes": ["neighbour"]}) == "hold ServiceAddress"
    assert claiming("n1", "10.0.9.8", "2001:db8::98") == "hold ServiceAddress"
    also_alone = {"services": [*WORLD["services"], service("alone", ip="10.96.8.1", ingress=["10.0.0.3"])]}
    assert claiming("n1", "10.0.0.3", world=also_alone) == "hold ServiceAddress"


def test_external_ips_and_the_pod_cidr_do_not_count():
    assert claiming("n1", "10.0.0.1") == "approve"


@pytest.mark.parametrize("world", [{"services": FAILING}, {"service_cidrs": FAILING}])
def test_nothing_is_approved_while_services_are_unknown(world):
    policy = {"serving": {"inventory": {"n1": ["10.0.0.1"]}}}
    assert claiming("n1", "10.0.0.1", world=world, policy=policy) == "hold ServicesUnknown"
