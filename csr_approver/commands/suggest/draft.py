"""A policy for a person to read before using it: each value comes with its reason."""

import textwrap
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from csr_approver.text import listed, printable
from csr_approver.yaml_text import to_yaml

_WIDTH = 110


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

    def lines(self, indent: str) -> Iterator[str]:
        key = self.key.rpartition(".")[2]
        if self.comment:
            yield _comment(f"REVIEW: {self.comment}" if self.review else self.comment, indent)
        if not isinstance(self.value, list):
            yield textwrap.indent(to_yaml({key: self.value}), indent)
            return
        yield f"{indent}{key}:"
        for item in self.value:
            if isinstance(item, Entry):
                note = printable(f"REVIEW: {item.note}" if item.review else item.note)
                yield f"{indent}  {to_yaml([item.value])}  # {note}"
            else:
                yield textwrap.indent(to_yaml([item]), f"{indent}  ")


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

    def to_yaml(self, as_values: bool = False) -> str:
        """A policy file, or a values file for the chart."""
        sections: dict[str, list[Setting]] = {}
        for setting in self.settings:
            sections.setdefault(setting.key.partition(".")[0], []).append(setting)
        blocks = []
        for section, settings in sections.items():
            if settings[0].key == section:
                blocks.append("\n".join(settings[0].lines("")))
            else:
                blocks.append("\n".join([f"{section}:", *(line for one in settings for line in one.lines("  "))]))
        policy = "\n\n".join(blocks)
        paragraphs = [*self.notes, *(f"REVIEW: {warning}" for warning in self.warnings)]
        head = "\n#\n".join(map(_comment, paragraphs))
        return f"{head}\n\npolicy:\n{textwrap.indent(policy, '  ')}" if as_values else f"{head}\n\n{policy}"

    @property
    def to_review(self) -> list[str]:
        items = [(key, item) for key, value, *_ in self.settings if isinstance(value, list) for item in value]
        marked = [f"{key}: {item.value}: {item.note}" for key, item in items if isinstance(item, Entry) and item.review]
        return self.warnings + marked + [f"{s.key}: {s.comment}" for s in self.settings if s.review]


def _comment(text: str, indent: str = "") -> str:
    """A line end in a Node's address must not end the comment."""
    start = f"{indent}# "
    return textwrap.fill(printable(text), _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def needed_by(nodes: Collection[str]) -> str:
    return f"only {listed(nodes)}" if len(nodes) == 1 else f"{len(nodes)} Nodes"


def kept(values: Iterable[str]) -> list[Entry]:
    """What the policy that we started from has."""
    return [Entry(value, "kept") for value in values]
