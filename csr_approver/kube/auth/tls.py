"""TLS contexts that accept the servers that Go accepts."""

import ssl
import tempfile
from base64 import b64decode
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from csr_approver.documents import read_file
from csr_approver.errors import ConfigError


class TlsContext(ssl.SSLContext):
    server_name = ""  # verified in place of the URL's host
    on_certificate: Callable[[bytes], None] | None = None  # given the server's, as DER, for each new connection

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        # The SOCKS connector drops a request's server_hostname, so the name is set here.
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def read_pem(key: str, data: str, folder: Path, file: str) -> bytes:
    """What a kubeconfig gives as `KEY-data` or as the file `KEY`; empty if it has neither."""
    if data and file:
        raise ConfigError(f"{key} and {key}-data are both set; keep one")
    try:
        return read_file(folder / file) if file else b64decode(data)
    except ValueError:
        raise ConfigError(f"{key}-data is not base64") from None


def new_context(authority: bytes, certificate: bytes = b"", key: bytes = b"", insecure: bool = False) -> TlsContext:
    """Without an `authority`, it trusts the system's. Raises ConfigError."""
    context = TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The authority need not be a root.
    if insecure and authority:
        raise ConfigError("insecure-skip-tls-verify would ignore certificate-authority; remove one of the two")
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=_told_apart(authority).decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise ConfigError("certificate-authority holds no PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        try:
            with tempfile.NamedTemporaryFile() as file:  # `ssl` reads a key only from a file.
                file.write(certificate + b"\n" + key)
                file.flush()
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise ConfigError("client-certificate and client-key are not a matching, unencrypted pair") from None
        except OSError as error:
            raise ConfigError(f"a client key needs a writable temporary folder: {error.strerror}") from None
    return context


def _told_apart(bundle: bytes) -> bytes:
    """Make a bundle work while an old CA, which has no key identifier, is rotated to a new one of the same name.

    Go tries every CA with the issuer's name. OpenSSL tries only the first that no key identifier rules out. So the old
    CA must come first, for the certificates that it signed, and have an identifier, for those of the new one.
    """
    with suppress(Exception):  # The parser's errors share no base class. OpenSSL then judges the bundle as it is.
        authorities = x509.load_pem_x509_certificates(bundle)
        names = Counter(ca.subject for ca in authorities)
        old = [ca for ca in authorities if names[ca.subject] > 1 and _lacks_identifier(ca)]
        if old:
            ordered = [*map(_with_identifier, old), *(ca for ca in authorities if ca not in old)]
            return b"".join(ca.public_bytes(Encoding.PEM) for ca in ordered)
    return bundle


def _lacks_identifier(ca: x509.Certificate) -> bool:
    return ca.version is x509.Version.v3 and all(e.oid != x509.SubjectKeyIdentifier.oid for e in ca.extensions)


def _with_identifier(ca: x509.Certificate) -> x509.Certificate:
    """The same name, key, dates and constraints. Nothing checks a trusted CA's own signature, so any key may sign."""
    key: Any = ca.public_key()
    builder = x509.CertificateBuilder(
        ca.issuer, ca.subject, key, ca.serial_number, ca.not_valid_before_utc, ca.not_valid_after_utc, [*ca.extensions]
    )
    identifier = x509.SubjectKeyIdentifier.from_public_key(key)
    return builder.add_extension(identifier, critical=False).sign(Ed25519PrivateKey.generate(), None)
