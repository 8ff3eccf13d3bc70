"""What a kubelet would ask for, worked out from its Node as the kubelet itself does."""

from dataclasses import dataclass
from typing import Any, Self

from csr_approver.core.addresses import canonical_name, parse_ip
from csr_approver.core.node import MAX_ADDRESSES, Node
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import NODE_PREFIX, NODES_GROUP, SERVING_SIGNER, Request, Requester


@dataclass(frozen=True, slots=True)
class Kubelet:
    node: Node
    dns_names: tuple[str, ...]  # canonical, as are the IPs
    ips: tuple[str, ...]  # in the Node's order, so the first is the one that the API server connects to

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        names, ips = [], []
        for entry in ((node.get("status") or {}).get("addresses") or ())[: MAX_ADDRESSES + 1]:
            kind, address = entry["type"], entry.get("address") or ""
            ip = parse_ip(address)
            if ip and kind in ("Hostname", "InternalIP", "ExternalIP"):
                ips.append(str(ip))
            elif address and kind in ("Hostname", "InternalDNS", "ExternalDNS"):
                names.append(canonical_name(address))
        return cls(Node.from_json(node), tuple(sorted(set(names))), tuple(dict.fromkeys(ips)))

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.dns_names + self.ips

    def serving_request(self, now: float) -> Request:
        """A kubelet files it only once its Node has an IP."""
        user = NODE_PREFIX + self.name
        return Request(
            name="csr-preflight",
            uid="",
            resource_version="",
            created=now,
            signer=SERVING_SIGNER,
            requester=Requester(user, (NODES_GROUP, "system:authenticated")),
            usages=("digital signature", "server auth"),
            expiration_seconds=None,
            encoded=Pkcs10(user, NODES_GROUP, self.dns_names, tuple(sorted(self.ips)), "ECDSA", 256, "P-256"),
        )
