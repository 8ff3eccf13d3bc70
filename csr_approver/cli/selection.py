"""What the shared flags select: a policy, and one cluster or a fleet."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import click

from csr_approver.cli import loop, options, output
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.facts.machines import MachineScope
from csr_approver.facts.management import Management
from csr_approver.facts.target import Target
from csr_approver.fleet.config import ClusterSource, load_once
from csr_approver.fleet.discovery import MODES, Search
from csr_approver.fleet.files import SingleCluster
from csr_approver.fleet.folder import Folder
from csr_approver.fleet.releases import ReleaseClusters, Wanted
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.observe.log import Log
from csr_approver.observe.warnings import RateLimitedWarnings
from csr_approver.policy.release import Release
from csr_approver.policy.store import Policies, PolicyFiles
from csr_approver.text import listed

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    kubeconfig: Path | None
    context: str | None
    as_user: str | None
    as_groups: tuple[str, ...]
    kubeconfig_dir: Path | None
    trust_kubeconfigs: bool
    management_kubeconfig: Path | None
    discover: str | None
    discover_namespace: tuple[str, ...]
    discover_selector: str | None
    discover_key: str | None
    policy_dir: Path | None
    policy: Path | None
    deployed: bool
    namespace: str | None
    request_timeout: float | None = None  # This and the next are not for the controller.
    cluster: str | None = None
    or_defaults: bool = False
    approves: bool = False

    @classmethod
    def of_command(
        cls, flags: dict[str, Any], offline: str = "", or_defaults: bool = False, approves: bool = False
    ) -> Self:
        """A flag typed after the command wins over one typed before it, which wins over the environment.

        `offline` is a flag in use that makes no connection, if there is one. With `or_defaults`, the defaults stand in
        for a release's invalid policy, if its pods' own is unknown. A run that `approves` uses the defaults only where
        it knows that no release is installed. With --deployed, this connects to the cluster.
        """
        flags = flags | (click.get_current_context().obj or {}) | options.typed(flags)
        selection = cls(**flags, or_defaults=or_defaults, approves=approves)
        if flag := "--deployed" if selection.deployed else "--namespace" if selection.namespace else "":
            if offline:
                raise ConfigError(f"{offline} makes no connection, so leave out {flag}; pass --policy FILE")
            if selection.policy or selection.kubeconfig_dir or selection.discover:
                raise ConfigError(f"{flag} cannot go with --policy or a fleet's flags: the release brings its own")
        if selection.deployed:  # Only the release tells whether this is a fleet.
            loop.run(selection.source.check())
        return selection

    @property
    def is_fleet(self) -> bool:
        return self.source.is_fleet if self.deployed else bool(self.kubeconfig_dir or self.discover)

    @property
    def releases(self) -> list[Release]:
        """Those that `targets` has found."""
        return self.source.found if isinstance(self.source, ReleaseClusters) else []

    @property
    def overrides(self) -> Overrides:
        return Overrides(self.as_user or "", self.as_groups, self.request_timeout)

    def _credentials(self, path: Path | None, context: str | None) -> Credentials:
        return Credentials(self.overrides.apply(kubeconfig.find(path, context)))

    @cached_property
    def policy_files(self) -> PolicyFiles:
        return PolicyFiles(self.policy, self.policy_dir)

    def load_policy(self) -> tuple[Policy, str]:
        """That of --policy, else the defaults; and where it came from."""
        policy, source, problem = self.policy_files.at_start
        if policy is None:
            raise ConfigError(problem)
        return policy, source

    def management(self, own: Credentials | None = None) -> Management:
        """`own` is what --kubeconfig or the pod's account reaches, if that has been read already."""

        def find() -> Credentials:
            if self.management_kubeconfig:
                return self._credentials(self.management_kubeconfig, None)
            return own or self._credentials(self.kubeconfig, self.context)

        management = Management(find, RateLimitedWarnings(Log(), server="").set)
        if self.management_kubeconfig:
            _ = management.credentials  # A mistake in the file stops the start, even if no policy needs it yet.
        return management

    @cached_property
    def source(self) -> ClusterSource:
        """Its policy is that of --policy, else the installed release's, else the defaults."""
        policies = self.policy_files
        if self.discover:
            if self.kubeconfig_dir:
                raise ConfigError("--discover cannot go with --kubeconfig-dir; run one csr-approver for each")
            search = Search(self.discover_namespace, (self.discover_selector or "").strip(), self.discover_key or "")
            return MODES[self.discover](self.management(), search, Policies(policies.read))
        for name in ("discover_namespace", "discover_selector", "discover_key", "policy_dir"):
            if getattr(self, name):
                raise ConfigError(f"--{name.replace('_', '-')} goes with --discover")
        if self.kubeconfig_dir is None:
            credentials = self._credentials(self.kubeconfig, self.context)
            machines = MachineScope(self.management(credentials))
            if self.policy:
                return SingleCluster(credentials, policies, machines)
            wanted = Wanted(self.namespace, self.deployed, self.trust_kubeconfigs, self.or_defaults, self.approves)
            return ReleaseClusters(credentials, machines, wanted)
        if self.kubeconfig or self.context:
            raise ConfigError("--kubeconfig-dir cannot go with --kubeconfig or --context: each file names its cluster")
        return Folder(self.kubeconfig_dir, policies, MachineScope(self.management()), self.trust_kubeconfigs)

    async def targets(self) -> dict[str, Target | ConfigError]:
        """Each cluster as it is configured now, or what is wrong with its files."""
        if self.cluster and not self.is_fleet:
            raise ConfigError(
                "--cluster goes with --kubeconfig-dir or --discover; in one kubeconfig, choose with --context"
            )
        self.load_policy()  # A mistake in --policy stops a whole fleet.
        await self.source.check()
        return await load_once(self.source, self.overrides, self.cluster, output.warning)

    async def on_each(self, work: Callable[[Target], Awaitable[T]]) -> dict[str, T | ConfigError]:
        """All the clusters at once. One that fails stops no other."""

        async def one(name: str, target: Target | ConfigError) -> T | ConfigError:
            try:
                return await work(target) if isinstance(target, Target) else target
            except Exception as error:
                return as_config_error(error, f"the cluster {name}")

        targets = await self.targets()
        return dict(zip(targets, await asyncio.gather(*map(one, targets, targets.values())), strict=True))

    async def only_target(self) -> Target:
        """For a command that names a CSR, which is in one cluster."""
        targets = await self.targets()
        if len(targets) > 1:
            raise ConfigError(f"pass --cluster with one of: {listed(targets)}")
        (target,) = targets.values()
        if isinstance(target, ConfigError):
            raise target
        return target
