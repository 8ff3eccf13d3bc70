"""The checks, in the order in which a failure gives a Decision its reason.

Each is a function from a Case to findings, and all of a recognizer's checks run. None reads another's findings, but a
policy key can affect several: `dnsNames` replaces `own_names`, and an inventory entry excuses its addresses from most.
"""

from collections.abc import Callable, Iterable

from csr_approver.core.checks import (
    api_server,
    bootstrap,
    common,
    identity,
    machines,
    names,
    neighbours,
    proof,
    services,
)
from csr_approver.core.checks.case import Case
from csr_approver.core.decision import Finding

Check = Callable[[Case], Iterable[Finding]]

_EVERY = (common.key_strength, common.expiration)

CHECKS: dict[str, tuple[Check, ...]] = {
    "self-renewal": (*_EVERY, machines.machine_rule, common.rules),
    "node-client": (
        *_EVERY,
        bootstrap.node_token,
        bootstrap.node_names,
        bootstrap.protect_nodes,
        machines.machine_rule,
        bootstrap.request_age,
        bootstrap.other_joins,
        common.rules,
    ),
    "node-serving": (
        *_EVERY,
        identity.well_formed_names,
        identity.reserved_addresses,
        identity.node_addresses,
        api_server.api_server,
        services.services,
        machines.machine_rule,
        neighbours.other_nodes,
        proof.dns_names,
        proof.ip_ranges,
        proof.inventory,
        proof.resolve_dns,
        names.own_names,
        common.rules,
    ),
}
