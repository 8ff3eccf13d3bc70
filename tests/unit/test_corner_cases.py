"""Inputs on which a check that is nearly right gives the wrong verdict."""

from base64 import b64decode, b64encode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from csr_approver.core.addresses import canonical
from csr_approver.core.node import MAX_CHARACTERS, Node
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request, Requester
from dev import pki
from dev.controlplane import API_IP
from dev.objects import CONTROL_PLANE, bootstrap, node, renewal, serving, x509_request
from tests.support.judging import FAILING, evaluated, judge, outcome, table

N1 = node("n1", "n1", "10.0.0.1")
LONGEST = ".".join(["a" * 63] * 3 + ["a" * 61])
UNRECOGNIZED = "hold UnrecognizedRequest"


def test_the_kelvin_sign_is_not_a_k():
    assert canonical("\N{KELVIN SIGN}8s.test") != "k8s.test"
    assert outcome(serving("n1", "k8s.test"), node("n1", "\N{KELVIN SIGN}8s.test")) == "hold AddressNotOnNode"


NAMES = {
    "253 characters": (LONGEST, "approve"),
    "254 characters": (LONGEST + "a", "hold MalformedName"),
    "one that starts as an IP does": ("10.0.0.1.nodes.test", "approve"),
    "one that starts as loopback's does": ("localhost-7.nodes.test", "approve"),
}


@pytest.mark.parametrize(("name", "expected"), **table(NAMES))
def test_names(name, expected):
    assert outcome(serving("n1", name), node("n1", name), policy={"serving": {"dnsNames": [".*"]}}) == expected


def test_the_api_servers_address_is_held_while_the_node_is_unknown_though_no_other_check_reads_it():
    oversized = node("n1", API_IP, labels=CONTROL_PLANE | {"padding": "x" * MAX_CHARACTERS})
    policy = {"serving": {"matchNodeAddresses": False}}
    assert outcome(serving("n1", "n1"), oversized, policy=policy) == "approve"
    assert outcome(serving("n1", API_IP), oversized, policy=policy) == "hold NodesUnknown"


@pytest.mark.parametrize("unknown", ["api", "host"])
def test_no_serving_request_is_approved_while_the_api_servers_addresses_are_unknown(unknown):
    assert outcome(serving("n1", "n1"), N1, **{unknown: FAILING}) == "hold APIServerUnknown"


def test_a_malformed_name_is_not_looked_up():
    found = evaluated(serving("n1", "n1", "a..b"), N1, policy={"serving": {"resolveDNS": True}})
    assert [question.subject for question in found.facts if question.kind == "dns"] == ["n1"]


SHAPES = {
    "a client with only an IP": (renewal("n1", request=x509_request("system:node:n1", ["10.0.0.1"])), UNRECOGNIZED),
    "a client's request to the serving signer": (renewal("n1", signerName=SERVING_SIGNER), UNRECOGNIZED),
    "a serving request to the client signer": (serving("n1", "n1", signerName=CLIENT_SIGNER), UNRECOGNIZED),
    "an unreadable one": (renewal("n1", request="AAAA"), "hold UnreadableRequest"),
}


@pytest.mark.parametrize(("csr", "expected"), **table(SHAPES))
def test_a_request_of_no_known_shape_is_held_and_never_denied(csr, expected):
    assert outcome(csr, N1, policy={"deny": "rejected"}) == expected


def test_even_an_unreadable_request_is_ignored_if_no_recognizer_is_for_its_signer():
    assert (
        outcome(renewal("n1", request="AAAA"), policy={"recognizers": ["node-serving"]}) == "ignore RecognizerDisabled"
    )


def message_for(add):
    """Of a serving request for n1, whose x509 request has what `add` gives its builder."""
    subject = x509.load_pem_x509_csr(b64decode(x509_request("system:node:n1"))).subject
    signed = add(x509.CertificateSigningRequestBuilder().subject_name(subject)).sign(pki.new_key(), hashes.SHA256())
    return judge(serving("n1", request=b64encode(signed.public_bytes(pki.PEM)).decode()), N1).message


def test_an_extension_that_lists_names_is_not_taken_for_the_sans():
    names = x509.IssuerAlternativeName([x509.DNSName("n1")])
    assert "an extension other than SANs" in message_for(lambda builder: builder.add_extension(names, critical=False))


def test_an_attribute_is_found_behind_the_extension_request():
    def add(builder):  # DER puts the longer one last.
        builder = builder.add_extension(pki.sans(["n1"]), critical=False)
        return builder.add_attribute(x509.oid.AttributeOID.CHALLENGE_PASSWORD, b"x" * 100)

    assert "attributes beyond one" in message_for(add)


def test_a_later_rule_gets_the_dns_answers_that_the_first_does_not_need():
    rules = [
        {"name": "first", "expression": "true"},
        {"name": "later", "expression": "request.resolvedAddresses == []"},
    ]
    assert outcome(serving("n1", "n1"), N1, policy={"rules": rules}, dns={"n1": ("10.0.0.1",)}) == "hold RuleFailed"


@pytest.mark.parametrize("position", range(3))
def test_every_rule_binds(position):
    rules = [{"name": f"rule-{n}", "expression": "false" if n == position else "true"} for n in range(3)]
    decision = judge(renewal("n1"), policy={"rules": rules})
    assert (decision.verdict, decision.reason) == ("hold", "RuleFailed")
    assert f"rule-{position}: false is false" in decision.message


@pytest.mark.parametrize(("ready", "expected"), [("True", "hold NodeIsLive"), ("Unknown", "approve")])
def test_only_the_ready_condition_says_whether_a_node_is_live(ready, expected):
    found = node("n1", ready=ready)
    found["status"]["conditions"].insert(0, {"type": "NetworkUnavailable", "status": "False"})
    assert outcome(bootstrap("n1"), found) == expected


def test_the_control_plane_label_is_found_among_others():
    dead = node("n1", ready="Unknown", labels={"first": "a", **CONTROL_PLANE, "last": "z"})
    assert outcome(bootstrap("n1"), dead) == "hold NodeIsControlPlane"


@pytest.mark.parametrize("rest", [{}, {"status": {}}, {"status": {"addresses": [{"type": "Hostname"}]}}])
def test_a_node_that_reports_nothing_is_not_live_and_has_no_address(rest):
    bare = {"metadata": {"name": "n1"}} | rest
    assert outcome(bootstrap("n1"), bare) == "approve"
    assert outcome(serving("n1", "n1"), bare) == "hold AddressNotOnNode"


def test_an_oversized_node_keeps_its_addresses_and_drops_its_bulk():
    kept = Node.from_json(node("n1", "10.0.0.1", "x" * MAX_CHARACTERS, LONGEST, labels={"pool": "a"}))
    assert (kept.oversized, kept.addresses, kept.labels) == (True, ("10.0.0.1", LONGEST), {})


def test_a_request_keeps_all_that_the_review_and_the_patch_must_name():
    csr = renewal("n1", uid="user-uid", extra={"b": ["2", "3"], "a": ["1"]})
    csr["metadata"] |= {"uid": "csr-uid", "resourceVersion": "7"}
    request = Request.from_json(csr)
    groups, extra = ("system:nodes", "system:authenticated"), (("a", ("1",)), ("b", ("2", "3")))
    assert request.requester == Requester("system:node:n1", groups, "user-uid", extra)
    assert (request.uid, request.resource_version) == ("csr-uid", "7")


@pytest.mark.parametrize("spec", [{"groups": "system:nodes"}, {"usages": ["client auth", 1]}, {"username": 1}], ids=str)
def test_a_field_of_the_wrong_type_is_refused(spec):
    with pytest.raises(TypeError):
        Request.from_json(renewal("n1", **spec))


def test_a_verdict_is_found_behind_another_condition():
    csr = renewal("n1") | {"status": {"conditions": [{"type": "Other"}, {"type": "Denied"}]}}
    assert outcome(csr) == "ignore AlreadyDecided"
