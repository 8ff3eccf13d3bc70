"""The pending CSRs of one cluster, in bounded memory however many there are.

Each has a small Entry. Its body stays in a cache while there is room, and is otherwise read again when it is needed.
When even the entries do not fit, the requesters with the most lose some, and a later list brings those back.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from csr_approver.cache import BoundedCache, deduplicated
from csr_approver.core.decision import Verdict
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.kube.client import Client, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.resources import CSRS

MAX_ENTRY_BYTES = 64 * MIB
MAX_BODY_BYTES = 24 * MIB
_ENTRY_BYTES = 1200  # at worst, with what the scheduler keeps for it, and without its name
_BODY_BYTES = 1000  # about, without its name and its x509 request
_MAX_UNISSUED = 10_000


@dataclass(frozen=True, slots=True, eq=False)
class Key:
    """One CSR for as long as it is pending. Another under the same name has another Key."""

    name: str
    uid: str
    signer: str
    requester: str
    created: float
    first_seen: float  # by the event loop's clock
    size: int = 0  # of its body

    @property
    def group(self) -> str:
        return self.requester

    @property
    def rank(self) -> float:
        """A kubelet waits only for its newest request."""
        return self.created


class Reported(NamedTuple):
    verdict: Verdict
    reason: Reason
    changes: int  # of verdict or reason, so far
    event_period: int
    is_logged: bool = True  # False while the line for this hold is left out


@dataclass(slots=True, eq=False)
class Entry:
    key: Key
    version: str
    last_reported: Reported | None = None
    lacks_facts: bool = True  # It is not yet judged, or is held only because a read has failed.
    fails_for_certain: bool = False  # No change in the cluster can get it approved.

    @property
    def verdict(self) -> Verdict | None:
        return self.last_reported.verdict if self.last_reported else None

    @property
    def reason(self) -> Reason:
        return self.last_reported.reason if self.last_reported else Reason.NOT_YET_JUDGED


def body_size(request: Request) -> int:
    return _BODY_BYTES + _text_size(request.name) + (len(request.encoded) if isinstance(request.encoded, str) else 0)


def _entry_size(key: Key) -> int:
    return _ENTRY_BYTES + _text_size(key.name)


def _text_size(text: str) -> int:
    return len(text) if text.isascii() else 4 * len(text)


class Store:
    def __init__(
        self, client: Client, on_change: Callable[[Key], None], on_remove: Callable[[Entry, Request | None], None]
    ) -> None:
        """`on_remove` also gets the CSR, if it left because it was decided."""
        self.admits_new = True
        self.unissued: set[str] = set()  # the UID of each that is approved, and has no certificate
        self.dropped = 0  # how many were pending at the last list or since, but have no entry
        self._client, self._on_change, self._on_remove = client, on_change, on_remove
        self._entries: dict[str, Entry] = {}  # by UID
        self._entry_bytes = 0
        self._bodies: BoundedCache[Key, Request] = BoundedCache(MAX_BODY_BYTES)
        self._not_yet_listed: set[str] = set()  # The informer empties it during a list.

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    @property
    def set_aside(self) -> int:
        """How many pending CSRs are not in memory, in whole or in part."""
        return len(self._entries) - len(self._bodies) + self.dropped

    @property
    def has_room(self) -> bool:
        return self._entry_bytes < MAX_ENTRY_BYTES / 2

    def get(self, key: Key) -> Entry | None:
        entry = self._entries.get(key.uid)
        return entry if entry and entry.key is key else None

    def is_pending(self, uid: str) -> bool:
        return uid in self._entries

    def has_body(self, key: Key) -> bool:
        return key in self._bodies

    async def request(self, key: Key) -> Request | None:
        """None if it is no longer pending. Raises ApiError."""
        if self.get(key) and not self.has_body(key):
            item = await self._client.get(CSRS, key.name)
            with well_formed(CSRS):
                if not item or item["metadata"]["uid"] != key.uid:
                    return None  # It is gone, and the watch will say so. Or its name was too long to ask for.
                request = Request.from_json(item)
            if request.states:
                self.remove(key.uid, request)
            elif self.get(key) and not self.has_body(key):  # The watch may have brought a newer one.
                self._bodies.put(key, request, body_size(request))
        # A copy, so that the cache does not keep the parsed x509 request, which can be several times larger.
        body = self._bodies.get(key)
        return replace(body) if body else None

    def put(self, request: Request) -> None:
        uid = request.uid
        entry = self._entries.get(uid)
        self.unissued.discard(uid)
        if entry and entry.version == request.resource_version:
            return
        if request.states:
            self.remove(uid, request)
            if request.awaits_signer and len(self.unissued) < _MAX_UNISSUED:
                self.unissued.add(uid)
        elif entry or self.admits_new:
            entry = entry or self._add(request)
            entry.version = request.resource_version
            self._bodies.put(entry.key, request, body_size(request))
            self._on_change(entry.key)
            if self._entry_bytes > MAX_ENTRY_BYTES:
                self._drop_some()

    def remove(self, uid: str, decided: Request | None = None) -> None:
        self.unissued.discard(uid)
        if entry := self._entries.pop(uid, None):
            self._entry_bytes -= _entry_size(entry.key)
            self._bodies.pop(entry.key)
            self._on_remove(entry, decided)

    def begin_list(self) -> set[str]:
        self.dropped = 0
        self._not_yet_listed = self._entries.keys() | self.unissued
        return self._not_yet_listed

    def _add(self, request: Request) -> Entry:
        signer, requester = deduplicated(request.signer), deduplicated(request.requester.username)
        key = Key(request.name, request.uid, signer, requester, request.created, loop_time(), body_size(request))
        self._entry_bytes += _entry_size(key)
        return self._entries.setdefault(key.uid, Entry(key, ""))

    def _drop_some(self) -> None:
        """Frees a tenth, from the requesters that have the most.

        A requester loses judged CSRs before those that are not yet judged. Chance decides the rest, so that no CSR is
        left out every time.
        """
        entries = list(self)
        random.shuffle(entries)
        entries.sort(key=lambda entry: entry.last_reported is not None)
        # Order them as if the requesters took turns: everyone's first, then everyone's second, and so on.
        seen = Counter[str]()

        def place_in_line(entry: Entry) -> int:
            seen[entry.key.requester] += 1
            return seen[entry.key.requester]

        entries.sort(key=place_in_line)
        while self._entry_bytes > 0.9 * MAX_ENTRY_BYTES:
            key = entries.pop().key
            self.remove(key.uid)
            if key.uid not in self._not_yet_listed:
                self.dropped += 1
