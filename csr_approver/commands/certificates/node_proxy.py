"""Asks kubelets about their certificates, through the API server's node proxy.

A node writes these answers, so they are limited in size and in time, and never feed a decision.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing
from enum import StrEnum
from typing import NamedTuple

from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER
from csr_approver.documents import MIB
from csr_approver.facts import permissions
from csr_approver.kube.client import TIMEOUT, ApiError, Client, NoAnswerError
from csr_approver.kube.resources import NODES, Permission
from csr_approver.tasks import in_parallel

_AT_ONCE = 64
_MAX_ANSWER_BYTES = 2 * MIB
_TTL = re.compile(rb"^kubelet_certificate_manager_(client|server)_ttl_seconds (\S{1,32})\n", re.MULTILINE)
_SIGNERS = {b"client": CLIENT_SIGNER, b"server": SERVING_SIGNER}
# Metrics come sorted by name, so most of them need not be downloaded.
_PAST_THE_TTLS = re.compile(rb"\nkubelet_[d-z]")
_MAX_TTL_SECONDS = 1000 * 365 * 86400  # Beyond this, a date could not be printed.


class Contact(StrEnum):
    """How far the API server got with a kubelet."""

    ANSWERED = "Answered"
    NO_CERTIFICATE = "NoServingCertificate"
    UNTRUSTED = "UntrustedCertificate"
    REFUSED = "KubeletRefuses"
    ODD_ANSWER = "OddAnswer"
    UNREACHABLE = "Unreachable"


class KubeletAnswer(NamedTuple):
    contact: Contact
    error: str = ""  # printable
    asks_for_serving: bool | None = None
    renews_client: bool | None = None
    # By signer, in seconds since 1970. A kubelet reports only the certificates that it renews itself.
    expiry: Mapping[str, float] = {}


async def may_ask_kubelets(client: Client) -> bool:
    """A refusal of the request itself would not tell, because a kubelet can send the same one. Raises ApiError."""
    return not await permissions.missing(client, [Permission("get", NODES._replace(subresource="proxy"))])


async def ask_kubelets(
    client: Client, names: Collection[str], on_progress: Callable[[int, int], None]
) -> dict[str, KubeletAnswer]:
    """Raises ApiError if the API server itself stops answering."""
    answers: dict[str, KubeletAnswer] = {}
    # A kubelet's Date header, or its silence, must not be taken for the API server's.
    proxy = Client(client.credentials)

    async def ask(name: str) -> None:
        try:
            answers[name] = await _ask(proxy, name, client.clock.now)
        except ApiError as error:
            if error.status == 0:
                await may_ask_kubelets(client)  # Fails too, if the fault is not the kubelet's.
            answers[name] = _failure(error)
        on_progress(len(answers), len(names))

    async with aclosing(proxy):
        await in_parallel(ask, names, _AT_ONCE)
    return answers


async def _ask(proxy: Client, name: str, now: Callable[[], float]) -> KubeletAnswer:
    config, metrics = await _read(proxy, name, "configz"), await _read(proxy, name, "metrics")
    try:
        settings = json.loads(config)["kubeletconfig"]
        asks, renews = (settings.get(key) is True for key in ("serverTLSBootstrap", "rotateCertificates"))
        ttls = {_SIGNERS[kind]: float(seconds) for kind, seconds in _TTL.findall(metrics)}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return KubeletAnswer(Contact.ODD_ANSWER, "its /configz or /metrics is not as a kubelet writes it")
    # It reports +Inf for a certificate that it does not have.
    expiry = {signer: now() + seconds for signer, seconds in ttls.items() if abs(seconds) < _MAX_TTL_SECONDS}
    return KubeletAnswer(Contact.ANSWERED, "", asks, renews, expiry)


async def _read(proxy: Client, name: str, path: str) -> bytes:
    body = bytearray()
    page = NODES._replace(subresource=f"{name}/proxy/{path}")  # A Node's name is a DNS name, and needs no quoting.
    async with proxy.stream("get", page, {}, TIMEOUT) as chunks:
        async for chunk in chunks:
            searched = max(len(body) - 16, 0)
            body += chunk
            if len(body) > _MAX_ANSWER_BYTES:
                raise ApiError(200, f"its /{path} is larger than the limit of {_MAX_ANSWER_BYTES // MIB} MiB")
            if _PAST_THE_TTLS.search(body, searched):
                break
    return bytes(body)


def _failure(error: ApiError) -> KubeletAnswer:
    """The API server answers 503 for any failure to connect, and only its text tells them apart."""
    message = str(error).replace("503 error trying to reach service: ", "")
    if error.status in (401, 403):
        return KubeletAnswer(Contact.REFUSED, message)
    if error.status == 503 and "tls: internal error" in message:
        # Without serverTLSBootstrap, a kubelet always has a certificate, if only one that it signed itself.
        return KubeletAnswer(Contact.NO_CERTIFICATE, message, asks_for_serving=True)
    if error.status == 503 and "x509: " in message:
        return KubeletAnswer(Contact.UNTRUSTED, message)
    # With 400, the API server refuses the Node's address, as it does a loopback one.
    if isinstance(error, NoAnswerError) or error.status == 400 or error.status >= 500:
        return KubeletAnswer(Contact.UNREACHABLE, message)
    return KubeletAnswer(Contact.ODD_ANSWER, message)
