"""Parses an API server's JSON, so that no one object can break the parser or fill our memory.

Whoever may write an object can store JSON in its managedFields that is nested deeper than Python can parse. And a few
megabytes of tiny values take hundreds in memory. Of such an object we read only the outline.
"""

import asyncio
import json
import re
from typing import Any

MAX_VALUES = 200_000  # A Node with 1,024 addresses has under 5,000.
_SMALL = 512 * 1024  # characters, which take little memory whatever they hold
_BRACKETS_PER_TURN = 10_000  # of the event loop
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_NEXT_BRACKET = re.compile(rf'(?:[^][{{}}"]++|{_STRING.pattern})*+([][{{}}])')
_decode = json.JSONDecoder().raw_decode


class Outline(dict[str, Any]):
    """The top levels of an object that cannot be read whole. Each list or object below them is null."""

    def __init__(self, fields: dict[str, Any], why: str) -> None:
        super().__init__(fields)
        self.why = why


async def parse(text: str, start: int = 0, levels: int = 2) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Two `levels` keep metadata.name.

    Raises JSONDecodeError if it is not JSON or not all there yet, and ValueError or TypeError if it is no API object.
    """
    is_large = len(text) - start > _SMALL and text[start] in "{["
    scanned = await _scan(text, start, levels) if is_large else None
    why = f"its JSON has more than {MAX_VALUES:,} values"
    if scanned is None or _has_few_values(text, start, scanned[1]):
        try:
            return _decode(text, start)
        except json.JSONDecodeError:
            raise
        except RecursionError:
            why = "its JSON is nested too deeply"
        except ValueError:
            why = "its JSON has a number that is too long"
    top_levels, end = scanned or await _scan(text, start, levels)
    if not _has_few_values(outside_strings := _STRING.sub("", top_levels), 0, len(outside_strings)):
        raise ValueError("no API object has so many fields")
    return Outline(json.loads(top_levels), why), end


def _has_few_values(text: str, start: int, end: int) -> bool:
    """Counts too many, if strings have these characters."""
    return end - start <= _SMALL or sum(text.count(mark, start, end) for mark in "{[,") <= MAX_VALUES


async def _scan(text: str, start: int, levels: int) -> tuple[str, int]:
    """The JSON of a value's top levels, and where the value ends."""
    kept: list[str] = []
    depth, brackets, keep_from, position = 0, 0, start, start
    while found := _NEXT_BRACKET.match(text, position):
        position, brackets = found.end(), brackets + 1
        if found[1] in "{[":
            depth += 1
            if depth == levels + 1:
                kept += text[keep_from : position - 1], "null"
        else:
            depth -= 1
            if depth == levels:
                keep_from = position
            elif depth == 0:
                return "".join([*kept, text[keep_from:position]]), position
        if brackets % _BRACKETS_PER_TURN == 0:
            await asyncio.sleep(0)
    raise json.JSONDecodeError("it is cut short", "", 0)
