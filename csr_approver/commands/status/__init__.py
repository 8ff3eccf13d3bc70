"""What is pending in one cluster, and what is wrong with it. A new kind of problem is one more entry in _CHECKS."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from csr_approver.commands.cluster import OVERDUE_SECONDS
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.problem import Problem
from csr_approver.commands.status.decided import denials, overrides, signer_problems
from csr_approver.commands.status.health import lease_problem
from csr_approver.commands.status.snapshot import ClusterSnapshot, take_snapshot
from csr_approver.core.api_server import certificate_warning
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import Unknown
from csr_approver.core.reasons import Reason
from csr_approver.facts import permissions
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.management import describe_missing
from csr_approver.kube.client import ApiError, Client
from csr_approver.kube.resources import MACHINES, Permission
from csr_approver.policy.warnings import warnings_about
from csr_approver.text import counted, listed, shown

Check = Callable[[ClusterSnapshot], AsyncIterator[Problem]]


class Status(NamedTuple):
    deployment: Deployment
    pending: list[Evaluation]  # the oldest first
    problems: list[Problem]


async def cluster_status(client: Client, deployment: Deployment) -> Status:
    """Raises ApiError if the CSRs cannot be listed."""
    snapshot = await take_snapshot(client, deployment)
    checks = [check for check, needs_policy in _CHECKS.items() if deployment.has_this_policy or not needs_policy]
    found = await asyncio.gather(*(_run(check, snapshot) for check in checks))
    return Status(deployment, snapshot.pending, list(dict.fromkeys(p for problems in found for p in problems)))


async def _run(check: Check, snapshot: ClusterSnapshot) -> list[Problem]:
    problems = []
    try:
        async for problem in check(snapshot):
            problems.append(problem)
    except ApiError as error:
        problems.append(Problem("NotChecked", f"the set-up could not be checked in full: {error}"))
    return problems


async def _permissions(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    deployment, policy = snapshot.deployment, snapshot.deployment.policy
    needs = permissions.required(policy, deployment.dry_run, deployment.lease_namespace)
    if lacking := await permissions.missing(snapshot.client, needs, deployment.account):
        who = shown(deployment.account.username) if deployment.account else "this kubeconfig's user"
        yield Problem("MissingPermission", f"{who}: {permissions.describe_missing(lacking)}")
    if not await permissions.nodes_may_serve(snapshot.client, policy):
        yield Problem("NodesLackServingRole", permissions.describe_serving_role(policy))


async def _machines(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    """A list shows that we can read them. The controller must also watch them, and may be someone else."""
    policy, scope, account = snapshot.deployment.policy, snapshot.deployment.machines, snapshot.deployment.account
    if not policy.machines.enabled:
        return
    if isinstance(machines := await scope.list(policy), Unknown):
        yield Problem("MachinesUnavailable", machines.why)
        return
    if not (machines or policy.machines.exempt or scope.cluster):  # A discovered Cluster may well have none yet.
        yield Problem(
            "NoMachines",
            f"no Machine belongs to the Cluster {scope.cluster_for(policy)}, so every request is held; check "
            "machines.namespace and machines.clusterName",
        )
    resource = MACHINES._replace(namespace=scope.namespace_for(policy))
    async with scope.management.connect() as client:
        account = account if client.credentials is snapshot.client.credentials else None
        lacking = await permissions.missing(client, [Permission(verb, resource) for verb in ("list", "watch")], account)
    if lacking:
        who = shown(account.username) if account else "the management kubeconfig's user"
        yield Problem("MissingPermission", f"{who}: {describe_missing(client, lacking)}")


async def _leader(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    namespace = snapshot.deployment.lease_namespace
    if namespace and (problem := await lease_problem(snapshot.client, namespace)):
        yield problem


async def _not_approved(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    approvable = (e.request for e in snapshot.pending if e.decision.verdict is Verdict.APPROVE)
    if waiting := [request.name for request in approvable if snapshot.now - request.created > OVERDUE_SECONDS]:
        yield Problem(
            "NotApproved",
            f"nothing has approved {counted(len(waiting), 'CSR')} that this policy approves ({listed(waiting, 3)}); "
            "check that the controller runs, not as a dry run, and with this policy",
        )
    left_to_others = (e.request for e in snapshot.pending if e.decision.reason is Reason.RECOGNIZER_DISABLED)
    if waiting := [request.name for request in left_to_others if snapshot.now - request.created > OVERDUE_SECONDS]:
        yield Problem(
            "NotApproved",
            f"{counted(len(waiting), 'CSR')} that this policy leaves to another approver still pending "
            f"({listed(waiting, 3)}); check that approver, or add the recognizer to `recognizers` in the policy",
        )


async def _clock(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    if warning := snapshot.client.clock.skew_warning():
        yield Problem("ClockSkew", warning)


async def _policy(snapshot: ClusterSnapshot) -> AsyncIterator[Problem]:
    policy = snapshot.deployment.policy
    for warning in warnings_about(policy):
        yield Problem("PolicyWarning", warning)
    if warning := certificate_warning(policy, ApiServer(snapshot.client).addresses):
        yield Problem("ProxyCertificate", warning)


# In the order of the report; each with whether it would mislead under a policy that is not the controller's.
_CHECKS: dict[Check, bool] = {
    _permissions: True,
    _machines: True,
    _leader: False,
    signer_problems: False,
    _not_approved: True,
    denials: False,
    overrides: True,
    _clock: False,
    _policy: True,
}
