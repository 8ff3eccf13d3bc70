"""A Draft as commented YAML."""

import textwrap
from collections.abc import Iterator

from csr_approver.commands.suggest.draft import Draft, Entry, Setting
from csr_approver.text import printable
from csr_approver.yaml_text import to_yaml

_WIDTH = 110


def as_yaml(draft: Draft) -> str:
    paragraphs = [*draft.notes, *(f"REVIEW: {warning}" for warning in draft.warnings)]
    lines = ["\n#\n".join(map(_comment, paragraphs))]
    sections: dict[str, list[Setting]] = {}
    for setting in draft.settings:
        sections.setdefault(setting.key.partition(".")[0], []).append(setting)
    for section, settings in sections.items():
        lines.append("")
        if settings[0].key == section:
            lines += _setting(settings[0], "")
        else:
            lines += [f"{section}:", *(line for setting in settings for line in _setting(setting, "  "))]
    return "\n".join(lines)


def _setting(setting: Setting, indent: str) -> Iterator[str]:
    key, value = setting.key.rpartition(".")[2], setting.value
    if setting.comment:
        yield _comment(f"REVIEW: {setting.comment}" if setting.review else setting.comment, indent)
    if not isinstance(value, list):
        yield textwrap.indent(to_yaml({key: value}), indent)
        return
    yield f"{indent}{key}:"
    for item in value:
        if isinstance(item, Entry):
            note = printable(f"REVIEW: {item.note}" if item.review else item.note)
            yield f"{indent}  {to_yaml([item.value])}  # {note}"
        else:
            yield textwrap.indent(to_yaml([item]), f"{indent}  ")


def _comment(text: str, indent: str = "") -> str:
    """A line end in a Node's address must not end the comment."""
    start = f"{indent}# "
    return textwrap.fill(printable(text), _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)
