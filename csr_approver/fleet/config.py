"""From a cluster's kubeconfig and policy, as some source found them, to a Target. Keeps the last good one of each."""

import asyncio
import stat
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from csr_approver.controller.target import Target
from csr_approver.core.policy import Policy
from csr_approver.documents import read_file
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.facts.machines import MachineScope
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.policy.file import parse_policy
from csr_approver.text import listed, shown


class NoClustersError(ConfigError):
    """A fleet is empty."""


class Document(NamedTuple):
    source: str  # for messages, such as a file's path
    content: bytes | str  # or why it cannot be read

    @classmethod
    def read(cls, path: Path) -> "Document":
        """Of a regular file only: reading a pipe could hang."""
        try:
            is_regular = stat.S_ISREG(path.stat().st_mode)
            return cls(str(path), read_file(path) if is_regular else f"{path} is not a regular file")
        except OSError as error:
            return cls(str(path), f"cannot read {path}: {error.strerror}")
        except ConfigError as error:
            return cls(str(path), str(error))

    def data(self) -> bytes:
        """Raises ConfigError."""
        if isinstance(self.content, str):
            raise ConfigError(self.content)
        return self.content


class ClusterConfig(NamedTuple):
    kubeconfig: Document | Credentials  # The latter are the operator's own.
    policy: Document
    machines: MachineScope
    # Empty if the kubeconfig may run a program or read a file; else what to tell someone whose kubeconfig does.
    distrust: str = ""
    policy_is_chosen: bool = False  # by its name, so that no other policy may stand in for it


class Clusters(NamedTuple):
    """What a source found. With `configs` None it could not look, and the clusters stay as they are."""

    configs: Mapping[str, ClusterConfig] | None
    warning: str = ""
    is_healthy: bool = True  # False if `configs` may be out of date or incomplete, or a named policy is invalid


class ClusterSource(Protocol):
    is_fleet: bool

    async def check(self) -> None:
        """Raises ConfigError for a mistake that should stop the start."""

    async def read(self) -> Clusters:
        """As they are now."""

    def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        """As they are now, and at least once after each change. One that `is_failing` may need new credentials."""


@dataclass
class _Member:
    config: ClusterConfig | None = None
    credentials: Credentials | None = None
    policy: tuple[Policy, str] | None = None
    problems: dict[str, str] = field(default_factory=dict)


class _ParsedPolicy(NamedTuple):
    document: Document
    last_good: Policy | None
    problem: str


class Loader:
    def __init__(self, overrides: Overrides) -> None:
        self._overrides = overrides
        self._members: dict[str, _Member] = {}
        self._policies: dict[str, _ParsedPolicy] = {}  # by source; many clusters share one

    @property
    def problems(self) -> dict[str, list[str]]:
        """For each cluster, what is wrong with its present configuration."""
        return {name: list(member.problems.values()) for name, member in self._members.items()}

    def has_loaded(self, name: str, config: ClusterConfig) -> bool:
        return name in self._members and self._members[name].config == config

    def target(self, name: str) -> Target | None:
        """None unless both its kubeconfig and its policy have been valid."""
        member = self._members.get(name)
        if member and member.config and member.credentials and member.policy:
            return Target(name, member.credentials, *member.policy, member.config.machines)
        return None

    async def load(self, name: str, config: ClusterConfig) -> list[str]:
        """Returns the problems of what has changed."""
        member = self._members.setdefault(name, _Member())
        old, member.config, found = member.config, config, {}
        if old is None or config.kubeconfig != old.kubeconfig:
            found["kubeconfig"] = await self._load_credentials(member, config)
        if old is None or config.policy != old.policy:
            found["policy"] = await self._load_policy(member, config)
        member.problems = {part: problem for part, problem in (member.problems | found).items() if problem}
        return list(filter(None, found.values()))

    def keep_only(self, configs: Mapping[str, ClusterConfig]) -> None:
        sources = {config.policy.source for config in configs.values()}
        self._members = {name: member for name, member in self._members.items() if name in configs}
        self._policies = {source: parsed for source, parsed in self._policies.items() if source in sources}

    async def _load_credentials(self, member: _Member, config: ClusterConfig) -> str:
        given = config.kubeconfig
        if isinstance(given, Credentials):
            member.credentials = given
            return ""
        try:
            parsed = await asyncio.to_thread(kubeconfig.parse, {Path(given.source): given.data()})
            credentials = Credentials(self._overrides.apply(parsed))
            if not (references := credentials.config.local_references):
                await credentials.get()  # Inline ones that fail now will always fail. Others are tried until they work.
            elif config.distrust:
                uses = ", ".join(references)
                return f"{given.source} uses {uses}, which would run a program or read a file here; {config.distrust}"
        except Exception as error:
            return str(as_config_error(error, given.source))
        if member.credentials and member.credentials.config.cluster.server == credentials.config.cluster.server:
            credentials.server_certificates.update(member.credentials.server_certificates)
        member.credentials = credentials
        return ""

    async def _load_policy(self, member: _Member, config: ClusterConfig) -> str:
        parsed = await self._parse(config.policy)
        if config.policy_is_chosen and member.policy and member.policy[1] != config.policy.source:
            member.policy = None
        if parsed.last_good and not (parsed.problem and member.policy):
            try:
                config.machines.check(parsed.last_good)
            except ConfigError as error:
                return parsed.problem or f"{config.policy.source}: {error}"
            member.policy = parsed.last_good, config.policy.source
        return parsed.problem

    async def _parse(self, document: Document) -> _ParsedPolicy:
        parsed = self._policies.get(document.source)
        if parsed is None or parsed.document != document:
            last_good = parsed.last_good if parsed else None
            try:
                if last_good and last_good.to_json() and not document.data().strip():
                    # This is what a failed `command > policy.yaml` leaves, and the defaults may well be looser.
                    raise ConfigError(
                        f"{document.source} has become empty; to go back to the defaults, write {{}} in it"
                    )
                parsed = _ParsedPolicy(
                    document, await asyncio.to_thread(parse_policy, document.data(), document.source), ""
                )
            except Exception as error:
                parsed = _ParsedPolicy(document, last_good, str(as_config_error(error, document.source)))
            self._policies[document.source] = parsed
        return parsed


async def load_once(
    source: ClusterSource, overrides: Overrides, only: str | None = None
) -> dict[str, Target | ConfigError]:
    """Each cluster as it is configured now, or what is wrong with that. Raises ConfigError."""
    configs, warning, _ = await source.read()
    if configs is None:
        raise ConfigError(warning)
    if only and only not in configs:
        raise ConfigError(f"there is no cluster named {shown(only)}; the clusters are: {listed(configs)}")
    if not configs:
        raise NoClustersError(warning)
    loader, targets = Loader(overrides), {}
    for name in [only] if only else configs:
        problems = await loader.load(name, configs[name])
        targets[name] = loader.target(name) or ConfigError("\n".join(problems))
    return targets
