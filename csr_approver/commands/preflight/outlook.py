"""What would go wrong, or change, beyond the Nodes' serving requests: for the pods, for joins, and in an upgrade."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

from csr_approver import __version__
from csr_approver.commands.assumptions import ASSUMPTIONS, forgeable_label
from csr_approver.commands.checking import Check, Checked, run_checks
from csr_approver.commands.placement import Placement
from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.checks.machines import keys_for, only_by_address
from csr_approver.core.facts import Unknown
from csr_approver.core.patterns import matches_any
from csr_approver.errors import ConfigError
from csr_approver.facts import permissions
from csr_approver.kube.answers import MALFORMED, Json
from csr_approver.policy.release import Deployment
from csr_approver.text import listed, shown


async def check(snapshot: Snapshot, names: Sequence[str], installation: Json | None) -> Checked:
    """`names` are those of the selected Nodes. `installation` is what --policy says of the chart; None in a fleet."""
    checks: list[Check] = [partial(_pods, installation)]
    if "node-client" in snapshot.policy.recognizers:
        checks.append(partial(_next_joins, names))
    return await run_checks(snapshot, [*checks, _serving_role], ASSUMPTIONS)


async def _pods(installation: Json | None, snapshot: Snapshot) -> AsyncIterator[Problem]:
    """By the installed release, else by --policy, else by the chart's defaults."""
    release = snapshot.target.release if snapshot.target else None
    kubelets, placement = await snapshot.kubelets(), None
    try:
        if installation is None:
            pass
        elif release is None:
            placement = Placement.of_installation(installation, snapshot.policy)
        elif isinstance(release.deployment, Deployment):
            placement = Placement.of_pod(release.deployment.template, release.deployment.control_plane_label)
        else:
            yield Problem("NotChecked", f"where the pods of {release} would run is unknown: {release.deployment}")
        if placement and (problem := placement.problem(kubelets)):
            yield problem
    except (*MALFORMED, IndexError):
        keys = "controlPlaneOnly, nodeSelector, affinity or tolerations"
        raise ConfigError(f"{snapshot.policy_used.source}: {keys} is not as the chart takes it") from None
    async for problem in forgeable_label(snapshot, places_the_pods=bool(placement and placement.label)):
        yield problem


async def _serving_role(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """The chart grants it, so before the install it is right that nodes lack it."""
    is_installed = snapshot.target and snapshot.target.release
    if is_installed and not await permissions.nodes_may_serve(snapshot.live, snapshot.policy):
        yield Problem("NodesLackServingRole", permissions.describe_serving_role(snapshot.policy))


async def _next_joins(names: Sequence[str], snapshot: Snapshot) -> AsyncIterator[Problem]:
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


def upgrade(snapshot: Snapshot) -> Iterator[str]:
    release = snapshot.target.release if snapshot.target else None
    if release and release.version != __version__:
        yield (
            f"The installed release is {shown(release.version)}, and the verdicts above are those of {__version__}. "
            "CHANGELOG.md has the other changes, and the steps that they need."
        )
