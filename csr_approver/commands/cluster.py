"""One look at a live cluster, for the commands. It asks reviews, and writes nothing."""

import asyncio
from collections.abc import Iterable

from csr_approver.core.decision import Evaluation
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.source import Sources

OVERDUE_SECONDS = 30  # An approver or a signer that runs takes well under a second.
_AT_ONCE = 32
_OWN_RIGHTS = "This command uses your own credentials; docs/command-line.md lists the rights that they need"


async def evaluate_all(
    requests: Iterable[Request], policy: Policy, sources: Sources, in_hindsight: bool = False
) -> list[Evaluation]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(request: Request) -> Evaluation:
        async with slots:
            return await evaluate(request, policy, sources, in_hindsight=in_hindsight)

    return await asyncio.gather(*map(one, requests))
