"""The API server's own names and IPs: in the certificates that our connections have seen, and in what it publishes."""

import asyncio
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cryptography import x509
from yarl import URL

from csr_approver.core.addresses import canonical
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.facts import ApiServerAddresses, ApiServerEndpoints, ApiServerHost, Question, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.documents import load_mapping
from csr_approver.errors import ConfigError
from csr_approver.facts.source import FILES_CANNOT_TELL, Connection, Fixed, Known, ListFiles, Polled, Source
from csr_approver.kube.client import ApiError, Json, well_formed
from csr_approver.kube.resources import CONFIG_MAPS, Permission, Resource

_SLICE = Permission("get", Resource("discovery.k8s.io", "endpointslices", "default"), "kubernetes")
_CLUSTER_INFO = Permission("get", CONFIG_MAPS._replace(namespace="kube-public"), "cluster-info")

LOOK_EVERY_SECONDS = 30
FORGET_AFTER_SECONDS = 300
# For each certificate that we know. That is enough for a load balancer that picks an API server at random: the chance
# that we then miss one of them until it is forgotten is 1e-8.
_CONNECTIONS_PER_LOOK = 2
_MAX_CONNECTIONS_PER_LOOK = 32


class ApiServer(Source):
    questions = (ApiServerAddresses, ApiServerHost)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._client = connection.client
        self._host = Known(canonical(connection.client.host))
        self._is_asked = False  # since the last look
        self._misses: dict[bytes, int] = {}  # for each certificate, the looks in a row that did not find it

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        answers = {ApiServerHost: "", ApiServerAddresses: FILES_CANNOT_TELL}
        return Fixed(lambda question: answers[type(question)], cls.questions)

    @property
    def addresses(self) -> tuple[str, ...] | Unknown:
        return _addresses_in(frozenset(self._client.credentials.server_certificates))

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known:
        if isinstance(question, ApiServerHost):
            return self._host
        self._is_asked = True
        return Known(self.addresses)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...]:
        return () if isinstance(question, ApiServerHost) else (question,)

    async def run(self) -> None:
        """Connects anew now and then, since an open connection never shows that a certificate was replaced."""
        announced = self.addresses
        while True:
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            certificates = self._client.credentials.server_certificates
            has_several = len(certificates) > 1  # One may be out of date.
            is_in_use = bool(certificates) and self._is_asked
            if has_several or is_in_use or isinstance(announced, Unknown):
                self._is_asked = False
                with suppress(ApiError):  # A server that does not answer shows nothing about its certificates.
                    for _ in range(min(_CONNECTIONS_PER_LOOK * len(certificates), _MAX_CONNECTIONS_PER_LOOK)):
                        await self._client.handshake()
                    self._forget_old(certificates)
            if (addresses := self.addresses) != announced:
                announced = addresses
                self.connection.on_change(ApiServerAddresses())

    def _forget_old(self, certificates: dict[bytes, float]) -> None:
        """Counts the looks that missed a certificate, and not seconds, since we do not look all the time."""
        recent = time.monotonic() - LOOK_EVERY_SECONDS
        self._misses = {der: self._misses.get(der, 0) + 1 for der, seen in certificates.items() if seen < recent}
        for der, misses in self._misses.items():
            if misses * LOOK_EVERY_SECONDS >= FORGET_AFTER_SECONDS and len(certificates) > 1:
                del certificates[der]


@lru_cache(maxsize=256)
def _addresses_in(certificates: frozenset[bytes]) -> tuple[str, ...] | Unknown:
    addresses: set[str] = set()
    for der in certificates:
        try:
            sans = x509.load_der_x509_certificate(der).extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except x509.ExtensionNotFound:
            continue
        except Exception as error:  # As with requests, the parser's errors share no base class.
            return Unknown(f"it cannot be parsed ({type(error).__name__})")
        addresses.update(
            canonical(str(san.value)) for san in sans.value if isinstance(san, x509.DNSName | x509.IPAddress)
        )
    return tuple(sorted(addresses))


class PublishedAddresses(Polled[tuple[str, ...]]):
    """Where the cluster tells pods and new nodes to find the API server. A proxy in front of us hides none of it."""

    questions = (ApiServerEndpoints,)

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        return (_SLICE, _CLUSTER_INFO) if "node-serving" in policy.recognizers else ()

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        return Fixed(lambda _: None, cls.questions)

    async def read(self) -> tuple[str, ...]:
        addresses: set[str] = set()
        for (_, resource, name), addresses_in in ((_SLICE, _endpoints), (_CLUSTER_INFO, _servers)):
            if item := await self.connection.client.get(resource, name):
                with well_formed(resource):
                    addresses.update(map(canonical, addresses_in(item)))
        return tuple(sorted(addresses))

    def answer(self, question: Question[Any], found: tuple[str, ...], policy: Policy) -> tuple[str, ...]:
        return found

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[()] | None:
        """Only a request that this answer may hold is retried, and has the objects read again."""
        certificate = _addresses_in(frozenset(self.connection.client.credentials.server_certificates))
        if isinstance(answer, Unknown) or isinstance(certificate, Unknown):
            return None
        has_no_address = not answer and not looks_like_api_server(certificate)
        has_requested_address = not set(answer).isdisjoint(request.addresses)
        return None if has_no_address or has_requested_address else ()


def _endpoints(endpoint_slice: Json) -> Iterator[str]:
    return (address for endpoint in endpoint_slice.get("endpoints") or () for address in endpoint["addresses"])


def _servers(cluster_info: Json) -> Iterator[str]:
    try:
        kubeconfig = load_mapping((cluster_info.get("data") or {}).get("kubeconfig", "").encode(), "it")
    except ConfigError:
        raise ApiError(0, "the kubeconfig in kube-public/cluster-info is not valid YAML; correct it") from None
    for entry in kubeconfig.get("clusters") or ():
        server = entry["cluster"].get("server") or ""
        if host := URL(server if "://" in server else f"https://{server}").raw_host:
            yield host
