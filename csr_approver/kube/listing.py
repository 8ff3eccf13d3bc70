"""Lists objects one at a time, so that memory depends neither on how many there are nor on how large they are."""

import codecs
import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from csr_approver.kube.answers import MAX_OBJECT_BYTES, check_size
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.parsing import parse
from csr_approver.kube.resources import Resource

PAGE_SIZE = 500
_PAGE_TIMEOUT = 600
_MAX_SILENCE = 30  # An API server that has lost etcd may say nothing for a minute.
_MAX_TOKEN_LENGTH = 4096  # Proxies commonly refuse a URL of 8 KiB.


async def list_objects(
    client: Client,
    resource: Resource,
    query: Json,
    on_object: Callable[[Json], None],
    on_page: Callable[[Json], None] = lambda _: None,
) -> None:
    """A consistent read. `on_object` may get an object twice, or an Outline. `on_page` gets each page's metadata.

    Raises ApiError, with 410 if the continue token expires.
    """
    paging: Json = {"limit": PAGE_SIZE}
    tokens: set[int] = set()
    while True:
        max_silence = _MAX_SILENCE if paging else None
        try:
            async with client.stream("list", resource, query | paging, _PAGE_TIMEOUT, max_silence) as chunks:
                with well_formed(resource):
                    metadata = (await _Reader(chunks).read_list(on_object))["metadata"]
                    token = str(metadata.get("continue") or "")
                    on_page(metadata)
        except ApiError as error:
            # While its cache lags, the API server reads a first page from etcd, but times out on a later one.
            if error.status != 504 or "continue" not in paging:
                raise
            paging = {}
            continue
        if not token:
            return
        if hash(token) in tokens:
            raise ApiError(0, f"the list of {resource} goes round in a circle")
        tokens.add(hash(token))
        # A token holds the name of the page's last object, and a CSR's name can be too long for any URL.
        # Then we start again, and ask for everything at once.
        paging = {"limit": PAGE_SIZE, "continue": token} if len(token) <= _MAX_TOKEN_LENGTH else {}


class _Reader:
    """Walks through the JSON of a list as it arrives, and leaves each value in it to `parse`. Raises ValueError."""

    _SEPARATORS = re.compile(r"[\s,:]*")

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks, self._utf8 = chunks, codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._position = "", 0

    async def read_list(self, on_item: Callable[[Json], None]) -> Json:
        """Returns the list's fields, but for its items."""
        fields: Json = {}
        if not await self._take("{"):
            raise ApiError(0, "the answer is not a JSON object; is this an API server?")
        while not await self._take("}"):
            key = await self._value()
            if key == "items" and await self._take("["):
                fields[key] = None
                while not await self._take("]"):
                    on_item(await self._value())
            else:
                fields[key] = await self._value()
        async for _ in self._chunks:  # Only a connection that was read to its end is used again.
            pass
        if str(fields.get("kind")).endswith("List"):
            fields.setdefault("items", None)  # Kubernetes 1.30 leaves them out of an empty list of admission policies.
        if fields["items"] is not None:
            raise ValueError("items is not a list")
        return fields

    async def _take(self, character: str) -> bool:
        """Go to the next value or bracket, and past it if it is `character`."""
        while True:
            found = self._SEPARATORS.match(self._text, self._position)
            self._position = found.end() if found else self._position
            if self._position < len(self._text):
                taken = self._text[self._position] == character
                self._position += taken
                return taken
            await self._read_more()

    async def _value(self) -> Any:
        await self._take("")
        while True:
            try:
                value, self._position = await parse(self._text, self._position)
                return value
            except json.JSONDecodeError:
                pass
            await self._read_more()

    async def _read_more(self) -> None:
        """Doubles what is unread, so that a huge object is not parsed again for each chunk of it."""
        parts, size = [self._text[self._position :]], 0
        check_size(len(parts[0]))
        enough = min(len(parts[0]), MAX_OBJECT_BYTES - len(parts[0]))
        async for chunk in self._chunks:
            parts.append(self._utf8.decode(chunk))
            size += len(chunk)
            if size >= enough:
                break
        if not size:
            raise ValueError("the list is cut short")
        self._text, self._position = "".join(parts), 0
