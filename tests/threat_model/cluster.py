"""A simple model of the API server: its clock, and the Nodes, CSRs and Services that it stores."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache

from csr_approver.core.addresses import parse_ip
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import CLIENT_SIGNER, SERVING_SIGNER, Request, Requester
from dev import objects, pki
from tests.threat_model.hosts import API_NAME, API_SERVER, DOMAIN

MINUTE = 60
START = 1_800_000_000
ROLE_LABEL = "node-role.kubernetes.io/control-plane"
SILENT_AFTER = 50  # The node controller then sets the Ready condition to Unknown.
APPROVED_CSRS_LAST = 60 * MINUTE


def timestamp(time):
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def token(token_id, node=None):
    """With `node`, it is a node token."""
    groups = ["system:bootstrappers", "system:bootstrappers:kubeadm:default-node-token"]
    if node:
        groups.append("system:bootstrappers:node:" + node.replace(".", ":"))
    return Requester(f"system:bootstrap:{token_id}", tuple(groups))


def node_user(name):
    return Requester(f"system:node:{name}", ("system:nodes",))


@dataclass(frozen=True)
class Node:
    name: str
    created: int
    addresses: tuple = ()
    provider_id: str = ""
    has_role_label: bool = False
    is_live: bool = True
    ready_changed: int = 0

    def to_json(self):
        ready = {"type": "Ready", "status": "True" if self.is_live else "Unknown"}
        return {
            "kind": "Node",
            "metadata": {
                "name": self.name,
                "creationTimestamp": timestamp(self.created),
                "labels": {ROLE_LABEL: ""} if self.has_role_label else {},
            },
            "spec": {"providerID": self.provider_id},
            "status": {
                "addresses": [
                    {"type": "InternalIP" if parse_ip(address) else "InternalDNS", "address": address}
                    for address in self.addresses
                ],
                "conditions": [ready | {"lastTransitionTime": timestamp(self.ready_changed)}],
            },
        }


@dataclass(frozen=True)
class Service:
    name: str
    namespace: str
    created: int
    cluster_ip: str  # "None" if it is headless
    ingress: tuple = ()
    runs_on: tuple = ()  # the Nodes of its endpoints

    def has_name(self, address):
        """Whether a pod that looks up this name can get the Service, or one of its pods."""
        names = (self.name, f"{self.name}.{self.namespace}")
        return address in names or (self.cluster_ip == "None" and address.partition(".")[2] in names)

    def to_json(self):
        ingress = [{"ip" if parse_ip(address) else "hostname": address} for address in self.ingress]
        return {
            "kind": "Service",
            "metadata": {"name": self.name, "namespace": self.namespace, "creationTimestamp": timestamp(self.created)},
            "spec": {"clusterIP": self.cluster_ip},
            "status": {"loadBalancer": {"ingress": ingress}},
        }


@dataclass(eq=False)
class Csr:
    request: Request
    node: str
    is_honest: bool
    flaw: str = ""  # what no kubelet would ask for
    verdict: str = ""  # "Approved" or "Denied"
    decided: int = 0

    @property
    def is_serving(self):
        return self.request.signer == SERVING_SIGNER

    @property
    def is_join(self):
        return not self.is_serving and self.request.requester != node_user(self.node)


@cache
def _client_x509(node, _key_number, organization):
    return objects.x509_request(f"system:node:{node}", key=pki.new_key(), org=organization)


@cache
def _weak_x509(node):
    return objects.x509_request(f"system:node:{node}", key=pki.ec.generate_private_key(pki.ec.SECP224R1()))


@dataclass
class Cluster:
    has_long_names: bool  # whether Nodes are named web-1.corp.example, or web-1
    is_k0s: bool
    now: int = START
    version: int = 0  # counts the writes
    nodes: dict = field(default_factory=dict)
    services: dict = field(default_factory=dict)
    csrs: list = field(default_factory=list)
    api_servers: set = field(default_factory=set)  # the hosts that run one
    watchers: list = field(default_factory=list)
    _keys: Counter = field(default_factory=Counter)

    def node_name(self, name):
        return f"{name}.{DOMAIN}" if self.has_long_names and "." not in name else name

    @property
    def certificate(self):
        """As kubeadm makes it."""
        hosts = sorted(self.api_servers)
        return (*API_SERVER, *(self.node_name(host.name) for host in hosts), *(host.ip for host in hosts))

    @property
    def published_addresses(self):
        """Those in cluster-info and the EndpointSlice."""
        return (API_NAME, *sorted(host.ip for host in self.api_servers))

    @property
    def pending(self):
        return [csr for csr in self.csrs if not csr.verdict]

    def write_node(self, name, **fields):
        """Creates it if there is none. As in Kubernetes, a providerID can be set only once."""
        old = self.nodes.get(name)
        node = old or Node(name, self.now, ready_changed=self.now)
        if node.provider_id:
            fields.pop("provider_id", None)
        if fields.get("is_live", node.is_live) != node.is_live:
            fields.setdefault("ready_changed", self.now)
        if (node := replace(node, **fields)) != old:
            self.store_node(name, node)

    def store_node(self, name, node):
        """None deletes it."""
        self.nodes.pop(name, None)
        if node:
            self.nodes[name] = node
        self._tell("node_changed", name, node)

    def store_service(self, name, service):
        """None deletes it."""
        self.services.pop(name, None)
        if service:
            self.services[name] = service
        self._tell("services_changed")

    def client_csr(self, node, requester, is_honest, flaw=""):
        """With a new key. `file` stores it."""
        x509 = _client_x509(node, self._keys[node], "system:masters" if flaw == "another group" else "system:nodes")
        request = self._request(CLIENT_SIGNER, "client", requester, _weak_x509(node) if flaw == "weak key" else x509)
        if flaw == "ten years":
            request = replace(request, expiration_seconds=10 * 365 * 24 * 60 * MINUTE)
        return Csr(request, node, is_honest, flaw)

    def serving_csr(self, node, addresses, is_honest):
        ips = tuple(filter(parse_ip, addresses))
        names = tuple(address for address in addresses if address not in ips)
        x509 = Pkcs10(f"system:node:{node}", "system:nodes", names, ips, "ECDSA", 256, "P-256")
        return Csr(self._request(SERVING_SIGNER, "server", node_user(node), x509), node, is_honest)

    def file(self, csr):
        self.csrs.append(csr)
        self._keys[csr.node] += 1
        self._tell("csr_changed", csr.request)
        return csr

    def decide(self, csr, verdict):
        csr.verdict, csr.decided = verdict, self.now
        csr.request = replace(csr.request, conditions=({"type": verdict, "lastUpdateTime": timestamp(self.now)},))
        self._tell("csr_changed", csr.request)

    def delete_old_csrs(self):
        for csr in [csr for csr in self.csrs if csr.verdict and self.now - csr.decided > APPROVED_CSRS_LAST]:
            self.csrs.remove(csr)
            self._tell("csr_deleted", csr.request)

    def _request(self, signer, purpose, requester, x509):
        number = str(self.version + 1)
        usages = ("digital signature", f"{purpose} auth")
        return Request(f"csr-{number}", f"uid-{number}", number, self.now, signer, requester, usages, None, x509)

    def _tell(self, event, *details):
        self.version += 1
        for watcher in self.watchers:
            getattr(watcher, event)(*details)
