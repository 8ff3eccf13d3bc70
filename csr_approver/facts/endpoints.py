"""Which Nodes run a Service's pods. It is read only for a request that a load balancer's address would hold."""

from collections.abc import Iterable
from typing import Any

from csr_approver.cache import BoundedCache
from csr_approver.core.facts import Question, RunsEndpointOf
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.core.service import endpoint_nodes
from csr_approver.facts.source import Connection, Known, ListFiles, Polled, Source
from csr_approver.kube.client import Json
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import Permission, Resource

ENDPOINT_SLICES = Resource("discovery.k8s.io", "endpointslices")
_SERVICE_LABEL = "kubernetes.io/service-name"
_MOST_ANSWERS = 4096


class _RunsEndpoint(Polled[bool]):
    """For one Service and one node. A tenant can write a Service's slices, so nothing more of them is kept."""

    lists = ENDPOINT_SLICES.plural

    def __init__(self, connection: Connection, service: str, node: str) -> None:
        super().__init__(connection)
        self._namespace, _, self._name = service.partition("/")
        self._node = node

    async def read(self) -> bool:
        def if_on_the_node(endpoint_slice: Json) -> bool | None:
            return True if self._node in endpoint_nodes(endpoint_slice) else None

        resource = ENDPOINT_SLICES._replace(namespace=self._namespace)
        query = {"labelSelector": f"{_SERVICE_LABEL}={self._name}"}
        found = await list_all(self.connection.client, resource, if_on_the_node, query, self.connection.observer.worked)
        return bool(found.items)

    def answer(self, question: Question[Any], found: bool, policy: Policy) -> bool:
        return found


class Endpoints(Source):
    questions = (RunsEndpointOf,)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._reads: BoundedCache[tuple[str, str], _RunsEndpoint] = BoundedCache(_MOST_ANSWERS)  # by Service and node

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        return [Permission("list", ENDPOINT_SLICES)] if "node-serving" in policy.recognizers else []

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        return _InFiles(files)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        read = self._reads.get((question.subject, request.node_name))
        return read.cached(question, request, policy) if read else None

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        key = question.subject, request.node_name
        read = self._reads.get(key) or _RunsEndpoint(self.connection, *key)
        self._reads.put(key, read, 1)
        return await read.fetch(question, request, policy, since)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[()] | None:
        return () if answer is True else None

    async def stop(self) -> None:
        for read in self._reads.values():
            await read.stop()


class _InFiles(Source):
    questions = Endpoints.questions

    def __init__(self, files: ListFiles) -> None:
        self._nodes: dict[str, set[str]] = {}
        files(ENDPOINT_SLICES, self._add)

    def _add(self, endpoint_slice: Json) -> None:
        metadata = endpoint_slice["metadata"]
        service = f"{metadata.get('namespace') or 'default'}/{(metadata.get('labels') or {}).get(_SERVICE_LABEL)}"
        self._nodes.setdefault(service, set()).update(endpoint_nodes(endpoint_slice))

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known:
        return Known(request.node_name in self._nodes.get(question.subject, ()))
