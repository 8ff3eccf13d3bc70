"""Advice on the DNS names of a serving request.

serving.dnsNames replaces the default rule that ties a name to its node. So each pattern that is offered has the node's
name in it, and a literal domain. With `web-[0-9]+`, the node web-4 could get web-99.
"""

import re
from collections.abc import Iterator

from csr_approver.commands.advice.addresses import OWN_ADDRESSES, deny_if_compromised
from csr_approver.commands.advice.contested import inventory_entry, inventory_with_the_request, is_uncontested
from csr_approver.commands.advice.fix import COMPROMISED, Fix, loosening
from csr_approver.core.addresses import short_name
from csr_approver.core.checks import names
from csr_approver.core.checks.case import Case
from csr_approver.core.node import Holders
from csr_approver.core.patterns import NODE_PLACEHOLDER, SHORT_NAME_PLACEHOLDER, literal, matches_any


def foreign_name(case: Case) -> Iterator[Fix]:
    if isinstance(names.instance_owners(case), Holders):
        yield Fix("If the other Node is this machine under an earlier name, delete that Node.")
        yield Fix(
            "If they are two machines, one has copied the other's providerID. Your cloud's list of instances shows "
            f"which: {COMPROMISED}. The providerID of a Node in blockedNodes does not count."
        )
        return
    yield Fix(f"If the node should not have the name, it is set up wrongly. {OWN_ADDRESSES}")
    yield from inventory_entry(case, "If the name is the node's own")
    patterns = [_tied_pattern(name, case.node_name) for name in case.x509.dns_names]
    if all(patterns) and is_uncontested(case):
        yield loosening(
            "If a whole pool has such names",
            "allow them by pattern. Each node can then have its own name in these forms. The patterns replace the "
            "default rule for every node, so run `csr-approver preflight` with them before you install them:",
            {"serving": {"dnsNames": list(dict.fromkeys([NODE_PLACEHOLDER, *patterns]))}},
        )
    yield deny_if_compromised(case)


def dns_name_not_allowed(case: Case) -> Iterator[Fix]:
    yield Fix(f"If the policy is right, the node is wrong. {OWN_ADDRESSES}")
    if is_uncontested(case):
        yield _allow_the_refused_names(case)
    yield deny_if_compromised(case)


def _allow_the_refused_names(case: Case) -> Fix:
    present, node = case.policy.serving.dns_names, case.node_name
    refused = [name for name in case.x509.dns_names if not matches_any(present, name, node)]
    patterns = list(dict.fromkeys([*present, *(_tied_pattern(name, node) or literal(name) for name in refused)]))
    if all(_tied_pattern(name, node) for name in refused):
        return loosening(
            "If the name is the node's own",
            "allow it in the policy. Each node can then have its own name in that form:",
            {"serving": {"dnsNames": patterns}},
        )
    return loosening(
        "If the name is the node's own",
        "allow it in the policy. It is not made from the node's name, so the inventory must keep it from other nodes. "
        "Check that every address there is this node's own:",
        {"serving": {"dnsNames": patterns, "inventory": inventory_with_the_request(case)}},
    )


def _tied_pattern(name: str, node: str) -> str:
    """A pattern that gives each node a name of this form, such as mgmt-{node}. Empty if `name` lacks the node's."""
    for own, placeholder in ((node, NODE_PLACEHOLDER), (short_name(node), SHORT_NAME_PLACEHOLDER)):
        # The node's name must start in the first label, and be a whole word there.
        if found := re.fullmatch(rf"((?:[^.]*[-_])?){re.escape(own)}((?:[-_.].*)?)", name):
            return literal(found[1]) + placeholder + literal(found[2])
    return ""
