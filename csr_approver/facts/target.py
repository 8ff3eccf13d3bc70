"""What a cluster source hands to the controller, or to a command, for each cluster."""

from typing import NamedTuple

from csr_approver.core.policy import Policy
from csr_approver.core.request import Requester
from csr_approver.facts.machines import MachineScope
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.policy.bindings import Binding
from csr_approver.policy.release import Release


class Target(NamedTuple):
    """A cluster, and the policy for it."""

    name: str
    credentials: Credentials
    policy: Policy
    policy_source: str
    machines: MachineScope
    release: Release | None = None  # None if the controller is one that is run by hand, like the command
    orphans: tuple[Binding, ...] = ()  # the admission policy bindings of a release that is gone

    @property
    def account(self) -> Requester | None:
        """The controller's. None if it is whoever the kubeconfig says."""
        return self.release.account if self.release else None

    @property
    def dry_run(self) -> bool:
        return self.release is not None and self.release.dry_run

    @property
    def lease_namespace(self) -> str | None:
        """None if the controller holds no election, or we do not know."""
        return self.release.lease_namespace(self.credentials.config.namespace) if self.release else None

    @property
    def has_valid_policy(self) -> bool:
        """False if the defaults stand in for the policy of a release that is gone, or for its invalid one."""
        return self.release.has_valid_policy if self.release else not self.orphans

    @property
    def policy_since(self) -> float:
        """0 if we do not know."""
        return self.release.policy_since if self.release else 0
