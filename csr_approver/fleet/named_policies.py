"""--policy-dir: the policies that a discovered cluster can choose from, by name."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from csr_approver.errors import ConfigError, as_config_error
from csr_approver.fleet.config import Document
from csr_approver.fleet.files import PolicyFile
from csr_approver.policy.file import parse_policy
from csr_approver.text import listed, shown

ANNOTATION = "csr-approver/policy"


class Policies(NamedTuple):
    default: Document
    named: Mapping[str, Document]

    def choose(self, name: str | None) -> Document:
        """`name` is a tenant's text, so it is only ever compared with the names that we found."""
        if name is None:
            return self.default
        if name in self.named:
            return self.named[name]
        return Document(
            "an unknown policy",
            f"its annotation {ANNOTATION} names the policy {shown(name)}, which does not exist; add it to "
            f"--policy-dir as NAME.yaml, or to the chart's fleet.policies, or choose one of: {listed(self.named)}",
        )


class FollowedPolicies:
    def __init__(self, read: Callable[[], Policies]) -> None:
        """Raises ConfigError."""
        self._read = read
        self.current = self._last_read = read()
        self._unreadable, self._invalid = "", _first_invalid(self.current)

    @property
    def problem(self) -> str:
        return self._unreadable or self._invalid

    def read_again(self) -> None:
        """A change counts once two reads agree, because a file is not written at one instant."""
        try:
            latest, self._unreadable = self._read(), ""
        except ConfigError as error:
            self._unreadable = f"{error}; the policies stay as they are"
            return
        if latest == self._last_read and latest != self.current:
            self.current, self._invalid = latest, _first_invalid(latest)
        self._last_read = latest


class PolicyFolder(FollowedPolicies):
    def __init__(self, default: PolicyFile, path: Path | None) -> None:
        super().__init__(lambda: _read_folder(default, path))


def _read_folder(default: PolicyFile, path: Path | None) -> Policies:
    """Raises ConfigError."""
    if path is None:
        return Policies(default.read(), {})
    try:
        # A mounted ConfigMap keeps its versions in hidden folders.
        files = sorted(name for name in os.listdir(path) if name.endswith(".yaml") and not name.startswith("."))
    except OSError as error:
        raise ConfigError(f"cannot read the folder {path}: {error.strerror}") from None
    return Policies(default.read(), {name.removesuffix(".yaml"): Document.read(path / name) for name in files})


def _first_invalid(policies: Policies) -> str:
    """Also those that no cluster has chosen yet, so that a rollout stops at the first pod."""
    for document in policies.named.values():
        try:
            parse_policy(document.data(), document.source)
        except Exception as error:
            return "; ".join(str(as_config_error(error, document.source)).splitlines())
    return ""
