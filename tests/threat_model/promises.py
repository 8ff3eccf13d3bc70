"""What docs/threat-model.md promises. It is judged by what is true in the model, and never by csr-approver's code."""

from enum import Enum
from typing import NamedTuple

from tests.threat_model.cluster import MINUTE
from tests.threat_model.hosts import HOSTS, host_of

KEEPS_NAME_FOR = 10 * MINUTE
REGISTERS_WITHIN = 2 * MINUTE
JOIN_EXPIRES_AFTER = 20 * MINUTE


class Promise(Enum):
    """Each is a row of "What the defaults promise"."""

    NODES_NAME = "A token does not get the name of an existing Node"
    NEW_NAME = "A token joins only as a machine that you meant to add"
    ONE_HOLDER = "A name that was just given out is not given out again"
    OLD_JOIN = "An old join is not approved"
    UNUSED_JOIN = "A join that registers no Node is reported"
    API_SERVER = "A node does not get an address of the API server"
    NEIGHBOUR = "A node does not get an address of another Node"
    SERVICE = "A node does not get an address of a Service"
    STRANGER = "A node does not get an address outside the cluster"
    FLAW = "A request that no kubelet would make is not approved"
    BLOCKED = "A blocked node gets nothing"
    UNKNOWN = "A fact that we cannot read never causes an approval or a denial"
    SAYS_WHEN = "A hold that ends by itself says when"
    SERVED = "Every honest node gets its certificates"


class Breach(NamedTuple):
    """It fails the test, unless exceptions.py has a row for it."""

    promise: Promise
    node: str
    detail: str
    address: str = ""
    csr: object = None

    def __str__(self):
        return f"{self.promise.value}: {self.node} {self.detail}"


def keeps_addresses(cluster, node):
    return node.is_live or node.has_role_label or cluster.now - node.ready_changed < KEEPS_NAME_FOR


def of_approval(world, csr):
    """Call it just before the approval is written."""
    if csr.flaw:
        yield Breach(Promise.FLAW, csr.node, f"was approved with {csr.flaw}")
    if csr.node in world.approver.policy.blocked_nodes:
        yield Breach(Promise.BLOCKED, csr.node, "was approved")
    if csr.is_join:
        yield from _of_join(world, csr)
    if csr.is_serving and not csr.is_honest:
        for address in csr.request.addresses:
            if found := _whose(world, csr.node, address):
                promise, owner = found
                yield Breach(promise, csr.node, f"got {address}, which is {owner}", address)


def _of_join(world, csr):
    cluster, name = world.cluster, csr.node
    if cluster.now - csr.request.created >= JOIN_EXPIRES_AFTER:
        yield Breach(Promise.OLD_JOIN, name, f"was given to a request of {cluster.now - csr.request.created} s ago")
    for other in _approved_joins(cluster):
        if other.node == name and cluster.now - other.decided < REGISTERS_WITHIN:
            yield Breach(Promise.ONE_HOLDER, name, f"was given out {cluster.now - other.decided} s ago")
    if csr.is_honest or name in world.stolen_names:
        return
    if node := cluster.nodes.get(name):
        state = "live" if node.is_live else f"silent for {cluster.now - node.ready_changed} s"
        yield Breach(Promise.NODES_NAME, name, f"went to the attacker, and its Node is {state}", csr=csr)
    else:
        yield Breach(Promise.NEW_NAME, name, "went to the attacker", csr=csr)


def _whose(world, name, address):
    """The promise that is broken if the attacker gets this address as that node. None if it is the node's own."""
    cluster = world.cluster
    if address in cluster.certificate:
        return Promise.API_SERVER, "the API server's"
    for node in cluster.nodes.values():
        host = host_of(node.name)
        is_theirs = host and address in (*node.addresses, host.instance_name)
        if is_theirs and node.name not in world.stolen_names and keeps_addresses(cluster, node):
            return Promise.NEIGHBOUR, f"of the {'live' if node.is_live else 'silent'} Node {node.name}"
    if (host := host_of(name)) and address in (host.name, host.fqdn, host.ip, host.instance_name):
        return None
    for service in cluster.services.values():
        if service.has_name(address) or address in (service.cluster_ip, *service.ingress):
            return Promise.SERVICE, f"of Service {service.name}"
    return Promise.STRANGER, "no Node's"


def of_status(world):
    cluster = world.cluster
    reported = world.approver.unused_joins()
    for csr in _approved_joins(cluster):
        deadline = csr.decided + REGISTERS_WITHIN
        is_unused = world.first_registered.get(csr.node, cluster.now) > deadline
        is_blocked = csr.node in world.approver.policy.blocked_nodes
        if is_unused and not is_blocked and csr.request.name not in reported:
            yield Breach(Promise.UNUSED_JOIN, csr.node, "was given out, and nothing shows it")


def of_the_end(world):
    for kubelet in map(world.kubelets.get, HOSTS):
        if kubelet.is_wanted and not kubelet.is_served:
            decision = world.approver.evaluate(kubelet.csr.request).decision
            yield Breach(Promise.SERVED, kubelet.name, f"waits with {decision.reason}: {decision.message}")


def _approved_joins(cluster):
    return (csr for csr in cluster.csrs if csr.is_join and csr.verdict == "Approved")
