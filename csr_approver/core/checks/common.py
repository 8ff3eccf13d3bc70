"""The checks of every recognizer: the key, the duration and the operator's rules."""

from collections.abc import Iterator
from typing import Any

from csr_approver.core.addresses import is_dns_name
from csr_approver.core.checks.case import Case, failed, node_unknown, passed, unknown
from csr_approver.core.decision import Finding, Outcome
from csr_approver.core.facts import IpsOf, Unknown
from csr_approver.core.node import Node
from csr_approver.core.policy import Rule
from csr_approver.core.reasons import Reason
from csr_approver.core.rules import EvaluationError, node_input, request_input
from csr_approver.text import printable, shown

STRONG_KEYS = "RSA of 2048 bits or more, P-256, P-384, P-521, Ed25519 or ML-DSA"


def key_strength(case: Case) -> Iterator[Finding]:
    x509 = case.x509
    is_strong_rsa = x509.key_type == "RSA" and x509.key_bits >= 2048
    is_strong_curve = x509.curve in ("P-256", "P-384", "P-521")
    if is_strong_rsa or is_strong_curve or x509.key_type in ("Ed25519", "ML-DSA"):
        yield passed("Key", f"the key is {x509.key}; {STRONG_KEYS} is required")
    else:
        yield case.rejected("Key", Reason.WEAK_KEY, f"the key is {x509.key}, not {STRONG_KEYS}")


def expiration(case: Case) -> Iterator[Finding]:
    asked = case.request.expiration_seconds
    most = case.policy.max_expiration_seconds
    duration = "no duration" if asked is None else f"{asked} s"
    message = f"it asks for {duration}, and maxExpirationSeconds is {most}"
    if asked is not None and asked > most:
        yield case.rejected("Expiration", Reason.EXPIRATION_TOO_LONG, message)
    else:
        yield passed("Expiration", message)


def rules(case: Case) -> Iterator[Finding]:
    applicable = [rule for rule in case.policy.rules if case.recognizer in rule.recognizers]
    if not applicable:
        return
    resolved: list[str] | Unknown = []
    if any(rule.program.reads_dns for rule in applicable):
        resolved = _resolved(case)
    node = case.node
    case.rule_input = _rule_input(case, resolved, node)
    for rule in applicable:
        check = f"Rule {shown(rule.name)}"
        if isinstance(node, Unknown) and rule.program.reads_node:
            yield node_unknown(check, case, node)
        elif isinstance(resolved, Unknown) and rule.program.reads_dns:
            yield unknown(check, Reason.DNS_UNANSWERED, "what the names resolve to", resolved)
        elif rule.program.reads_age:
            # We cannot tell at which age the result changes. So look again after a tenth of the age, from 1 to 60 s.
            seconds = min(max(case.age / 10, 1), 60)
            yield _evaluate(check, rule, case, case.rule_input)._replace(recheck_after=seconds)
        else:
            yield _evaluate(check, rule, case, case.rule_input)


def _rule_input(case: Case, resolved: list[str] | Unknown, node: Node | Unknown | None) -> dict[str, Any]:
    """What is unknown is left empty. A rule that reads it is not evaluated."""
    ips = [] if isinstance(resolved, Unknown) else resolved
    rule_input = {"request": request_input(case.request, case.x509, case.recognizer, case.age, ips)}
    if not isinstance(node, Unknown):
        rule_input["node"] = node_input(node)
    return rule_input


def _resolved(case: Case) -> list[str] | Unknown:
    ips: set[str] = set()
    for name in filter(is_dns_name, case.x509.dns_names):
        answer = case.facts.ask(IpsOf(name))
        if isinstance(answer, Unknown):
            return answer
        ips.update(answer)
    return sorted(ips)


def _evaluate(check: str, rule: Rule, case: Case, rule_input: dict[str, Any]) -> Finding:
    name = shown(rule.name)
    expression = shown(" ".join(rule.expression.split()))
    try:
        if rule.program.allows(rule_input):
            return passed(check, f"{expression} is true")
    except EvaluationError as error:
        return Finding(check, Outcome.UNKNOWN, Reason.RULE_ERROR, f"rule {name} failed: {printable(str(error), 400)}")
    why = shown(rule.message) if rule.message else f"{expression} is false"
    message = f"rule {name}: {why}"
    if rule.program.reads_node or rule.program.reads_age or rule.program.reads_dns:
        finding = failed(check, Reason.RULE_FAILED, message)  # Its input can change, so it never denies.
    else:
        finding = case.rejected(check, Reason.RULE_FAILED, message)
    return finding._replace(rule=rule)
