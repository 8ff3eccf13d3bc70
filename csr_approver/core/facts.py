"""The few questions that a judgement asks of the world, and a record of the answers.

The controller answers them live; `explain` answers them live, from files, or from an audit line.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, cast

from csr_approver.core.node import MAX_ADDRESSES, MAX_CHARACTERS, Node


class Kind(StrEnum):
    """These values are part of the audit format."""

    REVIEW = "review"
    NODE = "node"
    FRESH_NODE = "freshNode"
    HOLDERS = "holders"
    DNS = "dns"
    API_SERVER = "apiServer"


class Question(NamedTuple):
    kind: Kind
    subject: str = ""


@dataclass(frozen=True, slots=True)
class Unknown:
    why: str


@dataclass(frozen=True, slots=True)
class Review:
    allowed: bool
    reason: str = ""


Answer = Review | Node | tuple[str, ...] | Unknown | None
Answers = dict[Question, Answer]

_OVERSIZED = Unknown(
    f"it is past the limit of {MAX_ADDRESSES} addresses, or {MAX_CHARACTERS // 1024} KiB with its labels"
)


class Facts:
    """Asks `source` each question once, so one judgement sees one world."""

    def __init__(self, source: Callable[[Question], Answer]) -> None:
        self._source = source
        self.consulted: Answers = {}

    def review(self, subresource: str) -> Review | Unknown:
        """May the requester create this subresource of certificatesigningrequests?"""
        return cast("Review | Unknown", self._ask(Kind.REVIEW, subresource))

    def node(self, name: str) -> Node | Unknown | None:
        return cast("Node | Unknown | None", self._ask(Kind.NODE, name))

    def fresh_node(self, name: str) -> Node | Unknown | None:
        """The Node as the API server has it now, past any cache."""
        return cast("Node | Unknown | None", self._ask(Kind.FRESH_NODE, name))

    def holders(self, address: str) -> tuple[str, ...] | Unknown:
        """Live Nodes that have this address."""
        return cast("tuple[str, ...] | Unknown", self._ask(Kind.HOLDERS, address))

    def resolve(self, name: str) -> tuple[str, ...] | Unknown:
        """The IPs of a name; none if it has no records."""
        return cast("tuple[str, ...] | Unknown", self._ask(Kind.DNS, name))

    def api_server_addresses(self) -> tuple[str, ...] | Unknown:
        return cast("tuple[str, ...] | Unknown", self._ask(Kind.API_SERVER, ""))

    def _ask(self, kind: Kind, subject: str) -> Any:
        question = Question(kind, subject)
        if question not in self.consulted:
            answer = self._source(question)
            self.consulted[question] = _OVERSIZED if isinstance(answer, Node) and answer.oversized else answer
        return self.consulted[question]
