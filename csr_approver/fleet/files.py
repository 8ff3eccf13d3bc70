"""Clusters that are configured by files: reading them again and again, --policy, and the single cluster."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from pathlib import Path

from csr_approver.documents import read_file
from csr_approver.facts.machines import MachineScope
from csr_approver.fleet.config import ClusterConfig, Clusters, Document
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.policy.file import parse_policy

ONLY_CLUSTER = "default"  # its name in logs and metrics, outside a fleet
DEFAULTS = "the built-in defaults"
READ_EVERY_SECONDS = 2.0


class PolicyFile:
    """--policy. It must be valid at the start."""

    def __init__(self, path: Path | None) -> None:
        """Raises ConfigError."""
        self.at_start = Document(str(path), read_file(path)) if path else Document(DEFAULTS, b"")
        self.policy_at_start = parse_policy(self.at_start.data(), self.at_start.source)
        self._followed = path if path and path.is_file() else None  # A pipe can be read only once.

    def read(self) -> Document:
        return Document.read(self._followed) if self._followed else self.at_start


class Polled:
    """A source that must be read again to see whether it has changed."""

    def scan(self) -> Clusters:
        raise NotImplementedError

    async def check(self) -> None:
        return

    async def read(self) -> Clusters:
        return await asyncio.to_thread(self.scan)

    async def follow(self, is_failing: Callable[[str], bool]) -> AsyncGenerator[Clusters]:
        """A change counts once two reads agree: a file is not written at one instant, and several files even less."""
        settled: dict[str, ClusterConfig] = {}
        previous, pause = (await self.read()).configs or {}, 0.1
        while True:
            await asyncio.sleep(pause)
            current, warning, _ = await self.read()
            if current is not None:
                agreed = {name for name in current.keys() | settled.keys() if current.get(name) == previous.get(name)}
                settled = {name: config for name, config in settled.items() if name not in agreed}
                settled |= {name: current[name] for name in agreed if name in current}
                previous = current
            yield Clusters(None if current is None else settled, warning)
            pause = READ_EVERY_SECONDS


class SingleCluster(Polled):
    is_fleet = False

    def __init__(self, credentials: Credentials, policy: PolicyFile, machines: MachineScope) -> None:
        self._credentials, self._policy, self._machines = credentials, policy, machines

    async def check(self) -> None:
        self._machines.check(self._policy.policy_at_start)
        await self._credentials.get()

    def scan(self) -> Clusters:
        return Clusters({ONLY_CLUSTER: ClusterConfig(self._credentials, self._policy.read(), self._machines)})
