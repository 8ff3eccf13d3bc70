"""What advice is made of, how it is printed, and how the advice for many nodes becomes one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import Any

import yaml

from csr_approver.core.request import Request
from csr_approver.yaml_text import Dumper

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,252}")
_MOST_COMMANDS = 8
COMPROMISED = "treat it as compromised, and follow docs/guides/compromised-node.md"


@dataclass(frozen=True)
class Fix:
    """One way out. Its text says when it applies and whom else it admits, and names no node, address or CSR."""

    text: str
    # Merged into the policy as Helm merges values: a mapping adds keys, and a list replaces the old one.
    policy: Mapping[str, Any] = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    needs_csr: bool = False  # Its commands act on the CSR, so it must have been filed.
    loosens_if: str = ""  # Set by `loosening`: the condition that the text starts with.
    place: tuple[str, ...] = ()  # The keys that the policy stands under in the chart's values; none in a policy file.

    def __post_init__(self) -> None:
        assert self.loosens_if or not self.policy, "a Fix with policy lines is made by `loosening`"

    def __str__(self) -> str:
        lines = list(self.commands[:_MOST_COMMANDS])
        if len(self.commands) > _MOST_COMMANDS:
            lines.append(f"# and {len(self.commands) - _MOST_COMMANDS} more")
        if self.policy:
            lines += self._policy_lines()
        return "\n".join([self.text, *(indent(line, "    ") for line in lines)])

    def _policy_lines(self) -> list[str]:
        document = dict(self.policy)
        for key in reversed(self.place):
            document = {key: document}
        first, *rest = yaml.dump(document, Dumper=_PolicyDumper, width=100).splitlines()
        if self.place:  # Of two `policy:` keys in one file, Helm would silently drop the first.
            first += "  # Merge this into the chart's values."
        return [first, *rest]


def loosening(
    condition: str, action: str, policy: Mapping[str, Any] | None = None, commands: tuple[str, ...] = ()
) -> Fix:
    """A way out after which the checks let more through. `advise` withholds it while any fact is unknown."""
    return Fix(f"{condition}, {action}", policy or {}, commands, loosens_if=condition)


@dataclass(frozen=True)
class Advice:
    """The ways out of one decision. The operator picks the one whose condition is true."""

    fixes: tuple[Fix, ...]

    @property
    def cause(self) -> tuple[str, ...]:
        """Equal for requests that need the same thing done, so that they can be grouped by it."""
        return tuple(fix.text for fix in self.fixes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.fixes))

    def to_json(self) -> list[dict[str, Any]]:
        return [{"text": fix.text, "policy": fix.policy, "commands": list(fix.commands)} for fix in self.fixes]


def combine(group: Sequence[Advice]) -> Advice:
    """One piece of advice for requests that have the same cause and the same policy."""
    fixes = []
    for same in zip(*(advice.fixes for advice in group), strict=True):
        commands = dict.fromkeys(command for fix in same for command in fix.commands)
        fixes.append(replace(same[0], policy=_combined("", [fix.policy for fix in same]), commands=tuple(commands)))
    return Advice(tuple(fixes))


def _combined(key: str, values: list[Any]) -> Any:
    """One value for this policy key that serves each request: the union of lists, or the largest number."""
    if isinstance(values[0], Mapping):
        by_key: dict[str, list[Any]] = {}
        for mapping in values:
            for inner, value in mapping.items():
                by_key.setdefault(inner, []).append(value)
        return {inner: _combined(inner, found) for inner, found in by_key.items()}
    if not isinstance(values[0], list):
        return max(values)
    union = list(dict.fromkeys(item for items in values for item in items))
    if key != "apiServerAddresses":
        return union
    # Each worker's advice takes its own addresses out of this list, so what counts is what all of them keep.
    kept = set(union).intersection(*values)
    return [item for item in union if item in kept]


def pasteable_name(request: Request) -> str:
    """The requester chose the CSR's name, so one that a shell or a flag parser would interpret is not pasted in."""
    return request.name if _PLAIN_NAME.fullmatch(request.name) else "<NAME>"


def by_hand(verb: str, request: Request, text: str, *then: str) -> Fix:
    """To approve or deny it, and `then` to run further commands."""
    return Fix(text, commands=(f"csr-approver {verb} {pasteable_name(request)} --reason TEXT", *then), needs_csr=True)


class _PolicyDumper(Dumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_PolicyDumper.add_representer(list, _PolicyDumper.represent_list)
