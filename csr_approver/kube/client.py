"""Requests and watches against one API server, as plain JSON."""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from typing import NamedTuple
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from csr_approver.kube.answers import (
    FAILURES,
    ApiError,
    Json,
    NoAnswerError,
    UnreadableError,
    as_api_error,
    decode,
    read_body,
    read_refusal,
    well_formed,
)
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.clock import ServerClock
from csr_approver.kube.parsing import Outline
from csr_approver.kube.resources import APPROVAL, REVIEWS, SELF_REVIEWS, Permission, Resource
from csr_approver.kube.transport import close_idle_connections, new_session
from csr_approver.text import shown

__all__ = ["TIMEOUT", "ApiError", "Call", "Client", "Json", "NoAnswerError", "well_formed"]

TIMEOUT = 10.0
_CONNECT_SECONDS = 30  # also for a watch, whose own timeout is minutes
_MAX_THROTTLED = 10  # times in a row, as in client-go
_THROTTLED_STREAM_SECONDS = 20  # A list or a watch that would be put off for longer fails, so that operators see it.
_RECOVERY_SECONDS = 60  # after a lost connection or a timeout
_METHODS = {"get": "GET", "list": "GET", "watch": "GET", "create": "POST", "update": "PUT", "patch": "PATCH"}
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"
_HEADERS = (("Content-Type", _JSON),)
_PATCH_HEADERS = (("Content-Type", "application/merge-patch+json"), ("Accept", _METADATA_ONLY))
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Call(NamedTuple):
    verb: str
    resource: Resource
    status: int
    seconds: float
    error: ApiError | None


class Client:
    """After a 429 it repeats a read, but never a write: by then, what was to be written may no longer be right."""

    def __init__(self, credentials: Credentials, observe: Callable[[Call], None] = lambda _: None) -> None:
        cluster = credentials.config.cluster
        self.credentials = credentials
        self.server = str(URL(cluster.server).with_user(None)).rstrip("/")
        self.host = URL(cluster.server).raw_host or ""
        self.clock = ServerClock()
        self.unanswered_since = math.inf  # by time.monotonic; each part of an answer moves it, and a timeout does not
        self.fixed_timeout = credentials.config.request_timeout
        self.smaller_pages: dict[tuple[Resource, str], int] = {}  # for listing.py, by resource and field selector
        self.listed_bytes = Counter[str]()  # so far, by the resource's plural
        self._observe = observe
        self._throttled_until: dict[tuple[Resource, str], float] = {}  # by resource and verb; by time.monotonic
        self._recovering_until = 0.0
        self._session = new_session(cluster, is_recovering=lambda: time.monotonic() < self._recovering_until)

    async def aclose(self) -> None:
        await self._session.close()

    def reconnect(self) -> None:
        """Behind a load balancer, an open connection leads back to the same API server, however sick it is."""
        close_idle_connections(self._session)

    def throttled_for(self, resource: Resource, verb: str = "get") -> float:
        """The seconds that are left of the last Retry-After for such a request, or 0."""
        return max(self._throttled_until.get((resource, verb), 0) - time.monotonic(), 0)

    async def cool_down(self) -> None:
        """Waits out a Retry-After for the two requests that every approval needs: its review and its patch."""
        while wait := max(self.throttled_for(REVIEWS, "create"), self.throttled_for(APPROVAL, "patch")):
            await asyncio.sleep(wait)

    async def request(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Json | None = None,
        timeout: float = TIMEOUT,
        send_within: float = math.inf,
        query: Json | None = None,
    ) -> Json:
        """Raises ApiError. A patch is a merge patch, and is answered with metadata alone."""
        began, is_read = time.monotonic(), verb == "get" or resource in (REVIEWS, SELF_REVIEWS)
        for attempt in count(1):
            try:
                async with self._exchange(verb, resource, name, body, query, timeout, send_within) as response:
                    answer = decode(await read_body(response))
                break
            except ApiError as error:
                if not (is_read and await self._waited_out(error, attempt, began, timeout)):
                    raise
        if isinstance(answer, Outline) and verb == "get":
            raise UnreadableError(0, f"{resource} {shown(name)} cannot be read: {answer.why}")
        return answer

    async def get(self, resource: Resource, name: str) -> Json | None:
        """None if there is no such object. Raises ApiError."""
        try:
            return await self.request("get", resource, name)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    @asynccontextmanager
    async def stream(
        self, verb: str, resource: Resource, query: Json, timeout: float, max_silence: float | None = None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a list or a watch, as it arrives. Raises ApiError, also if it is not over within `timeout`.

        Which version of a resource is served is not remembered, as an upgrade of its CRD may change that at any time.
        """
        if 0 < (pause := self.throttled_for(resource, verb)) < (self.fixed_timeout or timeout):
            await asyncio.sleep(pause)
        began = time.monotonic()
        async with AsyncExitStack() as stack:
            for attempt in count(1):
                exchange = self._exchange(verb, resource, "", None, query, timeout, max_silence=max_silence)
                try:
                    response = await stack.enter_async_context(exchange)
                    break
                except ApiError as error:
                    if error.status == 404 and resource.older_version not in ("", resource.version):
                        resource = resource._replace(version=resource.older_version)
                    elif not await self._waited_out(error, attempt, began, _THROTTLED_STREAM_SECONDS):
                        raise
            yield self._chunks(response, verb, resource)

    async def _waited_out(self, error: ApiError, attempt: int, began: float, timeout: float) -> bool:
        """Whether it is a 429 that leaves time to ask again. If so, this returns after its Retry-After."""
        pause, time_left = error.retry_after or 1, began + (self.fixed_timeout or timeout) - time.monotonic()
        if error.status != 429 or attempt > _MAX_THROTTLED or pause >= time_left:
            return False
        await asyncio.sleep(pause)
        return True

    async def _chunks(self, response: aiohttp.ClientResponse, verb: str, resource: Resource) -> AsyncIterator[bytes]:
        async for chunk in response.content.iter_any():
            self.unanswered_since = time.monotonic()
            if verb == "list":
                self.listed_bytes[resource.plural] += len(chunk)
            yield chunk

    async def handshake(self) -> None:
        """Open one new connection, which adds to `credentials.server_certificates`. Raises ApiError."""
        timeout = self.fixed_timeout or TIMEOUT
        try:
            tls = (await self.credentials.get()).tls
            async with (
                asyncio.timeout(timeout),
                new_session(self.credentials.config.cluster, keep_alive=False) as session,
                session.get(f"{self.server}/livez", ssl=tls, allow_redirects=False),
            ):
                pass
        except FAILURES as cause:
            raise as_api_error(cause, timeout) from None

    @asynccontextmanager
    async def _exchange(
        self,
        verb: str,
        resource: Resource,
        name: str,
        body: Json | None,
        query: Json | None,
        timeout: float,
        send_within: float = math.inf,
        max_silence: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        started, timeout = time.monotonic(), self.fixed_timeout or timeout
        max_silence = None if self.fixed_timeout else max_silence
        self.unanswered_since = min(self.unanswered_since, started)
        url = self.server + resource.path(name) + (f"?{urlencode(query)}" if query else "")
        headers = _PATCH_HEADERS if verb == "patch" else _HEADERS
        try:
            access = await self.credentials.get()
            # `timeout` may be what is left of a Lease, so the wait for credentials counts, and late is never sent.
            if (waited := time.monotonic() - started) >= min(timeout, send_within):
                raise TimeoutError
            async with (
                asyncio.timeout(timeout - waited),
                self._session.request(
                    _METHODS[verb],
                    URL(url, encoded=True),
                    data=None if body is None else aiohttp.BytesPayload(_to_json(body).encode()),
                    headers=headers + access.headers,
                    ssl=access.tls,
                    timeout=aiohttp.ClientTimeout(
                        connect=min(send_within - waited, _CONNECT_SECONDS),
                        sock_read=max_silence,
                        ceil_threshold=math.inf,
                    ),
                    allow_redirects=False,
                ) as response,
            ):
                self.clock.observe(response.headers.get("Date", ""), sent=started)
                if response.status == 401:
                    self.credentials.refused(access)
                if response.status >= 300:
                    raise await read_refusal(response)
                if verb == "watch":  # It may be cancelled, and never end.
                    self._observe(Call(verb, resource, response.status, time.monotonic() - started, None))
                yield response
            self.unanswered_since = math.inf
            if verb != "watch":
                self._observe(Call(verb, resource, response.status, time.monotonic() - started, None))
        except FAILURES as cause:
            was_silent = isinstance(cause, aiohttp.ServerTimeoutError)
            error = as_api_error(cause, min(timeout, max_silence or _CONNECT_SECONDS) if was_silent else timeout)
            error.request = Permission(verb, resource)
            if not isinstance(error, NoAnswerError):
                self.unanswered_since = math.inf
            if error.status == 0:
                self._recovering_until = time.monotonic() + _RECOVERY_SECONDS
            if error.retry_after > self.throttled_for(resource, verb):
                self._throttled_until[resource, verb] = time.monotonic() + error.retry_after
            self._observe(Call(verb, resource, error.status, time.monotonic() - started, error))
            raise error from None
