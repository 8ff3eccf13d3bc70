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
