"""What a request's names resolve to, for `resolveDNS`."""

import asyncio
from typing import Any

from csr_approver.cache import BoundedCache
from csr_approver.core.addresses import is_dns_name
from csr_approver.core.facts import IpsOf, Question, Unknown
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.documents import MIB
from csr_approver.facts.source import Connection, Known, NotReadyError, Source
from csr_approver.kube.clock import loop_time

_NODES_AT_ONCE = 64
_MAX_RECORDS = 4096  # for one request, whose answers must fit in the cache together


class Dns(Source):
    """Each node has its own answers and one lookup at a time, so its slow names neither delay nor fail another's."""

    questions = (IpsOf,)

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._cache: BoundedCache[tuple[str, str, tuple[str, ...]], Known] = BoundedCache(4 * MIB)
        self._lookups: dict[str, asyncio.Task[None]] = {}  # by node
        self._slots = asyncio.Semaphore(_NODES_AT_ONCE)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        return self._cache.get((request.node_name, question.subject, policy.serving.nameservers))

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        node = request.node_name
        if node not in self._lookups:
            requested = request.x509.dns_names if isinstance(request.x509, Pkcs10) else ()
            names = list(filter(is_dns_name, requested))
            self._lookups[node] = asyncio.create_task(self._look_up(node, names, policy.serving.nameservers))
        raise NotReadyError(self._lookups[node])

    async def _look_up(self, node: str, names: list[str], nameservers: tuple[str, ...]) -> None:
        from csr_approver.facts.resolver import resolve  # Few policies need dnspython's memory.

        try:
            async with self._slots:
                asked = loop_time()
                answers = await resolve(names, nameservers)
                if sum(len(answer) for answer in answers.values() if isinstance(answer, tuple)) > _MAX_RECORDS:
                    answers = dict.fromkeys(names, Unknown(f"the names have more than {_MAX_RECORDS} records in all"))
                for name, answer in answers.items():
                    size = 512 + 96 * len(answer) if isinstance(answer, tuple) else 512
                    self._cache.put((node, name, nameservers), Known(answer, asked), size)
        finally:
            del self._lookups[node]
