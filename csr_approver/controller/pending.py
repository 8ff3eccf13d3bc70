"""One signer's CSRs, kept by a watch: what is pending, and the names of what is approved but not yet issued."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from csr_approver.core.decision import Verdict
from csr_approver.core.facts import Answers
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.kube.client import Json
from csr_approver.observe.audit import Judgement

PAGE_SIZE = 500
_BULKY = 1536  # characters of base64: an ECDSA request with some 90 IPs, or one of RSA 4096


@dataclass(slots=True, eq=False)
class Pending:
    """One CSR, for as long as it is pending. Another under the same name is another Pending."""

    request: Request
    is_bulky: bool = field(init=False)
    seen: float = field(default_factory=time.monotonic)
    gone: bool = False  # no longer pending: deleted, or decided as `outcome` shows
    outcome: Request | None = None
    finished: bool = False  # nothing is left to do or to say
    told: tuple[Verdict, Reason] | None = None  # the last verdict that was reported
    changes: int = 0
    reviews: Answers = field(default_factory=dict)  # of the last judgement: enough to hold, never to write
    resolved: Answers = field(default_factory=dict)  # for the next judgement alone
    resolved_at: float = 0
    resolving: bool = False
    on_budget: bool = False  # the next judgement is a retry
    recheck: asyncio.TimerHandle | None = None
    failed_writes: int = 0
    unconfirmed: tuple[tuple[Json, Judgement], ...] = ()  # conditions that we sent, and got no answer about

    def __post_init__(self) -> None:
        self.is_bulky = isinstance(self.request.encoded, str) and len(self.request.encoded) > _BULKY

    @property
    def verdict(self) -> Verdict | None:
        return self.told[0] if self.told else None

    @property
    def reason(self) -> Reason:
        return self.told[1] if self.told else Reason.NOT_YET_JUDGED


def selector(signer: str) -> Json:
    return {"fieldSelector": f"spec.signerName={signer}"}


def is_finished(item: Json) -> bool:
    """Most CSRs in a list are, and this is much cheaper than reading them."""
    return bool((item.get("status") or {}).get("certificate"))


class PendingCsrs:
    def __init__(self, on_change: Callable[[Pending], None]) -> None:
        self.pending: dict[str, Pending] = {}
        self.unissued: set[str] = set()
        self._on_change = on_change

    def slim(self, item: Json) -> Request | None:
        tracked = item["metadata"]["name"] in self.pending  # Who decided it still matters.
        if is_finished(item) and not tracked:
            return None
        request = Request.from_json(item)
        if not request.states:
            return request
        return replace(request, encoded="") if tracked or request.awaits_signer else None

    def replace(self, items: dict[str, Request]) -> None:
        self.unissued.clear()
        for name in self.pending.keys() - items.keys():
            self._see(name, None)
        for name, request in items.items():
            self._see(name, request)

    def update(self, item: Json, deleted: bool) -> None:
        self._see(item["metadata"]["name"], None if deleted else self.slim(item))

    def _see(self, name: str, request: Request | None) -> None:
        entry = self.pending.get(name)
        same = request if entry and request and request.uid == entry.request.uid else None
        if entry and (same is None or same.states):
            del self.pending[name]
            entry.gone, entry.outcome = True, same
            self._on_change(entry)
        if request and request.awaits_signer:
            self.unissued.add(name)
        else:
            self.unissued.discard(name)
        if request is None or request.states:
            return
        if entry is None or entry.gone:
            entry = self.pending[name] = Pending(request)
        elif entry.request.resource_version == request.resource_version:
            return
        else:
            entry.request = request
        self._on_change(entry)
