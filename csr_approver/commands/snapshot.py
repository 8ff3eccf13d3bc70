"""What a command knows of one cluster, from its API server or from the files of -f. Each list is read at most once."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeVar

from csr_approver.cli.progress import ShowProgress
from csr_approver.commands.files import Files
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.problem import Problem
from csr_approver.core.decision import Evaluation
from csr_approver.core.facts import Review, ReviewOf, Unknown
from csr_approver.core.joins import Join, JoinIndex
from csr_approver.core.machine import MachineIndex
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.joins import ListedJoins, join_index
from csr_approver.facts.machines import fixed_machines, list_machines, machines_in_files
from csr_approver.facts.nodes import fixed_nodes, node_index
from csr_approver.facts.source import Connection, Fixed, Source, Sources
from csr_approver.facts.sources import file_sources, live_sources
from csr_approver.facts.target import Target
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.informer import Observer, Unreadable, list_all
from csr_approver.kube.listing import PAGE_SIZE
from csr_approver.kube.resources import CSRS, MACHINES, NODES, Resource
from csr_approver.tasks import in_parallel
from csr_approver.text import listed, shown

T = TypeVar("T")

OVERDUE_SECONDS = 30  # An approver or a signer that runs takes well under a second.
REVIEWS_ALLOWED = Fixed(lambda _: Review(True), [ReviewOf])
_NO_NODE = "the files hold no Node; add the output of `kubectl get nodes -o yaml`"
_AT_ONCE = 32


class PolicyUsed(NamedTuple):
    """Which policy a command has judged by, for its report."""

    source: str
    hash: str

    def __str__(self) -> str:
        return f"{self.source} ({self.hash})"


def _once(read: Callable[["Snapshot"], Coroutine[Any, Any, T]]) -> Callable[["Snapshot"], asyncio.Future[T]]:
    def cached(self: "Snapshot") -> asyncio.Future[T]:
        if read not in self._reads:
            self._reads[read] = asyncio.create_task(read(self))
        return self._reads[read]

    return cached


class Snapshot:
    """Its methods raise ApiError and ConfigError."""

    def __init__(
        self,
        origin: Client | Files,
        policy: Policy,
        source: str,
        show: ShowProgress,
        target: Target | None = None,
        policy_place: tuple[str, ...] = (),
    ) -> None:
        self.client = origin if isinstance(origin, Client) else None
        self.files = origin if isinstance(origin, Files) else None
        self.target, self.name = target, target.name if target else ONLY_CLUSTER
        self.policy, self.policy_used = policy, PolicyUsed(source, policy.digest)
        self.policy_place = policy_place  # the keys that the policy stands under, in the file that its operator edits
        self._show = show
        self._unreadable: list[Unreadable] = []
        self._warnings: list[str] = []  # of the objects that a source could not read
        self._listed_at = 0.0  # when the list of CSRs began, by the API server's clock
        self._reads: dict[object, asyncio.Future[Any]] = {}

    @property
    def live(self) -> Client:
        """For a command that takes no -f."""
        assert self.client
        return self.client

    @property
    def live_target(self) -> Target:
        assert self.target
        return self.target

    @property
    def certificate(self) -> tuple[str, ...] | Unknown:
        """The names and IPs in the API server's."""
        return self._own_sources.get(ApiServer).addresses if self.client else Unknown("files cannot tell")

    @property
    def problems(self) -> list[Problem]:
        """One for each object that could not be read, so far."""
        messages = dict.fromkeys([*map(str, self._unreadable), *self._warnings])
        return [Problem("UnreadableObject", message) for message in messages]

    def now(self) -> float:
        return self.client.clock.now() if self.client else time.time()

    def is_overdue(self, since: float) -> bool:
        """Whether a CSR had waited too long already when the list began, however long that took."""
        return self._listed_at - since > OVERDUE_SECONDS

    def progress(self, activity: str, done: int, total: int | None) -> None:
        self._show(activity, self.name, done, total)

    async def list(
        self, resource: Resource, transform: Callable[[Json], T | None], query: Json | None = None
    ) -> Sequence[T]:
        """Without the objects for which `transform` gives None, or that cannot be read. Files ignore `query`."""
        if self.files:
            return self.files.list(resource, transform)
        listing = await list_all(self.live, resource, transform, query)
        self._unreadable += listing.unreadable
        return listing.items

    @_once
    async def requests(self) -> Sequence[Request]:
        """The oldest first. Of a cluster's, only those for the two kubelet signers."""

        def read(item: Json) -> Request | None:
            is_wanted = self.files or item["spec"]["signerName"] in (CLIENT_SIGNER, SERVING_SIGNER)
            return Request.from_json(item) if is_wanted else None

        started = time.monotonic()
        found = await self.list(CSRS, read)
        self._listed_at = self.now() - (time.monotonic() - started)
        return sorted(found, key=lambda request: request.created)

    @_once
    async def pending(self) -> Sequence[Evaluation]:
        return await self.evaluate(request for request in await self.requests() if not request.states)

    @_once
    async def _joins(self) -> JoinIndex:
        return join_index(await self.requests(), self.now())

    async def unused_joins(self) -> Sequence[Join]:
        """The approved joins whose Nodes did not register in time, the oldest first."""
        return (await self._joins()).unused(await self.nodes(), self.policy, self.now())

    async def request(self, name: str) -> Request:
        if self.files:
            requests = {request.name: request for request in await self.requests()}
            if name not in requests:
                raise ConfigError(f"the files hold no CSR named {shown(name)}, only: {listed(requests)}")
            return requests[name]
        if not (item := await self.live.get(CSRS, name)):
            raise ConfigError(f"there is no CSR named {shown(name)}; `csr-approver status` lists the pending ones")
        with well_formed(CSRS):
            return Request.from_json(item)

    @_once
    async def _kubelets(self) -> Sequence[Kubelet]:
        counter = count(1)

        def read(item: Json) -> Kubelet:
            if (done := next(counter)) % PAGE_SIZE == 0:
                self.progress("Listing", done, None)
            return Kubelet.from_json(item)

        return sorted(await self.list(NODES, read), key=lambda kubelet: kubelet.name)

    async def kubelets(self) -> Sequence[Kubelet]:
        """By name, for a command that needs at least one."""
        if kubelets := await self._kubelets():
            return kubelets
        if self.files:
            raise ConfigError(_NO_NODE)
        raise ConfigError(f"the cluster at {self.live.server} has no Node; run this once one has joined")

    @_once
    async def nodes(self) -> NodeIndex:
        nodes = [kubelet.node for kubelet in await self._kubelets()]
        return node_index(nodes, (one for one in self._unreadable if one.resource == NODES))

    @_once
    async def machines(self) -> MachineIndex | Unknown:
        if self.files:
            return machines_in_files(self.files.list, self.policy)
        machines, unreadable = await list_machines(self.live_target.machines, self.policy)
        self._unreadable += unreadable
        return machines

    @_once
    async def sources(self) -> Sources:
        """The controller's, except that Nodes, Machines and CSRs are listed only once."""
        nodes, machines = await self._nodes_to_judge_by(), await self.machines()
        unreadable = (one for one in self._unreadable if one.resource.plural == MACHINES.plural)
        return self._own_sources.replacing(
            fixed_nodes(nodes, self.policy, self.now), fixed_machines(machines, unreadable), ListedJoins(self._joins)
        )

    @cached_property
    def _own_sources(self) -> Sources:
        if self.files:
            return file_sources(self.files.list, self.policy)
        observer = Observer(warned=self._warnings.append)
        return live_sources(Connection(self.live, self.live_target.machines, observer=observer))

    async def _nodes_to_judge_by(self) -> NodeIndex | Unknown:
        if self.files:
            return await self.nodes() or Unknown(_NO_NODE)
        try:
            return await self.nodes() if self.policy.watches_nodes else Unknown("this policy does not read Nodes")
        except ApiError as error:
            return Unknown(f"Nodes cannot be listed: {error}")

    async def evaluate(self, requests: Iterable[Request], *replacing: Source) -> Sequence[Evaluation]:
        """With no request, nothing is read."""

        async def one(request: Request) -> Evaluation:
            return await evaluate(request, self.policy, (await self.sources()).replacing(*replacing))

        return await in_parallel(one, requests, _AT_ONCE)
