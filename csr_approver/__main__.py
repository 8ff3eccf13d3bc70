"""`python -m csr_approver`, and the `csr-approver` script."""

import os
import signal
import sys


def main() -> None:
    # The imports take a moment, and a signal within it should end us as quietly as a later one.
    # For all but the controller, 0 is an answer, and must not come from a signal.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(0 if _is_controller(sys.argv[1:]) else 128 + received))
    from csr_approver.cli.main import main as command

    command(prog_name="csr-approver")


def _is_controller(arguments: list[str]) -> bool:
    return {"status", "explain", "check-policy", "--once"}.isdisjoint(
        arguments
    ) and "CSR_APPROVER_ONCE" not in os.environ


if __name__ == "__main__":
    main()
