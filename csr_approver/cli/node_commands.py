"""What `preflight` and `suggest-policy` share: they work on the Nodes of one cluster, of a fleet, or in files."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from csr_approver.cli import loop
from csr_approver.cli.clusters import for_each_cluster
from csr_approver.cli.inputs import read_dump
from csr_approver.cli.progress import progress_bar
from csr_approver.cli.selection import Selection, identify_policy
from csr_approver.commands import nodes
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.nodes import NodeSnapshot
from csr_approver.commands.problem import Problem
from csr_approver.errors import ConfigError
from csr_approver.fleet.files import ONLY_CLUSTER
from csr_approver.kube.client import Client, Json

T = TypeVar("T")


class ClusterResult(NamedTuple, Generic[T]):
    policy: Json
    result: T


def on_nodes(
    work: Callable[[NodeSnapshot, Callable[[int, int], None]], Awaitable[T]],
    selection: Selection,
    files: tuple[Path, ...],
) -> Mapping[str, ClusterResult[T] | Problem]:
    """`work` also gets a function to call with how many Nodes it has judged, of how many."""
    if files and selection.cluster:
        raise ConfigError("-f makes no connection, so leave out --cluster")

    async def work_on(snapshot: NodeSnapshot, source: str, server: str) -> ClusterResult[T]:
        result = await work(snapshot, partial(show, "Judging", server))
        return ClusterResult(identify_policy(snapshot.policy, source), result)

    async def live(client: Client, deployment: Deployment) -> ClusterResult[T]:
        server = client.server
        snapshot = await nodes.from_cluster(client, deployment, lambda done: show("Listing", server, done, None))
        return await work_on(snapshot, deployment.source, server)

    if files:
        policy, source = selection.load_policy()
        snapshot = nodes.from_files(read_dump(files), policy)
    with progress_bar() as show:
        if files:
            return {ONLY_CLUSTER: loop.run(work_on(snapshot, source, ONLY_CLUSTER))}
        return loop.run(for_each_cluster(selection, live))
