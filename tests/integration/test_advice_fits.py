"""A fix's policy lines can be pasted into the file that the policy came from."""

import json

import pytest
import yaml

from dev.approver import run
from dev.objects import node, serving
from tests.support.advice import merged, step_about
from tests.support.creating import created
from tests.support.helm import render

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
POLICY = {"blockedNodes": ["w9"]}
LINES = {"serving": {"inventory": {"w1": ["w1", "games.example.test", "192.0.2.21"]}}}


@pytest.fixture
def command(plane, api, token):
    api.put_node(node("w1", "w1", "games.example.test", "192.0.2.21"))
    api.file(serving("w1", "w1", "games.example.test", "192.0.2.21", name="held"))
    return lambda *arguments: run(*arguments, "--kubeconfig", plane.admin_kubeconfig)


def printed_lines(result):
    explained = json.loads(result.stdout)
    assert [fix["policy"] for fix in explained["fixes"] if fix["policy"]] == [LINES]  # wherever the policy is
    return step_about(explained["advice"], "If the name is the node's own").policy


@pytest.mark.parametrize("content", [POLICY, {"policy": POLICY}, {"replicaCount": 3}], ids=["policy", "values", "none"])
def test_the_lines_fit_the_file(command, tmp_path, content):
    (file := tmp_path / "file.yaml").write_text(yaml.safe_dump(content))
    lines = printed_lines(command("explain", "held", "--policy", file, "-ojson"))
    assert ("Merge this into" in command("preflight", "--policy", file).stdout) == ("policy" in lines)
    file.write_text(yaml.safe_dump(merged(content, lines)))
    assert command("explain", "held", "--policy", file).returncode == 0


def test_the_lines_fit_the_values_of_a_release(command, api):
    assert printed_lines(command("explain", "held", "-ojson")) == {"policy": LINES}  # before it is installed
    with created(api, CONFIG_MAPS, render({"policy": POLICY}).policy_map):
        values = merged({"policy": POLICY}, printed_lines(command("explain", "held", "-ojson")))
    with created(api, CONFIG_MAPS, render(values).policy_map):
        assert command("explain", "held").returncode == 0
