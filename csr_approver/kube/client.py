"""Requests and watches against one API server, as plain JSON."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from csr_approver import __version__
from csr_approver.kube.answers import (
    FAILURES,
    ApiError,
    Json,
    NoAnswerError,
    as_api_error,
    decode,
    read_body,
    read_refusal,
    well_formed,
)
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.clock import ServerClock
from csr_approver.kube.resources import EVENTS, Resource
from csr_approver.kube.transport import new_session

__all__ = ["TIMEOUT", "ApiError", "Call", "Client", "Json", "NoAnswerError", "well_formed"]

TIMEOUT = 10.0
_RECOVERY_SECONDS = 60  # after a lost connection or a timeout
_METHODS = {"get": "GET", "list": "GET", "watch": "GET", "create": "POST", "update": "PUT", "patch": "PATCH"}
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"


class Call(NamedTuple):
    verb: str
    resource: Resource
    status: int
    seconds: float
    error: ApiError | None


class Client:
    """Nothing is retried here: by the time of a retry, what was to be written may no longer be right."""

    def __init__(
        self, credentials: Credentials, observe: Callable[[Call], None] = lambda _: None, one_of_many: bool = False
    ) -> None:
        """After a failure, `one_of_many` takes turns with the others to open connections."""
        cluster = credentials.config.cluster
        self.credentials = credentials
        self.server = str(URL(cluster.server).with_user(None)).rstrip("/")
        self.host = URL(cluster.server).raw_host or ""
        self.clock = ServerClock()
        self.unanswered_since = math.inf  # by time.monotonic; each part of an answer moves it, and a timeout does not
        self.fixed_timeout = credentials.config.request_timeout
        self._observe = observe
        self._not_before = self._recovering_until = 0.0
        self._session = new_session(
            cluster, is_recovering=(lambda: time.monotonic() < self._recovering_until) if one_of_many else None
        )

    async def close(self) -> None:
        await self._session.close()

    aclose = close  # for contextlib.aclosing

    async def cool_down(self) -> None:
        """Wait out the last Retry-After."""
        while (wait := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def request(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Json | None = None,
        query: Json | None = None,
        timeout: float = TIMEOUT,
        send_within: float = math.inf,
    ) -> Json:
        """Raises ApiError. A patch is a merge patch, and is answered with metadata alone."""
        exchange = self._in_either_version if resource.older_version else self._exchange
        async with exchange(verb, resource, name, body, query, timeout, send_within) as response:
            return decode(await read_body(response))

    @asynccontextmanager
    async def stream(
        self, verb: str, resource: Resource, query: Json, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a list or a watch, as it arrives. Raises ApiError, also if it is not over within `timeout`."""
        async with self._in_either_version(verb, resource, "", None, query, timeout, math.inf) as response:
            yield self._chunks(response)

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        async for chunk in response.content.iter_any():
            self.unanswered_since = time.monotonic()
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
    async def _in_either_version(
        self, verb: str, resource: Resource, *rest: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Which one is served is not remembered, as an upgrade of the CRD may change it at any time."""
        async with AsyncExitStack() as stack:
            try:
                response = await stack.enter_async_context(self._exchange(verb, resource, *rest))
            except ApiError as error:
                if error.status != 404 or not resource.older_version:
                    raise
                older = resource._replace(version=resource.older_version)
                response = await stack.enter_async_context(self._exchange(verb, older, *rest))
            yield response

    @asynccontextmanager
    async def _exchange(
        self,
        verb: str,
        resource: Resource,
        name: str,
        body: Json | None,
        query: Json | None,
        timeout: float,
        send_within: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        started, timeout = time.monotonic(), self.fixed_timeout or timeout
        self.unanswered_since = min(self.unanswered_since, started)
        url = self.server + resource.path(name) + (f"?{urlencode(query)}" if query else "")
        headers = [
            ("User-Agent", f"csr-approver/{__version__}"),
            ("Accept", _METADATA_ONLY if verb == "patch" else _JSON),
            ("Accept-Encoding", "identity"),
            ("Content-Type", "application/merge-patch+json" if verb == "patch" else _JSON),
        ]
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
                    data=None if body is None else json.dumps(body).encode(),
                    headers=[*headers, *access.headers],
                    ssl=access.tls,
                    timeout=_connect_within(send_within - waited),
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
            error = as_api_error(cause, timeout)
            if not isinstance(error, NoAnswerError):
                self.unanswered_since = math.inf
            if error.status == 0:
                self._recovering_until = time.monotonic() + _RECOVERY_SECONDS
            if resource != EVENTS:  # They are often limited apart, and must delay no approval.
                self._not_before = max(self._not_before, time.monotonic() + error.retry_after)
            self._observe(Call(verb, resource, error.status, time.monotonic() - started, error))
            raise error from None


def _connect_within(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds if seconds < math.inf else None, ceil_threshold=math.inf)
