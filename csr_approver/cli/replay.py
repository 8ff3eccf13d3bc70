"""`explain --replay`: judges each decision in a log again, from the facts in its audit line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click

from csr_approver.cli import options, output
from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts, Unknown
from csr_approver.core.policy import Policy
from csr_approver.core.policy_file import validate_policy
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.observe import audit
from csr_approver.text import counted, shown

# Only what `kubectl logs --prefix --timestamps` or a container runtime adds may come first. With any prefix allowed,
# a requester's text inside a plain log line could pass for an audit line.
_LINE = re.compile(r"(?:\[pod/\S+\] )?(?:[0-9T:.+Z-]{20,40} (?:std\w+ F )?)?(\{.*\"audit\".*)")
_NOT_RECORDED = Unknown("the audit line does not record it")


@dataclass
class _Replay:
    new: Policy | None
    policies: dict[str, Policy]
    decisions: list[Json] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def read(self, line: Json, where: str) -> None:
        if line["audit"] != audit.FORMAT:
            self.skipped.append(f"{where} has audit format {line['audit']}, which needs a newer csr-approver")
        elif line["kind"] == "policy" and self.new is None:
            policy = validate_policy(line["document"], where)
            self.policies[policy.digest] = policy
        elif line["kind"] == "decision":
            if policy_used := self.new or self.policies.get(line["policy"]):
                self.decisions.append(_again(line, policy_used))
            else:
                self.skipped.append(f"{where} used policy {line['policy']}, which the log lacks; pass it with --policy")


def replay(path: Path, new: tuple[Policy, str] | None, cluster: str | None, name: str | None, as_json: bool) -> int:
    """The exit code: 0 if every decision comes out as it was logged, else 1."""
    defaults = validate_policy({}, "")
    state = _Replay(new[0] if new else None, {defaults.digest: defaults})
    for number, text in _audit_lines(path):
        try:
            line = json.loads(text)
            if "audit" in line and (line.get("kind") != "decision" or _is_selected(line, cluster, name)):
                state.read(line, f"line {number}")
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            state.skipped.append(f"line {number} is a damaged audit line")
    if not state.decisions and not state.skipped:
        raise ConfigError(f"{path} holds no such decision; audit lines are written with --log-format json")

    changed = [decision for decision in state.decisions if decision["changed"]]
    policy = options.identify_policy(*new) if new else None
    if as_json:
        output.as_json(
            {"policy": policy, "decisions": state.decisions, "changed": len(changed), "skipped": state.skipped}
        )
    else:
        used = options.describe_policy(policy, no_hint=True) if policy else "the one that each decision was made with"
        _print(state, changed, used)
    return int(bool(changed or state.skipped))


def _is_selected(line: Json, cluster: str | None, name: str | None) -> bool:
    return cluster in (None, line.get("cluster")) and name in (None, line["request"]["name"])


def _audit_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with click.open_file(path, encoding="utf-8-sig", errors="replace") as stream:
            for number, text in enumerate(stream, 1):
                if "\0{" in text[:8] or "{\0" in text[:8]:
                    raise ConfigError(f"{path} is UTF-16; save it as UTF-8")
                if found := _LINE.match(text.strip()):
                    yield number, found[1]
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def _again(line: Json, policy: Policy) -> Json:
    request, recorded, now = audit.decode(line)
    facts = Facts(lambda question: recorded.get(question, _NOT_RECORDED))
    decision = decide(request, policy, facts, now)
    return {
        "cluster": str(line.get("cluster", "")),
        "name": request.name,
        "node": request.node_name,
        "logged": {"verdict": str(line["verdict"]), "reason": str(line["reason"])},
        "verdict": decision.verdict,
        "reason": decision.reason,
        "message": decision.message,
        "changed": (decision.verdict, decision.reason) != (line["verdict"], line["reason"]),
        "unrecorded": [f"{q.kind} {q.subject}".strip() for q in facts.consulted if q not in recorded],
    }


def _print(state: _Replay, changed: list[Json], policy: str) -> None:
    if listed_decisions := changed if state.new else state.decisions:
        rows = [["CLUSTER", "NAME", "NODE", "LOGGED", "REPLAYED", "WHY"]]
        for d in listed_decisions:
            logged, again = (f"{side['verdict']} {side['reason']}" for side in (d["logged"], d))
            why = d["message"] + " (in part from facts that were not recorded)" * bool(d["unrecorded"])
            rows.append([d["cluster"], d["name"], shown(d["node"] or "-"), logged, again, why])
        several = len({decision["cluster"] for decision in state.decisions}) > 1
        output.table([row[0 if several else 1 : None if changed else -1] for row in rows])
        output.line()
    result = f"{len(changed)} would change" if state.new else f"{len(state.decisions) - len(changed)} reproduced"
    output.line(f"{counted(len(state.decisions), 'decision')} replayed: {result}")
    output.line(f"Policy: {policy}")
    if state.skipped:
        output.line(f"{counted(len(state.skipped), 'line')} could not be replayed; the first: {state.skipped[0]}")
