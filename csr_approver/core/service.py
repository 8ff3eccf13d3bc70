"""Which Service a name or an IP leads to."""

from itertools import islice
from typing import Any, Literal, NamedTuple

from csr_approver.core.addresses import canonical, parse_ip
from csr_approver.core.times import seconds

_MOST_BESIDE = 8  # Some load balancers list every node's IP.


class ServiceUse(NamedTuple):
    """How one Service uses an address."""

    service: str  # NAMESPACE/NAME
    kind: Literal["name", "clusterIP", "ingress"]
    created: float
    beside: tuple[str, ...] = ()  # the first few other IPs of that load balancer


class ServiceIndex:
    """Of the Services that use an address in the same way, it keeps the oldest."""

    def __init__(self) -> None:
        self._uses: dict[str, tuple[ServiceUse, ...]] = {}

    def add(self, service: dict[str, Any]) -> None:
        """`externalIPs` do not count, since a Service in any namespace may list a node's IP there."""
        metadata, spec, status = service["metadata"], service.get("spec") or {}, service.get("status") or {}
        name, namespace = metadata["name"], metadata.get("namespace") or "default"
        use = ServiceUse(f"{namespace}/{name}", "name", seconds(metadata.get("creationTimestamp")))
        names = [name, f"{name}.{namespace}"]
        if spec.get("clusterIP") == "None":
            names += [f"*.{name}", f"*.{name}.{namespace}"]  # the pods of a headless Service
        for address in names:
            self._put(address, use)
        for ip in _ips([spec.get("clusterIP"), *(spec.get("clusterIPs") or ())]):
            self._put(ip, use._replace(kind="clusterIP"))
        ingress = _ips([entry.get("ip") for entry in (status.get("loadBalancer") or {}).get("ingress") or ()])
        for ip in ingress:
            others = islice((other for other in ingress if other != ip), _MOST_BESIDE)
            self._put(ip, use._replace(kind="ingress", beside=tuple(others)))

    def using(self, address: str) -> tuple[ServiceUse, ...]:
        return self._uses.get(address, ()) + self._uses.get(f"*.{address.partition('.')[2]}", ())

    def _put(self, address: str, use: ServiceUse) -> None:
        youngest_first = sorted((*self._uses.get(address, ()), use), key=lambda one: -one.created)
        self._uses[address] = tuple({(one.kind, one.beside): one for one in youngest_first}.values())


def _ips(texts: list[str | None]) -> list[str]:
    return sorted({canonical(text) for text in texts if text and parse_ip(text)})
