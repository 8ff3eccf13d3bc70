"""The former name of Target."""

from csr_approver.facts.target import Target

Deployment = Target
