"""`-l`, which selects Nodes by label. We match them here, since the other Nodes are facts too, and may be in files."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from csr_approver.cli.options import option
from csr_approver.text import shown

_KEY, _VALUE = r"(?P<key>[\w./-]+)", r"[\w.-]*"
_FORMS = (
    rf"(?P<no>!)?\s*{_KEY}",
    rf"{_KEY}\s*(?:(?P<no>!=)|==?)\s*(?P<values>{_VALUE})",
    rf"{_KEY}\s+(?P<no>not)?in\s*\((?P<values>\s*{_VALUE}(?:\s*,\s*{_VALUE})*)\s*\)",
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")


class _Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None  # None for any
    is_negated: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        for form in _FORMS:
            if found := re.fullmatch(form, text.strip(), re.ASCII):
                values = found.groupdict().get("values")
                allowed = None if values is None else frozenset(map(str.strip, values.split(",")))
                return cls(found["key"], allowed, bool(found["no"]))
        raise ValueError(f"{shown(text)} is not KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B)")

    def is_met(self, labels: Mapping[str, str]) -> bool:
        has_label = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return has_label != self.is_negated


class Selector:
    def __init__(self, text: str) -> None:
        """As kubectl's -l takes it. Empty text selects everything. Raises ValueError."""
        self.text = text.strip()
        parts = _COMMA_OUTSIDE_BRACKETS.split(self.text) if self.text else []
        self._requirements = [_Requirement.parse(part) for part in parts]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.is_met(labels) for requirement in self._requirements)

    @property
    def none_found(self) -> str:
        return f"no Node matches -l {shown(self.text)}; `kubectl get nodes --show-labels` lists their labels"


# With no variable: one that was left in a shell would hide Nodes from every later check.
selector_option = option(
    "-l",
    "--selector",
    type=Selector,
    default="",
    envvar=None,
    metavar="LABELS",
    help="Check only the Nodes with these labels, such as pool=a or '!retired'.",
)
