"""Which Service a name or an IP leads to."""

from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from csr_approver.core.addresses import canonical, is_dns_name, parse_ip
from csr_approver.core.times import seconds

_MOST_BESIDE = 8  # Some load balancers list every node's IP.
_MOST_USES = 100  # Of one address, by name. Any further Services count as one, which has no endpoints.
FURTHER_SERVICES = f"(one of more than {_MOST_USES})"


class ServiceUse(NamedTuple):
    """How one Service uses an address."""

    service: str  # NAMESPACE/NAME
    kind: Literal["name", "clusterIP", "ingress"]
    created: float
    beside: tuple[str, ...] = ()  # the first few other addresses of that load balancer that are of the same kind


class ServiceIndex:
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
        for ip in filter(parse_ip, _addresses([spec.get("clusterIP"), *(spec.get("clusterIPs") or ())])):
            self._put(ip, use._replace(kind="clusterIP"))
        entries = (status.get("loadBalancer") or {}).get("ingress") or ()
        ingress = _addresses([entry.get(key) for entry in entries for key in ("ip", "hostname")])
        # An ordinary load balancer has one address of each kind. One that publishes nodes' addresses has several.
        for _, group in groupby(sorted(ingress, key=_kind), key=_kind):
            same_kind = list(group)
            for address in same_kind:
                others = islice((other for other in same_kind if other != address), _MOST_BESIDE)
                self._put(address, use._replace(kind="ingress", beside=tuple(others)))

    def using(self, address: str) -> tuple[ServiceUse, ...]:
        return self._uses.get(address, ()) + self._uses.get(f"*.{address.partition('.')[2]}", ())

    def _put(self, address: str, use: ServiceUse) -> None:
        """Of the uses that the checks cannot tell apart, only the oldest is kept."""
        uses = self._uses.get(address, ())
        if use.kind == "ingress" and len(uses) >= _MOST_USES:
            use = use._replace(service=FURTHER_SERVICES)
        youngest_first = sorted((*uses, use), key=lambda one: -one.created)
        self._uses[address] = tuple({_way(one): one for one in youngest_first}.values())


def _way(use: ServiceUse) -> object:
    """A node can be excused from one load balancer's claim and not from another's, so each of those counts."""
    return (use.service, use.beside) if use.kind == "ingress" else use.kind


def _kind(address: str) -> str:
    ip = parse_ip(address)
    return f"IPv{ip.version}" if ip else "name"


def _addresses(texts: list[str | None]) -> list[str]:
    addresses = {canonical(text) for text in texts if text}
    return sorted(address for address in addresses if parse_ip(address) or is_dns_name(address))


def endpoint_nodes(endpoint_slice: dict[str, Any]) -> set[str]:
    """The Nodes that run the pods of an EndpointSlice."""
    return {endpoint["nodeName"] for endpoint in endpoint_slice.get("endpoints") or () if endpoint.get("nodeName")}
