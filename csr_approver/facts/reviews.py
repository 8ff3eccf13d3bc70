"""SubjectAccessReviews: may this requester have such a certificate?"""

import asyncio
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from csr_approver.cache import BoundedCache
from csr_approver.core.facts import Question, Review, ReviewOf, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import NODES_GROUP, Request, Requester
from csr_approver.documents import MIB
from csr_approver.facts.source import Connection, Known, Source
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.clock import loop_time
from csr_approver.kube.resources import CSRS, REVIEWS, Permission

PERMISSION = Permission("create", REVIEWS)
_CACHED_BYTES = 1024  # about, for one review


class AccessReview(NamedTuple):
    """One review, which all the requests of an identity share."""

    requester: Requester
    subresource: str

    @property
    def group(self) -> str:
        return self.requester.username

    @property
    def rank(self) -> float:
        return 0

    @property
    def size(self) -> int:
        return 0


class Reviews(Source):
    questions = (ReviewOf,)
    is_costly = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.on_answer: Callable[[AccessReview, Review | Unknown], None] = lambda *_: None
        self._cache: BoundedCache[AccessReview, Known] = BoundedCache(4 * MIB)
        self._in_flight: dict[AccessReview, tuple[float, asyncio.Future[Known]]] = {}  # with when it was sent

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        return [PERMISSION]

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        return self._cache.get(AccessReview(request.requester, question.subject))

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        return await self.ask(AccessReview(request.requester, question.subject), since)

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        if isinstance(answer, Unknown):
            return None
        return () if answer.allowed else (AccessReview(request.requester, question.subject),)

    async def ask(self, review: AccessReview, since: float = -math.inf) -> Known:
        """It shares the call of an identical review that was sent at `since` or later, and is still in flight."""
        if (other := self._in_flight.get(review)) and other[0] >= since:
            return await asyncio.shield(other[1])
        asked, shared = loop_time(), asyncio.get_running_loop().create_future()
        self._in_flight[review] = call = asked, shared
        known = Known(Unknown("the review was interrupted"))
        try:
            wanted = Permission("create", CSRS._replace(subresource=review.subresource))
            known = Known(await ask_review(self.connection.client, review.requester, wanted), asked)
        except ApiError as error:
            known = Known(Unknown(str(error)))
        else:
            self._cache.put(review, known, _CACHED_BYTES)
            if known.answer.allowed:
                self.connection.on_change(review)
        finally:
            shared.set_result(known)
            if self._in_flight.get(review) is call:
                del self._in_flight[review]
        self.on_answer(review, known.answer)
        return known


async def ask_review(client: Client, requester: Requester, wanted: Permission) -> Review:
    """Raises ApiError."""
    spec: Json = {
        "user": requester.username,
        "uid": requester.uid,
        "groups": requester.groups,
        "extra": dict(requester.extra),
        "resourceAttributes": wanted.attributes | {"version": "*"},
    }
    answer = await client.request("create", REVIEWS, body={"spec": spec})
    with well_formed(REVIEWS):
        status = answer["status"]
        reason = str(status.get("reason") or status.get("evaluationError") or "")
        return Review(status["allowed"] is True, reason[:1024])


def grant_commands(subresource: str, group: str) -> tuple[str, str]:
    """They let a group pass the review of a subresource."""
    role = f"csr-approver:{subresource or 'node-serving'}"
    if group != NODES_GROUP:
        role += f":{group}"
    resource = f"certificatesigningrequests.certificates.k8s.io/{subresource}".removesuffix("/")
    return (
        f"kubectl create clusterrole {role} --verb=create --resource={resource}",
        f"kubectl create clusterrolebinding {role} --clusterrole={role} --group={group}",
    )
