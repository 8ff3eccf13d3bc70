"""Parses an API server's JSON, so that no one object can break the parser, fill our memory, or take much time.

Whoever may write an object can store JSON in its managedFields that is nested deeper than Python can parse. And a few
megabytes of tiny values take hundreds in memory. Of such an object we read only the outline.

A small value goes straight to `json`. A large one first passes a `Scanner`, which finds out whether that is safe.
"""

import json
import re
from array import array
from itertools import accumulate
from typing import Any

MAX_VALUES = 200_000  # A Node with 1,024 addresses has under 5,000.
MAX_DEPTH = 8192  # Up to Python 3.13, `json` may give up sooner.
SMALL = 64 * 1024  # characters, which take little memory and time whatever they hold
_BLOCK = 16 * 1024  # characters that are scanned at a time
_BRACKET = re.compile(rb"[][{}]")
_BRACKETS_TO_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_TOO_DEEP = "its JSON is nested too deeply"
_decode = json.JSONDecoder().raw_decode


class Outline(dict[str, Any]):
    """The top levels of an object that cannot be read whole. Each list or object below them is null."""

    def __init__(self, fields: dict[str, Any], why: str) -> None:
        super().__init__(fields)
        self.why = why


def parse_small(text: str, start: int = 0) -> tuple[Any, int] | None:
    """The value at `start`, and where it ends. None if it is not all there, or needs a Scanner."""
    try:
        value, end = _decode(text, start)
    except (RecursionError, ValueError):
        return None
    if end - start > 2 * MAX_DEPTH and text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH:
        return None  # It may be too deep.
    return value, end


class Scanner:
    """Collects one object or list as its text arrives. It looks at each character once, and only follows brackets."""

    def __init__(self, levels: int = 2) -> None:
        """An Outline gets that many `levels`. Two keep metadata.name."""
        self.size = 0  # in characters, so far
        self._levels = levels
        self._whole: list[str] = []
        self._top_levels: list[str] = []
        self._depth = 0
        self._is_too_deep = False
        self._values = 0
        self._top_level_values = 0
        self._strings = _StringHider()

    def feed(self, text: str) -> int | None:
        """Takes the next part. If the value ends in it, returns where. Raises ValueError."""
        if not self.size and not text.startswith(("{", "[")):
            raise ValueError("it is cut short, or is no object")
        for start in range(0, len(text), _BLOCK):
            block = text[start : start + _BLOCK]
            end = self._scan(block)
            self._whole.append(block[:end])
            self.size += len(self._whole[-1])
            if end is not None:
                return start + end
        return None

    def value(self) -> Any:
        """Once it has ended: the value, or its Outline. Raises ValueError or TypeError if it is no API object."""
        if self._values > MAX_VALUES:
            return self._outline(f"its JSON has more than {MAX_VALUES:,} values")
        if self._is_too_deep:
            return self._outline(_TOO_DEEP)
        try:
            return json.loads("".join(self._whole))
        except json.JSONDecodeError:
            raise
        except RecursionError:
            return self._outline(_TOO_DEEP)
        except ValueError:
            return self._outline("its JSON has a number that is too long")

    def _outline(self, why: str) -> Outline:
        if self._top_level_values > MAX_VALUES:
            raise ValueError("no API object has so many fields")
        return Outline(json.loads("".join(self._top_levels)), why)

    def _scan(self, block: str) -> int | None:
        visible = self._strings.hide(block)
        structure = visible.translate(None, _NOT_STRUCTURE)
        steps = array("b", structure.translate(_BRACKETS_TO_STEPS, b","))
        depths = list(accumulate(steps, initial=self._depth))  # after each bracket
        if 0 in depths[1:]:  # The rest of the block belongs to the next value.
            del depths[depths.index(0, 1) + 1 :]
        self._is_too_deep |= max(depths) > MAX_DEPTH
        if min(depths) > self._levels:
            # The whole block lies below the outline. This is the quick way past millions of brackets.
            self._depth = depths[-1]
            self._values += _count_values(structure)
            return None
        if not structure:  # And this is the quick way past a long text.
            self._top_levels.append(block)
            return None
        end = self._follow_brackets(block, visible)
        self._values += _count_values(visible[:end])
        return end

    def _follow_brackets(self, block: str, visible: bytes) -> int | None:
        """Adds what belongs to the outline. If the value ends in this block, returns where."""

        def keep(start: int, end: int) -> None:
            self._top_levels.append(block[start:end])
            self._top_level_values += _count_values(visible[start:end])

        keep_from = 0
        for bracket in _BRACKET.finditer(visible):
            if bracket[0] in b"{[":
                self._depth += 1
                if self._depth == self._levels + 1:
                    keep(keep_from, bracket.start())
                    self._top_levels.append("null")
            else:
                self._depth -= 1
                if self._depth == self._levels:
                    keep_from = bracket.end()
                elif self._depth == 0:
                    keep(keep_from, bracket.end())
                    return bracket.end()
        if self._depth <= self._levels:
            keep(keep_from, len(block))
        return None


class _StringHider:
    """Blanks out JSON's strings, so that the brackets and commas in them do not count. A string may span blocks."""

    def __init__(self) -> None:
        self._is_in_string = False
        self._is_escaped = False  # whether the last block ended with the backslash of an escape

    def hide(self, block: str) -> bytes:
        """One byte for each character, so positions stay the same."""
        data = block.encode("ascii", "replace")
        if self._is_escaped:
            data = b" " + data[1:]
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        self._is_escaped = data.endswith(b"\\")
        parts = data.split(b'"')  # They lie inside and outside strings in turn.
        inside = slice(0 if self._is_in_string else 1, None, 2)
        parts[inside] = [b" " * len(part) for part in parts[inside]]
        if len(parts) % 2 == 0:
            self._is_in_string = not self._is_in_string
        return b" ".join(parts)


def _count_values(visible: bytes) -> int:
    """Each value but the outermost follows one of these marks."""
    return visible.count(b"{") + visible.count(b"[") + visible.count(b",")
