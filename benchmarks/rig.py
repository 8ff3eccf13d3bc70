"""What every benchmark needs: a fresh control plane, either approver, and a clock on the approvals."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

import yaml
from urllib3.exceptions import HTTPError

from dev.api import CSRS, Api
from dev.approver import Approver
from dev.controlplane import ControlPlane
from dev.objects import renewal
from dev.processes import Process, wait_for

IDLE = 11  # seconds, after which every earlier read is too old for an approval

Start = Callable[[ControlPlane], Process]


class Options(NamedTuple):
    rounds: int
    scale: float
    chart: Path | None

    def size(self, full: int) -> int:
        return max(round(full * self.scale), 2)


class Result(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None


@contextmanager
def fresh_plane() -> Iterator[ControlPlane]:
    with tempfile.TemporaryDirectory(prefix="csr-approver-bench-") as name, ControlPlane(Path(name)) as plane:
        plane.kubeconfig(plane.folder / "approver.kubeconfig", {"token": plane.approver_token()})
        yield plane


def token(plane: ControlPlane) -> str:
    return yaml.safe_load((plane.folder / "approver.kubeconfig").read_text())["users"][0]["user"]["token"]


def ours(plane: ControlPlane, *flags: str) -> Approver:
    """With the default policy and logging, as a service account."""
    log = plane.folder / f"approver-{time.monotonic_ns()}.log"
    return Approver(log, "--kubeconfig", plane.folder / "approver.kubeconfig", *flags)


def built_in(plane: ControlPlane, limit_lifted: bool = True) -> Process:
    """As kubeadm runs it: under a service account, as ours is, so that both pay for RBAC and fair queuing."""
    return plane.controller_manager(
        "csrapproving",
        "--use-service-account-credentials",
        *["--kube-api-qps=100000", "--kube-api-burst=100000"] * limit_lifted,
    )


class Stopwatch:
    """Notes when a watch shows each CSR created and first changed. With no signer running, that is its approval."""

    def __init__(self, api: Api) -> None:
        self.created: dict[str, float] = {}
        self.approved: dict[str, float] = {}
        version = api.call("GET", f"{CSRS}?limit=1")["metadata"]["resourceVersion"]
        self._response = api.raw(
            "GET", f"{CSRS}?watch=1&resourceVersion={version}", preload_content=False, timeout=3600
        )
        self._thread = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._response.shutdown()
        self._thread.join()

    def _read(self) -> None:
        with suppress(HTTPError, OSError):
            for line in self._response:
                now, event = time.monotonic(), json.loads(line)
                times = self.created if event["type"] == "ADDED" else self.approved
                times.setdefault(event["object"]["metadata"]["name"], now)

    def rate(self, number: int) -> float:
        """Approvals a second from the first to the last, so that neither side's start-up counts."""
        wait_for(lambda: len(self.approved) >= number, f"{number} approvals", timeout=600, every=0.25)
        return (number - 1) / (max(self.approved.values()) - min(self.approved.values()))

    def when_approved(self, name: str) -> float:
        return wait_for(lambda: self.approved.get(name), f"the approval of {name}", timeout=600)

    def delay(self, name: str) -> float:
        return self.when_approved(name) - self.created[name]


def median_latency(api: Api, requests: int = 100, nodes: int = 100) -> float:
    """In milliseconds, of renewals filed one at a time, a little over 0.1 s apart."""
    with Stopwatch(api) as stopwatch:
        stopwatch.delay(api.file(renewal("node-0")))
        delays = []
        for csr in [renewal(f"node-{number % nodes}") for number in range(requests)]:
            time.sleep(0.07)
            delays.append(stopwatch.delay(api.file(csr)))
    return median(delays) * 1000


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def busy_and_stolen() -> tuple[int, int]:
    """The machine's ticks so far. Where many are stolen, no comparison holds."""
    user, nice, system, _, _, irq, softirq, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + irq + softirq, stolen


def idle_percent(process: Process, seconds: float = 75) -> float:
    """Long enough for every watch to be renewed."""
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds * 100


def peak_mib(process: Process) -> float:
    return int(Path(f"/proc/{process.popen.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def spread(values: list[float], digits: int = 0) -> str:
    limits = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{median(values):.{digits}f}{limits}"


def at_most(most: float, work: str, one: list[float], other: list[float], digits: int = 1) -> Result:
    """Compares the medians of two lists of milliseconds."""
    ratio = median(one) / median(other)
    measured = f"{ratio:.2f} times: {spread(one, digits)} against {spread(other, digits)} ms"
    return Result(work, measured, f"at most {most} times", ratio <= most)
