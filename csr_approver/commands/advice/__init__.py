"""What an operator should do about a decision. Following it must fix the problem, and must not open another."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from csr_approver.commands.advice import access, addresses, api_server, machines
from csr_approver.commands.advice.fix import Advice, Fix, combine
from csr_approver.core.checks.case import Case
from csr_approver.core.checks.common import STRONG_KEYS
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import Facts
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request

__all__ = ["Advice", "Fix", "advise", "case_of", "combine"]


def _expiration_too_long(case: Case) -> Iterator[Fix]:
    yield Fix(
        "Ask again for a shorter time, or raise the limit in the policy. Any node can then ask for as long:",
        {"maxExpirationSeconds": case.request.expiration_seconds},
    )


# These requests reach no check, and may have no x509 request to make a Case of.
_BEFORE_THE_CHECKS = {
    Reason.NOT_FROM_A_NODE: access.not_from_a_node,
    Reason.UNREADABLE: access.not_a_kubelets,
    Reason.UNRECOGNIZED: access.not_a_kubelets,
}

# Each other reason has fixed text, or a function that fits the advice to the request.
_ADVICE: dict[Reason, str | Callable[[Case], Iterable[Fix]]] = {
    Reason.AUTO_APPROVED: "Nothing. If it stays pending, run `csr-approver status` to check the set-up.",
    Reason.PASSED: "Nothing.",
    Reason.NOT_YET_JUDGED: "Wait. If it lasts, check that a replica leads and can reach the API server.",
    Reason.OTHER_SIGNER: "Only the two kubelet signers are judged here. Ask whoever approves for this one.",
    Reason.ALREADY_DECIDED: "Run `csr-approver explain` on it, which judges it as if it were pending.",
    Reason.RECOGNIZER_DISABLED: "Leave it to another approver, or add its recognizer to `recognizers` in the policy.",
    Reason.NODE_BLOCKED: (
        "Nothing, while the node is to stay locked out: docs/guides/compromised-node.md has the remaining steps. Give "
        "the rebuilt machine a new name, since a certificate that was issued for this one stays valid until it expires."
    ),
    Reason.NOT_AUTHORIZED: access.not_authorized,
    Reason.REVIEW_UNANSWERED: "Check that the API server answers, and that we may create subjectaccessreviews.",
    Reason.WEAK_KEY: f"File the request again with {STRONG_KEYS}.",
    Reason.EXPIRATION_TOO_LONG: _expiration_too_long,
    Reason.NODES_UNKNOWN: "Check that the API server answers, and that we may get, list and watch nodes.",
    Reason.NODE_NAME_NOT_ALLOWED: access.name_not_allowed,
    Reason.NODE_IS_LIVE: access.name_is_protected,
    Reason.NODE_EXISTS: access.name_is_protected,
    Reason.NODE_IS_CONTROL_PLANE: access.name_is_protected,
    Reason.REQUEST_TOO_OLD: access.name_is_protected,
    Reason.MALFORMED_NAME: addresses.malformed_name,
    Reason.RESERVED_ADDRESS: addresses.reserved_address,
    Reason.NODE_NOT_FOUND: "It is judged again when the Node registers. If it never does, read the kubelet's log.",
    Reason.ADDRESS_NOT_ON_NODE: addresses.address_not_on_node,
    Reason.FOREIGN_NAME: addresses.foreign_name,
    Reason.SERVICE_ADDRESS: addresses.service_address,
    Reason.SERVICES_UNKNOWN: "Check that the API server answers, and that we may list services and servicecidrs.",
    Reason.API_SERVER_ADDRESS: api_server.api_server_address,
    Reason.API_SERVER_UNKNOWN: (
        "Ask the cluster, since files cannot tell. Check that we may get the EndpointSlice default/kubernetes and the "
        "ConfigMap kube-public/cluster-info. If neither these nor its certificate tell, as behind a proxy, list the "
        "API server's names and IPs in serving.apiServerAddresses."
    ),
    Reason.ADDRESS_CONFLICT: addresses.address_conflict,
    Reason.MACHINES_UNKNOWN: machines.MACHINES_UNKNOWN,
    Reason.NO_MACHINE: machines.no_machine,
    Reason.SEVERAL_MACHINES: machines.several_machines,
    Reason.MACHINE_TAKEN: machines.machine_taken,
    Reason.MACHINE_DELETING: machines.machine_deleting,
    Reason.REQUEST_BEFORE_MACHINE: machines.request_before_machine,
    Reason.ADDRESS_NOT_ON_MACHINE: machines.address_not_on_machine,
    Reason.DNS_NAME_NOT_ALLOWED: addresses.dns_name_not_allowed,
    Reason.IP_NOT_ALLOWED: addresses.ip_not_allowed,
    Reason.NOT_IN_INVENTORY: addresses.not_in_inventory,
    Reason.INVENTORY_CONFLICT: addresses.inventory_conflict,
    Reason.DNS_MISMATCH: "If the addresses are the node's own, correct the DNS records. They are looked up again.",
    Reason.DNS_UNANSWERED: "Check the name servers, or name others in serving.nameservers. They are asked again.",
    Reason.RULE_FAILED: "Correct the node or the rule. `csr-approver explain` shows the input that the rule saw.",
    Reason.RULE_ERROR: "Correct the rule. Test for a label with `'key' in node.labels` before reading it.",
}


def advise(evaluation: Evaluation, current: Request | None = None) -> Advice:
    """`current` is the CSR as it stands, where the evaluation is of that CSR as if it were pending."""
    if current is None or not current.states:
        return Advice(tuple(_fixes(evaluation)))
    if current.awaits_signer:
        text = "It is approved, and waits for the signer. If that lasts, check kube-controller-manager's csrsigning."
    elif current.states == ["Approved"]:
        text = "Nothing. It is approved, which is final. The facts may have changed since."
    elif "Denied" not in current.states:
        text = "The signer refused it, as its Failed condition says. Correct that, and the kubelet asks again."
    elif evaluation.decision.verdict is Verdict.APPROVE:
        text = (
            "It was denied, which is final, but this policy would approve it now. Its condition says who denied it and "
            "why. If the node should have a certificate and its kubelet does not ask again, restart the kubelet."
        )
    else:
        text = "It was denied, which is final. The kubelet asks again, and what follows applies to that next request."
        next_request = replace(evaluation.request, name="")
        return Advice((Fix(text), *_fixes(replace(evaluation, request=next_request))))
    return Advice((Fix(text),))


def _fixes(evaluation: Evaluation) -> Iterator[Fix]:
    request, decision = evaluation.request, evaluation.decision
    if decision.reason in _BEFORE_THE_CHECKS:
        yield from _BEFORE_THE_CHECKS[decision.reason](request, evaluation.policy)
    elif isinstance(entry := _ADVICE[decision.reason], str):
        yield Fix(entry)
    elif case := case_of(evaluation):
        yield from entry(case)


def case_of(evaluation: Evaluation) -> Case | None:
    """To put a check's questions to the facts that an evaluation rested on. None if the request is unreadable."""
    request = evaluation.request
    if not isinstance(request.x509, Pkcs10):
        return None
    facts = Facts(lambda question: evaluation.facts.get(question, question.if_not_recorded))
    return Case(request, request.x509, request.node_name, evaluation.decision.recognizer, evaluation.policy, facts, 0)
