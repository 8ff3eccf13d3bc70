"""An entry in the policy can lift several checks at once. So it is offered only if they object to nothing else."""

from collections.abc import Collection, Iterator

from csr_approver.commands.advice.fix import Fix, loosening
from csr_approver.core.addresses import is_dns_name
from csr_approver.core.checks import api_server, identity, neighbours, services
from csr_approver.core.checks.case import Case
from csr_approver.core.facts import Unknown


def is_uncontested(case: Case, despite: Collection[str] = ()) -> bool:
    """Whether we know that no address, other than these, is reserved or is someone else's."""
    of_nodes, of_services = neighbours.conflicts(case), services.claims(case)
    if isinstance(of_nodes, Unknown) or isinstance(of_services, Unknown):
        return False
    contested = {*identity.reserved_claims(case), *of_nodes, *of_services}
    contested.update(address for address in case.not_in_inventory if address in case.policy.serving.inventory_owners)
    if not case.is_control_plane:
        contested.update(api_server.claims(case))
    return contested.issubset(despite) and all(map(is_dns_name, case.x509.dns_names))


def inventory_with_the_request(case: Case) -> dict[str, list[str]]:
    """The node's entry in serving.inventory, with the requested addresses added."""
    entry = case.policy.serving.inventory.get(case.node_name, ())
    return {case.node_name: list(dict.fromkeys([*entry, *case.x509.addresses]))}


def inventory_entry(case: Case, condition: str, despite: Collection[str] = ()) -> Iterator[Fix]:
    if is_uncontested(case, despite):
        yield loosening(
            condition,
            "check that every address below is this node's own, and give them to it in the policy:",
            {"serving": {"inventory": inventory_with_the_request(case)}},
        )
