"""Explanations as text."""

import json
from collections import Counter

from csr_approver.cli import output
from csr_approver.commands.explain.explanation import Explanation
from csr_approver.commands.results import node_of
from csr_approver.core.decision import Finding, Match, Outcome, Verdict
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.text import listed, shown, timestamp


def print_explanations(explained: list[Explanation]) -> None:
    for index, one in enumerate(explained):
        if index:
            output.line("-" * 72)
        _print_request(one)
        _print_checks(one)
        _print_verdict(one)


def print_summary(explained: list[Explanation], is_wide: bool) -> None:
    """For CSRs from files. Those all wait for the review, so the verdict is the one that would follow it."""
    rows = []
    for one in explained:
        request, result = one.request, one.if_allowed or one.decision
        names = shown(request.name), shown(node_of(request) or "-"), result.recognizer or "-"
        wide = shown(request.requester.username), listed(request.addresses)
        rows.append((*names, result.verdict, result.reason, *wide, result.message))
    header = "NAME", "NODE", "RECOGNIZER", "IF ALLOWED", "REASON", "REQUESTER", "SANS", "DETAIL"
    output.columns(header, rows, {"REQUESTER": is_wide, "SANS": is_wide})
    output.line()
    verdicts = Counter((one.if_allowed or one.decision).verdict for one in explained).most_common()
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts)
    output.line(f"{len(explained)} CSRs: {counts}, if each requester is allowed to ask. Files cannot tell that.")
    for label, text in _grounds(max(explained, key=lambda one: one.is_unfiled)):
        output.line(f"{label}: {text}")
    output.line("Add a CSR's name to the command to see its checks, and what to do.")


def _print_request(one: Explanation) -> None:
    request, x509 = one.request, one.request.x509
    rows = [
        ("CSR", request.name),
        ("State", _state(one)),
        *(("Condition", f"{c['type']}: {c['reason']}: {c['message']}") for c in one.conditions),
        ("Created", timestamp(request.created)),
        ("Signer", request.signer),
        ("Requester", f"{request.requester.username} ({', '.join(request.requester.groups)})"),
        ("Usages", ", ".join(request.usages)),
    ]
    if isinstance(x509, Pkcs10):
        rows += [
            ("Subject", f"O={x509.organization}, CN={x509.common_name}"),
            ("SANs", ", ".join(x509.addresses) or "none"),
            ("Key", x509.key),
        ]
    output.table([*rows, *_grounds(one)], gap=2)


def _state(one: Explanation) -> str:
    if one.request.approval:
        return f"{one.state}, and judged here as of its approval"
    if one.request.states:
        return f"{one.state}, and judged here as if it were pending"
    return one.state


def _grounds(one: Explanation) -> list[tuple[str, str]]:
    rows = [("Policy", str(one.snapshot.policy_used))]
    if one.nodes_in_files == 0:
        rows.append(("Nodes", "none"))
    elif one.nodes_in_files is not None:
        rows.append(("Nodes", f"{one.nodes_in_files} in the files, taken to be all that there are"))
    if one.is_unfiled:
        supposed = (
            "where a manifest or PEM does not say who asks, or when, it is taken as filed just now: by the node itself "
            "if it has SANs, and with a bootstrap token if not"
        )
        rows.append(("Supposed", supposed))
    return rows


def _print_checks(one: Explanation) -> None:
    decision = one.decision
    inputs = (decision.rule_input or {}).items()
    sections: dict[str, list[tuple[str, ...]]] = {
        "Recognizers": [(match.recognizer, _match(match)) for match in decision.matches],
        "Checks": [(finding.outcome, finding.check, _finding(finding)) for finding in decision.findings],
        "What the rules saw": [(f"{root}.{k}", json.dumps(v)) for root, part in inputs for k, v in part.items()],
    }
    for title, rows in sections.items():
        if rows:
            output.heading(title)
            output.table(rows, indent=2, gap=2)


def _print_verdict(one: Explanation) -> None:
    verdict = one.verdict
    rows = [("Verdict", str(verdict["verdict"])), ("Reason", f"{verdict['reason']}: {verdict['message']}")]
    if supposed := one.if_allowed:
        proviso = ""
        if supposed.verdict is Verdict.APPROVE and one.unknown_checks:
            proviso = f", unless {' or '.join(one.unknown_checks)} fails"
        rows.append(("If allowed", f"{supposed.verdict}{proviso} ({supposed.reason}: {supposed.message})"))
    first, *more = str(one.advice).splitlines()
    output.line()
    output.table([*rows, ("What to do", first), *(("", line) for line in more)], gap=2)


def _match(match: Match) -> str:
    result = f"no match: {match.mismatch}" if match.mismatch else "matches"
    return result if match.enabled else f"off in the policy; {result}"


def _finding(finding: Finding) -> str:
    return finding.message if finding.outcome is Outcome.PASS else f"{finding.reason}: {finding.message}"
