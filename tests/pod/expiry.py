"""Makes a machine's certificates expire. The machines share the host's clock, so the dates move instead."""

import base64
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

_END = b"-----END CERTIFICATE-----\n"


def expire_kubelet(cluster, machine):
    """Its client and serving certificates. The machine is off, or its kubelet is stopped."""
    files = [path for path in (machine.lib / "kubelet/pki").glob("kubelet-*.pem") if not path.is_symlink()]
    assert files
    for path in files:
        certificate, key = path.read_bytes().split(_END)
        path.write_bytes(_expired(cluster, certificate + _END) + key)


def expire_control_plane(cluster, machine):
    """Those that kubeadm made for a year. The CAs last for ten."""
    folder = machine.etc / "kubernetes"
    for name in ("apiserver.crt", "apiserver-kubelet-client.crt"):
        path = folder / "pki" / name
        path.write_bytes(_expired(cluster, path.read_bytes()))
    for name in ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf"):
        kubeconfig = yaml.safe_load((folder / name).read_text())
        user = kubeconfig["users"][0]["user"]
        certificate = _expired(cluster, base64.b64decode(user["client-certificate-data"]))
        user["client-certificate-data"] = base64.b64encode(certificate).decode()
        (folder / name).write_text(yaml.safe_dump(kubeconfig))


def _expired(cluster, pem):
    """The same certificate, from the same CA, but it ended yesterday."""
    old = x509.load_pem_x509_certificate(pem)
    end = datetime.now(UTC) - timedelta(days=1)
    builder = (
        x509.CertificateBuilder()
        .issuer_name(old.issuer)
        .subject_name(old.subject)
        .public_key(old.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(end - timedelta(days=365))
        .not_valid_after(end)
    )
    for extension in old.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    key = serialization.load_pem_private_key(cluster.ca.with_suffix(".key").read_bytes(), password=None)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
