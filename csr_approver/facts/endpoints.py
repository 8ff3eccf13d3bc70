"""Which Nodes run a Service's pods. It is read only for a request that a load balancer's address would hold."""

from collections.abc import Iterable
from typing import Any

from csr_approver.cache import BoundedCache
from csr_approver.core.facts import Question, RunsEndpointOf, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.core.service import endpoint_nodes
from csr_approver.facts.source import Connection, Known, ListFiles, Polled, Source
from csr_approver.kube.client import Json
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import Permission, Resource

ENDPOINT_SLICES = Resource("discovery.k8s.io", "endpointslices")
_SERVICE_LABEL = "kubernetes.io/service-name"
_MOST_SERVICES = 256
_MOST_NODES = 10_000  # of one Service; a tenant can write its slices


class _OneService(Polled[set[str]]):
    lists = ENDPOINT_SLICES.plural

    def __init__(self, connection: Connection, service: str) -> None:
        super().__init__(connection)
        self._namespace, _, self._name = service.partition("/")

    async def read(self) -> set[str]:
        nodes: set[str] = set()

        def add(endpoint_slice: Json) -> None:
            if len(nodes) < _MOST_NODES:
                nodes.update(endpoint_nodes(endpoint_slice))

        resource = ENDPOINT_SLICES._replace(namespace=self._namespace)
        query = {"labelSelector": f"{_SERVICE_LABEL}={self._name}"}
        await list_all(self.connection.client, resource, add, query, self.connection.observer.worked)
        return nodes

    def answer(self, question: Question[Any], found: set[str], policy: Policy) -> set[str]:
        return found


class Endpoints(Source):
    questions = (RunsEndpointOf,)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._services: BoundedCache[str, _OneService] = BoundedCache(_MOST_SERVICES)

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        return [Permission("list", ENDPOINT_SLICES)] if "node-serving" in policy.recognizers else []

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        return _InFiles(files)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        service = self._services.get(question.subject)
        known = service.cached(question, request, policy) if service else None
        if known is None or isinstance(known.answer, Unknown):
            return known
        return known._replace(answer=request.node_name in known.answer)

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        service = self._services.get(question.subject) or _OneService(self.connection, question.subject)
        self._services.put(question.subject, service, 1)
        return await service.fetch(question, request, policy, since)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[()] | None:
        return () if answer is True else None

    async def stop(self) -> None:
        for service in self._services.values():
            await service.stop()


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
