"""`explain --replay`: reads the log, and prints what came of judging it again."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import click

from csr_approver.cli import output
from csr_approver.cli.output import Format
from csr_approver.cli.selection import Selection, describe_policy, identify_policy
from csr_approver.commands.replay import Replay, Replayed, replay
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.text import counted, shown


def run_replay(path: Path, selection: Selection, name: str | None, node: str | None, output_format: Format) -> int:
    """The exit code: 0 if every decision comes out as it was logged, else 1."""
    new = selection.load_policy() if selection.policy else None
    # Nothing in it waits, so the event loop would never get to a signal. Without `loop.run`, one ends us at once.
    result = asyncio.run(replay(_lines(path), new[0] if new else None, selection.cluster, name))
    if node:
        result.decisions = [decision for decision in result.decisions if decision.node == node]
    if not result.decisions and not result.skipped:
        raise ConfigError(f"{path} holds no such decision; audit lines are written with --log-format json")
    changed = [decision for decision in result.decisions if decision.changed]
    policy = identify_policy(*new) if new else None
    if output_format.is_data:
        decisions = list(map(_to_json, result.decisions))
        output.data(
            {"policy": policy, "decisions": decisions, "changed": len(changed), "skipped": result.skipped},
            output_format,
        )
    else:
        _print(result, changed, policy, output_format is Format.WIDE)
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


def _to_json(replayed: Replayed) -> Json:
    return {
        "cluster": replayed.cluster,
        "name": replayed.name,
        "node": replayed.node,
        "logged": {"verdict": replayed.logged[0], "reason": replayed.logged[1]},
        "verdict": replayed.decision.verdict,
        "reason": replayed.decision.reason,
        "message": replayed.decision.message,
        "changed": replayed.changed,
        "unrecorded": replayed.unrecorded,
    }


def _print(result: Replay, changed: list[Replayed], new_policy: Json | None, is_wide: bool) -> None:
    if to_list := changed if new_policy else result.decisions:
        header, rows = ["CLUSTER", "NAME", "NODE", "LOGGED", "REPLAYED", "WHY"], []
        for one in to_list:
            again, why = f"{one.decision.verdict} {one.decision.reason}", one.decision.message
            if one.unrecorded:
                why += " (in part from facts that were not recorded)"
            rows.append([one.cluster, one.name, shown(one.node or "-"), " ".join(one.logged), again, why])
        several = len({decision.cluster for decision in result.decisions}) > 1
        output.columns(header, rows, {"CLUSTER": several or is_wide, "WHY": bool(changed) or is_wide})
        output.line()
    total = len(result.decisions)
    outcome = f"{len(changed)} would change" if new_policy else f"{total - len(changed)} reproduced"
    output.line(f"{counted(total, 'decision')} replayed: {outcome}")
    used = describe_policy(new_policy, no_hint=True) if new_policy else "the one that each decision was made with"
    output.line(f"Policy: {used}")
    if result.skipped:
        output.line(f"{counted(len(result.skipped), 'line')} could not be replayed; the first: {result.skipped[0]}")
