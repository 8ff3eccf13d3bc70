"""Each command's help and flags."""

from typing import Any

import click

from csr_approver.cli import options, values
from csr_approver.cli.help import Command
from csr_approver.cli.options import file_option


@click.command(
    cls=Command,
    examples={
        "Judge the Nodes by a policy before you install it.": "--policy policy.yaml",
        "List every Node in a file, with its verdict.": "-f nodes.yaml --policy policy.yaml -o wide",
    },
)
@options.filename("Nodes and Machines")
@options.inspection
def preflight(**flags: Any) -> int:
    """Judge the serving request that each Node's kubelet would file.

    It writes nothing. It exits 0 if every Node would be approved, else 1.
    """
    from csr_approver.cli.preflight import run

    return run(**flags)


@click.command(
    cls=Command,
    examples={
        "Write a first policy.": "> policy.yaml",
        "Convert another approver's Helm values.": "--from-postfinance values.yaml",
    },
)
@options.filename("Nodes and Machines")
@file_option(
    "--from-postfinance",
    "values",
    metavar="VALUES",
    help="Convert the values of postfinance/kubelet-csr-approver's chart; - is standard input.",
)
@options.inspection
def suggest_policy(**flags: Any) -> int:
    """Print a commented policy that fits the cluster's Nodes.

    It writes nothing. With --policy or --deployed, that policy's other keys are kept.
    """
    from csr_approver.cli.suggest_policy import run

    return run(**flags)


@click.command(cls=Command, examples={"Check every Node.": "--deployed", "Check two Nodes.": "worker-1 worker-2"})
@click.argument("nodes", type=values.node_name, metavar="[NODE]...", nargs=-1)
@options.inspection
def certificates(**flags: Any) -> int:
    """Show each kubelet's certificates, and when they expire.

    It writes nothing. It exits 0 if all are well, else 1.
    """
    from csr_approver.cli.certificates import run

    return run(**flags)
