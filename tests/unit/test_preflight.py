"""`preflight` from files."""

import json
from dataclasses import replace

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.commands.advice import Advice
from csr_approver.commands.advice.fix import loosening
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.preflight.exposure import Exposure
from csr_approver.commands.preflight.report import Cause, NodeResult, Preflight
from csr_approver.commands.snapshot import PolicyUsed
from csr_approver.core.decision import Verdict
from csr_approver.core.request import Request
from dev.objects import CONTROL_PLANE, node
from tests.support.clusters import kubeadm, typed_node, vsphere
from tests.support.judging import CASES, kubelet_case, service, table
from tests.support.terminal import on_a_terminal

REAL = sorted(path.name.removesuffix(".csr.json") for path in (CASES / "kubelet").glob("*.serving-*.csr.json"))


@pytest.fixture
def preflight(tmp_path):
    def preflight(nodes, *arguments, policy=None):
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy or {}))
        command = ["preflight", "-f", "-", "--policy", str(tmp_path / "policy.yaml"), *arguments]
        return CliRunner().invoke(main, command, input=json.dumps(list(nodes)), catch_exceptions=False)

    return preflight


def cluster(result):
    return json.loads(result.stdout)["clusters"][0]


@pytest.mark.parametrize("case", REAL)
def test_the_request_is_the_one_that_the_real_kubelet_filed(case):
    real = Request.from_json(kubelet_case(f"{case}.csr"))
    ours = Kubelet.from_json(kubelet_case(f"{case}.node")).serving_request(0)
    names, ips = (tuple(sorted(addresses)) for addresses in (real.x509.dns_names, real.x509.ips))
    assert ours.x509 == replace(real.x509, dns_names=names, ips=ips)
    for field in ("signer", "usages", "expiration_seconds"):
        assert getattr(ours, field) == getattr(real, field)
    assert ours.requester[:2] == real.requester[:2]


def test_the_type_of_an_address_decides_what_is_asked_for():
    odd = typed_node("n1", InternalIP=["10.0.0.1", "no-ip"], InternalDNS=["10.0.0.2", ""], Other="10.0.0.3")
    kubelet = Kubelet.from_json(odd)
    assert (kubelet.dns_names, kubelet.ips) == (("10.0.0.2",), ("10.0.0.1",))


def test_honest_nodes_pass_and_what_files_cannot_tell_is_said(preflight):
    result = preflight(map(kubeadm, range(5)), "-o", "json", policy={"serving": {"resolveDNS": True}})
    assert result.exit_code == 0
    assert [node["verdict"] for node in cluster(result)["nodes"]] == ["approve"] * 5
    (problem,) = cluster(result)["problems"]
    assert (problem["kind"], "Review, APIServer, ResolveDNS, Services" in problem["message"]) == ("NotChecked", True)


HELD = {
    "a kubelet with no IP files nothing": ([kubelet_case("external-noip.before-ccm.node")], {}, "NoIPAddress"),
    "serving requests are left to others": ([kubeadm(1)], {"recognizers": ["self-renewal"]}, "RecognizerDisabled"),
    "the policy lists the API server's addresses": (
        [kubeadm(5)],
        {"serving": {"apiServerAddresses": ["192.168.10.15"]}},
        "APIServerAddress",
    ),
    "control-plane Nodes have one IP, which may be no VIP": (
        [node(name, "10.0.2.15", labels=CONTROL_PLANE) for name in "ab"],
        {},
        "APIServerUnknown",
    ),
}


@pytest.mark.parametrize(("nodes", "policy", "reason"), **table(HELD))
def test_it_exits_1_if(preflight, nodes, policy, reason):
    result = preflight(nodes, "-o", "json", policy=policy)
    assert (result.exit_code, {node["reason"] for node in cluster(result)["nodes"]}) == (1, {reason})


def test_many_nodes_fit_on_a_screen_with_a_fix_for_each_cause(preflight):
    nodes = [*map(vsphere, range(3, 203)), *map(kubeadm, range(200)), node("odd", "10.20.1.1", "a.svc")]
    policy = {"serving": {"ipRanges": ["10.20.0.0/16", "172.17.0.1"], "apiServerAddresses": ["10.96.0.1"]}}
    text = preflight(nodes, policy=policy).stdout
    assert len(text.splitlines()) < 60
    for part in ("AddressConflict: 200 Nodes", "IPNotAllowed: 200 Nodes", "ReservedAddress: 1 Node"):
        assert part in text
    assert "If it is a NAT address or a VIP that several workers really use, run this against the cluster" in text
    assert "csr-approver deny" not in text  # There is no CSR yet.


def test_the_fixes_act_on_nodes_of_any_name_and_never_on_a_csr(preflight):
    nodes = [node("csr-preflight", "192.0.2.7", ready="Unknown"), node("a", "192.0.2.7"), node("b", "127.0.0.1")]
    causes = cluster(preflight(nodes, "-ojson"))["causes"]
    assert {cause["reason"] for cause in causes} == {"AddressConflict", "ReservedAddress"}
    commands = [command for cause in causes for fix in cause["fixes"] for command in fix["commands"]]
    assert commands == ["kubectl delete node csr-preflight"]


def test_a_nodes_text_cannot_drive_the_terminal(preflight):
    assert "\x1b" not in preflight([node("n1", "10.0.0.1", "\x1b[2Jn1")]).stdout.replace("\\x1b", "")


INVENTORY = {"inventory": {"k8s-cp-1": [], "gone": []}}
LEFT_OPEN = {
    "any name": ({}, "a name in any domain", {"serving": {"dnsNames": ["{node}"]}}),
    "a family": ({"serving": {"dnsNames": ["w.*"]}}, "that matches w.*", {"serving": {"dnsNames": ["{node}"]}}),
    "any IP": ({}, "any IP that no Service and no other", {"serving": {"ipRanges": ["10.0.0.0/24"]}}),
    "a shared address": ({"serving": {"sharedAddresses": ["10.0.0.1"]}}, "shared addresses: 10.0.0.1", {}),
    "the API server's address": ({}, "On the control plane (k8s-cp-1)", {"controlPlaneLabel": ""}),
    "blocking a neighbour": ({}, "keep a neighbour's request pending", {"serving": INVENTORY}),
    "joining under any name": ({}, "a new node of any name", {"bootstrap": {"nodeNames": ["w.*"]}}),
    "a silent Node's name": ({}, "stops reporting for 600 s (now gone)", {"bootstrap": {"protectNodes": "all"}}),
    "a name of its choice": ({}, "a new node of any name", {"bootstrap": {"requireNodeToken": True}}),
    "a name that is not its own": (
        {"serving": {"dnsNames": ["w.*"]}},
        "that matches",
        {"serving": {"dnsNames": ["{shortName}"]}},
    ),
    "a live Node's name": ({"bootstrap": {"protectNodes": "none"}}, "bootstrap.protectNodes is none", {}),
}


@pytest.mark.parametrize(("open_policy", "words", "closed_policy"), **table(LEFT_OPEN))
def test_a_gap_is_named_until_the_policy_closes_it(preflight, open_policy, words, closed_policy):
    nodes = [kubeadm(1), node("gone", "10.0.0.9", ready="Unknown")]
    assert words in preflight(nodes, policy=open_policy).stdout
    assert words not in preflight(nodes, policy=closed_policy).stdout


def kinds(result):
    return [problem["kind"] for problem in cluster(result)["problems"] if problem["kind"] != "NotChecked"]


def test_with_no_control_plane_node_it_names_the_value_to_set(preflight):
    assert "controlPlaneOnly: false" in preflight([kubeadm(5)]).stdout
    assert kinds(preflight([kubeadm(1), kubeadm(5)], "-ojson", "-l", "!" + next(iter(CONTROL_PLANE)))) == []
    assert kinds(preflight([kubeadm(1)], "-ojson", policy={"controlPlaneLabel": ""})) == []
    assert kinds(preflight([kubeadm(1)], "-ojson", policy={"controlPlaneLabel": "a.k8s.io/b"})) == [
        "NoControlPlaneNode"
    ]


@pytest.mark.parametrize(
    "values", [{"controlPlaneOnly": False}, {"rbac": {"only": True}}, {"fleet": {"enabled": True}}]
)
def test_values_may_make_a_control_plane_node_needless(preflight, values):
    assert (preflight([kubeadm(5)]).exit_code, preflight([kubeadm(5)], policy=values).exit_code) == (1, 0)


@pytest.mark.parametrize("values", [{"controlPlaneOnly": "maybe"}, {"nodeSelector": ["a"]}, {"affinity": "none"}])
def test_values_of_the_wrong_shape_get_a_message(preflight, values):
    result = preflight([kubeadm(1)], policy=values)
    assert (result.exit_code, "is not as the chart takes it" in result.stderr) == (2, True)


def test_files_tell_k0s_by_the_kubelets_versions(preflight):
    worker = kubeadm(5)
    worker["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.3+k0s"}
    assert kinds(preflight([kubeadm(1), worker], "-ojson")) == ["ForgeableControlPlaneLabel"]


def test_a_long_list_is_left_out_of_the_text_so_that_no_part_of_it_is_pasted(capsys):
    inventory = {f"w{number}": [f"host{number}.corp.example"] for number in range(20)}
    fix = loosening("If so", "list them:", {"serving": {"inventory": inventory}})
    cause = Cause([NodeResult("w0", Verdict.HOLD, "ForeignName", "")], Advice((fix,)))
    Preflight([], [], cause.nodes, [cause], Exposure([], []), [], PolicyUsed("a file", "0")).print(is_wide=False)
    text = capsys.readouterr().out
    assert ("Too long to show" in text, "host1" in text) == (True, False)


def suggestion(objects, *arguments):
    result = CliRunner().invoke(main, ["suggest-policy", "-f", "-", *arguments], input=json.dumps(objects))
    return yaml.safe_load(result.stdout)


def test_a_load_balancers_ip_is_held_and_is_not_shared_however_many_nodes_list_it(preflight):
    objects = [service("ingress", ingress=["10.0.9.9"]), *(node(f"w{n}", f"10.0.0.{n}", "10.0.9.9") for n in (1, 2, 3))]
    policy = suggestion(objects)
    assert policy["serving"] == {"ipRanges": ["10.0.0.0/24"]}
    assert cluster(preflight(objects, "-ojson", policy=policy))["causes"]


def test_a_pool_with_foreign_names_has_one_cause(preflight):
    nodes = [node(f"w{n}", f"host{n}.corp.example", f"10.0.0.{n}") for n in range(1, 9)]
    (cause,) = cluster(preflight(nodes, "-ojson"))["causes"]
    assert (cause["reason"], len(cause["nodes"])) == ("ForeignName", 8)


def test_nothing_is_learned_from_a_blocked_node(tmp_path):
    (tmp_path / "policy.yaml").write_text("blockedNodes: [evil]")
    found = suggestion([kubeadm(1), node("evil", "10.9.9.9")], "--policy", str(tmp_path / "policy.yaml"))
    assert found == suggestion([kubeadm(1)]) | {"blockedNodes": ["evil"]}


def test_it_names_the_nodes_whose_like_could_not_join(preflight):
    policy = {"bootstrap": {"nodeNames": ["k8s-cp-[0-9]+"]}}
    assert "bootstrap.nodeNames matches k8s-worker-5," in preflight([kubeadm(1), kubeadm(5)], policy=policy).stdout
    assert kinds(preflight([kubeadm(1)], "-ojson", policy=policy)) == []


def test_a_node_that_is_not_selected_is_not_judged_but_keeps_its_addresses(preflight):
    nodes = [
        node("a", "10.0.0.1", labels={"pool": "a"}),
        node("b", "10.0.0.1"),
        node("c", "10.0.0.3", labels={"c": ""} | CONTROL_PLANE),
    ]
    (held,) = cluster(preflight(nodes, "-l", "pool=a", "-ojson"))["nodes"]
    assert (held["name"], held["reason"]) == ("a", "AddressConflict")
    assert preflight(nodes, "-l", "c").exit_code == 0
    for selector, message in (("pool=z", "no Node matches -l pool=z"), ("pool in a", "pool in a is not KEY")):
        result = preflight(nodes, "-l", selector)
        assert (result.exit_code, message in result.stderr) == (2, True)


WRONG = {
    "nothing": ("", [], "no Node"),
    "other objects": ("kind: Pod", [], "no Node"),
    "kubectl's table": ("NAME STATUS\nn1 Ready\n", [], "kubectl get"),
    "an address with no type": (json.dumps(node("a") | {"status": {"addresses": [{}]}}), [], "has no 'type'"),
    "a name that no Node can have": (json.dumps(node("My Node")), [], "its name, My Node, may have only"),
    "a file and a cluster": ("", ["--deployed"], "-f makes no connection"),
}


@pytest.mark.parametrize("command", ["preflight", "suggest-policy"])
@pytest.mark.parametrize(("text", "flags", "message"), **table(WRONG))
def test_wrong_input_gets_one_message(command, text, flags, message):
    result = CliRunner().invoke(main, [command, "-f", "-", *flags], input=text)
    assert (result.exit_code, result.stdout, result.stderr.count("error: ")) == (2, "", 1)
    assert message in result.stderr


def test_progress_is_shown_on_a_terminal_only(preflight, tmp_path):
    nodes = [node(f"n{number}", f"10.0.{number // 200}.{number % 200}") for number in range(600)]
    (tmp_path / "nodes.json").write_text(json.dumps(nodes))
    assert "Judging" in on_a_terminal("preflight", "-f", tmp_path / "nodes.json")
    assert preflight(nodes).stderr == ""
