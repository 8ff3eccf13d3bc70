"""The connections to one server: direct, or through an HTTP, HTTPS or SOCKS proxy."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from csr_approver import __version__
from csr_approver.kube.auth.kubeconfig import ClusterEntry
from csr_approver.kube.auth.tls import TlsContext
from csr_approver.kube.proxy import Proxy, proxy_for
from csr_approver.kube.reconnect_limit import Server, reconnect_limit

_SOCKS_PORT = 1080
_HEADERS = {"User-Agent": f"csr-approver/{__version__}", "Accept": "application/json", "Accept-Encoding": "identity"}


class _Connector(aiohttp.TCPConnector):
    """Waits its turn to reconnect, reports the server's certificate, and names the proxy in that proxy's errors."""

    def __init__(self, proxy: Proxy | None, is_recovering: Callable[[], bool] | None, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._through, self._is_recovering = proxy, is_recovering
        self._server = Server()

    async def _create_connection(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> ResponseHandler:
        """aiohttp's hook for subclasses. A cluster that has had no trouble never waits for others."""
        turn = reconnect_limit(asyncio.get_running_loop()).turn(self._server)
        async with turn if self._is_recovering and self._is_recovering() else nullcontext():
            connection = await self._open(req, *args, **options)
        # Through an HTTPS proxy there are two handshakes. The transport has the inner one, which is the server's.
        tls = connection.transport.get_extra_info("ssl_object") if connection.transport and req.is_ssl() else None
        if tls and isinstance(req.ssl, TlsContext) and req.ssl.on_certificate:
            req.ssl.on_certificate(tls.getpeercert(binary_form=True))
        return connection

    def close_idle(self) -> None:
        for connections in self._conns.values():
            for connection, _ in connections:
                connection.close()

    async def _open(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> ResponseHandler:
        try:
            return await super()._create_connection(req, *args, **options)
        except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
            raise ConnectionError(f"{self._through} answered {error.status}") from None
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientConnectorDNSError) as error:
            if self._through is None:
                raise
            raise ConnectionError(f"cannot connect to {self._through}: {error.strerror}") from None
        except (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError) as error:
            raise ConnectionError(f"{self._through} failed: {error}") from None
        except aiohttp.ClientError:
            raise
        except ssl.SSLCertVerificationError as error:  # The SOCKS connector does not wrap it, as aiohttp does.
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None


class _SocksConnector(_Connector, aiohttp_socks.ProxyConnector):
    pass


def new_session(
    cluster: ClusterEntry, keep_alive: bool = True, is_recovering: Callable[[], bool] | None = None
) -> aiohttp.ClientSession:
    """Without `keep_alive`, each request has a new connection. While `is_recovering`, it takes turns to connect."""
    reuse: dict[str, Any] = {"keepalive_timeout": 30} if keep_alive else {"force_close": True}
    proxy = proxy_for(URL(cluster.server), cluster.proxy_url)
    url = proxy.url if proxy else None
    connector: _Connector
    if url and url.scheme.startswith("socks"):
        address = {"host": url.host, "port": url.port or _SOCKS_PORT, "username": url.user, "password": url.password}
        connector, url = _SocksConnector(proxy, is_recovering, rdns=True, **address, **reuse), None
    else:
        connector = _Connector(proxy, is_recovering, **reuse)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=url,
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
    )


def close_idle_connections(session: aiohttp.ClientSession) -> None:
    if isinstance(session.connector, _Connector):
        session.connector.close_idle()
