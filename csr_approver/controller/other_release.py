"""Warns someone who starts the controller by hand where the chart has installed one with another policy."""

import asyncio
from contextlib import aclosing, suppress

from csr_approver.controller.target import Target
from csr_approver.errors import ConfigError
from csr_approver.facts import permissions
from csr_approver.kube.client import ApiError, Client
from csr_approver.kube.release import Release, list_releases
from csr_approver.kube.resources import CONFIG_MAPS, Permission
from csr_approver.observe.log import Log
from csr_approver.policy.file import parse_policy

_TIMEOUT = 10  # --once waits for it


async def warn_about_other_release(target: Target) -> None:
    """Silent if it cannot look. The pod may not, so it asks first, and leaves no refusal in the audit log."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT), aclosing(Client(target.credentials)) as client:
            if await permissions.missing(client, [Permission("list", CONFIG_MAPS)]):
                return
            for release in await list_releases(client, None):
                if not release.is_fleet and _digest(release) != target.policy.digest:
                    Log(target.name).warning(
                        f"release {release} has another policy than this process ({target.policy_source}), which may "
                        "approve what the release holds or denies. If the release is yours, pass "
                        f"--deployed -n {release.namespace} to use its policy. To look without approving, run "
                        "`csr-approver status --deployed`"
                    )


def _digest(release: Release) -> str | None:
    try:
        return parse_policy(release.policy, release.policy_source).digest
    except ConfigError:
        return None
