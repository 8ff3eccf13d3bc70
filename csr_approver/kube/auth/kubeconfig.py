"""Finds a kubeconfig, and picks one cluster and one user out of it.

The `kubernetes` package's own merger lets the last file choose the context, where kubectl lets the first, and its
errors quote whole entries with their tokens. So the choice is made here, and only a pod's account is left to it.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from csr_approver.documents import load_mapping, read_file
from csr_approver.errors import ConfigError
from csr_approver.kube.proxy import checked_url, proxy_for
from csr_approver.text import listed, shown


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, body: Any) -> Any:
        return {key: value for key, value in body.items() if value is not None} if isinstance(body, dict) else body


class _Variable(_Model):
    name: str
    value: str = ""


class ExecEntry(_Model):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = ""
    provide_cluster_info: bool = False


class _AuthProvider(_Model):
    name: str
    config: dict[str, str | None] = {}


class _Entry(_Model):
    model_config = ConfigDict(str_strip_whitespace=True, alias_generator=lambda name: name.replace("_", "-"))

    file: Path  # the one that holds this entry
    name: str

    @property
    def folder(self) -> Path:
        """Where the entry's relative paths start."""
        return self.file.parent


class ClusterEntry(_Entry):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = Field(default="", pattern=r"^([\w:-]{1,63}\.?)*$")
    proxy_url: str = ""
    disable_compression: bool = False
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
    exec: ExecEntry | None = Field(None, repr=False)
    auth_provider: _AuthProvider | None = Field(None, repr=False)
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
    request_timeout: float | None = None  # replaces each request's own

    @property
    def local_references(self) -> list[str]:
        """The keys that would make us run a program, or read or write a file."""
        keys = {
            "exec": self.user.exec,
            "auth-provider": self.user.auth_provider,
            "tokenFile": self.user.token_file,
            "client-certificate": self.user.client_certificate,
            "client-key": self.user.client_key,
            "certificate-authority": self.cluster.certificate_authority,
        }
        return [key for key, value in keys.items() if value]


class Overrides(NamedTuple):
    """--as, --as-group and --request-timeout. As in kubectl, each that is given replaces the kubeconfig's own."""

    as_user: str = ""
    as_groups: tuple[str, ...] = ()
    request_timeout: float | None = None

    def apply(self, config: Kubeconfig) -> Kubeconfig:
        user = config.user
        acting = {"as_user": self.as_user or user.as_user, "as_groups": list(self.as_groups) or user.as_groups}
        if self.as_groups and not acting["as_user"]:
            raise ConfigError("--as-group needs a user to act as; pass --as too")
        return config._replace(user=user.model_copy(update=acting), request_timeout=self.request_timeout)


def find(path: Path | None, context: str | None) -> Kubeconfig:
    """The named file, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    home = Path("~/.kube/config").expanduser()
    if path is not None:
        paths = [path.expanduser()]
    elif variable := os.environ.get("KUBECONFIG"):
        paths = [p for part in variable.split(os.pathsep) if part and (p := Path(part).expanduser()).exists()]
        if not paths:
            raise ConfigError(f"$KUBECONFIG names no file that exists ({variable}); correct it, or pass --kubeconfig")
    elif "KUBERNETES_SERVICE_HOST" in os.environ and context is None:
        return in_cluster()
    elif home.exists():
        paths = [home]
    else:
        raise ConfigError("no kubeconfig: pass --kubeconfig FILE, set $KUBECONFIG, or create ~/.kube/config")
    return parse({p: read_file(p) for p in paths}, context)


def parse(files: dict[Path, bytes], context: str | None = None) -> Kubeconfig:
    """As in kubectl, the first file that has a name, or a current context, wins."""
    source = os.pathsep.join(map(str, files))
    documents = [(path, load_mapping(data, str(path))) for path, data in files.items()]
    contexts = _named(documents, "context", source)
    if not contexts:
        raise ConfigError(f"{source} has no contexts, so it is not a kubeconfig")
    name = context or next((str(d["current-context"]) for _, d in documents if d.get("current-context")), None)
    if name is None:
        raise ConfigError(f"{source} has no current-context; set it, or pass --context with one of: {listed(contexts)}")
    chosen = _entry(_ContextEntry, contexts, "context", name, source)
    cluster = _entry(ClusterEntry, _named(documents, "cluster", source), "cluster", chosen.cluster, source)
    users = _named(documents, "user", source) if chosen.user else {"": {"file": chosen.file, "name": ""}}
    user = _entry(UserEntry, users, "user", chosen.user, source)
    if user.exec and user.exec.provide_cluster_info and cluster.extensions:
        cluster = _with_typed_extensions(cluster, next(files[p] for p in files if p.absolute() == cluster.file))
    return _checked(Kubeconfig(source, cluster, user, chosen.namespace))


def _named(documents: Iterable[tuple[Path, dict[str, Any]]], kind: str, source: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    try:
        for path, document in documents:
            for item in document.get(f"{kind}s") or ():
                name = str(item["name"])
                entries.setdefault(name, (item.get(kind) or {}) | {"file": path.absolute(), "name": name})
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
        problems = (f"{shown('.'.join(map(str, e['loc'])))}: {e['msg']}" for e in error.errors(include_input=False))
        raise ConfigError(f"{source}: {kind} {shown(name)}: {'; '.join(problems)}") from None


def _with_typed_extensions(cluster: ClusterEntry, data: bytes) -> ClusterEntry:
    """Our reader keeps every scalar as text, but a plugin expects its booleans and numbers as such."""
    try:
        clusters = _named([(cluster.file, yaml.load(data, yaml.CSafeLoader))], "cluster", str(cluster.file))
        return cluster.model_copy(update={"extensions": clusters[cluster.name]["extensions"]})
    except (KeyError, ValueError, yaml.YAMLError):
        raise ConfigError(f"{cluster.file}: the extensions for the exec plugin are not plain YAML") from None


def _checked(config: Kubeconfig) -> Kubeconfig:
    try:
        proxy_for(checked_url(config.cluster.server, "server", ("https", "http")), config.cluster.proxy_url)
    except ConfigError as error:
        raise ConfigError(f"{config.source}: {error}") from None
    return config


def in_cluster() -> Kubeconfig:
    # Imported here, because the package is slow to load and large.
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    found = Configuration()
    try:
        load_incluster_config(found, try_refresh_token=False)
    except (ConfigException, OSError) as error:
        raise ConfigError(
            f"this is a pod, but its service account is unusable: {error} "
            "Set automountServiceAccountToken, or pass --kubeconfig FILE."
        ) from None
    authority = Path(found.ssl_ca_cert)
    entry = {"file": authority, "name": ""}
    cluster = ClusterEntry.model_validate(entry | {"server": found.host, "certificate-authority": authority.name})
    user = UserEntry.model_validate(entry | {"tokenFile": "token"})
    namespace_file = authority.with_name("namespace")
    namespace = namespace_file.read_text().strip() if namespace_file.exists() else ""
    return _checked(Kubeconfig("the pod's service account", cluster, user, namespace))
