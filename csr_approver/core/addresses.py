"""Names and IPs as values: two spellings of one address become the same string."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

IP = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_MAYBE_IP = re.compile(r"[0-9.]+|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*")
# Go's TLS client accepts underscores in host names, and some clouds write them.
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_DNS_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_DOTTED_NUMBERS = re.compile(r"[0-9]+(?:\.[0-9]+)+")
# Beside RFC 6761's names, those that /etc/hosts gives to loopback on Red Hat and Debian.
_LOOPBACK_NAME = re.compile(r"(?:.*\.)?localhost|localhost[46]?(?:\.localdomain[46]?)?|ip6-localhost|ip6-loopback")
_NODE_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"{_NODE_LABEL}(?:\.{_NODE_LABEL})*")


def unmapped(ip: IP) -> IP:
    """The signer issues ::ffff:192.0.2.1 as 192.0.2.1."""
    return ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip


def parse_ip(text: str) -> IP | None:
    if _MAYBE_IP.fullmatch(text):
        with suppress(ValueError):
            return unmapped(ip_address(text))
    return None


def parse_network(text: str) -> Network:
    """A CIDR, in which host bits may be set, or a bare IP. Raises ValueError."""
    network = ip_network(text, strict=False)
    first = unmapped(network.network_address)
    return network if first.version == network.version else IPv4Network((first, network.prefixlen - 96))


def subnet(ip: str) -> Network:
    """The network that a node with this IP is most likely on."""
    return ip_network((ip, 64 if ":" in ip else 24), strict=False)


def canonical_name(text: str) -> str:
    # Unicode's lower-casing would turn the Kelvin sign into a plain k.
    return (text.lower() if text.isascii() else text).removesuffix(".")


def canonical(text: str) -> str:
    """The one spelling of a name or an IP. Text that is neither is kept, and equals no honest address."""
    ip = parse_ip(text)
    return canonical_name(text) if ip is None else str(ip)


def is_dns_name(name: str) -> bool:
    """Whether a canonical name is one host's name: no wildcard, no IP, no stray character."""
    return len(name) <= 253 and _DNS_NAME.fullmatch(name) is not None and not _DOTTED_NUMBERS.fullmatch(name)


def is_node_name(name: str) -> bool:
    return len(name) <= 253 and _NODE_NAME.fullmatch(name) is not None


def short_name(node_name: str) -> str:
    """The first label. A node that is named by its IP has no shorter name."""
    return node_name if parse_ip(node_name) else node_name.partition(".")[0]


def is_loopback_name(name: str) -> bool:
    return _LOOPBACK_NAME.fullmatch(name) is not None


class AddressSet:
    """Names, *.domains, IPs and CIDRs. As in a certificate, a wildcard stands for one label."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = tuple(entries)
        self._exact = {canonical(entry): entry for entry in self.entries}
        self._networks: dict[Network, str] = {}
        for entry in self.entries:
            if "/" in entry:
                with suppress(ValueError):  # A certificate's names can be any text.
                    self._networks[parse_network(entry)] = entry
        self._sizes = sorted({(network.version, network.prefixlen) for network in self._networks})

    def covering(self, address: str) -> list[str]:
        """The entries that hold a canonical address."""
        found = [self._exact[address]] if address in self._exact else []
        if (ip := parse_ip(address)) is not None:
            # A cloud that scatters public IPs needs a range for each Node, so look them up and do not try each.
            around = (
                ip_network((ip.packed, size), strict=False) for version, size in self._sizes if version == ip.version
            )
            return found + [self._networks[network] for network in around if network in self._networks]
        if (wildcard := f"*.{address.partition('.')[2]}") in self._exact:
            found.append(self._exact[wildcard])
        return found

    def __contains__(self, address: str) -> bool:
        return bool(self.covering(address))
