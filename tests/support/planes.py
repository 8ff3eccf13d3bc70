"""Lets tests take turns on one control plane."""

from contextlib import contextmanager

from dev import rbac
from dev.api import CSRS, EVENTS, LEASES, NODES, RBAC


def _bindings(api):
    return {binding["metadata"]["name"] for binding in api.items(f"{RBAC}/clusterrolebindings")}


@contextmanager
def emptied_afterwards(plane):
    api, before = plane.api, _bindings(plane.api)
    yield plane
    for path in (CSRS, NODES, EVENTS, LEASES):
        api.call("DELETE", path)
    for name in _bindings(api) - before:
        rbac.unbind(api, name)
    rbac.bind_as_kubeadm(api)
