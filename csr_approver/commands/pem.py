"""Requests that were never filed: bare PEM, or a manifest."""

import json
import re
import time
from base64 import b64decode, b64encode
from contextlib import suppress

from csr_approver.core import pkcs10
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, NODES_GROUP, SERVING_SIGNER
from csr_approver.documents import MIB
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.text import listed, timestamp

_BEGIN = re.compile(r"(?:\A\s*|^)-----BEGIN ([A-Z0-9 ]{1,40})-----", re.MULTILINE)  # In YAML, one is indented.
_BEGIN_IN_BASE64 = "LS0tLS1CRUdJTi"  # as in `kubectl get csr NAME -o jsonpath={.spec.request}`
_DER_STARTS = (b"\x30\x81", b"\x30\x82")
_TOKEN = {
    "username": "system:bootstrap:unknown",
    "groups": ["system:bootstrappers", "system:bootstrappers:kubeadm:default-node-token", "system:authenticated"],
}


def pem_requests(data: bytes, source: str) -> list[str]:
    """Each request in a PEM file, as `spec.request` would hold it; none if the file is not PEM."""
    if data.startswith(_DER_STARTS):
        raise ConfigError(f"{source} looks like DER; `openssl req -inform DER -in FILE` prints a request as PEM")
    text = data[: MIB + 1].decode(json.detect_encoding(data), errors="replace")
    if text.lstrip().startswith(_BEGIN_IN_BASE64):
        with suppress(ValueError):
            text = b64decode(text).decode(errors="replace")
    if not (labels := _BEGIN.findall(text)):
        return []
    if len(data) > MIB:
        raise ConfigError(f"{source} is larger than the limit of 1 MiB for a PEM file")
    if re.search(r"^(apiVersion|kind):", text, re.MULTILINE):
        raise ConfigError(f"{source} holds both PEM and YAML; pass each in a file of its own")
    blocks = [block for block in text.split("-----BEGIN ")[1:] if re.match(r"(NEW )?CERTIFICATE REQUEST-----", block)]
    if not blocks:
        raise ConfigError(f"{source} holds no CERTIFICATE REQUEST, only: {listed(dict.fromkeys(labels))}")
    return [_encoded(block, source) for block in blocks]


def _encoded(block: str, source: str) -> str:
    """Without the text around it, or the indentation and line ends that copying adds."""
    label, _, rest = block.partition("-----")
    body, end, _ = rest.partition(f"-----END {label}-----")
    if not end:
        raise ConfigError(f"{source} has no line -----END {label}-----, so it was cut short")
    return b64encode("\n".join([f"-----BEGIN {label}-----", *body.split(), end, ""]).encode()).decode()


def as_filed(csr: Json) -> Json:
    """Fills in what it does not say. With SANs we suppose that its node asks; with none, a machine that joins."""
    x509 = pkcs10.parse(csr["spec"]["request"])
    if isinstance(x509, Pkcs10) and not x509.addresses:
        signer, requester, usage = CLIENT_SIGNER, _TOKEN, "client auth"
    else:
        node = x509.common_name.removeprefix(NODE_PREFIX) if isinstance(x509, Pkcs10) else "unknown"
        requester = {"username": NODE_PREFIX + node, "groups": [NODES_GROUP, "system:authenticated"]}
        signer, usage = SERVING_SIGNER, "server auth"
    spec = {"signerName": signer, "usages": ["digital signature", usage]} | csr["spec"]
    return {
        "metadata": csr["metadata"] | {"creationTimestamp": timestamp(time.time())},
        "spec": spec if spec.get("username") else spec | requester,
    }
