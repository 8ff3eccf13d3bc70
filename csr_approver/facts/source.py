"""What a source of facts is. sources.py names them all."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from csr_approver.cache import BoundedCache
from csr_approver.core.facts import QUESTIONS, Question, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.shared_read import SharedRead
from csr_approver.kube.client import ApiError, Client, Json
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Observer
from csr_approver.kube.resources import Permission, Resource

if TYPE_CHECKING:
    from csr_approver.facts.machines import MachineScope

T = TypeVar("T")
S = TypeVar("S", bound="Source")

MAX_AGE_SECONDS = 60  # of a read under an approval, however long the request has been in the queue
FILES_CANNOT_TELL = Unknown("files cannot tell")
_MAX_WAITING = 20_000

# Calls back with each object of that resource in the files of -f.
ListFiles = Callable[[Resource, Callable[[Json], None]], object]


class Connection(NamedTuple):
    """What a source gets to reach one cluster."""

    client: Client
    machines: "MachineScope"
    on_change: Callable[[Hashable], None] = lambda _: None  # takes a topic, when answers under it have changed
    observer: Observer = Observer()


class Known(NamedTuple):
    answer: Any
    as_of: float = math.inf  # when the read began, by `loop_time`; by default it never ages


class NotReadyError(Exception):
    """The answer takes seconds, so no worker should wait for it. Ask again once `ready` is done."""

    def __init__(self, ready: asyncio.Future[Any]) -> None:
        self.ready = ready


class Source:
    questions: tuple[type[Question[Any]], ...]
    # A costly read, such as a list, is shared between requests, and is not made for one that cannot be approved.
    is_costly = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @staticmethod
    def permissions(policy: Policy) -> Iterable[Permission]:
        """What it needs in the cluster whose CSRs are judged."""
        return ()

    @classmethod
    def from_files(cls, files: ListFiles, policy: Policy) -> "Source":
        """What stands in for it when there is no connection."""
        return Fixed(lambda _: FILES_CANNOT_TELL, cls.questions)

    def watches(self, policy: Policy) -> Iterable[Informer[Any]]:
        """The controller runs these. A command does not, and they then list when they are asked."""
        return ()

    async def run(self) -> None:
        """Any other work that the controller keeps going for it."""

    async def stop(self) -> None:
        """End the reads that requests have started."""

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        """Whatever its age."""
        return None

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        """By a read that begins at `since` or later. A failure is Unknown. Raises NotReadyError."""
        raise NotImplementedError

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        """What a request that this answer holds should wait for: the topics that `on_change` will be called with.

        Empty if no change of the answer could free the request. None if the source would not notice a change, so that
        the request must be retried.
        """
        return None


class Fixed(Source):
    """Answers that do not change: from a file, an audit line, or one list of the cluster's objects."""

    def __init__(
        self, answer: Callable[[Question[Any]], Any], questions: Iterable[type[Question[Any]]] = QUESTIONS
    ) -> None:
        self._answer = answer
        self.questions = tuple(questions)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known:
        return Known(self._answer(question))


class Watched(Source):
    """Answers from an informer's index. It announces each changed question, and itself after each list."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._lists: dict[Informer[Any], SharedRead] = {}

    def informer(self, policy: Policy) -> Informer[Any]:
        raise NotImplementedError

    def answer(self, question: Question[Any], policy: Policy) -> Any:
        raise NotImplementedError

    def why_unknown(self, error: ApiError) -> str:
        return describe_failed_read(error)

    def announcing(self, observer: Observer) -> Observer:
        """For its informer, so that the requests that were held by a failed list are judged again."""

        def worked(informer: Informer[Any]) -> None:
            observer.worked(informer)
            self.connection.on_change(self)

        return observer._replace(worked=worked)

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        informer = self.informer(policy)
        if informer.error:
            return Known(Unknown(self.why_unknown(informer.error)))
        return Known(self.answer(question, policy), informer.as_of) if informer.has_listed else None

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        raise NotReadyError(self.list_after(since, policy))

    def list_after(self, since: float, policy: Policy) -> asyncio.Future[None]:
        informer = self.informer(policy)
        if informer not in self._lists:
            self._lists[informer] = SharedRead(
                partial(_list_anew, informer), lambda: informer.client.listed_bytes[informer.resource.plural]
            )
        return self._lists[informer].after(since)

    async def stop(self) -> None:
        for lists in self._lists.values():
            await lists.stop()

    def topics(self, question: Question[Any], answer: Any, request: Request) -> tuple[Hashable, ...] | None:
        return (question, self) if isinstance(answer, Unknown) else (question,)


async def _list_anew(informer: Informer[Any]) -> bool:
    """A list that is in flight already is too old, so another follows it."""
    asked = loop_time()
    while informer.as_of < asked and not informer.error:
        await asyncio.wait([informer.list()])
    return not informer.error


class Polled(Source, Generic[T]):
    """Has no watch. Requests share one read, and a request that its answer holds is retried with backoff."""

    lists = ""  # the plural of the resource that it lists, if any

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.shared_read = SharedRead(self._read, lambda: connection.client.listed_bytes[self.lists])
        self._found: T | Unknown | None = None
        self._began = -math.inf  # of the last read

    @property
    def is_failing(self) -> bool:
        return isinstance(self._found, Unknown)

    async def read(self) -> T:
        """Raises ApiError."""
        raise NotImplementedError

    def answer(self, question: Question[Any], found: T, policy: Policy) -> Any:
        raise NotImplementedError

    def cached(self, question: Question[Any], request: Request, policy: Policy) -> Known | None:
        if self._found is None:
            return None
        answer = self._found if isinstance(self._found, Unknown) else self.answer(question, self._found, policy)
        return Known(answer, self._began)

    async def fetch(self, question: Question[Any], request: Request, policy: Policy, since: float) -> Known:
        raise NotReadyError(self.shared_read.after(since))

    async def stop(self) -> None:
        await self.shared_read.stop()

    async def _read(self) -> bool:
        began = loop_time()
        try:
            self._found = await self.read()
        except ApiError as error:
            self._found = Unknown(describe_failed_read(error))
        except Exception as error:
            self._found = Unknown(f"a fault in csr-approver ({type(error).__name__})")
            self.connection.observer.crashed(error)
        self._began = began
        return not self.is_failing


def describe_failed_read(error: ApiError) -> str:
    if error.request is None:
        return str(error)
    return f"missing permission: {error.request}" if error.status == 403 else f"cannot {error.request}: {error}"


@dataclass(slots=True)
class _Wait:
    asked: float
    ended: float = math.inf


class Sources:
    """Those of one cluster."""

    def __init__(self, *sources: Source, now: Callable[[], float] = time.time) -> None:
        """A later source replaces an earlier one for the questions that both answer. `now` is the cluster's clock."""
        self.now = now
        self.all = sources
        self._by_question = {kind: source for source in sources for kind in source.questions}
        self._waits: BoundedCache[str, _Wait] = BoundedCache(_MAX_WAITING)  # by the request's UID

    def of(self, question: Question[Any]) -> Source:
        """Raises KeyError if it has none."""
        return self._by_question[type(question)]

    def get(self, kind: type[S]) -> S:
        return next(source for source in self.all if isinstance(source, kind))

    def replacing(self, *sources: Source) -> "Sources":
        return Sources(*self.all, *sources, now=self.now)

    def watches(self, policy: Policy) -> list[Informer[Any]]:
        return [informer for source in self.all for informer in source.watches(policy)]

    def failing(self, policy: Policy) -> list[Polled[Any]]:
        """The sources with no watch that this policy needs, and whose last read failed."""
        polled = (source for source in self.all if isinstance(source, Polled))
        return [source for source in polled if source.is_failing and any(source.permissions(policy))]

    async def stop(self) -> None:
        for source in self.all:
            await source.stop()

    def suspend(self, request: Request, asked: float, ready: asyncio.Future[Any]) -> None:
        """The evaluation that began at `asked` gives its worker back, to wait for a read."""
        self._waits.put(request.uid, wait := _Wait(asked), 1)
        ready.add_done_callback(lambda _: setattr(wait, "ended", loop_time()))

    def resume(self, request: Request) -> float:
        """When its evaluation began. Waiting for a read does not age that read, so a slow list is of use."""
        wait = self._waits.pop(request.uid)
        if wait and loop_time() - wait.ended < MAX_AGE_SECONDS:
            return wait.asked
        return loop_time()
