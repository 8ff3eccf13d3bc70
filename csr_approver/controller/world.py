"""Answers a judgement's questions from a live cluster.

`decide` cannot wait. When it asks something that needs the network, it is stopped, the answer is fetched, and it runs
again. So its last run reads all the Nodes at one instant, right before the verdict is acted on.
"""

import asyncio
import time
from collections.abc import Callable
from functools import lru_cache

from cryptography import x509

from csr_approver.controller.nodes import Nodes
from csr_approver.core.addresses import canonical, is_dns_name
from csr_approver.core.decide import decide
from csr_approver.core.facts import Answer, Answers, Facts, Kind, Question, Review, Unknown
from csr_approver.core.node import Node
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request, Requester
from csr_approver.kube.client import ApiError, Client, Json
from csr_approver.kube.resources import CSRS, NODES, REVIEWS
from csr_approver.kube.watch import well_formed
from csr_approver.observe.audit import Judgement


class NeedsDnsError(Exception):
    """Add `World.resolve`'s answers and judge again. A worker should not wait for them."""


class _NotYetError(Exception):
    def __init__(self, question: Question) -> None:
        self.question = question


class World:
    def __init__(
        self, client: Client, policy: Policy, nodes: Nodes, on_review: Callable[[str], None] = lambda _: None
    ) -> None:
        self._client, self._policy, self._nodes, self._on_review = client, policy, nodes, on_review
        self._in_flight: dict[tuple[Requester, str], asyncio.Future[Review | Unknown]] = {}

    async def judge(self, request: Request, known: Answers) -> Judgement:
        """Answers in `known` are not fetched again, and those that are fetched are added to it."""
        while True:
            facts, now = Facts(lambda question: self._answer(question, known)), time.time()
            try:
                return Judgement(request, facts.consulted, now, decide(request, self._policy, facts, now))
            except _NotYetError as stopped:
                question = stopped.question
            if question.kind is Kind.DNS:
                raise NeedsDnsError
            if question.kind is Kind.REVIEW:
                known[question] = await self.review(request.requester, question.subject)
            else:
                known[question] = await self._fresh_node(question.subject)

    async def review(self, requester: Requester, subresource: str) -> Review | Unknown:
        """Identical reviews that are in flight together share one call. Nothing is kept after it."""
        key = requester, subresource
        if shared := self._in_flight.get(key):
            return await asyncio.shield(shared)
        self._in_flight[key] = shared = asyncio.get_running_loop().create_future()
        answer: Review | Unknown = Unknown("the review was interrupted")
        try:
            attributes = {"group": CSRS.group, "resource": CSRS.plural, "subresource": subresource, "verb": "create"}
            answer = await ask_review(self._client, requester, attributes)
        except ApiError as error:
            answer = Unknown(str(error))
        finally:
            self._in_flight.pop(key).set_result(answer)
        self._on_review("error" if isinstance(answer, Unknown) else "allowed" if answer.allowed else "refused")
        return answer

    async def resolve(self, request: Request) -> Answers:
        from csr_approver.controller.resolver import resolve  # Few policies need dnspython's memory.

        names = filter(is_dns_name, request.x509.dns_names if isinstance(request.x509, Pkcs10) else ())
        answers = await resolve(names, self._policy.serving.nameservers)
        return {Question(Kind.DNS, name): answer for name, answer in answers.items()}

    def _answer(self, question: Question, known: Answers) -> Answer:
        match question.kind:
            case Kind.NODE:
                return self._nodes.unknown or self._nodes.index.get(question.subject)
            case Kind.HOLDERS:
                return self._nodes.unknown or self._nodes.index.holders(question.subject)
            case Kind.API_SERVER:
                return _addresses_in(frozenset(self._client.credentials.server_certificates))
        if question not in known:
            raise _NotYetError(question)
        return known[question]

    async def _fresh_node(self, name: str) -> Node | Unknown | None:
        try:
            with well_formed(NODES):
                return Node.from_json(await self._client.request("get", NODES, name))
        except ApiError as error:
            return None if error.status == 404 else Unknown(str(error))


async def ask_review(client: Client, requester: Requester, attributes: Json) -> Review:
    """Raises ApiError."""
    spec = {
        "user": requester.username,
        "uid": requester.uid,
        "groups": requester.groups,
        "extra": dict(requester.extra),
        "resourceAttributes": attributes | {"version": "*"},
    }
    answer = await client.request("create", REVIEWS, body={"spec": spec})
    with well_formed(REVIEWS):
        status = answer["status"]
        return Review(status["allowed"] is True, str(status.get("reason") or status.get("evaluationError") or ""))


@lru_cache(maxsize=256)
def _addresses_in(certificates: frozenset[bytes]) -> tuple[str, ...] | Unknown:
    addresses: set[str] = set()
    for der in certificates:
        try:
            sans = x509.load_der_x509_certificate(der).extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except x509.ExtensionNotFound:
            continue
        except Exception as error:  # As with requests, the parser's errors share no base class.
            return Unknown(f"it cannot be parsed ({type(error).__name__})")
        addresses.update(
            canonical(str(san.value)) for san in sans.value if isinstance(san, x509.DNSName | x509.IPAddress)
        )
    return tuple(sorted(addresses))
