"""The DNS names of a suggested policy.

By default, a node gets only the names that are tied to it, and any serving.dnsNames replaces that check for every
node. So that key is written only with patterns that are made from the requester's own name. A name that no such
pattern explains goes into its own Node's inventory entry, or is left out.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.suggest.draft import Draft, Entry, Users, entry_for, kept, needed_by
from csr_approver.commands.suggest.families import by_family
from csr_approver.commands.suggest.ownership import Sorted
from csr_approver.core.addresses import is_dns_name, short_name
from csr_approver.core.checks.names import is_tied
from csr_approver.core.patterns import NODE_PLACEHOLDER, SHORT_NAME_PLACEHOLDER, literal
from csr_approver.core.policy import Policy
from csr_approver.text import listed

_TIED_TEMPLATE = re.compile(r"\{\w+\}(\\\.|$)")  # a placeholder, and then a domain or nothing
_FOREIGN = (
    "It is not made from the Node's name, IP or instance ID, so a compromised node could have written it. If it is "
    "right, `csr-approver preflight` shows how to allow it"
)


def fit_dns_names(draft: Draft, addresses: Sorted, base: Policy, vouched: set[str], may_list: bool) -> None:
    """`vouched` has the names that the default check accepts with no tie. `may_list` allows new inventory entries."""
    owners = addresses.owners
    untied = {
        (kubelet.name, name)
        for kubelet in owners
        for name in kubelet.dns_names
        if name not in vouched and not is_tied(name, kubelet.name, kubelet.ips, kubelet.node.provider_id)
    }
    believed = _in_families(untied)
    patterns = _patterns(owners, ignored=untied - believed)
    shared_names = [literal(address) for address in base.serving.shared_addresses if is_dns_name(address)]
    if patterns and (believed or base.serving.dns_names):
        comment = "{node} is the requester's own name, and {shortName} its first label. No other name is allowed."
        draft.set("serving.dnsNames", patterns + kept(shared_names), comment)
        left_out = untied - believed
    else:
        _leave_to_the_default(draft, base, patterns)
        wanted = {node for node, _ in believed} - {node for node, _ in untied - believed}
        listed_nodes = _set_inventory(draft, wanted, addresses, base) if may_list else set()
        left_out = {(node, name) for node, name in untied if node not in listed_nodes}
    for node, name in sorted(left_out):
        draft.leave_out(_FOREIGN, node, name)


def _in_families(untied: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Those of a kind that several Nodes have. One compromised node cannot make up a family."""
    nodes = Users(set)
    for node, name in untied:
        nodes[name].add(node)
    common = {
        name
        for names in by_family(nodes).values()
        if len(set().union(*(nodes[name] for name in names))) > 1
        for name in names
    }
    templates = Counter(_template(name, node) for node, name in untied)
    return {
        (node, name)
        for node, name in untied
        if name in common or (_template(name, node) and templates[_template(name, node)] > 1)
    }


def _template(name: str, node: str) -> str:
    """The pattern that makes this name from the node's, such as {shortName}-mgmt; empty if there is none."""
    if f"{name}.".startswith(f"{node}."):
        return NODE_PLACEHOLDER + literal(name.removeprefix(node))
    # Only words may stand beside it. With {shortName}-1, the node web would get the name of web-1.
    found = re.fullmatch(rf"((?:[a-z]+-)*){re.escape(short_name(node))}((?:-[a-z]+)*(?:\..+)?)", name)
    return found[1] + SHORT_NAME_PLACEHOLDER + literal(found[2]) if found else ""


def _patterns(owners: Sequence[Kubelet], ignored: Collection[tuple[str, str]]) -> list[Entry]:
    """Those that allow every name but the ignored ones. None at all if they would miss a name, or add one."""
    users = Users(set)
    for kubelet in owners:
        for name in kubelet.dns_names:
            if (kubelet.name, name) in ignored:
                continue
            template = _template(name, kubelet.name)
            if not template:
                return []
            users[template].add(kubelet.name)
    of_untied = {template for template in users if not _TIED_TEMPLATE.match(template)}
    if any(len(users[template]) < len(owners) for template in of_untied):
        return []  # A Node that has no such name would get one.
    return [
        Entry(template, f"{needed_by(nodes)}; each new node gets such a name too", review=True)
        if template in of_untied
        else entry_for(template, nodes, len(owners))
        for template, nodes in sorted(users.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def _leave_to_the_default(draft: Draft, base: Policy, patterns: list[Entry]) -> None:
    note = "serving.dnsNames is not set, so a node gets the names that start with its own name, IP or instance ID."
    if patterns and not any(entry.review for entry in patterns):
        quoted = ", ".join(f"'{entry.value}'" for entry in patterns)
        note += f" To allow only today's domains, set it to [{quoted}]."
    draft.notes.append(note)
    if base.serving.dns_names:
        draft.remove("serving.dnsNames")
        draft.warnings.append(
            f"serving.dnsNames ({listed(base.serving.dns_names)}) is removed, because no pattern can tie these Nodes' "
            "names to them as the default does."
        )


def _set_inventory(draft: Draft, wanted: set[str], addresses: Sorted, base: Policy) -> set[str]:
    """Returns the Nodes that get an entry."""
    reported = addresses.reported
    listings = Counter(address for asked in reported.values() for address in asked)
    entries = {}
    for kubelet in addresses.owners:
        asked = reported[kubelet.name]
        own = {address for address in kubelet.addresses if listings[address] == 1}
        is_learned = all(address in own or address in addresses.shared for address in asked)
        if kubelet.name in wanted and is_learned and kubelet.name not in base.serving.inventory:
            entries[kubelet.name] = asked
    # An address in any entry is refused to every Node that has none.
    while True:
        of_others = {address for node in reported if node not in entries for address in reported[node]}
        clashing = [node for node, asked in entries.items() if of_others.intersection(asked)]
        if not clashing:
            break
        for node in clashing:
            del entries[node]
    if entries:
        comment = (
            "Nothing ties some of these names to their Nodes, so each Node is listed with what it reports. A listed "
            "node gets just these addresses, even if a Service or another Node has one later. A new node with such a "
            "name is held until you list it."
        )
        inventory = {node: list(entry) for node, entry in {**base.serving.inventory, **entries}.items()}
        draft.set("serving.inventory", inventory, comment, review=True)
    return set(entries)
