"""The management cluster, which holds Cluster API's objects. One Management serves the whole process."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from traceback import format_exception
from typing import Any

from csr_approver.errors import ConfigError
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Call, Client
from csr_approver.kube.clock import loop_time
from csr_approver.kube.informer import Informer, Observer
from csr_approver.kube.resources import Permission, Resource

# Gets a key, what is wrong ("" once it is over), and what to log when it is over.
Warn = Callable[[object, str, str], None]

_SECONDS_BETWEEN_READS = 2  # of the kubeconfig, while requests fail


class Management:
    """Nothing is read or opened before something needs it."""

    def __init__(self, find_credentials: Callable[[], Credentials], warn: Warn) -> None:
        self._find_credentials, self._warn = find_credentials, warn
        self._next_read = 0.0
        self.observer = Observer(self._worked, self._failed, warned=self._warned, crashed=self._crashed)

    @cached_property
    def credentials(self) -> Credentials:
        """Raises ConfigError."""
        return self._find_credentials()

    @cached_property
    def client(self) -> Client:
        """Every cluster shares it, so it stays open until the event loop ends. Raises ConfigError."""
        client = Client(self.credentials, self._observe)
        self._closing = asyncio.create_task(self._close_when_cancelled(client))
        return client

    def describe(self, verb: str, resource: Resource, error: ApiError) -> str:
        """A failed request, for an operator."""
        server = self.client.server
        if error.status == 404 and resource.older_version:
            return (
                f"the API server at {server} has no {resource.plural}.{resource.group}, in {resource.version} or "
                f"{resource.older_version}; if Cluster API runs in another cluster, pass --management-kubeconfig"
            )
        if error.status == 403:
            return f"{describe_missing(self.client, [Permission(verb, resource)])} ({error})"
        return f"the management cluster: {error.describe(server, verb, resource)}"

    async def _close_when_cancelled(self, client: Client) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            del self.client
            await client.aclose()

    def _observe(self, call: Call) -> None:
        """The kubeconfig may be a mounted Secret that has new credentials, or a new CA."""
        if call.status in (0, 401) and loop_time() >= self._next_read:
            self._next_read = loop_time() + _SECONDS_BETWEEN_READS
            with suppress(ConfigError):
                new, old = self._find_credentials(), self.credentials
                if new.config.cluster.server == old.config.cluster.server and new.config != old.config:
                    self.client.credentials = self.credentials = new

    def _failed(self, verb: str, resource: Resource, error: ApiError) -> None:
        """One line for all the clusters, unless it is about rights, which differ between namespaces."""
        where = resource if error.status == 403 else resource._replace(namespace="")
        message = f"{self.describe(verb, resource, error)}; retrying with backoff"
        self._warn(where, message, f"we can read {where} on the management cluster again")

    def _worked(self, informer: Informer[Any]) -> None:
        if informer.synced:
            for where in (informer.resource, informer.resource._replace(namespace="")):
                self._warn(where, "", "")

    def _warned(self, message: str) -> None:
        self._warn(message, f"on the management cluster, {message}", "")

    def _crashed(self, error: Exception) -> None:
        self._warn(type(error), f"a fault in csr-approver; please report it\n{''.join(format_exception(error))}", "")


def describe_missing(client: Client, lacking: list[Permission]) -> str:
    names = ", ".join(map(str, lacking))
    return f"missing permission on the management cluster at {client.server}: {names}; see docs/cluster-api.md"
