"""Reads an API server's answer within limits, and turns every kind of failure into one ApiError."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import aiohttp

from csr_approver.documents import MIB
from csr_approver.errors import ConfigError
from csr_approver.kube.parsing import SMALL, Scanner, parse_small
from csr_approver.kube.resources import APPROVAL, RBAC_FIX, Permission, Resource
from csr_approver.text import printable

Json = dict[str, Any]

# An API server stores at most 2 MiB for an object, and its JSON spends up to six bytes on one, as in \u003c for <.
MAX_OBJECT_BYTES = 6 * 2 * MIB
_MAX_RETRY_AFTER = 60


class ApiError(Exception):
    """A request that failed. `status` is 0 if no answer came, and then a write may or may not have happened."""

    request: Permission | None = None  # its verb and resource

    def __init__(self, status: int, message: str, retry_after: float = 0, is_unreachable: bool = False) -> None:
        super().__init__(printable(message[:500], 500))
        self.status, self.retry_after, self.is_unreachable = status, retry_after, is_unreachable

    def without_traceback(self) -> Self:
        """For an error that is kept. Its frames, and those of its cause, hold all that was being read."""
        self.__cause__ = self.__context__ = None
        return self.with_traceback(None)

    def describe(self, server: str, verb: str, resource: Resource, fix: str = RBAC_FIX) -> str:
        """For an operator. `fix` says how to get a missing permission."""
        if self.status == 401:
            return f"the API server at {server} refuses our credentials (401); renew them"
        if self.status == 403:
            missing = f"{verb} {resource}" + (", or approve signers" if resource == APPROVAL else "")
            return f"missing permission: {missing} ({self}). {fix}"
        return f"cannot {verb} {resource} on the API server at {server}: {self}"


class NoAnswerError(ApiError):
    """Our own timeout passed."""


class UnreadableError(ApiError):
    """The server answered, with an object that we cannot read."""


MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)  # from reading JSON of another shape
FAILURES = (ApiError, ConfigError, TimeoutError, OSError, ValueError, aiohttp.ClientError)


@contextmanager
def well_formed(resource: Resource) -> Iterator[None]:
    """For code that reads an answer, and assumes the shape that an API server gives it."""
    try:
        yield
    except MALFORMED as error:
        raise ApiError(0, f"the server sent malformed {resource} ({type(error).__name__})") from error


def check_size(size: int) -> None:
    if size > MAX_OBJECT_BYTES:
        raise ApiError(0, f"an object was larger than the limit of {MAX_OBJECT_BYTES // MIB} MiB")


async def read_body(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    while not response.content.at_eof():
        body += await response.content.readany()
        check_size(len(body))
    return body


def decode(data: bytes | bytearray, levels: int = 2) -> Json:
    """The result may be an Outline, with that many `levels`."""
    text, answer = data.decode(errors="replace").lstrip(), None
    if len(text) <= SMALL and (parsed := parse_small(text)):
        answer = parsed[0]
    else:
        with suppress(TypeError, ValueError):
            scanner = Scanner(levels)
            if scanner.feed(text):
                del text  # The scanner has its own copy.
                answer = scanner.value()
    if not isinstance(answer, dict):
        raise ApiError(0, "the answer is not a JSON object; is this an API server?")
    return answer


async def read_refusal(response: aiohttp.ClientResponse) -> ApiError:
    """Reads only enough for the message. Through the node proxy, it is a node that writes the refusal."""
    body = bytearray()
    while len(body) < MIB and (chunk := await response.content.readany()):
        body += chunk
    header = response.headers.get("Retry-After", "")
    retry_after = min(int(header[:9]), _MAX_RETRY_AFTER) if header.isdecimal() else 0
    try:
        status = decode(body)
    except ApiError:
        status = {"message": response.reason}
    return from_status(status | {"code": response.status}, response.status, retry_after)


def from_status(status: Any, default: int, retry_after: float) -> ApiError:
    fields = status if isinstance(status, dict) else {}
    code = fields.get("code")
    code = code if isinstance(code, int) and 300 <= code < 600 else default
    return ApiError(code, f"{code} {fields.get('message') or ''}".strip(), retry_after)


def as_api_error(cause: Exception, timeout: float) -> ApiError:
    if isinstance(cause, TimeoutError):
        return NoAnswerError(0, f"no answer within {round(timeout, 2):g} s")
    if isinstance(cause, ApiError):
        return cause
    return ApiError(0, _describe(cause), is_unreachable=isinstance(cause, aiohttp.ClientConnectorError | ConfigError))


def _describe(cause: Exception) -> str:
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        why = getattr(cause.certificate_error, "verify_message", "")
        return f"its certificate is not trusted ({why}); check certificate-authority and tls-server-name"
    if isinstance(cause, aiohttp.ClientConnectorError):
        return f"cannot connect: {cause.os_error}"
    if isinstance(cause, aiohttp.ClientResponseError):  # Its text has the URL, and a proxy's may hold a password.
        return f"{type(cause).__name__} {cause.status}"
    if isinstance(cause, aiohttp.ClientPayloadError):
        return "the answer was cut short"
    return str(cause) if isinstance(cause, ConfigError | OSError) else type(cause).__name__
