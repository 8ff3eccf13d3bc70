"""Every policy and rule in the docs admits an honest node, and stops the attack that it is there for."""

import re
from contextlib import suppress
from textwrap import dedent

import pytest
import yaml

from csr_approver.core.policy import Policy
from csr_approver.core.rules import Program
from csr_approver.policy.file import validate_policy
from csr_approver.policy.warnings import warnings_about
from dev.cluster_api import machine
from dev.objects import CONTROL_PLANE, bootstrap, node, node_token, renewal, serving
from dev.programs import ROOT
from tests.support.judging import outcome

POLICY_KEYS = {field.alias for field in Policy.model_fields.values()}
BLOCK = re.compile(r"((?:^.+\n)+)\n* *```(?:ya?ml|json)\n((?s:.*?))^ *```", re.MULTILINE)


def examples_in(text):
    """Each policy with the paragraph before it, and each rule within a sentence with its own text."""
    for paragraph, block in BLOCK.findall(text):
        for document in yaml.safe_load_all(dedent(block)):
            if isinstance(document, dict) and "kind" not in document:
                policy = document.get("policy", document)
                if isinstance(policy, dict) and POLICY_KEYS & set(policy):
                    yield " ".join(paragraph.split()), policy
    for code in re.findall(r"`([^`\n]*\b(?:request|node)\.[^`\n]*)`", text):
        with suppress(ValueError):
            if not re.fullmatch(r"[\w.]+", code) and Program(code):
                yield code, {"rules": [{"name": "example", "expression": code}]}


EXAMPLES = [
    example
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    for example in examples_in(page.read_text())
]
TRIALS = {}


def trial(words):
    """Registers the test of the example whose introduction has these words."""
    return lambda function: TRIALS.setdefault(words, function)


def asks(policy, name, *addresses, others=(), labels=None, **world):
    """The node writes the addresses into its own Node, and asks for them."""
    return outcome(serving(name, *addresses), node(name, *addresses, labels=labels), *others, policy=policy, **world)


@trial("These are the defaults")
def defaults(policy):
    neighbour = node("n2", "n2", "10.0.0.2")
    assert asks(policy, "n1", "n1", "10.0.0.1", others=[neighbour]) == "approve"
    assert asks(policy, "n1", "n1", "10.0.0.2", others=[neighbour]) == "hold AddressConflict"
    assert outcome(bootstrap("n2"), neighbour, policy=policy) == "hold NodeIsLive"


@trial("List every address that a client uses for the API server")
def api_server_addresses(policy):
    for certificate in (("rancher.example.com",), ("kubernetes.default.svc", "w1", "10.10.2.1")):
        assert asks(policy, "w1", "w1", "10.10.2.1", api=certificate) == "approve"
        for address in ("10.96.0.1", "10.10.0.10", "api.example.com", "10.10.1.2"):
            assert asks(policy, "w1", address, api=certificate) == "hold APIServerAddress"
            assert asks(policy, "cp-1", address, api=certificate, labels=CONTROL_PLANE) == "approve"


@trial("with a label that a kubelet cannot set")
def on_k0s(policy):
    world = {"api": ("kubernetes.default.svc", "api.example.com"), "version": "v1.34.3+k0s"}
    assert asks(policy, "w1", "api.example.com", labels=CONTROL_PLANE, **world) == "hold APIServerAddress"
    assert asks(policy, "c1", "api.example.com", labels={policy["controlPlaneLabel"]: ""}, **world) == "approve"


@trial("Name the Cluster whose Machines count")
def cluster_api(policy):
    machines = [machine("w1", "10.0.0.1")]
    assert asks(policy, "w1", "w1", "10.0.0.1", machines=machines) == "approve"
    assert asks(policy, "w1", "vault.corp.example", machines=machines) == "hold AddressNotOnMachine"
    assert outcome(bootstrap("invented"), machines=machines, policy=policy) == "hold NoMachine"


@trial("Nodes with predictable names")
def predictable_names(policy):
    nat = "198.51.100.7"
    others = [node("worker-2", "10.2.0.6", nat)]
    assert outcome(bootstrap("worker-1"), policy=policy) == "approve"
    assert asks(policy, "worker-1", "worker-1.nodes.example.com", "10.2.0.5", nat, others=others) == "approve"
    assert outcome(bootstrap("vault"), policy=policy) == "hold NodeNameNotAllowed"
    for address, reason in {
        "worker-10.nodes.example.com": "DNSNameNotAllowed",
        "10.3.0.5": "IPNotAllowed",
        "10.2.0.6": "AddressConflict",
        "10.2.0.1": "ReservedAddress",
        "vault.example.com": "ReservedAddress",
    }.items():
        assert asks(policy, "worker-1", address, others=others) == f"hold {reason}"


@trial("with the names and subnets that you plan to use")
def a_new_cluster(policy):
    assert outcome(bootstrap("cp-2"), policy=policy) == "hold NodeNameNotAllowed"
    assert outcome(bootstrap("cp-2", **node_token("cp-2")), policy=policy) == "approve"
    for name in ("cp-1", "worker-1"):
        assert outcome(bootstrap(name), policy=policy) == asks(policy, name, name, "10.2.0.5") == "approve"
    assert outcome(bootstrap("vault"), policy=policy) == "hold NodeNameNotAllowed"
    assert asks(policy, "worker-1", "worker-2") == "hold ForeignName"
    assert asks(policy, "worker-1", "10.3.0.10") == "hold IPNotAllowed"


@trial("Bare metal, where you know every machine")
def bare_metal(policy):
    assert outcome(bootstrap("metal-1"), policy=policy) == asks(policy, "metal-1", "metal-1", "10.0.0.11") == "approve"
    assert outcome(bootstrap("metal-3"), policy=policy) == "hold NodeNameNotAllowed"
    assert outcome(bootstrap("metal-2"), node("metal-2", ready="Unknown"), policy=policy) == "hold NodeExists"
    assert asks(policy, "metal-1", "10.0.0.12") == asks(policy, "metal-1", "vault") == "deny NotInInventory"


@trial("Edge nodes keep to their own subnet")
def edge_nodes(policy):
    def joins(name, group):
        return outcome(bootstrap(name, groups=[f"system:bootstrappers:{group}"]), policy=policy)

    assert joins("edge-1", "edge") == joins("w1", "other") == outcome(renewal("edge-1"), policy=policy) == "approve"
    assert joins("edge-1", "other") == joins("w1", "edge") == "hold RuleFailed"
    assert asks(policy, "edge-1", "10.9.0.1") == asks(policy, "w1", "10.2.0.1") == "approve"
    assert asks(policy, "edge-1", "10.9.0.1", "10.2.0.1") == "hold RuleFailed"


@trial("Add the node's exact name")
def one_node_is_locked_out(policy):
    liar = node("worker-2", "10.0.0.7")
    assert outcome(renewal("worker-20"), policy=policy) == "approve"
    assert asks(policy, "worker-1", "10.0.0.7", others=[liar]) == "approve"
    for request in (renewal("worker-2"), bootstrap("worker-2"), serving("worker-2", "10.0.0.7")):
        assert outcome(request, liar, policy=policy) == "hold NodeBlocked"


@trial("'key' in node.labels")
def a_label_is_required(policy):
    assert asks(policy, "n1", "n1", labels={"key": ""}) == "approve"
    assert asks(policy, "n1", "n1") == "hold RuleFailed"


@pytest.mark.parametrize(("introduction", "policy"), EXAMPLES, ids=[text[:50] for text, _ in EXAMPLES])
def test_an_example_stops_its_attack_and_gets_no_warning(introduction, policy):
    trials = [function for words, function in TRIALS.items() if words in introduction]
    assert len(trials) == 1, "write a @trial in this file for the example"
    trials[0](policy)
    assert list(warnings_about(validate_policy(policy, "the example"))) == []


def test_every_trial_has_its_example():
    assert [words for words in TRIALS if not any(words in introduction for introduction, _ in EXAMPLES)] == []


def test_an_example_is_found_in_values_in_a_list_item_and_in_a_sentence():
    text = "1. Values:\n\n   ```yaml\n   policy:\n     deny: never\n   ```\nAdd `node.live || node.exists`.\n"
    assert [introduction for introduction, _ in examples_in(text)] == ["1. Values:", "node.live || node.exists"]
