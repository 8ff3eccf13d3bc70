"""A policy for a person to read before using it: each value comes with its reason."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from csr_approver.text import listed


class Entry(NamedTuple):
    """One item of a list."""

    value: str
    note: str
    review: bool = False  # The note says why a person should check this value.


class Setting(NamedTuple):
    key: str  # dotted, such as serving.dnsNames
    value: Any  # as JSON has it, except that a list may hold Entries
    comment: str = ""
    review: bool = False


@dataclass(frozen=True)
class Draft:
    notes: list[str]
    settings: list[Setting]
    warnings: list[str]  # what a person should check, beside the entries that are marked

    def to_json(self) -> dict[str, Any]:
        policy: dict[str, Any] = {}
        for key, value, *_ in self.settings:
            section, _, name = key.rpartition(".")
            if isinstance(value, list):
                value = [item.value if isinstance(item, Entry) else item for item in value]
            (policy.setdefault(section, {}) if section else policy)[name] = value
        return policy

    @property
    def to_review(self) -> list[str]:
        items = [(key, item) for key, value, *_ in self.settings if isinstance(value, list) for item in value]
        marked = [f"{key}: {item.value}: {item.note}" for key, item in items if isinstance(item, Entry) and item.review]
        return self.warnings + marked + [f"{s.key}: {s.comment}" for s in self.settings if s.review]


def needed_by(nodes: Collection[str]) -> str:
    return f"only {listed(nodes)}" if len(nodes) == 1 else f"{len(nodes)} Nodes"


def kept(values: Iterable[str]) -> list[Entry]:
    """What the policy that we started from has."""
    return [Entry(value, "kept") for value in values]
