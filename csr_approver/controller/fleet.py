"""Keeps clusters running: the one that was named, or all those of a folder as it changes."""

import asyncio
from contextlib import suppress

from csr_approver.controller.cluster import Cluster, Settings, Target
from csr_approver.controller.folder import Files, Folder
from csr_approver.errors import ConfigError
from csr_approver.kube.lease import new_identity
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import Metrics, State
from csr_approver.text import listed

SCAN_EVERY = 2.0
_RESTART_AFTER = 5
_DRAIN_AT_EXIT = 8  # With the Events and the Lease, stopping takes at most 12 s.
_DRAIN_ON_CHANGE = 1.5


class _Keeper:
    """Runs one cluster on its latest target, and starts it again after a fault."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.cluster: Cluster | None = None
        self.target: Target | None = None
        self._settings, self._metrics = settings, metrics
        self._identity = new_identity()  # kept, so that a new policy or credential need not wait for the Lease
        self._changed = asyncio.Event()
        self._drain = _DRAIN_ON_CHANGE

    def set(self, target: Target | None, drain: float = _DRAIN_ON_CHANGE) -> None:
        if target != self.target:
            self.target, self._drain = target, drain
            self._changed.set()

    async def run(self) -> None:
        """Until there is no target."""
        while target := self.target:
            self._changed.clear()
            self.cluster = cluster = Cluster(target, self._settings, self._metrics, self._identity)
            cluster.start()
            changed = asyncio.create_task(self._changed.wait())
            await asyncio.wait([changed, *cluster.tasks], return_when=asyncio.FIRST_COMPLETED)
            self.cluster = cluster if changed.done() else None
            if ended := [task for task in cluster.tasks if task.done()]:
                cluster.log.error(
                    f"a fault in csr-approver; starting again in {_RESTART_AFTER} s", ended[0].exception()
                )
            await cluster.stop(self._drain, release=bool(ended) or _place(self.target) != _place(target))
            with suppress(TimeoutError):
                await asyncio.wait_for(changed, _RESTART_AFTER)


def _place(target: Target | None) -> tuple[str, str] | None:
    return target and (target.credentials.config.cluster.server, target.credentials.config.namespace)


class Fleet:
    def __init__(self, source: Target | Folder, settings: Settings, metrics: Metrics) -> None:
        self._source, self._settings, self._metrics = source, settings, metrics
        self._keepers: dict[str, tuple[_Keeper, asyncio.Task[None]]] = {}
        self._scanned = False
        self._log = Log()
        self._complaint = ""

    @property
    def alive(self) -> bool:
        """In a fleet, no one cluster fails a probe. If the folder's own task ends, so does the process."""
        if isinstance(self._source, Folder):
            return not any(task.done() for _, task in self._keepers.values())
        return all(keeper.cluster and not task.done() for keeper, task in self._keepers.values())

    @property
    def ready(self) -> bool:
        if isinstance(self._source, Folder):
            return self._scanned
        return any(keeper.cluster and keeper.cluster.listed for keeper, _ in self._keepers.values())

    @property
    def invalid(self) -> dict[str, bool]:
        members = self._source.members if isinstance(self._source, Folder) else {}
        return {name: bool(member.problems) for name, member in members.items()}

    def states(self) -> dict[str, State]:
        """A cluster that cannot run shows as neither synced nor leading, so that the alerts fire."""
        stopped = State({}, 0, 0, 0, synced=False, leader=False)
        running = {name: k.cluster.state() if k.cluster else stopped for name, (k, _) in self._keepers.items()}
        return dict.fromkeys(self.invalid, stopped) | running

    async def run(self) -> None:
        """Until cancelled."""
        try:
            if isinstance(self._source, Folder):
                await self._follow(self._source)
            else:
                self._set(self._source.name, self._source)
                await asyncio.shield(self._keepers[self._source.name][1])
        finally:
            for keeper, _ in self._keepers.values():
                keeper.set(None, _DRAIN_AT_EXIT)
            await asyncio.gather(*(task for _, task in self._keepers.values()))

    def _set(self, name: str, target: Target | None) -> None:
        if name not in self._keepers and target:
            keeper = _Keeper(self._settings, self._metrics)
            self._keepers[name] = keeper, asyncio.create_task(self._keep(name, keeper))
        if name in self._keepers:
            self._keepers[name][0].set(target)

    async def _keep(self, name: str, keeper: _Keeper) -> None:
        await keeper.run()
        del self._keepers[name]
        self._metrics.drop(name)

    async def _follow(self, folder: Folder) -> None:
        previous, _ = await asyncio.to_thread(folder.scan)
        await asyncio.sleep(0.1)
        while True:
            try:
                current, strays = await asyncio.to_thread(folder.scan)
            except ConfigError as error:
                self._complain(f"{error}; the clusters stay as they are")
            else:
                self._complain(_describe(folder, current, strays))
                # Files are not all written at one instant. A cluster must not start before its policy is there.
                for name in sorted(current.keys() | folder.members.keys()):
                    if current.get(name) == previous.get(name):
                        await self._apply(folder, name, current.get(name))
                previous, self._scanned = current, True
            await asyncio.sleep(SCAN_EVERY)

    async def _apply(self, folder: Folder, name: str, files: Files | None) -> None:
        if files is None:
            Log(name).info("its kubeconfig is gone; stopping")
            del folder.members[name]
        elif name not in folder.members or folder.members[name].files != files:
            member = await folder.load(name, files)
            effect = "it keeps its last good state" if folder.target(name) else "nothing is approved for it"
            for problem in member.problems.values():
                Log(name).error(f"{'; '.join(problem.splitlines())}; {effect}")
        self._set(name, folder.target(name))

    def _complain(self, complaint: str) -> None:
        if complaint and complaint != self._complaint:
            self._log.warning(complaint)
        self._complaint = complaint


def _describe(folder: Folder, clusters: dict[str, Files], strays: list[str]) -> str:
    if strays:
        return f"{folder.path}: passing over {listed(strays)}: not NAME.kubeconfig, or NAME.policy.yaml beside one"
    return "" if clusters else f"{folder.path} has no NAME.kubeconfig yet"
