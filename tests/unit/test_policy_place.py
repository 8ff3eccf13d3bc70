"""In a fleet, a cluster's policy may be one of several, and a fix's lines must go to that one."""

from types import SimpleNamespace

import yaml

from csr_approver.commands.advice.fix import Fix
from csr_approver.commands.policy_place import policy_place
from csr_approver.documents import Document
from csr_approver.policy.chart_values import policies_in
from csr_approver.policy.store import PolicyFiles


def test_a_releases_named_policy_gets_the_lines_and_its_default_one_does_not():
    release = SimpleNamespace(policies={None: Document("default", b"{}"), "edge": Document("named", b"{}")})
    for source, changed in (("default", [True]), ("named", [False, True])):
        place = policy_place(None, SimpleNamespace(release=release, policy_source=source))
        _, lines = str(Fix("If so, do", {"deny": "never"}, loosens_if="If so", place=place)).split("\n", 1)
        found = policies_in(yaml.safe_dump(yaml.safe_load(lines)).encode(), "values.yaml")
        assert [one.policy.deny == "never" for one in found] == changed


def test_a_file_in_the_policy_folder_is_a_plain_policy_beside_a_default_in_values(tmp_path):
    (values := tmp_path / "values.yaml").write_text("policy: {deny: never}")
    selection = SimpleNamespace(policy=values, policy_dir=tmp_path, policy_files=PolicyFiles(values, tmp_path))
    for file, place in ((values, ("policy",)), (tmp_path / "edge.yaml", ())):
        assert policy_place(selection, SimpleNamespace(release=None, policy_source=str(file))) == place
