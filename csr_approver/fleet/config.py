"""From a cluster's kubeconfig and policy, as some source found them, to a Target."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from yarl import URL

from csr_approver.core.policy import Policy
from csr_approver.documents import Document
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.facts.machines import MachineScope
from csr_approver.facts.target import Target
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.policy.bindings import Binding
from csr_approver.policy.release import Release
from csr_approver.policy.store import PolicyStore
from csr_approver.text import listed, shown


class NoClustersError(ConfigError):
    """A fleet is empty."""


class ClusterConfig(NamedTuple):
    kubeconfig: Document | Credentials  # The latter are the operator's own.
    policy: Document
    machines: MachineScope
    # Empty if the kubeconfig may run a program or read a file; else what to tell someone whose kubeconfig does.
    if_not_inline: str = ""
    is_discovered: bool = False  # A tenant may then have written the kubeconfig, and chosen the policy by its name.
    release: Release | None = None
    orphans: tuple[Binding, ...] = ()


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


class Loader:
    """A cluster whose new configuration cannot be used goes on as it is."""

    def __init__(self, overrides: Overrides) -> None:
        self._overrides = overrides
        self._members: dict[str, _Member] = {}
        self._policies, self._parsing = PolicyStore(), asyncio.Lock()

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
            config = member.config
            return Target(name, member.credentials, *member.policy, config.machines, config.release, config.orphans)
        return None

    async def load(self, name: str, config: ClusterConfig) -> list[str]:
        """Returns the problems of what has changed."""
        member = self._members.setdefault(name, _Member())
        old, member.config, found = member.config, config, {}
        if old is None or config.kubeconfig != old.kubeconfig:
            found["kubeconfig"] = await self._load_credentials(member, config)
        if old is None or config.policy != old.policy:
            if old and config.is_discovered and config.policy.source != old.policy.source:
                member.policy = None  # No other policy may stand in for the one that it names.
            found["policy"] = await self._load_policy(member, config)
        member.problems = {part: problem for part, problem in (member.problems | found).items() if problem}
        return list(filter(None, found.values()))

    def keep_only(self, configs: Mapping[str, ClusterConfig]) -> None:
        self._members = {name: member for name, member in self._members.items() if name in configs}
        self._policies.keep_only({config.policy.source for config in configs.values()})

    async def _load_credentials(self, member: _Member, config: ClusterConfig) -> str:
        given = config.kubeconfig
        if isinstance(given, Credentials):
            member.credentials = given
            return ""
        try:
            parsed = await asyncio.to_thread(kubeconfig.parse, {Path(given.source): given.data()})
            if config.is_discovered and URL(parsed.cluster.server).scheme != "https":
                return f"{given.source}: server: a discovered cluster must be reached by https, not in plain text"
            credentials = Credentials(self._overrides.apply(parsed))
            if not (references := credentials.config.local_references):
                await credentials.get()  # Inline ones that fail now will always fail. Others are tried until they work.
            elif config.if_not_inline:
                uses = f"{', '.join(references)}, which would run a program or read a file here"
                return f"{given.source} uses {uses}; {config.if_not_inline}"
        except Exception as error:
            return str(as_config_error(error, given.source))
        if member.credentials and member.credentials.config.cluster.server == credentials.config.cluster.server:
            credentials.server_certificates.update(member.credentials.server_certificates)
        member.credentials = credentials
        return ""

    async def _load_policy(self, member: _Member, config: ClusterConfig) -> str:
        async with self._parsing:  # Clusters that share a policy wait for one parse of it.
            policy, source, problem = await asyncio.to_thread(self._policies.load, config.policy)
        if policy:
            try:
                config.machines.check(policy)
                member.policy = policy, source
            except ConfigError as error:
                return problem or f"{source}: {error}"
        return problem


async def load_once(
    source: ClusterSource, overrides: Overrides, only: str | None, warn: Callable[[str], None]
) -> dict[str, Target | ConfigError]:
    """Each cluster as it is configured now, or what is wrong with that. Raises ConfigError."""
    configs, warning, _ = await source.read()
    if configs is None:
        raise ConfigError(warning)
    if only and only not in configs:
        raise ConfigError(f"there is no cluster named {shown(only)}; the clusters are: {listed(configs)}")
    if not configs:
        raise NoClustersError(warning)
    if warning:
        warn(warning)
    loader, targets = Loader(overrides), {}
    for name in [only] if only else configs:
        problems = await loader.load(name, configs[name])
        targets[name] = loader.target(name) or ConfigError("\n".join(problems))
    return targets
