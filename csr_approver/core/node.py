"""What the checks need of a Node, and an index of who has which address."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from sys import intern
from typing import Any, Self

from csr_approver.core.addresses import canonical


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    addresses: tuple[str, ...]  # canonical
    labels: Mapping[str, str]
    provider_id: str
    live: bool  # Ready is True or False: its kubelet still reports

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        metadata, status = node["metadata"], node.get("status") or {}
        addresses = (intern(canonical(entry.get("address") or "")) for entry in status.get("addresses") or ())
        conditions = status.get("conditions") or ()
        return cls(
            name=intern(metadata["name"]),
            addresses=tuple(dict.fromkeys(addresses)),
            # Thousands of Nodes repeat the same labels.
            labels={intern(key): intern(value or "") for key, value in (metadata.get("labels") or {}).items()},
            provider_id=(node.get("spec") or {}).get("providerID") or "",
            live=any(c.get("type") == "Ready" and c.get("status") in ("True", "False") for c in conditions),
        )

    @property
    def claims(self) -> set[str]:
        """What no other node may have: this one's name and addresses, while it lives."""
        return {self.name, *self.addresses} if self.live else set()

    def has_label(self, key: str) -> bool:
        return bool(key) and key in self.labels


class NodeIndex:
    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._holders: dict[str, tuple[str, ...]] = {}  # Nearly all have one holder, and a set is four times as big.

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __len__(self) -> int:
        return len(self._nodes)

    def get(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def holders(self, address: str) -> tuple[str, ...]:
        """The live Nodes that have `address`; at most four, which is enough to name some beside the requester."""
        return self._holders.get(address, ())[:4]

    def put(self, name: str, node: Node | None) -> set[str]:
        """Store a Node, or remove it with None. Returns the addresses whose holders changed."""
        old = self._nodes.pop(name, None)
        if node is not None:
            self._nodes[name] = node
        before, after = old.claims if old else set(), node.claims if node else set()
        for address in before - after:
            if others := tuple(holder for holder in self._holders.pop(address) if holder != name):
                self._holders[address] = others
        for address in after - before:
            self._holders[address] = (*self._holders.get(address, ()), name)
        return before ^ after
