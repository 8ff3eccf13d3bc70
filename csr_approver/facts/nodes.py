"""Facts about Nodes."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from csr_approver.core.facts import (
    AllHoldersOf,
    FreshNodeNamed,
    HoldersOf,
    HoldersOfInstance,
    NodeNamed,
    Question,
    Unknown,
)
from csr_approver.core.node import MOST_HOLDERS, Node, NodeIndex, instance_id
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.facts.source import Connection, Fixed, Known, NotReadyError, Source, Watched, describe_failed_read
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Unreadable
from csr_approver.kube.resources import NODES, Permission

_NODES_PER_GET = 4  # A list costs about as much for this many Nodes as one get does.
_BURST_SECONDS, _SMALLEST_BURST = 10, 10  # Fewer joins than that, in that time, start no list.


class Nodes(Watched):
    questions = (NodeNamed, HoldersOf, AllHoldersOf, HoldersOfInstance)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.index = NodeIndex()
        observer = self.announcing(connection.observer)
        self._informer = Informer[Node](connection.client, NODES, Node.from_json, self, observer=observer)
        self._gets, self._gets_since = 0, -math.inf

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        return [Permission(verb, NODES) for verb in ("get", "list", "watch") if policy.watches_nodes]

    def watches(self, policy: Policy) -> Iterable[Informer[Node]]:
        return [self._informer] if policy.watches_nodes else []

    def informer(self, policy: Policy) -> Informer[Node]:
        return self._informer

    def answer(self, question: Question[Any], policy: Policy) -> Any:
        return answer_from(self.index, question, policy, self.connection.client.clock.now())

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        if request.signer == CLIENT_SIGNER and self._informer.error:
            return None  # A get may still work.
        return super().cached(question, request, policy)

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        """A client request asks only about its own Node, and gets it."""
        if request.signer == CLIENT_SIGNER:
            if self._is_burst() and not self._informer.error:
                self.list_after(since, policy)  # It will serve the rest of the burst.
            known = await _get(self.connection.client, question.subject)
            if not isinstance(known.answer, Unknown) or self._informer.error:
                return known
        return await super().fetch(question, request, policy, since)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        if request.signer == CLIENT_SIGNER and not self._informer.synced:
            return None
        return super().topics(question, answer, request)

    def _is_burst(self) -> bool:
        """Counts one get. True once the recent gets have cost as much as a list, and then it counts anew."""
        if loop_time() - self._gets_since > _BURST_SECONDS:
            self._gets, self._gets_since = 0, loop_time()
        self._gets += 1
        if self._gets <= max(_SMALLEST_BURST, len(self.index) / _NODES_PER_GET):
            return False
        self._gets = 0
        return True

    def begin_list(self) -> set[str]:
        return {node.name for node in self.index}

    def put(self, name: str, value: Node | Unreadable | None) -> None:
        node = Node.unreadable(name) if isinstance(value, Unreadable) else value
        old = self.index.get(name)
        if node == old:  # Most updates are heartbeats.
            return
        moved = self.index.put(name, node)
        instances = {instance_id(one.provider_id) for one in (old, node) if one}
        for question in (NodeNamed(name), *map(HoldersOf, moved), *map(HoldersOfInstance, instances)):
            self.connection.on_change(question)


class FreshNodes(Source):
    questions = (FreshNodeNamed,)
    is_costly = False

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        return await _get(self.connection.client, question.subject)


def fixed_nodes(nodes: NodeIndex | Unknown, policy: Policy, now: Callable[[], float] = time.time) -> Source:
    """For a command that has listed them itself."""
    if isinstance(nodes, Unknown):
        return Fixed(lambda _: nodes, Nodes.questions)
    return Fixed(lambda question: answer_from(nodes, question, policy, now()), Nodes.questions)


def node_index(nodes: Iterable[Node], unreadable: Iterable[Unreadable] = ()) -> NodeIndex:
    index = NodeIndex()
    for node in (*nodes, *(Node.unreadable(one.name) for one in unreadable)):
        index.put(node.name, node)
    return index


def answer_from(index: NodeIndex, question: Question[Any], policy: Policy, now: float) -> Any:
    if isinstance(question, AllHoldersOf):
        return index.holders(question.subject, policy, now, MOST_HOLDERS)
    if isinstance(question, HoldersOf):
        return index.holders(question.subject, policy, now)
    if isinstance(question, HoldersOfInstance):
        return index.instance_holders(question.subject, policy, now)
    return index.get(question.subject)


async def _get(client: Client, name: str) -> Known:
    if pause := client.throttled_for(NODES):  # Waiting in a worker would hold up the requests that need no Node.
        raise NotReadyError(asyncio.create_task(asyncio.sleep(pause)))
    asked = loop_time()
    try:
        item = await client.get(NODES, name)
        with well_formed(NODES):
            return Known(Node.from_json(item) if item else None, asked)
    except ApiError as error:
        return Known(Unknown(describe_failed_read(error)), asked)
