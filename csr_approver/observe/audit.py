"""The audit line: one decision with all that it rested on, so that it can be replayed. docs/audit.md has the format."""

import logging
from dataclasses import dataclass

from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.facts import Answer, Answers, Kind, Question, Review, Unknown
from csr_approver.core.node import Node
from csr_approver.core.pkcs10 import Unreadable
from csr_approver.core.policy import Policy
from csr_approver.core.request import Request, Requester
from csr_approver.kube.client import Json
from csr_approver.observe.log import Log
from csr_approver.text import shown

FORMAT = 1


@dataclass(frozen=True, slots=True)
class Judgement:
    request: Request
    facts: Answers
    now: float
    decision: Decision


def log_policy(log: Log, policy: Policy, source: str) -> None:
    fields = {"audit": FORMAT, "kind": "policy", "policy": policy.digest, "document": policy.to_json()}
    log.audit(logging.INFO, f"policy {policy.digest}: {source}", fields)


def log_decision(log: Log, judgement: Judgement, policy: Policy, dry_run: bool) -> None:
    request, decision = judgement.request, judgement.decision
    level = logging.WARNING if decision.verdict in (Verdict.HOLD, Verdict.DENY) else logging.INFO
    who = f"{shown(request.name)} from {shown(request.requester.username)}"
    message = f"{'dry run: ' * dry_run}{decision.verdict} {who}: {decision.reason}: {decision.message}"
    log.audit(level, message, encode(judgement, policy, dry_run))


def encode(judgement: Judgement, policy: Policy, dry_run: bool) -> Json:
    request, decision = judgement.request, judgement.decision
    # Left out, as they can hold credentials: the requester's `extra`, and the bytes of an unreadable request.
    x509 = {"unreadable": request.x509.why} if isinstance(request.x509, Unreadable) else {"x509": request.encoded}
    return {
        "audit": FORMAT,
        "kind": "decision",
        "verdict": decision.verdict,
        "reason": decision.reason,
        "recognizer": decision.recognizer,
        "node": shown(request.node_name) if request.node_name else "",
        "dryRun": dry_run,
        "policy": policy.digest,
        "now": judgement.now,
        "request": {
            "name": request.name,
            "uid": request.uid,
            "created": request.created,
            "signerName": request.signer,
            "username": request.requester.username,
            "groups": request.requester.groups,
            "usages": request.usages,
            "expirationSeconds": request.expiration_seconds,
            **x509,
        },
        "facts": encode_facts(judgement.facts),
        "findings": [finding.to_json() for finding in decision.findings],
    }


def encode_facts(facts: Answers) -> list[Json]:
    return [{"question": kind, "subject": subject, **_encode_answer(a)} for (kind, subject), a in facts.items()]


def _encode_answer(answer: Answer) -> Json:
    match answer:
        case Unknown(why):
            return {"unknown": why}
        case Review(allowed, reason):
            return {"answer": {"allowed": allowed, "reason": reason}}
        case Node(_, addresses, labels, provider_id, live):
            return {"answer": {"addresses": addresses, "labels": labels, "providerID": provider_id, "live": live}}
        case _:
            return {"answer": answer}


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
    facts = {Question(Kind(fact["question"]), fact["subject"]): _decode_answer(fact) for fact in line["facts"]}
    return request, facts, float(line["now"])


def _decode_answer(fact: Json) -> Answer:
    if "unknown" in fact:
        return Unknown(fact["unknown"])
    answer = fact["answer"]
    if fact["question"] == Kind.REVIEW:
        return Review(answer["allowed"] is True, answer["reason"])
    if fact["question"] not in (Kind.NODE, Kind.FRESH_NODE):
        return tuple(answer)
    if answer is None:
        return None
    return Node(fact["subject"], tuple(answer["addresses"]), answer["labels"], answer["providerID"], answer["live"])
