"""Clusters that are configured by files: reading them again and again, and the single cluster."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from csr_approver.facts.machines import MachineScope
from csr_approver.fleet.config import ClusterConfig, Clusters
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.policy.store import PolicyFiles, Settled

ONLY_CLUSTER = "default"  # its name in logs and metrics, outside a fleet
READ_EVERY_SECONDS = 2.0


class FileClusters:
    """A source that must be read again to see whether it has changed."""

    _policies: PolicyFiles

    def scan(self) -> Clusters:
        raise NotImplementedError

    async def check(self) -> None:
        return

    async def read(self) -> Clusters:
        return await asyncio.to_thread(self.scan)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        settled, pause = Settled[str, ClusterConfig](), 0.1
        settled.see((await self.read()).configs or {})
        while True:
            await asyncio.sleep(pause)
            configs, warning, _ = await self.read()
            if configs is not None:
                settled.see(configs)
            yield Clusters(None if configs is None else settled.value, warning, not self._policies.at_start.problem)
            pause = READ_EVERY_SECONDS


class SingleCluster(FileClusters):
    is_fleet = False

    def __init__(self, credentials: Credentials, policies: PolicyFiles, machines: MachineScope) -> None:
        self._credentials, self._policies, self._machines = credentials, policies, machines

    async def check(self) -> None:
        if policy := self._policies.at_start.policy:
            self._machines.check(policy)
        await self._credentials.get()

    def scan(self) -> Clusters:
        return Clusters({ONLY_CLUSTER: ClusterConfig(self._credentials, self._policies.default(), self._machines)})
