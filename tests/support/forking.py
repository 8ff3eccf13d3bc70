"""Starts the program by forking a Python that has imported it already. The imports are most of what a start costs."""

import multiprocessing
import os
import runpy
import subprocess
import sys

from csr_approver.cli.main import COMMANDS
from dev.approver import SCRIPT
from dev.processes import start_child

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "csr_approver.cli.controller", *(f"csr_approver.commands.{module}" for module, _ in COMMANDS.values())]
)


def fork_or_exec(command, environment, folder, streams):
    """In place of `start_child`. A start under another program, such as `unshare`, runs the real script."""
    start = Forked if command[0] == SCRIPT else start_child
    return start(command, environment, folder, streams)


class Forked:
    """As much of a Popen as the tests use."""

    def __init__(self, command, environment, folder, streams):
        for path in streams[1:]:
            open(path, "ab").close()  # A test may read it before the child has begun.
        self._process = _CONTEXT.Process(target=_run_program, args=(command, environment, folder, streams))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(SCRIPT, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)


def _run_program(command, environment, folder, streams):
    os.setpgid(0, 0)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, (path, mode) in enumerate(zip(streams, ("rb", "ab", "ab"), strict=True)):
        with open(path, mode) as stream:
            os.dup2(stream.fileno(), number)
    sys.stdin, sys.argv = open(0, closefd=False), list(map(str, command))  # noqa: SIM115
    if changes := environment.get("PYTHONPATH"):  # Those of startup.py, which must come before our own imports.
        for name in [name for name in sys.modules if name.startswith("csr_approver")]:
            del sys.modules[name]
        runpy.run_path(f"{changes}/sitecustomize.py")
    runpy.run_path(str(SCRIPT), run_name="__main__")
