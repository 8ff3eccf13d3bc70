"""What the checks need of a Node, and an index of who has which address."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from sys import intern
from typing import Any, Self

from csr_approver.core.addresses import canonical, parse_ip
from csr_approver.core.times import seconds

# A node writes its own Node, so what we keep of one has limits. The first is that of a request's SANs.
MAX_ADDRESSES = 1024
MAX_CHARACTERS = 64 * 1024
FIRST_HOLDERS = 4  # enough to name some beside the requester
MOST_HOLDERS = 256


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    addresses: tuple[str, ...]  # canonical
    labels: Mapping[str, str]
    provider_id: str
    live: bool  # Ready is True or False: its kubelet still reports
    oversized: bool = False  # Past a limit. It still claims its name and first addresses, and nothing else is known.
    created: float = 0
    ready_changed: float = 0  # for `before` alone

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        metadata, status = node["metadata"], node.get("status") or {}
        addresses = [entry.get("address") or "" for entry in (status.get("addresses") or ())[: MAX_ADDRESSES + 1]]
        labels, provider_id = metadata.get("labels") or {}, (node.get("spec") or {}).get("providerID") or ""
        characters = sum(map(len, chain(addresses, labels, filter(None, labels.values()), [provider_id])))
        oversized = len(addresses) > MAX_ADDRESSES or characters > MAX_CHARACTERS
        if oversized:
            addresses, labels, provider_id = [address for address in addresses if len(address) < 255], {}, ""
        ready = [c for c in status.get("conditions") or () if c.get("type") == "Ready"]
        return cls(
            name=intern(metadata["name"]),
            addresses=tuple(dict.fromkeys(intern(canonical(address)) for address in addresses)),
            # Thousands of Nodes repeat the same labels.
            labels={intern(key): intern(value or "") for key, value in labels.items()},
            provider_id=provider_id,
            live=any(condition.get("status") in ("True", "False") for condition in ready),
            oversized=oversized,
            created=seconds(metadata.get("creationTimestamp")),
            ready_changed=seconds(ready[0].get("lastTransitionTime")) if ready else 0,
        )

    @classmethod
    def unreadable(cls, name: str) -> Self:
        """Its name stays protected."""
        return cls(name, (), {}, "", live=True, oversized=True)

    def before(self, time: float) -> Self | None:
        """This Node as it probably was just before `time`: not yet registered, or not yet reporting."""
        if self.created >= time:
            return None
        return replace(self, live=False) if self.ready_changed >= time else self

    @property
    def claims(self) -> set[str]:
        """What no other node may have: this one's name, and its addresses while it lives."""
        return {self.name, *self.addresses} if self.live else {self.name}

    @property
    def former_ips(self) -> set[str]:
        """Of a Node that no longer reports. DHCP may have moved them, so only a control-plane Node keeps them."""
        return set() if self.live else set(filter(parse_ip, self.addresses)) - self.claims

    def holds(self, address: str, control_plane_label: str) -> bool:
        return address in self.claims or (self.has_label(control_plane_label) and address in self.former_ips)

    def has_label(self, key: str) -> bool:
        return bool(key) and key in self.labels


@dataclass(frozen=True, slots=True)
class Holders:
    """The Nodes that hold an address."""

    names: tuple[str, ...]  # the first few
    count: int


class NodeIndex:
    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        # By address. Nearly all have one Node, and a set is four times as big as a tuple.
        self._claims: dict[str, tuple[str, ...]] = {}
        self._former_ips: dict[str, tuple[str, ...]] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __len__(self) -> int:
        return len(self._nodes)

    def get(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def holders(self, address: str, most: int = FIRST_HOLDERS, control_plane_label: str = "") -> Holders:
        names = self._claims.get(address, ())
        names += tuple(n for n in self._former_ips.get(address, ()) if self._nodes[n].has_label(control_plane_label))
        return Holders(names[:most], len(names))

    def put(self, name: str, node: Node | None) -> set[str]:
        """Store a Node, or remove it with None. Returns the addresses whose holders may have changed."""
        old = self._nodes.pop(name, None)
        if node is not None:
            self._nodes[name] = node
        claims = [one.claims if one else set() for one in (old, node)]
        former = [one.former_ips if one else set() for one in (old, node)]
        _move(self._claims, name, *claims)
        _move(self._former_ips, name, *former)
        return (claims[0] ^ claims[1]).union(*former)  # Its label may have changed.


def _move(index: dict[str, tuple[str, ...]], name: str, before: set[str], after: set[str]) -> None:
    for address in before - after:
        if others := tuple(holder for holder in index.pop(address) if holder != name):
            index[address] = others
    for address in after - before:
        index[address] = (*index.get(address, ()), name)
