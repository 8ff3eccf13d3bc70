"""A policy for a person to read before using it: each value comes with its reason."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from csr_approver.text import listed, printable
from csr_approver.yaml_text import to_yaml

Users = defaultdict[str, set[str]]  # the Nodes that need each pattern or range

_WIDTH = 110


class Entry(NamedTuple):
    """One item of a list."""

    value: str
    note: str
    review: bool = False  # The note says why a person should check this value.


class Draft:
    def __init__(self, policy: dict[str, Any], *notes: str) -> None:
        """It starts as `policy`."""
        self.notes = list(notes)
        self.warnings: list[str] = []  # what a person should check, beside the keys and entries that are marked
        self._policy = policy  # as JSON has it, except that a list may hold Entries
        self._comments: dict[str, str] = {}
        self._marked: list[str] = []
        self._left_out: dict[str, Users] = defaultdict(lambda: Users(set))

    def set(self, key: str, value: Any, comment: str = "", review: bool = False) -> None:
        """`key` is dotted, such as serving.dnsNames. An empty list sets nothing."""
        if value == []:
            return
        section, _, name = key.rpartition(".")
        (self._policy.setdefault(section, {}) if section else self._policy)[name] = value
        self._comments[key] = f"REVIEW: {comment}" if review else comment
        entries = [item for item in value if isinstance(item, Entry)] if isinstance(value, list) else []
        self._marked += [f"{key}: {entry.value}: {entry.note}" for entry in entries if entry.review]
        self._marked += [f"{key}: {comment}"] if review else []

    def remove(self, key: str) -> None:
        """A key of a section, which the policy that we started from has."""
        section, _, name = key.rpartition(".")
        del self._policy[section][name]

    def leave_out(self, why: str, node: str, address: str = "") -> None:
        """Of a Node, or of one of its addresses, that the policy does not allow for."""
        self._left_out[why][f"{address} on " if address else ""].add(node)

    @property
    def to_review(self) -> list[str]:
        return [*self._all_warnings(), *self._marked]

    def to_json(self) -> Any:
        return _plain(self._policy)

    def to_yaml(self, as_values: bool = False) -> str:
        """A policy file, or a values file for the chart."""
        policy = "\n\n".join("\n".join(self._lines(key, value)) for key, value in self._policy.items())
        paragraphs = [*self.notes, *(f"REVIEW: {warning}" for warning in self._all_warnings())]
        head = "\n#\n".join(map(_comment, paragraphs))
        return f"{head}\n\npolicy:\n{textwrap.indent(policy, '  ')}" if as_values else f"{head}\n\n{policy}"

    def _all_warnings(self) -> Iterator[str]:
        for why, users in self._left_out.items():
            what = listed([address + listed(sorted(nodes), 3) for address, nodes in users.items()], 5)
            yield f"Left out: {what}. {why}."
        yield from self.warnings

    def _lines(self, key: str, value: Any, indent: str = "") -> Iterator[str]:
        name = key.rpartition(".")[2]
        if comment := self._comments.get(key):
            yield _comment(comment, indent)
        if isinstance(value, dict) and not indent:
            yield f"{name}:"
            for inner in value:
                yield from self._lines(f"{key}.{inner}", value[inner], "  ")
        elif isinstance(value, list):
            yield f"{indent}{name}:"
            yield from (textwrap.indent(_item(item), f"{indent}  ") for item in value)
        else:
            yield textwrap.indent(to_yaml({name: value}), indent)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [item.value if isinstance(item, Entry) else item for item in value] if isinstance(value, list) else value


def _item(item: Any) -> str:
    if not isinstance(item, Entry):
        return to_yaml([item])
    return f"{to_yaml([item.value])}  # {'REVIEW: ' if item.review else ''}{printable(item.note)}"


def _comment(text: str, indent: str = "") -> str:
    """A line end in a Node's address must not end the comment."""
    start = f"{indent}# "
    return textwrap.fill(printable(text), _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def needed_by(nodes: Collection[str]) -> str:
    return f"only {listed(nodes)}" if len(nodes) == 1 else f"{len(nodes)} Nodes"


def entry_for(value: str, nodes: Collection[str], total: int) -> Entry:
    """What one Node alone needs is an outlier, unless the cluster is too small to have a rule."""
    return Entry(value, needed_by(nodes), review=len(nodes) == 1 and total > 2)


def kept(values: Iterable[str]) -> list[Entry]:
    """What the policy that we started from has."""
    return [Entry(value, "kept") for value in values]
