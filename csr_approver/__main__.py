"""`python -m csr_approver`, the `csr-approver` script, and the kubectl plugin."""

import sys
from pathlib import Path

from csr_approver.cli import signals


def main() -> None:
    signals.postpone()
    from csr_approver.cli.main import main as program

    if Path(sys.argv[0]).name.startswith("kubectl-"):
        # People type a plugin's bare name to see its help. That must not start approving with their own rights.
        program(sys.argv[1:] or ["--help"], prog_name="kubectl csr-approver")
    else:
        program(prog_name="csr-approver")


def complete_for_kubectl() -> None:
    """The script `kubectl_complete-csr_approver`, which kubectl runs with the words typed so far."""
    from csr_approver.cli.main import main as program
    from csr_approver.commands.completion import answer_kubectl

    answer_kubectl(program, sys.argv[1:])


if __name__ == "__main__":
    main()
