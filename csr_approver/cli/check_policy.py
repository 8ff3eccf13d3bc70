"""`csr-approver check-policy`."""

from pathlib import Path

import click

from csr_approver.cli import output
from csr_approver.cli.inputs import read_input
from csr_approver.cli.output import Format
from csr_approver.core.policy import Policy
from csr_approver.documents import MIB
from csr_approver.policy.chart_values import policies_in
from csr_approver.policy.file import json_schema
from csr_approver.policy.warnings import warnings_about

# A policy may have 1 MiB. In manifests it is indented, and stands beside the chart's other objects.
_MAX_INPUT_BYTES = 4 * MIB


def run(file: Path | None, strict: bool, schema: bool, output_format: Format) -> int:
    if schema:
        output.data(json_schema(), output_format)
        return 0
    if file is None:
        raise click.UsageError("name a policy FILE, or pass --schema")
    data, name = read_input(file, _MAX_INPUT_BYTES)
    policies = policies_in(data, name)
    warnings = [warning for policy in policies for warning in warnings_about(policy)]
    if not policies:
        warnings.append(f"{name} is empty; check the command that wrote it, or write {{}} for the default policy")
    for warning in warnings:
        output.warning(warning)
    valid = [{"hash": p.digest, "changed": list(p.to_json())} for p in policies or [Policy.model_validate({})]]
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
