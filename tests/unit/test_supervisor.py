"""A fault in one cluster's runner must not end its supervisor, since that would fail the whole fleet's probe."""

import asyncio
from pathlib import Path

from csr_approver import tasks
from csr_approver.controller.runner import Runner, Settings
from csr_approver.core.policy import Policy
from csr_approver.facts.target import Target
from csr_approver.fleet import supervisor
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import ClusterEntry, Kubeconfig, UserEntry
from csr_approver.kube.lease import Lease
from csr_approver.observe.metrics import Metrics


def test_a_fault_that_also_breaks_the_stop_is_followed_by_a_new_runner(monkeypatch):
    runners, entry = [], {"file": Path("kubeconfig"), "name": "blue"}
    config = Kubeconfig("blue", ClusterEntry(server="https://blue.invalid", **entry), UserEntry(**entry), "")

    async def fail(*_):
        raise RuntimeError

    def start_and_fail(runner):
        runners.append(runner)
        runner.tasks.start("lease", fail)
        if len(runners) == 2:
            cluster.set(None)

    monkeypatch.setattr(Runner, "start_watching", start_and_fail)
    monkeypatch.setattr(Runner, "start_reconciling", lambda _: None)
    monkeypatch.setattr(Lease, "release", fail)
    monkeypatch.setattr(tasks, "RESTART_AFTER", 0)
    target = Target("blue", Credentials(config), Policy(), "the defaults", None)

    async def supervise():
        nonlocal cluster
        cluster = supervisor.ClusterSupervisor(target, Settings(workers=1, leader_elect=True), Metrics(), None)
        await cluster.run()

    cluster = None
    asyncio.run(supervise())
    assert len(runners) == 2
