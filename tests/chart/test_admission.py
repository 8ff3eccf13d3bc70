"""When the chart renders an admission policy. tests/integration/test_admission_policies.py shows what each does."""

import pytest

from tests.support.helm import render
from tests.support.judging import table

BLOCKED = {"policy": {"blockedNodes": ["worker-1"]}}
FLEET = {"fleet": {"enabled": True}}


def bindings(values, component):
    found = render(values).all("ValidatingAdmissionPolicyBinding")
    return [item for item in found if item["metadata"]["labels"]["app.kubernetes.io/component"] == component]


def only(*recognizers, built_in="none"):
    return {"builtInApprover": built_in, "policy": {"recognizers": recognizers}}


REFUSES = {
    "by default": ({}, ["node-client"]),
    "none": ({"builtInApprover": "none"}, ["node-client,self-renewal"]),
    "all": ({"builtInApprover": "all"}, []),
    "a dry run": ({"builtInApprover": "none", "dryRun": True}, []),
    "we approve only serving requests": (only("node-serving"), []),
    "we approve no renewals": (only("node-client"), ["node-client"]),
    "we approve no joins": (only("self-renewal"), ["self-renewal"]),
    "we approve no joins, and it may renew": (only("self-renewal", built_in="renewals"), []),
    "the cluster that hosts a fleet": (FLEET, []),
    "a cluster of a fleet": (FLEET | {"rbac": {"only": True}}, ["node-client"]),
    "with roles from elsewhere": ({"rbac": {"create": False}}, ["node-client"]),
}


@pytest.mark.parametrize(("values", "expected"), **table(REFUSES))
def test_the_built_in_approver_is_refused_only_what_we_approve(values, expected):
    found = bindings(values, "built-in-approver")
    assert [item["metadata"]["annotations"]["csr-approver/refuses"] for item in found] == expected


@pytest.mark.parametrize(("values", "expected"), **table(REFUSES))
def test_a_kubelet_is_told_about_us_only_where_joins_are_left_to_us(values, expected):
    assert bool(bindings(values, "join-notice")) == any("node-client" in refused for refused in expected)


LIMITS = {
    "by default": ({}, ["maxExpirationSeconds"]),
    "no lifetime may be asked for": ({"policy": {"maxExpirationSeconds": 0}}, ["maxExpirationSeconds, which is 0"]),
    "all": (BLOCKED | {"builtInApprover": "all"}, ["blockedNodes", "maxExpirationSeconds"]),
    "we approve only serving requests": (only("node-serving"), []),
    "the same, with a blocked node": (
        {"policy": {"recognizers": ["node-serving"], "blockedNodes": ["a"]}},
        ["blockedNodes"],
    ),
    "a dry run": (BLOCKED | {"dryRun": True}, []),
    "the cluster that hosts a fleet": (BLOCKED | FLEET, []),
}


@pytest.mark.parametrize(("values", "expected"), **table(LIMITS))
def test_the_built_in_approver_is_held_to_the_policys_limits(values, expected):
    policies = render(values).all("ValidatingAdmissionPolicy")
    limits = [item["spec"] for item in policies if item["metadata"]["name"] == "csr-approver-built-in-limits"]
    messages = [validation["message"] for spec in limits for validation in spec["validations"]]
    assert all(words in message for words, message in zip(expected, messages, strict=True))


def test_a_binding_says_where_its_release_is_and_whether_it_has_pods():
    for values, elsewhere in (({}, None), ({"rbac": {"only": True}}, "true")):
        for binding in render(BLOCKED | values, namespace="own").all("ValidatingAdmissionPolicyBinding"):
            assert binding["metadata"]["annotations"]["csr-approver/release-namespace"] == "own"
            assert binding["metadata"]["annotations"].get("csr-approver/runs-elsewhere") == elsewhere


BLOCKS = {
    "by default": ({}, False),
    "a blocked node": (BLOCKED | {"builtInApprover": "all"}, True),
    "a dry run": (BLOCKED | {"dryRun": True}, False),
    "the cluster that hosts a fleet": (BLOCKED | FLEET, False),
    "a cluster of a fleet": (BLOCKED | {"rbac": {"only": True}}, True),
}


@pytest.mark.parametrize(("values", "expected"), **table(BLOCKS))
def test_nodes_are_blocked_only_in_the_cluster_that_the_policy_is_for(values, expected):
    assert bool(bindings(values, "blocked-nodes")) == expected
