"""The cluster's Services and ServiceCIDRs, listed when a serving request needs them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from csr_approver.core.addresses import AddressSet
from csr_approver.core.facts import Question, ServiceRanges, ServicesWith, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.core.service import ServiceIndex
from csr_approver.facts.source import Fixed, ListFiles, Polled, Source
from csr_approver.kube.client import ApiError, Json
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import Permission, Resource

SERVICES = Resource("", "services")
SERVICE_CIDRS = Resource("networking.k8s.io", "servicecidrs")


@dataclass
class _Found:
    services: ServiceIndex = field(default_factory=ServiceIndex)
    cidrs: set[str] = field(default_factory=set)

    def add_cidrs(self, service_cidr: Json) -> None:
        self.cidrs.update(service_cidr["spec"]["cidrs"])

    def answer(self, question: Question[Any]) -> Any:
        if isinstance(question, ServiceRanges):
            return tuple(sorted(self.cidrs))
        return self.services.using(question.subject)


class Services(Polled[_Found]):
    questions = (ServicesWith, ServiceRanges)
    lists = SERVICES.plural
    _warnings: frozenset[str] = frozenset()  # of the last list, so that each is given once

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        needs = (Permission("list", SERVICES), Permission("list", SERVICE_CIDRS))
        return needs if "node-serving" in policy.recognizers else ()

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> Source:
        found = _Found()
        files(SERVICES, found.services.add)
        files(SERVICE_CIDRS, found.add_cidrs)
        return Fixed(found.answer, cls.questions)

    async def read(self) -> _Found:
        client, worked = self.connection.client, self.connection.observer.worked
        found = _Found()
        # Any tenant can write a Service that we cannot read. What is left of it has its names and its first ClusterIP.
        unreadable = (await list_all(client, SERVICES, found.services.add, worked=worked)).unreadable
        for service in unreadable:
            found.services.add(service.outline)
            if str(service) not in self._warnings:
                self.connection.observer.warned(str(service))
        self._warnings = frozenset(map(str, unreadable))
        try:
            for service_cidr in (await list_all(client, SERVICE_CIDRS, found.add_cidrs, worked=worked)).unreadable:
                raise ApiError(0, str(service_cidr))
        except ApiError as error:
            if error.status != 404:  # Kubernetes has this API from 1.33.
                raise
        return found

    def answer(self, question: Question[Any], found: _Found, policy: Policy) -> Any:
        return found.answer(question)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[()] | None:
        """Only a request that this answer may hold is retried, and has the Services listed again."""
        if isinstance(question, ServiceRanges) and not isinstance(answer, Unknown):
            may_hold = any(map(AddressSet(answer).covering, request.addresses))
        else:
            may_hold = bool(answer)  # Unknown, or some Service has the address
        return None if may_hold else ()
