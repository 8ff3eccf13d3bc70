"""A cluster's Nodes and the facts around them, live or from files: what `preflight` and `suggest-policy` start from."""

from collections.abc import Callable
from typing import NamedTuple

from csr_approver.commands.cluster import live_sources, no_node_error
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.files import Dump
from csr_approver.commands.kubelet import Kubelet
from csr_approver.core.facts import Unknown
from csr_approver.core.machine import MachineIndex
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.source import Sources
from csr_approver.kube.client import Client, Json
from csr_approver.kube.listing import PAGE_SIZE, list_objects
from csr_approver.kube.resources import NODES


class NodeSnapshot(NamedTuple):
    kubelets: list[Kubelet]  # by name
    policy: Policy
    sources: Sources
    certificate: tuple[str, ...] | Unknown  # the names and IPs in the API server's
    machines: MachineIndex | Unknown
    client: Client | None  # None for files


async def from_cluster(client: Client, deployment: Deployment, on_listed: Callable[[int], None]) -> NodeSnapshot:
    """Raises ApiError."""
    kubelets: dict[str, Kubelet] = {}
    index = NodeIndex()

    def put(item: Json) -> None:
        kubelet = Kubelet.from_json(item)
        kubelets[kubelet.name] = kubelet
        index.put(kubelet.name, kubelet.node)
        if len(kubelets) % PAGE_SIZE == 0:
            on_listed(len(kubelets))

    await list_objects(client, NODES, {}, put)
    if not kubelets:
        raise no_node_error(client)
    policy, sources = deployment.policy, await live_sources(client, deployment, index)
    machines = await deployment.machines.list(policy)
    return NodeSnapshot(_by_name(kubelets), policy, sources, ApiServer(client).addresses, machines, client)


def from_files(dump: Dump, policy: Policy) -> NodeSnapshot:
    if not dump.kubelets:
        raise ConfigError("the files hold no Node; pass what `kubectl get nodes -o yaml` prints")
    certificate = Unknown("files cannot tell")
    return NodeSnapshot(_by_name(dump.kubelets), policy, dump.sources(policy), certificate, dump.machines(policy), None)


def _by_name(kubelets: dict[str, Kubelet]) -> list[Kubelet]:
    return [kubelets[name] for name in sorted(kubelets)]
