"""Where the operator edits the policy in use, so that the advice prints lines that fit there."""

from csr_approver.cli.selection import Selection
from csr_approver.facts.target import Target
from csr_approver.policy.chart_values import is_bare_policy

_IN_THE_VALUES = ("policy",)


def policy_place(selection: Selection, target: Target | None = None) -> tuple[str, ...]:
    """The keys that the policy stands under: none in a policy file, else those in the chart's values."""
    if target and target.release:
        for name, document in target.release.policies.items():
            if name is not None and document.source == target.policy_source:
                return "fleet", "policies", name
        return _IN_THE_VALUES
    if selection.policy is None and selection.policy_dir is None:
        return _IN_THE_VALUES  # There is no policy yet, and the chart is how one gets installed.
    document = selection.policy_files.default()
    if target and target.policy_source != document.source:
        return ()  # one of the files in --policy-dir
    return () if is_bare_policy(document.data(), document.source) else _IN_THE_VALUES
