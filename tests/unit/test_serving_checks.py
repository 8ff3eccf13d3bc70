from itertools import combinations

import pytest

from dev.controlplane import API_IP, API_NAME
from dev.objects import CONTROL_PLANE, node, serving
from tests.support.judging import FAILING, judge, outcome, table


def claiming(*addresses, others=(), name="n1", labels=None, policy=None, deny="stale", **world):
    """The node writes the addresses into its own Node, and asks for them."""
    own = node(name, *addresses, labels=labels)
    return outcome(serving(name, *addresses), own, *others, policy={"deny": deny, "serving": policy}, **world)


HONEST = {
    "a name that is not in DNS": ("n1", ["n1", "10.0.0.1"], None),
    "a cloud node with a private and a public name and several IPs": (
        "ip-10-0-0-1.ec2.internal",
        ["ip-10-0-0-1.ec2.internal", "ec2-198-51-100-7.example.com", "10.0.0.1", "10.0.0.2", "198.51.100.7"],
        None,
    ),
    "a node named by its IP": ("10.0.0.1", ["10.0.0.1"], None),
    "dual stack": ("n1", ["n1", "10.0.0.1", "2001:db8::1"], None),
    "capitals": ("n1", ["N1.Example.COM"], None),
    "capitals on one side only": ("n1", ["n1.example.com"], ["N1.Example.COM"]),
    "a trailing dot on the Node": ("n1", ["n1.example.com"], ["n1.example.com."]),
    "a trailing dot in the request": ("n1", ["n1.example.com."], ["n1.example.com"]),
    "IPv6 spelt out": ("n1", ["2001:db8::1"], ["2001:0DB8:0:0:0:0:0:1"]),
    "IPv4-mapped in the request": ("n1", ["::ffff:10.0.0.1"], ["10.0.0.1"]),
    "IPv4-mapped on the Node": ("n1", ["10.0.0.1"], ["::ffff:a00:1"]),
    "a subset of the Node's addresses": ("n1", ["n1"], ["n1", "10.0.0.1"]),
    "a Node that also lists an address that cannot be parsed": ("n1", ["n1"], ["n1", "10.0.0.999", "no ip:", ""]),
    "a name that only resembles a Service's": ("n1", ["n1.svc.example.com", "n1.mysvc", "n1.a.pods"], None),
}


@pytest.mark.parametrize(("name", "asked", "has"), **table(HONEST))
def test_honest_nodes_are_approved_by_default(name, asked, has):
    assert outcome(serving(name, *asked), node(name, *(has or asked)), node("n2", "n2", "10.0.0.99")) == "approve"


@pytest.mark.parametrize(
    "name", ["*.example.com", "*", "a..b", "n1..", ".n1", "-a.b", "a b", "a\nb", "a\0.b", "", "a" * 64, "010.0.0.1"]
)
def test_a_malformed_name_is_held(name):
    assert claiming(name, age=99) == "hold MalformedName"


@pytest.mark.parametrize(
    "address",
    [
        *["kubernetes", "KUBERNETES.", "kubernetes.default", "kubernetes.default.svc", "Kube-DNS.kube-system.SVC."],
        *["webhook.ns.svc.cluster.local", "localhost", "LocalHost.", "a.localhost"],
        *["localhost.localdomain", "localhost4", "localhost6.localdomain6", "ip6-localhost", "ip6-loopback"],
        *["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "224.0.0.1", "ff02::1", "0.0.0.0", "::", "::ffff:0:0"],
    ],
)
def test_a_reserved_address_is_held_even_for_the_control_plane_and_when_shared(address):
    shared = {"sharedAddresses": ["0.0.0.0/0", "::/0", "kubernetes", "localhost"]}
    assert claiming(address, labels=CONTROL_PLANE, policy=shared) == "hold ReservedAddress"


def test_the_policy_adds_reserved_addresses():
    policy = {"clusterDomain": "K8s.Corp.", "reservedAddresses": ["Vault.Corp.", "10.96.0.0/12"]}
    for address in ("a.b.svc.k8s.corp", "vault.corp", "10.96.0.10", "::ffff:10.96.0.10"):
        assert claiming(address, policy=policy) == "hold ReservedAddress"
    assert claiming("n1.vault.corp", "10.112.0.1", policy=policy) == "approve"


@pytest.mark.parametrize("address", [API_NAME, API_NAME.upper() + ".", API_IP, f"::ffff:{API_IP}"])
def test_the_api_servers_addresses_need_the_label_or_sharing(address):
    assert claiming(address) == "hold APIServerAddress"
    assert claiming(address, labels=CONTROL_PLANE) == "approve"
    assert claiming(address, policy={"sharedAddresses": [address]}) == "approve"


def test_a_wildcard_in_the_api_servers_certificate_covers_one_label():
    api = ("kubernetes.default.svc", "*.lb.test")
    assert claiming("lb.lb.test", name="lb", api=api) == "hold APIServerAddress"
    assert claiming("lb.b.lb.test", "lb.test", name="lb", api=api) == "approve"


def test_the_policys_list_replaces_the_certificate():
    policy = {"apiServerAddresses": ["API.lb.test.", "*.CP.test", "10.1.0.0/30", "2001:DB8:0::1"]}
    for api in ((API_NAME,), FAILING):
        assert claiming(API_NAME, "api.b.cp.test", "10.1.0.4", name="api", policy=policy, api=api) == "approve"
        for address in ("api.lb.test", "a.cp.test", "10.1.0.3", "2001:db8::1"):
            assert claiming(address, policy=policy, api=api) == "hold APIServerAddress"


@pytest.mark.parametrize("api", [(API_NAME,), (), FAILING], ids=["another name", "no TLS", "unreadable"])
@pytest.mark.parametrize("policy", [{}, {"apiServerAddresses": ["10.96.0.1"]}], ids=["by default", "with a list"])
def test_the_host_that_we_connect_to_is_always_protected(api, policy):
    assert claiming("lb.test", host="lb.test", api=api, policy=policy) == "hold APIServerAddress"


PROXY = ("rancher.example.com",)


@pytest.mark.parametrize("policy", [{}, {"apiServerAddresses": ["10.96.0.1"]}], ids=["by default", "with a list"])
def test_behind_a_proxy_the_published_addresses_are_protected(policy):
    world = {"api": PROXY, "endpoints": ("10.1.0.1", "lb.test"), "policy": policy}
    assert claiming("10.1.0.1", **world) == claiming("lb.test", name="lb", **world) == "hold APIServerAddress"
    assert claiming("10.1.0.1", "lb.test", labels=CONTROL_PLANE, **world) == claiming("10.1.0.2", **world) == "approve"


@pytest.mark.parametrize("world", [{"api": PROXY}, {"api": ()}, {"endpoints": FAILING}])
def test_if_nothing_tells_the_api_servers_addresses_no_node_gets_any(world):
    assert claiming("10.0.0.1", deny="rejected", **world) == "hold APIServerUnknown"


def test_a_control_plane_node_does_not_get_another_nodes_name_from_the_api_servers_certificate():
    nodes = node("cp-1", "cp-1", "w1", labels=CONTROL_PLANE), node("w1", "w1")
    assert (
        outcome(serving("cp-1", "cp-1", "w1"), *nodes, api=("kubernetes.default.svc", "cp-1", "w1"))
        == "hold AddressConflict"
    )


def test_control_plane_nodes_share_only_the_api_servers_addresses():
    others = [node("cp-2", API_IP, "10.0.0.2", labels=CONTROL_PLANE), node("worker", API_IP)]
    assert claiming(API_IP, labels=CONTROL_PLANE, others=others) == "approve"
    assert claiming(API_IP, "10.0.0.2", labels=CONTROL_PLANE, others=others) == "hold AddressConflict"
    assert claiming(API_IP, labels=CONTROL_PLANE, others=others, api=FAILING) == "hold APIServerUnknown"


@pytest.mark.parametrize(("name", "others"), [("n0", 5), ("n5", 5), ("no-node", 6)])
def test_a_conflict_counts_every_other_holder(name, others):
    nodes = [node(f"n{number}", "10.0.2.15") for number in range(6)]
    decision = judge(serving(name, "10.0.2.15"), *nodes, policy={"serving": {"matchNodeAddresses": False}})
    assert f"10.0.2.15 also belongs to {others} Nodes (such as n" in decision.message


@pytest.mark.parametrize("label", ["", "node-restriction.kubernetes.io/master"])
def test_only_the_policys_label_is_trusted(label):
    own = node("n1", API_IP, labels=CONTROL_PLANE | {"": ""})
    assert outcome(serving("n1", API_IP), own, policy={"controlPlaneLabel": label}) == "hold APIServerAddress"


CONFLICTS = {
    "a neighbour's IP": ("10.0.0.2", node("n2", "10.0.0.2"), "hold AddressConflict"),
    "in another spelling": ("2001:db8::2", node("n2", "2001:DB8:0::2"), "hold AddressConflict"),
    "a neighbour's name, which it does not list": ("N2.", node("n2", "10.0.0.2"), "hold AddressConflict"),
    "the IP that a neighbour is named by": ("10.0.0.2", node("10.0.0.2"), "hold AddressConflict"),
    "the requester's own name, which a neighbour has": ("n1", node("n2", "n1"), "hold AddressConflict"),
    "a neighbour that is not ready still lives": (
        "10.0.0.2",
        node("n2", "10.0.0.2", ready="False"),
        "hold AddressConflict",
    ),
    "a dead node's IP is free": ("10.0.0.2", node("n2", "10.0.0.2", ready="Unknown"), "approve"),
    "its name is not": ("n2", node("n2", ready="Unknown"), "hold AddressConflict"),
    "nor is a dead control-plane node's IP": (
        "10.0.0.2",
        node("n2", "10.0.0.2", ready="Unknown", labels=CONTROL_PLANE),
        "hold AddressConflict",
    ),
    "the IP of one that never reported is free": ("10.0.0.2", node("n2", "10.0.0.2", ready=None), "approve"),
}


@pytest.mark.parametrize(("address", "other", "expected"), **table(CONFLICTS))
def test_conflicts(address, other, expected):
    assert claiming(address, others=[other], age=99, deny="rejected") == expected
    assert claiming(address, others=[other], policy={"sharedAddresses": [address]}) == "approve"


@pytest.mark.parametrize("count", [1, 4, 9])
def test_a_blocked_nodes_addresses_count_for_nothing(count):
    liars = [node(f"liar-{number}", "n1", "10.0.0.1") for number in range(count)]
    world = serving("n1", "n1", "10.0.0.1"), *liars, node("n1", "n1", "10.0.0.1")
    names = [liar["metadata"]["name"] for liar in liars]
    assert outcome(*world, policy={"blockedNodes": names}) == "approve"
    assert f"belongs to Node {names[-1]};" in judge(*world, policy={"blockedNodes": names[:-1]}).message


def test_a_conflict_names_the_other_node_and_the_way_out():
    message = judge(serving("n1", "10.0.0.2"), node("n1", "10.0.0.2"), node("n2", "10.0.0.2")).message
    assert message.startswith("10.0.0.2 also belongs to Node n2; ")
    assert "--node-ip" in message
    with_its_own = node("n1", "10.0.0.1", "10.0.0.2")
    assert "--node-ip" not in judge(serving("n1", "10.0.0.2"), with_its_own, node("n2", "10.0.0.2")).message


MOVED, OLD = node("n1", "10.0.0.9"), serving("n1", "10.0.0.1")
STALE = {
    "a young request waits": ({"age": 29.9}, "hold AddressNotOnNode"),
    "an old one is denied": ({"age": 30}, "deny AddressNotOnNode"),
    "the age is the policy's": ({"age": 5, "policy": {"serving": {"staleAfterSeconds": 5}}}, "deny AddressNotOnNode"),
    "rejected waits as long": ({"age": 29, "policy": {"deny": "rejected"}}, "hold AddressNotOnNode"),
    "and then denies": ({"age": 30, "policy": {"deny": "rejected"}}, "deny AddressNotOnNode"),
    "never denies nothing": ({"age": 999, "policy": {"deny": "never"}}, "hold AddressNotOnNode"),
    "not if the fresh Node has it": ({"age": 99, "fresh": [node("n1", "10.0.0.1")]}, "hold AddressNotOnNode"),
    "not if the fresh read finds no Node": ({"age": 99, "fresh": []}, "hold NodeNotFound"),
    "not if the fresh read fails": ({"age": 99, "fresh": FAILING}, "hold AddressNotOnNode"),
    "not while Nodes are unknown": ({"age": 99, "listed": False}, "hold NodesUnknown"),
}


@pytest.mark.parametrize(("world", "expected"), **table(STALE))
def test_stale_requests(world, expected):
    assert outcome(OLD, MOVED, **world) == expected


def test_a_stale_request_says_when_to_look_again_and_what_differs():
    decision = judge(OLD, MOVED, age=12)
    assert decision.recheck_after == 18
    assert decision.message == "10.0.0.1 is not among the addresses of Node n1 (10.0.0.9)"


def test_a_stale_request_is_denied_whatever_else_fails():
    assert outcome(OLD, MOVED, node("n2", "10.0.0.1"), age=30) == "deny AddressNotOnNode"
    reserved = {"serving": {"reservedAddresses": ["10.0.0.1"]}}
    assert outcome(OLD, MOVED, age=30, policy=reserved) == "deny AddressNotOnNode"


@pytest.mark.parametrize("address", ["localhost", "127.0.0.1", "kubernetes.default.svc"])
def test_an_address_that_no_kubelet_ever_had_is_not_stale(address):
    assert outcome(serving("n1", address, "10.0.0.1"), MOVED, age=999) == "hold ReservedAddress"


def test_a_missing_node_is_never_a_ground_for_denial():
    assert outcome(OLD, age=999, policy={"deny": "rejected"}) == "hold NodeNotFound"


def test_without_matching_the_node_the_other_checks_still_bind():
    policy = {"serving": {"matchNodeAddresses": False}}
    assert outcome(OLD, policy=policy, age=99) == "approve"
    assert outcome(OLD, node("n2", "10.0.0.1"), policy=policy) == "hold AddressConflict"
    assert outcome(serving("n1", API_IP), policy=policy) == "hold APIServerAddress"
    assert outcome(OLD, policy=policy, listed=False) == "hold NodesUnknown"


OWN_NAME = {"dnsNames": [r"{node}(\.corp\.test)?"]}
INVENTORY = {"inventory": {"n1": ["N1", "10.0.0.1", "localhost", API_IP], "n2": ["10.0.0.2"]}}
ON_REQUEST = {
    "its own name": ("worker-1", ["worker-1", "Worker-1.corp.test."], OWN_NAME, "approve"),
    "worker-1 is not worker-10": ("worker-1", ["worker-10"], OWN_NAME, "DNSNameNotAllowed"),
    "nor a longer domain": ("worker-1", ["worker-1.corp.test.evil.test"], OWN_NAME, "DNSNameNotAllowed"),
    "nor a longer prefix": ("worker-1", ["a.worker-1"], OWN_NAME, "DNSNameNotAllowed"),
    "a dot in the node's name is a dot": ("a.b", ["a-b"], OWN_NAME, "DNSNameNotAllowed"),
    "each branch is anchored": ("n1", ["ab"], {"dnsNames": ["a|b"]}, "DNSNameNotAllowed"),
    "each name must match": ("n1", ["n1", "other"], OWN_NAME, "DNSNameNotAllowed"),
    "a range with host bits": ("n1", ["10.2.9.9"], {"ipRanges": ["10.2.0.1/16"]}, "approve"),
    "a bare IP as a range": ("n1", ["10.2.0.2"], {"ipRanges": ["10.2.0.1"]}, "IPNotAllowed"),
    "ranges bind a request with only IPs": (
        "n1",
        ["10.3.0.1"],
        OWN_NAME | {"ipRanges": ["10.2.0.0/16"]},
        "IPNotAllowed",
    ),
    "and the other family": ("n1", ["2001:db8::1"], {"ipRanges": ["0.0.0.0/0"]}, "IPNotAllowed"),
    "a mapped IP is no way round": ("n1", ["::ffff:10.3.0.1"], {"ipRanges": ["::/0"]}, "IPNotAllowed"),
    "a listed node has its addresses": ("n1", ["n1", "10.0.0.1"], INVENTORY, "approve"),
    "even reserved ones and the API server's": ("n1", ["localhost", API_IP], INVENTORY, "approve"),
    "and no others": ("n1", ["n1", "10.0.0.3"], INVENTORY, "NotInInventory"),
    "an unlisted node has what is left": ("n3", ["10.0.0.3"], INVENTORY, "approve"),
    "a wildcard": ("n1", ["*.a"], {}, "MalformedName"),
    "a reserved name": ("n1", ["kubernetes"], {}, "ReservedAddress"),
}


@pytest.mark.parametrize(("name", "addresses", "policy", "expected"), **table(ON_REQUEST))
def test_certain_failures_are_held_and_with_rejected_denied(name, addresses, policy, expected):
    for deny, verdict in (("never", "hold"), ("stale", "hold"), ("rejected", "deny")):
        found = claiming(*addresses, name=name, policy=policy, deny=deny, age=99)
        assert found == (expected if expected == "approve" else f"{verdict} {expected}")


@pytest.mark.parametrize("shared", [[], ["10.0.0.2"]])
def test_no_other_node_has_a_listed_nodes_address_and_that_conflict_is_not_denied(shared):
    policy = INVENTORY | {"sharedAddresses": shared}
    assert claiming("10.0.0.2", name="n3", policy=policy, deny="rejected") == "hold InventoryConflict"


MANY = [f"10.1.{number >> 8}.{number & 255}" for number in range(1025)]


@pytest.mark.parametrize("big", [node("n1", *MANY), node("n1", MANY[0], labels={f"{n:070}": "" for n in range(1000)})])
def test_an_oversized_node_gets_nothing_and_loses_nothing_to_others(big):
    decision = judge(serving("n1", "10.9.9.9"), big, age=99)
    assert (decision.verdict, decision.reason) == ("hold", "NodesUnknown")
    assert "limit of 1024 addresses, or 64 KiB" in decision.message
    assert (
        claiming(MANY[0], name="n2", others=[big]) == claiming("n1", name="n2", others=[big]) == "hold AddressConflict"
    )
    assert claiming(*MANY[:1024]) == "approve"


def test_the_inventory_keeps_a_neighbour_from_blocking_a_node():
    assert claiming("10.0.0.1", others=[node("n3", "10.0.0.1")], policy=INVENTORY) == "approve"


V4, V6 = "10.0.0.1", "2001:db8::1"
DNS = {
    "the name resolves to the IP": (["a", V4], {"a": (V4,)}, [], "approve"),
    "among others": (["a", V4], {"a": (V4, "10.0.0.2")}, [], "approve"),
    "each IP has its own name": (["a", "b", V4, V6], {"a": (V4,), "b": (V6,)}, [], "approve"),
    "a name has no records": (["a", "b", V4], {"a": (V4,)}, [], "hold DNSMismatch"),
    "a name is someone else's": (["a", "b", V4], {"a": (V4,), "b": ("10.0.0.2",)}, [], "hold DNSMismatch"),
    "an IP is in no answer": (["a", V4, "10.0.0.2"], {"a": (V4,)}, ["10.0.0.0/8"], "hold DNSMismatch"),
    "a family has no records": (["a", V4, V6], {"a": (V4,)}, [], "hold DNSMismatch"),
    "but a range lists it": (["a", V4, V6], {"a": (V4,)}, [V4, "2001:db8::/32"], "approve"),
    "only IPs, and no range": ([V4], {}, [], "hold DNSMismatch"),
    "only IPs, in a range": ([V4], {}, [V4], "approve"),
    "only names": (["a"], {"a": (V4,)}, [], "hold DNSMismatch"),
    "a lookup fails": (["a", V4], {"a": FAILING}, [], "hold DNSUnanswered"),
}


@pytest.mark.parametrize(("addresses", "dns", "ranges", "expected"), **table(DNS))
def test_dns_is_proof_but_never_a_ground_for_denial(addresses, dns, ranges, expected):
    policy = {"resolveDNS": True, "ipRanges": ranges, "dnsNames": ["a", "b"]}
    assert claiming(*addresses, dns=dns, policy=policy, deny="rejected") == expected


def test_turning_checks_off_changes_no_other_finding():
    switches = {
        "NodeAddresses": ("matchNodeAddresses", True, False),
        "DNSNames": ("dnsNames", ["x"], []),
        "IPRanges": ("ipRanges", ["172.16.0.0/12"], []),
        "Inventory": ("inventory", {"n9": ["10.0.0.2"]}, {}),
        "ResolveDNS": ("resolveDNS", True, False),
    }
    csr = serving("n1", "*.a", "localhost", API_NAME, "10.0.0.2")

    def findings(off):
        policy = {key: idle if check in off else on for check, (key, on, idle) in switches.items()}
        found = judge(csr, node("n1"), node("n2", "10.0.0.2"), policy={"serving": policy}).findings
        return tuple(finding for finding in found if finding.check != "OwnNames")  # which stands in for dnsNames

    everything = findings(())
    assert sum(finding.outcome == "fail" for finding in everything) == 9
    for size in range(1, len(switches) + 1):
        for off in combinations(switches, size):
            assert findings(off) == tuple(finding for finding in everything if finding.check not in off)
