"""`explain --replay`: judges each decision in a log again, from the facts in its audit line."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import click

from csr_approver.cli import output
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection
from csr_approver.commands.snapshot import PolicyUsed
from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts, Unknown
from csr_approver.core.policy import Policy
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.observe import audit
from csr_approver.policy.file import validate_policy
from csr_approver.text import counted, shown

# Only what `kubectl logs --prefix --timestamps` or a container runtime adds may come first. With any prefix allowed,
# a requester's text inside a plain log line could pass for an audit line.
_LINE = re.compile(r"(?:\[pod/\S+\] )?(?:[0-9T:.+Z-]{20,40} (?:std\w+ F )?)?(\{.*\"audit\".*)")


class Replayed(NamedTuple):
    cluster: str
    name: str
    node: str
    logged: tuple[str, str]  # the verdict and the reason
    again: tuple[str, str]
    message: str
    unrecorded: list[str]  # the questions that the line has no answer to
    skipped_checks: list[str]  # which the release that wrote the line did not have

    @property
    def changed(self) -> bool:
        return self.again != self.logged

    def to_json(self) -> Json:
        return {
            "cluster": self.cluster,
            "name": self.name,
            "node": self.node,
            "logged": {"verdict": self.logged[0], "reason": self.logged[1]},
            "verdict": self.again[0],
            "reason": self.again[1],
            "message": self.message,
            "changed": self.changed,
            "unrecorded": self.unrecorded,
            "skippedChecks": self.skipped_checks,
        }


@dataclass
class Replay:
    decisions: list[Replayed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # why, for each line that could not be replayed


def run_replay(path: Path, selection: Selection, name: str | None, node: str | None, output_format: Format) -> int:
    """The exit code: 0 if every decision comes out as it was logged, else 1."""
    new, source = selection.load_policy() if selection.policy else (None, "")
    used = PolicyUsed(source, new.digest) if new else None
    result = _replay(_lines(path), new, selection.cluster, name)
    result.decisions = [decision for decision in result.decisions if node in (None, decision.node)]
    if not result.decisions and not result.skipped:
        raise ConfigError(f"{path} holds no such decision; audit lines are written with --log-format json")
    changed = sum(decision.changed for decision in result.decisions)
    if output_format.is_data:
        report = {"policy": used._asdict() if used else None, "decisions": [d.to_json() for d in result.decisions]}
        output.data(report | {"changed": changed, "skipped": result.skipped}, output_format)
    else:
        _print(result, used, output_format is Format.WIDE)
    return int(bool(changed or result.skipped))


def _lines(path: Path) -> Iterator[str]:
    try:
        with click.open_file(path, encoding="utf-8-sig", errors="replace") as stream:
            for text in stream:
                if "\0{" in text[:8] or "{\0" in text[:8]:
                    raise ConfigError(f"{path} is UTF-16; save it as UTF-8")
                yield text
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def _replay(log: Iterable[str], new: Policy | None, cluster: str | None, name: str | None) -> Replay:
    """With the `new` policy, or else with the one that each decision was made with."""
    result, policies = Replay(), {Policy().digest: Policy()}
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
                result.decisions.append(_again(line, policy))
            elif line["kind"] == "decision":
                result.skipped.append(
                    f"{where} used policy {line['policy']}, which the log lacks; pass it with --policy"
                )
        except ConfigError as error:
            result.skipped.append(str(error).partition("\n")[0])
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            result.skipped.append(f"{where} is a damaged audit line")
    return result


def _is_selected(line: Json, cluster: str | None, name: str | None) -> bool:
    return cluster in (None, line.get("cluster")) and name in (None, line["request"]["name"])


def _again(line: Json, policy: Policy) -> Replayed:
    request, recorded, now = audit.decode(line)
    facts = Facts(lambda question: recorded.get(question, question.if_not_recorded))
    decision = decide(request, policy, facts, now)
    missing = [question for question in facts.consulted if question not in recorded]
    return Replayed(
        cluster=str(line.get("cluster", "")),
        name=request.name,
        node=request.node_name,
        logged=(str(line["verdict"]), str(line["reason"])),
        again=(decision.verdict, decision.reason),
        message=decision.message,
        unrecorded=[f"{q.kind} {q.subject}".strip() for q in missing if isinstance(q.if_not_recorded, Unknown)],
        skipped_checks=sorted({question.skipped_check for question in missing} - {""}),
    )


def _print(result: Replay, new_policy: PolicyUsed | None, is_wide: bool) -> None:
    changed = [decision for decision in result.decisions if decision.changed]
    if to_list := changed if new_policy else result.decisions:
        header, rows = ["CLUSTER", "NAME", "NODE", "LOGGED", "REPLAYED", "WHY"], []
        for one in to_list:
            why = one.message + (" (in part from facts that were not recorded)" if one.unrecorded else "")
            rows.append([one.cluster, one.name, shown(one.node or "-"), " ".join(one.logged), " ".join(one.again), why])
        several = len({decision.cluster for decision in result.decisions}) > 1
        output.columns(header, rows, {"CLUSTER": several or is_wide, "WHY": bool(changed) or is_wide})
        output.line()
    if older := [decision.skipped_checks for decision in result.decisions if decision.skipped_checks]:
        checks = "; ".join(sorted(set().union(*older)))
        output.line(f"Not checked for {counted(len(older), 'decision')} of an older release: {checks}")
    total = len(result.decisions)
    outcome = f"{len(changed)} would change" if new_policy else f"{total - len(changed)} reproduced"
    output.line(f"{counted(total, 'decision')} replayed: {outcome}")
    output.line(f"Policy: {new_policy or 'the one that each decision was made with'}")
    if result.skipped:
        output.line(f"{counted(len(result.skipped), 'line')} could not be replayed; the first: {result.skipped[0]}")
