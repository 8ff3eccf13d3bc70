"""Shell completion, for `csr-approver` and for `kubectl csr-approver`. It never connects to a cluster."""

import click
from click.shell_completion import ShellComplete, shell_complete

from csr_approver.cli.help import Command

_PROGRAM, _VARIABLE = "csr-approver", "_CSR_APPROVER_COMPLETE"
# Cobra's ShellCompDirective, which kubectl reads from the last line.
_DIRECTIVES = {"file": 0, "dir": 16}
_NO_FILES = 4


@click.command(cls=Command, examples={"Save the script, to load from ~/.bashrc.": "bash > ~/.csr-approver.bash"})
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print a shell's completion script for `csr-approver`.

    `kubectl csr-approver` needs none, because kubectl's own completion covers it.
    """
    return shell_complete(ctx.find_root().command, {}, _PROGRAM, _VARIABLE, f"{shell}_source")


def answer_kubectl(program: click.Command, words: list[str]) -> None:
    *before, incomplete = words or [""]
    directive = _NO_FILES
    for item in ShellComplete(program, {}, _PROGRAM, _VARIABLE).get_completions(before, incomplete):
        if item.type in _DIRECTIVES:
            directive = _DIRECTIVES[item.type]
        else:
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(f":{directive}")
