"""All that commands print: aligned as kubectl's is, coloured on a terminal only, and without others' escape codes."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

import click

from csr_approver.text import printable

_COLOURS = {
    "approve": "green",
    "pass": "green",
    "hold": "yellow",
    "unknown": "yellow",
    "deny": "red",
    "fail": "red",
}


class Format(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"

    @property
    def is_data(self) -> bool:
        return self in (Format.JSON, Format.YAML)


def _styled(text: str, bold: bool = False) -> str:
    """click drops the codes where the output is no terminal."""
    colour = _COLOURS.get(text.strip())
    return (
        text if os.environ.get("NO_COLOR") or not (colour or bold) else click.style(text, fg=colour, bold=bold or None)
    )


def line(text: str = "") -> None:
    click.echo(printable(text))


def problem(message: str, prefix: str = "") -> None:
    first, *others = message.split("\n")
    line(f"{prefix}Problem: {first}")
    for other in others:
        line(f"{prefix}  {other}")


def note(message: str, prefix: str = "") -> None:
    line(f"{prefix}Note: {message}")


def heading(text: str) -> None:
    click.echo(f"\n{_styled(printable(text), bold=True)}")


def table(rows: Sequence[Sequence[str]], indent: int = 0, gap: int = 3) -> None:
    """Lines are never wrapped or cut, so that they can be searched and copied."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 64) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        click.echo(" " * indent + (" " * gap).join(map(_styled, [*padded, row[-1]])).rstrip())


def columns(header: Sequence[str], rows: Iterable[Sequence[str]], shown_if: Mapping[str, bool]) -> None:
    """A table with a header. `shown_if` has the columns that are not always there."""
    kept = [index for index, title in enumerate(header) if shown_if.get(title, True)]
    table([[row[index] for index in kept] for row in (header, *rows)])


def data(value: object, output_format: Format) -> None:
    """As JSON, or that same JSON as YAML."""
    text = json.dumps(value, indent=2)
    if output_format is Format.YAML:
        from csr_approver.yaml_text import to_yaml  # Help and completion do not need it.

        text = to_yaml(json.loads(text))
    click.echo(text)


def warning(message: str) -> None:
    _to_stderr(f"warning: {message}")


def error(message: str, prefix: str = "") -> None:
    _to_stderr(f"{prefix}error: {message}")


def _to_stderr(text: str) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
