"""Whether the controller that the chart installed is at work: its policy, its pods and its Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator

from csr_approver.commands.clusters import connect
from csr_approver.commands.placement import no_control_plane_problem
from csr_approver.commands.problem import Problem
from csr_approver.core.node import Node
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.kube import lease
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import LEASES, NODES, Resource
from csr_approver.policy.release import Deployment, Release
from csr_approver.text import listed, shown

_PODS = Resource("", "pods")
_LOOK_EVERY_SECONDS = 0.5
_FREE_LEASE_SECONDS = 2 * lease.RENEW_EVERY_IN_DISCOVERY + 1  # A standby has tried twice to take it by then.


async def release_problems(releases: Iterable[Release]) -> list[Problem]:
    problems: list[Problem] = []
    for release in releases:
        problems += [*_policy_problems(release), *_pod_problems(release)]
        try:
            problems += [problem async for problem in _placement_problems(release)]
        except ConfigError as error:
            problems.append(Problem("NotChecked", f"where the pods of {release} run could not be checked: {error}"))
    return problems


def is_down(release: Release) -> bool:
    return any(problem.kind == "NoPodReady" for problem in _pod_problems(release))


def _policy_problems(release: Release) -> Iterator[Problem]:
    if release.policy_error:
        if release.has_valid_policy:
            verdicts = "The pods keep their last valid policy, and verdicts are shown for that one"
        else:
            verdicts = "No earlier valid policy is known, so verdicts are shown for the defaults"
        way_out = "Correct the values and upgrade again, or run `helm rollback`"
        yield Problem("InvalidPolicy", f"{release.policy_error}\n{verdicts}. {way_out}.")


def _pod_problems(release: Release) -> Iterator[Problem]:
    deployment = release.deployment
    if isinstance(deployment, ApiError):
        if deployment.status == 404:
            yield Problem("NoPodReady", f"there is no Deployment {release}; run `helm upgrade` to bring it back")
        else:
            yield Problem("NotChecked", f"the pods of {release} could not be checked: {deployment}")
        return
    why = f"`kubectl -n {release.namespace} describe pods -l app.kubernetes.io/name=csr-approver` says why"
    if not deployment.wanted_pods:
        yield Problem("NoPodReady", f"Deployment {release} is scaled to 0, so nothing is approved; scale it up")
    elif release.policy_error and release.has_valid_policy and deployment.host_network:
        pass  # Such pods stay unready, and approve by the last valid policy. The Lease shows whether they run.
    elif not deployment.ready_pods:
        once = f"csr-approver --once --deployed -n {release.namespace}"
        way_out = f"If no node can run one, approve from here with `{once}`"
        yield Problem("NoPodReady", f"no pod of Deployment {release} is ready; {why}. {way_out}")
    elif not deployment.is_rolled_out:
        message = f"the rollout of Deployment {release} is not finished, so its pods may have an older policy"
        yield Problem("RolloutUnfinished", f"{message}; if that lasts, {why}")
    if release.pods_have_other_policy:
        yield Problem(
            "PolicyNotInUse",
            f"{release.policy_source} differs from the policy that the pods carry, so they do not use it; "
            "put the change in the chart's values, and run `helm upgrade`",
        )


async def _placement_problems(release: Release) -> AsyncIterator[Problem]:
    """An older chart has no controlPlaneOnly, and is held to its default. Raises ConfigError."""
    deployment = release.deployment
    if not isinstance(deployment, Deployment) or deployment.control_plane_label == "":
        return
    label = deployment.control_plane_label or Policy.model_validate({}).control_plane_label
    async with connect(release.credentials) as client:
        resource = _PODS._replace(namespace=release.namespace)
        pods = (await list_all(client, resource, _placement, {"labelSelector": deployment.pod_selector})).items
        if not pods:
            return
        labelled = await list_all(client, NODES, Node.from_json, {"labelSelector": label})
    allowed = {node.name for node in labelled.items} | {node.name for node in labelled.unreadable}
    if elsewhere := [f"{pod} on {node}" for pod, node in pods if node and node not in allowed]:
        if deployment.control_plane_label:
            way_out = "although controlPlaneOnly is on. Delete those pods, so that they are scheduled again"
        else:
            way_out = "as this older chart allows. Upgrade it"
        yield Problem(
            "PodsOffControlPlane",
            f"pods of {release} run on Nodes without the label {label} ({listed(elsewhere, 4)}), {way_out}: whoever "
            "controls such a Node has their token, and can approve any node's certificate",
        )
    if not allowed and (problem := no_control_plane_problem(label, [])):
        yield problem


def _placement(pod: Json) -> tuple[str, str] | None:
    """Its name, and its Node's, if it has one yet. A pod that has ended counts for nothing."""
    has_ended = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    return None if has_ended else (pod["metadata"]["name"], pod["spec"].get("nodeName") or "")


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
