"""The one list of the sources of facts, for the controller and for the commands."""

from collections.abc import Iterator

from csr_approver.core.policy import Policy
from csr_approver.facts.api_server import ApiServer, PublishedAddresses
from csr_approver.facts.dns import Dns
from csr_approver.facts.endpoints import Endpoints
from csr_approver.facts.machines import Machines
from csr_approver.facts.nodes import FreshNodes, Nodes
from csr_approver.facts.reviews import Reviews
from csr_approver.facts.services import Services
from csr_approver.facts.source import Connection, ListFiles, Source, Sources
from csr_approver.facts.version import Version
from csr_approver.kube.resources import Permission

# The source of joins, in joins.py, is added by whoever lists the CSRs.
SOURCES: tuple[type[Source], ...] = (
    Reviews,
    Nodes,
    FreshNodes,
    Machines,
    ApiServer,
    Version,
    PublishedAddresses,
    Services,
    Endpoints,
    Dns,
)


def live_sources(connection: Connection) -> Sources:
    return Sources(*(source(connection) for source in SOURCES), now=connection.client.clock.now)


def file_sources(files: ListFiles, policy: Policy) -> Sources:
    return Sources(*(source.from_files(files, policy) for source in SOURCES))


def permissions(policy: Policy) -> Iterator[Permission]:
    for source in SOURCES:
        yield from source.permissions(policy)
