"""Reads the body of a list or a watch as it arrives, and holds one object of it at a time.

So memory depends neither on how many objects there are nor on how large they are together.
"""

import codecs
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from csr_approver.kube.answers import ApiError, Json, check_size, decode
from csr_approver.kube.parsing import SMALL, Scanner, parse_small

_SEPARATORS = re.compile(r"[\s,:]*")


async def read_events(chunks: AsyncIterator[bytes], on_event: Callable[[Json], None]) -> None:
    """Of a watch, which sends one a line. An event may be an Outline. Raises ApiError."""
    line = bytearray()
    async for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for part in ended:
            line += part
            on_event(decode(line, levels=3))
            line.clear()
        line += rest
        check_size(len(line))
    if line:
        raise ApiError(0, "the watch was cut in the middle of an event")


async def read_page(chunks: AsyncIterator[bytes], on_item: Callable[[Json], None]) -> Json:
    """Of a list. An item may be an Outline. Returns the list's other fields.

    Raises ApiError, and KeyError, TypeError or ValueError if it is not a list as an API server sends one.
    """
    reader, fields = _Reader(chunks), Json()
    if not await reader.take("{"):
        raise ApiError(0, "the answer is not a JSON object; is this an API server?")
    while not await reader.take("}"):
        key = await reader.value()
        if key == "items" and await reader.take("["):
            fields[key] = None
            while not await reader.take("]"):
                on_item(await reader.value())
        else:
            fields[key] = await reader.value()
    async for _ in chunks:  # Only a connection that was read to its end is used again.
        pass
    if str(fields.get("kind")).endswith("List"):
        fields.setdefault("items", None)  # Kubernetes 1.30 leaves them out of an empty list of admission policies.
    if fields["items"] is not None:
        raise ValueError("items is not a list")
    return fields


class _Reader:
    """Steps through JSON from one value or bracket to the next. Its buffer is never much longer than SMALL."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._chunk = memoryview(b"")  # what is left of the last one
        self._text, self._position = "", 0

    async def take(self, bracket: str) -> bool:
        """Whether this bracket comes next. If so, goes past it."""
        await self._skip_separators()
        if self._text[self._position] != bracket:
            return False
        self._position += 1
        return True

    async def value(self) -> Any:
        await self._skip_separators()
        while (parsed := parse_small(self._text, self._position)) is None:
            unread = len(self._text) - self._position
            # The buffer doubles, so that a value is not parsed again for each chunk of it.
            if unread >= SMALL or not await self._read_more(at_least=unread):
                return await self._scanned_value()
        value, self._position = parsed
        return value

    async def _scanned_value(self) -> Any:
        scanner = Scanner()
        text = self._text[self._position :]
        while (end := scanner.feed(text)) is None:
            check_size(scanner.size)
            if not (text := await self._next_text()):
                raise ValueError("the list is cut short")
        self._text, self._position = text, end
        return scanner.value()

    async def _skip_separators(self) -> None:
        while True:
            if separators := _SEPARATORS.match(self._text, self._position):
                self._position = separators.end()
            if self._position < len(self._text):
                return
            if not await self._read_more(at_least=1):
                raise ValueError("the list is cut short")

    async def _read_more(self, at_least: int) -> bool:
        """False if the body has ended, and there was nothing more."""
        more = ""
        while len(more) < at_least and (text := await self._next_text()):
            more += text
        self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    async def _next_text(self) -> str:
        """At most about SMALL characters. Empty at the end of the body."""
        while True:
            if not self._chunk:
                if (chunk := await anext(self._chunks, None)) is None:
                    return ""
                self._chunk = memoryview(chunk)
            text = self._utf8.decode(self._chunk[:SMALL])
            self._chunk = self._chunk[SMALL:]
            if text:
                return text
