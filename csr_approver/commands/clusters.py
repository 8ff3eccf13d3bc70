"""A command's connection to a cluster. In a fleet, one that fails or hangs becomes a Problem, and stops no other."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

from csr_approver.cli.progress import ShowProgress
from csr_approver.cli.selection import Selection
from csr_approver.commands.policy_place import policy_place
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.errors import ConfigError
from csr_approver.facts.target import Target
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import TIMEOUT, ApiError, Client
from csr_approver.tasks import cancel

T = TypeVar("T")
Work = Callable[[Snapshot], Coroutine[Any, Any, T]]

_OWN_RIGHTS = "This command uses your own credentials; docs/command-line.md lists the rights that they need"


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[Client]:
    """Turns a failed request into a ConfigError that names it."""
    await credentials.get()
    async with aclosing(Client(credentials)) as client:
        try:
            yield client
        except ApiError as error:
            if not (failed := error.request):
                raise ConfigError(str(error)) from None
            raise ConfigError(error.describe(client.server, failed.verb, failed.resource, _OWN_RIGHTS)) from None


async def on_cluster(selection: Selection, work: Work[T], show: ShowProgress) -> T:
    target = await selection.only_target()
    async with connect(target.credentials) as client:
        return await work(
            Snapshot(client, target.policy, target.policy_source, show, target, policy_place(selection, target))
        )


async def on_fleet(selection: Selection, work: Work[T], show: ShowProgress) -> dict[str, T | Problem]:
    async def one(target: Target) -> T:
        await _load_in_time(target.credentials)
        async with connect(target.credentials) as client:
            snapshot = Snapshot(
                client, target.policy, target.policy_source, show, target, policy_place(selection, target)
            )
            return await _while_it_answers(client, work(snapshot))

    return {
        name: Problem("ClusterUnavailable", str(result)) if isinstance(result, ConfigError) else result
        for name, result in (await selection.on_each(one)).items()
    }


async def _load_in_time(credentials: Credentials) -> None:
    limit = credentials.config.request_timeout or TIMEOUT
    try:
        async with asyncio.timeout(limit):
            await credentials.get()
    except TimeoutError:
        raise ConfigError(
            f"{credentials.config.source}: no credentials after {limit:.0f} s; "
            "if its plugin waits for you to log in, do that first, or raise --request-timeout"
        ) from None


async def _while_it_answers(client: Client, work: Awaitable[T]) -> T:
    """The limit is on silence, not on the whole: a large cluster may take minutes."""
    limit = (client.fixed_timeout or TIMEOUT) + 1  # A request's own timeout comes first, since it says more.
    task = asyncio.ensure_future(work)
    try:
        while time.monotonic() - client.unanswered_since < limit:
            if (await asyncio.wait([task], timeout=0.25))[0]:
                return task.result()
        raise ConfigError(
            f"the API server at {client.server} has sent no answer for {limit:.0f} s; "
            "check that it runs, and that it can be reached from here"
        )
    finally:
        await cancel(task)
