"""The management cluster, which holds Cluster API's objects. One Management serves the whole process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property

from csr_approver.core.facts import MachinesNamed, Unknown
from csr_approver.core.machine import ClusterKey, Machine, MachineIndex
from csr_approver.errors import ConfigError
from csr_approver.facts.source import OnChange
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Client, Json
from csr_approver.kube.listing import list_objects
from csr_approver.kube.resources import MACHINES, Permission, Resource
from csr_approver.kube.watch import Handlers, Observer, Watch

# Gets a key, what is wrong ("" once it is over), and what to log when it is over.
Warn = Callable[[object, str, str], None]

_RESTART_AFTER = 5


class MachineCache:
    """The Machines of one namespace, or of all, by cluster. A change is announced only to its own cluster."""

    def __init__(self) -> None:
        self.listeners: dict[ClusterKey, list[OnChange]] = {}
        self._indexes: defaultdict[ClusterKey, MachineIndex] = defaultdict(MachineIndex)
        self._clusters: dict[str, ClusterKey] = {}  # by NAMESPACE/NAME of the Machine
        self.handlers = Handlers(_key, self.put, self._delete, lambda: set(self._clusters))

    @property
    def clusters(self) -> list[ClusterKey]:
        return sorted(self._indexes)

    def of(self, cluster: ClusterKey) -> MachineIndex:
        return self._indexes.get(cluster) or MachineIndex()

    def put(self, item: Json) -> None:
        key, cluster, machine = _key(item), ClusterKey.of_machine(item), Machine.from_json(item)
        if self._clusters.get(key) != cluster:
            self._delete(key)
        self._clusters[key] = cluster
        self._store(cluster, machine.name, machine)

    def announce(self, watch: Watch) -> None:
        for listeners in self.listeners.values():
            for on_change in listeners:
                on_change(watch)

    def _delete(self, key: str) -> None:
        if cluster := self._clusters.pop(key, None):
            self._store(cluster, key.partition("/")[2], None)

    def _store(self, cluster: ClusterKey, name: str, machine: Machine | None) -> None:
        changed = self._indexes[cluster].put(name, machine)
        if not self._indexes[cluster]:
            del self._indexes[cluster]
        for on_change in self.listeners.get(cluster, ()):
            for one in changed:
                on_change(MachinesNamed(one))


def _key(item: Json) -> str:
    return f"{item['metadata'].get('namespace') or ''}/{item['metadata']['name']}"


class Management:
    """Nothing is read or opened before something needs it, and it is closed when the last user leaves."""

    def __init__(self, find_credentials: Callable[[], Credentials], warn: Warn) -> None:
        self._find_credentials, self._warn = find_credentials, warn
        self._client: Client | None = None
        self._users = 0  # of the client
        self._watches: dict[str, tuple[MachineCache, Watch, asyncio.Task[None]]] = {}
        self._lists: dict[str, asyncio.Task[MachineCache | Unknown]] = {}

    @cached_property
    def credentials(self) -> Credentials:
        """Raises ConfigError."""
        return self._find_credentials()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        """The one client. Raises ConfigError."""
        client = self._client = self._client or Client(self.credentials)
        self._users += 1
        try:
            yield client
        finally:
            self._users -= 1
            if not self._users:
                self._client = None
                await client.close()

    def observer(self, client: Client, proved: Callable[[Watch], None]) -> Observer:
        """For any watch of the management cluster: logs its failure once, and its recovery."""

        def on_failure(watch: Watch, verb: str, error: ApiError) -> None:
            message = f"{describe(client, verb, watch.resource, error)}; retrying with backoff"
            self._warn(watch.resource, message, f"we can watch {watch.resource} on the management cluster again")
            if error.status == 401:
                self._read_credentials_again(client)

        def on_proof(watch: Watch) -> None:
            self._warn(watch.resource, "", "")
            proved(watch)

        return Observer(failed=on_failure, proved=on_proof)

    @asynccontextmanager
    async def watch_machines(
        self, namespace: str, cluster: ClusterKey, on_change: OnChange
    ) -> AsyncIterator[tuple[MachineCache, Watch]]:
        """All the clusters that name the same `namespace`, or "" for every one, share a watch."""
        async with self.connect() as client:
            if namespace not in self._watches:
                cache = MachineCache()
                resource = MACHINES._replace(namespace=namespace)
                watch = Watch(client, resource, {}, cache.handlers, self.observer(client, cache.announce))
                self._watches[namespace] = cache, watch, asyncio.create_task(self._keep_running(watch))
            cache, watch, task = self._watches[namespace]
            cache.listeners.setdefault(cluster, []).append(on_change)
            try:
                yield cache, watch
            finally:
                cache.listeners[cluster].remove(on_change)
                if not cache.listeners[cluster]:
                    del cache.listeners[cluster]
                if not cache.listeners:
                    del self._watches[namespace]
                    task.cancel()
                    await asyncio.wait([task])

    async def list_machines(self, namespace: str) -> MachineCache | Unknown:
        """For a command: one list, however many clusters ask."""
        if namespace not in self._lists:
            self._lists[namespace] = asyncio.create_task(self._list(MACHINES._replace(namespace=namespace)))
        return await asyncio.shield(self._lists[namespace])

    async def _list(self, resource: Resource) -> MachineCache | Unknown:
        cache = MachineCache()
        try:
            await self.credentials.get()
        except ConfigError as error:
            return Unknown(f"the management cluster: {error}")
        async with self.connect() as client:
            try:
                await list_objects(client, resource, {}, cache.put)
            except ApiError as error:
                return Unknown(describe(client, "list", resource, error))
        return cache

    def _read_credentials_again(self, client: Client) -> None:
        """The kubeconfig may be a mounted Secret that has been rotated."""
        with suppress(ConfigError):
            new, old = self._find_credentials(), client.credentials
            if new.config.cluster.server == old.config.cluster.server and new.config != old.config:
                client.credentials = self.credentials = new

    async def _keep_running(self, watch: Watch) -> None:
        """No one runner owns this watch, so no supervisor would start it again."""
        while True:
            try:
                await watch.run()
            except Exception as error:
                self._warn(type(error), f"a fault in csr-approver stopped the watch of {watch.resource}: {error!r}", "")
                await asyncio.sleep(_RESTART_AFTER)


def describe_missing(client: Client, lacking: list[Permission]) -> str:
    names = ", ".join(map(str, lacking))
    return f"missing permission on the management cluster at {client.server}: {names}; see docs/cluster-api.md"


def describe(client: Client, verb: str, resource: Resource, error: ApiError) -> str:
    """A failed request to the management cluster, for an operator."""
    if error.status == 404 and resource.older_version:
        return (
            f"the API server at {client.server} has no {resource.plural}.{resource.group}, in {resource.version} or "
            f"{resource.older_version}; if Cluster API runs in another cluster, pass --management-kubeconfig"
        )
    if error.status == 403:
        return f"{describe_missing(client, [Permission(verb, resource)])} ({error})"
    return f"the management cluster: {error.describe(client.server, verb, resource)}"
