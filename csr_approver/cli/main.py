"""The command line. With no command, it runs the controller."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

from csr_approver import __version__
from csr_approver.cli import options, output, signals, values
from csr_approver.cli.help import Command, Flag
from csr_approver.cli.options import F, option
from csr_approver.errors import ConfigError
from csr_approver.observe.log import LEVELS

# In the order of the help: each command's module, and its summary. A module is imported only when its command is
# named, so that the program's help and completion are quick, and the controller carries none of them.
COMMANDS = {
    "status": ("status", "List the pending CSRs with their verdicts, and check the set-up."),
    "explain": ("explain", "Show why a CSR gets its verdict, and what to do about it."),
    "certificates": ("certificates", "Show each kubelet's certificates, and when they expire."),
    "approve": ("by_hand", "Approve CSRs by hand, whatever the policy says."),
    "deny": ("by_hand", "Deny CSRs by hand, whatever the policy says."),
    "preflight": ("preflight", "Judge the serving request that each Node's kubelet would file."),
    "suggest-policy": ("suggest", "Print a commented policy that fits the cluster's Nodes."),
    "check-policy": ("check_policy", "Check a policy, with no cluster."),
    "completion": ("completion", "Print a shell's completion script for `csr-approver`."),
}


def load_command(name: str) -> click.Command:
    command = getattr(import_module(f"csr_approver.commands.{COMMANDS[name][0]}"), name.replace("-", "_"))
    assert isinstance(command, click.Command)
    return command


class _Program(Command, click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, load_command(name) if name else None, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            ctx.exit(super().invoke(ctx))  # click ignores what a command returns, and ours return the exit code.
        except ConfigError as error:
            output.error(str(error))
            ctx.exit(2)


_CONTROLLER = "Controller flags"


def _controller_option(*names: str, **settings: Any) -> Callable[[F], F]:
    return option(*names, section=_CONTROLLER, **settings)


@click.group(
    cls=_Program,
    commands=[click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    examples={
        "See what is pending, and whether anything is wrong.": "status",
        "See what a policy would do with the pending CSRs.": "--once --dry-run --policy policy.yaml",
        "Run the controller.": "--policy policy.yaml",
    },
)
@_controller_option("--dry-run", is_flag=True, help="Decide and report, but write no condition, Event or Lease.")
@_controller_option("--once", is_flag=True, help="Judge what is pending and exit: 0 if nothing is held, else 1.")
@_controller_option("--leader-elect", is_flag=True, help="Judge only while holding the Lease csr-approver.")
@_controller_option(
    "--leader-elect-namespace",
    metavar="NAME",
    help="The Lease's namespace. The default is the pod's or the context's, then kube-system.",
)
@_controller_option(
    "--metrics-bind-address",
    type=values.bind_address,
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    show_default=True,
    help="Where to serve /metrics, /healthz and /readyz; 0 is off.",
)
@_controller_option(
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    default=64,
    show_default=True,
    help="How many CSRs are judged at once.",
)
@_controller_option(
    "--log-level",
    type=click.Choice(LEVELS, case_sensitive=False),
    metavar="LEVEL",
    default="info",
    show_default=True,
    help="One of debug, info, warning and error.",
)
@_controller_option(
    "--log-format", type=click.Choice(["text", "json"]), help="The default is text on a terminal, else JSON."
)
@options.selection
@click.version_option(__version__, message="csr-approver %(version)s")
@click.pass_context
def main(ctx: click.Context, /, **flags: Any) -> int | None:
    """Approve kubelets' CertificateSigningRequests. With no command, run the controller.

    A flag can also be set as CSR_APPROVER_<FLAG>, such as CSR_APPROVER_DRY_RUN=true.
    """
    signals.accept(is_controller=not (ctx.invoked_subcommand or flags["once"]))
    if not ctx.invoked_subcommand:
        from csr_approver.cli.controller import run

        return run(**flags)

    # As in kubectl, the flags that a command shares may come before it too.
    ctx.obj = options.typed(flags)
    for flag in ctx.command.params:
        if flag.name in ctx.obj and isinstance(flag, Flag) and flag.section == _CONTROLLER:
            raise click.UsageError(f"{flag.opts[-1]} is for the controller, not {ctx.invoked_subcommand}")
    return None
