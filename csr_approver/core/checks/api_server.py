"""Only a control-plane node may have an address of the API server."""

from collections.abc import Iterator
from functools import lru_cache

from csr_approver.core.addresses import AddressSet
from csr_approver.core.api_server import looks_like_api_server
from csr_approver.core.checks.case import Case, failed, passed, role_unknown, unknown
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
    found = {}
    host = case.facts.ask(ApiServerHost())
    endpoints = case.facts.ask(ApiServerEndpoints())
    if isinstance(endpoints, tuple):
        found = dict.fromkeys(endpoints, "in its EndpointSlice or cluster-info")
    if host and not isinstance(host, Unknown):
        found[host] = "the host that we connect to"
    return found


def claims(case: Case) -> dict[str, str]:
    """The requested addresses that are known to be the API server's, each with how we know."""
    theirs = listed_addresses(case)
    in_use = addresses_in_use(case)
    source = "serving.apiServerAddresses" if case.policy.serving.api_server_addresses else "its certificate"
    found = {}
    for address in case.exclusive:
        entries = [] if isinstance(theirs, Unknown) else theirs.covering(address)
        if address in in_use:
            found[address] = in_use[address]
        elif address in entries:
            found[address] = f"in {source}"
        elif entries:
            found[address] = f"under {shown(entries[0])} in {source}"
    return found


def doubt(case: Case) -> Unknown | None:
    """Why the API server may have addresses that we know nothing of."""
    theirs = listed_addresses(case)
    endpoints = case.facts.ask(ApiServerEndpoints())
    if isinstance(theirs, Unknown):
        return Unknown(f"its certificate: {theirs.why}")
    for answer in (endpoints, case.facts.ask(ApiServerHost())):
        if isinstance(answer, Unknown):
            return answer
    is_its_own_list = bool(case.policy.serving.api_server_addresses) or looks_like_api_server(theirs.entries)
    if endpoints == () and not is_its_own_list:
        return Unknown(
            "the certificate that we see lacks kubernetes.default.svc, as a proxy's does, and neither the "
            "EndpointSlice default/kubernetes nor kube-public/cluster-info has an address; "
            "set serving.apiServerAddresses"
        )
    return None


def api_server(case: Case) -> Iterator[Finding]:
    why = doubt(case)
    if why:
        yield unknown(CHECK, Reason.API_SERVER_UNKNOWN, "which addresses the API server has", why)
    if claimed := claims(case):
        yield _judge_claim(case, listed([f"{address} ({how})" for address, how in claimed.items()]))
    elif not why and not isinstance(theirs := listed_addresses(case), Unknown):
        known = dict.fromkeys([*theirs.entries, *addresses_in_use(case)])
        yield passed(CHECK, f"no address is the API server's alone ({listed(known)})")


def _judge_claim(case: Case, addresses: str) -> Finding:
    has, label = f"the API server has {addresses}", case.policy.control_plane_label
    if finding := role_unknown(CHECK, case):
        return finding
    if case.is_control_plane:
        return passed(CHECK, f"{has}, and Node {case.node_name} has the label {label}")
    if case.label_can_be_forged is True:
        message = (
            f"{has}, and on k0s any worker can give itself the label {label}; set controlPlaneLabel to one under "
            "node-restriction.kubernetes.io/, and give that to the control-plane Nodes"
        )
        return failed(CHECK, Reason.API_SERVER_ADDRESS, message)
    lack = f"Node {case.node_name} lacks the label {label}" if label else "controlPlaneLabel trusts no Node"
    way_out = "if workers' own addresses count as the API server's, set serving.apiServerAddresses"
    return failed(CHECK, Reason.API_SERVER_ADDRESS, f"{has}, and {lack}; {way_out}")
