"""Turns a kubeconfig into headers and a TLS context, and keeps them fresh.

No request over TLS goes out without the credentials that the kubeconfig promises, and no error quotes them.
"""

import asyncio
import os
import ssl
import time
from base64 import b64encode
from math import inf
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from csr_approver.documents import read_file
from csr_approver.errors import ConfigError
from csr_approver.kube.auth import exec_plugin, oidc, tls
from csr_approver.kube.auth.kubeconfig import Kubeconfig, UserEntry

REREAD_SECONDS = 60  # files are rotated under us
_RENEW_EARLY = 10  # seconds before a credential expires
_LOAD_TIMEOUT = 60
_MIN_INTERVAL = 2  # between loads, so that a run of 401s or a failing plugin is no hot loop


class Access(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class Credentials:
    def __init__(self, config: Kubeconfig) -> None:
        self.config = config
        self.server_certificates: dict[bytes, float] = {}  # DER, and when a handshake last showed it
        self._current: Access | ConfigError | None = None
        self._loaded = self._expires = 0.0
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._from_plugin: exec_plugin.ExecCredential | None = None
        self._lock = asyncio.Lock()
        self._loading: asyncio.Future[tuple[Access, float]] | None = None

    async def get(self) -> Access:
        """Raises ConfigError."""
        if self._current is None or time.monotonic() >= self._expires:
            async with self._lock:
                if self._current is None or time.monotonic() >= self._expires:
                    await self._refresh()
        if isinstance(self._current, Access):
            return self._current
        raise ConfigError(str(self._current))

    def refused(self, access: Access) -> None:
        """The server answered 401: load again, even if these have not expired."""
        if access is self._current:
            self._from_plugin = None
            self._expires = min(self._expires, self._loaded + _MIN_INTERVAL)

    async def _refresh(self) -> None:
        lifetime = 0.0
        if self._loading is None or self._loading.done():  # A plugin that hangs is not started again beside itself.
            self._loading = asyncio.ensure_future(asyncio.to_thread(self._load))
        try:
            async with asyncio.timeout(None if os.isatty(0) else _LOAD_TIMEOUT):  # A person may be logging in.
                self._current, lifetime = await asyncio.shield(self._loading)
        except TimeoutError:
            self._current = ConfigError(f"{self.config.source}: no credentials after {_LOAD_TIMEOUT} s")
        except ConfigError as error:
            self._from_plugin = None
            self._current = ConfigError(f"{self.config.source}: {error}")
        self._loaded = time.monotonic()
        self._expires = self._loaded + max(lifetime, _MIN_INTERVAL)

    def _load(self) -> tuple[Access, float]:
        """Also returns for how many seconds it is good."""
        cluster, user = self.config.cluster, self.config.user
        headers = _impersonation(user)
        if URL(cluster.server).scheme == "http":  # As in kubectl, credentials are not sent in clear.
            return Access(_checked(headers), self._tls_context(b"", b"", b"")), inf
        authority = tls.read_pem(
            "certificate-authority", cluster.certificate_authority_data, cluster.folder, cluster.certificate_authority
        )
        certificate = tls.read_pem(
            "client-certificate", user.client_certificate_data, user.folder, user.client_certificate
        )
        key = tls.read_pem("client-key", user.client_key_data, user.folder, user.client_key)
        authorization, lifetime = _authorization(user)
        if user.exec and not (authorization or certificate):
            issued = self._from_plugin
            if issued is None or issued.expires - time.time() <= _RENEW_EARLY:
                issued = self._from_plugin = exec_plugin.run(user.exec, self.config, authority)
            authorization = f"Bearer {issued.token}" if issued.token else ""
            certificate, key, lifetime = issued.certificate, issued.key, issued.expires - time.time()
        if authorization:
            headers.append(("Authorization", authorization))
        access = Access(_checked(headers), self._tls_context(authority, certificate, key))
        return access, min(lifetime - _RENEW_EARLY, REREAD_SECONDS if self.config.local_references else inf)

    def _tls_context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        material = authority, certificate, key
        if self._tls is None or self._tls[0] != material:  # A new context means new connections.
            context = tls.new_context(*material, insecure=self.config.cluster.insecure_skip_tls_verify)
            context.server_name = self.config.cluster.tls_server_name.rstrip(".")
            context.on_certificate = self._note_certificate
            self._tls = material, context
        return self._tls[1]

    def _note_certificate(self, der: bytes) -> None:
        self.server_certificates[der] = time.monotonic()


def _authorization(user: UserEntry) -> tuple[str, float]:
    """The header from all but an exec plugin, in client-go's order, and the seconds until it expires."""
    if user.exec and user.auth_provider:
        raise ConfigError("exec and auth-provider are both set; keep one")
    if user.token or user.token_file:
        if user.username:
            raise ConfigError("a token and a username are both set; keep one")
        return f"Bearer {_token(user)}", inf
    if user.username:
        return f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}", inf
    if user.auth_provider:
        token = oidc.id_token(user, valid_for=_RENEW_EARLY)
        return f"Bearer {token}", oidc.seconds_left(token)
    return "", inf


def _token(user: UserEntry) -> str:
    """The token file's, if there is one that can be read, else the inline one."""
    path = user.folder / user.token_file
    try:
        from_file = read_file(path).decode("utf-8-sig", errors="replace").strip() if user.token_file else ""
    except ConfigError:
        if not user.token:
            raise
        return user.token
    if not (from_file or user.token):
        raise ConfigError(f"the token file {path} is empty")
    return from_file or user.token


def _impersonation(user: UserEntry) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    headers += [
        (f"Impersonate-Extra-{quote(k, safe='')}", v) for k, values in user.as_user_extra.items() for v in values
    ]
    headers = [(name, value) for name, value in headers if value]
    if headers and not user.as_user:
        raise ConfigError("as-groups, as-uid and as-user-extra need a user to act as; set `as` too")
    return headers


def _checked(headers: list[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    if not all(value.isprintable() for _, value in headers):
        raise ConfigError("the token or the user to act as holds a line end or a control character")
    return tuple(headers)
