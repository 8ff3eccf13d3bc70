"""The installed program, run as a user would run it, and read through its log and its endpoints."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from dev.objects import Json
from dev.processes import Process, clean_environment, free_port

SCRIPT = Path(sys.executable).with_name("csr-approver")
# The approver's own account may not look for a release, so it approves nothing unless it is given a policy.
DEFAULT_POLICY = Path(__file__).with_name("default-policy.yaml")


def run(
    *arguments: str | Path, stdin: str = "", env: Mapping[str, str] | None = None, timeout: float = 90
) -> subprocess.CompletedProcess[str]:
    """A command that ends by itself. It has no home, and so no ~/.kube/config."""
    environment = clean_environment({"HOME": "/nonexistent", **(env or {})})
    command = [SCRIPT, *arguments]
    with TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(stdin)
        child = Approver.start_child(command, environment, Path.cwd(), streams)
        try:
            child.wait(timeout)
        finally:
            child.kill()
        return subprocess.CompletedProcess(command, child.returncode, streams[1].read_text(), streams[2].read_text())


class Approver(Process):
    def __init__(
        self,
        log: Path,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str | Path] = (),
    ) -> None:
        """`prefix` is a command that runs the program, such as `unshare`.

        As in the chart's pod, CSR_APPROVER_POLICY is set. To have it look for a release, set that to "" in `env`.
        """
        self.port = free_port()
        command = [*prefix, SCRIPT, *arguments, f"--metrics-bind-address=127.0.0.1:{self.port}"]
        super().__init__(
            command, log, {"HOME": "/nonexistent", "CSR_APPROVER_POLICY": str(DEFAULT_POLICY), **(env or {})}
        )

    def get(self, path: str) -> tuple[int, str]:
        """The status is 0 if nothing listens."""
        try:
            response = urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False, timeout=20)
        except urllib3.exceptions.HTTPError:
            return 0, ""
        return response.status, response.data.decode()

    def ready(self, timeout: float = 60) -> Self:
        self.wait_for(lambda: self.get("/readyz")[0] == 200, "/readyz", timeout, every=0.05)
        return self

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series of csr_approver_NAME that have these labels."""
        lines = (line for line in self.get("/metrics")[1].splitlines() if line.startswith(f"csr_approver_{name}"))
        return sum(
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == f"csr_approver_{name}" and labels.items() <= sample.labels.items()
        )

    def lines(self) -> list[Json]:
        return [json.loads(line) for line in self.output.split("\n")[:-1]]

    def messages(self, containing: str = "") -> list[str]:
        """Of the lines that are no audit lines."""
        if containing.isdigit():
            raise ValueError(f"{containing} may be part of a random port or name; look for the words around it too")
        return [line["msg"] for line in self.lines() if "audit" not in line and containing in line["msg"]]

    def audited(self, kind: str, name: str | None = None) -> list[Json]:
        lines = (line for line in self.lines() if line.get("kind") == kind)
        return [line for line in lines if name is None or name == line["request"]["name"]]

    def decisions(self, name: str | None = None) -> list[Json]:
        return self.audited("decision", name)

    def await_decision(self, name: str, verdict: str, reason: str | None = None, timeout: float = 30) -> Json:
        def latest() -> Json | None:
            last = (self.decisions(name) or [None])[-1]
            return last if last and last["verdict"] == verdict and reason in (None, last["reason"]) else None

        return self.wait_for(latest, f"{verdict} {reason or ''} on {name}", timeout)

    def await_message(self, containing: str, timeout: float = 30) -> str:
        return self.wait_for(lambda: self.messages(containing), f"a line with {containing!r}", timeout)[0]
