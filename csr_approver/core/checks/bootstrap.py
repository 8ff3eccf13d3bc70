"""A bootstrap token can ask for any node's name. These checks say which names it gets."""

from collections.abc import Iterator

from csr_approver.core.checks.case import Case, failed, failed_for_certain, node_unknown, passed, unknown
from csr_approver.core.decision import Finding
from csr_approver.core.facts import RivalJoins, Unknown
from csr_approver.core.joins import MAX_JOIN_AGE_SECONDS, REGISTER_WITHIN_SECONDS
from csr_approver.core.node_token import token_names
from csr_approver.core.patterns import matches_any
from csr_approver.core.reasons import Reason
from csr_approver.text import listed, shown

_REBUILD = "to rebuild that machine, join it with a node token"


def has_node_token(case: Case) -> bool:
    """Whether the requester is a node token for the very name that it asks for."""
    return case.node_name in token_names(case.request.requester)


def node_token(case: Case) -> Iterator[Finding]:
    check, name = "NodeToken", case.node_name
    if case.is_renewal:
        return
    names = token_names(case.request.requester)
    if name in names:
        yield passed(check, f"the requester is a node token for {name}")
    elif names:
        message = f"the requester is a node token for {listed(names, 3)}, and not for {name}"
        yield failed_for_certain(check, Reason.WRONG_NODE_TOKEN, message)
    elif case.policy.bootstrap.require_node_token:
        message = f"bootstrap.requireNodeToken is on, and the requester is not a node token for {name}"
        yield failed_for_certain(check, Reason.WRONG_NODE_TOKEN, message)


def node_names(case: Case) -> Iterator[Finding]:
    check, name = "NodeNames", case.node_name
    patterns = case.policy.bootstrap.node_names
    if not patterns or case.is_renewal or has_node_token(case):
        return
    allowed = f"bootstrap.nodeNames ({listed(patterns)})"
    if matches_any(patterns, name, name):
        yield passed(check, f"{name} matches {allowed}")
    else:
        yield case.rejected(check, Reason.NODE_NAME_NOT_ALLOWED, f"{name} matches none of {allowed}")


def protect_nodes(case: Case) -> Iterator[Finding]:
    check, name, policy = "ProtectNodes", case.node_name, case.policy
    if policy.bootstrap.protect_nodes == "none" or case.is_renewal:
        return
    node = case.node
    if isinstance(node, Unknown):
        yield node_unknown(check, case, node)
    elif node is None:
        yield passed(check, f"no Node is named {name}")
    elif has_node_token(case) and not node.live:
        yield passed(check, f"Node {name} no longer reports, so its node token may take it over")
    elif policy.bootstrap.protect_nodes == "all" and not has_node_token(case):
        yield failed(check, Reason.NODE_EXISTS, f"Node {name} exists, and protectNodes is all; {_REBUILD}")
    elif node.live:
        message = f"Node {name} is live, and the requester is not that node; no join gets the name while it reports"
        yield failed(check, Reason.NODE_IS_LIVE, message)
    elif node.has_label(policy.control_plane_label):
        message = f"Node {name} has the label {policy.control_plane_label}, so it keeps its name; {_REBUILD}"
        yield failed(check, Reason.NODE_IS_CONTROL_PLANE, message)
    elif case.now < node.released_at(policy):
        message = (
            f"Node {name} no longer reports, but may only be rebooting, so it keeps its name for "
            f"releaseAfterSeconds ({policy.release_after_seconds}) from all but a node token"
        )
        yield case.failed_until(node.released_at(policy), check, Reason.NODE_IS_LIVE, message)
    else:
        yield passed(check, f"Node {name} has not reported for releaseAfterSeconds ({policy.release_after_seconds})")


def request_age(case: Case) -> Iterator[Finding]:
    """A CSR outlives its token, and could otherwise wait for a day until the name is free."""
    check, limit = "RequestAge", f"{MAX_JOIN_AGE_SECONDS // 60} minutes"
    if case.is_renewal:
        return
    if case.age < MAX_JOIN_AGE_SECONDS:
        yield passed(check, f"the request is under {limit} old")
    else:
        message = f"the request is {case.age // 60:.0f} minutes old, and a join must be under {limit} old"
        yield failed_for_certain(check, Reason.REQUEST_TOO_OLD, message)


def other_joins(case: Case) -> Iterator[Finding]:
    """Any token can see a join in the list of CSRs, and ask for the same name before that Node has registered."""
    check, name, reason = "OtherJoins", case.node_name, Reason.JOIN_IN_PROGRESS
    if case.is_renewal:
        return
    rivals = case.facts.ask(RivalJoins(name))
    if isinstance(rivals, Unknown):
        yield unknown(check, reason, f"whether another join has the name {name}", rivals)
        return
    newer = next((rival for rival in rivals if rival.approved is None), None)
    approvals = [(rival.approved, rival) for rival in rivals if rival.approved is not None]
    approved_at, last = max(approvals, default=(0, None))
    if newer:
        message = f"the requester has asked for {name} again in {shown(newer.csr)}, and only its newest request counts"
        yield failed(check, reason, message)
    elif last and case.now < approved_at + REGISTER_WITHIN_SECONDS:
        message = (
            f"{shown(last.csr)} from {shown(last.requester)} was just approved for {name}, and no other key gets "
            f"that name for {REGISTER_WITHIN_SECONDS // 60} minutes"
        )
        yield case.failed_until(approved_at + REGISTER_WITHIN_SECONDS, check, reason, message)
    else:
        yield passed(check, f"no other join for {name} is in progress")
