"""Says at the start, in one message each, what would otherwise show one held request or failed call at a time."""

import asyncio
from itertools import count

from csr_approver.core.facts import Review, Unknown
from csr_approver.core.policy import Policy
from csr_approver.facts import permissions, reviews
from csr_approver.facts.reviews import AccessReview
from csr_approver.kube.client import ApiError, Client
from csr_approver.kube.resources import Permission
from csr_approver.observe.log import Log
from csr_approver.observe.warnings import RateLimitedWarnings
from csr_approver.policy.warnings import warnings_about
from csr_approver.tasks import backoff


class SetupCheck:
    def __init__(
        self, client: Client, log: Log, warnings: RateLimitedWarnings, dry_run: bool, lease_namespace: str | None
    ) -> None:
        self.has_tried = asyncio.Event()
        self.missing: list[Permission] = []  # set once the log has named them
        self._client, self._log, self._warnings = client, log, warnings
        self._dry_run, self._lease_namespace = dry_run, lease_namespace

    async def run(self, policy: Policy) -> None:
        """Once for each policy."""
        for warning in warnings_about(policy):
            self._log.warning(warning)
        for failures in count(1):
            try:
                await self._check_permissions(policy)
                return
            except ApiError:  # The client's observer reports it.
                pass
            finally:
                self.has_tried.set()
            await asyncio.sleep(backoff(failures, longest=30))

    def note_review(self, policy: Policy, review: AccessReview, answer: Review | Unknown) -> None:
        """The role may be granted or revoked at any time."""
        is_serving = review.requester.is_node and review.subresource == policy.reviews.node_serving
        if is_serving and isinstance(answer, Review):
            self._set_serving_role(policy, answer.allowed)

    async def _check_permissions(self, policy: Policy) -> None:
        needs = permissions.required(policy, self._dry_run, self._lease_namespace)
        missing = await permissions.missing(self._client, needs)
        if reviews.PERMISSION not in missing:
            self._set_serving_role(policy, await permissions.nodes_may_serve(self._client, policy))
        if missing:
            self._log.warning(permissions.describe_missing(missing))
        for permission in missing:
            self._warnings.already_reported(permission)
        self.missing = missing

    def _set_serving_role(self, policy: Policy, is_granted: bool) -> None:
        message = "" if is_granted else permissions.describe_serving_role(policy)
        self._warnings.set("serving role", message, "nodes pass the serving review now")
