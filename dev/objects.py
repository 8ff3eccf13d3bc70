"""CSRs as kubelets file them, and Nodes as kubelets report them. Their addresses are data: nothing connects to them."""

import time
import warnings
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

from dev import pki

Json = dict[str, Any]

CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"
SERVING_SIGNER = "kubernetes.io/kubelet-serving"
BOOTSTRAP_USER = "system:bootstrap:abcdef"
BOOTSTRAP_GROUP = "system:bootstrappers:kubeadm:default-node-token"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}

_KEY = pki.new_key()


def x509_request(common_name: str, addresses: Iterable[str] = (), key: Any = _KEY, org: str = "system:nodes") -> str:
    with warnings.catch_warnings(action="ignore"):  # A long node name makes a CN over 64 characters.
        subject = [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, org),
            x509.NameAttribute(NameOID.COMMON_NAME, common_name, _validate=False),
        ]
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name(subject))
    if addresses:
        builder = builder.add_extension(pki.sans(addresses), critical=False)
    signed = builder.sign(
        key, hashes.SHA256() if isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) else None
    )
    return b64encode(signed.public_bytes(pki.PEM)).decode()


def _csr(name: str | None, spec: Json) -> Json:
    """With its requester in the spec, as the API server records it; `Api.file` acts as that requester."""
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": name or f"csr-{uuid4().hex[:10]}", "creationTimestamp": created},
        "spec": spec,
    }


def bootstrap(node: str, name: str | None = None, key: Any = _KEY, **spec: Any) -> Json:
    usual = {
        "signerName": CLIENT_SIGNER,
        "request": x509_request(f"system:node:{node}", key=key),
        "usages": ["digital signature", "client auth"],
        "username": BOOTSTRAP_USER,
        "groups": ["system:bootstrappers", BOOTSTRAP_GROUP, "system:authenticated"],
    }
    return _csr(name, usual | spec)


def node_token(*nodes: str, user: str = "system:bootstrap:nodetk") -> Json:
    """For `bootstrap`: the requester is a token that names these nodes."""
    named = [f"system:bootstrappers:node:{node.replace('.', ':')}" for node in nodes]
    return {"username": user, "groups": ["system:bootstrappers", BOOTSTRAP_GROUP, *named, "system:authenticated"]}


def renewal(node: str, name: str | None = None, key: Any = _KEY, **spec: Any) -> Json:
    return bootstrap(node, name, key, **(_as_node(node) | spec))


def serving(node: str, *addresses: str, name: str | None = None, key: Any = _KEY, **spec: Any) -> Json:
    usual = {
        "signerName": SERVING_SIGNER,
        "request": x509_request(f"system:node:{node}", addresses, key),
        "usages": ["digital signature", "server auth"],
    }
    return _csr(name, usual | _as_node(node) | spec)


def _as_node(node: str) -> Json:
    return {"username": f"system:node:{node}", "groups": ["system:nodes", "system:authenticated"]}


def node(name: str, *addresses: str, ready: str | None = "True", labels: Mapping[str, str] | None = None) -> Json:
    def kind(address: str) -> str:
        return "InternalIP" if ":" in address or address.replace(".", "").isdigit() else "InternalDNS"

    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": dict(labels or {})},
        "status": {
            "addresses": [{"type": kind(address), "address": address} for address in addresses],
            "conditions": [{"type": "Ready", "status": ready}] if ready else [],
        },
    }


def silent(item: Json, seconds: float, now: float | None = None) -> Json:
    """The Node, as the node controller leaves it once its kubelet has not reported for that long."""
    since = datetime.fromtimestamp((now or time.time()) - seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": since}
    return item | {"status": item["status"] | {"conditions": [ready]}}
