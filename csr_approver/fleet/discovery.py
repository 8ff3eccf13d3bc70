"""--discover: the clusters are objects in the management cluster, either Secrets or Cluster API's Clusters."""

import asyncio
import math
import re
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from csr_approver.core.machine import ClusterKey
from csr_approver.documents import Document
from csr_approver.errors import ConfigError
from csr_approver.facts.machines import MachineScope
from csr_approver.facts.management import Management
from csr_approver.fleet.config import ClusterConfig, Clusters
from csr_approver.kube.answers import UnreadableError
from csr_approver.kube.client import ApiError, Json, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Listing, Observer
from csr_approver.kube.resources import CLUSTERS, SECRETS, Resource
from csr_approver.policy.store import ANNOTATION, Policies
from csr_approver.tasks import Tasks, in_parallel
from csr_approver.text import listed, shown

_USE_INLINE_CREDENTIALS = "put the credentials inline, which is all that a discovered kubeconfig may use"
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

    name: str  # NAMESPACE/NAME
    version: str
    policy_name: str | None
    kubeconfig: Document | None = None  # None while there is no Secret
    read_at: float = -math.inf
    read_error: str = ""


class _Discovery:
    is_fleet = True
    resource: Resource

    def __init__(self, management: Management, search: Search, policies: Policies) -> None:
        self._management, self._search, self._policies = management, search, policies
        resources = [self.resource._replace(namespace=name) for name in sorted({*search.namespaces}) or [""]]
        self._listings = {resource: Listing[_Found]() for resource in resources}
        self._query = {"labelSelector": search.selector} if search.selector else {}
        self._found: dict[str, _Found] = {}  # by NAMESPACE/NAME, at the last look

    async def check(self) -> None:
        for name in self._search.namespaces:
            if not re.fullmatch(r"[a-z0-9-]{1,63}", name):
                raise ConfigError(f"--discover-namespace: {shown(name)} is no namespace; for several, repeat the flag")
        await self._management.credentials.get()

    async def read(self) -> Clusters:
        for informer in self._informers(Observer()):
            await informer.list()
            if informer.error:
                return Clusters(None, self._management.describe("list", informer.resource, informer.error))
        await self._look(lambda _: False)
        unreadable = (one for listing in self._listings.values() for one in listing.unreadable)
        found = self._found | {_name(one.outline): _Found("", "", None, read_error=str(one)) for one in unreadable}
        configs = {name: self._config(name, found[name]) for name in sorted(found)}
        problem = self._policies.problem
        return Clusters(configs, problem if configs else self._nothing_found(), is_healthy=not problem)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        informers, tasks = self._informers(self._management.observer), Tasks()
        for informer in informers:
            tasks.start(informer, partial(informer.run, is_periodic=True))
        try:
            while True:
                await asyncio.wait([tasks.fault], timeout=_LOOK_EVERY_SECONDS)
                if tasks.fault.done():
                    raise tasks.fault.result()
                for informer in informers:
                    if informer.error and informer.error.status == 400 and not informer.has_listed:
                        raise ConfigError(f"the API server refuses --discover-selector: {informer.error}")
                # Asked first, because a list that ends during the reads brings Clusters that they do not cover.
                is_synced = all(informer.synced for informer in informers)
                await self._look(is_failing)
                await asyncio.to_thread(self._policies.read_again)
                yield self._clusters(is_synced)
        finally:
            await tasks.stop_all()

    def _informers(self, observer: Observer) -> list[Informer[_Found]]:
        return [
            Informer(self._management.client, resource, self._read, listing, self._query, observer)
            for resource, listing in self._listings.items()
        ]

    async def _look(self, is_failing: Callable[[str], bool]) -> None:
        """An object that cannot be read is not served, since nothing says which policy it has chosen."""
        self._found = {found.name: found for listing in self._listings.values() for found in listing.items}
        await self._read_kubeconfigs(is_failing)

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
        policy = self._policies.choose(found.policy_name)
        return ClusterConfig(kubeconfig, policy, self._machines_of(name), _USE_INLINE_CREDENTIALS, is_discovered=True)

    def _nothing_found(self) -> str:
        labelled = f" with the labels {self._search.selector}" if self._search.selector else ""
        return f"found no {listed([str(resource) for resource in self._listings])}{labelled}"

    def _read(self, item: Json) -> _Found:
        raise NotImplementedError

    async def _read_kubeconfigs(self, is_failing: Callable[[str], bool]) -> None:
        """Those that the listed objects do not hold themselves."""

    def _machines_of(self, name: str) -> MachineScope:
        raise NotImplementedError


class SecretDiscovery(_Discovery):
    resource = SECRETS

    async def check(self) -> None:
        if not self._search.selector:
            raise ConfigError("--discover secrets needs --discover-selector, to say which Secrets hold kubeconfigs")
        await super().check()

    def _read(self, item: Json) -> _Found:
        keys = (self._search.key,) if self._search.key else ("kubeconfig", "value")
        return _Found(_name(item), item["metadata"]["resourceVersion"], _policy_name(item), _kubeconfig(item, keys))

    def _machines_of(self, name: str) -> MachineScope:
        """Any Secret can choose any policy. So where namespaces may have different owners, each keeps to its own."""
        has_one_owner = len({*self._search.namespaces}) == 1
        return MachineScope(self._management, only_namespace="" if has_one_owner else name.partition("/")[0])


class ClusterApiDiscovery(_Discovery):
    """Never lists or watches Secrets: CLUSTER-ca holds the CA's key, and has the kubeconfig's labels and type."""

    resource = CLUSTERS

    def _read(self, item: Json) -> _Found:
        version = item["metadata"]["resourceVersion"]
        found = self._found.get(_name(item)) or _Found(_name(item), version, _policy_name(item))
        if found.version != version:
            found.version, found.policy_name, found.read_at = version, _policy_name(item), -math.inf
        return found

    def _machines_of(self, name: str) -> MachineScope:
        return MachineScope(self._management, ClusterKey(*name.split("/")))

    async def _read_kubeconfigs(self, is_failing: Callable[[str], bool]) -> None:
        """Those of new and changed Clusters, and a few more. Clusters in trouble take turns apart from the rest."""
        due: list[_Found] = []
        turns: Counter[bool] = Counter()
        for found in sorted(self._found.values(), key=lambda found: found.read_at):
            in_trouble = not found.kubeconfig or bool(found.read_error) or is_failing(found.name)
            if found.read_at == -math.inf:
                due.append(found)
            elif loop_time() - found.read_at >= _MIN_SECONDS_BETWEEN_READS and turns[in_trouble] < _READS_PER_LOOK:
                turns[in_trouble] += 1
                due.append(found)
        await in_parallel(self._read_kubeconfig, due, _READS_AT_ONCE)

    async def _read_kubeconfig(self, found: _Found) -> None:
        namespace, cluster = found.name.split("/")
        secrets = SECRETS._replace(namespace=namespace)
        found.read_at = loop_time()
        try:
            secret = await self._management.client.get(secrets, f"{cluster}-kubeconfig")
            with well_formed(secrets):
                found.kubeconfig = _kubeconfig(secret, (self._search.key or "value",)) if secret else None
            found.read_error = ""
        except UnreadableError as error:  # This cluster's own problem, and no fault of the management cluster.
            found.kubeconfig, found.read_error = Document(found.name, str(error)), ""
        except ApiError as error:
            found.read_error = self._management.describe("get", secrets, error)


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
