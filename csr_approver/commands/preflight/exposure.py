"""What a policy leaves open on a cluster, in plain words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from csr_approver.commands.assumptions import bindings
from csr_approver.commands.snapshot import Snapshot
from csr_approver.core.node import Node
from csr_approver.core.patterns import NODE_PLACEHOLDER, SHORT_NAME_PLACEHOLDER
from csr_approver.core.policy import Policy
from csr_approver.kube.client import ApiError
from csr_approver.text import counted, listed

_OWN_NAME = (NODE_PLACEHOLDER, SHORT_NAME_PLACEHOLDER)
_FROM_THE_BUILT_IN_APPROVER = (
    "A client certificate for any node's name, even a live one's, while the built-in approver grants joins. The chart "
    "stops that, unless builtInApprover is all, dryRun is on, or `recognizers` leaves out node-client."
)
_THROUGH_THE_OPEN_GATE = (
    "A client certificate for any node's name, from the built-in approver, while csr-approver has nowhere to run. The "
    "gate opens then, so that the cluster cannot lock itself out."
)


class Exposure(NamedTuple):
    node: list[str]  # what a compromised node could get
    token: list[str]  # and what a bootstrap token could


async def exposure(snapshot: Snapshot) -> Exposure:
    policy = snapshot.policy
    nodes = [kubelet.node for kubelet in await snapshot.kubelets() if kubelet.name not in policy.blocked_nodes]
    node, token = list(_compromised_node(policy, nodes)), list(_bootstrap_token(policy, nodes))
    try:
        gates = [binding for binding in await bindings(snapshot) if binding.is_gate]
    except ApiError:
        gates = []
    if not any("node-client" in gate.refuses for gate in gates):
        token.insert(0, _FROM_THE_BUILT_IN_APPROVER)
    elif all(gate.selector for gate in gates):
        token.insert(0, _THROUGH_THE_OPEN_GATE)
    for lines, recognizer in ((node, "node-serving"), (token, "node-client")):
        rules = [rule.name for rule in policy.rules if recognizer in rule.recognizers]
        if rules and recognizer in policy.recognizers:
            lines.append(f"The policy's rules ({listed(rules)}) may allow less than this.")
    return Exposure(node, token)


def _compromised_node(policy: Policy, nodes: Sequence[Node]) -> Iterator[str]:
    serving = policy.serving
    if "node-serving" not in policy.recognizers:
        yield "No serving certificate from csr-approver: `recognizers` leaves out node-serving."
        return
    unlisted = [node for node in nodes if node.name not in serving.inventory]
    if not unlisted:
        yield "A certificate for only its own addresses, because serving.inventory lists every Node."
        return
    yield from _machine_addresses(policy) if policy.machines.enabled else _unclaimed_addresses(policy)
    if serving.shared_addresses:
        yield f"A certificate for the shared addresses: {listed(serving.shared_addresses, 4)}."
    if silent := [node.name for node in unlisted if not node.live and not node.has_label(policy.control_plane_label)]:
        yield (
            f"Those of the above that belong to a silent worker ({listed(silent, 3)}), after releaseAfterSeconds, "
            "except its node name."
        )
    if control_plane := [node.name for node in unlisted if node.has_label(policy.control_plane_label)]:
        yield f"On the control plane ({listed(control_plane, 3)}), those of the above that are the API server's."
    if len(nodes) > 1 and not policy.machines.enabled:
        yield "It can keep a neighbour's request pending, by listing its address. serving.inventory prevents that."


def _machine_addresses(policy: Policy) -> Iterator[str]:
    machines, ranges = policy.machines, policy.serving.ip_ranges
    forged = f"any IP in {listed(ranges, 4)}" if ranges else "any IP, which serving.ipRanges narrows"
    yield f"A certificate for its Machine's names and addresses. Where the guest reports them, as on vSphere: {forged}."
    if machines.extra_ranges:
        yield f"A certificate for any IP in {listed(machines.extra_ranges, 4)} that no other live Node has."
    if machines.exempt:
        for line in _unclaimed_addresses(policy):
            yield f"If it has no Machine and is exempt ({listed(machines.exempt, 3)}): {line}"
    yield "Wherever it can have a neighbour's address in these ways, it can keep that neighbour's request pending."


def _unclaimed_addresses(policy: Policy) -> Iterator[str]:
    serving = policy.serving
    proviso = ", if DNS has it for a requested IP" if serving.resolve_dns else ""
    if not serving.dns_names:
        yield (
            f"A certificate for a name in any domain that starts with its own name, IP or instance ID{proviso}. "
            "serving.dnsNames narrows that."
        )
    elif open_patterns := [p for p in serving.dns_names if not p.startswith(_OWN_NAME) or "|" in p]:
        matching = listed(open_patterns, 3)
        yield f"A certificate for any name that no other live Node has and that matches {matching}{proviso}."
    else:
        yield f"No name but those that are made from its own node name: {listed(serving.dns_names, 3)}."
    if serving.ip_ranges:
        yield f"A certificate for any IP in {listed(serving.ip_ranges, 4)} that no other live Node has."
    elif serving.resolve_dns:
        yield "A certificate for any IP that DNS has for those names, and that no other live Node has."
    else:
        yield "A certificate for any IP that no Service and no other live Node has. serving.ipRanges narrows that."


def _bootstrap_token(policy: Policy, nodes: Sequence[Node]) -> Iterator[str]:
    bootstrap = policy.bootstrap
    if "node-client" not in policy.recognizers:
        yield "No client certificate from csr-approver: `recognizers` leaves out node-client."
    elif bootstrap.require_node_token:
        yield "From csr-approver, only the name that it was made for, because bootstrap.requireNodeToken is on."
    elif policy.machines.enabled:
        exempt = f", or one that matches {listed(policy.machines.exempt, 3)}" if policy.machines.exempt else ""
        yield f"From csr-approver, a new node with the name of a Machine that has not joined yet{exempt}."
    elif bootstrap.node_names:
        yield f"From csr-approver, a new node whose name matches {listed(bootstrap.node_names, 3)}."
    else:
        yield "From csr-approver, a new node of any name, such as vault.corp.example. bootstrap.nodeNames narrows that."
    chooses_a_name = not bootstrap.require_node_token and (policy.machines.exempt or not policy.machines.enabled)
    if "node-client" in policy.recognizers and chooses_a_name:
        silent = [node.name for node in nodes if not node.live and not node.has_label(policy.control_plane_label)]
        if bootstrap.protect_nodes == "none":
            yield "The identity of an existing Node with such a name, even a live one: bootstrap.protectNodes is none."
        elif bootstrap.protect_nodes == "live":
            now = f"now {listed(silent, 3)}" if silent else f"none of the {counted(len(nodes), 'Node')} now"
            when = f" for {policy.release_after_seconds} s" if policy.release_after_seconds else ""
            yield f"The identity of a worker that stops reporting{when} ({now}). `protectNodes: all` prevents that."
    if "node-serving" in policy.recognizers:
        yield "Once it has joined, what a compromised node with that name and no inventory entry could get."
