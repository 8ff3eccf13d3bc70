"""One look at a live cluster, for the commands. It asks reviews, and writes nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from csr_approver.commands.deployment import Deployment
from csr_approver.core.decision import Evaluation
from csr_approver.core.facts import Unknown
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.facts.api_server import ApiServer
from csr_approver.facts.dns import Dns
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.machines import fixed_machines
from csr_approver.facts.nodes import FreshNodes, fixed_nodes, list_nodes
from csr_approver.facts.reviews import Reviews
from csr_approver.facts.source import Sources
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Call, Client, Json, well_formed
from csr_approver.kube.listing import list_objects
from csr_approver.kube.resources import CSRS, RBAC_FIX
from csr_approver.text import shown

OVERDUE_SECONDS = 30  # An approver or a signer that runs takes well under a second.
_AT_ONCE = 32
_OWN_RIGHTS = "This command uses your own credentials; docs/command-line.md lists the rights that they need"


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
        message = error.describe(client.server, call.verb, call.resource) if call else str(error)
        raise ConfigError(message.replace(RBAC_FIX, _OWN_RIGHTS)) from None
    finally:
        await client.close()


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


def no_node_error(client: Client) -> ConfigError:
    return ConfigError(f"the cluster at {client.server} has no Node; run this once one has joined")


async def list_kubelet_csrs(client: Client, on_csr: Callable[[Json], None]) -> None:
    """Those of the two kubelet signers. `on_csr` may get one twice."""

    def on_any(item: Json) -> None:
        if item["spec"]["signerName"] in (CLIENT_SIGNER, SERVING_SIGNER):
            on_csr(item)

    await list_objects(client, CSRS, {}, on_any)


async def kubelet_requests(client: Client) -> list[Request]:
    requests: dict[str, Request] = {}

    def keep(item: Json) -> None:
        requests[item["metadata"]["uid"]] = Request.from_json(item)

    await list_kubelet_csrs(client, keep)
    return list(requests.values())


async def live_sources(client: Client, deployment: Deployment, nodes: NodeIndex | None = None) -> Sources:
    """The controller's sources, except that Machines and Nodes are listed once and not watched."""
    policy = deployment.policy
    known: NodeIndex | Unknown = Unknown("this policy does not read Nodes") if nodes is None else nodes
    if nodes is None and policy.watches_nodes:
        try:
            known = await list_nodes(client)
        except ApiError as error:
            known = Unknown(f"Nodes cannot be listed: {error}")
    listed = fixed_nodes(known), fixed_machines(await deployment.machines.list(policy))
    return Sources(Reviews(client), *listed, FreshNodes(client), Dns(), ApiServer(client), now=client.clock.now)


async def evaluate_all(
    requests: Iterable[Request], policy: Policy, sources: Sources, in_hindsight: bool = False
) -> list[Evaluation]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def one(request: Request) -> Evaluation:
        async with slots:
            return await evaluate(request, policy, sources, in_hindsight=in_hindsight)

    return await asyncio.gather(*map(one, requests))
