"""The controller: for good, or `--once`."""

import asyncio
import os
import sys
from collections.abc import Awaitable
from contextlib import aclosing, nullcontext
from functools import partial
from typing import Any

from csr_approver import __version__
from csr_approver.cli import loop, options, output
from csr_approver.cli.progress import progress_bar
from csr_approver.cli.selection import Selection
from csr_approver.controller.once import Summary, judge_backlog
from csr_approver.controller.runner import Runner, Settings
from csr_approver.core.decision import Verdict
from csr_approver.errors import ConfigError
from csr_approver.facts.target import Target
from csr_approver.fleet.fleet import Fleet
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Client
from csr_approver.kube.lease import RENEW_EVERY_IN_DISCOVERY
from csr_approver.observe import log
from csr_approver.observe.endpoints import serve
from csr_approver.observe.log import Log
from csr_approver.observe.metrics import Metrics
from csr_approver.policy.release import last_valid_policies
from csr_approver.policy.store import problems_in
from csr_approver.text import counted


def run(
    dry_run: bool,
    once: bool,
    leader_elect: bool,
    leader_elect_namespace: str | None,
    metrics_bind_address: tuple[str, int] | None,
    workers: int,
    log_level: str,
    log_format: str | None,
    **flags: Any,
) -> int:
    # A variable that was set for the commands is no mistake, but must not reach the controller either.
    if "request_timeout" in options.typed(flags):
        raise ConfigError(
            "--request-timeout is for the commands. The controller's own limits keep it from writing after its Lease "
            "or its facts have expired"
        )
    del flags["request_timeout"]
    selection = Selection.of_command(flags, approves=not dry_run)
    as_json = log_format == "json" if log_format else not sys.stderr.isatty()
    log.configure(log_level, as_json, name_cluster=selection.is_fleet)
    settings = Settings(workers, dry_run, leader_elect and not (dry_run or once), leader_elect_namespace)
    if selection.discover:
        settings = settings._replace(renew_every=RENEW_EVERY_IN_DISCOVERY)
    if once:
        return _run_once(selection, settings)
    _run_until_stopped(selection, settings, metrics_bind_address)
    return 0


def _run_until_stopped(selection: Selection, settings: Settings, address: tuple[str, int] | None) -> None:
    async def work() -> None:
        await _check_policies(selection)
        metrics = Metrics()
        fleet = Fleet(selection.source, settings, metrics, selection.overrides)
        async with serve(address, metrics, fleet) if address else nullcontext():
            await selection.source.check()
            Log().info(f"csr-approver {__version__} is starting")
            try:
                await fleet.run()
            except asyncio.CancelledError:
                Log().info("stopped")
                raise

    loop.run(work())


async def _check_policies(selection: Selection) -> None:
    """An invalid policy stops the start, except in the chart's pod. That stays up and unready, so that the rollout
    stalls and the metrics say why. On the host's network the old pod is gone by now, so it also takes over its policy.
    """
    if "CSR_APPROVER_CHART_POD" not in os.environ:
        selection.load_policy()
    elif deployment := os.environ.get("CSR_APPROVER_DEPLOYMENT"):
        files, (namespace, _, name) = selection.policy_files, deployment.partition("/")
        if invalid := problems_in(files.read()):
            async with aclosing(Client(Credentials(kubeconfig.in_cluster()))) as client:
                try:
                    files.earlier = await last_valid_policies(client, namespace, name, set(invalid))
                except ApiError as error:  # The kubelet starts us again.
                    problems = [*invalid.values(), f"cannot read the last valid policy: {error}"]
                    raise ConfigError("\n".join(problems)) from None


def _run_once(selection: Selection, settings: Settings) -> int:
    """The exit code: 2 if a cluster could not be judged or a log line was lost, else 1 if anything is held."""

    def judge(target: Target) -> Awaitable[Summary]:
        return judge_backlog(Runner(target, settings, metrics), partial(show, "Judging", target.name))

    metrics, code = Metrics(), 0
    with progress_bar() as show:
        results = loop.run(selection.on_each(judge))
    for name, result in results.items():
        prefix = f"{name}: " if selection.is_fleet else ""
        if isinstance(result, ConfigError):
            output.error(str(result), prefix)
            code = 2
        else:
            output.line(prefix + _describe(result, settings.dry_run))
            code = max(code, int(bool(result.held_for or result.not_judged)))
    return 2 if log.lost_lines() else code


def _describe(summary: Summary, dry_run: bool) -> str:
    verdicts, would = summary.verdicts, "would be " if dry_run else ""
    reasons = ", ".join(f"{number} {reason}" for reason, number in summary.held_for.most_common())
    parts = [
        f"{verdicts[Verdict.APPROVE]} {would}approved",
        f"{verdicts[Verdict.DENY]} {would}denied",
        f"{verdicts[Verdict.HOLD]} held ({reasons})" if reasons else "0 held",
        f"{verdicts[Verdict.IGNORE]} ignored",
    ]
    if summary.not_judged:
        parts.append(f"{summary.not_judged} left pending by errors")
    if summary.taken_by_others:
        parts.append(f"{summary.taken_by_others} decided or deleted by others")
    total = verdicts.total() + summary.not_judged + summary.taken_by_others
    return f"{counted(total, 'pending CSR')}: {', '.join(parts)}"
