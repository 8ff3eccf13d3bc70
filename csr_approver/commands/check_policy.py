"""`csr-approver check-policy`."""

from pathlib import Path

import click

from csr_approver.cli import options, output
from csr_approver.cli.help import Command
from csr_approver.cli.options import option
from csr_approver.cli.output import Format
from csr_approver.commands.files import read_input
from csr_approver.policy.chart_values import MAX_FILE_BYTES, policies_in
from csr_approver.policy.file import json_schema
from csr_approver.policy.warnings import warnings_about


@click.command(cls=Command, examples={"Check a policy in CI, and fail on a warning too.": "--strict values.yaml"})
@click.argument("file", type=options.PATH, required=False)
@option("--strict", is_flag=True, help="Exit 1 on a warning.")
@option("--schema", is_flag=True, help="Print the policy's JSON Schema instead.")
@options.output
def check_policy(file: Path | None, strict: bool, schema: bool, output_format: Format) -> int:
    """Check a policy, with no cluster.

    FILE is a policy, the chart's values, a Flux HelmRelease, an Argo CD Application, or the output of `helm template`;
    - is standard input. It exits 0 if the policy is valid, else 2.
    """
    if schema:
        output.data(json_schema(), output_format)
        return 0
    if file is None:
        raise click.UsageError("name a policy FILE, or pass --schema")
    policies = [found.policy for found in policies_in(*read_input(file, MAX_FILE_BYTES))]
    warnings = [warning for policy in policies for warning in warnings_about(policy)]
    for warning in warnings:
        output.warning(warning)
    valid = [{"hash": p.digest, "changed": list(p.to_json())} for p in policies]
    if output_format.is_data:
        output.data({"policies": valid, "warnings": warnings}, output_format)
    if strict and warnings:
        output.error("--strict allows no warning")
        return 1
    if not output_format.is_data:
        for one in valid:
            changed = ", ".join(one["changed"]) or "nothing"
            output.line(f"valid: policy {one['hash']}, which differs from the defaults in {changed}")
    return 0
