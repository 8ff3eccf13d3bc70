"""What would go wrong, or change, beyond the Nodes' serving requests: for the pods, for joins, and in an upgrade."""

from collections.abc import AsyncIterator, Iterator, Sequence

from csr_approver.commands.placement import no_control_plane_problem
from csr_approver.commands.preflight.report import NodeResult
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.checks.machines import keys_for, only_by_address
from csr_approver.core.facts import Unknown
from csr_approver.core.patterns import matches_any
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.facts import permissions
from csr_approver.kube.client import ApiError
from csr_approver.text import counted, listed

_NEW_REASONS = (Reason.FOREIGN_NAME, Reason.SERVICE_ADDRESS, Reason.API_SERVER_UNKNOWN)


async def problems(snapshot: Snapshot, names: Sequence[str], in_fleet: bool) -> AsyncIterator[Problem]:
    """`names` are those of the selected Nodes."""
    policy = snapshot.policy
    label = policy.control_plane_label or Policy().control_plane_label
    if _needs_control_plane(snapshot, in_fleet) and (
        problem := no_control_plane_problem(label, await snapshot.nodes())
    ):
        yield problem
    if "node-client" in policy.recognizers:
        async for problem in _next_joins(snapshot, names):
            yield problem
    try:
        if snapshot.client and not await permissions.nodes_may_serve(snapshot.client, policy):
            lack = permissions.describe_serving_role(policy)
            yield Problem(
                "NodesLackServingRole", f"installing the chart fixes this one. Only if you run without it: {lack}"
            )
    except ApiError as error:
        yield Problem("NotChecked", f"whether nodes have the role for the access review is unknown: {error}")


def _needs_control_plane(snapshot: Snapshot, in_fleet: bool) -> bool:
    """A fleet's pods run in another cluster."""
    release = snapshot.target and snapshot.target.release
    return not in_fleet and (not release or release.is_before_0_3 or bool(release.control_plane_label))


async def _next_joins(snapshot: Snapshot, names: Sequence[str]) -> AsyncIterator[Problem]:
    """The next node will be named as the present ones are."""
    policy, patterns = snapshot.policy, snapshot.policy.bootstrap.node_names
    if patterns and (refused := [name for name in names if not matches_any(patterns, name, name)]):
        yield Problem(
            "NameCannotJoin",
            f"nothing in bootstrap.nodeNames matches {listed(refused, 4)}, so a node of such a name could not join. "
            "If more will be named so, add a pattern; `csr-approver suggest-policy` writes one",
        )
    if not policy.machines.enabled or isinstance(index := await snapshot.machines(), Unknown):
        return
    near = {
        name: [machine for key in keys_for(name, policy.machines) for machine in index.named(key)] for name in names
    }
    if late := [name for name in names if any(only_by_address(one, name, policy.machines) for one in near[name])]:
        yield Problem(
            "MatchedOnlyByAddress",
            f"only their status.addresses give Machines the names {listed(late, 4)}. Some providers, such as Metal3 "
            "and Azure for Windows, write those only after the join, and the next join would then never match. Unless "
            "yours writes them earlier, as AWS's does, name each host after its Machine, or set machines.nodeNames",
        )


def upgrade(snapshot: Snapshot, nodes: Sequence[NodeResult]) -> Iterator[str]:
    """What the chart's default values change, if the installed release is older than 0.3.0."""
    release = snapshot.target and snapshot.target.release
    if not release or not release.is_before_0_3:
        return
    if held := [node.name for node in nodes if node.reason in _NEW_REASONS]:
        yield (
            f"New checks hold {counted(len(held), 'Node')} ({listed(held, 4)}). Each keeps its certificate, but gets "
            "no other until you follow the advice above."
        )
    yield (
        "The pods move to the control plane's Nodes, since whoever controls their Node can approve any certificate. "
        "Remove a nodeSelector or an affinity that keeps them elsewhere, or set controlPlaneOnly: false."
    )
    if "node-client" in snapshot.policy.recognizers and not release.dry_run and not release.is_fleet:
        yield (
            "The built-in approver no longer grants joins. So the policy decides which names may join, and no node "
            "joins while the pods are down. `builtInApprover: all` keeps things as they are."
        )
    yield "CHANGELOG.md has the other changes."
