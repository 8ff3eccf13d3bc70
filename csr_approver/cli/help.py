"""--help: flags in sections, examples, and whole sentences."""

import textwrap
from collections.abc import Mapping
from typing import Any

import click

_FLAG_WIDTH = 28


class Flag(click.Option):
    def __init__(self, *args: Any, section: str = "Flags", **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.section = section


class Command(click.Command):
    def __init__(self, *args: Any, examples: Mapping[str, str], **settings: Any) -> None:
        """`examples` gives the arguments for each purpose."""
        super().__init__(*args, **settings)
        self.examples = examples
        self.short_help = _paragraphs(self)[0]  # Completion shows it too, and click would cut it short.

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for paragraph in _paragraphs(self):
            formatter.write(f"\n{_fill(paragraph, formatter.width)}\n")
        with formatter.section("Examples"):
            for purpose, arguments in self.examples.items():
                formatter.write(f"  # {purpose}\n  {ctx.command_path} {arguments}".rstrip() + "\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        if isinstance(self, click.Group):
            sections["Commands"] = [(name, command.get_short_help_str()) for name, command in self.commands.items()]
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (record := flag.get_help_record(ctx)):
                sections.setdefault(flag.section if isinstance(flag, Flag) else "Other flags", []).append(record)
        for title, rows in sections.items():
            with formatter.section(title):
                _write_rows(rows, formatter)


def _paragraphs(command: click.Command) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in (command.help or "").split("\n\n")]


def _write_rows(rows: list[tuple[str, str]], formatter: click.HelpFormatter) -> None:
    width = min(max(len(term) for term, _ in rows), _FLAG_WIDTH)
    indent = " " * (width + 4)
    for term, text in rows:
        start = f"  {term:<{width}}  " if len(term) <= width else f"  {term}\n{indent}"
        formatter.write(f"{start}{_fill(text, formatter.width, indent).lstrip()}\n")


def _fill(text: str, width: int, indent: str = "") -> str:
    """click's own wrapping would break a flag, or `csr-approver`, at its hyphen."""
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
