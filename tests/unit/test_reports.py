"""The commands on the inputs in tests/cases/reports."""

import json
import re

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from tests.support.helm import CHART
from tests.support.judging import CASES

MACHINES = "--policy machines-policy.yaml"


@pytest.fixture
def run(monkeypatch):
    monkeypatch.chdir(CASES / "reports")
    return lambda command: CliRunner().invoke(main, command.split(), catch_exceptions=False)


def only_cluster(result):
    return json.loads(result.stdout)["clusters"][0]


def fixes(result):
    return [fix for cause in only_cluster(result)["causes"] for fix in cause["fixes"]]


def test_a_machines_fqdn_names_the_node_that_has_its_short_name(run):
    result = run(f"preflight -f maas.yaml {MACHINES} -ojson")
    assert [node["verdict"] for node in only_cluster(result)["nodes"]] == ["approve"]
    assert "MatchedOnlyByAddress" in [problem["kind"] for problem in only_cluster(result)["problems"]]


def test_nodes_that_have_machines_under_other_names_are_not_exempted(run):
    found = only_cluster(run(f"suggest-policy -f talos-names.yaml {MACHINES} -ojson"))
    assert "exempt" not in found["policy"]["machines"]
    assert "talos-4kd-9xe, talos-q2m-7ab, talos-z0c-h5n. Each has a Machine" in found["review"][0]
    assert "Name each host after its Machine" in found["review"][0]
    offered = fixes(run(f"preflight -f talos-names.yaml {MACHINES} -ojson"))
    assert offered
    assert not [fix for fix in offered if "exempt" in json.dumps(fix["policy"]) or "wait" in fix["text"]]


def test_a_node_that_no_longer_reports_is_told_to_go_and_is_given_no_address(run):
    result = run("preflight -f ghost.yaml -ojson")
    (cause,) = only_cluster(result)["causes"]
    assert cause["nodes"] == ["worker-1"]
    assert "worker-1 does not report (its status is Unknown)" in only_cluster(result)["nodes"][1]["message"]
    assert cause["fixes"][0]["commands"] == ["kubectl delete node worker-1"]
    assert not [fix for fix in cause["fixes"] if fix["policy"]]


def test_two_nodes_on_one_host_are_named_as_an_honest_case(run):
    offered = fixes(run("preflight -f virtual-kubelet.yaml -ojson"))
    (fix,) = (fix for fix in offered if "one host" in fix["text"])
    assert "run this against the cluster" in fix["text"]
    assert not any(fix["policy"] for fix in offered)


def test_a_load_balancer_may_publish_the_one_worker_that_runs_its_pod(run, tmp_path):
    assert only_cluster(run("preflight -f lb-one-node.yaml -ojson"))["causes"] == []
    elsewhere = (CASES / "reports/lb-one-node.yaml").read_text().replace("nodeName: worker-1", "nodeName: worker-2")
    (tmp_path / "elsewhere.yaml").write_text(elsewhere)
    (cause,) = only_cluster(run(f"preflight -f {tmp_path}/elsewhere.yaml -ojson"))["causes"]
    assert (cause["reason"], cause["nodes"]) == ("ServiceAddress", ["worker-1"])


def test_a_node_local_proxys_request_is_held_and_named_as_an_honest_case(run):
    found = json.loads(run("explain -f edge-proxy.yaml -ojson").stdout)
    assert (found["ifAllowed"]["verdict"], found["ifAllowed"]["reason"]) == ("hold", "ReservedAddress")
    assert "OpenYurt" in found["fixes"][0]["text"]
    assert "--node-ip" not in found["advice"]
    assert "fresh read" not in json.dumps(found["findings"])  # It is not on its way to a denial as stale.


def test_a_person_whom_the_signer_refused_must_file_again(run):
    advice = json.loads(run("explain -f person-refused.yaml -ojson").stdout)["advice"]
    assert "must file it again with a signer that fits" in advice
    assert "kubelet asks again" not in advice


def test_a_scale_sets_pattern_counts_in_base_36(run):
    (pattern,) = yaml.safe_load(run("suggest-policy -f scale-set.yaml").stdout)["bootstrap"]["nodeNames"]
    admitted = [
        end for end in ("00000a", "0001z0", "vault1", "") if re.fullmatch(pattern, f"aks-main-31415926-vmss{end}")
    ]
    assert admitted == ["00000a", "0001z0"]


def test_a_helmrelease_among_other_documents_is_converted(run):
    policy = yaml.safe_load(run("suggest-policy --from-postfinance helmrelease-two-docs.yaml").stdout)
    assert policy["rules"][0]["expression"] == r'request.dnsNames.all(n, n.matches(r"^metal-\d$"))'


def test_the_value_that_the_conversion_points_to_is_one_of_our_charts(run):
    assert "see our chart's values: dnsConfig." in run("suggest-policy --from-postfinance dns-config.yaml").stdout
    assert "dnsConfig" in json.loads((CHART / "values.schema.json").read_text())["properties"]
