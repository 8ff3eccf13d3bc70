"""Makes other people's text safe and short enough for a log, an Event or a terminal."""

from collections.abc import Collection
from datetime import UTC, datetime
from itertools import islice


def printable(text: str, limit: int | None = None) -> str:
    """Spell out line ends, escape codes and direction marks, and cut the result to `limit` characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def shown(value: str) -> str:
    """One value within a message. The longest honest one, a node's user name, has 265 characters."""
    return printable(value[:300], 280) or '""'


def listed(values: Collection[str], most: int = 8) -> str:
    text = ", ".join(shown(value) for value in islice(values, most)) or "none"
    return text if len(values) <= most else f"{text} and {len(values) - most} more"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def timestamp(seconds: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")
