"""Child processes with a log file, free loopback ports, and waiting for a condition."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")

PORTS = range(15000, 32000)


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Nothing in it leads to another cluster, a proxy or other code, or has each run compile the source again."""
    unwanted = ("KUBE", "HELM_", "CSR_APPROVER_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    unwanted += "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
    return {key: value for key, value in os.environ.items() if not key.upper().startswith(unwanted)} | dict(extra or {})


def output_of(*command: str | Path, **options: Any) -> str:
    """Of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), **options)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}:\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}")
    return result.stdout


def free_port() -> int:
    """Ours until this process ends, also before its server starts and while that is down.

    It is below the range of outgoing connections, and a name in Linux's abstract socket namespace keeps other test
    workers from drawing it.
    """
    while True:
        port = random.SystemRandom().randrange(PORTS.start, PORTS.stop)
        with socket.socket() as probe, socket.socket(socket.AF_UNIX) as claim:
            try:
                probe.bind(("127.0.0.1", port))
                claim.bind(f"\0csr-approver-port-{port}")
            except OSError:
                continue
            claim.detach()
        return port


def wait_for(condition: Callable[[], T], what: str, timeout: float = 30, every: float = 0) -> T:
    """Without `every`, it asks less often the longer it has waited."""
    began = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(every or min(0.02 + waited / 10, 0.25))
    return result


def start_child(
    command: Sequence[str | Path], environment: Mapping[str, str], folder: Path, streams: Sequence[str | Path]
) -> subprocess.Popen[bytes]:
    """`streams` has the files for its standard input, output and error."""
    with open(streams[0], "rb") as stdin, open(streams[1], "ab") as stdout, open(streams[2], "ab") as stderr:
        # In a group of its own, because Ctrl-C is for the parent, which stops its children in order.
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=folder, env=environment, process_group=0
        )


class Process:
    start_child = staticmethod(start_child)

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        self.popen = self.start_child(command, clean_environment(env), log.parent, (os.devnull, log, log))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, condition: Callable[[], T], what: str, timeout: float = 30, every: float = 0) -> T:
        """Fails at once, and with the log, if the process ends first."""

        def check() -> T:
            ended = self.popen.poll() is not None
            if not (result := condition()) and ended:
                raise RuntimeError(f"exit {self.popen.returncode} while waiting for {what}:\n{self.output[-3000:]}")
            return result

        try:
            return wait_for(check, what, timeout, every)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the end of {self.log.name}:\n{self.output[-3000:]}") from None

    def terminate(self, timeout: float = 15) -> int:
        self.popen.terminate()
        return self.popen.wait(timeout)

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()
