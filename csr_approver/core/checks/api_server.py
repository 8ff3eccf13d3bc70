"""Only a control-plane node may have an address of the API server."""

from collections.abc import Iterator
from functools import lru_cache

from csr_approver.core.addresses import AddressSet
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks.case import Case, failed, node_unknown, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import ApiServerAddresses, ApiServerEndpoints, ApiServerHost, Unknown
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

CHECK = "APIServer"
_address_set = lru_cache(maxsize=256)(AddressSet)


def listed_addresses(case: Case) -> AddressSet | Unknown:
    """The policy's list, or else what the certificate has."""
    addresses = case.policy.serving.api_server_addresses or case.facts.ask(ApiServerAddresses())
    return addresses if isinstance(addresses, Unknown) else _address_set(addresses)


def addresses_in_use(case: Case) -> dict[str, str]:
    """Where clients are known to reach the API server, each with how we know. No list in the policy replaces these."""
    host, endpoints = case.facts.ask(ApiServerHost()), case.facts.ask(ApiServerEndpoints())
    found = dict.fromkeys(endpoints if isinstance(endpoints, tuple) else (), "in its EndpointSlice or cluster-info")
    return found | {host: "the host that we connect to"} if host and isinstance(host, str) else found


def claims(case: Case) -> dict[str, str]:
    """The requested addresses that are known to be the API server's, each with how we know."""
    theirs, in_use, found = listed_addresses(case), addresses_in_use(case), {}
    source = "serving.apiServerAddresses" if case.policy.serving.api_server_addresses else "its certificate"
    for address in case.exclusive:
        if address in in_use:
            found[address] = in_use[address]
        elif not isinstance(theirs, Unknown) and (entries := theirs.covering(address)):
            found[address] = f"in {source}" if entries[0] == address else f"under {shown(entries[0])} in {source}"
    return found


def doubt(case: Case) -> Unknown | None:
    """Why the API server may have addresses that we know nothing of."""
    theirs, endpoints = listed_addresses(case), case.facts.ask(ApiServerEndpoints())
    if isinstance(theirs, Unknown):
        return Unknown(f"its certificate: {theirs.why}")
    for answer in (endpoints, case.facts.ask(ApiServerHost())):
        if isinstance(answer, Unknown):
            return answer
    if endpoints == () and not (case.policy.serving.api_server_addresses or looks_like_api_server(theirs.entries)):
        return Unknown(
            "the certificate that we see lacks kubernetes.default.svc, as a proxy's does, and neither the "
            "EndpointSlice default/kubernetes nor kube-public/cluster-info has an address; "
            "set serving.apiServerAddresses"
        )
    return None


def api_server(case: Case) -> Iterator[Finding]:
    label = case.policy.control_plane_label
    if why := doubt(case):
        yield unknown(CHECK, Reason.API_SERVER_UNKNOWN, "which addresses the API server has", why)
    if claimed := [f"{address} ({how})" for address, how in claims(case).items()]:
        has = f"the API server has {listed(claimed)}"
        if isinstance(case.node, Unknown):
            yield node_unknown(CHECK, case, case.node)
        elif case.is_control_plane:
            yield passed(CHECK, f"{has}, and Node {case.node_name} has the label {label}")
        else:
            lack = f"Node {case.node_name} lacks the label {label}" if label else "controlPlaneLabel trusts no Node"
            way_out = "if workers' own addresses count as the API server's, set serving.apiServerAddresses"
            yield failed(CHECK, Reason.API_SERVER_ADDRESS, f"{has}, and {lack}; {way_out}")
    elif not why and not isinstance(theirs := listed_addresses(case), Unknown):
        known = dict.fromkeys([*theirs.entries, *addresses_in_use(case)])
        yield passed(CHECK, f"no address is the API server's alone ({listed(known)})")
