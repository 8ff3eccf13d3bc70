"""Mutation testing: makes one small wrong change at a time, and prints each change that no test notices.

    python -m dev.mutate [FILE...] [--tests PATH...]

The tests are collected once. Each mutant gets a forked process, which runs only the tests that reach its line, and
stops at the first failure.
"""

import argparse
import ast
import gc
import os
import pickle
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import pytest

from dev.mutants import Mutant, functions_of, mutants

_SLOW_SECONDS = 0.5  # of CPU time. A slower test is left out.
_FAILED = 1


class Mutation:
    """A pytest plugin that takes over the running of the tests."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._items: list[pytest.Item] = []
        self._seconds: dict[int, float] = {}  # by a test's index
        self._reached_by: dict[tuple[str, int], set[int]] = defaultdict(set)  # by file and line
        self._kills: Counter[int] = Counter()
        self._has_failed = False
        self._is_mutated = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and self._is_mutated:
            os._exit(_FAILED)  # A report would take longer than the test did.
        self._has_failed |= call.excinfo is not None

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = session.items
        functions = {path: functions_of(path) for path in self._paths}
        gc.freeze()  # Or each fork's garbage collector would copy all the memory.
        self._seconds, self._reached_by = self._measure()
        counts: Counter[str] = Counter()
        for path in self._paths:
            tree = ast.parse(path.read_text())
            for mutant in mutants(path, tree):
                result = "killed" if self._is_killed(mutant, tree, functions[path]) else "survived"
                counts[result] += 1
                if result == "survived":
                    print(mutant, flush=True)
            print(f"After {path}: {counts['killed']} killed, {counts['survived']} survived", flush=True)
        return True

    def _measure(self) -> Any:
        """In a process of its own, so that no cache keeps a result of the unchanged code."""
        with tempfile.TemporaryFile() as file:

            def measure() -> None:
                for index in range(len(self._items)):
                    self._trace(index)
                pickle.dump((self._seconds, self._reached_by), file)
                file.flush()

            _in_fork(measure)
            file.seek(0)
            return pickle.load(file)

    def _trace(self, index: int) -> None:
        filenames = {str(path.resolve()) for path in self._paths}
        lines = set()

        def on_event(frame: Any, _event: str, _argument: Any) -> Any:
            if frame.f_code.co_filename not in filenames:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return on_event

        self._has_failed, began = False, time.process_time()
        sys.settrace(on_event)
        self._run(index)
        sys.settrace(None)
        seconds = time.process_time() - began
        if self._has_failed:
            print(f"Left out, because it fails: {self._items[index].nodeid}", file=sys.stderr)
        elif seconds < _SLOW_SECONDS:
            self._seconds[index] = seconds
            for line in lines:
                self._reached_by[line].add(index)

    def _is_killed(self, mutant: Mutant, tree: ast.Module, functions: list[FunctionType]) -> bool:
        filename, reach = str(mutant.path.resolve()), mutant.old
        lines = range(reach.lineno, reach.end_lineno + 1)
        if mutant.outlives_its_line:
            tests = set().union(*self._reached_by.values())
        else:
            tests = set().union(*(self._reached_by[filename, line] for line in lines))
        # Neighbouring mutants tend to fall to the same tests.
        order = sorted(tests, key=lambda index: self._seconds[index] / (1 + 10 * self._kills[index]))
        with tempfile.TemporaryFile("w+", buffering=1) as started:

            def run() -> None:
                mutant.apply(tree, functions)
                self._is_mutated = True
                for index in order:
                    print(index, file=started)
                    signal.setitimer(signal.ITIMER_PROF, 4 * _SLOW_SECONDS)  # A mutant may loop for ever.
                    self._run(index)

            has_failed = _in_fork(run) != 0
            started.seek(0)
            tried = started.read().split()
        if has_failed and not tried:
            raise RuntimeError(f"cannot apply {mutant}")
        if has_failed:
            self._kills[int(tried[-1])] += 1
        return has_failed

    def _run(self, index: int) -> None:
        item = self._items[index]
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)


def _in_fork(work: Callable[[], None]) -> int:
    """Returns its exit status."""
    if (child := os.fork()) == 0:
        status = _FAILED
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1]


def main() -> int:
    parser = argparse.ArgumentParser(description="Print each small change to the code that no test notices.")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(Path("csr_approver/core").rglob("*.py")))
    parser.add_argument("--tests", nargs="+", default=["tests/unit"])
    options = parser.parse_args()
    return pytest.main(["-q", "-s", "-p", "no:cacheprovider", *options.tests], plugins=[Mutation(options.files)])


if __name__ == "__main__":
    sys.exit(main())
