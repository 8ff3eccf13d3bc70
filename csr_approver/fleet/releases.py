"""Without --policy: the clusters that the installed release serves, with the policies that it has for them."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple

from csr_approver.documents import Document
from csr_approver.errors import ConfigError
from csr_approver.facts import permissions
from csr_approver.facts.machines import MachineScope
from csr_approver.fleet.config import ClusterConfig, Clusters
from csr_approver.fleet.discovery import MODES, Search
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.fleet.folder import clusters_in
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.resources import CONFIG_MAPS, SECRETS, Permission
from csr_approver.policy.bindings import Binding
from csr_approver.policy.release import SYSTEM_NAMESPACE, Deployment, Release, find_bindings, find_releases
from csr_approver.policy.store import DEFAULTS, Policies
from csr_approver.text import listed

_READ_EVERY_SECONDS = 5
_LOOK = Permission("list", CONFIG_MAPS._replace(namespace=SYSTEM_NAMESPACE))
# The release's own --trust-kubeconfigs is about its pod, and says nothing of what may run on this machine.
_IF_NOT_INLINE = "pass --trust-kubeconfigs if no tenant can write to the release's Secrets"


class UnknownPolicyError(ConfigError):
    """This cluster may have a policy that we cannot see, and the defaults may approve what that one holds."""


class Wanted(NamedTuple):
    """What the flags say about the release."""

    namespace: str | None
    deployed: bool
    trust_kubeconfigs: bool
    or_defaults: bool  # in place of an invalid policy; only for a command that writes nothing, and says so
    approves: bool  # The defaults will then not do, unless we know that no release is installed.


class ReleaseClusters:
    """One ordinary release. Or, with --deployed, every fleet's, since a large fleet is split among several."""

    def __init__(self, credentials: Credentials, machines: MachineScope, wanted: Wanted) -> None:
        """`credentials` reach the cluster in which the chart is installed."""
        self._credentials, self._machines, self._wanted = credentials, machines, wanted
        self._insists = wanted.deployed or bool(wanted.namespace)
        self._may_look = True if self._insists else None  # None until we have asked
        self.found: list[Release] = []
        self.is_fleet = False
        self._bindings: list[Binding] = []  # read only while no release is found

    async def check(self) -> None:
        await self._credentials.get()
        if self._insists and not self.found:
            await self._find()

    async def read(self) -> Clusters:
        if not self.found:
            await self._find()
        if not self.found:
            return self._without_release()
        configs, warnings, all_healthy = {}, [], True
        for release in self.found:
            clusters, warning, is_healthy = await self._clusters_of(release)
            if clusters is None:
                return Clusters(None, warning)
            warnings.append(warning)
            all_healthy &= is_healthy
            for name, config in clusters.items():
                configs[f"{name}@{release}" if name in configs else name] = config._replace(release=release)
        return Clusters(configs, "; ".join(filter(None, warnings)), all_healthy)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        """Until the first look has worked, there is no cluster: the defaults might approve what the release holds."""
        while True:
            try:
                if self.found:
                    await self._find()
                clusters = await self.read()
            except UnknownPolicyError:
                raise
            except ConfigError as error:
                clusters = Clusters(None, f"cannot follow the installed policy: {error}")
            yield clusters
            await asyncio.sleep(1 if clusters.configs is None else _READ_EVERY_SECONDS)

    def _only(self, policy: Document, orphans: tuple[Binding, ...] = ()) -> Clusters:
        return Clusters({ONLY_CLUSTER: ClusterConfig(self._credentials, policy, self._machines, orphans=orphans)})

    def _without_release(self) -> Clusters:
        """Raises UnknownPolicyError."""
        orphans = tuple(binding for binding in self._bindings if not binding.runs_elsewhere)
        if not self._may_look:
            doubt = "we may not look for an installed release"
        elif orphans:
            doubt = f"the admission policy binding {orphans[0].name} is still there, but its release is gone"
        elif self._bindings:
            doubt = "the release has rbac.only, so its policy is in another cluster"
        else:
            return self._only(DEFAULTS)
        if self._wanted.approves:
            raise UnknownPolicyError(
                f"{doubt}. The defaults might approve what this cluster's policy holds, so nothing is approved. Pass "
                "--policy FILE, with the policy or the chart's values; for the defaults, write {} in that file"
            )
        return self._only(DEFAULTS._replace(source=f"{DEFAULTS.source}, since {doubt}"), orphans)

    async def _find(self) -> None:
        async with aclosing(Client(self._credentials)) as client:
            try:
                # Asking first leaves no refusal in the API server's audit log.
                if self._may_look is None:
                    self._may_look = not await permissions.missing(client, [_LOOK])
                if self._may_look:
                    self._choose(await self._look(client))
            except ApiError as error:
                if error.status != 403 or self._insists or self.found:
                    raise ConfigError(_describe(error, client.server)) from None
                self._may_look = False

    async def _look(self, client: Client) -> list[Release]:
        """A release that has no ClusterRoleBinding is found by its admission policies. Raises ApiError."""
        releases = await find_releases(client, self._wanted.namespace, self._wanted.deployed)
        if releases or self._wanted.namespace:
            return releases
        self._bindings = await find_bindings(client)
        for namespace in sorted({binding.namespace for binding in self._bindings if binding.namespace}):
            releases += await find_releases(client, namespace, self._wanted.deployed)
        return releases

    def _choose(self, releases: list[Release]) -> None:
        if self.found:  # What we serve must not turn into something else when a release is removed.
            known = {(str(release), release.is_fleet) for release in self.found}
            is_trial = all(release.dry_run and not release.is_fleet for release in self.found)  # A real one takes over.
            releases = [one for one in releases if (str(one), one.is_fleet) in known or (is_trial and not one.is_fleet)]
        if not releases and (self._insists or self.found):
            where = self._wanted.namespace or f"{SYSTEM_NAMESPACE}, or where the chart's ClusterRoleBindings point"
            fleets = "" if self._wanted.deployed else "; a fleet's release needs --deployed"
            raise ConfigError(f"found no release in {where}; name its namespace with -n, or pass --policy FILE{fleets}")
        ordinary = [release for release in releases if not release.is_fleet]
        ordinary = [release for release in ordinary if not release.dry_run] or ordinary
        if len(ordinary) > 1:
            raise ConfigError(f"found the releases {listed(list(map(str, ordinary)))}; choose one with -n NAMESPACE")
        self.found = ordinary or releases
        self.is_fleet = any(release.is_fleet for release in self.found)

    async def _clusters_of(self, release: Release) -> Clusters:
        deployment = release.deployment
        default = DEFAULTS if self._wanted.or_defaults and not release.has_valid_policy else release.policies[None]
        if not (release.is_fleet and isinstance(deployment, Deployment)):
            return self._only(default)
        if deployment.values_of("--discover"):
            return await self._discover(release, deployment, Policies(lambda: {**release.policies, None: default}))
        place, files = f"the folder of release {release}", await self._mounted_files(release, deployment)
        if_not_inline = "" if self._wanted.trust_kubeconfigs else _IF_NOT_INLINE
        return clusters_in(
            place, files, lambda name: Document(f"{place}: {name}", files[name]), default, self._machines, if_not_inline
        )

    async def _discover(self, release: Release, deployment: Deployment, policies: Policies) -> Clusters:
        """As the release's pods do, but with our own rights."""
        management, values_of = self._machines.management, deployment.values_of
        if values_of("--management-kubeconfig") and management.credentials is self._credentials:
            return Clusters(None, f"release {release} discovers in another cluster; pass --management-kubeconfig too")
        mode, selector, key = ("".join(values_of(f"--discover{end}")) for end in ("", "-selector", "-key"))
        return await MODES[mode](
            management, Search(tuple(values_of("--discover-namespace")), selector, key), policies
        ).read()

    async def _mounted_files(self, release: Release, deployment: Deployment) -> dict[str, bytes]:
        """A fleet's folder, as the kubelet would fill it."""
        resource = SECRETS._replace(namespace=release.namespace)
        volumes = (volume for volume in deployment.template["spec"]["volumes"] if volume["name"] == "clusters")
        secrets = (source["secret"] for volume in volumes for source in volume["projected"].get("sources") or ())
        files: dict[str, bytes] = {}
        async with aclosing(Client(self._credentials)) as client:
            try:
                for secret in secrets:
                    with well_formed(resource):
                        # If a missing one is not optional, no pod starts, and that is reported.
                        data = (await client.get(resource, secret["name"]) or {}).get("data") or {}
                        keys = {item["path"]: item["key"] for item in secret.get("items", ())} or {k: k for k in data}
                        files |= {path: b64decode(data[key]) for path, key in keys.items() if key in data}
            except ApiError as error:
                raise ConfigError(_describe(error, client.server)) from None
        return files


def _describe(error: ApiError, server: str) -> str:
    if error.status != 403:
        return error.describe(server, "read the release's", CONFIG_MAPS)
    return (
        f"we may not read the release ({error}). Use your own kubeconfig, with -n NAMESPACE if you may read only "
        "that, or pass --policy FILE"
    )
