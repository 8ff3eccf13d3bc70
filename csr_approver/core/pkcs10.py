"""Reads an x509 request so strictly that Python and the signer, which is Go, cannot read it differently.

They disagree on several PEM blocks, several CNs, unusual string types and several extension attributes. Kubelets send
none of these, so anything beyond what a kubelet sends is refused.
"""

import hashlib
import re
import warnings
from base64 import b64decode
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa, rsa
from cryptography.x509.oid import NameOID

from csr_approver.core.addresses import canonical_name, unmapped

MAX_PEM_BYTES = 32 * 1024
MAX_SANS = 1024  # The largest cloud machines list some 750 IPs.

_PEM = re.compile(
    rb"-----BEGIN CERTIFICATE REQUEST-----\r?\n((?:[A-Za-z0-9+/=]+\r?\n)+)-----END CERTIFICATE REQUEST-----(?:\r?\n)*"
)
_EXTENSION_REQUEST = x509.ObjectIdentifier("1.2.840.113549.1.9.14")
_UTF8_STRING, _PRINTABLE_STRING = 0x0C, 0x13  # DER tags
_CURVES = {"secp256r1": "P-256", "secp384r1": "P-384", "secp521r1": "P-521"}
_ML_DSA = ((mldsa.MLDSA44PublicKey, "44"), (mldsa.MLDSA65PublicKey, "65"), (mldsa.MLDSA87PublicKey, "87"))


@dataclass(frozen=True, slots=True)
class Pkcs10:
    common_name: str
    organization: str
    dns_names: tuple[str, ...]  # canonical, as are the IPs
    ips: tuple[str, ...]
    key_type: str  # RSA, ECDSA, Ed25519, ML-DSA or other
    key_bits: int
    curve: str  # of ECDSA; for ML-DSA, the parameter set

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.dns_names + self.ips

    @property
    def key(self) -> str:
        return f"RSA {self.key_bits}" if self.key_type == "RSA" else f"{self.key_type} {self.curve}".strip()


@dataclass(frozen=True, slots=True)
class Unreadable:
    why: str  # Quotes none of the request, which may hold a private key that was pasted by mistake.


class _RefusedError(Exception):
    pass


def parse(encoded: str) -> Pkcs10 | Unreadable:
    """Read a CSR's `spec.request`. Never raises."""
    try:
        # A CN over 64 characters is honest, but makes `cryptography` warn.
        with warnings.catch_warnings(action="ignore"):
            return _read(x509.load_der_x509_csr(_der(encoded)))
    except _RefusedError as error:
        return Unreadable(str(error))
    except Exception as error:  # Parsing is lazy, and its errors share no base class.
        return Unreadable(f"it is not a well-formed PKCS #10 request ({type(error).__name__})")


def peek(encoded: str) -> tuple[str, str] | None:
    """The CN, and a hash that differs for each key. None if it cannot be read. Never raises.

    This is for the record of joins, and never to approve one. So it checks nothing, and reads all that `parse` does,
    and also much that only another approver would grant.
    """
    try:
        first_block = b64decode(encoded).partition(b"REQUEST-----")[2].partition(b"-----END")[0]
        with warnings.catch_warnings(action="ignore"):
            request = x509.load_der_x509_csr(b64decode(first_block))
            common_name = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[-1].value  # as Go chooses
        # What was signed is the subject and the key. Unlike the signature, it is the same each time.
        return str(common_name), hashlib.sha256(request.tbs_certrequest_bytes).hexdigest()[:32]
    except Exception:
        return None


def _der(encoded: str) -> bytes:
    pem = b64decode(encoded[: 2 * MAX_PEM_BYTES])
    if len(pem) > MAX_PEM_BYTES:
        raise _RefusedError(f"it is larger than the limit of {MAX_PEM_BYTES // 1024} KiB")
    block = _PEM.fullmatch(pem)
    if block is None:
        raise _RefusedError("it is not exactly one CERTIFICATE REQUEST block, with no header or other text")
    return b64decode(b"".join(block[1].split()), validate=True)


def _read(request: x509.CertificateSigningRequest) -> Pkcs10:
    common_name, organization = _subject(request.subject)
    dns_names, ips = _sans(request)
    key = _key(request.public_key())
    if not request.is_signature_valid:
        raise _RefusedError("its signature is wrong, or uses a hash that is no longer trusted")
    return Pkcs10(common_name, organization, dns_names, ips, *key)


def _subject(subject: x509.Name) -> tuple[str, str]:
    attributes = list(subject)
    values = {attribute.oid: str(attribute.value) for attribute in attributes}
    if len(attributes) != 2 or values.keys() != {NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME}:
        raise _RefusedError("its subject is not exactly one O and one CN")
    # The signer skips some string types that we would decode.
    if any(_string_tag(attribute) not in (_UTF8_STRING, _PRINTABLE_STRING) for attribute in attributes):
        raise _RefusedError("its subject uses a string type other than UTF8String or PrintableString")
    return values[NameOID.COMMON_NAME], values[NameOID.ORGANIZATION_NAME]


def _string_tag(attribute: x509.NameAttribute[str | bytes]) -> int:
    """Of an O or a CN. Only its encoding shows this: three headers, the OID 2.5.4.N, and then the tag."""
    _, _, rest = x509.Name([attribute]).public_bytes().partition(b"\x06\x03\x55\x04")
    return rest[1]


def _sans(request: x509.CertificateSigningRequest) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if [attribute.oid for attribute in request.attributes] not in ([], [_EXTENSION_REQUEST]):
        raise _RefusedError("it has attributes beyond one standard extension request")
    names: list[str] = []
    ips: list[str] = []
    for extension in request.extensions:
        if not isinstance(extension.value, x509.SubjectAlternativeName):
            raise _RefusedError("it asks for an extension other than SANs")
        if len(extension.value) > MAX_SANS:
            raise _RefusedError(f"it has {len(extension.value)} SANs, more than the limit of {MAX_SANS}")
        for san in extension.value:
            if isinstance(san, x509.DNSName):
                names.append(canonical_name(san.value))
            elif isinstance(san.value, IPv4Address | IPv6Address):
                ips.append(str(unmapped(san.value)))
            else:
                raise _RefusedError("it has a SAN that is neither a DNS name nor an IP")
    return tuple(dict.fromkeys(names)), tuple(dict.fromkeys(ips))


def _key(key: object) -> tuple[str, int, str]:
    if isinstance(key, ec.EllipticCurvePublicKey):
        return "ECDSA", key.key_size, _CURVES.get(key.curve.name, key.curve.name)
    if isinstance(key, rsa.RSAPublicKey):
        return "RSA", key.key_size, ""
    if isinstance(key, ed25519.Ed25519PublicKey):
        return "Ed25519", 256, ""
    for kind, parameters in _ML_DSA:
        if isinstance(key, kind):
            return "ML-DSA", 8 * len(key.public_bytes_raw()), parameters
    return "other", 0, ""
