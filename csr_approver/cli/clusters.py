"""Runs a command's work on each selected cluster. In a fleet, one that fails or hangs becomes a Problem."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from csr_approver.cli.selection import Selection
from csr_approver.commands.cluster import connect
from csr_approver.commands.problem import Problem
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.facts.target import Target
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import TIMEOUT, Client

T = TypeVar("T")


async def for_each_cluster(
    selection: Selection, work: Callable[[Client, Target], Awaitable[T]]
) -> dict[str, T | Problem]:
    """By the clusters' names. Outside a fleet, a failure raises ConfigError."""

    async def one(name: str, target: Target | ConfigError) -> T | Problem:
        try:
            if isinstance(target, ConfigError):
                raise target
            if selection.is_fleet:
                await _load_in_time(target.credentials)
            async with connect(target.credentials) as client:
                result = work(client, target)
                return await (_while_it_answers(client, result) if selection.is_fleet else result)
        except Exception as error:
            if not selection.is_fleet:
                raise
            return Problem("ClusterUnavailable", str(as_config_error(error, name)))

    targets = await selection.targets()
    return dict(zip(targets, await asyncio.gather(*map(one, targets, targets.values())), strict=True))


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
        task.cancel()
        await asyncio.wait([task])
