"""Which nodes will break, and when: from what each kubelet says, and from its latest CSRs."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from csr_approver.commands.certificates.node_proxy import Contact, KubeletAnswer, ask_kubelets, may_ask_kubelets
from csr_approver.commands.cluster import OVERDUE_SECONDS, evaluate_all, list_kubelet_csrs, live_sources, no_node_error
from csr_approver.commands.deployment import Deployment
from csr_approver.commands.problem import Problem
from csr_approver.core.certificate import Certificate, parse_certificate
from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.node import Node, NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.request import CLIENT_SIGNER, NODE_PREFIX, SERVING_SIGNER, Request
from csr_approver.errors import ConfigError
from csr_approver.facts.nodes import list_nodes
from csr_approver.kube.client import Client, Json
from csr_approver.text import listed, shown, timestamp

WELL, UNKNOWN = "Well", "Unknown"

# Each state of a Node, the worst first, and what to do about it.
ADVICE = {
    "Expired": "Its renewal failed, or it was down. With an expired client certificate, it must join again.",
    Contact.NO_CERTIFICATE: "`kubectl logs` and `exec` fail there until its CSR is issued. Run `csr-approver status`.",
    Contact.UNTRUSTED: "Set serverTLSBootstrap: true in the kubelet's configuration. If it is set, look at its CSR.",
    Contact.UNREACHABLE: "Check that the kubelet runs, and that the API server can reach its address and port.",
    Contact.REFUSED: "Check the API server's --kubelet-client-certificate, and that the kubelet's own has not expired.",
    Contact.ODD_ANSWER: "Check what listens on the kubelet's port, and that enableDebuggingHandlers is on.",
    "RequestStuck": "It gets no new certificate until this is fixed. Run `csr-approver explain` on the CSR.",
    "NotReporting": "Read the kubelet's log. A kubelet that is down cannot renew its certificates.",
    "NotAsking": "Run `csr-approver preflight`, then set serverTLSBootstrap: true in the kubelet's configuration.",
    UNKNOWN: "",
    WELL: "",
}

# A kubelet that waits files a new CSR every 15 minutes. An older one may have been overtaken by one that was issued,
# because those are deleted after an hour, and pending ones only after a day.
_ABANDONED_SECONDS = 3600
_NOT_ASKED = Problem(
    "KubeletsNotAsked",
    "you may not get nodes/proxy, so this shows only what the CSRs tell, and issued ones are deleted after an hour. "
    "Whether each kubelet can be reached, and most expiry dates, are missing. That right also runs commands in every "
    "pod, so ask an administrator to run this, and do not grant it to the controller",
)


class Csr(NamedTuple):
    request: Request
    expires: float | None  # of its certificate
    decision: Decision | None = None  # the policy's, while it is pending

    @property
    def state(self) -> str:
        return "Issued" if self.request.issued else (self.request.states or ["Pending"])[-1]

    @property
    def outcome(self) -> str:
        if self.decision and self.decision.verdict is not Verdict.APPROVE:
            return f"{self.state} ({self.decision.reason})"
        return self.state

    def is_stuck(self, now: float) -> bool:
        request = self.request
        if request.issued or now - request.created > _ABANDONED_SECONDS:
            return False
        verdict = self.decision.verdict if self.decision else None
        is_on_its_way = request.awaits_signer or verdict in (Verdict.APPROVE, Verdict.IGNORE)
        return not is_on_its_way or now - request.decided_at > OVERDUE_SECONDS


class NodeCertificates(NamedTuple):
    name: str
    state: str  # a key of ADVICE
    message: str
    asks_for_serving: bool | None  # None for unknown, here and below
    is_reachable: bool | None
    client_expires: float | None
    serving_expires: float | None
    csr: Csr | None  # one that is stuck, else the latest

    @property
    def first_expiry(self) -> float:
        return min(self.client_expires or math.inf, self.serving_expires or math.inf)


class Certificates(NamedTuple):
    nodes: list[NodeCertificates]  # trouble first, and then by expiry
    problems: list[Problem]
    now: float

    @property
    def is_well(self) -> bool:
        return not self.problems and all(node.state == WELL for node in self.nodes)


async def certificates(
    client: Client, deployment: Deployment, names: Collection[str], on_progress: Callable[[int, int], None]
) -> Certificates:
    """Of all Nodes, or of those among `names` that this cluster has. Raises ApiError and ConfigError."""
    index = await list_nodes(client)
    if not index:
        raise no_node_error(client)
    nodes = {node.name: node for node in index if not names or node.name in names}
    may_ask = await may_ask_kubelets(client)
    answers = await ask_kubelets(client, nodes, on_progress) if may_ask else {}
    csrs = await _with_decisions(client, deployment, index, await _latest_csrs(client, nodes))
    now = client.clock.now()
    rows = [
        _assess(node, answers.get(name), csrs.get(name, []), deployment.policy, now) for name, node in nodes.items()
    ]
    order = list(ADVICE)
    rows.sort(key=lambda row: (order.index(row.state), row.first_expiry, row.name))
    return Certificates(rows, [] if may_ask else [_NOT_ASKED], now)


def check_all_found(names: Collection[str], results: Collection[Certificates]) -> None:
    if missing := sorted(set(names) - {node.name for result in results for node in result.nodes}):
        raise ConfigError(f"there is no Node named {listed(missing)}; `kubectl get nodes` lists them")


async def _latest_csrs(client: Client, nodes: Collection[str]) -> list[Csr]:
    """For each Node and signer, the latest that was issued, and the latest that was not.

    The node's own are kept apart from those that others filed for it, so that nobody else can hide them.
    """
    latest: dict[tuple[str, str, bool, bool], Csr] = {}

    def keep(item: Json) -> None:
        request = Request.from_json(item)
        kind = _node_of(request), request.signer, request.requester.is_node, request.issued
        if kind[0] in nodes and (kind not in latest or latest[kind].request.created <= request.created):
            issued = parse_certificate(item["status"]["certificate"]) if request.issued else None
            latest[kind] = Csr(request, issued.not_after if isinstance(issued, Certificate) else None)

    await list_kubelet_csrs(client, keep)
    return list(latest.values())


def _node_of(request: Request) -> str:
    return request.requester.username.removeprefix(NODE_PREFIX) if request.requester.is_node else request.node_name


async def _with_decisions(
    client: Client, deployment: Deployment, index: NodeIndex, csrs: list[Csr]
) -> dict[str, list[Csr]]:
    """By Node, the oldest first."""
    pending = [csr.request for csr in csrs if not csr.request.states]
    evaluations = await evaluate_all(pending, deployment.policy, await live_sources(client, deployment, index))
    decisions = {evaluation.request.uid: evaluation.decision for evaluation in evaluations}
    by_node = defaultdict(list)
    for csr in sorted(csrs, key=lambda csr: (csr.request.created, csr.request.issued)):
        by_node[_node_of(csr.request)].append(csr._replace(decision=decisions.get(csr.request.uid)))
    return by_node


def _assess(node: Node, answer: KubeletAnswer | None, csrs: list[Csr], policy: Policy, now: float) -> NodeCertificates:
    # While a kubelet reports, a request that someone else filed for its name is not what it waits for.
    own = [csr for csr in csrs if csr.request.requester.is_node or csr.request.issued or not node.live]
    latest = {csr.request.signer: csr for csr in own}
    stuck = next((csr for csr in latest.values() if csr.is_stuck(now)), None)
    expiry = {csr.request.signer: csr.expires for csr in own if csr.expires}
    asks = True if SERVING_SIGNER in latest else None
    if answer and answer.asks_for_serving is not None:
        asks = answer.asks_for_serving
    if answer and (answer.contact is Contact.NO_CERTIFICATE or asks is False):
        expiry.pop(SERVING_SIGNER, None)  # One may have been issued, but the kubelet does not use it.
    row = NodeCertificates(
        name=node.name,
        state=WELL if answer else UNKNOWN,
        message="",
        asks_for_serving=asks,
        is_reachable=answer.contact in (Contact.ANSWERED, Contact.REFUSED, Contact.ODD_ANSWER) if answer else None,
        client_expires=(answer.client_expires if answer else None) or expiry.get(CLIENT_SIGNER),
        serving_expires=(answer.serving_expires if answer else None) or expiry.get(SERVING_SIGNER),
        csr=stuck or (own[-1] if own else None),
    )

    troubles: dict[str, str] = {}  # the worst first
    if row.first_expiry <= now:
        which = "client" if row.first_expiry == row.client_expires else "serving"
        troubles["Expired"] = f"its {which} certificate expired at {timestamp(row.first_expiry)}"
    if answer and answer.contact is not Contact.ANSWERED:
        troubles[answer.contact] = answer.error
    if stuck:
        troubles["RequestStuck"] = f"its CSR {shown(stuck.request.name)} is {stuck.outcome}{_why_not_issued(stuck)}"
    if not node.live:
        troubles["NotReporting"] = "its kubelet does not report to the API server"
    if asks is False and SERVING_SIGNER in policy.signers:
        troubles["NotAsking"] = "serverTLSBootstrap is off, so its kubelet asks for no serving certificate"
    return row._replace(state=next(iter(troubles), row.state), message="; ".join(troubles.values()))


def _why_not_issued(csr: Csr) -> str:
    if csr.decision is None:
        return ", but no signer has issued it" if csr.request.awaits_signer else ""
    if csr.decision.verdict is Verdict.APPROVE:
        return ", although this policy approves it"
    return f": {csr.decision.message}"
