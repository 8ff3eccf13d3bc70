"""Whether the controller that the chart installed is at work: its policy, its pods and its Lease."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

from csr_approver.commands.problem import Problem
from csr_approver.commands.status.pods import Pods
from csr_approver.errors import ConfigError
from csr_approver.kube import lease
from csr_approver.kube.client import ApiError, Client, well_formed
from csr_approver.kube.resources import LEASES, Resource
from csr_approver.policy.release import Deployment, Release
from csr_approver.text import shown

_LOOK_EVERY_SECONDS = 0.5
_FREE_LEASE_SECONDS = 2 * lease.RENEW_EVERY_IN_DISCOVERY + 1  # A standby has tried twice to take it by then.
_ROLL_BACK = "Correct the values and upgrade again, or run `helm rollback {0.instance} -n {0.namespace}`."


class Outage(NamedTuple):
    """Why nothing is approved."""

    cause: Problem
    way_out: str = ""  # if a better one is known than to approve from outside


class Health(NamedTuple):
    outage: Outage | None
    problems: list[Problem]  # the others


def is_down(release: Release) -> bool:
    """By its Deployment. If that cannot tell, the Lease may."""
    deployment = release.deployment
    if isinstance(deployment, ApiError):
        return deployment.status == 404
    if deployment.wanted_pods and release.policy_error and release.has_valid_policy and deployment.host_network:
        return False  # Such pods stay unready, and approve by the last valid policy.
    return not (deployment.wanted_pods and deployment.ready_pods)


async def release_health(release: Release) -> Health:
    pods, problems = None, list(_release_problems(release))
    if isinstance(release.deployment, Deployment):
        try:
            pods = await Pods.read(release, release.deployment)
            problems += pods.problems()
        except ConfigError as error:
            problems.append(Problem("NotChecked", f"where the pods of {release} run could not be checked: {error}"))
    return Health(_outage(release, pods) if is_down(release) else None, problems)


def _outage(release: Release, pods: Pods | None) -> Outage:
    if not release.has_valid_policy:
        return Outage(_invalid_policy(release), _ROLL_BACK.format(release))
    if not isinstance(release.deployment, Deployment):
        return Outage(Problem("NoPodReady", f"there is no Deployment {release}; an upgrade brings it back"))
    if not release.deployment.wanted_pods:
        return Outage(
            Problem("NoPodReady", f"Deployment {release} is scaled to 0, so nothing is approved"),
            f"Run `kubectl -n {release.namespace} scale deployment {release.name} --replicas=1`.",
        )
    if pods is None:
        return Outage(Problem("NoPodReady", f"no pod of Deployment {release} is ready"))
    return Outage(pods.why_none_is_ready())


def _invalid_policy(release: Release, way_out: str = "") -> Problem:
    if release.has_valid_policy:
        verdicts = "The pods keep their last valid policy, and verdicts are shown for that one."
    else:
        verdicts = "No earlier valid policy is known, so verdicts are shown for the defaults."
    return Problem("InvalidPolicy", f"{release.policy_error}\n{verdicts} {way_out}".rstrip())


def _release_problems(release: Release) -> Iterator[Problem]:
    deployment, down = release.deployment, is_down(release)
    is_the_outage = down and not release.has_valid_policy
    if release.policy_error and not is_the_outage:
        yield _invalid_policy(release, _ROLL_BACK.format(release))
    if isinstance(deployment, ApiError):
        if not down:
            yield Problem("NotChecked", f"the pods of {release} could not be checked: {deployment}")
        return
    if (
        deployment.ready_pods
        and not deployment.is_rolled_out
        and not (release.policy_error and deployment.host_network)
    ):
        yield Problem(
            "RolloutUnfinished",
            f"the rollout of Deployment {release} is not finished, so its pods may have an older policy; if that "
            f"lasts, `kubectl -n {release.namespace} describe pods -l app.kubernetes.io/name=csr-approver` says why",
        )
    if release.pods_have_other_policy:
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
    with well_formed(resource):
        spec = (await client.get(resource, lease.NAME) or {}).get("spec") or {}
        return spec.get("holderIdentity") or "", spec.get("renewTime") or ""
