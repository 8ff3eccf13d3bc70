"""Parses an API server's JSON, so that no one object can break the parser or fill our memory.

Whoever may write an object can store JSON in its managedFields that is nested deeper than Python can parse. And a few
megabytes of tiny values take hundreds in memory. Of such an object we read only the outline.
"""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

MAX_TOKENS = 300_000  # strings, brackets and commas; a Node with 1,024 addresses has under 10,000
_TOKENS_PER_TURN = 10_000  # of the event loop
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{},]', re.DOTALL)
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
    if len(text) - start <= MAX_TOKENS or text[start] not in "{[":
        with suppress(RecursionError):
            return _decode(text, start)
    top_levels, end, tokens = await _scan(text, start, levels)
    why = f"its JSON has more than {MAX_TOKENS:,} parts"
    if tokens <= MAX_TOKENS:
        try:
            return _decode(text, start)
        except RecursionError:
            why = "its JSON is nested too deeply"
    return Outline(json.loads(top_levels), why), end


async def _scan(text: str, start: int, levels: int) -> tuple[str, int, int]:
    """The JSON of a value's top levels, where the value ends, and how many tokens it has."""
    kept: list[str] = []
    depth, keep_from, tokens_kept = 0, start, 0
    for tokens, token in enumerate(_TOKEN.finditer(text, start), 1):
        character = text[token.start()]
        tokens_kept += depth <= levels
        if character in "{[":
            depth += 1
            if depth == levels + 1:
                kept += text[keep_from : token.start()], "null"
        elif character in "}]":
            depth -= 1
            if depth == levels:
                keep_from = token.end()
            elif depth == 0:
                return "".join([*kept, text[keep_from : token.end()]]), token.end(), tokens
        if tokens_kept > MAX_TOKENS:
            raise ValueError("no API object has so many fields")
        if tokens % _TOKENS_PER_TURN == 0:
            await asyncio.sleep(0)
    raise json.JSONDecodeError("it is cut short", "", 0)
