"""What `status` reads of a cluster, once, for all its checks."""

from typing import NamedTuple

from csr_approver.core.decision import Evaluation
from csr_approver.core.request import Request
from csr_approver.facts.source import Sources
from csr_approver.facts.target import Target
from csr_approver.kube.client import Client


class ClusterSnapshot(NamedTuple):
    client: Client
    deployment: Target
    sources: Sources
    now: float  # when the list began, by the API server's clock
    pending: list[Evaluation]  # the oldest first
    decided: list[Request]
