"""The record of who has asked for which node's name, and who got it. The CSRs themselves are that record.

A join is a client request for a name other than the requester's own. Between its approval and the registration of
its Node, nothing else in the cluster shows that the name is taken.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from csr_approver.cache import deduplicated
from csr_approver.core import pkcs10
from csr_approver.core.addresses import is_node_name
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, SERVING_SIGNER, Request
from csr_approver.text import printable

K = TypeVar("K")

# After its approval, a join has its name to itself for this long. A kubelet registers within seconds.
REGISTER_WITHIN_SECONDS = 2 * 60
# A waiting kubelet asks again every 15 minutes, so it has a request younger than this.
MAX_JOIN_AGE_SECONDS = 20 * 60
_MOST_RIVALS = 4  # approved ones, in one answer
_LONGEST_CSR_NAME = 80  # A longer one is cut, to save memory. A kubelet's has at most 52 characters.
# The next key may be approved the moment that a join's time is up. Timestamps are in whole seconds, and clocks differ,
# so a Node from just before that moment may be the next key's.
_CLOCK_MARGIN_SECONDS = 2


class Join(NamedTuple):
    """Joins sort from the oldest to the newest."""

    created: float
    version: int  # its first resourceVersion that we saw, which orders the CSRs of one second
    uid: str
    csr: str  # its name
    node: str
    requester: str
    key: str  # a hash of the subject and the public key
    approved: float | None = None  # when it was approved, or when we sent our approval
    is_pending: bool = True  # until we see an approval on the CSR itself

    @classmethod
    def of(cls, request: Request) -> "Join | None":
        """As if it were pending. None if the request is no join."""
        if request.signer != CLIENT_SIGNER or not isinstance(request.encoded, str):
            return None
        requester = request.requester.username
        if not (found := pkcs10.peek(request.encoded)):
            return None
        common_name, key = found
        node = common_name.removeprefix(NODE_PREFIX)
        if common_name in (requester, node) or not is_node_name(node):  # a renewal, or no node's name
            return None
        version = int(request.resource_version) if request.resource_version.isdecimal() else 0
        csr = printable(request.name, _LONGEST_CSR_NAME)
        return cls(request.created, version, _uid(request), csr, node, deduplicated(requester), key)


class Rival(NamedTuple):
    """Another join for the same name."""

    csr: str
    requester: str
    approved: float | None  # None for a newer join of the same requester, which counts whatever its state


def _uid(request: Request) -> str:
    return request.uid or request.name  # A file may leave the UID out.


class JoinIndex:
    def __init__(self) -> None:
        self._joins: dict[str, Join] = {}  # by UID
        self._approved: dict[str, list[Join]] = {}  # by node; sorted
        self._asked: dict[tuple[str, str], list[Join]] = {}  # by node and requester, approved or not; sorted
        self._renewals: set[str] = set()  # the UIDs of approved client requests that are no joins, each read only once
        # Signs that a Node had registered, which outlast the Node.
        self._served: dict[str, tuple[str, float]] = {}  # by UID of an approved serving request: its node and time
        self._used: set[str] = set()  # the UID of each join whose Node we have seen
        self._left_behind: set[str] = set()  # the UID of each pending join whose requester got a newer one approved

    def __len__(self) -> int:
        return len(self._joins) + len(self._served) + len(self._renewals)

    def uids(self) -> set[str]:
        return self._joins.keys() | self._served.keys() | self._renewals

    def get(self, uid: str) -> Join | None:
        return self._joins.get(uid)

    def put(self, request: Request, now: float) -> Join | None:
        """Takes any CSR, in any state. Returns the join if it was added, approved or removed."""
        uid = _uid(request)
        # Of a CSR that is too large to parse, we see the certificate but not the conditions.
        states = ["Approved"] if request.issued else request.states
        if states not in ([], ["Approved"]):
            return self.remove(uid)
        if request.signer == SERVING_SIGNER and states and request.requesting_node:
            self._served[uid] = request.requesting_node, request.decided_at
        if request.signer != CLIENT_SIGNER or uid in self._renewals:
            return None
        known = self._joins.get(uid)
        if known and (not known.is_pending or not states):  # Nothing has changed.
            return None
        if not states and request.requester.is_node:  # Nearly all are renewals. A rare join counts once it is approved.
            return None
        join = known or Join.of(request)
        if join is None:
            if states:
                self._renewals.add(uid)
            return None
        if states:  # An approver's clock may be ahead.
            join = join._replace(approved=min(request.decided_at, now), is_pending=False)
        self._add(join)
        return join

    def approving(self, request: Request, now: float) -> None:
        """Call before the approval is sent, so that no other key gets the name while the patch is under way."""
        if request.signer != CLIENT_SIGNER:
            return
        if request.requesting_node == request.node_name:
            self._renewals.add(_uid(request))
        elif join := self._joins.get(_uid(request)) or Join.of(request):
            self._add(join._replace(approved=now))

    def remove(self, uid: str) -> Join | None:
        self._served.pop(uid, None)
        self._renewals.discard(uid)
        self._used.discard(uid)
        self._left_behind.discard(uid)
        if join := self._joins.pop(uid, None):
            _take_out(self._asked, (join.node, join.requester), join)
            if join.approved is not None:
                _take_out(self._approved, join.node, join)
        return join

    def rivals(self, request: Request) -> tuple[Rival, ...]:
        """The last few approved joins of other keys for its name, and its requester's newest if that is another."""
        if not (own := self._joins.get(_uid(request)) or Join.of(request)):
            return ()
        approved = [join for join in self._approved.get(own.node, ()) if join.key != own.key]
        approved.sort(key=lambda join: join.approved or 0)
        rivals = [Rival(join.csr, join.requester, join.approved) for join in approved[-_MOST_RIVALS:]]
        newest = self._asked.get((own.node, own.requester), [own])[-1]
        if newest > own:
            rivals.append(Rival(newest.csr, newest.requester, None))
        return tuple(rivals)

    def left_behind(self) -> set[str]:
        """The UIDs of the pending joins whose requester has had a newer one approved. Nobody waits for those."""
        for joins in self._asked.values():
            is_past_an_approval = False
            for join in reversed(joins):
                if not join.is_pending:
                    is_past_an_approval = True
                elif is_past_an_approval:
                    self._left_behind.add(join.uid)  # A pending CSR outlasts the approved one by a day.
        return self._left_behind

    def waiting(self, policy: Policy, now: float) -> Iterator[Join]:
        """The pending joins that a kubelet may be waiting for, or has since repeated."""
        left_behind = self.left_behind()
        for join in self._joins.values():
            is_wanted = join.is_pending and join.uid not in left_behind and join.node not in policy.blocked_nodes
            if is_wanted and now - join.created < MAX_JOIN_AGE_SECONDS:
                yield join

    def unused(self, nodes: NodeIndex, policy: Policy, now: float) -> list[Join]:
        """The approved joins for a new name whose Node did not register in time. Somebody has that identity."""
        served_at = defaultdict(list)
        for name, time in self._served.values():
            served_at[name].append(time)
        found = []
        for join in self._joins.values():
            if join.is_pending or join.approved is None:
                continue
            if join.uid in self._used or join.node in policy.blocked_nodes:
                continue
            deadline, node = join.approved + REGISTER_WITHIN_SECONDS, nodes.get(join.node)
            in_time = deadline - _CLOCK_MARGIN_SECONDS
            # A serving certificate shows that its Node was there, even if that has been deleted since.
            was_served = any(join.approved <= time <= in_time for time in served_at[join.node])
            if node and node.created <= in_time:
                self._used.add(join.uid)
            elif now > deadline and not was_served:
                found.append(join)
        return sorted(found)

    def forget_oldest(self, count: int, now: float) -> None:
        """To save memory. Only what no longer keeps a name from anyone is forgotten."""
        self._renewals.clear()
        finished = [(time, uid) for uid, (_, time) in self._served.items()]
        for join in self._joins.values():
            if join.approved is not None and now - join.approved > REGISTER_WITHIN_SECONDS:
                finished.append((join.approved, join.uid))
        for _, uid in sorted(finished)[:count]:
            self.remove(uid)

    def _add(self, join: Join) -> None:
        self.remove(join.uid)
        self._joins[join.uid] = join
        insort(self._asked.setdefault((join.node, join.requester), []), join)
        if join.approved is not None:
            insort(self._approved.setdefault(join.node, []), join)


def _take_out(index: dict[K, list[Join]], key: K, join: Join) -> None:
    joins = index[key]
    del joins[bisect_left(joins, join)]
    if not joins:
        del index[key]
