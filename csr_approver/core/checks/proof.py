"""The serving checks that an operator turns on: proof from somewhere that a node cannot write to."""

from collections.abc import Iterator

from csr_approver.core.addresses import is_dns_name
from csr_approver.core.checks.case import Case, failed, failed_for_certain, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import IpsOf, Unknown
from csr_approver.core.patterns import matches_any
from csr_approver.core.reasons import Reason
from csr_approver.text import listed


def dns_names(case: Case) -> Iterator[Finding]:
    patterns = case.policy.serving.dns_names
    if not patterns:
        return
    allowed = f"serving.dnsNames ({listed(patterns)})"
    if refused := [name for name in case.x509.dns_names if not matches_any(patterns, name, case.node_name)]:
        yield case.rejected("DNSNames", Reason.DNS_NAME_NOT_ALLOWED, f"nothing in {allowed} matches {listed(refused)}")
    else:
        yield passed("DNSNames", f"each name ({listed(case.x509.dns_names)}) matches {allowed}")


def ip_ranges(case: Case) -> Iterator[Finding]:
    serving = case.policy.serving
    if not serving.ip_ranges:
        return
    allowed = f"serving.ipRanges ({listed(serving.ip_ranges)})"
    if refused := [ip for ip in case.x509.ips if ip not in serving.ranges]:
        yield case.rejected("IPRanges", Reason.IP_NOT_ALLOWED, f"nothing in {allowed} holds {listed(refused)}")
    else:
        yield passed("IPRanges", f"each IP ({listed(case.x509.ips)}) is in {allowed}")


def inventory(case: Case) -> Iterator[Finding]:
    check, name = "Inventory", case.node_name
    serving = case.policy.serving
    if not serving.inventory:
        return
    if name in serving.inventory:
        entry = f"the entry for {name} in serving.inventory ({listed(serving.inventory[name])})"
        if unlisted := [address for address in case.x509.addresses if address not in serving.inventory[name]]:
            yield case.rejected(check, Reason.NOT_IN_INVENTORY, f"{entry} lacks {listed(unlisted)}")
        else:
            yield passed(check, f"each address is in {entry}")
        return
    owners = serving.inventory_owners
    if taken := [f"{address} to {listed(owners[address])}" for address in case.x509.addresses if address in owners]:
        yield failed_for_certain(check, Reason.INVENTORY_CONFLICT, f"serving.inventory gives {listed(taken)}")
    else:
        yield passed(check, f"serving.inventory lists neither {name} nor any of these addresses")


def resolve_dns(case: Case) -> Iterator[Finding]:
    check, ips = "ResolveDNS", case.x509.ips
    if not case.policy.serving.resolve_dns:
        return
    resolved: set[str] = set()
    problems = []
    for name in case.x509.dns_names:
        answer = case.facts.ask(IpsOf(name)) if is_dns_name(name) else ()
        if isinstance(answer, Unknown):
            yield unknown(check, Reason.DNS_UNANSWERED, f"what {name} resolves to", answer)
            return
        resolved.update(answer)
        if set(answer).isdisjoint(ips):
            found = listed(answer) if answer else "nothing"
            problems.append(f"{name} resolves to {found}, not to a requested IP ({listed(ips)})")
    problems += _unproven_ips(case, resolved)
    if problems:
        yield failed(check, Reason.DNS_MISMATCH, listed(problems, 3))
    else:
        yield passed(check, f"the answers ({listed(sorted(resolved))}) agree with the requested IPs ({listed(ips)})")


def _unproven_ips(case: Case, resolved: set[str]) -> Iterator[str]:
    """Many dual-stack networks have records for only one family. `ipRanges` then vouches for the other."""
    families_in_dns = set(map(_family, resolved))
    for ip in case.x509.ips:
        if _family(ip) in families_in_dns:
            if ip not in resolved:
                yield f"{ip} is not among the answers ({listed(sorted(resolved))})"
        elif ip not in case.policy.serving.ranges:
            yield f"{ip} is of a family with no records, and serving.ipRanges does not list it"


def _family(ip: str) -> str:
    return "IPv6" if ":" in ip else "IPv4"
