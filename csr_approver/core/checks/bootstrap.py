"""A bootstrap token can ask for any node's name. These checks say which names it gets."""

from collections.abc import Iterator

from csr_approver.core.checks.case import Case, failed, node_unknown, passed
from csr_approver.core.decision import Finding
from csr_approver.core.facts import Unknown
from csr_approver.core.patterns import matches_any
from csr_approver.core.reasons import Reason
from csr_approver.text import listed

# A waiting kubelet asks again every 15 minutes, so an honest one always has a request younger than this.
RELEASE_WITHIN_SECONDS = 20 * 60
_BY_HAND = "approve the CSR by hand if that machine is rejoining, and deny it if not"


def is_renewal(case: Case) -> bool:
    """A renewal comes this way too, when its own review is refused or its recognizer is off."""
    return case.request.requester.username == case.x509.common_name


def node_names(case: Case) -> Iterator[Finding]:
    patterns, name = case.policy.bootstrap.node_names, case.node_name
    if not patterns or is_renewal(case):
        return
    allowed = f"bootstrap.nodeNames ({listed(patterns)})"
    if matches_any(patterns, name, name):
        yield passed("NodeNames", f"{name} matches {allowed}")
    else:
        yield case.rejected("NodeNames", Reason.NODE_NAME_NOT_ALLOWED, f"{name} matches none of {allowed}")


def protect_nodes(case: Case) -> Iterator[Finding]:
    check, mode, name = "ProtectNodes", case.policy.bootstrap.protect_nodes, case.node_name
    if mode == "none" or is_renewal(case):
        return
    node, label = case.node, case.policy.control_plane_label
    if isinstance(node, Unknown):
        yield node_unknown(check, case, node)
    elif node is None:
        yield passed(check, f"no Node is named {name}")
    elif mode == "all":
        yield failed(check, Reason.NODE_EXISTS, f"Node {name} exists, and protectNodes is all; {_BY_HAND}")
    elif node.live:
        message = f"Node {name} is live, and the requester is not that node; {_BY_HAND}"
        yield failed(check, Reason.NODE_IS_LIVE, message)
    elif node.has_label(label):
        message = f"Node {name} has the label {label}, so its name is not given out; {_BY_HAND}"
        yield failed(check, Reason.NODE_IS_CONTROL_PLANE, message)
    elif case.age >= RELEASE_WITHIN_SECONDS:
        message = (
            f"Node {name} no longer reports, but this request is {case.age // 60:.0f} minutes old; "
            f"only one under {RELEASE_WITHIN_SECONDS // 60} minutes may take over its name"
        )
        yield failed(check, Reason.REQUEST_TOO_OLD, message)
    else:
        yield passed(check, f"Node {name} no longer reports, and the request is recent")
