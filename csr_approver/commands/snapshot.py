"""What a command knows of one cluster, from its API server or from the files of -f. Each list is read at most once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from csr_approver.commands.deployment import Deployment
from csr_approver.commands.files import Files
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.problem import Problem
from csr_approver.core.decision import Evaluation
from csr_approver.core.facts import ApiServerHost, Review, ReviewOf, Unknown
from csr_approver.core.machine import MachineIndex
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.dns import Dns
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.machines import fixed_machines
from csr_approver.facts.nodes import FreshNodes, fixed_nodes
from csr_approver.facts.reviews import Reviews
from csr_approver.facts.source import Fixed, Source, Sources
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.listing import PAGE_SIZE, list_objects
from csr_approver.kube.resources import CSRS, NODES, Resource
from csr_approver.tasks import in_parallel
from csr_approver.text import listed, shown

T = TypeVar("T")

OVERDUE_SECONDS = 30  # An approver or a signer that runs takes well under a second.
REVIEWS_ALLOWED = Fixed(lambda _: Review(True), [ReviewOf])
_FILES_CANNOT_TELL = Unknown("files cannot tell")
_AT_ONCE = 32


def policy_json(policy: Policy, source: str) -> Json:
    return {"source": source, "hash": policy.digest}


def policy_text(policy: Policy, source: str) -> str:
    return f"{source} ({policy.digest})"


def _once(read: Callable[["Snapshot"], Awaitable[T]]) -> Callable[["Snapshot"], Coroutine[Any, Any, T]]:
    async def cached(self: "Snapshot") -> T:
        async with self._locks[read]:
            if read not in self._answers:
                self._answers[read] = await read(self)
        answer: T = self._answers[read]
        return answer

    return cached


class Snapshot:
    """Its methods raise ApiError and ConfigError."""

    def __init__(
        self,
        origin: Client | Files,
        policy: Policy,
        policy_source: str,
        target: Deployment | None = None,
        progress: Callable[[str, int, int | None], None] = lambda *_: None,
    ) -> None:
        """`progress` takes what is being done, how many items are done, and of how many, if that is known."""
        self.client = origin if isinstance(origin, Client) else None
        self.files = origin if isinstance(origin, Files) else None
        self.policy, self.target, self.progress = policy, target, progress
        self.name = ONLY_CLUSTER
        self.policy_json = policy_json(policy, policy_source)
        self.policy_text = policy_text(policy, policy_source)
        self.problems: list[Problem] = []  # objects that could not be read
        self.listed_at = 0.0  # when the list of CSRs began, by the API server's clock
        self._locks: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._answers: dict[object, Any] = {}

    @property
    def live(self) -> Client:
        """For a command that takes no -f."""
        assert self.client
        return self.client

    @property
    def certificate(self) -> tuple[str, ...] | Unknown:
        """The names and IPs in the API server's."""
        return ApiServer(self.client).addresses if self.client else _FILES_CANNOT_TELL

    def now(self) -> float:
        return self.client.clock.now() if self.client else time.time()

    async def list(self, resource: Resource, on_object: Callable[[Json], None], query: Json | None = None) -> None:
        """`on_object` may get an object twice. Files ignore `query`."""
        if self.files:
            self.files.list(resource, on_object)
        else:
            await list_objects(self.live, resource, query or {}, on_object)

    @_once
    async def requests(self) -> Sequence[Request]:
        """The oldest first. Of a cluster's, only those for the two kubelet signers."""
        found = dict(self.files.unfiled) if self.files else {}

        def keep(item: Json) -> None:
            if self.files or item["spec"]["signerName"] in (CLIENT_SIGNER, SERVING_SIGNER):
                found[item["metadata"]["name"]] = Request.from_json(item)

        started = time.monotonic()
        await self.list(CSRS, keep)
        self.listed_at = self.now() - (time.monotonic() - started)
        return sorted(found.values(), key=lambda request: request.created)

    @_once
    async def pending(self) -> Sequence[Evaluation]:
        return await self.evaluate(request for request in await self.requests() if not request.states)

    async def request(self, name: str) -> Request:
        if self.files:
            requests = {request.name: request for request in await self.requests()}
            if name not in requests:
                raise ConfigError(f"the files hold no CSR named {shown(name)}, only: {listed(requests)}")
            return requests[name]
        try:
            with well_formed(CSRS):
                return Request.from_json(await self.live.request("get", CSRS, name))
        except ApiError as error:
            if error.status != 404:
                raise
            raise ConfigError(
                f"there is no CSR named {shown(name)}; `csr-approver status` lists the pending ones"
            ) from None

    @_once
    async def _kubelets(self) -> Sequence[Kubelet]:
        found: dict[str, Kubelet] = {}

        def keep(item: Json) -> None:
            found[item["metadata"]["name"]] = Kubelet.from_json(item)
            if len(found) % PAGE_SIZE == 0:
                self.progress("Listing", len(found), None)

        await self.list(NODES, keep)
        return [found[name] for name in sorted(found)]

    async def kubelets(self) -> Sequence[Kubelet]:
        """By name, for a command that needs at least one."""
        if kubelets := await self._kubelets():
            return kubelets
        if self.files:
            raise ConfigError("the files hold no Node; pass what `kubectl get nodes -o yaml` prints")
        raise ConfigError(f"the cluster at {self.live.server} has no Node; run this once one has joined")

    @_once
    async def nodes(self) -> NodeIndex:
        index = NodeIndex()
        for kubelet in await self._kubelets():
            index.put(kubelet.name, kubelet.node)
        return index

    @_once
    async def machines(self) -> MachineIndex | Unknown:
        if self.files:
            return self.files.machines(self.policy)
        assert self.target
        return await self.target.machines.list(self.policy)

    @_once
    async def sources(self) -> Sources:
        """The controller's sources, except that Machines and Nodes are listed once and not watched."""
        listed = fixed_nodes(await self._nodes_to_judge_by()), fixed_machines(await self.machines())
        if not (client := self.client):
            return Sources(Fixed(lambda _: _FILES_CANNOT_TELL), Fixed(lambda _: "", [ApiServerHost]), *listed)
        return Sources(Reviews(client), *listed, FreshNodes(client), Dns(), ApiServer(client), now=self.now)

    async def _nodes_to_judge_by(self) -> NodeIndex | Unknown:
        if self.files:
            return await self.nodes() or Unknown(
                "the files hold no Node; add the output of `kubectl get nodes -o yaml`"
            )
        try:
            return await self.nodes() if self.policy.watches_nodes else Unknown("this policy does not read Nodes")
        except ApiError as error:
            return Unknown(f"Nodes cannot be listed: {error}")

    async def evaluate(self, requests: Iterable[Request], *replacing: Source) -> Sequence[Evaluation]:
        """With no request, nothing is read."""

        async def one(request: Request) -> Evaluation:
            return await evaluate(request, self.policy, (await self.sources()).replacing(*replacing))

        return await in_parallel(one, requests, _AT_ONCE)
