"""Converts the settings of postfinance/kubelet-csr-approver to a policy that approves nothing more."""

import json
from collections.abc import Iterator

from csr_approver.commands.suggest.draft import Draft
from csr_approver.commands.suggest.postfinance_settings import ANY_IP, ANY_NAME, MAX_EXPIRATION, Settings, find_settings
from csr_approver.text import listed


def convert(data: bytes, source: str) -> Draft:
    """Raises ConfigError."""
    settings, pod_keys, warnings = find_settings(data, source)
    draft = Draft(
        {},
        f"Converted from {source}, the settings of postfinance/kubelet-csr-approver, with its defaults for the rest. "
        "This policy approves no name or IP that those settings refuse.",
        "It is stricter: the requester must pass an access review (our chart grants the role), the key must be "
        "strong, and each address must be on the requester's Node, and be neither reserved, nor the API server's, "
        "a Service's or another Node's. A name must be made from the node's own name, IP or instance ID. "
        "Run `csr-approver preflight --policy FILE` to see whether that holds any Node.",
        "ignoreNonSystemNode has no counterpart: a request that is not from a node is always left pending.",
    )
    if pod_keys:
        draft.notes.append(f"These are not part of a policy, so see our chart's values: {listed(pod_keys, 40)}.")
    draft.warnings += warnings
    if not settings.model_fields_set:
        draft.warnings.append(f"{source} sets none of their checks, so these are their defaults. Is it the right file?")
    _set_keys(draft, settings)
    return draft


def _set_keys(draft: Draft, settings: Settings) -> None:
    draft.set("recognizers", ["node-serving"], "Their approver leaves client certificates to others, so we do too.")
    if settings.skip_deny_step:
        draft.set("deny", "never", "skipDenyStep is true.")
    else:
        comment = "skipDenyStep is false. A request that may yet pass, as when DNS is behind, stays pending here."
        draft.set("deny", "rejected", comment)
    if settings.max_expiration_seconds != MAX_EXPIRATION:
        draft.set("maxExpirationSeconds", settings.max_expiration_seconds)
    if settings.provider_ip_prefixes != ANY_IP:
        comment = "providerIpPrefixes. Keep the Services' range out of these, or a node can have a free ClusterIP."
        draft.set("serving.ipRanges", list(settings.provider_ip_prefixes), comment)
    if not settings.bypass_dns_resolution:
        comment = (
            "bypassDnsResolution is false. Stricter here: each name must resolve to one of the requested IPs, "
            "and only DNS is asked, so hostAliases and /etc/hosts do not count."
        )
        draft.set("serving.resolveDNS", True, comment)
    draft.set("rules", list(_rules(settings)), "Their other checks. Rules need the cel extra, which the image has.")


def _cel_string(text: str) -> str:
    """A raw string keeps a regex as it was written, but cannot hold a quote."""
    return json.dumps(text) if '"' in text else f'r"{text}"'


def _rules(settings: Settings) -> Iterator[dict[str, str]]:
    # As serving.dnsNames, the regex would replace the check that each name is the node's own.
    if settings.provider_regex != ANY_NAME:
        yield {
            "name": "provider-regex",
            "expression": f"request.dnsNames.all(n, n.matches({_cel_string(settings.provider_regex)}))",
            "message": "each DNS name must match this rule's regex",
        }
    most = settings.allowed_dns_names
    yield {
        "name": "allowed-dns-names",
        "expression": f"size(request.dnsNames) <= {most}",
        "message": f"the number of DNS names must be at most {most}",
    }
    if not settings.bypass_hostname_check:
        yield {
            "name": "hostname-check",
            "expression": "request.dnsNames.all(n, n.startsWith(request.nodeName))",
            "message": "each DNS name must start with the node's name",
        }
    if settings.bypass_dns_resolution:
        return
    yield {
        "name": "ips-in-dns",
        "expression": "size(request.dnsNames) == 0 || request.ipAddresses.all(ip, ip in request.resolvedAddresses)",
        "message": "each requested IP must be in the DNS records of the names",
    }
    if settings.provider_ip_prefixes != ANY_IP:
        in_a_prefix = " || ".join(f'inCIDR(ip, "{prefix}")' for prefix in settings.provider_ip_prefixes)
        yield {
            "name": "dns-in-prefixes",
            "expression": f"request.resolvedAddresses.all(ip, {in_a_prefix})",
            "message": "each IP in the DNS records of the names must be in one of this rule's ranges",
        }
