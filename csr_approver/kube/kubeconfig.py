"""Finds a kubeconfig, and picks one cluster and one user out of it.

The `kubernetes` package's own merger lets the last file choose the context, where kubectl lets the first, and its
errors quote whole entries with their tokens. So the choice is made here, and only credentials are left to it.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from yarl import URL

from csr_approver.documents import load_mapping, read_file
from csr_approver.errors import ConfigError
from csr_approver.text import listed, shown


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, alias_generator=lambda n: n.replace("_", "-"))

    folder: Path  # that of the entry's file, which its relative paths start from


class ClusterEntry(_Entry):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = Field("", pattern=r"^([\w:-]{1,63}\.?)*$")
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class UserEntry(_Entry):
    token: str = Field("", repr=False)
    token_file: str = Field("", alias="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = Field("", repr=False)
    username: str = ""
    password: str = Field("", repr=False)
    exec: dict[str, Any] = Field({}, repr=False)
    auth_provider: dict[str, Any] = Field({}, repr=False)
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _ContextEntry(_Entry):
    cluster: str
    user: str = ""
    namespace: str = ""


class Kubeconfig(NamedTuple):
    source: str  # for messages
    cluster: ClusterEntry
    user: UserEntry
    namespace: str

    @property
    def local_references(self) -> list[str]:
        """The keys that would make us run a program or read a file."""
        keys = {
            "exec": self.user.exec,
            "auth-provider": self.user.auth_provider,
            "tokenFile": self.user.token_file,
            "client-certificate": self.user.client_certificate,
            "client-key": self.user.client_key,
            "certificate-authority": self.cluster.certificate_authority,
        }
        return [key for key, value in keys.items() if value]


def find(path: Path | None, context: str | None) -> Kubeconfig:
    """The named file, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    home = Path("~/.kube/config").expanduser()
    if path is not None:
        paths = [path.expanduser()]
    elif variable := os.environ.get("KUBECONFIG"):
        paths = [p for part in variable.split(os.pathsep) if part and (p := Path(part).expanduser()).exists()]
        if not paths:
            raise ConfigError(f"$KUBECONFIG names no file that exists ({variable}); correct it, or pass --kubeconfig")
    elif incluster_config.SERVICE_HOST_ENV_NAME in os.environ and context is None:
        return _in_cluster()
    elif home.exists():
        paths = [home]
    else:
        raise ConfigError("no kubeconfig: pass --kubeconfig FILE, set $KUBECONFIG, or create ~/.kube/config")
    return parse({p: read_file(p) for p in paths}, context)


def parse(files: dict[Path, bytes], context: str | None = None) -> Kubeconfig:
    """As in kubectl, the first file that has a name, or a current context, wins."""
    source = os.pathsep.join(map(str, files))
    documents = [(path.absolute().parent, load_mapping(data, str(path))) for path, data in files.items()]
    contexts = _named(documents, "context", source)
    if not contexts:
        raise ConfigError(f"{source} has no contexts, so it is not a kubeconfig")
    name = context or next((str(d["current-context"]) for _, d in documents if d.get("current-context")), None)
    if name is None:
        raise ConfigError(f"{source} has no current-context; set it, or pass --context with one of: {listed(contexts)}")
    chosen = _entry(_ContextEntry, contexts, "context", name, source)
    cluster = _entry(ClusterEntry, _named(documents, "cluster", source), "cluster", chosen.cluster, source)
    users = _named(documents, "user", source) if chosen.user else {"": {"folder": chosen.folder}}
    _check_url(cluster.server, f"{source}: server")
    if cluster.proxy_url:
        _check_url(cluster.proxy_url, f"{source}: proxy-url")
    return Kubeconfig(source, cluster, _entry(UserEntry, users, "user", chosen.user, source), chosen.namespace)


def _named(documents: Iterable[tuple[Path, dict[str, Any]]], kind: str, source: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    try:
        for folder, document in documents:
            for item in document.get(f"{kind}s") or ():
                body = {key: value for key, value in (item.get(kind) or {}).items() if value is not None}
                entries.setdefault(str(item["name"]), body | {"folder": folder})
    except (AttributeError, KeyError, TypeError):
        raise ConfigError(f"{source}: {kind}s must be a list whose items each have `name` and `{kind}`") from None
    return entries


_E = TypeVar("_E", bound=_Entry)


def _entry(model: type[_E], entries: dict[str, dict[str, Any]], kind: str, name: str, source: str) -> _E:
    if name not in entries:
        raise ConfigError(f"{source} has no {kind} named {shown(name)}; use one of: {listed(entries)}")
    try:
        return model.model_validate(entries[name])
    except ValidationError as error:
        problems = (f"{e['loc'][0]}: {e['msg']}" for e in error.errors(include_input=False))
        raise ConfigError(f"{source}: {kind} {shown(name)}: {'; '.join(problems)}") from None


def _check_url(text: str, where: str) -> None:
    try:
        url = URL(text)
        usable = url.scheme in ("http", "https") and url.host
    except (IndexError, ValueError):
        usable = False
    if not usable:
        raise ConfigError(f"{where} must be a URL that starts with https:// or http://")


def _in_cluster() -> Kubeconfig:
    found = Configuration()
    try:
        incluster_config.load_incluster_config(found, try_refresh_token=False)
    except (ConfigException, OSError) as error:
        raise ConfigError(
            f"this is a pod, but its service account is unusable: {error} "
            "Set automountServiceAccountToken, or pass --kubeconfig FILE."
        ) from None
    token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
    namespace = token.with_name("namespace")
    base = {"folder": token.parent}
    return Kubeconfig(
        "the pod's service account",
        ClusterEntry.model_validate(base | {"server": found.host, "certificate-authority": found.ssl_ca_cert}),
        UserEntry.model_validate(base | {"tokenFile": token.name}),
        namespace.read_text().strip() if namespace.exists() else "",
    )
