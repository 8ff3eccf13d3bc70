import json
import warnings
from base64 import b64decode, b64encode
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import NameOID
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.core import pkcs10
from csr_approver.core.pkcs10 import Pkcs10, Unreadable
from dev import objects, pki
from tests.support.judging import CASES, judge

ODD = json.loads((CASES / "x509-requests.json").read_text())
HONEST = objects.x509_request("system:node:n1", ["n1", "192.0.2.7"])
HONEST_DER = b64decode(b"".join(b64decode(HONEST).splitlines()[1:-1]))
APPROVED = {
    "P-256",
    "RSA2048",
    "secp521r1",
    "Ed25519",
    "CN 65",
    "CN 265",
    "CN printable (as Go writes)",
    "multi RDN O+CN",
    "PEM CRLF",
    "PEM one line",
    "SAN v4-mapped",
    "SAN v6",
    "SAN trailing dot",
}


def wrapped(der):
    pem = b"-----BEGIN CERTIFICATE REQUEST-----\n" + b64encode(der) + b"\n-----END CERTIFICATE REQUEST-----\n"
    return b64encode(pem).decode()


def as_issued(encoded):
    with warnings.catch_warnings(action="ignore"):
        certificate = x509.load_pem_x509_certificate(b64decode(encoded))
        subject = {attribute.oid: attribute.value for attribute in certificate.subject}
    sans = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    names = tuple(name.removesuffix(".") for name in sans.get_values_for_type(x509.DNSName))
    return subject, names, tuple(map(str, sans.get_values_for_type(x509.IPAddress)))


def in_its_best_light(encoded):
    """Filed by the node that it names, whose Node has whatever it asks for."""
    parsed = pkcs10.parse(encoded)
    readable = isinstance(parsed, Pkcs10)
    name = parsed.common_name.removeprefix("system:node:") if readable else "n1"
    node = objects.node(name, *(parsed.addresses if readable else ()))
    policy = {"serving": {"dnsNames": [".*"]}}
    return judge(objects.serving(name, "n1", request=encoded), node, policy=policy, api=("kubernetes.default.svc",))


@pytest.mark.parametrize("name", ODD)
def test_an_odd_request_is_read_as_its_certificate_shows_or_is_not_approved(name):
    parsed, verdict = pkcs10.parse(ODD[name]["request"]), in_its_best_light(ODD[name]["request"]).verdict
    assert verdict == ("approve" if name in APPROVED else "hold")
    if isinstance(parsed, Pkcs10) and ODD[name]["certificate"]:
        subject = {NameOID.COMMON_NAME: parsed.common_name, NameOID.ORGANIZATION_NAME: parsed.organization}
        assert (subject, parsed.dns_names, parsed.ips) == as_issued(ODD[name]["certificate"])
    else:
        assert verdict == "hold"


@given(st.one_of(st.text(), st.binary().map(lambda data: b64encode(data).decode()), st.binary().map(wrapped)))
def test_noise_is_unreadable_and_never_raises(encoded):
    assert isinstance(pkcs10.parse(encoded), Unreadable)


@given(st.integers(0, len(HONEST_DER) - 1), st.integers(1, 255))
def test_one_changed_byte_never_changes_what_is_read(position, mask):
    changed = bytearray(HONEST_DER)
    changed[position] ^= mask
    parsed = pkcs10.parse(wrapped(changed))
    assert isinstance(parsed, Unreadable) or parsed == pkcs10.parse(HONEST)


@given(st.binary(min_size=1).filter(lambda data: data.strip(b"\r\n")), st.booleans())
def test_nothing_may_stand_beside_the_block(extra, before):
    pem = b64decode(HONEST)
    assert isinstance(pkcs10.parse(b64encode(extra + pem if before else pem + extra).decode()), Unreadable)


@given(
    st.lists(st.from_regex(r"[a-zA-Z]{1,9}(\.[a-z]{1,9}){0,3}", fullmatch=True), unique_by=str.lower, max_size=5),
    st.lists(st.ip_addresses(v=4), unique=True, max_size=5),
)
def test_what_a_kubelet_writes_is_read_back(names, ips):
    parsed = pkcs10.parse(objects.x509_request("system:node:n1", [*names, *(f"::ffff:{ip}" for ip in ips)]))
    assert parsed.dns_names == tuple(name.lower() for name in names)
    assert list(map(ip_address, parsed.ips)) == ips


def test_sans_are_read_up_to_the_limit_and_refused_past_it():
    ips = [str(ip_address("10.0.0.1") + number) for number in range(pkcs10.MAX_SANS + 1)]
    assert len(pkcs10.parse(objects.x509_request("system:node:n1", ips[:-1])).ips) == 1024
    assert "1025 SANs, more than the limit of 1024" in pkcs10.parse(objects.x509_request("system:node:n1", ips)).why


def test_a_huge_request_is_refused_by_its_size():
    assert "limit of 32 KiB" in judge(objects.renewal("n1", request=wrapped(bytes(1_000_000)))).message


def der(tag, content):
    size = len(content).to_bytes((len(content).bit_length() + 7) // 8)
    return bytes([tag]) + (size if len(content) < 128 else bytes([0x80 | len(size)]) + size) + content


STRING_TYPES = {
    "UTF8String": (0x0C, "utf-8"),
    "PrintableString": (0x13, "ascii"),
    "NumericString": (0x12, "ascii"),
    "T61String": (0x14, "ascii"),
    "IA5String": (0x16, "ascii"),
    "VisibleString": (0x1A, "ascii"),
    "UniversalString": (0x1C, "utf-32-be"),
    "BMPString": (0x1E, "utf-16-be"),
}


@pytest.mark.filterwarnings("ignore:Attribute's length")
@pytest.mark.parametrize("odd_one", ["O", "CN"])
@pytest.mark.parametrize("string_type", STRING_TYPES)
def test_only_two_string_types_are_read_however_long_the_value(string_type, odd_one):
    for length in (1, 127, 128, 0x0603):  # The last is encoded as the first two bytes of the OID are.
        parts = b""
        for name, oid in (("O", b"\x55\x04\x0a"), ("CN", b"\x55\x04\x03")):
            tag, codec = STRING_TYPES[string_type if name == odd_one else "UTF8String"]
            parts += der(0x31, der(0x30, der(0x06, oid) + der(tag, ("1" * length).encode(codec))))
        builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_bytes(der(0x30, parts)))
        parsed = pkcs10.parse(b64encode(builder.sign(pki.new_key(), hashes.SHA256()).public_bytes(pki.PEM)).decode())
        if string_type in ("UTF8String", "PrintableString"):
            assert parsed.common_name == parsed.organization == "1" * length
        else:
            assert "string type other than" in parsed.why
