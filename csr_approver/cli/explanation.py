"""One evaluation in full: as JSON for scripts, and that same JSON as text for people."""

import json
from collections import Counter
from collections.abc import Sequence

from csr_approver.cli import output
from csr_approver.cli.output import Format
from csr_approver.cli.selection import describe_policy, identify_policy
from csr_approver.commands.advice import Advice
from csr_approver.core.decision import Evaluation
from csr_approver.core.pkcs10 import Pkcs10
from csr_approver.core.request import Request
from csr_approver.kube.client import Json
from csr_approver.observe.audit import encode_facts
from csr_approver.text import listed, shown, timestamp


def explanation(
    found: Request, evaluation: Evaluation, advice: Advice, source: str, if_allowed: Json | None = None
) -> Json:
    """`found` is the CSR as it stands; the evaluation is of that CSR as if it were pending."""
    decision, policy = evaluation.decision, evaluation.policy
    return {
        "name": found.name,
        "node": found.node_name,
        "verdict": decision.verdict,
        "reason": decision.reason,
        "message": decision.message,
        "advice": str(advice),
        "fixes": advice.to_json(),
        "ifAllowed": if_allowed,
        "recognizer": decision.recognizer,
        "state": ",".join([*found.states, "Issued"] if found.issued else found.states) or "Pending",
        "conditions": [{key: c.get(key) or "" for key in ("type", "reason", "message")} for c in found.conditions],
        "policy": identify_policy(policy, source),
        "request": _request(evaluation),
        "recognizers": [{"name": m.recognizer, "enabled": m.enabled, "mismatch": m.mismatch} for m in decision.matches],
        "findings": [finding.to_json() for finding in decision.findings],
        "facts": encode_facts(evaluation.facts),
        "ruleInput": decision.rule_input,
    }


def _request(evaluation: Evaluation) -> Json:
    request, x509 = evaluation.request, evaluation.request.x509
    parsed = isinstance(x509, Pkcs10) and {
        "commonName": x509.common_name,
        "organization": x509.organization,
        "dnsNames": x509.dns_names,
        "ipAddresses": x509.ips,
        "key": x509.key,
    }
    return {
        "signerName": request.signer,
        "username": request.requester.username,
        "groups": request.requester.groups,
        "usages": request.usages,
        "expirationSeconds": request.expiration_seconds,
        "created": timestamp(request.created),
        "x509": parsed or None,
    }


def print_explanation(explained: Json, no_hint: bool, notes: Sequence[tuple[str, str]]) -> None:
    request, x509 = explained["request"], explained["request"]["x509"]
    state = explained["state"]
    rows = [
        ("CSR", explained["name"]),
        ("State", state if state == "Pending" else f"{state}, and judged here as if it were pending"),
        *(("Condition", f"{c['type']}: {c['reason']}: {c['message']}") for c in explained["conditions"]),
        ("Created", request["created"]),
        ("Signer", request["signerName"]),
        ("Requester", f"{request['username']} ({', '.join(request['groups'])})"),
        ("Usages", ", ".join(request["usages"])),
    ]
    if x509:
        rows += [
            ("Subject", f"O={x509['organization']}, CN={x509['commonName']}"),
            ("SANs", ", ".join((*x509["dnsNames"], *x509["ipAddresses"])) or "none"),
            ("Key", x509["key"]),
        ]
    rows.append(("Policy", describe_policy(explained["policy"], no_hint)))
    output.table([*rows, *notes], gap=2)

    if explained["recognizers"]:
        output.heading("Recognizers")
        output.table([(r["name"], _match(r)) for r in explained["recognizers"]], indent=2, gap=2)
    if explained["findings"]:
        output.heading("Checks")
        output.table([(f["outcome"], f["check"], _finding(f)) for f in explained["findings"]], indent=2, gap=2)
    if explained["ruleInput"]:
        output.heading("What the rules saw")
        fields = [
            (f"{root}.{k}", json.dumps(v)) for root, part in explained["ruleInput"].items() for k, v in part.items()
        ]
        output.table(fields, indent=2, gap=2)

    output.line()
    rows = [("Verdict", explained["verdict"]), ("Reason", f"{explained['reason']}: {explained['message']}")]
    if supposed := explained["ifAllowed"]:
        proviso = ""
        if supposed["verdict"] == "approve" and supposed["unknownChecks"]:
            proviso = f", unless {' or '.join(supposed['unknownChecks'])} fails"
        rows.append(("If allowed", f"{supposed['verdict']}{proviso} ({supposed['reason']}: {supposed['message']})"))
    first, *more = explained["advice"].splitlines()
    output.table([*rows, ("What to do", first), *(("", line) for line in more)], gap=2)


def print_summary(explained: list[Json], notes: Sequence[tuple[str, str]], output_format: Format) -> None:
    """For CSRs from files. Those all wait for the review, so the verdict is the one that would follow it."""
    rows = []
    for one in explained:
        result, x509 = one["ifAllowed"] or one, one["request"]["x509"]
        names = shown(one["name"]), shown(one["node"] or "-"), one["recognizer"] or "-"
        wide = shown(one["request"]["username"]), listed((*x509["dnsNames"], *x509["ipAddresses"])) if x509 else "-"
        rows.append((*names, result["verdict"], result["reason"], *wide, result["message"]))
    header = "NAME", "NODE", "RECOGNIZER", "IF ALLOWED", "REASON", "REQUESTER", "SANS", "DETAIL"
    output.columns(header, rows, dict.fromkeys(("REQUESTER", "SANS"), output_format is Format.WIDE))
    output.line()
    verdicts = Counter((one["ifAllowed"] or one)["verdict"] for one in explained).most_common()
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts)
    output.line(f"{len(explained)} CSRs: {counts}, if each requester is allowed to ask. Files cannot tell that.")
    for label, text in (("Policy", describe_policy(explained[0]["policy"], no_hint=True)), *notes):
        output.line(f"{label}: {text}")
    output.line("Add a CSR's name to the command to see its checks, and what to do.")


def _match(recognizer: Json) -> str:
    result = f"no match: {recognizer['mismatch']}" if recognizer["mismatch"] else "matches"
    return result if recognizer["enabled"] else f"off in the policy; {result}"


def _finding(finding: Json) -> str:
    return str(finding["message"] if finding["outcome"] == "pass" else f"{finding['reason']}: {finding['message']}")
