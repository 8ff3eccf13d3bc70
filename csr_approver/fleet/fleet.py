"""Keeps the clusters of a source running as it changes. A single cluster is a fleet of one."""

import asyncio
import resource
from contextlib import aclosing

from csr_approver.controller.runner import Settings
from csr_approver.controller.scheduler import new_recheck_budget
from csr_approver.facts.target import Target
from csr_approver.fleet.config import ClusterConfig, Clusters, ClusterSource, Loader
from csr_approver.fleet.supervisor import ClusterSupervisor
from csr_approver.kube.auth.kubeconfig import Overrides
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import Metrics, State
from csr_approver.tasks import in_parallel
from csr_approver.text import counted

_FILES_PER_CLUSTER = 5  # three watches, the Lease, and one request
_SPARE_FILES = 64
_LOADS_AT_ONCE = 8  # Each load waits for the event loop, which also slows the starts down when it is busy.


class Fleet:
    def __init__(self, source: ClusterSource, settings: Settings, metrics: Metrics, overrides: Overrides) -> None:
        self._source, self._settings, self._metrics = source, settings, metrics
        self._loader = Loader(overrides)
        self._recheck_budget = new_recheck_budget()
        self._supervisors: dict[str, tuple[ClusterSupervisor, asyncio.Task[None]]] = {}
        self.is_healthy = self._has_been_healthy = False  # the source, whatever its clusters do
        self._warnings = "", ""  # as last logged: the source's, and that about open files

    @property
    def alive(self) -> bool:
        """In a fleet, no one cluster fails a probe. If the task that follows the source ends, so does the process."""
        running = self._supervisors.values()
        return all(not task.done() and (self._source.is_fleet or supervisor.runner) for supervisor, task in running)

    @property
    def why_not_ready(self) -> str:
        runners = (supervisor.runner for supervisor, _ in self._supervisors.values())
        if self._has_been_healthy and (self._source.is_fleet or any(r and r.has_listed for r in runners)):
            return self._warnings[1]
        return self._warnings[0] or "the first list is not done"

    @property
    def invalid(self) -> dict[str, bool]:
        return {name: bool(problems) for name, problems in self._loader.problems.items()}

    def states(self) -> dict[str, State]:
        """A cluster that cannot run shows as neither synced nor leading, so that the alerts fire."""
        running = {name: s.runner.state() if s.runner else State() for name, (s, _) in self._supervisors.items()}
        return dict.fromkeys(self.invalid, State()) | running

    async def run(self) -> None:
        """Until cancelled."""
        try:
            async with aclosing(self._source.follow(self._is_failing)) as changes:
                async for clusters in changes:
                    await self._apply(clusters)
        finally:
            for supervisor, _ in self._supervisors.values():
                supervisor.set(None)
            await asyncio.gather(*(task for _, task in self._supervisors.values()))

    async def _apply(self, clusters: Clusters) -> None:
        configs, warning, is_healthy = clusters
        if configs is None:
            self.is_healthy = False
            meanwhile = "the clusters stay as they are" if self._supervisors else "nothing is approved meanwhile"
            self._warn(f"{warning}; {meanwhile}", self._warnings[1])
            return
        self._warn(warning, _too_few_files(len(configs)))
        for name in self._loader.problems.keys() - configs.keys():
            Log(name).info("it has left the fleet; stopping")
            self._set(name, None)
        self._loader.keep_only(configs)
        changed = sorted(name for name, config in configs.items() if not self._loader.has_loaded(name, config))
        await in_parallel(lambda name: self._load(name, configs[name]), changed, _LOADS_AT_ONCE)
        self.is_healthy = is_healthy
        self._has_been_healthy |= is_healthy

    async def _load(self, name: str, config: ClusterConfig) -> None:
        for problem in await self._loader.load(name, config):
            effect = "it keeps its last good state" if self._loader.target(name) else "nothing is approved for it"
            Log(name).error(f"{'; '.join(problem.splitlines())}; {effect}")
        self._set(name, self._loader.target(name))

    def _is_failing(self, name: str) -> bool:
        runner = self._supervisors[name][0].runner if name in self._supervisors else None
        return runner is None or runner.warnings.is_failing

    def _set(self, name: str, target: Target | None) -> None:
        if name in self._supervisors:
            self._supervisors[name][0].set(target)
        elif target:
            supervisor = ClusterSupervisor(target, self._settings, self._metrics, self._recheck_budget)
            self._supervisors[name] = supervisor, asyncio.create_task(self._supervise(name, supervisor))

    async def _supervise(self, name: str, supervisor: ClusterSupervisor) -> None:
        await supervisor.run()
        del self._supervisors[name]
        self._metrics.drop(name)

    def _warn(self, about_source: str, about_files: str) -> None:
        for warning, last in zip((about_source, about_files), self._warnings, strict=True):
            if warning and warning != last:
                Log().warning(warning)
        self._warnings = about_source, about_files


def _too_few_files(clusters: int) -> str:
    limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], clusters * _FILES_PER_CLUSTER + _SPARE_FILES
    if limit == resource.RLIM_INFINITY or needed <= limit:
        return ""
    return (
        f"serving {counted(clusters, 'cluster')} takes about {needed} open files, but the hard limit is {limit}, so "
        "connections will fail; raise it (ulimit -Hn, or the container runtime's LimitNOFILE), or split the fleet"
    )
