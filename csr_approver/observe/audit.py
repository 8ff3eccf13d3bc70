"""The audit lines. A decision's has all that it rested on, so that it can be replayed. docs/audit.md has the format."""

import logging
from typing import NamedTuple

from csr_approver.core.certificate import Certificate
from csr_approver.core.decision import Evaluation, Verdict
from csr_approver.core.facts import QUESTIONS, Answers, Unknown
from csr_approver.core.pkcs10 import Pkcs10, Unreadable
from csr_approver.core.policy import Policy
from csr_approver.core.request import NODE_PREFIX, Request, Requester
from csr_approver.kube.client import Json
from csr_approver.observe.log import Log
from csr_approver.text import listed, printable, shown, timestamp

FORMAT = 1
_QUESTIONS = {question.kind: question for question in QUESTIONS}


class Line(NamedTuple):
    level: int
    message: str
    fields: Json


def log_policy(log: Log, policy: Policy, source: str) -> None:
    fields = {"audit": FORMAT, "kind": "policy", "policy": policy.digest, "document": policy.to_json()}
    log.audit(logging.INFO, f"policy {policy.digest}: {source}", fields)


def log_decision(log: Log, evaluation: Evaluation, dry_run: bool) -> None:
    request, decision = evaluation.request, evaluation.decision
    level = logging.WARNING if decision.verdict in (Verdict.HOLD, Verdict.DENY) else logging.INFO
    message = (
        f"{'dry run: ' if dry_run else ''}{decision.verdict} {_who(request)}: {decision.reason}: {decision.message}"
    )
    log.audit(level, message, encode(evaluation, dry_run))


def encode(evaluation: Evaluation, dry_run: bool) -> Json:
    request, decision = evaluation.request, evaluation.decision
    # Left out, as they can hold credentials: the requester's `extra`, and the bytes of an unreadable request.
    x509 = {"unreadable": request.x509.why} if isinstance(request.x509, Unreadable) else {"x509": request.encoded}
    return {
        "audit": FORMAT,
        "kind": "decision",
        "verdict": decision.verdict,
        "reason": decision.reason,
        "recognizer": decision.recognizer,
        "node": shown(request.node_name) if request.node_name else "",
        **_sans(request.x509),
        "dryRun": dry_run,
        "policy": evaluation.policy.digest,
        "now": evaluation.now,
        "request": {
            **_identify(request),
            "usages": request.usages,
            "expirationSeconds": request.expiration_seconds,
            **x509,
        },
        "facts": encode_facts(evaluation.facts),
        "findings": [finding.to_json() for finding in decision.findings],
    }


def decided_by_other(request: Request, condition: Json) -> Line:
    said = _condition(condition)
    message = f"{_who(request)} was {said['type'].lower()} by another: {said['reason']}: {said['message']}"
    fields = {
        "audit": FORMAT,
        "kind": "decidedByOther",
        "node": shown(request.node_name) if request.node_name else "",
        **_sans(request.x509),
        "request": _identify(request),
        "condition": said,
    }
    return Line(logging.INFO, message, fields)


def issued(request: Request, certificate: Certificate | Unreadable, condition: Json | None) -> Line:
    """The names are the certificate's own, since a signer may differ from the request."""
    if isinstance(certificate, Unreadable):
        what, details = "a certificate that we cannot read", {"unreadable": certificate.why}
    else:
        name, addresses = certificate.common_name, certificate.dns_names + certificate.ips
        what = f"certificate {shown(certificate.serial)} for {shown(name)} (SANs: {listed(addresses)})"
        details = {
            "node": shown(name.removeprefix(NODE_PREFIX)) if name.startswith(NODE_PREFIX) else "",
            "serial": certificate.serial,
            "notBefore": timestamp(certificate.not_before),
            "notAfter": timestamp(certificate.not_after),
        }
    fields = {
        "audit": FORMAT,
        "kind": "issued",
        **details,
        **_sans(certificate),
        "request": _identify(request),
        "condition": _condition(condition) if condition else None,
    }
    return Line(logging.INFO, f"issued {_who(request)}: {what}", fields)


def _who(request: Request) -> str:
    return f"{shown(request.name)} from {shown(request.requester.username)}"


def _condition(condition: Json) -> dict[str, str]:
    """All of it is the approver's own text."""
    keys = "type", "reason", "message", "lastUpdateTime"
    return {key: printable(str(condition.get(key) or "")[:1025], 1024) for key in keys}


def _identify(request: Request) -> Json:
    return {
        "name": request.name,
        "uid": request.uid,
        "created": request.created,
        "signerName": request.signer,
        "username": request.requester.username,
        "groups": request.requester.groups,
    }


def _sans(x509: Pkcs10 | Certificate | Unreadable) -> Json:
    if isinstance(x509, Unreadable):
        return {"dnsNames": [], "ipAddresses": []}
    return {"dnsNames": [shown(name) for name in x509.dns_names], "ipAddresses": x509.ips}


def encode_facts(facts: Answers) -> list[Json]:
    return [
        {"question": question.kind, "subject": question.subject}
        | ({"unknown": answer.why} if isinstance(answer, Unknown) else question.encode(answer))
        for question, answer in facts.items()
    ]


def decode(line: Json) -> tuple[Request, Answers, float]:
    """Raises KeyError, TypeError or ValueError on a damaged line."""
    fields = line["request"]
    request = Request(
        name=fields["name"],
        uid=fields["uid"],
        resource_version="",
        created=float(fields["created"]),
        signer=fields["signerName"],
        requester=Requester(fields["username"], tuple(fields["groups"])),
        usages=tuple(fields["usages"]),
        expiration_seconds=fields["expirationSeconds"],
        encoded=Unreadable(fields["unreadable"]) if "unreadable" in fields else fields["x509"],
    )
    facts: Answers = {}
    for fact in line["facts"]:
        question = _QUESTIONS[fact["question"]](fact["subject"])
        facts[question] = Unknown(fact["unknown"]) if "unknown" in fact else question.decode(fact)
    return request, facts, float(line["now"])
