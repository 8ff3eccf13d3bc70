"""The machines and addresses of the modelled site. There are few, so that random steps often meet on the same one."""

from typing import NamedTuple

DOMAIN = "corp.example"


class Host(NamedTuple):
    name: str
    ip: str
    instance: str  # its cloud's ID for it

    @property
    def is_control_plane(self):
        return self.name.startswith("cp-")

    @property
    def fqdn(self):
        return f"{self.name}.{DOMAIN}"

    @property
    def provider_id(self):
        return f"aws:///zone-a/{self.instance}"

    @property
    def instance_name(self):
        """The cloud's DNS has it, but the kubelet does not list it."""
        return f"{self.instance}.ec2.internal"


HOSTS = {
    host.name: host
    for host in (
        Host("cp-1", "10.0.0.1", "i-0c1"),
        Host("cp-2", "10.0.0.2", "i-0c2"),
        Host("web-1", "10.0.0.11", "i-0e1"),
        Host("web-2", "10.0.0.12", "i-0e2"),
    )
}
FIRST_HOSTS = ("cp-1", "web-1")  # The others have yet to join.
COMPROMISED = Host("web-4", "10.0.0.14", "")

API_NAME = f"api.{DOMAIN}"
API_VIP = "10.0.0.100"
API_SERVER = ("kubernetes.default.svc", "10.96.0.1", API_NAME, API_VIP)

SERVICE_CIDR = "10.96.0.0/16"
CLUSTER_IP = "10.96.7.7"
LOAD_BALANCER_IP = "10.0.0.150"
LOAD_BALANCER_NAME = f"ldap.lb.{DOMAIN}"  # A node that is named ldap has its first label.
# What a tenant may create: the name, the namespace, the ClusterIP, and the ingress that a load balancer then publishes.
SERVICES = {
    "load balancer": ("shop", "default", CLUSTER_IP, (LOAD_BALANCER_IP, LOAD_BALANCER_NAME)),
    "on web-1's IP": ("local", "default", "10.96.7.8", (HOSTS["web-1"].ip,)),
    "on two IPs": ("wide", "default", "10.96.7.6", (HOSTS["web-1"].ip, LOAD_BALANCER_IP)),
    "named like a node": ("web-2", "default", "10.96.7.9", ()),
    "named like the domain": ("corp", "example", "None", ()),
}

# What a token asks to join as. A name with no dot gets the domain, in a cluster whose Nodes have it.
WANTED_NAMES = (*HOSTS, "cp-9", "ldap", "shop", "cp-1.evil.example", "web-1.evil.example", API_NAME, HOSTS["web-2"].ip)
# What a compromised node asks a serving certificate for.
WANTED_ADDRESSES = (
    *API_SERVER[1:],
    *(address for host in HOSTS.values() for address in (host.name, host.fqdn, host.ip, host.instance_name)),
    "shop",
    "shop.default",
    CLUSTER_IP,
    LOAD_BALANCER_IP,
    LOAD_BALANCER_NAME,
    # The cluster knows nothing of these.
    "web-99",
    f"ldap.{DOMAIN}",
    "10.0.0.200",
    "192.0.2.9",
)


def host_of(node_name):
    """The machine that this name is meant for, if there is one."""
    return next((host for host in (*HOSTS.values(), COMPROMISED) if node_name in (host.name, host.fqdn)), None)
