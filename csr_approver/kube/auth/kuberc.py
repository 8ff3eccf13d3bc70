"""kubectl's preferences file, as far as it says which exec plugins may run."""

import os
import shutil
from pathlib import Path
from typing import Any

from csr_approver.documents import load_all, read_file
from csr_approver.errors import ConfigError
from csr_approver.text import shown

_POLICY, _ALLOWLIST = "credentialPluginPolicy", "credentialPluginAllowlist"


def check_plugin(program: str) -> None:
    """Raises ConfigError if it may not run. Unlike kubectl, also if the file is broken, since it may forbid it."""
    named = os.environ.get("KUBERC")
    path = named or os.path.expanduser("~/.kube/kuberc")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false" or not (named or os.path.exists(path)):
        return
    for preferences in load_all(read_file(Path(path)), path):
        if not isinstance(preferences, dict):
            raise ConfigError(f"{path} must hold `key: value` lines, with a space after each colon")
        if reason := _why_not(program, preferences.get(_POLICY) or "AllowAll", preferences.get(_ALLOWLIST)):
            raise ConfigError(f"{path} does not let the exec plugin {shown(program)} run: {reason}")


def _why_not(program: str, policy: object, allowlist: Any) -> str:
    if policy not in ("AllowAll", "DenyAll", "Allowlist"):
        return f"{_POLICY} must be AllowAll, DenyAll or Allowlist, not {shown(str(policy))}"
    if policy == "DenyAll":
        return f"{_POLICY} is DenyAll; if you trust the plugin, set it to Allowlist, and add it to {_ALLOWLIST}"
    if policy == "AllowAll":
        return "" if allowlist is None else f"{_ALLOWLIST} needs `{_POLICY}: Allowlist`"
    if not isinstance(allowlist, list) or not all(isinstance(entry, dict) for entry in allowlist):
        return f"{_ALLOWLIST} must be a list of `command: PROGRAM`"
    # kubectl 1.35 has `name`, which later became `command`. Links are not followed, as in kubectl.
    allowed = (shutil.which(str(entry.get("command") or entry.get("name") or "")) for entry in allowlist)
    if os.path.abspath(program) in map(os.path.abspath, filter(None, allowed)):
        return ""
    return f"if you trust it, add it to {_ALLOWLIST}"
