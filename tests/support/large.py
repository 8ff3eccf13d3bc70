"""Objects about as large as an API server stores. Each kind has a field that takes any text, of any length."""

from dev.api import CSRS
from dev.objects import bootstrap, node

SERVICES = "/api/v1/namespaces/default/services"
SIZE = 1_400_000


def ballast(size=SIZE):
    """The worst text for a reader of JSON.

    The server writes each < as six bytes. The commas look like many values to whoever only counts them. And one wide
    character makes Python store the whole text with four bytes a character.
    """
    commas = size // 6
    return "\U0001f600" + "," * commas + "<" * (size - commas)


def create(api, path, item):
    """A CSR is filed as the requester that it names."""
    api.raw("POST", path, item, acting_as=item["spec"] if path == CSRS else None)


def large_csr(name, size=SIZE):
    """A token's request that is never approved, since it lacks a usage."""
    csr = bootstrap("large", name, usages=["digital signature"])
    csr["metadata"]["generateName"] = ballast(size)
    return csr


def large_node(name, size=SIZE):
    return node(name) | {"spec": {"providerID": ballast(size)}}


def large_service(name, size=SIZE):
    """It is headless, so a tenant can make any number of them."""
    spec = {"clusterIP": "None", "loadBalancerIP": ballast(size)}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
