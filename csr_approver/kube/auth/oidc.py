"""The `oidc` auth provider: uses the kubeconfig's ID token, and renews it when it has expired.

A refresh token may work only once. So it is spent only if its successor can be saved where kubectl will look for it.
"""

import asyncio
import fcntl
import json
import time
from base64 import b64encode, urlsafe_b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import yaml

from csr_approver.documents import read_file
from csr_approver.errors import ConfigError
from csr_approver.kube.auth import tls
from csr_approver.kube.auth.kubeconfig import ClusterEntry, UserEntry
from csr_approver.kube.proxy import checked_url
from csr_approver.kube.transport import new_session
from csr_approver.text import shown

_TIMEOUT = 15


def id_token(user: UserEntry, valid_for: float) -> str:
    """One that lasts `valid_for` seconds more, or a new one. Raises ConfigError."""
    provider = user.auth_provider
    if provider is None or provider.name != "oidc":
        raise ConfigError("only the auth-provider oidc is supported, as in kubectl; use your cloud's exec plugin")
    if seconds_left(provider.config.get("id-token") or "") > valid_for:
        return str(provider.config["id-token"])
    try:
        with user.file.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # A fleet's clusters, or two commands, may share the file.
            _, node = _read(user)  # kubectl may have renewed the token since we started.
            settings = {key.value: value.value for key, value in node.value if isinstance(value.value, str)}
            if seconds_left(settings.get("id-token", "")) > valid_for:
                return str(settings["id-token"])
            _overwrite(user.file, read_file(user.file))  # If saving fails, it must fail before the renewal.
            tokens = asyncio.run(_renew(settings, user.file))
            _save(user, tokens)
    except OSError as error:
        raise ConfigError(
            f"the OIDC id-token has expired, and a new one cannot be saved in {user.file} ({error.strerror}); "
            "make the file writable, or use an exec plugin"
        ) from None
    if "id-token" not in tokens:
        raise ConfigError("the OIDC issuer gave no id_token; log in again, with the scope openid")
    return tokens["id-token"]


def seconds_left(token: str) -> float:
    """0 for what is no JWT with an expiry."""
    with suppress(IndexError, KeyError, TypeError, ValueError):
        claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    return 0


def _read(user: UserEntry) -> tuple[yaml.Node, yaml.MappingNode]:
    """The file, and the provider's `config` in it. As nodes, all other values are written back as they were typed."""

    def child(mapping: Any, name: str) -> Any:
        return {key.value: value for key, value in mapping.value}[name]

    with suppress(AttributeError, KeyError, StopIteration, TypeError, ValueError, yaml.YAMLError):
        root = yaml.compose(read_file(user.file), yaml.CSafeLoader)
        entry = next(item for item in child(root, "users").value if child(item, "name").value == user.name)
        config = child(child(child(entry, "user"), "auth-provider"), "config")
        if root and isinstance(config, yaml.MappingNode):
            return root, config
    raise ConfigError(
        f"the OIDC id-token has expired, and {user.file} has no auth-provider config to renew; log in again"
    )


def _save(user: UserEntry, tokens: dict[str, str]) -> None:
    def text(value: str) -> yaml.Node:
        return yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')

    root, config = _read(user)
    config.value = [(key, value) for key, value in config.value if key.value not in tokens]
    config.value += [(text(key), text(value)) for key, value in tokens.items()]
    _overwrite(user.file, yaml.serialize(root, encoding="utf-8", allow_unicode=True, width=2**30))


def _overwrite(path: Path, data: bytes) -> None:
    """In place, as kubectl does, which keeps the owner, the mode and any link. The file is never empty meanwhile."""
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


async def _renew(settings: dict[str, str], file: Path) -> dict[str, str]:
    """The issuer's new tokens, by their keys in the kubeconfig."""
    if missing := [key for key in ("idp-issuer-url", "client-id", "refresh-token") if not settings.get(key)]:
        raise ConfigError(f"the OIDC id-token has expired, and there is no {missing[0]} to renew it; log in again")
    key = "idp-certificate-authority"
    context = tls.new_context(tls.read_pem(key, settings.get(f"{key}-data", ""), Path(), settings.get(key, "")))

    async def ask(method: str, url: str, **options: Any) -> dict[str, Any]:
        """Raises aiohttp.ClientResponseError if the issuer refuses."""
        checked_url(url, "each address of the OIDC issuer", ("https",))
        async with (
            asyncio.timeout(_TIMEOUT),
            new_session(ClusterEntry(server=url, file=file, name="")) as session,
            session.request(method, url, ssl=context, allow_redirects=False, auto_decompress=True, **options) as answer,
        ):
            if answer.status != 200:
                raise aiohttp.ClientResponseError(answer.request_info, (), status=answer.status)
            return dict(await answer.json(content_type=None))

    issuer, client, secret = settings["idp-issuer-url"], settings["client-id"], settings.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    basic = b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    try:
        endpoint = (await ask("GET", f"{issuer.rstrip('/')}/.well-known/openid-configuration"))["token_endpoint"]
        try:
            answer = await ask("POST", endpoint, data=form, headers={"Authorization": f"Basic {basic}"})
        except aiohttp.ClientResponseError:  # Some issuers want the client in the form. Go tries both, too.
            form |= {"client_id": client, "client_secret": secret} if secret else {"client_id": client}
            answer = await ask("POST", endpoint, data=form)
    except aiohttp.ClientResponseError as error:
        problem = f"answered {error.status}; log in again"
    except aiohttp.ClientConnectorCertificateError:
        problem = f"has a certificate that is not trusted; check {key}"
    except (OSError, aiohttp.ClientError) as error:
        problem = f"cannot be reached ({str(error) or f'no answer within {_TIMEOUT} s'})"
    except (KeyError, TypeError, ValueError):
        problem = "gave an answer that is not OpenID Connect; check idp-issuer-url"
    else:
        return {name.replace("_", "-"): str(answer[name]) for name in ("id_token", "refresh_token") if answer.get(name)}
    raise ConfigError(f"the OIDC issuer {shown(issuer)} {problem}")
