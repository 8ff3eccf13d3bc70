"""Reads a watch's lines, and notices when they come faster than we read them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import StreamReader

# With more always waiting for this long, and for this much, we are behind.
BEHIND_SECONDS = 1.0
_BEHIND_BYTES = 256 * 1024
_TURNS_TO_REFILL = 4  # of the loop, for waiting bytes to get from the socket through TLS to the reader


async def chunks(content: StreamReader, on_pace: Callable[[bool], None] | None) -> AsyncIterator[bytes]:
    """`on_pace` gets True while we are behind, and False each time that nothing is left to read."""
    while chunk := await content.readany():
        yield chunk
        if on_pace:
            since, size = time.monotonic(), len(chunk)
            while chunk := await _waiting(content):
                size += len(chunk)
                if size > _BEHIND_BYTES and time.monotonic() - since > BEHIND_SECONDS:
                    on_pace(True)
                yield chunk
            on_pace(False)


async def _waiting(content: StreamReader) -> bytes:
    for _ in range(_TURNS_TO_REFILL):
        if chunk := content.read_nowait():
            return chunk
        await asyncio.sleep(0)
    return b""
