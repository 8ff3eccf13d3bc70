"""--deployed: the clusters that the chart's release serves, with the policies that it has for them."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple

from csr_approver.errors import ConfigError
from csr_approver.fleet.config import ClusterConfig, Clusters, Document
from csr_approver.fleet.discovery import MODES, Search
from csr_approver.fleet.files import DEFAULTS, ONLY_CLUSTER
from csr_approver.fleet.folder import clusters_in
from csr_approver.fleet.named_policies import FollowedPolicies, Policies
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Client
from csr_approver.kube.release import (
    LABELS,
    Release,
    Workload,
    list_releases,
    read_mounted_files,
    read_named_policies,
    read_workload,
)
from csr_approver.policy.file import parse_policy
from csr_approver.text import listed

_READ_EVERY_SECONDS = 5
# The release's own --trust-kubeconfigs is about its pod, and says nothing of what may run on this machine.
_DISTRUST = "pass --trust-kubeconfigs if no tenant can write to the release's Secrets"


class Installation(NamedTuple):
    release: Release
    workload: Workload | ApiError
    files: dict[str, bytes]  # a fleet's folder; or, if it discovers its clusters, its named policies
    policy_error: str


class Installed:
    """One ordinary release; or, if there is none, every fleet's, since a large fleet is split among several."""

    def __init__(self, host: ClusterConfig, namespace: str | None, trusted: bool) -> None:
        """`host` is the cluster in which the chart is installed."""
        assert isinstance(host.kubeconfig, Credentials)
        self._host, self._credentials, self._namespace = host, host.kubeconfig, namespace
        self._distrust = "" if trusted else _DISTRUST
        self.installations: list[Installation] = []
        self.serving: dict[str, Installation] = {}  # by cluster
        self.is_fleet = False
        self.defaults_replace_invalid_policy = False  # only for a command that writes nothing, and says so

    async def check(self) -> None:
        if not self.installations:
            self.installations = await self._find()
            self.is_fleet = self.installations[0].release.is_fleet

    def check_namespace_is_trusted(self) -> None:
        """Before a decision rests on its policy: anyone with a namespace can make what looks like a release there."""
        for release, *_ in self.installations:
            if release.namespace != (self._namespace or "kube-system"):
                raise ConfigError(
                    f"--deployed found the release {release}, but anyone who can write in that namespace could have "
                    f"made it; if it is yours, pass -n {release.namespace} to use its policy"
                )

    async def read(self) -> Clusters:
        configs, warnings, all_healthy = {}, [], True
        for installation in self.installations:
            found, warning, is_healthy = await self._clusters_of(installation)
            if found is None:
                return Clusters(None, warning)
            warnings.append(warning)
            all_healthy &= is_healthy
            for name, config in found.items():
                unique = f"{name}@{installation.release}" if name in configs else name
                configs[unique], self.serving[unique] = config, installation
        return Clusters(configs, "; ".join(filter(None, warnings)), all_healthy)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        yield await self.read()
        while True:
            await asyncio.sleep(_READ_EVERY_SECONDS)
            try:
                self.installations = await self._find()
            except ConfigError as error:
                yield Clusters(None, f"cannot follow the installed policy: {error}")
            else:
                yield await self.read()

    async def _clusters_of(self, installation: Installation) -> Clusters:
        release, workload, files, policy_error = installation
        policy = Document(release.policy_source, release.policy)
        if policy_error and self.defaults_replace_invalid_policy:
            policy = Document(DEFAULTS, b"")
        if not release.is_fleet:
            return Clusters({ONLY_CLUSTER: self._host._replace(policy=policy)})
        if isinstance(workload, Workload) and workload.values_of("--discover"):
            named = {
                file.removesuffix(".yaml"): Document(f"ConfigMap {release}-policies: {file}", data)
                for file, data in files.items()
            }
            return await self._discover(release, workload, Policies(policy, named))
        place = f"the folder of release {release}"
        return clusters_in(
            place,
            files,
            lambda name: Document(f"{place}: {name}", files[name]),
            policy,
            self._host.machines,
            self._distrust,
        )

    async def _discover(self, release: Release, workload: Workload, policies: Policies) -> Clusters:
        """As the release's pods do, but with our own rights."""
        management = self._host.machines.management
        if workload.values_of("--management-kubeconfig") and management.credentials is self._credentials:
            return Clusters(None, f"release {release} discovers in another cluster; pass --management-kubeconfig too")
        mode, selector, key = ("".join(workload.values_of(f"--discover{end}")) for end in ("", "-selector", "-key"))
        search = Search(tuple(workload.values_of("--discover-namespace")), selector, key)
        return await MODES[mode](management, search, FollowedPolicies(lambda: policies)).read()

    async def _find(self) -> list[Installation]:
        await self._credentials.get()
        async with aclosing(Client(self._credentials)) as client:
            try:
                releases = self._choose(await list_releases(client, self._namespace))
                return [await _read(client, release) for release in releases]
            except ApiError as error:
                raise ConfigError(_describe(error, client.server)) from None

    def _choose(self, releases: list[Release]) -> list[Release]:
        if self.installations:  # What we serve must not turn into something else when a release is removed.
            known = {(str(i.release), i.release.is_fleet) for i in self.installations}
            releases = [release for release in releases if (str(release), release.is_fleet) in known]
        if not releases:
            raise ConfigError(
                f"--deployed found no ConfigMap labelled {LABELS}; install the chart, or pass --policy FILE"
            )
        ordinary = [release for release in releases if not release.is_fleet]
        if len(ordinary) > 1:
            names = listed(list(map(str, ordinary)))
            raise ConfigError(f"--deployed needs one release, and found {names}; choose with --namespace")
        return ordinary or releases


async def _read(client: Client, release: Release) -> Installation:
    try:
        await asyncio.to_thread(parse_policy, release.policy, release.policy_source)
        policy_error = ""
    except ConfigError as error:
        policy_error = str(error)
    try:
        workload = await read_workload(client, release)
    except ApiError as error:
        if release.is_fleet:  # Only the Deployment says which clusters there are.
            raise
        return Installation(release, error, {}, policy_error)
    if workload.values_of("--discover"):
        return Installation(release, workload, await read_named_policies(client, release), policy_error)
    return Installation(release, workload, await read_mounted_files(client, release, workload), policy_error)


def _describe(error: ApiError, server: str) -> str:
    if error.status == 403:
        return (
            f"--deployed may not read the release ({error}). Use your own kubeconfig, with -n NAMESPACE if you may "
            "read only that. The pod's account has no such right, so in the pod, pass "
            "--policy /etc/csr-approver/policy/policy.yaml in place of --deployed"
        )
    return f"--deployed cannot read the release from the API server at {server}: {error}"
