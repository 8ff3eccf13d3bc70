"""DNS lookups for `resolveDNS`, with deadlines. No answer is cached."""

import asyncio
import socket
from collections.abc import Iterable

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver

from csr_approver.core.addresses import canonical
from csr_approver.core.facts import Unknown
from csr_approver.core.policy import split_nameserver
from csr_approver.tasks import in_parallel

DEADLINE = 5.0  # for all the names of one request
_NAMES_AT_ONCE = 16


async def resolve(
    names: Iterable[str], nameservers: Iterable[str], resolv_conf: str = "/etc/resolv.conf"
) -> dict[str, tuple[str, ...] | Unknown]:
    answers: dict[str, tuple[str, ...] | Unknown] = dict.fromkeys(names, Unknown(f"no answer within {DEADLINE:.0f} s"))

    async def one(name: str) -> None:
        v4, v6 = await asyncio.gather(_lookup(resolver, name, "A"), _lookup(resolver, name, "AAAA"))
        if isinstance(v4, Unknown):
            answers[name] = v4
        elif isinstance(v6, Unknown):
            answers[name] = v6
        else:
            answers[name] = tuple(sorted(v4 | v6))

    try:
        async with asyncio.timeout(DEADLINE):
            resolver = await _resolver(list(nameservers), resolv_conf)
            await in_parallel(one, list(answers), _NAMES_AT_ONCE)
    except TimeoutError:
        pass
    except (OSError, dns.exception.DNSException) as error:
        return dict.fromkeys(answers, Unknown(f"there is no name server to ask: {error}"))
    return answers


async def _resolver(nameservers: list[str], resolv_conf: str) -> dns.asyncresolver.Resolver:
    resolver = dns.asyncresolver.Resolver(configure=False)
    try:
        resolver.read_resolv_conf(resolv_conf)  # With our own servers too, for the search list.
    except dns.resolver.NoResolverConfiguration:
        if not nameservers:
            raise
    if nameservers:
        found = []
        for host, port in map(split_nameserver, nameservers):
            addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            found += [dns.nameserver.Do53Nameserver(str(address[4][0]), port) for address in addresses]
        resolver.nameservers = found
    resolver.timeout, resolver.lifetime = 1.5, DEADLINE
    return resolver


async def _lookup(resolver: dns.asyncresolver.Resolver, name: str, kind: str) -> set[str] | Unknown:
    # A pod's search list would let whoever can create a Service answer for any dotted name.
    short = "." not in name
    try:
        answer = await resolver.resolve(name if short else f"{name}.", kind, search=short, raise_on_no_answer=False)
    except dns.resolver.NXDOMAIN:
        return set()
    except dns.resolver.NoNameservers:
        return Unknown(f"every name server failed or refused the {kind} lookup")
    except dns.exception.DNSException as error:
        return Unknown(f"the {kind} lookup failed ({type(error).__name__})")
    return {canonical(record.address) for record in answer.rrset or ()}
