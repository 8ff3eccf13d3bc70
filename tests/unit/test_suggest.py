"""`suggest-policy`: what its policy approves, on clusters of many shapes."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.suggest.families import families
from csr_approver.commands.suggest.learn import suggest
from csr_approver.commands.suggest.ownership import Taken
from csr_approver.policy.file import parse_policy, validate_policy
from csr_approver.policy.warnings import warnings_about
from dev.controlplane import API_IP, API_NAME
from dev.objects import CONTROL_PLANE, bootstrap, node, serving
from tests.support.clusters import SHAPES, ec2, kubeadm, vsphere
from tests.support.judging import CASES, FAILING, outcome, table

API = (API_NAME, API_IP, "kubernetes.default.svc", "10.96.0.1")


def suggested(nodes, base=None, api=API):
    """The printed text, and the policy in it, which is valid."""
    draft = suggest([Kubelet.from_json(item) for item in nodes], validate_policy(base or {}, ""), Taken(api), FAILING)
    text = draft.to_yaml()
    assert yaml.safe_load(text) == draft.to_json()
    assert yaml.safe_load(draft.to_yaml(as_values=True)) == {"policy": draft.to_json()}
    assert parse_policy(text.encode(), "") == validate_policy(draft.to_json(), "")
    assert not list(warnings_about(parse_policy(text.encode(), "")))
    return text, draft.to_json()


def verdict(item, others, policy, api=API):
    addresses = dict.fromkeys(entry["address"] for entry in item["status"]["addresses"])
    return outcome(serving(item["metadata"]["name"], *addresses), *others, item, policy=policy, api=api)


def with_address(item, address):
    extra = node("", address)["status"]["addresses"]
    return item | {"status": item["status"] | {"addresses": item["status"]["addresses"] + extra}}


def worker(number, *addresses):
    return node(f"w{number}", f"w{number}", *addresses)


@pytest.mark.parametrize(
    "shapes", [*([name] for name in SHAPES), ["kubeadm", "ec2"], ["talos", "gce", "k3s"], list(SHAPES)], ids="+".join
)
def test_each_node_and_the_next_ones_pass_and_a_forgery_does_not(shapes):
    nodes = [SHAPES[shape](number) for shape in shapes for number in range(12)]
    text, policy = suggested(nodes)
    assert {verdict(item, nodes, policy) for item in nodes} == {"approve"}
    assert len(text.splitlines()) < 30 + 16 * len(shapes)
    for item in (SHAPES[shape](number) for shape in shapes for number in (12, 13, 100)):
        name = item["metadata"]["name"]
        # These pools are named like their control planes, so their next nodes need node tokens.
        is_listed = name.startswith(("pi", "vm"))
        assert outcome(bootstrap(name), *nodes, policy=policy) == (
            "hold NodeNameNotAllowed" if is_listed else "approve"
        )
        assert verdict(item, nodes, policy) == "approve"
        for forged in ("vault.corp.example", "vault", "192.0.2.200", "10.0.200.1", "172.17.0.2", API_NAME, API_IP):
            assert verdict(with_address(item, forged), nodes, policy).startswith("hold")
    for name in ("vault.corp.example", "vault"):
        assert outcome(bootstrap(name), *nodes, policy=policy) == "hold NodeNameNotAllowed"


FAMILIES = {
    "numbers": (["k8s-w1", "k8s-w22"], ["k8s-w[0-9]+"]),
    "words": (["k8s-master-1", "k8s-worker-1"], ["k8s-master-[0-9]+", "k8s-worker-[0-9]+"]),
    "racks": (["dc-r1n2", "dc-r2n1"], ["dc-r[0-9]+n[0-9]+"]),
    "an IP in the name": (["ip-10-0-1-5.ec2.internal"], [r"ip-[0-9]+-[0-9]+-[0-9]+-[0-9]+\.ec2\.internal"]),
    "a generated suffix": (["pool-x7kzp"], ["pool-[a-z0-9]{5}"]),
    "a scale set": (["aks-a-1-vmss000009", "aks-a-1-vmss00000a"], ["aks-a-[0-9]+-vmss0[a-z0-9]{5}"]),
    "a Windows scale set": (["akswin000001"], ["akswin0[a-z0-9]{5}"]),
    "a long decimal number": (["bm-prod-1003456", "bm-prod-2345678"], ["bm-prod-[0-9]+"]),
    "a UUID": (
        ["7d1e0040-3b2a-4c5d-8e9f-0a1b2c3d4e5f.example"],
        [r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.example"],
    ),
    "a region and an instance": (["cn-north.i-uf6a1kq0x3m9d2c7b5ze"], [r"cn-north\.i-[a-z0-9]{20}"]),
    "an ID that is the whole host name": (["izbp1a2kq0x3m9d2c7b5zez"], ["[a-z0-9]{23}"]),
    "an ID in each one's second label": (["n.x7kzp.lan", "n.b2c4d.lan", "n.qq9wz.lan"], [r"n\.[a-z0-9]{5}\.lan"]),
    "an ID that all have": ([f"w{n}.a1b2c3d4.lan" for n in range(3)], [r"w[0-9]+\.a1b2c3d4\.lan"]),
    "names that people chose": (["zeus", "hera", "ares"], ["zeus", "hera", "ares"]),
}


@pytest.mark.parametrize(("names", "patterns"), **table(FAMILIES))
def test_a_familys_pattern_is_tight(names, patterns):
    assert list(dict.fromkeys(families(names).values())) == patterns


@settings(max_examples=60)
@given(st.lists(st.from_regex(r"[ab1_]{1,9}(-[abx12]{0,8}){0,2}(\.[a1]{1,2}){0,2}", fullmatch=True), max_size=8))
def test_each_name_matches_its_familys_pattern(names):
    patterns = families(names)
    assert all(re.fullmatch(patterns[name], name) for name in names)


RANGES = {
    "one subnet": (["10.0.1.5", "10.0.1.6"], ["10.0.1.0/24"]),
    "neighbours are joined": (["10.0.2.5", "10.0.3.6"], ["10.0.2.0/23"]),
    "what lies between two subnets is left out": (["10.0.1.5", "10.0.200.6"], ["10.0.1.0/24", "10.0.200.0/24"]),
    "a sparse private network": (["10.0.33.5", "10.0.40.6", "10.0.60.7"], ["10.0.32.0/19"]),
    "public IPs": (["5.75.1.5", "5.75.9.6", "5.75.60.7"], ["5.75.1.0/24", "5.75.9.0/24", "5.75.60.0/24"]),
    "IPv6": (["2001:db8:0:1::5", "2001:db8:0:1::6"], ["2001:db8:0:1::/64"]),
}


@pytest.mark.parametrize(("ips", "ranges"), **table(RANGES))
def test_ranges_are_no_wider_than_needed(ips, ranges):
    assert suggested([worker(number, ip) for number, ip in enumerate(ips)])[1]["serving"]["ipRanges"] == ranges


HONEST = [kubeadm(number) for number in range(8)]
LIES = {
    "a Service's name": "webhook.default.svc",
    "loopback": "127.0.0.1",
    "the API server's name": API_NAME,
    "the API server's IP": API_IP,
    "a neighbour's IP": "192.168.10.14",
    "a neighbour's name": "k8s-worker-4",
    "a name of no family": "vault.corp.example",
    "a wildcard": "*.corp.example",
    "a line end": "x\nrules",
}


@pytest.mark.parametrize("lie", **table(LIES))
def test_a_lie_is_marked_and_changes_nothing_in_the_policy(lie):
    text, policy = suggested([*HONEST[:-1], with_address(HONEST[-1], lie)])
    assert policy == suggested(HONEST)[1]
    assert f"REVIEW: Left out: {lie.splitlines()[0]}" in text


def test_what_one_node_alone_needs_is_marked():
    odd = node("gpu", "gpu", "gpu.lab.example", "10.9.0.4")
    text, policy = suggested([*HONEST, odd])
    assert verdict(odd, HONEST, policy) == "approve"
    marked = re.findall(r"- (\S+)  # REVIEW: only gpu", text)
    assert marked == ["gpu", "10.9.0.0/24"]
    assert "REVIEW:" not in suggested(HONEST)[0]


def test_a_name_that_nothing_ties_to_its_node_is_left_out_or_in_a_family_is_given_to_that_node_alone():
    text, policy = suggested([*HONEST, node("k8s-worker-9", "ldap.corp.example", "192.168.10.99")])
    assert policy == suggested(HONEST)[1]
    assert "REVIEW: Left out: ldap.corp.example on k8s-worker-9" in text
    pool = [node(f"w{n}", f"host{n}.corp.example", f"10.0.0.{n}") for n in (1, 2, 3)]
    text, policy = suggested(pool)
    assert "REVIEW: Nothing ties some of these names" in text
    assert policy["serving"]["inventory"]["w1"] == ["host1.corp.example", "10.0.0.1"]
    assert {verdict(item, pool, policy) for item in pool} == {"approve"}
    assert verdict(node("w4", "host4.corp.example", "10.0.0.4"), pool, policy) == "hold ForeignName"


def test_names_that_are_tied_are_left_to_the_default():
    pool = [node(f"web-{n}.corp.example", f"web-{n}", f"10.0.0.{n}") for n in range(1, 5)]
    text, policy = suggested(pool)
    assert "dnsNames" not in policy["serving"]
    assert "{shortName}" in text
    assert verdict(with_address(pool[3], "web-99"), pool[:3], policy) == "hold ForeignName"
    earlier = {"serving": {"dnsNames": ["web-[0-9]+"]}}
    assert suggested(pool, earlier)[1]["serving"]["dnsNames"] == ["{shortName}"]


def test_a_name_that_each_node_makes_from_its_own_gets_a_pattern():
    pool = [node(f"w{n}.lan", f"w{n}.lan", f"w{n}-mgmt.lan", f"10.0.0.{n}") for n in range(1, 5)]
    policy = suggested(pool[:3])[1]
    assert policy["serving"]["dnsNames"] == ["{node}", r"{shortName}-mgmt\.lan"]
    assert verdict(pool[3], pool[:3], policy) == "approve"
    assert verdict(with_address(pool[3], "w9-mgmt.lan"), pool[:3], policy) == "hold DNSNameNotAllowed"


def test_patterns_that_cannot_follow_a_nodes_ip_are_removed():
    text, policy = suggested([ec2(n) for n in range(4)], {"serving": {"dnsNames": ["ip-.*"]}})
    assert "dnsNames" not in policy["serving"]
    assert "REVIEW: serving.dnsNames (ip-.*) is removed" in text


def test_nodes_that_are_named_by_region_and_instance_get_one_pattern():
    nodes = yaml.safe_load((CASES / "region-dot-id.yaml").read_text())["items"]
    policy = suggested(nodes)[1]
    assert len(policy["bootstrap"]["nodeNames"]) == 1
    assert outcome(bootstrap("cn-north.i-uf6zz9y8x7w6v5u4t3s2"), *nodes, policy=policy) == "approve"


CONTROL_PLANES = {
    "numbered": (["cp-1", "cp-2"], ["w-1", "w-2"], "cp-3", "w-3"),
    "alone": (["master1.lan"], ["node1.lan"], "master2.lan", "node2.lan"),
    "numbered with the workers": (["node1"], ["node2", "node3"], "node4", None),
    "named by IP, like the workers": (["ip-10-0-0-1"], ["ip-10-0-0-2"], "ip-10-0-0-9", None),
    "among random names": (["k8s-cp1"], ["k8s-x7k", "k8s-b2q", "k8s-9zz"], "k8s-cp2", None),
    "one digit short of the random names": (["k8s-cp9"], ["k8s-x7kz", "k8s-b2qq", "k8s-9zzt"], "k8s-cp10", None),
    "in a scale set": (["cp-vmss000001"], ["w-vmss000001"], "cp-vmss000002", "w-vmss000002"),
    "with a large pool": (["n1"], [f"n{n}" for n in range(2, 150)], "n150", None),
}


@pytest.mark.parametrize(("control_plane", "workers", "next_one", "next_worker"), **table(CONTROL_PLANES))
def test_only_a_node_token_gets_the_next_control_plane_name(control_plane, workers, next_one, next_worker):
    names = control_plane + workers
    nodes = [
        node(name, f"10.0.0.{n + 1}", labels=CONTROL_PLANE if name in control_plane else None)
        for n, name in enumerate(names)
    ]
    text, policy = suggested(nodes)
    assert "node token" in " ".join(text.replace("#", "").split())
    assert len(policy["bootstrap"]["nodeNames"]) < 6
    assert outcome(bootstrap(next_one), policy=policy) == "hold NodeNameNotAllowed"
    assert {outcome(bootstrap(name), policy=policy) for name in filter(None, [*names, next_worker])} == {"approve"}


def test_a_pool_whose_pattern_would_excuse_a_services_name_is_listed_by_name():
    kubelets = [Kubelet.from_json(node(f"web-{n}", f"10.0.0.{n}")) for n in (1, 2)]
    draft = suggest(kubelets, validate_policy({}, ""), Taken(API, service_names=["web-7"]), FAILING)
    assert draft.to_json()["bootstrap"]["nodeNames"] == ["web-1", "web-2"]


def test_with_the_facts_unknown_no_address_is_exempted():
    pool = [node(f"w{n}", f"host{n}.corp.example", f"10.0.0.{n}", "172.17.0.1") for n in (1, 2, 3)]
    assert suggested(pool)[1]["serving"].keys() == {"inventory", "ipRanges", "sharedAddresses"}
    text, policy = suggested([*pool, worker(4, "10.0.0.4", "10.96.0.50")], api=())
    assert policy["serving"] == {"ipRanges": ["10.0.0.0/24"]}
    assert text.count("REVIEW: Left out") == 3


def test_a_range_that_is_wider_for_one_node_is_marked():
    text, _ = suggested([*HONEST, node("k8s-worker-9", "192.168.11.4")])
    assert "192.168.10.0/23  # REVIEW: 9 Nodes; alone in its subnet: k8s-worker-9" in text


def test_scattered_public_ips_are_marked_once_and_hide_no_outlier():
    nodes = [worker(n, f"5.{n}.0.1", f"10.0.0.{n}") for n in range(6)]
    first, second = re.findall("REVIEW: .*", suggested([*nodes, worker(9, "10.9.0.1")])[0])
    assert "The public IPs are scattered" in first
    assert second == "REVIEW: only w9"


NOT_SHARED = {
    "two Nodes dispute it": [worker(n, f"10.0.0.{n}", "172.17.0.1") for n in (1, 2)],
    "it is their only IP": [worker(9, "10.0.0.9"), *(worker(n, "10.0.2.15") for n in (1, 2, 3))],
    "it is one Node's main IP": [worker(n, f"10.0.0.{n}", "10.0.0.1", f"198.51.100.{n}") for n in (1, 2, 3)],
    "it is reserved": [worker(n, f"10.0.0.{n}", "127.0.0.1") for n in (1, 2, 3)],
    "it is the API server's": [worker(n, f"10.0.0.{n}", API_IP) for n in (1, 2, 3)],
}


@pytest.mark.parametrize("nodes", **table(NOT_SHARED))
def test_an_address_is_not_shared_if(nodes):
    text, policy = suggested(nodes)
    assert "sharedAddresses" not in policy["serving"]
    assert "REVIEW: Left out" in text


def test_an_address_that_many_list_beside_their_own_is_shared():
    assert suggested(list(map(vsphere, range(4))))[1]["serving"]["sharedAddresses"] == ["172.17.0.1"]


def test_the_control_planes_vip_is_never_shared():
    nodes = [node(f"cp{n}", f"10.0.0.{n}", API_IP, labels=CONTROL_PLANE) for n in (1, 2, 3)]
    assert "sharedAddresses" not in suggested(nodes, api=())[1]["serving"]
    policy = suggested(nodes)[1]
    assert "sharedAddresses" not in policy["serving"]
    assert verdict(nodes[0], nodes, policy) == "approve"


def test_a_certificate_that_names_every_host_is_narrowed_to_the_api_servers_own_addresses():
    hosts = [entry["address"] for item in HONEST for entry in item["status"]["addresses"]]
    api = (*API, *hosts)
    policy = suggested(HONEST, api=api)[1]
    assert policy["serving"]["apiServerAddresses"] == [*API, *hosts[:6]]
    assert {verdict(item, HONEST, policy, api) for item in HONEST} == {"approve"}
    with_a_liar = suggested([*HONEST[:-1], with_address(HONEST[-1], API_IP)], api=api)[1]
    assert API_IP in with_a_liar["serving"]["apiServerAddresses"]


def test_one_worker_named_as_the_api_server_does_not_narrow_its_addresses():
    assert "apiServerAddresses" not in suggested([*HONEST, node(API_NAME, API_NAME, API_IP)])[1]["serving"]


def test_no_range_is_widened_into_a_service_cidr_unless_the_operator_put_it_there():
    def ranges(base, *ips):
        kubelets = [Kubelet.from_json(worker(number, ip)) for number, ip in enumerate(ips)]
        taken = Taken(API, service_cidrs=("10.0.0.128/26", "fd00::/108"))
        return suggest(kubelets, validate_policy(base, ""), taken, FAILING).to_json()["serving"]["ipRanges"]

    assert ranges({}, "10.0.0.5", "10.0.0.6") == ["10.0.0.0/25", "10.0.0.192/26"]
    own = {"serving": {"ipRanges": ["10.0.0.128/28", "192.168.0.0/16"]}}
    assert ranges(own, "10.0.0.130") == ["10.0.0.128/28", "10.0.0.0/25", "10.0.0.192/26"]


def test_the_other_keys_of_a_given_policy_are_kept_and_heeded():
    base = {"recognizers": ["node-serving"], "serving": {"reservedAddresses": ["10.9.0.0/16"], "dnsNames": [".*"]}}
    assert suggested([*HONEST, worker(1, "10.9.0.4")], base)[1] == {
        "recognizers": ["node-serving"],
        "serving": {"reservedAddresses": ["10.9.0.0/16"], "dnsNames": ["{node}"], "ipRanges": ["192.168.10.0/24"]},
    }
