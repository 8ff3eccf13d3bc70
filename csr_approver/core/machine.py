"""What the checks need of a Cluster API Machine, and an index of one cluster's Machines by name."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from csr_approver.core.addresses import canonical, is_dns_name, parse_ip

_NAME_TYPES = ("Hostname", "InternalDNS")


class ClusterKey(NamedTuple):
    """Which Cluster a Machine belongs to. Two namespaces may each have a Cluster of one name."""

    namespace: str
    name: str

    @classmethod
    def of_machine(cls, machine: dict[str, Any]) -> Self:
        return cls(machine["metadata"].get("namespace") or "", (machine.get("spec") or {}).get("clusterName") or "")

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    names: tuple[str, ...]  # that its node may have; canonical
    addresses: tuple[str, ...]  # of every type; canonical
    node_ref: str
    created: float
    deleted: float | None  # when its deletion began
    # The names that it has from the start: its own and its infrastructure object's. No check reads them.
    object_names: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_json(cls, machine: dict[str, Any]) -> Self:
        """These fields are the same in v1beta1 and v1beta2."""
        metadata, spec, status = machine["metadata"], machine.get("spec") or {}, machine.get("status") or {}
        # Nothing validates an address, and some providers write an IP with its prefix length.
        entries = [
            (entry.get("type"), canonical((entry.get("address") or "").partition("/")[0]))
            for entry in status.get("addresses") or ()
        ]
        object_names = (metadata["name"], canonical((spec.get("infrastructureRef") or {}).get("name") or ""))
        names = [*object_names, *(address for kind, address in entries if kind in _NAME_TYPES)]
        deleted = metadata.get("deletionTimestamp")
        return cls(
            name=metadata["name"],
            names=tuple(dict.fromkeys(filter(None, names))),
            addresses=tuple(dict.fromkeys(address for _, address in entries if address)),
            node_ref=(status.get("nodeRef") or {}).get("name") or "",
            created=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
            deleted=datetime.fromisoformat(deleted).timestamp() if deleted else None,
            object_names=tuple(filter(None, object_names)),
        )

    @property
    def has_ip(self) -> bool:
        return any(map(parse_ip, self.addresses))

    @property
    def keys(self) -> set[str]:
        """What finds it in an index. The checks then see whether it has a node's name; advice uses the near misses."""
        return {*self.names, *(name.partition(".")[0] for name in self.names), self.node_ref} - {""}

    def domain_of(self, name: str) -> str:
        """If listing a domain would make `name` one of this Machine's, that domain."""
        return next(filter(None, (linking_domain(own, name) for own in self.names)), "")

    def before(self, time: float, new_node: str) -> Self:
        """This Machine as it probably was just before `time`, when there was no Node `new_node` yet."""
        return replace(
            self,
            node_ref="" if self.node_ref == new_node else self.node_ref,
            deleted=self.deleted if self.deleted is not None and self.deleted < time else None,
        )


def linking_domain(own: str, name: str) -> str:
    """The domain that must be trusted for a host called `own` to be called `name`; empty if none would do.

    That is the domain of `name`, or, if `name` is short, the one that it drops.
    """
    (own_short, _, own_domain), (short, _, domain) = own.partition("."), name.partition(".")
    is_alike = short == own_short and name != own and is_dns_name(name) and is_dns_name(own)
    return linking if is_alike and is_dns_name(linking := domain or own_domain) else ""


class MachineIndex:
    def __init__(self) -> None:
        self._machines: dict[str, Machine] = {}
        self._by_name: dict[str, tuple[Machine, ...]] = {}

    def __iter__(self) -> Iterator[Machine]:
        return iter(self._machines.values())

    def __len__(self) -> int:
        return len(self._machines)

    def named(self, name: str) -> tuple[Machine, ...]:
        """At most four, since more than one is already too many. Those that have just this name come first."""
        return tuple(sorted(self._by_name.get(name, ()), key=lambda machine: name not in machine.names)[:4])

    def put(self, key: str, machine: Machine | None) -> set[str]:
        """Store a Machine under its metadata.name, or remove it with None. Returns the names whose answer changed."""
        old = self._machines.get(key)
        if machine == old:  # Most updates are of conditions.
            return set()
        if old:
            del self._machines[key]
            for name in old.keys:
                if others := tuple(other for other in self._by_name.pop(name) if other is not old):
                    self._by_name[name] = others
        if machine:
            self._machines[key] = machine
            for name in machine.keys:
                self._by_name[name] = (*self._by_name.get(name, ()), machine)
        return {name for one in (old, machine) if one for name in one.keys}
