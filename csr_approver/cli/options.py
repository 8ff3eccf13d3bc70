"""How a flag is declared, and the flags that several commands share. `Selection` gives them their meaning."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from csr_approver.cli import values
from csr_approver.cli.help import Flag
from csr_approver.cli.output import Format

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """A flag that can also be set as CSR_APPROVER_<FLAG>, unless `envvar` is None."""
    flag = next(name for name in names if name.startswith("--"))
    settings.setdefault("envvar", f"CSR_APPROVER_{flag[2:].replace('-', '_').upper()}")
    return click.option(*names, cls=Flag, **settings)


def file_option(*names: str, metavar: str = "FILE", **settings: Any) -> Callable[[F], F]:
    return option(*names, type=PATH, metavar=metavar, **settings)


def _folder_option(name: str, **settings: Any) -> Callable[[F], F]:
    return file_option(
        name, metavar="DIR", shell_complete=lambda _, __, text: [CompletionItem(text, "dir")], **settings
    )


def _all(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for one in reversed(options):
            command = one(command)
        return command

    return apply


def typed(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that are on the command line, and not from a variable or a default."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in flags.items() if source(name) is ParameterSource.COMMANDLINE}


def filename(holds: str) -> Callable[[F], F]:
    text = f"Read {holds} from a file, and make no connection. Repeatable; - is standard input."
    return file_option("-f", "--filename", "files", multiple=True, help=text)


output = option(
    "-o",
    "--output",
    "output_format",
    type=click.Choice(Format, case_sensitive=False),
    default="text",
    metavar="FORMAT",
    help="One of text, wide, json and yaml.",
)

_POLICY, _CLUSTER, _FLEET = "Policy flags", "Connection flags", "Fleet flags"

selection = _all(
    file_option(
        "--policy",
        section=_POLICY,
        help="The policy, or the chart's values. Without it, the installed release's applies, else the defaults.",
    ),
    option(
        "--deployed",
        is_flag=True,
        section=_POLICY,
        help="Insist on an installed release. For a fleet's release, use its clusters.",
    ),
    option("-n", "--namespace", metavar="NAME", section=_POLICY, help="Use the release in this namespace."),
    file_option(
        "--kubeconfig",
        section=_CLUSTER,
        help="The default is $KUBECONFIG, then the pod's service account, then ~/.kube/config.",
    ),
    option("--context", metavar="NAME", section=_CLUSTER, help="The kubeconfig's context, if not its current one."),
    option(
        "--as",
        "as_user",
        type=values.user_or_group,
        metavar="USER",
        section=_CLUSTER,
        help="Act as this user, on every cluster.",
    ),
    option(
        "--as-group",
        "as_groups",
        type=values.user_or_group,
        metavar="GROUP",
        multiple=True,
        section=_CLUSTER,
        help="A group of that user. Repeatable.",
    ),
    option(
        "--request-timeout",
        type=values.timeout,
        metavar="TIME",
        section=_CLUSTER,
        help="How long a command waits for one request, such as 5s or 1m; 0 is no limit. Not for the controller.",
    ),
    file_option(
        "--management-kubeconfig", section=_CLUSTER, help="The cluster in which Cluster API runs, if it is another."
    ),
    _folder_option("--kubeconfig-dir", section=_FLEET, help="Use many clusters, each from a file NAME.kubeconfig."),
    option(
        "--trust-kubeconfigs",
        is_flag=True,
        section=_FLEET,
        help="Let those kubeconfigs run plugins and read local files.",
    ),
    option(
        "--discover",
        type=click.Choice(["cluster-api", "secrets"]),
        metavar="MODE",
        section=_FLEET,
        help="Find the clusters in the management cluster. The modes are cluster-api and secrets.",
    ),
    option(
        "--discover-namespace",
        metavar="NAME",
        multiple=True,
        section=_FLEET,
        help="Look only in this namespace. Repeatable.",
    ),
    option(
        "--discover-selector",
        metavar="LABELS",
        section=_FLEET,
        help="Use only the Clusters or Secrets with these labels.",
    ),
    option("--discover-key", metavar="KEY", section=_FLEET, help="The Secrets' key that holds the kubeconfig."),
    _folder_option(
        "--policy-dir", section=_FLEET, help="Holds NAME.yaml for each policy that a discovered cluster can name."
    ),
)


def inspection_with(output_option: Callable[[Any], Any]) -> Callable[[F], F]:
    cluster = option("--cluster", metavar="NAME", section=_FLEET, help="Use only this cluster of the fleet.")
    return _all(output_option, selection, cluster)


inspection = inspection_with(output)  # for each command that reads a cluster
