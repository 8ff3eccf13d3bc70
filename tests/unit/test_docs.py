"""The docs and the program say the same."""

import re
import shlex

import pytest
import yaml

from csr_approver.cli.main import load_command, main
from csr_approver.core.facts import QUESTIONS
from csr_approver.core.reasons import Reason
from csr_approver.core.rules import FIELDS
from csr_approver.policy.file import parse_policy
from dev.programs import ROOT

DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS, ROOT / "charts/csr-approver/README.md"]


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_each_reason_code_has_one_troubleshooting_entry():
    assert sorted(re.findall(r"^### (.+)\n.", page("troubleshooting.md"), re.MULTILINE)) == sorted(Reason)


def test_each_kind_of_problem_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "csr_approver").rglob("*.py"))
    kinds = set(re.findall(r'Problem\(\s*"(\w+)"', source))
    assert kinds
    assert kinds <= set(re.findall(r"`(\w+)`", page("troubleshooting.md")))


def test_the_policy_reference_shows_the_real_defaults_and_valid_examples():
    defaults, *examples = re.findall(r"```yaml\n(.*?)```", page("policy.md"), re.DOTALL)
    assert yaml.safe_load(defaults) == parse_policy(b"{}", "").model_dump(mode="json", by_alias=True)
    assert examples
    for example in examples:
        assert parse_policy(example.encode(), "policy.md").to_json()


def test_the_policy_reference_lists_the_input_of_rules():
    assert set(re.findall(r"`((?:request|node)\.\w+)`", page("policy.md"))) == set(FIELDS)


def test_each_flag_is_documented_and_each_documented_flag_exists():
    options = [option for command in (main, *map(load_command, main.commands)) for option in command.params]
    flags = {name for option in options for name in option.opts if name.startswith("--")}
    assert set(re.findall(r"`(--[a-z-]+)", page("command-line.md"))) - {"--kubelet-certificate-authority"} == flags


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings}


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\((docs/.+\.md)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == DOCS


def test_each_command_in_a_shell_example_has_only_flags_that_exist():
    examples = "".join(block for path in PAGES for block in re.findall(r"```sh\n(.*?)```", path.read_text(), re.DOTALL))
    lines = re.findall(r"(?:^|\| )(?:kubectl )?csr-approver ([^#>&|\n]+)", examples.replace("\\\n", ""), re.MULTILINE)
    assert lines
    for words in map(shlex.split, lines):
        command = main if words[0].startswith("-") else load_command(words[0])
        flags = {name for option in command.params for name in option.opts}
        assert {word for word in words if re.match(r"--?\w", word)} <= flags, words


def test_the_audit_page_lists_every_question():
    table = page("audit.md").partition("These are the questions")[2]
    documented = {
        kind for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for kind in re.findall(r"\w+", cell)
    }
    assert documented - {"question"} == {question.kind for question in QUESTIONS}
