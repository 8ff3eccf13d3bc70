"""A fleet's folder: NAME.kubeconfig, and perhaps NAME.policy.yaml, for each cluster."""

import asyncio
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from csr_approver.controller.cluster import Target
from csr_approver.core.policy import Policy
from csr_approver.core.policy_file import parse_policy
from csr_approver.documents import read_file
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.kube import kubeconfig
from csr_approver.kube.credentials import Credentials
from csr_approver.text import printable

# A near miss counts as a policy that cannot be read. Passed over, it would leave the cluster on a laxer one.
_FILE = re.compile(r"(?P<name>.+)\.kubeconfig|(?P<policy_of>.+)\.policy(\.\w+)?", re.IGNORECASE)

Content = bytes | str | None  # the file; why it cannot be read; or no such file


@dataclass(frozen=True)
class Files:
    kubeconfig: Content = None
    policy: Content = None


@dataclass
class Member:
    """The last good state of each of a cluster's files, and what is wrong with the present ones."""

    files: Files = field(default_factory=Files)
    credentials: Credentials | None = None
    policy: tuple[Policy, str] | None = None
    problems: dict[str, str] = field(default_factory=dict)


class Folder:
    def __init__(self, path: Path, default_policy: tuple[Policy, str], trusted: bool) -> None:
        self.path = path
        self.members: dict[str, Member] = {}
        self._default_policy, self._trusted = default_policy, trusted

    def scan(self) -> tuple[dict[str, Files], list[str]]:
        """Each cluster's files, and the names of the files that belong to none. Raises ConfigError."""
        try:
            # A mounted Secret keeps its versions in hidden folders.
            names = sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        except OSError as error:
            raise ConfigError(f"cannot read the folder {self.path}: {error.strerror}") from None
        matches = {name: _FILE.fullmatch(name) for name in names if name.isprintable()}
        configs = {found["name"]: self._read(name) for name, found in matches.items() if found and found["name"]}
        policies: dict[str, Content] = {}
        strays = []
        for name in names:
            found = matches.get(name)
            if found and (cluster := found["policy_of"]) in configs:
                right = f"{cluster}.policy.yaml"
                policies[cluster] = self._read(right) if right in matches else f"rename {name} to {right}"
            elif not found or not found["name"]:
                strays.append(printable(name))
        return {name: Files(config, policies.get(name)) for name, config in configs.items()}, strays

    async def load(self, name: str, files: Files) -> Member:
        member = self.members.setdefault(name, Member())
        first = member.files == Files()
        if files.kubeconfig != member.files.kubeconfig:
            member.problems.pop("kubeconfig", None)
            try:
                member.credentials = await self._credentials(name, _bytes(files.kubeconfig), member.credentials)
            except Exception as error:
                member.problems["kubeconfig"] = str(as_config_error(error, f"{name}.kubeconfig"))
        if first or files.policy != member.files.policy:
            member.problems.pop("policy", None)
            try:
                member.policy = await self._policy(name, files.policy)
            except Exception as error:
                member.problems["policy"] = str(as_config_error(error, f"{name}.policy.yaml"))
        member.files = files
        return member

    def target(self, name: str) -> Target | None:
        member = self.members.get(name)
        return (
            Target(name, member.credentials, *member.policy)
            if member and member.credentials and member.policy
            else None
        )

    def _read(self, name: str) -> bytes | str:
        path = self.path / name
        try:
            return read_file(path) if stat.S_ISREG(path.stat().st_mode) else f"{path} is not a regular file"
        except OSError as error:
            return f"cannot read {path}: {error.strerror}"
        except ConfigError as error:
            return str(error)

    async def _credentials(self, name: str, data: bytes, before: Credentials | None) -> Credentials:
        path = self.path / f"{name}.kubeconfig"
        credentials = Credentials(await asyncio.to_thread(kubeconfig.parse, {path: data}))
        if before and before.config.cluster.server == credentials.config.cluster.server:
            credentials.server_certificates = before.server_certificates
        if not (references := credentials.config.local_references):
            await credentials.get()  # Inline ones that fail now will always fail. Others are tried until they work.
        elif not self._trusted:
            raise ConfigError(
                f"{path} uses {', '.join(references)}, which would run a program or read a file here; "
                "put the credentials inline, or pass --trust-kubeconfigs if no tenant can write to the folder"
            )
        return credentials

    async def _policy(self, name: str, content: Content) -> tuple[Policy, str]:
        if content is None:
            return self._default_policy
        path = str(self.path / f"{name}.policy.yaml")
        return await asyncio.to_thread(parse_policy, _bytes(content), path), path


def _bytes(content: Content) -> bytes:
    if not isinstance(content, bytes):
        raise ConfigError(str(content))
    return content
