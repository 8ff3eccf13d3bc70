"""What the shared flags select: a policy, and one cluster or a fleet."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import click

from csr_approver.cli import loop, options
from csr_approver.commands.deployment import Deployment
from csr_approver.controller.target import Target
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.facts.machines import MachineScope
from csr_approver.facts.management import Management
from csr_approver.fleet.config import ClusterSource, load_once
from csr_approver.fleet.discovery import MODES, Search
from csr_approver.fleet.files import DEFAULTS, ONLY_CLUSTER, PolicyFile, SingleCluster
from csr_approver.fleet.fleet import raise_open_file_limit
from csr_approver.fleet.folder import Folder
from csr_approver.fleet.installed import Installed
from csr_approver.fleet.named_policies import PolicyFolder
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.kube.client import Json
from csr_approver.observe.log import Log
from csr_approver.observe.warnings import RateLimitedWarnings
from csr_approver.text import listed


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
    installed: Installed | None = None  # what --deployed found

    @classmethod
    def of_command(cls, flags: dict[str, Any], offline: str = "") -> Self:
        """A flag typed after the command wins over one typed before it, which wins over the environment.

        `offline` is a flag in use that makes no connection, if there is one.
        """
        selection = cls(**(flags | (click.get_current_context().obj or {}) | options.typed(flags)))
        if offline and selection.deployed:
            raise ConfigError(f"{offline} makes no connection, so leave out --deployed; pass --policy FILE")
        raise_open_file_limit()
        return selection._with_release()

    def _with_release(self) -> Self:
        """Finds the release for --deployed now, because only that tells whether this is a fleet."""
        if not self.deployed:
            if self.namespace:
                raise ConfigError("--namespace goes with --deployed; CSRs have no namespace")
            return self
        if self.policy or self.is_fleet:
            raise ConfigError("--deployed cannot go with --policy or a fleet's flags: the release brings its own")

        async def find() -> Installed:
            hosts = (await self.source().read()).configs or {}
            installed = Installed(hosts[ONLY_CLUSTER], self.namespace, self.trust_kubeconfigs)
            await installed.check()
            return installed

        return replace(self, installed=loop.run(find()))

    @property
    def is_fleet(self) -> bool:
        if self.installed:
            return self.installed.is_fleet
        return self.kubeconfig_dir is not None or self.discover is not None

    @property
    def overrides(self) -> Overrides:
        return Overrides(self.as_user or "", self.as_groups, self.request_timeout)

    def _credentials(self, path: Path | None, context: str | None) -> Credentials:
        return Credentials(self.overrides.apply(kubeconfig.find(path, context)))

    def load_policy(self) -> tuple[Policy, str]:
        """The policy, and where it came from."""
        file = PolicyFile(self.policy)
        return file.policy_at_start, file.at_start.source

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

    def source(self) -> ClusterSource:
        if self.installed:
            return self.installed
        policy = PolicyFile(self.policy)
        if self.discover:
            if self.kubeconfig_dir:
                raise ConfigError("--discover cannot go with --kubeconfig-dir; run one csr-approver for each")
            search = Search(self.discover_namespace, (self.discover_selector or "").strip(), self.discover_key or "")
            return MODES[self.discover](self.management(), search, PolicyFolder(policy, self.policy_dir))
        for name in ("discover_namespace", "discover_selector", "discover_key", "policy_dir"):
            if getattr(self, name):
                raise ConfigError(f"--{name.replace('_', '-')} goes with --discover")
        if self.kubeconfig_dir is None:
            credentials = self._credentials(self.kubeconfig, self.context)
            return SingleCluster(credentials, policy, MachineScope(self.management(credentials)))
        if self.kubeconfig or self.context:
            raise ConfigError("--kubeconfig-dir cannot go with --kubeconfig or --context: each file names its cluster")
        return Folder(self.kubeconfig_dir, policy, MachineScope(self.management()), self.trust_kubeconfigs)

    async def targets(self) -> dict[str, Target | ConfigError]:
        """Each cluster as it is configured now, or what is wrong with its files."""
        if self.cluster and not self.is_fleet:
            raise ConfigError(
                "--cluster goes with --kubeconfig-dir or --discover; in one kubeconfig, choose with --context"
            )
        source = self.source()
        await source.check()
        return await load_once(source, self.overrides, self.cluster)

    async def only_target(self) -> Target:
        """For a command that names a CSR, which is in one cluster."""
        targets = await self.targets()
        if len(targets) > 1:
            raise ConfigError(f"pass --cluster with one of: {listed(targets)}")
        (target,) = targets.values()
        if isinstance(target, ConfigError):
            raise target
        return target

    def deployment(self, target: Target) -> Deployment:
        deployment = Deployment(target.policy, target.policy_source, target.machines)
        if not self.installed:
            return deployment
        release, workload, *_ = self.installed.serving[target.name]
        deployment = deployment._replace(has_this_policy=target.policy_source != DEFAULTS)
        return deployment.as_installed(release, workload, target.credentials.config.namespace)


def identify_policy(policy: Policy, source: str) -> Json:
    return {"source": source, "hash": policy.digest}


def describe_policy(policy: Json, no_hint: bool) -> str:
    hint = "; pass --deployed for the controller's own" if policy["source"] == DEFAULTS and not no_hint else ""
    return f"{policy['source']} ({policy['hash']}){hint}"
