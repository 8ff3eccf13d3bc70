"""Judges each decision in a log again, from the facts in its audit line."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from csr_approver.core.decision import Decision
from csr_approver.core.facts import Unknown
from csr_approver.core.policy import Policy
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.source import Fixed, Sources
from csr_approver.kube.client import Json
from csr_approver.observe import audit
from csr_approver.policy.file import validate_policy

# Only what `kubectl logs --prefix --timestamps` or a container runtime adds may come first. With any prefix allowed,
# a requester's text inside a plain log line could pass for an audit line.
_LINE = re.compile(r"(?:\[pod/\S+\] )?(?:[0-9T:.+Z-]{20,40} (?:std\w+ F )?)?(\{.*\"audit\".*)")


class Replayed(NamedTuple):
    cluster: str
    name: str
    node: str
    logged: tuple[str, str]  # the verdict and the reason
    decision: Decision
    unrecorded: list[str]  # the questions that the line has no answer to

    @property
    def changed(self) -> bool:
        return (self.decision.verdict, self.decision.reason) != self.logged


@dataclass
class Replay:
    decisions: list[Replayed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


async def replay(log: Iterable[str], new: Policy | None, cluster: str | None, name: str | None) -> Replay:
    """With the `new` policy, or else with the one that each decision was made with."""
    result, defaults = Replay(), validate_policy({}, "")
    policies = {defaults.digest: defaults}
    for number, text in enumerate(log, 1):
        if not (found := _LINE.match(text.strip())):
            continue
        where = f"line {number}"
        try:
            line = json.loads(found[1])
            if "audit" not in line or (line.get("kind") == "decision" and not _is_selected(line, cluster, name)):
                continue
            if line["audit"] != audit.FORMAT:
                result.skipped.append(f"{where} has audit format {line['audit']}, which needs a newer csr-approver")
            elif line["kind"] == "policy" and new is None:
                logged = validate_policy(line["document"], where)
                policies[logged.digest] = logged
            elif line["kind"] == "decision" and (policy := new or policies.get(line["policy"])):
                result.decisions.append(await _again(line, policy))
            elif line["kind"] == "decision":
                result.skipped.append(
                    f"{where} used policy {line['policy']}, which the log lacks; pass it with --policy"
                )
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            result.skipped.append(f"{where} is a damaged audit line")
    return result


def _is_selected(line: Json, cluster: str | None, name: str | None) -> bool:
    return cluster in (None, line.get("cluster")) and name in (None, line["request"]["name"])


async def _again(line: Json, policy: Policy) -> Replayed:
    request, recorded, now = audit.decode(line)
    sources = Sources(Fixed(lambda question: recorded.get(question, question.if_not_recorded)), now=lambda: now)
    evaluation = await evaluate(request, policy, sources)
    unrecorded = [
        f"{question.kind} {question.subject}".strip()
        for question, answer in evaluation.facts.items()
        if question not in recorded and isinstance(answer, Unknown)
    ]
    logged = str(line["verdict"]), str(line["reason"])
    decision = replace(evaluation.decision, matches=(), findings=(), rule_input=None)  # A log can be very long.
    return Replayed(str(line.get("cluster", "")), request.name, request.node_name, logged, decision, unrecorded)
