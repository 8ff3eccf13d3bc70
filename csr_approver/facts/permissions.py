"""What the controller must be allowed to do, and whether it and the nodes are."""

from csr_approver.core.decide import review_resource
from csr_approver.core.policy import Policy
from csr_approver.core.request import NODE_PREFIX, NODES_GROUP, Requester
from csr_approver.facts import reviews, sources
from csr_approver.facts.reviews import grant_commands
from csr_approver.kube import lease
from csr_approver.kube.client import Client, well_formed
from csr_approver.kube.resources import (
    APPROVAL,
    CSRS,
    EVENTS,
    LEASES,
    RBAC_FIX,
    SELF_REVIEWS,
    SIGNERS,
    Permission,
    Resource,
)

_EVERYTHING = Permission("*", Resource("*", "*"))
_ANY_NODE = Requester(f"{NODE_PREFIX}any-node", (NODES_GROUP, "system:authenticated"))


def required(policy: Policy, dry_run: bool, lease_namespace: str | None) -> list[Permission]:
    needs = [*(Permission(verb, CSRS) for verb in ("get", "list", "watch")), *sources.permissions(policy)]
    if not dry_run:
        needs += [Permission("patch", APPROVAL), *(Permission("approve", SIGNERS, name) for name in policy.signers)]
        needs.append(Permission("create", EVENTS))
    if lease_namespace:
        leases = LEASES._replace(namespace=lease_namespace)
        needs += [Permission("create", leases), *(Permission(verb, leases, lease.NAME) for verb in ("get", "update"))]
    return needs


async def missing(client: Client, needs: list[Permission], account: Requester | None = None) -> list[Permission]:
    """Of the client's own identity, unless `account` is given. Raises ApiError."""

    async def allowed(need: Permission) -> bool:
        if account:
            return (await reviews.ask_review(client, account, need)).allowed
        answer = await client.request("create", SELF_REVIEWS, body={"spec": {"resourceAttributes": need.attributes}})
        with well_formed(SELF_REVIEWS):
            return answer["status"]["allowed"] is True

    if len(needs) > 1 and await allowed(_EVERYTHING):  # One request in place of a dozen, for each cluster of a fleet.
        return []
    # One at a time, so that a fleet starts with one connection a cluster.
    return [need for need in needs if not await allowed(need)]


def describe_missing(lacking: list[Permission]) -> str:
    return f"missing permission: {', '.join(map(str, lacking))}. {RBAC_FIX}"


async def nodes_may_serve(client: Client, policy: Policy) -> bool:
    """Raises ApiError."""
    if "node-serving" not in policy.recognizers:
        return True
    permission = Permission("create", CSRS._replace(subresource=policy.reviews.node_serving))
    return not await missing(client, [permission], _ANY_NODE)


def describe_serving_role(policy: Policy) -> str:
    subresource = policy.reviews.node_serving
    return (
        f"nodes may not create {review_resource(subresource)}, so their serving requests stay pending. "
        f"No default role grants it. Run: {' && '.join(grant_commands(subresource, NODES_GROUP))}"
    )
