"""policy.md names each check as `explain` does, and its examples pass and fail as it says."""

import re

import pytest
import yaml

from dev.objects import bootstrap, node, node_token, serving
from dev.programs import ROOT
from tests.support.judging import judge, service

SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#)", (ROOT / "docs/policy.md").read_text(), re.MULTILINE | re.DOTALL))
WITH_EXAMPLES = [check for check, text in SECTIONS.items() if "- Passes:" in text]
EVERYTHING_ON = {
    "bootstrap": {"nodeNames": ["n1"], "requireNodeToken": True},
    "serving": {"ipRanges": ["10.0.0.0/8"], "inventory": {"n2": ["n2"]}, "resolveDNS": True},
}


def checks_of(csr, policy):
    return [finding.check for finding in judge(csr, node("n1", "n1"), policy=policy).findings]


def test_each_check_has_a_section_and_each_serving_check_has_examples():
    patterns = checks_of(serving("n1", "n1"), {"serving": {"dnsNames": ["{node}"]}})
    of_serving = {*checks_of(serving("n1", "n1"), EVERYTHING_ON), *patterns}
    of_joins = {*checks_of(bootstrap("n1"), EVERYTHING_ON), *checks_of(bootstrap("n1", **node_token("n1")), {})}
    assert set(SECTIONS) == {*of_serving, *of_joins, *checks_of(bootstrap("n1"), {"blockedNodes": ["n1"]})}
    assert set(WITH_EXAMPLES) == of_serving - of_joins


@pytest.mark.parametrize(("label", "outcome"), [("Passes", "pass"), ("Fails", "fail")])
@pytest.mark.parametrize("check", WITH_EXAMPLES)
def test_an_example(check, label, outcome):
    text = SECTIONS[check]
    addresses = list(filter(None, re.search(rf"- {label}: `([^`]+)`(?: with `([^`]+)`)?", text).groups()))
    keys = re.search(r"^With `(.+)`:$", text, re.MULTILINE)
    listed = ["10.0.0.11"] if check == "NodeAddresses" else addresses
    decision = judge(
        serving("worker-1", *addresses),
        node("worker-1", *listed),
        node("worker-2", "10.0.0.12"),
        policy={"serving": yaml.safe_load(keys[1]) if keys else {}},
        api=("kubernetes.default.svc", "api.example.com", "10.0.0.10"),
        services=[service("vault", ip="10.96.0.20", ingress=["10.0.0.200"])],
        dns={"worker-1.example.com": ("10.0.0.11",)},
    )
    assert [finding.outcome for finding in decision.findings if finding.check == check] == [outcome]
    assert (decision.verdict == "approve") == (outcome == "pass")
