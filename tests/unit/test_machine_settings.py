"""What `suggest-policy` proposes under `machines`, and what `preflight` says with Machines in its files."""

import json
import time

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.text import timestamp
from dev.cluster_api import machine
from dev.objects import node
from tests.support.judging import table
from tests.support.machine_cases import CASES, expected, policy_of, request_of

ON = {"machines": {"enabled": True}}
PLAIN = [item for n in (1, 2, 3) for item in (machine(f"w{n}", f"10.0.0.{n}"), node(f"w{n}", f"w{n}", f"10.0.0.{n}"))]


@pytest.fixture
def run(tmp_path):
    def run(command, objects, policy=ON):
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"controlPlaneOnly": False, "policy": policy}))
        arguments = [command, "-f", "-", "--policy", str(tmp_path / "policy.yaml"), "-ojson"]
        return CliRunner().invoke(main, arguments, input=json.dumps(objects), catch_exceptions=False)

    return run


def only_cluster(result):
    return json.loads(result.stdout)["clusters"][0]


def pair(name, on_machine, on_node):
    return [machine(name.partition(".")[0], *on_machine), node(name, name, *on_node)]


GAPS = {
    "nothing differs": ([], {}),
    "a domain": (pair("w4.corp.test", ["10.0.0.4"], ["10.0.0.4"]), {"domains": ["corp.test"]}),
    "a VPN": (
        [item for n in (4, 5) for item in pair(f"w{n}", [f"10.0.0.{n}"], [f"10.0.0.{n}", f"100.64.0.{n}"])],
        {"extraRanges": ["100.64.0.0/24"]},
    ),
    "second IPs in the Machines' own subnet": (
        [item for n in (4, 5) for item in pair(f"w{n}", [f"10.0.0.{n}"], [f"10.0.0.{n}", f"10.0.0.1{n}"])],
        {"extraRanges": ["10.0.0.14", "10.0.0.15"]},
    ),
    "a Machine that lists only its FQDN": (
        [machine("md-x7k2p", "heron.maas", "10.0.0.4"), node("heron", "heron", "10.0.0.4")],
        {"domains": ["maas"]},
    ),
    "another domain than its Machine's": (
        [machine("md-x7k2p", "ip-10-0-0-4.ec2.internal", "10.0.0.4"), node("ip-10-0-0-4.corp.test", "10.0.0.4")],
        {"domains": ["corp.test"]},
    ),
    "a prefix, found by nodeRef or by IP": (
        [machine("w4", "10.0.0.4", node_ref="bm-w4"), machine("w5", "10.0.0.5")]
        + [node(f"bm-w{n}", f"bm-w{n}", f"10.0.0.{n}") for n in (4, 5)],
        {"nodeNames": ["bm-{machine}"]},
    ),
    "a pool that is named like a Node that has a Machine": (
        [machine("md-a", "p1", "10.0.0.4", node_ref="p1"), *(node(f"p{n}", f"10.0.0.{n + 3}") for n in (1, 2, 3))],
        {"exempt": ["p2", "p3"]},
    ),
    "a pool": ([node(f"pool-{n}", f"10.0.1.{n}") for n in (1, 2)], {"exempt": ["pool-[0-9]+"]}),
    "a pool that is named like the rest": ([node(f"w{n}", f"10.0.1.{n}") for n in (8, 9)], {"exempt": ["w8", "w9"]}),
}


@pytest.mark.parametrize(("more", "keys"), **table(GAPS))
def test_the_suggestion_closes_just_the_gap(run, more, keys):
    assert run("preflight", PLAIN + more).exit_code == int(bool(keys))
    policy = only_cluster(run("suggest-policy", PLAIN + more))["policy"]
    assert policy["machines"] == {"enabled": True} | keys
    assert run("preflight", PLAIN + more, policy).exit_code == 0


LEFT_OUT = {
    "a NAT address, which files cannot tell from the API server's": (
        [item for n in (4, 5, 6) for item in pair(f"w{n}", [f"10.0.0.{n}"], [f"10.0.0.{n}", "198.51.100.7"])],
        "198.51.100.7 on w4",
    ),
    "a name": (pair("w4", ["10.0.0.4"], ["10.0.0.4", "vault.corp.test"]), "vault.corp.test on w4"),
    "another Machine's IP": ([machine("new", "10.0.0.9"), *pair("w4", ["10.0.0.4"], ["10.0.0.9"])], "10.0.0.9 on w4"),
    "a Machine under another name": (
        [machine(f"md-{n}", f"10.0.0.{n}") for n in (4, 5)] + [node(f"host-{n}", f"10.0.0.{n}") for n in (4, 5)],
        "host-4, host-5. Each has a Machine, but under another name",
    ),
    "a Machine with no IP yet": (
        pair("w4", [], ["10.0.0.4"]),
        "w4. Each has several Machines, another Node's, or one with no IP",
    ),
    "another Node's Machine": ([machine("w4", "10.0.0.4", node_ref="w4"), node("w4.evil.test", "10.0.0.5")], "w4.evil"),
}


@pytest.mark.parametrize(("more", "words"), **table(LEFT_OUT))
def test_what_a_liar_could_have_written_is_named_and_not_allowed(run, more, words):
    found = only_cluster(run("suggest-policy", PLAIN + more))
    assert found["policy"]["machines"] == {"enabled": True}
    assert words in " ".join(found["review"])


def test_a_wrong_cluster_name_does_not_exempt_every_node(run):
    keys = {"enabled": True, "namespace": "fleet", "clusterName": "bleu"}
    found = only_cluster(run("suggest-policy", PLAIN, {"machines": keys}))
    assert found["policy"]["machines"] == keys
    assert "Check machines.namespace and machines.clusterName" in " ".join(found["review"])


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([node("w1", "10.0.0.1")], "the files hold no Machine"),
        ([node("w1", "10.0.0.1"), machine("w1") | {"apiVersion": "machine.openshift.io/v1beta1"}], "hold no Machine"),
        ([*PLAIN, machine("w1", cluster="green")], "the Machines of fleet/blue, fleet/green"),
    ],
)
def test_files_that_do_not_settle_whose_machines_count(run, objects, words):
    refused = run("suggest-policy", objects)
    assert (refused.exit_code, words in refused.stderr) == (2, True)
    assert {one["reason"] for one in only_cluster(run("preflight", objects))["nodes"]} == {"MachinesUnknown"}


def test_preflight_warns_of_nodes_that_only_an_address_matches_to_their_machines(run):
    def warnings(objects):
        result = run("preflight", objects)
        assert result.exit_code == 0
        return [p["message"] for p in only_cluster(result)["problems"] if p["kind"] == "MatchedOnlyByAddress"]

    assert warnings(PLAIN) == []
    (warning,) = warnings([*PLAIN, machine("md-x7k2p", "host-4", "10.0.0.4"), node("host-4", "10.0.0.4")])
    assert "the names host-4." in warning


def test_preflight_says_what_machines_leave_open(run):
    left_open = json.dumps(only_cluster(run("preflight", PLAIN))["leftOpen"])
    assert "a Machine that has not joined yet" in left_open
    assert "as on vSphere: any IP" in left_open
    assert "a name in any domain" not in left_open
    exempting = {"machines": {"enabled": True, "exempt": ["pool-[0-9]+"]}}
    assert "a name in any domain" in json.dumps(only_cluster(run("preflight", PLAIN, exempting))["leftOpen"])


@pytest.mark.parametrize(("case", "variant"), **table(CASES))
def test_explain_judges_the_providers_cases_from_files(run, case, variant):
    csr = request_of(case)
    if variant["verdict"] == "approve":  # A join must be recent.
        csr["metadata"]["creationTimestamp"] = timestamp(time.time())
    objects = [csr, *case["nodes"], *case["machines"], node("bystander"), machine("bystander")]
    supposed = json.loads(run("explain", objects, policy_of(variant)).stdout)["ifAllowed"]
    assert (supposed["verdict"], supposed["reason"]) == expected(variant)
