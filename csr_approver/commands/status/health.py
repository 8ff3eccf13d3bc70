"""Whether the controller that the chart installed is at work: its policy, its pods and its Lease."""

import asyncio
import time
from collections.abc import Iterator

from csr_approver.commands.problem import Problem
from csr_approver.kube import lease
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.release import Release, Workload
from csr_approver.kube.resources import LEASES, Resource
from csr_approver.text import shown

_LOOK_EVERY_SECONDS = 0.5
_FREE_LEASE_SECONDS = 2 * lease.RETRY_EVERY + 1  # A standby has tried twice to take it by then.


def release_problems(release: Release, workload: Workload | ApiError, policy_error: str) -> Iterator[Problem]:
    if policy_error:
        yield Problem(
            "InvalidPolicy",
            f"{policy_error}\nPods that still run have an older policy, which is not known here, so verdicts are shown "
            "for the defaults. Correct the values and upgrade again, or run `helm rollback`.",
        )
    if isinstance(workload, ApiError):
        if workload.status == 404:
            yield Problem("NoPodReady", f"there is no Deployment {release}; run `helm upgrade` to bring it back")
        else:
            yield Problem("NotChecked", f"the pods of {release} could not be checked: {workload}")
        return
    why = f"`kubectl -n {release.namespace} describe pods -l app.kubernetes.io/name=csr-approver` says why"
    if not workload.wanted_pods:
        yield Problem("NoPodReady", f"Deployment {release} is scaled to 0, so nothing is approved; scale it up")
    elif not workload.ready_pods:
        once = f"csr-approver --once --deployed -n {release.namespace}"
        way_out = f"If no node can run one, and the release is yours, approve from here with `{once}`"
        yield Problem("NoPodReady", f"no pod of Deployment {release} is ready; {why}. {way_out}")
    elif not workload.is_rolled_out:
        message = f"the rollout of Deployment {release} is not finished, so its pods may have an older policy"
        yield Problem("RolloutUnfinished", f"{message}; if that lasts, {why}")
    if not workload.has_policy(release.policy):
        yield Problem(
            "PolicyNotInUse",
            f"{release.policy_source} differs from the policy that the pods carry, so they do not use it; "
            "put the change in the chart's values, and run `helm upgrade`",
        )


async def lease_problem(client: Client, namespace: str) -> Problem | None:
    """Waits to see a renewal, since the times in a Lease are by its holder's clock. Raises ApiError."""
    resource, started = LEASES._replace(namespace=namespace), time.monotonic()
    first = await _renewal(client, resource)
    while True:
        await asyncio.sleep(_LOOK_EVERY_SECONDS)
        waited = time.monotonic() - started
        holder, _ = latest = await _renewal(client, resource)
        if holder and latest != first:
            return None
        if waited > (lease.RENEW_WITHIN if holder else _FREE_LEASE_SECONDS):
            what = f"{shown(holder)} has not renewed" if holder else "nobody has taken"
            return Problem(
                "NoLeader",
                f"{what} the Lease {namespace}/{lease.NAME} in {waited:.0f} s, so nothing is approved; check that "
                "the pods run, reach this API server, and may get, create and update the Lease",
            )


async def _renewal(client: Client, resource: Resource) -> tuple[str, str]:
    """Who holds the Lease, and when they say that they renewed it."""
    try:
        with well_formed(resource):
            spec = (await client.request("get", resource, lease.NAME)).get("spec") or {}
            return spec.get("holderIdentity") or "", spec.get("renewTime") or ""
    except ApiError as error:
        if error.status != 404:
            raise
        return "", ""
