"""The edges of the values that the checks read: requests, keys, patterns and the policy's entries."""

import sys
from base64 import b64decode, b64encode
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed448, ed25519, mldsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from csr_approver.core import pkcs10, rules
from csr_approver.core.addresses import AddressSet, subnet
from csr_approver.core.certificate import parse_certificate
from csr_approver.core.patterns import compiled, matches_any
from csr_approver.core.policy import split_nameserver
from csr_approver.core.request import Request
from csr_approver.core.rules import EvaluationError, Program
from csr_approver.errors import ConfigError
from csr_approver.policy.file import validate_policy
from dev import pki
from dev.objects import bootstrap, serving, x509_request
from tests.support.judging import outcome


def test_a_request_has_the_addresses_of_its_x509_request_if_that_can_be_read():
    assert Request.from_json(serving("n1", "n1", "10.0.0.1")).addresses == ("n1", "10.0.0.1")
    assert Request.from_json(serving("n1", request="")).addresses == ()


def test_text_after_the_pem_block_is_named_as_the_cause():
    encoded = b64encode(b64decode(x509_request("system:node:n1")) + b"more").decode()
    assert "not exactly one CERTIFICATE REQUEST block" in pkcs10.parse(encoded).why


@pytest.mark.parametrize("created", ["1969-12-31T23:59:59Z", "9999-01-01T00:00:00Z"])
def test_a_request_from_an_impossible_time_is_refused(created):
    csr = bootstrap("n1")
    csr["metadata"]["creationTimestamp"] = created
    with pytest.raises(ValueError, match="out of range"):
        Request.from_json(csr)


def test_an_issued_request_is_read_by_its_approval_and_no_other_condition():
    other = {"type": "Seen", "lastUpdateTime": "2100-01-01T00:00:00Z"}
    approval = {"type": "Approved", "lastUpdateTime": "2099-01-01T00:00:00Z"}
    request = Request.from_json(bootstrap("n1") | {"status": {"conditions": [other, approval], "certificate": "x"}})
    assert (request.approval, request.decided_at, request.awaits_signer) == (approval, 4070908800, False)
    assert not request.as_if_pending().issued


@pytest.mark.parametrize(
    ("kind", "key", "bits", "expected"),
    [
        (ed25519.Ed25519PrivateKey, "Ed25519", 256, "approve"),
        (mldsa.MLDSA65PrivateKey, "ML-DSA 65", 8 * 1952, "approve"),
        (ed448.Ed448PrivateKey, "other", 0, "hold WeakKey"),
    ],
)
def test_keys_other_than_rsa_and_ecdsa(kind, key, bits, expected):
    encoded = x509_request("system:node:n1", key=kind.generate())
    parsed = pkcs10.parse(encoded)
    assert (parsed.key, parsed.key_bits) == (key, bits)
    assert outcome(bootstrap("n1", request=encoded)) == expected


def test_the_subnet_of_an_ip():
    assert [str(subnet(ip)) for ip in ("10.0.1.5", "2001:db8::5")] == ["10.0.1.0/24", "2001:db8::/64"]


def test_a_pattern_ignores_case_and_a_wrong_one_prints_nothing(capfd):
    assert matches_any(["WEB-[0-9]+"], "web-1", "")
    with pytest.raises(ValueError, match="not a valid RE2 pattern"):
        compiled("(?=b)")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("10.0.0.53", "10.0.0.53", 53),
        ("2001:db8::53", "2001:db8::53", 53),
        ("ns.example", "ns.example", 53),
        ("ns.example:1", "ns.example", 1),
        ("[2001:db8::53]:65535", "2001:db8::53", 65535),
    ],
)
def test_a_name_server(text, host, port):
    assert split_nameserver(text) == (host, port)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"serving": {"nameservers": ["ns.example:0"]}}, "is not HOST or HOST:PORT"),
        ({"serving": {"nameservers": ["ns.example:65536"]}}, "is not HOST or HOST:PORT"),
        ({"serving": {"nameservers": ["ns.example:dns"]}}, "is not HOST or HOST:PORT"),
        ({"serving": {"dnsNames": ["web\t1"]}}, "can match no name"),
        ({"serving": {"apiServerAddresses": ["https://api.example"]}}, "with no scheme or port"),
        ({"serving": {"inventory": {"n1": ["*.example"]}}}, "is not a DNS name or an IP"),
        ({"maxExpirationSeconds": [600]}, "maxExpirationSeconds"),
        ({"blockedNodes": ["Worker_1"]}, "is not a node's name"),
        ({"machines": {"nodeNames": ["bm"]}}, "in it once"),
    ],
)
def test_a_wrong_entry_in_the_policy_is_refused(policy, words):
    with pytest.raises(ConfigError, match=words):
        validate_policy(policy, "test")


def test_a_policy_that_names_no_cluster_has_none():
    assert validate_policy({}, "test").machines.cluster is None


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"recognizers": ["self-renewal"]}, False),
        ({"recognizers": ["self-renewal"], "rules": [{"name": "any", "expression": "true"}]}, True),
        ({"recognizers": ["node-client"]}, True),
        ({"recognizers": ["node-client"], "bootstrap": {"protectNodes": "none"}}, False),
        ({"recognizers": ["node-serving"]}, True),
    ],
)
def test_which_policies_read_nodes(policy, expected):
    assert validate_policy(policy, "test").watches_nodes is expected


def test_a_rule_sees_the_lifetime_and_that_a_missing_node_is_not_live():
    policy = {"rules": [{"name": "both", "expression": "request.expirationSeconds == 600 && !node.live"}]}
    assert outcome(bootstrap("n1", expirationSeconds=600), policy=policy) == "approve"


def test_a_wrong_rule_is_shown_by_its_line():
    with pytest.raises(ValueError, match="always present") as error:
        Program("true &&\n  has(node.live)\n  && true")
    assert str(error.value).splitlines()[1:] == [" |   has(node.live)", " | ..^"]
    with pytest.raises(ValueError, match=r"unknown name zzz\n"):
        Program("zzz")


def test_a_rule_that_cannot_be_evaluated_is_an_error():
    with pytest.raises(EvaluationError):
        Program("request.name == ''").allows({"request": {"name": "\ud800"}})


def issued(serial, *common_names):
    key = pki.new_key()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, one) for one in common_names])
    times = datetime(2026, 1, 1), datetime(2027, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, *times)
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    builder = builder.add_extension(pki.sans(["n1", "10.0.0.1"]), critical=False)
    return parse_certificate(b64encode(builder.sign(key, SHA256()).public_bytes(pki.PEM)).decode())


def test_an_issued_certificate_is_read_as_go_and_openssl_read_it():
    assert issued(0xABC, "a", "b", "last")[:4] == ("0ABC", "last", ("n1",), ("10.0.0.1",))
    assert issued(0xAB)[:2] == ("AB", "")


def test_an_entry_covers_an_ip_once():
    assert AddressSet(["10.0.0.1", "10.0.0.0/24"]).covering("10.0.0.1") == ["10.0.0.1", "10.0.0.0/24"]


def test_a_rule_without_the_cel_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    monkeypatch.setattr(rules, "_environment", rules._environment.__wrapped__)
    with pytest.raises(ValueError, match="rules need the cel extra"):
        Program("true")


def test_a_csrs_name_may_have_2048_characters():
    assert [outcome(bootstrap("n1", "x" * size)) for size in (2048, 2049)] == ["approve", "hold UnreadableRequest"]


def test_a_pem_may_have_32_kib_and_no_padding_in_the_middle():
    pem = b64decode(x509_request("system:node:n1"))

    def is_read(text):
        return isinstance(pkcs10.parse(b64encode(text).decode()), pkcs10.Pkcs10)

    assert [is_read(pem.ljust(size, b"\n")) for size in (32768, 32769)] == [True, False]
    assert not is_read(pem.replace(b"-----\n", b"-----\n====\n", 1))


def test_a_subject_with_two_common_names_is_refused_for_that():
    subject = x509.Name.from_rfc4514_string("CN=system:node:a,CN=system:node:b")
    request = x509.CertificateSigningRequestBuilder().subject_name(subject).sign(pki.new_key(), SHA256())
    assert "one O and one CN" in pkcs10.parse(b64encode(request.public_bytes(Encoding.PEM)).decode()).why


def test_a_nameserver_has_port_53_unless_it_names_one():
    assert [split_nameserver(text)[1] for text in ("10.0.0.1", "ns.example", "ns.example:54")] == [53, 53, 54]


def test_a_section_that_is_no_mapping_is_refused():
    with pytest.raises(ConfigError, match="serving"):
        validate_policy({"serving": ["dnsNames"]}, "test")


def test_another_controllers_condition_leaves_a_request_pending():
    assert outcome(bootstrap("n1") | {"status": {"conditions": [{"type": "Reviewed", "status": "True"}]}}) == "approve"


def test_a_manifest_that_nobody_has_filed_has_no_requester_and_no_time():
    spec = {key: bootstrap("n1")["spec"][key] for key in ("signerName", "request")}
    request = Request.from_json({"metadata": {"name": "new"}, "spec": spec})
    assert (request.requester.username, request.created) == ("", 0)
