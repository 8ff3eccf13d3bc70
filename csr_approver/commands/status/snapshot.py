"""What `status` reads of a cluster, once, for all its checks."""

import time
from typing import NamedTuple

from csr_approver.commands.cluster import evaluate_all, kubelet_requests, live_sources
from csr_approver.commands.deployment import Deployment
from csr_approver.core.decision import Evaluation
from csr_approver.core.node import NodeIndex
from csr_approver.core.request import Request
from csr_approver.facts.source import Sources
from csr_approver.kube.client import Client


class ClusterSnapshot(NamedTuple):
    client: Client
    deployment: Deployment
    sources: Sources
    now: float  # when the list began, by the API server's clock
    pending: list[Evaluation]  # the oldest first
    decided: list[Request]


async def take_snapshot(client: Client, deployment: Deployment) -> ClusterSnapshot:
    """Raises ApiError."""
    started = time.monotonic()
    requests = sorted(await kubelet_requests(client), key=lambda request: (request.created, request.name))
    now = client.clock.now() - (time.monotonic() - started)
    # With no CSR, nothing is asked about Nodes, and a large cluster's list is saved.
    sources = await live_sources(client, deployment, nodes=None if requests else NodeIndex())
    pending = await evaluate_all((request for request in requests if not request.states), deployment.policy, sources)
    return ClusterSnapshot(client, deployment, sources, now, pending, [r for r in requests if r.states])
