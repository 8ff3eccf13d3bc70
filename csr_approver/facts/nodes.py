"""Facts about Nodes."""

import math
from collections.abc import Iterable
from typing import Any

from csr_approver.core.facts import AllHoldersOf, FreshNodeNamed, HoldersOf, NodeNamed, Question, Unknown
from csr_approver.core.node import FIRST_HOLDERS, MOST_HOLDERS, Node, NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, Request
from csr_approver.facts.source import MAX_AGE_SECONDS, Connection, Fixed, Known, Source, Watched, describe_failed_read
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Unreadable
from csr_approver.kube.resources import NODES, Permission

_NODES_PER_GET = 4  # A list costs about as much for this many Nodes as one get does.


class Nodes(Watched):
    questions = (NodeNamed, HoldersOf, AllHoldersOf)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._index = NodeIndex()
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
        return _answer(self._index, question, policy)

    async def fetch(self, question: Question[Any], request: Request, policy: Policy) -> Known:
        """A join needs only its own Node, and gets it. A burst of joins starts a list, which then serves them all."""
        if request.signer == CLIENT_SIGNER and isinstance(question, NodeNamed) and self._informer.has_listed:
            if loop_time() - self._gets_since > MAX_AGE_SECONDS:
                self._gets, self._gets_since = 0, loop_time()
            self._gets += 1
            if self._gets > 1 + len(self._index) / _NODES_PER_GET:
                self._informer.list()
            known = await _get(self.connection.client, question.subject)
            if not isinstance(known.answer, Unknown):
                return known
        return await super().fetch(question, request, policy)

    def begin_list(self) -> set[str]:
        return {node.name for node in self._index}

    def put(self, name: str, value: Node | Unreadable | None) -> None:
        node = Node.unreadable(name) if isinstance(value, Unreadable) else value
        if node != self._index.get(name):  # Most updates are heartbeats.
            moved = self._index.put(name, node)
            for question in (NodeNamed(name), *map(HoldersOf, moved)):
                self.connection.on_change(question)


class FreshNodes(Source):
    questions = (FreshNodeNamed,)

    async def fetch(self, question: Question[Any], request: Request, policy: Policy) -> Known:
        return await _get(self.connection.client, question.subject)


def fixed_nodes(nodes: NodeIndex | Unknown, policy: Policy) -> Source:
    """For a command that has listed them itself."""
    return Fixed(lambda q: nodes if isinstance(nodes, Unknown) else _answer(nodes, q, policy), Nodes.questions)


def node_index(nodes: Iterable[Node], unreadable: Iterable[Unreadable] = ()) -> NodeIndex:
    index = NodeIndex()
    for node in (*nodes, *(Node.unreadable(one.name) for one in unreadable)):
        index.put(node.name, node)
    return index


def _answer(index: NodeIndex, question: Question[Any], policy: Policy) -> Any:
    if not isinstance(question, HoldersOf):
        return index.get(question.subject)
    most = MOST_HOLDERS if isinstance(question, AllHoldersOf) else FIRST_HOLDERS
    return index.holders(question.subject, most, policy.control_plane_label)


async def _get(client: Client, name: str) -> Known:
    asked = loop_time()
    try:
        item = await client.get(NODES, name)
        with well_formed(NODES):
            return Known(Node.from_json(item) if item else None, asked)
    except ApiError as error:
        return Known(Unknown(describe_failed_read(error)), asked)
