"""One entry for each reason code. A new code also needs a section in docs/troubleshooting.md; tests check both."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from csr_approver.commands.advice import access, addresses, api_server, hindsight, joins, machines, names
from csr_approver.commands.advice.fix import Fix
from csr_approver.commands.advice.hindsight import Hindsight
from csr_approver.core.checks.case import Case
from csr_approver.core.checks.common import STRONG_KEYS
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request


class Unchecked(NamedTuple):
    """Advice for a request that reached no check, and so may have no x509 request to make a Case of."""

    fixes: Callable[[Request, Policy], Iterable[Fix]]


class Entry(NamedTuple):
    # Fixed text, or a function that fits the advice to the request.
    advice: str | Callable[[Case], Iterable[Fix]] | Unchecked
    # Whether a failure that `status` finds now must also have been one when another approver granted the request.
    # False if it rests on what may have changed since, and for a reason that is no failure.
    certain_in_hindsight: bool | Callable[[Hindsight], bool]
    # For an unknown fact that -f could supply. The usual advice is about a connection.
    advice_for_files: str = ""


REASONS: dict[Reason, Entry] = {
    # Nothing is against the request, or it is not ours to judge.
    Reason.AUTO_APPROVED: Entry(
        "Nothing. If it stays pending, run `csr-approver status` to check the set-up.", certain_in_hindsight=False
    ),
    Reason.PASSED: Entry("Nothing.", certain_in_hindsight=False),
    Reason.NOT_YET_JUDGED: Entry(
        "Wait. If it lasts, check that a replica leads and can reach the API server.", certain_in_hindsight=False
    ),
    Reason.OTHER_SIGNER: Entry(
        "Only the two kubelet signers are judged here. Ask whoever approves for this one.", certain_in_hindsight=False
    ),
    Reason.ALREADY_DECIDED: Entry(
        "Run `csr-approver explain` on it, which judges it as if it were pending.", certain_in_hindsight=False
    ),
    Reason.RECOGNIZER_DISABLED: Entry(
        "Leave it to another approver, or add its recognizer to `recognizers` in the policy.",
        certain_in_hindsight=False,
    ),
    Reason.NOT_FROM_A_NODE: Entry(Unchecked(access.not_from_a_node), certain_in_hindsight=False),
    # Any request
    Reason.UNREADABLE: Entry(Unchecked(access.not_a_kubelets), certain_in_hindsight=True),
    Reason.UNRECOGNIZED: Entry(Unchecked(access.not_a_kubelets), certain_in_hindsight=True),
    Reason.NODE_BLOCKED: Entry(access.NODE_BLOCKED, certain_in_hindsight=True),
    Reason.NOT_AUTHORIZED: Entry(access.not_authorized, certain_in_hindsight=True),
    Reason.REVIEW_UNANSWERED: Entry(
        "Check that the API server answers, and that we may create subjectaccessreviews.", certain_in_hindsight=False
    ),
    Reason.WEAK_KEY: Entry(f"File the request again with {STRONG_KEYS}.", certain_in_hindsight=True),
    Reason.EXPIRATION_TOO_LONG: Entry(access.expiration_too_long, certain_in_hindsight=True),
    Reason.NODES_UNKNOWN: Entry(
        "Check that the API server answers, and that we may get, list and watch nodes.",
        certain_in_hindsight=False,
        advice_for_files="Pass the Nodes too, with another -f: `kubectl get nodes -o yaml` prints them.",
    ),
    Reason.RULE_FAILED: Entry(
        "Correct the node or the rule. `csr-approver explain` shows the input that the rule saw.",
        certain_in_hindsight=hindsight.rule_had_the_same_input,
    ),
    Reason.RULE_ERROR: Entry(
        "Correct the rule. Test for a label with `'key' in node.labels` before reading it.", certain_in_hindsight=False
    ),
    # Joins. `look_back` has already put the Node, and the other joins, back as they were at the approval.
    Reason.WRONG_NODE_TOKEN: Entry(joins.wrong_node_token, certain_in_hindsight=True),
    Reason.NODE_NAME_NOT_ALLOWED: Entry(joins.name_not_allowed, certain_in_hindsight=True),
    Reason.NODE_IS_LIVE: Entry(joins.name_is_taken, certain_in_hindsight=True),
    Reason.NODE_EXISTS: Entry(joins.name_is_taken, certain_in_hindsight=True),
    Reason.NODE_IS_CONTROL_PLANE: Entry(joins.name_is_taken, certain_in_hindsight=True),
    Reason.REQUEST_TOO_OLD: Entry(joins.request_too_old, certain_in_hindsight=True),
    Reason.JOIN_IN_PROGRESS: Entry(joins.join_in_progress, certain_in_hindsight=True),
    # Serving requests
    Reason.MALFORMED_NAME: Entry(addresses.malformed_name, certain_in_hindsight=True),
    Reason.RESERVED_ADDRESS: Entry(addresses.reserved_address, certain_in_hindsight=True),
    Reason.NODE_NOT_FOUND: Entry(
        "It is judged again when the Node registers. If it never does, read the kubelet's log.",
        certain_in_hindsight=False,
    ),
    Reason.ADDRESS_NOT_ON_NODE: Entry(addresses.address_not_on_node, certain_in_hindsight=False),
    Reason.FOREIGN_NAME: Entry(names.foreign_name, certain_in_hindsight=hindsight.name_was_foreign),
    Reason.SERVICE_ADDRESS: Entry(addresses.service_address, certain_in_hindsight=hindsight.service_existed),
    Reason.SERVICES_UNKNOWN: Entry(
        "Check that the API server answers, and that we may list services, servicecidrs and endpointslices.",
        certain_in_hindsight=False,
    ),
    Reason.API_SERVER_ADDRESS: Entry(api_server.api_server_address, certain_in_hindsight=hindsight.node_existed),
    Reason.API_SERVER_UNKNOWN: Entry(api_server.API_SERVER_UNKNOWN, certain_in_hindsight=False),
    Reason.ADDRESS_CONFLICT: Entry(
        addresses.address_conflict, certain_in_hindsight=hindsight.other_node_had_the_address
    ),
    Reason.DNS_NAME_NOT_ALLOWED: Entry(names.dns_name_not_allowed, certain_in_hindsight=True),
    Reason.IP_NOT_ALLOWED: Entry(addresses.ip_not_allowed, certain_in_hindsight=True),
    Reason.NOT_IN_INVENTORY: Entry(addresses.not_in_inventory, certain_in_hindsight=True),
    Reason.INVENTORY_CONFLICT: Entry(addresses.inventory_conflict, certain_in_hindsight=True),
    Reason.DNS_MISMATCH: Entry(
        "If the addresses are the node's own, correct the DNS records. They are looked up again.",
        certain_in_hindsight=False,
    ),
    Reason.DNS_UNANSWERED: Entry(
        "Check the name servers, or name others in serving.nameservers. They are asked again.",
        certain_in_hindsight=False,
    ),
    # Machines
    Reason.MACHINES_UNKNOWN: Entry(
        machines.MACHINES_UNKNOWN,
        certain_in_hindsight=False,
        advice_for_files="Pass the Machines too, with another -f, and name their cluster in the policy.",
    ),
    Reason.NO_MACHINE: Entry(machines.no_machine, certain_in_hindsight=hindsight.node_is_still_there),
    Reason.SEVERAL_MACHINES: Entry(machines.several_machines, certain_in_hindsight=hindsight.several_machines_existed),
    Reason.MACHINE_TAKEN: Entry(machines.machine_taken, certain_in_hindsight=True),
    Reason.MACHINE_DELETING: Entry(machines.machine_deleting, certain_in_hindsight=True),
    Reason.REQUEST_BEFORE_MACHINE: Entry(
        machines.request_before_machine, certain_in_hindsight=hindsight.machine_existed
    ),
    Reason.ADDRESS_NOT_ON_MACHINE: Entry(machines.address_not_on_machine, certain_in_hindsight=False),
}
