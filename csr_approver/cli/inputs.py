"""The files that a command is given."""

import sys
from collections.abc import Iterator
from pathlib import Path

from csr_approver.cli import output
from csr_approver.cli.progress import progress_bar
from csr_approver.commands.files import MAX_FILE_BYTES, Dump
from csr_approver.documents import MIB, read_file, read_limited
from csr_approver.text import counted, listed


def read_input(path: Path, limit: int) -> tuple[bytes, str]:
    """A file, or standard input for `-`; and its name in messages."""
    if str(path) == "-":
        return read_limited(sys.stdin.buffer, "standard input", limit), "standard input"
    return read_file(path, limit), str(path)


def read_dump(paths: tuple[Path, ...]) -> Dump:
    """The objects of -f. Those that are of no use are named in a warning."""
    with progress_bar() as show:

        def contents() -> Iterator[tuple[bytes, str]]:
            for path in paths:
                data, name = read_input(path, MAX_FILE_BYTES)
                if len(data) > MIB:
                    show("Reading", "", 0, None)
                yield data, name

        dump = Dump(contents())
    if dump.skipped:
        output.warning(f"skipped {counted(len(dump.skipped), 'object')} of another kind: {listed(dump.skipped)}")
    return dump
