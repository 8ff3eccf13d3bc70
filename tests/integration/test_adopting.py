"""`preflight` and `suggest-policy` on a real API server, and against the controller."""

import json
from random import Random
from urllib.parse import quote

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.policy.file import validate_policy
from dev import rbac
from dev.api import CSRS, EVENTS, in_parallel
from dev.approver import run
from dev.controlplane import API_IP, API_NAME
from dev.objects import CONTROL_PLANE, serving
from dev.programs import HAS_SERVICE_CIDRS
from tests.support.clusters import SHAPES, kubeadm, typed_node, vsphere
from tests.support.dns_server import DnsServer
from tests.support.helm import CHART, RELEASED_CHARTS, helm, render
from tests.support.judging import CASES, kubelet_case
from tests.support.status import Report

SERVICES = "/api/v1/namespaces/default/services"


def preflight(kubeconfig, *arguments):
    result = CliRunner().invoke(main, ["preflight", "-o", "json", *map(str, ("--kubeconfig", kubeconfig, *arguments))])
    (cluster,) = json.loads(result.stdout)["clusters"]
    return result.exit_code, cluster


def generated(random):
    """Honest Nodes of every shape, among Nodes that draw on a few addresses, and so collide."""
    names = ["n1", "n2", "n3.corp.example", "vault.corp.example", API_NAME, "a.svc", "*.corp.example", "N4.Example"]
    ips = [API_IP, "127.0.0.1", "172.17.0.1", "192.168.10.11", "2001:db8::1", "203.0.113.200"]
    nodes = [shape(number) for shape in SHAPES.values() for number in range(4)]
    for number in range(40):
        nodes.append(
            typed_node(
                f"n{number}",
                random.choice([None, None, CONTROL_PLANE]),
                random.choice(["True", "True", "False", "Unknown"]),
                Hostname=f"n{number}",
                InternalIP=f"10.9.{number % 2}.{number}",
                ExternalIP=random.sample(ips, random.choice([0, 0, 1])),
                ExternalDNS=random.sample(names, random.choice([0, 0, 1])),
            )
        )
    return nodes


STRICT = {
    "deny": "rejected",
    "serving": {
        "dnsNames": ["{node}", r".*\.(internal|example)"],
        "ipRanges": ["10.9.0.0/24", "10.20.0.0/16", "172.17.0.1", "192.0.0.0/8"],
        "sharedAddresses": ["172.17.0.1"],
        "inventory": {"n2": ["n2"]},
    },
    "rules": [{"name": "live", "expression": "node.live"}],
}


@pytest.mark.parametrize("policy", [{}, STRICT], ids=["defaults", "strict"])
def test_its_verdicts_are_the_controllers_on_a_generated_cluster(api, plane, start, policy_file, policy):
    nodes = generated(Random(len(policy)))
    in_parallel(api.put_node, nodes)
    code, cluster = preflight(plane.admin_kubeconfig, "--policy", policy_file(policy))
    assert api.items(CSRS) == api.items(EVENTS) == []
    assert code == 1
    assert len({node["reason"] for node in cluster["nodes"]}) >= 5

    approver = start(policy=policy)
    for node in nodes:
        name, addresses = node["metadata"]["name"], {entry["address"] for entry in node["status"]["addresses"]}
        api.file(serving(name, *addresses, name=name))
    approver.wait_for(lambda: len({d["request"]["name"] for d in approver.decisions()}) == len(nodes), "the decisions")
    decided = {d["request"]["name"]: (d["verdict"], d["reason"]) for d in approver.decisions()}
    assert {node["name"]: (node["verdict"], node["reason"]) for node in cluster["nodes"]} == decided


def test_its_verdicts_are_the_controllers_on_real_kubelets_requests(api, plane, start, policy_file):
    policy = {"serving": {"ipRanges": ["192.0.2.0/24"]}}
    approver, verdicts = start(policy=policy), set()
    for path in sorted((CASES / "kubelet").glob("*.serving-*.csr.json")):
        case = path.name.removesuffix(".csr.json")
        node = kubelet_case(f"{case}.node")
        name = node["metadata"]["name"]
        api.put_node(node | {"metadata": {"name": name, "labels": node["metadata"]["labels"]}})
        (foreseen,) = preflight(plane.admin_kubeconfig, "--policy", policy_file(policy))[1]["nodes"]
        approver.await_decision(api.file(kubelet_case(f"{case}.csr")), foreseen["verdict"], foreseen["reason"])
        verdicts.add(foreseen["verdict"])
        api.call("DELETE", f"/api/v1/nodes/{name}")
    assert verdicts == {"approve", "hold"}


def test_a_healthy_first_run_has_no_problem(api, plane):
    in_parallel(api.put_node, map(kubeadm, range(5)))
    rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=False)  # The chart grants it.
    code, cluster = preflight(plane.admin_kubeconfig)
    assert (code, cluster["problems"], cluster["notes"]) == (0, [], [])


def test_the_rights_to_read_are_enough_and_the_message_names_one_that_is_missing(api, plane, tmp_path):
    def viewer(name, *rules):
        token = rbac.service_account(api, name, [rbac.rule("", "nodes", "list"), *rules])
        who = {"user": f"system:serviceaccount:kube-system:{name}"}
        rbac.await_access(api, who, {"group": "", "resource": "nodes", "verb": "list"}, allowed=True)
        return plane.kubeconfig(tmp_path / name, {"token": token})

    api.put_node(kubeadm(1))
    endpoints = rbac.rule("discovery.k8s.io", "endpointslices", "get"), rbac.rule("", "configmaps", "get")
    services = rbac.rule("", "services", "list"), rbac.rule("networking.k8s.io", "servicecidrs", "list")
    code, cluster = preflight(viewer("viewer", *endpoints, *services))
    assert (code, [problem["kind"] for problem in cluster["problems"]]) == (0, [])
    assert "while the built-in approver grants joins" in cluster["leftOpen"]["bootstrapToken"][0]

    blind = viewer("blind", *endpoints)
    code, cluster = preflight(blind)
    (node,) = cluster["nodes"]
    assert (code, node["reason"], "list services" in node["message"]) == (1, "ServicesUnknown", True)
    assert "may have been let in" in run("suggest-policy", "--kubeconfig", blind).stdout

    nobody = plane.kubeconfig(tmp_path / "nobody", plane.certificate_user("nobody"))
    result = run("suggest-policy", "--kubeconfig", nobody)
    assert (result.returncode, result.stdout) == (2, "")
    assert "list nodes" in result.stderr


def test_the_commands_work_beside_the_release_before_this_one(api, plane):
    def install(chart):
        flags = "-nkube-system", "--set=fullnameOverride=old,replicaCount=1,leaderElection.enabled=false"
        helm("upgrade", "--install", "old", chart, *flags, kubeconfig=plane.admin_kubeconfig)
        rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
        return preflight(plane.admin_kubeconfig)

    api.put_node(kubeadm(1))
    try:
        code, cluster = install(RELEASED_CHARTS["0.3.0"])
        assert (code, cluster["problems"], cluster["policy"]["source"]) == (0, [], "ConfigMap kube-system/old")
        assert cluster["upgrade"][0].startswith("The installed release is 0.3.0, and the verdicts above")
        assert "while the built-in approver grants joins" not in cluster["leftOpen"]["bootstrapToken"][0]
        no_pods = Report("--kubeconfig", plane.admin_kubeconfig)
        assert "Joins wait, because" in no_pods.said("NoPodReady")
        assert "AdmissionPolicyMissing" not in no_pods.kinds

        code, cluster = install(CHART)
        assert (code, cluster["problems"], cluster["upgrade"]) == (0, [], [])
        assert "The gate opens then" in cluster["leftOpen"]["bootstrapToken"][0]
        plane.kubectl("delete", "clusterrolebindings", "-lapp.kubernetes.io/instance=old")
        rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=False)
        assert [problem["kind"] for problem in preflight(plane.admin_kubeconfig)[1]["problems"]] == [
            "NodesLackServingRole"
        ]
    finally:
        helm("uninstall", "old", "-nkube-system", kubeconfig=plane.admin_kubeconfig)


def test_a_selector_chooses_the_nodes_that_the_api_server_would(api, plane):
    labels = [{}, {"pool": "a"}, {"pool": "b", "example.com/gpu": ""}, {"pool": ""}, {"in": "notin"}]
    for number, own in enumerate(labels):
        api.put_node(typed_node(f"n{number}", own, InternalIP=f"192.168.10.{number + 1}"))
    for selector in (
        *(
            "pool",
            "! pool",
            "pool=a",
            "pool == b",
            "pool!=a",
            "pool=",
            "pool in (a, b)",
            "pool notin(a,)",
            "pool in ()",
        ),
        *("pool in (a,b), !example.com/gpu", "example.com/gpu=,pool", " "),
    ):
        theirs = api.call("GET", f"/api/v1/nodes?labelSelector={quote(selector)}")["items"]
        ours = preflight(plane.admin_kubeconfig, "-l", selector)[1]["nodes"]
        assert [node["name"] for node in ours] == [node["metadata"]["name"] for node in theirs], selector


def test_a_services_address_is_held_and_is_never_learned(api, plane, tmp_path):
    service = {"metadata": {"name": "vault"}, "spec": {"ports": [{"port": 443}]}}
    cluster_ip = api.call("POST", SERVICES, service)["spec"]["clusterIP"]
    try:
        in_parallel(api.put_node, map(kubeadm, range(5)))
        honest = run("suggest-policy", "--kubeconfig", plane.admin_kubeconfig).stdout
        api.put_node(typed_node("vault", InternalIP="192.168.10.99"))
        api.put_node(typed_node("k8s-worker-9", InternalIP=["192.168.10.98", cluster_ip]))
        values = tmp_path / "values.yaml"
        values.write_text(run("suggest-policy", "--kubeconfig", plane.admin_kubeconfig, "-o", "values").stdout)
        assert yaml.safe_load(values.read_text()) == {"policy": yaml.safe_load(honest)}
        assert yaml.safe_load(render(values).policy) == yaml.safe_load(honest)
        (cause,) = preflight(plane.admin_kubeconfig, "--policy", values)[1]["causes"]
        assert (cause["reason"], cause["nodes"]) == ("ServiceAddress", ["k8s-worker-9"])
        dump = plane.kubectl("get", "nodes,services" + ",servicecidrs" * HAS_SERVICE_CIDRS, "-A", "-o", "yaml")
        assert yaml.safe_load(run("suggest-policy", "-f", "-", stdin=dump).stdout) == yaml.safe_load(honest)
    finally:
        api.call("DELETE", f"{SERVICES}/vault")


def test_the_suggested_policy_passes_preflight_and_is_the_same_from_what_kubectl_prints(api, plane, tmp_path):
    in_parallel(api.put_node, [shape(number) for shape in SHAPES.values() for number in range(5)])
    assert preflight(plane.admin_kubeconfig)[0] == 1  # docker0
    policy = tmp_path / "policy.yaml"
    policy.write_text(run("suggest-policy", "--kubeconfig", plane.admin_kubeconfig).stdout)
    assert preflight(plane.admin_kubeconfig, "--policy", policy)[0] == 0
    from_file = run("suggest-policy", "-f", "-", stdin=plane.kubectl("get", "nodes", "-o", "yaml"))
    expected = yaml.safe_load(policy.read_text())
    # Files do not show the API server's addresses, so nothing is shared.
    expected["serving"]["ipRanges"].remove(*expected["serving"].pop("sharedAddresses"))
    assert yaml.safe_load(from_file.stdout) == expected


def test_a_converted_policy_looks_names_up(api, plane, start, policy_file):
    values = "providerIpPrefixes: [192.168.10.0/24]"
    policy = yaml.safe_load(run("suggest-policy", "--from-postfinance", "-", stdin=values).stdout)
    records = {"a.example": ["192.168.10.1"], "b.example": ["192.168.10.2", "203.0.113.9"]}
    with DnsServer(records) as dns:
        policy["serving"]["nameservers"] = [dns.address]
        for name, ips in records.items():
            api.put_node(typed_node(name, Hostname=name, InternalIP=ips[0]))
        cluster = preflight(plane.admin_kubeconfig, "--policy", policy_file(policy))[1]
        assert [node["reason"] for node in cluster["nodes"]] == ["AutoApproved", "RuleFailed"]
        approver = start(policy=policy)
        approver.await_decision(api.file(serving("a.example", "a.example", "192.168.10.1")), "approve")
        approver.await_decision(api.file(serving("b.example", "b.example", "192.168.10.2")), "hold", "RuleFailed")


def test_a_fleets_cluster_needs_no_control_plane_node_whatever_its_name(api, plane, token, tmp_path):
    api.put_node(kubeadm(5))
    (folder := tmp_path / "fleet").mkdir()
    (folder / "default.kubeconfig").symlink_to(plane.admin_kubeconfig)
    assert "NoControlPlaneNode" in run("preflight", "-ojson", "--kubeconfig", plane.admin_kubeconfig).stdout
    assert json.loads(run("preflight", "-ojson", "--kubeconfig-dir", folder).stdout)["clusters"][0]["problems"] == []


def test_in_a_fleet_each_cluster_has_its_own_policy_and_a_broken_one_stops_no_other(api, plane, tmp_path):
    in_parallel(api.put_node, map(vsphere, range(4)))
    folder = tmp_path / "fleet"
    folder.mkdir()
    for name in ("a", "b"):
        (folder / f"{name}.kubeconfig").write_text(plane.admin_kubeconfig.read_text())
    (folder / "broken.kubeconfig").write_text("clusters: [")
    (folder / "b.policy.yaml").write_text(run("suggest-policy", "--kubeconfig-dir", folder, "--cluster", "b").stdout)

    result = run("preflight", "--kubeconfig-dir", folder, "-o", "json")
    a, b, broken = json.loads(result.stdout)["clusters"]
    assert result.returncode == 1
    assert [{node["verdict"] for node in cluster["nodes"]} for cluster in (a, b)] == [{"hold"}, {"approve"}]
    assert [problem["kind"] for problem in broken["problems"]] == ["ClusterUnavailable"]
    assert "Cluster broken" in run("preflight", "--kubeconfig-dir", folder).stdout

    result = run("suggest-policy", "--kubeconfig-dir", folder)
    first, second = (validate_policy(document, "") for document in yaml.safe_load_all(result.stdout))
    assert (result.returncode, first) == (1, second)
    assert "broken" in result.stderr
