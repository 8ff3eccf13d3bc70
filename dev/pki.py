"""Throwaway keys and certificates for a local control plane."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())


def sans(addresses: Iterable[str]) -> x509.SubjectAlternativeName:
    def one(address: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(address))
        except ValueError:
            return x509.DNSName(address)

    return x509.SubjectAlternativeName(map(one, addresses))


class Authority:
    def __init__(self) -> None:
        self.key = new_key()
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "local-ca")])
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        identifier = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())
        self.pem = self._sign(self._name, self.key, x509.BasicConstraints(True, None), usage, identifier)

    def issue(self, common_name: str, groups: Iterable[str] = (), addresses: Iterable[str] = ()) -> tuple[bytes, bytes]:
        """A certificate and its key."""
        key = new_key()
        organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        name = x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return self._sign(name, key, issuer, *([sans(addresses)] if addresses else [])), key_pem(key)

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number()
        ).not_valid_before(now - timedelta(hours=1))
        builder = builder.not_valid_after(now + timedelta(days=400))
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)
