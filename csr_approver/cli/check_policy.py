"""`csr-approver check-policy`."""

import json
from pathlib import Path

import click

from csr_approver.cli import options, output
from csr_approver.core.policy_file import json_schema, parse_policy, warnings_about
from csr_approver.documents import MIB


@click.command("check-policy")
@click.argument("file", type=options.PATH, required=False)
@options.option("--schema", is_flag=True, help="Print the policy's JSON Schema instead.")
def check_policy(file: Path | None, schema: bool) -> None:
    """Check a policy file (- for standard input). Exits 0 if it is valid, else 2."""
    if schema:
        return click.echo(json.dumps(json_schema(), indent=2))
    if file is None:
        raise click.UsageError("name a policy FILE, or pass --schema")
    data, name = options.read_input(file, MIB)
    policy = parse_policy(data, name)
    for warning in warnings_about(policy):
        click.echo(f"warning: {warning}", err=True)
    changed = ", ".join(policy.to_json()) or "nothing"
    return output.line(f"valid: policy {policy.digest}, which differs from the defaults in {changed}")
