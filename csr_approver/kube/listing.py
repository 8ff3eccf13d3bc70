"""Lists a resource page by page, and finds a size of page that the API server can finish."""

from collections.abc import Callable

from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.resources import Resource
from csr_approver.kube.streams import read_page

PAGE_SIZE = 500
_SMALLEST_PAGE = 8  # objects, which are at most 96 MiB
_QUICK_PAGE_SECONDS = 10  # An API server cuts a page off after 60 s, so one of twice the size is still safe.
_PAGE_TIMEOUT = 600
_MAX_SILENCE = 30  # An API server that has lost etcd may say nothing for a minute.
_MAX_TOKEN_LENGTH = 4096  # Proxies commonly refuse a URL of 8 KiB.


async def list_objects(
    client: Client,
    resource: Resource,
    query: Json,
    on_object: Callable[[Json], None],
    on_page: Callable[[int], None],
) -> None:
    """A consistent read. `on_object` may get an object twice, or an Outline. `on_page` gets each page's version.

    Raises ApiError, with 410 if the continue token expires.
    """
    size = _PageSize(client, resource, query)
    paging: Json = {"limit": size.limit}
    tokens: set[int] = set()
    slowest_page = 0.0
    while True:
        began = loop_time()
        try:
            metadata = await _list_page(client, resource, query | paging, on_object)
        except ApiError as error:
            # While its cache lags, the API server reads a first page from etcd, but times out on a later one.
            if error.status == 504 and "continue" in paging:
                paging = {}
                continue
            if error.status in (0, 504) and not error.is_unreachable:  # It was cut off, or took too long.
                size.shrink()
            raise
        slowest_page = max(slowest_page, loop_time() - began)
        with well_formed(resource):
            token = str(metadata.get("continue") or "")
            on_page(int(metadata["resourceVersion"]))
        if not token:
            break
        if hash(token) in tokens:
            raise ApiError(0, f"the list of {resource} goes round in a circle")
        tokens.add(hash(token))
        # A token holds the name of the page's last object, and a CSR's name can be too long for any URL.
        # Then we start again, and ask for everything at once.
        paging = {"limit": size.limit, "continue": token} if len(token) <= _MAX_TOKEN_LENGTH else {}
    if slowest_page < _QUICK_PAGE_SECONDS:
        size.grow()


async def current_version(client: Client, resource: Resource) -> int:
    """The resource version now. It asks for one name, which is quick however many objects there are."""
    metadata = await _list_page(client, resource, {"fieldSelector": "metadata.name=none", "limit": 1}, lambda _: None)
    with well_formed(resource):
        return int(metadata["resourceVersion"])


async def _list_page(client: Client, resource: Resource, query: Json, on_object: Callable[[Json], None]) -> Json:
    """Returns the page's metadata."""
    max_silence = _MAX_SILENCE if "limit" in query else None
    async with client.stream("list", resource, query, _PAGE_TIMEOUT, max_silence) as chunks:
        with well_formed(resource):
            metadata: Json = (await read_page(chunks, on_object))["metadata"]
    return metadata


class _PageSize:
    """Of one kind of list. The client remembers it, so that the next list does not ask for a page that was cut."""

    def __init__(self, client: Client, resource: Resource, query: Json) -> None:
        self._smaller_pages, self._key = client.smaller_pages, (resource, query.get("fieldSelector", ""))
        self.limit = self._smaller_pages.get(self._key, PAGE_SIZE)

    def shrink(self) -> None:
        self._remember(max(self.limit // 4, _SMALLEST_PAGE))

    def grow(self) -> None:
        self._remember(2 * self.limit)

    def _remember(self, limit: int) -> None:
        if limit < PAGE_SIZE:
            self._smaller_pages[self._key] = limit
        else:
            self._smaller_pages.pop(self._key, None)
