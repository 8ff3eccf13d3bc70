"""`check-policy` on the chart's values, and on what the real helm renders from them."""

import os
import re
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.policy.chart_values import CHART_KEYS
from csr_approver.policy.file import validate_policy
from dev.approver import SCRIPT
from dev.processes import clean_environment
from dev.programs import ROOT, program
from tests.support.helm import CHART, EXAMPLES, RELEASED_CHARTS, helm, render
from tests.support.judging import table

GOOD, BROKEN, GLOB = ({"policy": {"serving": {"dnsNames": [pattern]}}} for pattern in ("{node}", "(", "worker-*"))


def check(text, *flags):
    return CliRunner().invoke(main, ["check-policy", *flags, "-"], input=text)


def digest(values):
    return validate_policy(values.get("policy", {}), "").digest


def test_the_program_knows_the_charts_keys():
    assert set(yaml.safe_load((CHART / "values.yaml").read_text())) == CHART_KEYS


@pytest.mark.parametrize("file", [CHART / "values.yaml", *EXAMPLES], ids=lambda file: file.name)
def test_the_charts_own_values_and_their_rendering_give_the_same_policy(file):
    for text in (file.read_text(), render(file).text):
        result = check(text, "--strict")
        assert result.exit_code == 0, result.output
        assert digest(yaml.safe_load(file.read_text())) in result.stdout


FORMS = {
    "a policy file": lambda values: yaml.safe_dump(values["policy"]),
    "values": lambda values: yaml.safe_dump(values | {"replicaCount": 3}),
    "manifests": lambda values: render(values).text,
    "the manifests of 0.1.0": lambda values: helm("template", RELEASED_CHARTS["0.1.0"], values=values),
    "the manifests of 0.2.0": lambda values: helm("template", RELEASED_CHARTS["0.2.0"], values=values),
    "a list, as kubectl prints it": lambda values: yaml.safe_dump({"kind": "List", "items": render(values).objects}),
    "the second of two releases": lambda values: render().text + render(values).text,
}


@pytest.mark.parametrize("form", **table(FORMS))
def test_an_error_fails_and_a_warning_fails_only_with_strict(form):
    good, broken, glob = map(form, (GOOD, BROKEN, GLOB))
    assert [check(text).exit_code for text in (good, broken, glob)] == [0, 2, 0]
    assert [check(text, "--strict").exit_code for text in (good, broken, glob)] == [0, 2, 1]
    assert digest(GOOD) in check(good).stdout
    assert "serving.dnsNames[0]: not a valid RE2 pattern" in check(broken).stderr
    assert "warning: serving.dnsNames: worker-* looks like a glob" in check(glob).stderr


@pytest.mark.parametrize("text", ["", "\n", "# a comment\n", "---\n"])
def test_empty_input_is_refused(text):
    assert (check(text).exit_code, "standard input is empty" in check(text).stderr) == (2, True)
    assert check(text + "{}", "--strict").exit_code == 0


REFUSED = {
    "a misspelt `policy`": ("replicaCount: 1\npolcy: {deny: never}", "polcy: unknown key"),
    "a key that is not indented": ("policy:\ndeny: never", "deny: in the chart's values, indent this key"),
    "a policy as text": ("policy: |\n  deny: never", "policy: expected `key: value` lines"),
    "other objects only": ("kind: ConfigMap\nmetadata: {name: other}\ndata: {policy.yaml: ''}", "not the chart's"),
    "a ConfigMap that is cut short": ("kind: ConfigMap\nmetadata:", "pass all that `helm template` prints"),
}


@pytest.mark.parametrize(("text", "words"), **table(REFUSED))
def test_input_whose_policy_would_be_lost_is_refused(text, words):
    result = check(text)
    assert result.exit_code == 2
    assert words in result.stderr


def test_a_policy_within_the_limit_is_read_from_manifests_that_are_past_it():
    inventory = {f"node-{n}": [f"node-{n}.{'rack.' * 40}example.com"] for n in range(4150)}
    values = {"policy": {"serving": {"inventory": inventory}}}
    manifests = render(values).text
    assert len(manifests) > 2**20
    assert digest(values) in check(manifests).stdout


@pytest.mark.parametrize(
    ("values", "upgrades"),
    **table(
        {
            "a good policy": (GOOD, True),
            "an invalid one": (BROKEN, False),
            "one with a warning": (GLOB, False),
            "helm template fails": ({"replicaCount": "many"}, False),
        }
    ),
)
def test_the_documented_pipeline_upgrades_only_to_a_good_policy(values, upgrades, tmp_path):
    (pipeline,) = re.findall(r"```sh\n([^`]*check-policy[^`]*)```", (ROOT / "docs/installation.md").read_text())
    (tmp_path / "my-values.yaml").write_text(yaml.safe_dump(values))
    (tmp_path / "charts").symlink_to(CHART.parent)
    # These two are all that it finds, so nothing in it can look for a cluster.
    (tmp_path / "helm").symlink_to(program("helm"))
    (tmp_path / "csr-approver").symlink_to(SCRIPT)
    result = subprocess.run(
        ["/bin/sh", "-c", pipeline.replace("helm upgrade", "echo upgrading")],
        cwd=tmp_path,
        env=clean_environment({"PATH": str(tmp_path), "HOME": str(tmp_path), "KUBECONFIG": os.devnull}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ("upgrading" in result.stdout, result.returncode == 0) == (upgrades, upgrades), result.stderr
