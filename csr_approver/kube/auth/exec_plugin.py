"""Runs a kubeconfig's exec plugin, as client-go does.

The `kubernetes` package's loader only logs a plugin's failure, and then goes on with no credentials.
"""

import json
import os
import shutil
import subprocess
from base64 import b64encode
from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from csr_approver.documents import load_mapping
from csr_approver.errors import ConfigError
from csr_approver.kube.auth import kuberc
from csr_approver.kube.auth.kubeconfig import ClusterEntry, ExecEntry, Kubeconfig
from csr_approver.text import shown

_KILL_SECONDS = 600  # long enough for a person to log in
_EXTENSION = "client.authentication.k8s.io/exec"


class ExecCredential(NamedTuple):
    token: str
    certificate: bytes
    key: bytes
    expires: float  # seconds since the epoch


def run(plugin: ExecEntry, config: Kubeconfig, authority: bytes) -> ExecCredential:
    """Raises ConfigError, which never quotes the plugin's stdout. Its stderr is ours, since it prompts there."""
    name = f"the exec plugin {shown(plugin.command)}"
    program = shutil.which(config.user.folder / plugin.command if os.sep in plugin.command else plugin.command)
    if program is None:
        hint = shown(" ".join(plugin.install_hint.split()) or "Install it, or correct `command`.")
        raise ConfigError(f"{name} cannot be run: it is not found, or not executable. {hint}")
    kuberc.check_plugin(str(program))
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ConfigError(f"{name} has interactiveMode: Always, but standard input is not a terminal; run it in one")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(config.cluster, authority)
    request = json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}, default=str)
    try:
        result = subprocess.run(
            [program, *plugin.args],
            env=os.environ | {v.name: v.value for v in plugin.env} | {"KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_KILL_SECONDS,
        )
    except (OSError, ValueError) as error:
        raise ConfigError(f"{name} cannot be run: {error}") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{name} was killed after {_KILL_SECONDS} s; run it by hand to see why it hangs") from None
    if result.returncode:
        raise ConfigError(f"{name} exited with {result.returncode}; see what it printed, or run it by hand")
    try:
        return _credential(load_mapping(result.stdout, name), plugin.api_version)
    except (AttributeError, ConfigError, KeyError, TypeError, ValueError):
        raise ConfigError(
            f"{name} printed no valid ExecCredential; it must be of {plugin.api_version}, "
            "with a token, or a certificate and its key, in its status"
        ) from None


def _cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, Any]:
    keys = {"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url", "disable_compression"}
    info = cluster.model_dump(by_alias=True, exclude_defaults=True, include=keys)
    if authority:
        info["certificate-authority-data"] = b64encode(authority).decode()
    info["config"] = next((e.get("extension") for e in cluster.extensions if e.get("name") == _EXTENSION), None)
    return info


def _credential(answer: dict[str, Any], api_version: str) -> ExecCredential:
    status = answer["status"]
    token, certificate, key = (status.get(field) or "" for field in ("token", "clientCertificateData", "clientKeyData"))
    if answer["apiVersion"] != api_version or not (token or certificate) or bool(certificate) != bool(key):
        raise ValueError
    expiry = status.get("expirationTimestamp")
    expires = datetime.fromisoformat(expiry).timestamp() if expiry else inf
    return ExecCredential(token.strip(), certificate.encode(), key.encode(), expires)
