"""The one list of the sources of facts, for the controller and for the commands."""

from collections.abc import Iterator

from csr_approver.core.facts import ApiServerHost
from csr_approver.core.policy import Policy
from csr_approver.facts import api_server
from csr_approver.facts.dns import Dns
from csr_approver.facts.machines import Machines
from csr_approver.facts.nodes import FreshNodes, Nodes
from csr_approver.facts.reviews import Reviews
from csr_approver.facts.source import Connection, Fixed, ListFiles, Source, Sources
from csr_approver.kube.resources import Permission


class ApiServer(api_server.ApiServer):
    def __init__(self, connection: Connection) -> None:
        try:
            super().__init__(connection.client)
        except AttributeError:
            super().__init__(connection)
        self.connection = connection

    async def run(self) -> None:
        takes_callback = api_server.ApiServer.run.__code__.co_argcount > 1
        await super().run(*[self.connection.on_change] * takes_callback)


SOURCES: tuple[type[Source], ...] = (Reviews, Nodes, FreshNodes, Machines, ApiServer, Dns)


def live_sources(connection: Connection) -> Sources:
    return Sources(*(source(connection) for source in SOURCES), now=connection.client.clock.now)


def file_sources(files: ListFiles, policy: Policy) -> Sources:
    return Sources(*(source.from_files(files, policy) for source in SOURCES), Fixed(lambda _: "", [ApiServerHost]))


def permissions(policy: Policy) -> Iterator[Permission]:
    for source in SOURCES:
        yield from source.permissions(policy)
