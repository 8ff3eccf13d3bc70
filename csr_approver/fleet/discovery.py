"""--discover: the clusters are objects in the management cluster, either Secrets or Cluster API's Clusters."""

import asyncio
import math
import re
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import NamedTuple

from csr_approver.controller.tasks import Tasks, in_parallel
from csr_approver.core.machine import ClusterKey
from csr_approver.errors import ConfigError
from csr_approver.facts.machines import MachineScope
from csr_approver.facts.management import Management, describe
from csr_approver.fleet.config import ClusterConfig, Clusters, Document
from csr_approver.fleet.named_policies import ANNOTATION, FollowedPolicies
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.listing import list_objects
from csr_approver.kube.resources import CLUSTERS, SECRETS, Resource
from csr_approver.kube.watch import Handlers, Watch
from csr_approver.text import listed, shown

_DISTRUST = "put the credentials inline, which is all that a discovered kubeconfig may use"
_LOOK_EVERY_SECONDS = 1
# Cluster API's Secrets cannot be watched, so each is read again and again.
_MIN_SECONDS_BETWEEN_READS = 5
_READS_PER_LOOK = 10
_READS_AT_ONCE = 16


class Search(NamedTuple):
    namespaces: tuple[str, ...]  # none means all
    selector: str
    key: str


@dataclass
class _Found:
    """One Secret or Cluster."""

    version: str
    policy_name: str | None
    kubeconfig: Document | None = None  # None while there is no Secret
    read_at: float = -math.inf
    read_error: str = ""


class _Discovery:
    is_fleet = True
    resource: Resource

    def __init__(self, management: Management, search: Search, policies: FollowedPolicies) -> None:
        self._management, self._search, self._policies = management, search, policies
        self._resources = [self.resource._replace(namespace=name) for name in sorted({*search.namespaces}) or [""]]
        self._query = {"labelSelector": search.selector} if search.selector else {}
        self._found: dict[str, _Found] = {}  # by NAMESPACE/NAME

    async def check(self) -> None:
        for name in self._search.namespaces:
            if not re.fullmatch(r"[a-z0-9-]{1,63}", name):
                raise ConfigError(f"--discover-namespace: {shown(name)} is no namespace; for several, repeat the flag")
        await self._management.credentials.get()

    async def read(self) -> Clusters:
        async with self._management.connect() as client:
            for resource in self._resources:
                try:
                    await list_objects(client, resource, self._query, self._put)
                except ApiError as error:
                    return Clusters(None, describe(client, "list", resource, error))
            await self._read_kubeconfigs(client, lambda _: False)
        configs = {name: self._config(name, self._found[name]) for name in sorted(self._found)}
        problem = self._policies.problem
        return Clusters(configs, problem if configs else self._nothing_found(), is_healthy=not problem)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        async with self._management.connect() as client:
            watches, tasks = [self._watch(client, resource) for resource in self._resources], Tasks()
            for watch in watches:
                tasks.start(watch, watch.run)
            try:
                while True:
                    await asyncio.wait([tasks.fault], timeout=_LOOK_EVERY_SECONDS)
                    if tasks.fault.done():
                        raise tasks.fault.result()
                    for watch in watches:
                        if watch.error and watch.error.status == 400 and not watch.has_listed:
                            raise ConfigError(f"the API server refuses --discover-selector: {watch.error}")
                    # Asked first, because a list that ends during the reads brings Clusters that they do not cover.
                    is_synced = all(watch.synced for watch in watches)
                    await self._read_kubeconfigs(client, is_failing)
                    await asyncio.to_thread(self._policies.read_again)
                    yield self._clusters(is_synced)
            finally:
                await tasks.stop_all()

    def _watch(self, client: Client, resource: Resource) -> Watch:
        prefix = f"{resource.namespace}/" if resource.namespace else ""

        def delete(name: str) -> None:
            self._found.pop(name, None)

        handlers = Handlers(_name, self._put, delete, lambda: {name for name in self._found if name.startswith(prefix)})
        return Watch(client, resource, self._query, handlers, self._management.observer(client, lambda _: None))

    def _clusters(self, is_synced: bool) -> Clusters:
        """A Cluster has no Secret at the start and at the end of its life, which is no reason for an alert."""
        configs = {name: self._config(name, found) for name, found in self._found.items() if found.kubeconfig}
        errors = {name: found.read_error for name, found in self._found.items() if found.read_error}
        warnings = [self._policies.problem]
        if errors:
            warnings.append(f"{errors[min(errors)]}; the clusters that we know go on")
        elif waiting := [
            name for name, found in self._found.items() if not found.kubeconfig and found.read_at > -math.inf
        ]:
            warnings.append(f"waiting for the Secret CLUSTER-kubeconfig of {listed(waiting)}")
        if is_synced and not self._found:
            warnings.append(self._nothing_found())
        is_healthy = is_synced and not errors and not self._policies.problem
        return Clusters(configs, "; ".join(filter(None, warnings)), is_healthy)

    def _config(self, name: str, found: _Found) -> ClusterConfig:
        kubeconfig = found.kubeconfig or Document(name, found.read_error or f"there is no Secret {name}-kubeconfig")
        policy = self._policies.current.choose(found.policy_name)
        return ClusterConfig(kubeconfig, policy, self._machines_of(name), _DISTRUST, policy_is_chosen=True)

    def _nothing_found(self) -> str:
        labelled = f" with the labels {self._search.selector}" if self._search.selector else ""
        return f"found no {listed([str(resource) for resource in self._resources])}{labelled}"

    def _put(self, item: Json) -> None:
        raise NotImplementedError

    async def _read_kubeconfigs(self, client: Client, is_failing: Callable[[str], bool]) -> None:
        """Those that the listed objects do not hold themselves."""

    def _machines_of(self, name: str) -> MachineScope:
        raise NotImplementedError


class SecretDiscovery(_Discovery):
    resource = SECRETS

    async def check(self) -> None:
        if not self._search.selector:
            raise ConfigError("--discover secrets needs --discover-selector, to say which Secrets hold kubeconfigs")
        await super().check()

    def _put(self, item: Json) -> None:
        keys = (self._search.key,) if self._search.key else ("kubeconfig", "value")
        self._found[_name(item)] = _Found(
            item["metadata"]["resourceVersion"], _policy_name(item), _kubeconfig(item, keys)
        )

    def _machines_of(self, name: str) -> MachineScope:
        """Any Secret can choose any policy. So where namespaces may have different owners, each keeps to its own."""
        has_one_owner = len({*self._search.namespaces}) == 1
        return MachineScope(self._management, only_namespace="" if has_one_owner else name.partition("/")[0])


class ClusterApiDiscovery(_Discovery):
    """Never lists or watches Secrets: CLUSTER-ca holds the CA's key, and has the kubeconfig's labels and type."""

    resource = CLUSTERS

    def _put(self, item: Json) -> None:
        version = item["metadata"]["resourceVersion"]
        found = self._found.setdefault(_name(item), _Found(version, _policy_name(item)))
        if found.version != version:
            found.version, found.policy_name, found.read_at = version, _policy_name(item), -math.inf

    def _machines_of(self, name: str) -> MachineScope:
        return MachineScope(self._management, ClusterKey(*name.split("/")), all_namespaces=not self._search.namespaces)

    async def _read_kubeconfigs(self, client: Client, is_failing: Callable[[str], bool]) -> None:
        """Those of new and changed Clusters, and a few more. Clusters in trouble take turns apart from the rest."""
        due: list[tuple[str, _Found]] = []
        turns: Counter[bool] = Counter()
        for name, found in sorted(self._found.items(), key=lambda item: item[1].read_at):
            in_trouble = not found.kubeconfig or bool(found.read_error) or is_failing(name)
            if found.read_at == -math.inf:
                due.append((name, found))
            elif loop_time() - found.read_at >= _MIN_SECONDS_BETWEEN_READS and turns[in_trouble] < _READS_PER_LOOK:
                turns[in_trouble] += 1
                due.append((name, found))
        await in_parallel(lambda item: self._read_kubeconfig(client, *item), due, _READS_AT_ONCE)

    async def _read_kubeconfig(self, client: Client, name: str, found: _Found) -> None:
        namespace, cluster = name.split("/")
        secrets = SECRETS._replace(namespace=namespace)
        found.read_at = loop_time()
        try:
            secret = await client.request("get", secrets, f"{cluster}-kubeconfig")
            with well_formed(secrets):
                found.kubeconfig, found.read_error = _kubeconfig(secret, (self._search.key or "value",)), ""
        except ApiError as error:
            if error.status == 404:
                found.kubeconfig, found.read_error = None, ""
            else:
                found.read_error = describe(client, "get", secrets, error)


MODES = {"cluster-api": ClusterApiDiscovery, "secrets": SecretDiscovery}


def _name(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def _policy_name(item: Json) -> str | None:
    name = (item["metadata"].get("annotations") or {}).get(ANNOTATION)
    return None if name is None else str(name)


def _kubeconfig(secret: Json, keys: tuple[str, ...]) -> Document:
    source, data = f"Secret {_name(secret)}", secret.get("data") or {}
    if key := next((key for key in keys if key in data), None):
        return Document(source, b64decode(data[key] or ""))
    return Document(source, f"{source} has no key {' or '.join(keys)}; set --discover-key to one of: {listed(data)}")
