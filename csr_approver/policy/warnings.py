"""What is valid in a policy, but surely not meant."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from csr_approver.core.addresses import Network, parse_network
from csr_approver.core.patterns import NODE_PLACEHOLDER, SHORT_NAME_PLACEHOLDER, has_placeholder, matches_any
from csr_approver.core.policy import Machines, Policy, Rule, Serving
from csr_approver.core.rules import FIELDS, EvaluationError
from csr_approver.documents import variable_in
from csr_approver.text import shown

# NodeRestriction lets a kubelet set any label outside kubernetes.io and k8s.io, and these within them.
_PROTECTED_LABEL = re.compile(r"([^/]+\.)?(kubernetes|k8s)\.io/.+")
_KUBELET_LABEL = re.compile(
    r"([^/]+\.)?(kubelet|node|beta|topology)\.kubernetes\.io/.+|kubernetes\.io/(hostname|arch|os)"
)
# By IP version. A range of this size is a network of nodes, not a pool of NAT addresses or VIPs.
_WHOLE_NETWORK_PREFIX = {4: 16, 6: 48}

# Pattern syntax that stands for some character of a name: a class, a group's opening, or a count.
_SYNTAX = re.compile(r"\[(?:\[:\w+:\]|\\.|[^\]])+\]|\\[pPx]\{\w+\}|\\[a-zA-Z]|\(\?[^:>)]*[:>)]|\{\d+(?:,\d*)?\}")
# What templates, variables, secret stores and a second pair of quotes leave in a pattern.
_LEFTOVER = re.compile(r"""[{}<>%'"]|\$[.(\w]|://""")
_VARIES = re.compile(r"[\[*+]|\\[dw]")
_GLOB = re.compile(r"(?:[a-zA-Z1-9_}-]|\\\.)\*|0\*$")

_RULE_TEXTS = re.compile(r"""'([^']*)'|"([^"]*)"|\blabels\.(\w+)""")
_MOST_RULE_TEXTS = 8
_SHORTEST_REBOOT_SECONDS = 60
_STRANGER = "invented-by-a-stranger"


def warnings_about(policy: Policy) -> Iterator[str]:
    """Each starts with the key that it is about."""
    label = policy.control_plane_label
    if label and (not _PROTECTED_LABEL.fullmatch(label) or _KUBELET_LABEL.fullmatch(label)):
        yield (
            f"controlPlaneLabel: a kubelet can set {label} on its own Node, and then have the API server's addresses; "
            "use a label under node-restriction.kubernetes.io/"
        )
    for problem in _sharing_problems(policy.serving):
        yield f"serving.sharedAddresses: {problem}"
    patterns = {
        "bootstrap.nodeNames": policy.bootstrap.node_names,
        "serving.dnsNames": policy.serving.dns_names,
        "machines.exempt": policy.machines.exempt,
    }
    for key in patterns:
        for pattern in patterns[key]:
            if problem := _pattern_problem(pattern):
                yield f"{key}: {shown(pattern)} {problem}"
    if matches_any(policy.bootstrap.node_names, _STRANGER, _STRANGER):
        yield "bootstrap.nodeNames: it allows any name, even a Service's; write the names that may join, or none"
    if matches_any(policy.serving.dns_names, f"{_STRANGER}.example", "node"):
        yield "serving.dnsNames: it allows any name, which the default does not; write your nodes' names, or none"
    elif pattern := _pattern_for_any_node(policy):
        yield (
            f"serving.dnsNames: every node can have any free name that matches {shown(pattern)}, which the default "
            "does not allow; write it with {node} or {shortName}, or run `csr-approver suggest-policy` again"
        )
    if policy.bootstrap.require_node_token and "node-client" not in policy.recognizers:
        yield "bootstrap.requireNodeToken: it has no effect while `recognizers` leaves out node-client"
    if 0 < policy.release_after_seconds < _SHORTEST_REBOOT_SECONDS:
        yield "releaseAfterSeconds: a worker's name would be free while it reboots; write seconds, such as 600"
    yield from _about_machines(policy.machines)
    for rule in policy.rules:
        if variable := variable_in(rule.expression):
            yield f"rules: in rule {shown(rule.name)}, {variable}"
        if label := _label_whose_lack_passes(rule):
            yield (
                f"rules: a node passes rule {shown(rule.name)} by lacking the label {shown(label)}, and a new node "
                "asks before anyone can label it; require a label, or go by request.nodeName"
            )


def _pattern_for_any_node(policy: Policy) -> str:
    """One of serving.dnsNames that fits a whole pool whoever asks, if nothing else ties a name to its node."""
    has_rule = any("dnsNames" in rule.expression for rule in policy.rules)
    if policy.serving.resolve_dns or policy.machines.enabled or has_rule:
        return ""
    for pattern in policy.serving.dns_names:
        if _VARIES.search(pattern) and not has_placeholder(pattern) and not _pattern_problem(pattern):
            return pattern
    return ""


def _about_machines(machines: Machines) -> Iterator[str]:
    if machines.model_dump(exclude_defaults=True) and not machines.enabled:
        yield "machines: its other keys have no effect until machines.enabled is true"
    if matches_any(machines.exempt, _STRANGER, _STRANGER):
        yield "machines.exempt: any name matches, so a token can invent a node; list only names with no Machine"


def _networks(entries: tuple[str, ...]) -> Iterator[Network]:
    return (parse_network(entry) for entry in entries if "/" in entry)


def _sharing_problems(serving: Serving) -> Iterator[str]:
    shared, allowed = list(_networks(serving.shared_addresses)), list(_networks(serving.ip_ranges))
    way_out = "so a node can have its neighbours' IPs; list only NAT addresses and VIPs"
    if wide := [network for network in shared if network.prefixlen <= _WHOLE_NETWORK_PREFIX[network.version]]:
        yield f"{wide[0]} shares a whole network, {way_out}"
    elif allowed and all(any(one[0] in other and one[-1] in other for other in shared) for one in allowed):
        yield f"all of serving.ipRanges is shared, {way_out}"
    theirs = serving.api_server_addresses
    if both := [address for address in theirs if address in serving.shared or address in serving.shared_addresses]:
        yield f"{both[0]} is the API server's, and sharing lets any worker have it; control-plane nodes need no entry"


def leftover_in(pattern: str) -> str:
    """The first text in a pattern that stands for itself, and that no name can hold; else empty."""
    found = _LEFTOVER.search(_SYNTAX.sub(".", pattern))
    return found[0] if found else ""


def _pattern_problem(pattern: str) -> str:
    if variable := variable_in(pattern):
        return f"matches no name as it stands: {variable}"
    if leftover := leftover_in(pattern.replace(NODE_PLACEHOLDER, "x").replace(SHORT_NAME_PLACEHOLDER, "x")):
        if leftover in ("'", '"'):
            return "matches no name, as names have no quotes; remove the inner pair"
        return "matches no name; the placeholders are {node} and {shortName}, spelt exactly so and with no $"
    plain = _SYNTAX.sub(".", pattern)
    if _GLOB.search(plain):
        return "looks like a glob, but in a pattern * repeats what stands before it; write .* or [^.]+ for any text"
    if " " in plain or "," in plain:
        return "matches no name, as names have no spaces or commas; make each pattern an item of the list"
    return ""


def _label_whose_lack_passes(rule: Rule) -> str:
    """A label with which some request fails the rule, and without which it passes; empty if we find none.

    CEL has many ways to write that, so the rule is tried out, with its own strings as labels and as names.
    """
    if "labels" not in rule.expression:
        return ""
    texts = list(dict.fromkeys(map("".join, _RULE_TEXTS.findall(rule.expression))))[:_MOST_RULE_TEXTS]
    for name in ["any", *texts]:
        if _result(rule, name, {}) is True:
            for label, value in product(texts, ["", *texts]):
                if _result(rule, name, {label: value}) is False:
                    return label
    return ""


def _result(rule: Rule, name: str, labels: dict[str, str]) -> bool | None:
    by_type = {"string": name, "list<string>": [name, "any"], "int": 2**30, "bool": True, "map<string,string>": labels}
    rule_input: dict[str, dict[str, object]] = {"request": {}, "node": {}}
    for field, kind in FIELDS.items():
        root, _, key = field.partition(".")
        rule_input[root][key] = by_type[kind]
    with suppress(EvaluationError):
        return rule.program.allows(rule_input)
    return None
