"""Where the few resources that we use live in the API."""

from typing import NamedTuple
from urllib.parse import quote

RBAC_FIX = "Add it to our role; docs/installation.md lists the rules, and the chart grants them"


class Resource(NamedTuple):
    group: str
    plural: str
    namespace: str = ""  # If it is empty, a list covers all of them.
    subresource: str = ""
    version: str = "v1"
    older_version: str = ""  # to ask for when `version` is not found; the fields that we read are the same

    def __str__(self) -> str:
        """As an RBAC rule names it."""
        name = f"{self.plural}/{self.subresource}".removesuffix("/")
        return f"{name} in namespace {self.namespace}" if self.namespace else name

    def path(self, name: str = "") -> str:
        path = f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"
        if self.namespace:
            path += f"/namespaces/{quote(self.namespace, safe='')}"
        if self.plural:
            path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"  # A CSR's name is nearly free text.
        if self.subresource:
            path += f"/{self.subresource}"
        return path


class Permission(NamedTuple):
    verb: str
    resource: Resource
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" ({self.name})" if self.name else "")

    @property
    def attributes(self) -> dict[str, str]:
        """As an access review asks about it."""
        group, plural, namespace, subresource, *_ = self.resource
        where = {"group": group, "resource": plural, "subresource": subresource, "namespace": namespace}
        return {key: value for key, value in (where | {"verb": self.verb, "name": self.name}).items() if value}


CSRS = Resource("certificates.k8s.io", "certificatesigningrequests")
APPROVAL = CSRS._replace(subresource="approval")
SIGNERS = Resource("certificates.k8s.io", "signers")
NODES = Resource("", "nodes")
CONFIG_MAPS = Resource("", "configmaps")
SECRETS = Resource("", "secrets")
EVENTS = Resource("", "events", "default")  # where Events about cluster-wide objects live
LEASES = Resource("coordination.k8s.io", "leases")
REVIEWS = Resource("authorization.k8s.io", "subjectaccessreviews")
MACHINES = Resource("cluster.x-k8s.io", "machines", version="v1beta2", older_version="v1beta1")
CLUSTERS = MACHINES._replace(plural="clusters")
SELF_REVIEWS = Resource("authorization.k8s.io", "selfsubjectaccessreviews")
