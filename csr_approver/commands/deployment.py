"""The controller that a command asks about: the one that the chart installed, or one run by hand like the command."""

from typing import NamedTuple, Self

from csr_approver.core.policy import Policy
from csr_approver.core.request import Requester
from csr_approver.facts.machines import MachineScope
from csr_approver.kube.client import ApiError
from csr_approver.kube.release import Release, Workload


class Deployment(NamedTuple):
    policy: Policy
    source: str
    machines: MachineScope
    account: Requester | None = None  # None if it is whoever the kubeconfig says
    dry_run: bool = False
    lease_namespace: str | None = None  # None if it holds no election, or we do not know
    has_this_policy: bool = True  # False if the defaults stand in for an invalid policy

    def as_installed(self, release: Release, workload: Workload | ApiError, context_namespace: str) -> Self:
        """The Deployment's arguments come first, since they include the chart's extraArgs."""
        if isinstance(workload, Workload):
            dry_run = "--dry-run" in workload.arguments
            namespaces = [context_namespace or "kube-system", *workload.values_of("--leader-elect-namespace")]
            lease_namespace = namespaces[-1] if "--leader-elect" in workload.arguments and not dry_run else None
        else:
            dry_run = release.annotations.get("csr-approver/dry-run") == "true"
            lease_namespace = release.annotations.get("csr-approver/lease-namespace") or None
        account = None
        if name := release.annotations.get("csr-approver/service-account"):
            groups = ("system:serviceaccounts", f"system:serviceaccounts:{release.namespace}", "system:authenticated")
            account = Requester(f"system:serviceaccount:{release.namespace}:{name}", groups)
        return self._replace(account=account, dry_run=dry_run, lease_namespace=lease_namespace)
