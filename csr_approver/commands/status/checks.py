"""What is wrong with one cluster, other than an outage. A new kind of problem is one more entry in _CHECKS."""

from collections import defaultdict
from collections.abc import AsyncIterator

from csr_approver.commands.advice import advise
from csr_approver.commands.assumptions import ASSUMPTIONS, forgeable_label
from csr_approver.commands.checking import Check, Checked, run_checks
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.status.kubeadm import kubeadm_problems
from csr_approver.commands.status.outage import overdue
from csr_approver.commands.status.overridden import overrides
from csr_approver.commands.status.refused import denials, signer_problems
from csr_approver.core.facts import Unknown
from csr_approver.core.joins import Join
from csr_approver.core.reasons import Reason
from csr_approver.core.request import NODES_GROUP
from csr_approver.facts import permissions
from csr_approver.facts.management import describe_missing
from csr_approver.kube.resources import MACHINES, Permission
from csr_approver.policy.release import Deployment
from csr_approver.policy.warnings import warnings_about
from csr_approver.text import counted, listed, shown


async def check_setup(snapshot: Snapshot) -> Checked:
    has_policy = snapshot.live_target.has_valid_policy
    checks = [check for check in _CHECKS if has_policy or check not in _NEEDS_POLICY]
    optional = {check: what for check, what in _OPTIONAL.items() if has_policy or check not in _NEEDS_POLICY}
    return await run_checks(snapshot, checks, optional)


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


async def _left_to_others(snapshot: Snapshot) -> AsyncIterator[Problem]:
    if waiting := await overdue(snapshot, Reason.RECOGNIZER_DISABLED):
        yield Problem(
            "NotApproved",
            f"{counted(len(waiting), 'CSR')} that this policy leaves to another approver still pending "
            f"({listed([one.request.name for one in waiting], 3)}); check that approver, or add the recognizer to "
            "`recognizers` in the policy",
        )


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


async def _unused_joins(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """One problem for each requester."""
    approved = (request for request in await snapshot.requests() if request.approval)
    if "node-client" not in snapshot.policy.recognizers or not any(map(Join.of, approved)):
        return  # Nodes are then not listed, which some policies give the controller's account no right to do.
    by_requester = defaultdict(list)
    for join in await snapshot.unused_joins():
        by_requester[join.requester].append(join)
    for requester, joins in by_requester.items():
        nodes, csrs = sorted({join.node for join in joins}), [join.csr for join in joins]
        yield Problem(
            "UnusedJoin",
            f"{shown(requester)} got the identity of {counted(len(nodes), 'node')} ({listed(nodes, 4)}) through "
            f"{listed(csrs, 3)}, but no such Node registered within 2 minutes.\n"
            "A kubelet that failed or restarted while it joined causes this too. If you started that join, read the "
            "kubelet's log; once you know the cause, delete the CSR, which ends this problem.\n"
            "If nobody did, somebody else has that certificate, and Kubernetes cannot revoke it. Delete the token, add "
            "the name to blockedNodes, and follow docs/guides/compromised-node.md.",
        )


def _control_plane_label(snapshot: Snapshot) -> AsyncIterator[Problem]:
    release = snapshot.live_target.release
    deployment = release.deployment if release and not release.is_fleet else None
    return forgeable_label(snapshot, isinstance(deployment, Deployment) and bool(deployment.control_plane_label))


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
    signer_problems,
    _left_to_others,
    _user_names,
    denials,
    overrides,
    _unused_joins,
    _control_plane_label,
    _clock,
    _policy,
)
_OPTIONAL: dict[Check, str] = {**ASSUMPTIONS, kubeadm_problems: "kubeadm keeps the settings for serving certificates"}
# These would mislead under a policy that is not the controller's.
_NEEDS_POLICY = {_permissions, _machines, _left_to_others, overrides, _control_plane_label, _policy, kubeadm_problems}
