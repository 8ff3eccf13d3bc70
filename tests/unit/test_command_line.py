"""Help, completion, the kubectl plugin, signals, and the values that flags take."""

import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys

import click
import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli import values
from csr_approver.cli.main import load_command, main
from csr_approver.fleet.discovery import MODES
from csr_approver.yaml_text import to_yaml
from dev import approver
from dev.processes import clean_environment
from dev.programs import program
from tests.support.startup import with_signal_at_import

COMMANDS = {"": main, **{name: load_command(name) for name in main.commands}}


@pytest.fixture
def shell(tmp_path):
    """Runs a program with our scripts on its PATH, and no kubeconfig."""
    path = os.pathsep.join([str(approver.SCRIPT.parent), os.defpath])
    env = clean_environment({"HOME": str(tmp_path), "PATH": path})
    return lambda *command: subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path, timeout=60)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_every_word_of_every_flag_and_examples_that_parse(name):
    command = COMMANDS[name]
    text = CliRunner().invoke(main, [*name.split(), "--help"], prog_name="csr-approver", terminal_width=60).stdout
    sentences = [flag.help for flag in command.params if isinstance(flag, click.Option)]
    if command is main:
        sentences += [other.help.partition("\n")[0] for other in COMMANDS.values() if other is not main]
    for sentence in sentences:
        assert sentence.endswith(".")
        assert sentence in " ".join(text.split())
    examples = re.findall(r"^  # .+\n  csr-approver ?([^>\n]*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example)
        COMMANDS.get(words[0], main).make_context(name, words[1:] if words[0] in COMMANDS else words)


def test_the_help_and_the_completion_of_commands_import_no_library_but_click(shell):
    code = (
        "import sys; before = set(sys.modules); import csr_approver.__main__; from csr_approver.cli.main import main; "
        "from csr_approver.commands.completion import answer_kubectl; "
        "main(['--help'], standalone_mode=False); answer_kubectl(main, ['']); "
        "print(*sorted({name.split('.')[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names))"
    )
    assert shell(sys.executable, "-c", code).stdout.endswith("\n:4\nclick csr_approver\n")


def test_discover_offers_the_modes_that_exist():
    assert [flag.type.choices for flag in main.params if flag.name == "discover"] == [tuple(MODES)]


def test_no_variable_answers_a_question_or_narrows_a_check():
    flags = [flag for command in COMMANDS.values() for flag in command.params if isinstance(flag, click.Option)]
    assert {flag.name for flag in flags if not flag.envvar} == {"yes", "selector", "version"}


def test_kubectl_runs_the_plugin_and_its_bare_name_gives_help(shell):
    bare = shell(program("kubectl"), "csr-approver")
    assert (bare.returncode, bare.stdout.split("[")[0]) == (0, "Usage: kubectl csr-approver ")
    assert "\n  kubectl csr-approver status\n" in bare.stdout
    wrong = shell(program("kubectl"), "csr-approver", "explain")
    assert wrong.returncode == 2
    assert "Try 'kubectl csr-approver explain --help'" in wrong.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["s"], ["status", "suggest-policy", ":4"]),
        (["--context", "prod", "status", "--as"], ["--as", "--as-group", ":4"]),
        (["explain", "-o", "y"], ["yaml", ":4"]),
        (["explain", "-f", ""], [":0"]),
        (["status", "--kubeconfig-dir", ""], [":16"]),
    ],
)
def test_kubectl_completes_the_plugin(shell, words, expected):
    answer = shell(program("kubectl"), "__complete", "csr-approver", *words).stdout
    assert "..." not in answer
    assert [line.split("\t")[0] for line in answer.splitlines()] == expected


def test_bash_completes_commands_flags_and_choices(shell):
    script = """
        source <(csr-approver completion bash)
        function=$(complete -p csr-approver | grep -o '_[a-z_]*_completion')
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=(); $function $1; echo "${COMPREPLY[@]}"; }
        try csr-approver ce; try csr-approver status --no; try csr-approver preflight -o w
    """
    assert shell("bash", "--norc", "-c", script).stdout == "certificates\n--node\nwide\n"


NEEDED = {"approve": "a --reason r", "deny": "a --reason r", "explain": "a", "completion": "bash"}


@pytest.mark.parametrize(
    ("arguments", "env", "code"),
    [
        *((f"{name} {NEEDED.get(name, '')}", {}, 143) for name in main.commands),
        ("--once", {}, 143),
        ("", {"CSR_APPROVER_ONCE": "true"}, 143),
        ("", {"CSR_APPROVER_ONCE": "false"}, 0),
        ("--context status", {}, 0),
    ],
)
def test_a_signal_at_the_start_gives_exit_0_only_for_the_controller(tmp_path, arguments, env, code):
    result = approver.run(*arguments.split(), env=env | with_signal_at_import(tmp_path, "click", signal.SIGTERM))
    assert (result.returncode, result.stdout, result.stderr) == (code, "", "")


def test_a_signal_is_not_lost_when_the_work_ends_before_it_can_be_cancelled(shell):
    code = (
        "import signal; from csr_approver.cli import loop\n"
        "async def work(): signal.raise_signal(signal.SIGINT)\n"
        "loop.run(work()); print('went on')"
    )
    result = shell(sys.executable, "-c", code)
    assert (result.returncode, result.stdout) == (130, "")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5", 5),
        ("5s", 5),
        ("1m", 60),
        ("1h30m", 5400),
        ("1.5s", 1.5),
        ("500ms", 0.5),
        ("0", math.inf),
        ("0s", math.inf),
    ],
)
def test_durations_are_read_as_kubectl_reads_them(text, seconds):
    assert values.timeout(text) == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((["status", f"--request-timeout={t}"], "is not a duration") for t in ("", "1.5", "-1s", "5 s", "1w", "1m5")),
        (["--request-timeout=5s"], "--request-timeout is for the commands"),
        (["status", "--as="], "the name is empty"),
        (["explain", "csr/"], "the name is empty"),
        (["approve", "node/n1", "--reason=r"], "node/n1 is not NAME or csr/NAME"),
        (["certificates", "csr/a"], "csr/a is not NAME or node/NAME"),
        (["explain", "a", "--node=n1"], "but not both"),
        (["--dry-run", "status"], "--dry-run is for the controller, not status"),
    ],
)
def test_wrong_usage_names_the_rule(arguments, message):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_kubectl_reads_our_yaml_as_the_text_that_it_was(shell, tmp_path):
    texts = ["y", "N", "no", "1e3", "12345e678", "089", "0o17", "1_000", "1.", "1:30", "null", "2026-01-01", "a\n\x1b"]
    data = {f"k{index}": text for index, text in enumerate(texts)}
    written = to_yaml({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
    (tmp_path / "a.yaml").write_text(written)
    read = shell(program("kubectl"), "label", "--local", "-f", "a.yaml", "a=b", "-o", "json")
    assert json.loads(read.stdout)["data"] == yaml.safe_load(written)["data"] == data


def test_check_policy_gives_its_result_as_data_too():
    result = CliRunner().invoke(
        main, ["check-policy", "-", "--strict", "-oyaml"], input="serving: {dnsNames: [worker-*]}"
    )
    found = yaml.safe_load(result.stdout)
    assert (result.exit_code, found["policies"][0]["changed"], len(found["warnings"])) == (1, ["serving"], 1)
