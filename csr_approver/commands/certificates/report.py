"""What `certificates` prints."""

import sys
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

from csr_approver.cli import output
from csr_approver.commands.certificates.states import ADVICE, WELL, NodeCertificates
from csr_approver.commands.problem import Problem
from csr_approver.commands.results import Result, Results
from csr_approver.commands.snapshot import PolicyUsed
from csr_approver.kube.client import Json
from csr_approver.text import counted, listed, shown, timestamp

_HEADER = ("NODE", "STATE", "ASKS", "REACHABLE", "CLIENT EXPIRES", "SERVING EXPIRES", "LATEST CSR", "DETAIL")
_YES_NO = {True: "yes", False: "no", None: "-"}
# On a terminal, a cluster with more Nodes than the first shows only the second for each state.
_MOST_ROWS, _ROWS_OF_A_STATE = 50, 10


@dataclass
class Certificates(Result):
    UNAVAILABLE: ClassVar[Json] = {"nodes": []}

    problems: list[Problem]
    nodes: list[NodeCertificates]  # trouble first, and then by expiry
    now: float
    policy: PolicyUsed

    @property
    def is_well(self) -> bool:
        return not self.problems and all(node.state == WELL for node in self.nodes)

    def to_json(self) -> Json:
        return {"policy": self.policy._asdict(), "nodes": [_node_json(node) for node in self.nodes]}

    @classmethod
    def print_fleet(cls, results: Results[Any], is_wide: bool) -> None:
        shown = {n: c for n, c in results.clusters.items() if isinstance(c, Problem) or c.nodes or c.problems}
        super().print_fleet(Results(shown), is_wide)

    def print(self, is_wide: bool) -> None:
        if self.nodes:
            by_state = {state: list(group) for state, group in groupby(self.nodes, lambda node: node.state)}
            self._print_rows(by_state, is_wide)
            self._print_summary(by_state)
        self.print_problems()

    def _print_rows(self, by_state: dict[str, list[NodeCertificates]], is_wide: bool) -> None:
        is_shortened = sys.stdout.isatty() and len(self.nodes) > _MOST_ROWS and not is_wide
        nodes = [node for group in by_state.values() for node in group[: _ROWS_OF_A_STATE if is_shortened else None]]
        output.columns(_HEADER, map(self._row, nodes), {"DETAIL": is_wide})
        if left_out := len(self.nodes) - len(nodes):
            output.line(f"... and {left_out} more. To see every row, pass -o wide.")

    def _row(self, node: NodeCertificates) -> tuple[str, ...]:
        csr = f"{shown(node.csr.request.name)}: {node.csr.outcome}" if node.csr else "-"
        answers = _YES_NO[node.asks_for_serving], _YES_NO[node.is_reachable]
        expires = self._expiry(node.client_expires), self._expiry(node.serving_expires)
        return node.name, node.state, *answers, *expires, csr, node.message

    def _expiry(self, time: float | None) -> str:
        if time is None:
            return "-"
        left = f"in {output.age(time - self.now)}" if time > self.now else f"{output.age(self.now - time)} ago"
        return f"{timestamp(time)[:10]} ({left})"

    def _print_summary(self, by_state: dict[str, list[NodeCertificates]]) -> None:
        for state, group in by_state.items():
            if ADVICE[state]:
                output.heading(f"{state}: {counted(len(group), 'Node')} ({listed([node.name for node in group], 4)})")
                output.line(f"  {group[0].name}: {group[0].message}")
                for line in ADVICE[state].format(node=group[0].name).splitlines():
                    output.line(f"  {line}")
        counts = ", ".join(f"{len(group)} {state}" for state, group in by_state.items())
        output.line()
        output.line(f"{counted(len(self.nodes), 'Node')}: {counts}")
        output.line(f"Policy: {self.policy}")


def _node_json(node: NodeCertificates) -> Json:
    csr = node.csr
    return {
        "name": node.name,
        "state": node.state,
        "message": node.message,
        "asksForServing": node.asks_for_serving,
        "reachable": node.is_reachable,
        "clientExpires": timestamp(node.client_expires) if node.client_expires else None,
        "servingExpires": timestamp(node.serving_expires) if node.serving_expires else None,
        "latestCSR": csr
        and {
            "name": csr.request.name,
            "signerName": csr.request.signer,
            "state": csr.state,
            "reason": csr.decision and csr.decision.reason,
        },
    }
