"""One cluster's Nodes, kept by a watch."""

import asyncio
from collections.abc import Callable, Iterable

from csr_approver.core.facts import Kind, Question, Unknown
from csr_approver.core.node import Node, NodeIndex
from csr_approver.kube.client import Json

PAGE_SIZE = 100  # A Node is some 10 kB, and several times that as Python objects.


_BULKY = 64  # addresses
_BULKY_EVERY = 1.0  # seconds


class Nodes:
    def __init__(self, on_change: Callable[[Iterable[Question]], None] = lambda _: None) -> None:
        """`on_change` gets the questions whose answers have changed."""
        self.index = NodeIndex()
        self.unknown: Unknown | None = Unknown("Nodes have not been listed yet")
        self._on_change = on_change
        self._resting: dict[str, Json | None] = {}  # bulky Nodes that were just read, each with any update since

    def slim(self, item: Json) -> Node:
        node = Node.from_json(item)
        old = self.index.get(node.name)
        return old if old == node else node  # A second list then needs no second copy.

    def replace(self, items: dict[str, Node]) -> None:
        self._resting = dict.fromkeys(self._resting)
        for name in [node.name for node in self.index if node.name not in items]:
            self._put(name, None)
        for name, node in items.items():
            self._put(name, node)

    def update(self, item: Json, deleted: bool) -> None:
        """A node that rewrites a thousand addresses in a loop must not make us late for the other Nodes."""
        name = item["metadata"]["name"]
        bulky = not deleted and len((item.get("status") or {}).get("addresses") or ()) > _BULKY
        if name in self._resting:
            self._resting[name] = item if bulky else None
            if bulky:
                return
        elif bulky:
            self._resting[name] = None
            asyncio.get_running_loop().call_later(_BULKY_EVERY, self._wake, name)
        self._put(name, None if deleted else self.slim(item))

    def _wake(self, name: str) -> None:
        if item := self._resting.pop(name):
            self.update(item, deleted=False)

    def _put(self, name: str, node: Node | None) -> None:
        if node is not self.index.get(name):  # Most updates are heartbeats.
            moved = self.index.put(name, node)
            self._on_change([Question(Kind.NODE, name), *(Question(Kind.HOLDERS, address) for address in moved)])
