"""What a cluster source hands to the controller, or to a command, for each cluster."""

from typing import NamedTuple

from csr_approver.core.policy import Policy
from csr_approver.facts.machines import MachineScope
from csr_approver.kube.auth.credentials import Credentials


class Target(NamedTuple):
    """A cluster, and the policy for it."""

    name: str
    credentials: Credentials
    policy: Policy
    policy_source: str
    machines: MachineScope
