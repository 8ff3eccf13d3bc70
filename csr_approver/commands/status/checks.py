"""What is wrong with one cluster. A new kind of problem is one more entry in _CHECKS."""

import asyncio
from collections.abc import AsyncIterator, Callable

from csr_approver.commands.advice import advise
from csr_approver.commands.placement import left_to_us
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.status.health import is_down, lease_problem
from csr_approver.commands.status.overridden import overrides
from csr_approver.commands.status.refused import denials, signer_problems
from csr_approver.core.facts import Unknown
from csr_approver.core.reasons import Reason
from csr_approver.core.request import NODES_GROUP
from csr_approver.facts import permissions
from csr_approver.facts.management import describe_missing
from csr_approver.kube.client import ApiError
from csr_approver.kube.resources import MACHINES, Permission
from csr_approver.policy.warnings import warnings_about
from csr_approver.text import counted, listed, shown

_REQUESTS = {"node-client": "joins", "self-renewal": "renewals"}

Check = Callable[[Snapshot], AsyncIterator[Problem]]


async def find_problems(snapshot: Snapshot) -> list[Problem]:
    await snapshot.sources()  # so that a Node that cannot be read is named, even if no CSR asks about it
    has_policy = snapshot.live_target.has_valid_policy
    checks = [check for check in _CHECKS if has_policy or check not in _NEEDS_POLICY]
    found = await asyncio.gather(*(_run(check, snapshot) for check in checks))
    return list(dict.fromkeys(problem for problems in (*found, snapshot.problems) for problem in problems))


async def _run(check: Check, snapshot: Snapshot) -> list[Problem]:
    problems = []
    try:
        async for problem in check(snapshot):
            problems.append(problem)
    except ApiError as error:
        problems.append(Problem("NotChecked", f"the set-up could not be checked in full: {error}"))
    return problems


async def _permissions(snapshot: Snapshot) -> AsyncIterator[Problem]:
    target, policy = snapshot.live_target, snapshot.policy
    needs = permissions.required(policy, target.dry_run, target.lease_namespace)
    if lacking := await permissions.missing(snapshot.live, needs, target.account):
        who = shown(target.account.username) if target.account else "this kubeconfig's user"
        yield Problem("MissingPermission", f"{who}: {permissions.describe_missing(lacking)}")
    if not await permissions.nodes_may_serve(snapshot.live, policy):
        yield Problem("NodesLackServingRole", permissions.describe_serving_role(policy))


async def _machines(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """A list shows that we can read them. The controller must also watch them, and may be someone else."""
    policy, scope, account = snapshot.policy, snapshot.live_target.machines, snapshot.live_target.account
    if not policy.machines.enabled:
        return
    if isinstance(machines := await snapshot.machines(), Unknown):
        yield Problem("MachinesUnavailable", machines.why)
        return
    if not (machines or policy.machines.exempt or scope.cluster):  # A discovered Cluster may well have none yet.
        yield Problem(
            "NoMachines",
            f"no Machine belongs to the Cluster {scope.cluster_for(policy)}, so every request is held; check "
            "machines.namespace and machines.clusterName",
        )
    client, resource = scope.management.client, MACHINES._replace(namespace=scope.cluster_for(policy).namespace)
    account = account if client.credentials is snapshot.live.credentials else None
    lacking = await permissions.missing(client, [Permission(verb, resource) for verb in ("list", "watch")], account)
    if lacking:
        who = shown(account.username) if account else "the management kubeconfig's user"
        yield Problem("MissingPermission", f"{who}: {describe_missing(client, lacking)}")


async def _controller(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """Whether it is at work; and if not, what waits for it."""
    target = snapshot.live_target
    problems = []
    if target.lease_namespace and (problem := await lease_problem(snapshot.live, target.lease_namespace)):
        problems.append(problem)
    if target.has_valid_policy and (waiting := await _overdue(snapshot, Reason.AUTO_APPROVED)):
        message = (
            f"nothing has approved {counted(len(waiting), 'CSR')} that this policy approves ({listed(waiting, 3)}); "
            "check that the controller runs, not as a dry run, and with this policy"
        )
        problems.append(Problem("NotApproved", message))
    for problem in problems:
        yield problem
    if problems or (target.release and is_down(target.release)):
        for binding, recognizers in (await left_to_us(snapshot)).items():
            yield _waiting_for_us(binding, recognizers)


def _waiting_for_us(binding: str, recognizers: set[str]) -> Problem:
    requests = " and ".join(word for name, word in _REQUESTS.items() if name in recognizers)
    return Problem(
        "JoinsWait",
        f"{requests} wait until csr-approver runs again, because the built-in approver may not approve them.\n"
        "To let them in by the policy, run `csr-approver --once`, with the same cluster and policy flags.\n"
        "As a last resort, which lets anyone with a token take any node's name until the next `helm upgrade`, run "
        f"`kubectl delete validatingadmissionpolicybinding {shown(binding)}`.",
    )


async def _left_to_others(snapshot: Snapshot) -> AsyncIterator[Problem]:
    if waiting := await _overdue(snapshot, Reason.RECOGNIZER_DISABLED):
        yield Problem(
            "NotApproved",
            f"{counted(len(waiting), 'CSR')} that this policy leaves to another approver still pending "
            f"({listed(waiting, 3)}); check that approver, or add the recognizer to `recognizers` in the policy",
        )


async def _overdue(snapshot: Snapshot, reason: Reason) -> list[str]:
    requests = [evaluation.request for evaluation in await snapshot.pending() if evaluation.decision.reason is reason]
    return [request.name for request in requests if snapshot.is_overdue(request.created)]


async def _user_names(snapshot: Snapshot) -> AsyncIterator[Problem]:
    refused = (e for e in await snapshot.pending() if e.decision.reason in (Reason.UNRECOGNIZED, Reason.NOT_AUTHORIZED))
    if wrong := [evaluation for evaluation in refused if evaluation.request.has_wrong_user_name]:
        names, newest = sorted({evaluation.request.node_name for evaluation in wrong}), wrong[-1]
        yield Problem(
            "WrongUserName",
            f"requests for {counted(len(names), 'node')} ({listed(names, 4)}) come from {NODES_GROUP} under another "
            f"user name, and get no certificate. {shown(newest.request.name)}: {newest.decision.message}\n"
            f"{advise(newest)}",
        )


async def _clock(snapshot: Snapshot) -> AsyncIterator[Problem]:
    if warning := snapshot.live.clock.skew_warning():
        yield Problem("ClockSkew", warning)


async def _policy(snapshot: Snapshot) -> AsyncIterator[Problem]:
    for warning in warnings_about(snapshot.policy):
        yield Problem("PolicyWarning", warning)


# In the order of the report.
_CHECKS: tuple[Check, ...] = (
    _permissions,
    _machines,
    _controller,
    signer_problems,
    _left_to_others,
    _user_names,
    denials,
    overrides,
    _clock,
    _policy,
)
# These would mislead under a policy that is not the controller's.
_NEEDS_POLICY = {_permissions, _machines, _left_to_others, overrides, _policy}
