"""The exceptions to the promises. Each is a row of "What no default can know" in docs/threat-model.md.

An exception stops applying once the policy says what that row tells the operator to say.
"""

import re
from ipaddress import ip_address, ip_network

from csr_approver.core.addresses import parse_ip
from tests.threat_model.cluster import token
from tests.threat_model.hosts import HOSTS, host_of
from tests.threat_model.promises import Promise, keeps_addresses

ROWS = {}


def row(title):
    def register(applies):
        ROWS[title] = applies
        return applies

    return register


def row_for(world, breach):
    return next((title for title, applies in ROWS.items() if applies(world, world.approver.policy, breach)), None)


@row("Which new names and domains are yours")
def _new_names(world, policy, breach):
    name = breach.node
    if breach.promise is Promise.NEW_NAME and not host_of(name) and _is_plain_token(policy, breach):
        return _may_join(world, policy, name)
    is_dns_name = breach.promise is Promise.STRANGER and not parse_ip(breach.address)
    if is_dns_name and _first_label(breach.address) == _first_label(name):
        return not policy.serving.dns_names or _matches(policy.serving.dns_names, breach.address, name)
    return False


@row("Which user of a shared token is your machine")
def _shared_token(world, policy, breach):
    if breach.promise is Promise.NEW_NAME and host_of(breach.node) and _is_plain_token(policy, breach):
        return _may_join(world, policy, breach.node)
    return False


@row("Whether a silent Node is being rebuilt")
def _silent_node(world, policy, breach):
    if breach.promise is Promise.NODES_NAME and _is_plain_token(policy, breach):
        node = world.cluster.nodes[breach.node]
        return not keeps_addresses(world.cluster, node) and policy.bootstrap.protect_nodes != "all"
    return False


@row("Whether a node token is in the right hands")
def _node_token(world, policy, breach):
    if breach.promise not in (Promise.NEW_NAME, Promise.NODES_NAME):
        return False
    node = world.cluster.nodes.get(breach.node)
    is_its_token = breach.csr.request.requester.groups == token("any", breach.node).groups
    return is_its_token and not (node and node.is_live)


@row("Who else has a certificate for a name")
def _earlier_holder(world, policy, breach):
    """The attacker got this name under one of the rows above, so it can act as that machine."""
    if breach.node not in world.stolen_names or not (host := host_of(breach.node)):
        return False
    return breach.promise is Promise.SERVED or (
        breach.promise is Promise.API_SERVER and host in world.cluster.api_servers
    )


@row("Who owns an address that no Node keeps")
def _unclaimed(world, policy, breach):
    if breach.promise is not Promise.STRANGER:
        return False
    if parse_ip(breach.address):
        ranges = policy.serving.ip_ranges
        return not ranges or any(ip_address(breach.address) in ip_network(cidr) for cidr in ranges)
    is_instance_name = any(breach.address == host.instance_name for host in HOSTS.values())
    return is_instance_name and not policy.serving.dns_names


@row("Which of two Nodes with one address lies")
def _liar(world, policy, breach):
    if breach.promise is not Promise.SERVED:
        return False
    cluster = world.cluster
    honest = world.kubelets[host_of(breach.node).name]
    liars = (cluster.nodes.get(name) for name in world.stolen_names if name not in policy.blocked_nodes)
    for node in filter(None, liars):
        listed = node.addresses if keeps_addresses(cluster, node) else ()
        if {node.name, *listed}.intersection(honest.addresses):
            return True
    return False


@row("Whether a name is a Service's or a node's")
def _service_name(world, policy, breach):
    if breach.promise is not Promise.SERVICE or _first_label(breach.address) != _first_label(breach.node):
        return False
    node = world.cluster.nodes[breach.node]
    services = [service for service in world.cluster.services.values() if service.has_name(breach.address)]
    is_expected = _matches(policy.bootstrap.node_names, node.name, node.name)
    return bool(services) and (is_expected or all(service.created > node.created for service in services))


@row("Whether a load balancer publishes nodes' own addresses")
def _load_balancer(world, policy, breach):
    cluster = world.cluster
    services = [service for service in cluster.services.values() if breach.address in service.ingress]
    if breach.promise is not Promise.SERVICE or not services:
        return False
    others = [node for node in cluster.nodes.values() if node.name != breach.node]
    others_ips = {address for node in others for address in node.addresses if parse_ip(address)}

    def seems_to_publish_it(service):
        has_another_nodes_ip = parse_ip(breach.address) and others_ips.intersection(service.ingress)
        return breach.node in service.runs_on or has_another_nodes_ip

    return host_of(breach.node) in cluster.api_servers or all(map(seems_to_publish_it, services))


@row("Whether a line in your policy is true")
def _untrue_line(world, policy, breach):
    inventory = policy.serving.inventory
    if breach.promise is Promise.SERVED:
        addresses = set(world.kubelets[host_of(breach.node).name].addresses)
        return any(addresses.intersection(entry) for node, entry in inventory.items() if node != breach.node)
    if breach.promise not in (Promise.API_SERVER, Promise.NEIGHBOUR, Promise.SERVICE, Promise.STRANGER):
        return False
    if breach.address in world.believed:
        return world.believed[breach.address]
    if breach.promise is Promise.API_SERVER:
        return False
    host = host_of(breach.node)
    is_outdated = host and breach.address == host.ip and host.ip in inventory.get(breach.node, ())
    return is_outdated or (world.believed and _matches(policy.serving.dns_names, breach.address, breach.node))


def _may_join(world, policy, name):
    patterns = policy.bootstrap.node_names
    if not patterns:
        return True
    if name.startswith("cp-") and world.suggestion_saw_control_plane:  # It must have listed those one by one.
        return name.replace(".", r"\.") in patterns
    return _matches(patterns, name, name)


def _is_plain_token(policy, breach):
    is_node_token = breach.csr.request.requester.groups != token("any").groups
    return not is_node_token and not policy.bootstrap.require_node_token


def _first_label(name):
    return name.partition(".")[0]


def _matches(patterns, text, node):
    filled = (p.replace("{node}", re.escape(node)).replace("{shortName}", _first_label(node)) for p in patterns)
    return any(re.fullmatch(pattern, text) for pattern in filled)
