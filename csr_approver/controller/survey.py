"""One look at a live cluster, for `status` and `explain`. It asks reviews, and writes nothing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from csr_approver.controller import nodes, pending
from csr_approver.controller.world import NeedsDnsError, World
from csr_approver.core.facts import Answers, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.policy_file import parse_policy
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request, Requester
from csr_approver.errors import ConfigError
from csr_approver.kube.client import ApiError, Call, Client
from csr_approver.kube.credentials import Credentials
from csr_approver.kube.resources import CONFIG_MAPS, CSRS, NODES
from csr_approver.kube.watch import pages, well_formed
from csr_approver.observe.audit import Judgement
from csr_approver.observe.troubles import describe
from csr_approver.text import listed, shown

_POLICY_LABELS = "app.kubernetes.io/name=csr-approver,app.kubernetes.io/component=policy"
_AT_ONCE = 32


class Deployment(NamedTuple):
    """The controller that the chart installed, as its policy's ConfigMap describes it."""

    policy: Policy
    source: str
    account: Requester | None
    dry_run: bool
    lease_namespace: str | None


@asynccontextmanager
async def connect(credentials: Credentials) -> AsyncIterator[Client]:
    """Turns a failed request into a ConfigError that names it."""
    failures: dict[ApiError, Call] = {}
    await credentials.get()
    client = Client(credentials, lambda call: failures.update({call.error: call} if call.error else {}))
    try:
        yield client
    except ApiError as error:
        call = failures.get(error)
        raise ConfigError(describe(client.server, call.verb, call.resource, error) if call else str(error)) from None
    finally:
        await client.close()


async def find_deployment(client: Client, namespace: str | None) -> Deployment:
    resource = CONFIG_MAPS._replace(namespace=namespace or "")
    answer = await client.request("list", resource, query={"labelSelector": _POLICY_LABELS})
    with well_formed(resource):
        found = {f"{item['metadata']['namespace']}/{item['metadata']['name']}": item for item in answer["items"]}
        if len(found) != 1:
            cure = "choose with --namespace" if found else "install the chart, or pass --policy FILE"
            raise ConfigError(
                f"--deployed needs one ConfigMap labelled {_POLICY_LABELS}, found {listed(found)}; {cure}"
            )
        ((name, item),) = found.items()
        source, where = f"ConfigMap {shown(name)}", item["metadata"]["namespace"]
        notes = item["metadata"].get("annotations") or {}
        account = notes.get("csr-approver/service-account")
        groups = ("system:serviceaccounts", f"system:serviceaccounts:{where}", "system:authenticated")
        return Deployment(
            parse_policy(item["data"]["policy.yaml"].encode(), source),
            source,
            Requester(f"system:serviceaccount:{where}:{account}", groups) if account else None,
            notes.get("csr-approver/dry-run") == "true",
            notes.get("csr-approver/lease-namespace") or None,
        )


async def get_request(client: Client, name: str) -> Request:
    try:
        with well_formed(CSRS):
            return Request.from_json(await client.request("get", CSRS, name))
    except ApiError as error:
        if error.status != 404:
            raise
        raise ConfigError(
            f"there is no CSR named {shown(name)}; `csr-approver status` lists the pending ones"
        ) from None


async def unfinished_requests(client: Client) -> list[Request]:
    """The kubelet signers' CSRs that have no certificate."""
    requests = []
    for signer in (CLIENT_SIGNER, SERVING_SIGNER):
        async for page in pages(client, CSRS, pending.selector(signer), pending.PAGE_SIZE):
            with well_formed(CSRS):
                requests += [Request.from_json(item) for item in page["items"] or () if not pending.is_finished(item)]
    return requests


def as_if_pending(request: Request) -> Request:
    return replace(request, conditions=(), issued=False) if request.states else request


async def judge_all(client: Client, policy: Policy, requests: list[Request]) -> list[Judgement]:
    world = World(client, policy, await _list_nodes(client) if requests and policy.watches_nodes else nodes.Nodes())
    slots = asyncio.Semaphore(_AT_ONCE)

    async def judge(request: Request) -> Judgement:
        known: Answers = {}
        async with slots:
            try:
                return await world.judge(request, known)
            except NeedsDnsError:
                return await world.judge(request, known | await world.resolve(request))

    return await asyncio.gather(*map(judge, requests))


async def _list_nodes(client: Client) -> nodes.Nodes:
    found = nodes.Nodes()
    try:
        async for page in pages(client, NODES, {}, nodes.PAGE_SIZE):
            with well_formed(NODES):
                for item in page["items"] or ():
                    found.update(item, deleted=False)
        found.unknown = None
    except ApiError as error:
        found.unknown = Unknown(f"Nodes cannot be listed: {error}")
    return found
