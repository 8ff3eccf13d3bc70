"""Facts about one cluster's Machines, which are in the management cluster."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

from csr_approver.core.facts import LastListedMachinesNamed, MachinesNamed, Question, Unknown
from csr_approver.core.machine import ClusterKey, Machine, MachineIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.errors import ConfigError
from csr_approver.facts.management import Management
from csr_approver.facts.source import Connection, Fixed, Known, ListFiles, Source, Watched
from csr_approver.kube.client import ApiError, Json
from csr_approver.kube.informer import Informer, Observer, Unreadable
from csr_approver.kube.resources import MACHINES
from csr_approver.text import listed, shown

_CLUSTER_LABEL = f"{MACHINES.group}/cluster-name"  # Cluster API's webhook puts it on every Machine.


class MachineScope(NamedTuple):
    """Where a cluster's Machines are. Its cluster source says so."""

    management: Management
    cluster: ClusterKey | None = None  # If it is set, the policy's namespace and clusterName do not count.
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

    def check(self, policy: Policy) -> None:
        """Raises ConfigError if the policy needs Machines, and does not say whose, or there is no cluster to ask."""
        if policy.machines.enabled:
            self.cluster_for(policy)
            _ = self.management.credentials


class _ClusterMachines:
    """The informer of one cluster's Machines, and its index."""

    def __init__(
        self, management: Management, cluster: ClusterKey, on_change: Callable[[Hashable], None], observer: Observer
    ) -> None:
        self.index = MachineIndex()
        self.unreadable: dict[str, Unreadable] = {}  # by name
        self._cluster, self._on_change = cluster, on_change
        resource, query = MACHINES._replace(namespace=cluster.namespace), f"{_CLUSTER_LABEL}={cluster.name}"
        self.informer = Informer[Machine](
            management.client, resource, self._read, self, {"labelSelector": query}, observer, key=itemgetter("name")
        )

    def _read(self, item: Json) -> Machine | None:
        return Machine.from_json(item) if ClusterKey.of_machine(item) == self._cluster else None

    def begin_list(self) -> set[str]:
        return {machine.name for machine in self.index} | self.unreadable.keys()

    def put(self, name: str, value: Machine | Unreadable | None) -> None:
        changed = self.index.put(name, value if isinstance(value, Machine) else None)
        if self.unreadable.pop(name, None):
            changed.add(name)
        if isinstance(value, Unreadable):
            self.unreadable[name] = value.brief()
            changed.add(name)
        for one in changed:
            self._on_change(MachinesNamed(one))


class Machines(Watched):
    """Only a policy with machines.enabled may ask it."""

    questions = (MachinesNamed, LastListedMachinesNamed)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._clusters: dict[ClusterKey, _ClusterMachines] = {}  # A new policy may name another.

    def watches(self, policy: Policy) -> Iterable[Informer[Machine]]:
        return [self.informer(policy)] if policy.machines.enabled else []

    def informer(self, policy: Policy) -> Informer[Machine]:
        return self._of(policy).informer

    def answer(self, question: Question[Any], policy: Policy) -> Any:
        machines = self._of(policy)
        return _answer(machines.index, machines.unreadable, question)

    def why_unknown(self, error: ApiError) -> str:
        """The workload cluster's Events show this text, and the error may name our user in the management cluster."""
        if error.status == 404:
            return f"the management cluster has no {MACHINES.plural}.{MACHINES.group}"
        return "Machines cannot be read from the management cluster; csr-approver's log says why"

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        informer = self.informer(policy)
        if isinstance(question, LastListedMachinesNamed) and informer.error and informer.has_listed:
            return Known(self.answer(question, policy))
        return super().cached(question, request, policy)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        return super().topics(MachinesNamed(question.subject), answer, request)

    def _of(self, policy: Policy) -> _ClusterMachines:
        scope = self.connection.machines
        cluster = scope.cluster_for(policy)
        if cluster not in self._clusters:
            observer = self.announcing(scope.management.observer)
            self._clusters[cluster] = _ClusterMachines(scope.management, cluster, self.connection.on_change, observer)
        return self._clusters[cluster]


def fixed_machines(machines: MachineIndex | Unknown, unreadable: Iterable[Unreadable] = ()) -> Source:
    """For a command that has listed them itself."""
    names = {one.name for one in unreadable}
    return Fixed(
        lambda q: machines if isinstance(machines, Unknown) else _answer(machines, names, q), Machines.questions
    )


async def list_machines(scope: MachineScope, policy: Policy) -> tuple[MachineIndex | Unknown, list[Unreadable]]:
    """For a command, whose user may see why a list failed."""
    if not policy.machines.enabled:
        return Unknown("this policy does not read Machines"), []
    try:
        machines = _ClusterMachines(scope.management, scope.cluster_for(policy), lambda _: None, Observer())
    except ConfigError as error:
        return Unknown(str(error)), []
    await machines.informer.list()
    if failure := machines.informer.error:
        return Unknown(scope.management.describe("list", machines.informer.resource, failure)), []
    return machines.index, list(machines.unreadable.values())


def machines_in_files(files: ListFiles, policy: Policy) -> MachineIndex | Unknown:
    """Those of the cluster that the policy names; if it names none, of the only one in the files."""
    clusters: dict[ClusterKey, MachineIndex] = defaultdict(MachineIndex)

    def keep(item: Json) -> None:
        machine = Machine.from_json(item)
        clusters[ClusterKey.of_machine(item)].put(machine.name, machine)

    files(MACHINES, keep)
    if not clusters:
        return Unknown(f"the files hold no Machine; add the output of `kubectl get machines.{MACHINES.group} -o yaml`")
    if policy.machines.cluster is None and len(clusters) > 1:
        found = listed([str(cluster) for cluster in sorted(clusters)])
        return Unknown(f"the files hold the Machines of {found}; set machines.namespace and machines.clusterName")
    return clusters[policy.machines.cluster or next(iter(clusters))]


def _answer(index: MachineIndex, unreadable: Container[str], question: Question[Any]) -> Any:
    name = question.subject
    return Unknown(f"the Machine {shown(name)} cannot be read") if name in unreadable else index.named(name)
