"""Objects of the kinds that are not cleared from a shared control plane after each test."""

from contextlib import contextmanager

PUBLIC = "/api/v1/namespaces/kube-public/configmaps"


@contextmanager
def created(api, collection, item):
    """Gives the object as the API server has stored it."""
    stored = api.call("POST", collection, item)
    try:
        yield stored
    finally:
        api.call("DELETE", f"{collection}/{item['metadata']['name']}")
