"""What the commands know of a Node beyond the checks: what its kubelet would ask for, and what keeps pods off it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from csr_approver.core.addresses import canonical_name, parse_ip
from csr_approver.core.node import MAX_ADDRESSES, Node
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import NODE_PREFIX, NODES_GROUP, SERVING_SIGNER, Request, Requester

NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
CORDONED = "node.kubernetes.io/unschedulable"


class Taint(NamedTuple):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Kubelet:
    node: Node
    dns_names: tuple[str, ...]  # canonical, as are the IPs
    ips: tuple[str, ...]  # in the Node's order, so the first is the one that the API server connects to
    taints: tuple[Taint, ...] = ()  # those that keep a new pod off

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
        return cls(Node.from_json(node), tuple(sorted(set(names))), tuple(dict.fromkeys(ips)), _taints(node))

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


def _taints(node: dict[str, Any]) -> tuple[Taint, ...]:
    """A controller copies readiness and cordons into taints a moment later, so those are taken from their sources."""
    spec, conditions = node.get("spec") or {}, (node.get("status") or {}).get("conditions") or ()
    taints = [
        Taint(taint["key"], taint.get("value") or "", taint["effect"])
        for taint in spec.get("taints") or ()
        if taint["effect"] != "PreferNoSchedule" and taint["key"] not in (NOT_READY, UNREACHABLE, CORDONED)
    ]
    ready = next((condition.get("status") for condition in conditions if condition.get("type") == "Ready"), None)
    if ready != "True":
        taints.append(Taint(NOT_READY if ready == "False" else UNREACHABLE))
    if spec.get("unschedulable") is True:
        taints.append(Taint(CORDONED))
    return tuple(taints)
