"""Where the few resources that we use live in the API."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    group: str
    plural: str
    namespace: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        """As an RBAC rule names it."""
        name = f"{self.plural}/{self.subresource}".removesuffix("/")
        return f"{name} in namespace {self.namespace}" if self.namespace else name

    def path(self, name: str = "") -> str:
        parts = [f"/apis/{self.group}/v1" if self.group else "/api/v1"]
        if self.namespace:
            parts += ["namespaces", quote(self.namespace, safe="")]
        # A CSR's name is nearly free text.
        return "/".join(filter(None, [*parts, self.plural, quote(name, safe=""), self.subresource]))


CSRS = Resource("certificates.k8s.io", "certificatesigningrequests")
APPROVAL = CSRS._replace(subresource="approval")
SIGNERS = Resource("certificates.k8s.io", "signers")
NODES = Resource("", "nodes")
CONFIG_MAPS = Resource("", "configmaps")
EVENTS = Resource("", "events", "default")  # where Events about cluster-wide objects live
LEASES = Resource("coordination.k8s.io", "leases")
REVIEWS = Resource("authorization.k8s.io", "subjectaccessreviews")
SELF_REVIEWS = Resource("authorization.k8s.io", "selfsubjectaccessreviews")
