"""What the checks need of a Node, and an index of who has which address."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from csr_approver.cache import deduplicated
from csr_approver.core.addresses import canonical
from csr_approver.core.times import seconds

if TYPE_CHECKING:
    from csr_approver.core.policy import Policy

# A node writes its own Node, so what we keep of one has limits. The first is that of a request's SANs.
MAX_ADDRESSES = 1024
MAX_CHARACTERS = 64 * 1024
FIRST_HOLDERS = 4  # enough to name some beside the requester
MOST_HOLDERS = 256
_INSTANCE_ID = re.compile(r"i-[0-9a-f]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def instance_id(provider_id: str) -> str:
    """The end of a providerID, if it is one that clouds put in host names: `i-HEX` or a UUID. Else empty."""
    end = provider_id.rpartition("/")[2].lower()
    return end if _INSTANCE_ID.fullmatch(end) else ""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    addresses: tuple[str, ...]  # canonical
    labels: Mapping[str, str]
    provider_id: str
    live: bool  # Ready is True or False: its kubelet still reports. Otherwise the Node is silent.
    oversized: bool = False  # Past a limit. It still claims its name and first addresses, and nothing else is known.
    created: float = 0
    ready_changed: float = 0  # For a silent Node, since when it has been silent. 0 if its kubelet never reported.

    @classmethod
    def from_json(cls, node: dict[str, Any]) -> Self:
        metadata, status = node["metadata"], node.get("status") or {}
        addresses = [entry.get("address") or "" for entry in (status.get("addresses") or ())[: MAX_ADDRESSES + 1]]
        labels = metadata.get("labels") or {}
        provider_id = (node.get("spec") or {}).get("providerID") or ""
        characters = sum(map(len, chain(addresses, labels, filter(None, labels.values()), [provider_id])))
        oversized = len(addresses) > MAX_ADDRESSES or characters > MAX_CHARACTERS
        if oversized:
            addresses = [address for address in addresses if len(address) < 255]
            labels, provider_id = {}, ""
        ready = [c for c in status.get("conditions") or () if c.get("type") == "Ready"]
        # A Node that was made in advance has no Ready condition, and later gets one with this reason.
        has_reported = bool(ready) and ready[0].get("reason") != "NodeStatusNeverUpdated"
        return cls(
            name=metadata["name"],
            addresses=tuple(dict.fromkeys(map(canonical, addresses))),
            labels={deduplicated(key): deduplicated(value or "") for key, value in labels.items()},
            provider_id=provider_id,
            live=any(condition.get("status") in ("True", "False") for condition in ready),
            oversized=oversized,
            created=seconds(metadata.get("creationTimestamp")),
            ready_changed=seconds(ready[0].get("lastTransitionTime")) if has_reported else 0,
        )

    @classmethod
    def unreadable(cls, name: str) -> Self:
        """Its name stays protected."""
        return cls(name, (), {}, "", live=True, oversized=True)

    def before(self, time: float) -> Self | None:
        """This Node as it may have been just before `time`: not yet registered, or silent for long."""
        if self.created >= time:
            return None
        if self.ready_changed >= time:
            return replace(self, live=False, ready_changed=0)
        return self

    def released_at(self, policy: "Policy") -> float:
        """When others may have its name and its addresses, unless it reports again. Infinite is never, and 0 is now."""
        if self.live or self.has_label(policy.control_plane_label):
            return math.inf
        if not policy.release_after_seconds or not self.ready_changed:
            return 0
        return self.ready_changed + policy.release_after_seconds

    @property
    def claims(self) -> set[str]:
        """What no other node may have in a serving certificate: this one's name, and its addresses while it lives."""
        return {self.name, *self.addresses} if self.live else {self.name}

    @property
    def silent_claims(self) -> set[str]:
        """The other addresses of a silent Node, which it keeps until `released_at`."""
        return set(self.addresses) - self.claims

    def holds(self, address: str, policy: "Policy", now: float) -> bool:
        return address == self.name or (address in self.addresses and now < self.released_at(policy))

    def has_label(self, key: str) -> bool:
        return bool(key) and key in self.labels


@dataclass(frozen=True, slots=True)
class Holders:
    """The Nodes that hold an address, or an instance ID."""

    names: tuple[str, ...]  # the first few
    count: int
    until: Mapping[str, float] = field(default_factory=dict)  # for each silent worker among those, when it lets go

    @property
    def released_at(self) -> float:
        """When the last of them lets go. Infinite if one never does by itself."""
        if self.count > len(self.names):
            return math.inf
        return max((self.until.get(name, math.inf) for name in self.names), default=0)


class NodeIndex:
    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        # These three have Nodes' names. Nearly all entries have one, and a set is four times as big as a tuple.
        self._claims: dict[str, tuple[str, ...]] = {}  # by address
        self._silent_claims: dict[str, tuple[str, ...]] = {}  # by address
        self._instances: dict[str, tuple[str, ...]] = {}  # by instance ID

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def __len__(self) -> int:
        return len(self._nodes)

    def get(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def holders(self, address: str, policy: "Policy", now: float, most: int = FIRST_HOLDERS) -> Holders:
        silent = self._not_released(self._silent_claims.get(address, ()), policy, now)
        names = self._claims.get(address, ()) + tuple(silent)
        return _holders(names, silent, most)

    def instance_holders(self, instance: str, policy: "Policy", now: float) -> Holders:
        """The Nodes with this instance ID that are neither blocked nor released."""
        not_blocked = [name for name in self._instances.get(instance, ()) if name not in policy.blocked_nodes]
        kept = self._not_released(not_blocked, policy, now)
        return _holders(tuple(kept), kept, FIRST_HOLDERS)

    def put(self, name: str, node: Node | None) -> set[str]:
        """Store a Node, or remove it with None. Returns the addresses whose holders may have changed."""
        old = self._nodes.pop(name, None)
        if node is not None:
            self._nodes[name] = node
        claims_before, silent_before, instance_before = _index_keys(old)
        claims, silent, instance = _index_keys(node)
        _move(self._claims, name, claims_before, claims)
        _move(self._silent_claims, name, silent_before, silent)
        _move(self._instances, name, instance_before, instance)
        # How long a silent Node keeps an address depends on its label and its Ready condition, which may have changed.
        return (claims_before ^ claims) | silent_before | silent

    def _not_released(self, names: Iterable[str], policy: "Policy", now: float) -> dict[str, float]:
        """Each with when it will be."""
        times = {name: self._nodes[name].released_at(policy) for name in names}
        return {name: time for name, time in times.items() if now < time}


def _holders(names: tuple[str, ...], released_at: Mapping[str, float], most: int) -> Holders:
    first = names[:most]
    until = {name: released_at[name] for name in first if released_at.get(name, math.inf) < math.inf}
    return Holders(first, len(names), until)


def _index_keys(node: Node | None) -> tuple[set[str], set[str], set[str]]:
    if node is None:
        return set(), set(), set()
    return node.claims, node.silent_claims, {instance_id(node.provider_id)} - {""}


def _move(index: dict[str, tuple[str, ...]], name: str, before: set[str], after: set[str]) -> None:
    for key in before - after:
        if others := tuple(holder for holder in index.pop(key) if holder != name):
            index[key] = others
    for key in after - before:
        index[key] = (*index.get(key, ()), name)
