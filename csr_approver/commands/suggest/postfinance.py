"""Converts the values of postfinance/kubelet-csr-approver's chart to a policy that approves nothing more."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from ipaddress import ip_network
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from csr_approver.commands.suggest.draft import Draft
from csr_approver.core import patterns
from csr_approver.core.addresses import parse_network
from csr_approver.core.policy import Seconds
from csr_approver.errors import ConfigError
from csr_approver.policy.chart_values import values_in
from csr_approver.text import listed, shown

_ANY_NAME = ".*"
_ANY_IP = ("0.0.0.0/0", "::/0")
_MAX_EXPIRATION = 367 * 24 * 3600


class _Values(BaseModel):
    """The values that decide what their approver approves, with its defaults."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    provider_regex: str = _ANY_NAME
    provider_ip_prefixes: tuple[str, ...] = _ANY_IP
    max_expiration_seconds: Annotated[Seconds, Field(le=_MAX_EXPIRATION)] = _MAX_EXPIRATION
    allowed_dns_names: Annotated[int, Field(ge=1, le=1000)] = 1
    bypass_dns_resolution: bool = False
    bypass_hostname_check: bool = False
    ignore_non_system_node: bool = False
    skip_deny_step: bool = False

    @field_validator("provider_regex")
    @classmethod
    def _means_the_same_here(cls, regex: str) -> str:
        regex = regex.strip()
        if not regex.isascii() or not regex.isprintable():
            raise ValueError("names are plain ASCII, so retype it on one line, and any quotes")
        if patterns.NODE_PLACEHOLDER in regex:
            raise ValueError(f"{patterns.NODE_PLACEHOLDER} matches no name there, but would here; remove it")
        patterns.compiled(regex)
        return regex

    @field_validator("provider_ip_prefixes", mode="before")
    @classmethod
    def _cidrs(cls, value: object) -> list[str]:
        """The chart joins a list with commas, so people also write one text that has them."""
        texts = [text.strip() for text in ",".join(map(str, value if isinstance(value, list) else [value])).split(",")]
        for text in texts:
            if ip_network(text, strict=False) != parse_network(text):
                raise ValueError("an IPv4 range written as IPv6 holds no IP there, but would here; write it as IPv4")
        return [str(parse_network(text)) for text in texts]


_KEYS = [str(field.alias) for field in _Values.model_fields.values()]
_KEYS_BY_VARIABLE = {name.upper().replace("_SECONDS", "_SEC"): to_camel(name) for name in _Values.model_fields}


def convert(data: bytes, source: str) -> Draft:
    if not data.strip():  # What a failed `helm get values` leaves. Their defaults may be looser than the real values.
        raise ConfigError(f"{source} is empty; if the chart runs with its default values, write {{}} in it")
    document = values_in(data, source, chart="kubelet-csr-approver")
    values = _read(document, source)
    draft = Draft(
        {},
        f"Converted from {source}, the values of postfinance/kubelet-csr-approver's chart, with its defaults for the "
        "rest. This policy approves no name or IP that those values refuse.",
        "It is stricter: the requester must pass an access review (our chart grants the role), the key must be "
        "strong, and each address must be on the requester's Node, and be neither reserved, nor the API server's, "
        "a Service's or another Node's. With no providerRegex, a name must be made from the node's own name or IP. "
        "Run `csr-approver preflight --policy FILE` to see whether that holds any Node.",
        "ignoreNonSystemNode has no counterpart: a request that is not from a node is always left pending.",
    )
    others = [key for key in document if key not in (*_KEYS, "env", "USER-SUPPLIED VALUES", "COMPUTED VALUES")]
    if others:
        draft.notes.append(f"These are not part of a policy, so see our chart's values: {listed(others, 40)}.")
    draft.warnings += [
        f"{shown(key)} is not converted, because their chart ignores it. Did you mean {close[0]}?"
        for key in others
        if (close := get_close_matches(to_camel(key.replace("-", "_")), _KEYS, n=1, cutoff=0.8))
    ]
    if any(variable.get("name") == "MAX_EXPIRATION_SECONDS" for variable in document.get("env") or ()):
        draft.warnings.append(
            "MAX_EXPIRATION_SECONDS is not converted, because their approver reads only MAX_EXPIRATION_SEC."
        )
    if not values.model_fields_set:
        draft.warnings.append(f"{source} sets none of their checks, so these are their defaults. Is it the right file?")
    _set_keys(draft, values)
    return draft


def _read(document: dict[str, Any], source: str) -> _Values:
    """A value that we overlooked would become its default, which is looser. So any doubt is an error."""
    way_out = "pass only the chart's values, as `helm get values RELEASE -o yaml` prints them"
    if nested := next((path for path in _paths(document) if len(path) > 1 and path[-1] in _KEYS), None):
        raise ConfigError(f"{source}: {shown('.'.join(nested))} is not at the top level; {way_out}")
    given = {key: value for key, value in document.items() if value not in (None, "", [])}
    try:
        return _Values.model_validate(given | _from_environment(given.get("env", []), source))
    except ValidationError as error:
        problems = (
            f"{source}: {e['loc'][0]}: cannot convert {shown(str(e['input']))}: "
            + e["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
            for e in error.errors()
        )
        raise ConfigError("\n".join(problems)) from None


def _paths(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths(child, (*path, str(key)))


def _from_environment(variables: object, source: str) -> dict[str, Any]:
    """The chart puts `env` after the variables that it makes from the other values, so `env` wins."""
    if not isinstance(variables, list) or not all(isinstance(variable, dict) for variable in variables):
        raise ConfigError(f"{source}: env: expected a list of `name` and `value`")
    found = {}
    for variable in variables:
        if key := _KEYS_BY_VARIABLE.get(str(variable.get("name"))):
            if not variable.get("value"):
                raise ConfigError(f"{source}: env: {variable['name']} has no `value` in this file; write it out")
            found[key] = variable["value"]
    return found


def _set_keys(draft: Draft, values: _Values) -> None:
    draft.set("recognizers", ["node-serving"], "Their approver leaves client certificates to others, so we do too.")
    if values.skip_deny_step:
        draft.set("deny", "never", "skipDenyStep is true.")
    else:
        comment = "skipDenyStep is false. A request that may yet pass, as when DNS is behind, stays pending here."
        draft.set("deny", "rejected", comment)
    if values.max_expiration_seconds != _MAX_EXPIRATION:
        draft.set("maxExpirationSeconds", values.max_expiration_seconds)
    if values.provider_regex != _ANY_NAME:
        comment = (
            "providerRegex. Our patterns match the whole name, and ignore case unless they start with (?-i). "
            "Names are compared in lower case."
        )
        draft.set("serving.dnsNames", [_whole_name_pattern(values.provider_regex)], comment)
    # With resolveDNS, a request that has no name passes only if its IPs are listed, so list even the default.
    if values.provider_ip_prefixes != _ANY_IP or not values.bypass_dns_resolution:
        draft.set("serving.ipRanges", list(values.provider_ip_prefixes), "providerIpPrefixes.")
    if not values.bypass_dns_resolution:
        comment = (
            "bypassDnsResolution is false. Stricter here: each name must resolve to one of the requested IPs, "
            "and only DNS is asked, so hostAliases and /etc/hosts do not count."
        )
        draft.set("serving.resolveDNS", True, comment)
    draft.set("rules", list(_rules(values)), "Their other checks. Rules need the cel extra, which the image has.")


def _whole_name_pattern(regex: str) -> str:
    """Theirs may match any part of a name. `^a|b$` only looks anchored."""
    outside_groups, removed = regex, 1
    while removed:
        outside_groups, removed = re.subn(r"\([^()]*\)", "", outside_groups)
    anchored = regex.startswith("^") and regex.endswith("$") and "|" not in outside_groups
    return f"(?-i){regex}" if anchored else f"(?-i).*(?:{regex}).*"


def _rules(values: _Values) -> Iterator[dict[str, str]]:
    most = values.allowed_dns_names
    yield {
        "name": "allowed-dns-names",
        "expression": f"size(request.dnsNames) <= {most}",
        "message": f"the number of DNS names must be at most {most}",
    }
    # A name must pass this as well as the regex. As a second pattern, it would need to pass only one of them.
    if not values.bypass_hostname_check:
        yield {
            "name": "hostname-check",
            "expression": "request.dnsNames.all(n, n.startsWith(request.nodeName))",
            "message": "each DNS name must start with the node's name",
        }
    if values.bypass_dns_resolution:
        return
    yield {
        "name": "ips-in-dns",
        "expression": "size(request.dnsNames) == 0 || request.ipAddresses.all(ip, ip in request.resolvedAddresses)",
        "message": "each requested IP must be in the DNS records of the names",
    }
    if values.provider_ip_prefixes != _ANY_IP:
        in_a_prefix = " || ".join(f'inCIDR(ip, "{prefix}")' for prefix in values.provider_ip_prefixes)
        yield {
            "name": "dns-in-prefixes",
            "expression": f"request.resolvedAddresses.all(ip, {in_a_prefix})",
            "message": "each IP in the DNS records of the names must be in one of this rule's ranges",
        }
