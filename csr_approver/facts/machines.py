"""Facts about one cluster's Machines: from the shared watch for the controller, and from one list for a command."""

from collections.abc import Hashable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from csr_approver.core.facts import LastListedMachinesNamed, MachinesNamed, Question, Unknown
from csr_approver.core.machine import ClusterKey, MachineIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.facts.management import Management
from csr_approver.facts.source import Fixed, Known, OnChange, Source, Watched
from csr_approver.kube.resources import MACHINES

_QUESTIONS = (MachinesNamed, LastListedMachinesNamed)


class MachineScope(NamedTuple):
    """Where a cluster's Machines are. Its cluster source says so."""

    management: Management
    cluster: ClusterKey | None = None  # If it is set, the policy's namespace and clusterName do not count.
    all_namespaces: bool = False  # whether to read every namespace at once, which takes a ClusterRole
    only_namespace: str = ""  # If it is set, a policy may name no Cluster outside it.

    def cluster_for(self, policy: Policy) -> ClusterKey:
        """Raises ConfigError."""
        cluster = self.cluster or policy.machines.cluster
        if not cluster:
            raise ConfigError(
                "machines.enabled needs machines.namespace and machines.clusterName, which name the Cluster whose "
                "Machines count; only --discover cluster-api fills them in"
            )
        if self.only_namespace and cluster.namespace != self.only_namespace:
            raise ConfigError(
                f"machines.namespace is {cluster.namespace}, but a Secret in {self.only_namespace} may use only that "
                "namespace's Machines; choose another policy, or keep all the Secrets in one namespace, and make "
                "it the only --discover-namespace"
            )
        return cluster

    def namespace_for(self, policy: Policy) -> str:
        return "" if self.all_namespaces else self.cluster_for(policy).namespace

    def check(self, policy: Policy) -> None:
        """Raises ConfigError if the policy needs Machines, and does not say whose, or there is no cluster to ask."""
        if policy.machines.enabled:
            self.cluster_for(policy)
            _ = self.management.credentials

    async def list(self, policy: Policy) -> MachineIndex | Unknown:
        """For a command."""
        if not policy.machines.enabled:
            return Unknown("this policy does not read Machines")
        try:
            listed = await self.management.list_machines(self.namespace_for(policy))
        except ConfigError as error:
            return Unknown(str(error))
        return listed if isinstance(listed, Unknown) else listed.of(self.cluster_for(policy))


def fixed_machines(machines: MachineIndex | Unknown) -> Source:
    return Fixed(lambda q: machines if isinstance(machines, Unknown) else machines.named(q.subject), _QUESTIONS)


class WatchedMachines(Watched):
    """One cluster's view of the shared watch. Only a policy with machines.enabled may ask it."""

    questions = _QUESTIONS

    def __init__(self, scope: MachineScope, on_change: OnChange) -> None:
        self._scope, self._on_change = scope, on_change
        self._cluster = ClusterKey("", "")
        self._subscription: AsyncExitStack | None = None

    @property
    def synced(self) -> bool:
        return self._subscription is None or self.watch.synced

    async def follow(self, policy: Policy) -> None:
        """The answers are those for `policy` before any other task runs. A watch that is still needed goes on."""
        if not policy.machines.enabled:
            await self.close()
            return
        cluster, subscription = self._scope.cluster_for(policy), AsyncExitStack()
        watching = self._scope.management.watch_machines(self._scope.namespace_for(policy), cluster, self._on_change)
        self._cache, self.watch = await subscription.enter_async_context(watching)
        self._cluster, self._subscription, old = cluster, subscription, self._subscription
        if old:
            await old.aclose()

    async def close(self) -> None:
        old, self._subscription = self._subscription, None
        if old:
            await old.aclose()

    def answer(self, question: Question[Any], policy: Policy) -> Any:
        return self._cache.of(self._cluster).named(question.subject)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        if isinstance(question, LastListedMachinesNamed) and self.watch.has_listed:
            return Known(self.answer(question, policy))
        if error := self.watch.error:
            # The workload cluster's Events show this text, and the error may name our user in the management cluster.
            if error.status == 404:
                return Known(Unknown(f"the management cluster has no {MACHINES.plural}.{MACHINES.group}"))
            return Known(Unknown("Machines cannot be read from the management cluster; csr-approver's log says why"))
        return super().cached(question, request, policy)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...]:
        return super().topics(MachinesNamed(question.subject), answer, request)
