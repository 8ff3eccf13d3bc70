"""The output that the manual shows is what the commands print.

Each `$` line of a `console` block runs in a shell, against the cluster below. In a sample, `...` stands for any text.
`UPDATE_SAMPLES=1 make test ARGS=tests/integration/test_samples.py` rewrites the samples that differ.
"""

import os
import re
import subprocess

import pytest

from dev.approver import SCRIPT
from dev.objects import CONTROL_PLANE, bootstrap, node, serving
from dev.processes import clean_environment
from dev.programs import ROOT, program
from tests.support.planes import emptied_afterwards

PAGES = ("README.md", "docs/command-line.md", "docs/audit.md")
# What differs from run to run.
VARYING = {
    "TIME": r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    "UID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "PEM": r"LS0tLS1CRUdJT[\w+/=]+",  # in base64
    "AGE": r"\b\d+[smhd]\b *",  # with the padding of its column
    "NUMBER": r'(?<=": )(\d{10}(\.\d+)?|\d+\.\d+)|(?<=ageSeconds": )\d+|(?<=resourceVersion": )"\d+"',
}


def samples():
    for page in PAGES:
        for block in re.findall(r"^```console\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE):
            for command, shown in re.findall(r"^\$ (.+)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                yield pytest.param(page, command, shown, id=f"{page}: {command}")


@pytest.fixture(scope="module")
def cluster(shared_plane):
    """worker-2 has written worker-1's IP into its own Node, as in `make demo`, and a token asks for worker-1's name."""
    with emptied_afterwards(shared_plane) as plane:
        plane.approver_token()
        plane.api.put_node(node("cp-1", "cp-1", "192.0.2.10", labels=CONTROL_PLANE))
        plane.api.put_node(node("worker-1", "worker-1", "192.0.2.11"))
        plane.api.put_node(node("worker-2", "worker-2", "192.0.2.12", "192.0.2.11"))
        plane.api.file(bootstrap("worker-1", name="csr-4fz7q"))
        plane.api.file(serving("worker-2", "worker-2", "192.0.2.11", name="forged"))
        yield plane


def masked(text):
    for name, pattern in VARYING.items():
        text = re.sub(pattern, name, text)
    return text


def is_shown_by(sample, printed):
    return bool(re.fullmatch(".*".join(map(re.escape, masked(sample).split("..."))), masked(printed), re.DOTALL))


@pytest.mark.parametrize(("page", "command", "shown"), list(samples()))
def test_a_sample_is_what_its_command_prints(cluster, tmp_path, page, command, shown):
    assert command.startswith("csr-approver ")
    assert "certificates" not in command.split(), "the API server would connect to the Nodes' addresses"
    path = os.pathsep.join(map(str, [SCRIPT.parent, program("jq").parent, os.defpath]))
    environment = clean_environment({"KUBECONFIG": str(cluster.admin_kubeconfig), "HOME": str(tmp_path), "PATH": path})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 120}
    printed = subprocess.run(command, shell=True, env=environment, cwd=tmp_path, **options).stdout
    if is_shown_by(shown, printed):
        return
    if os.environ.get("UPDATE_SAMPLES"):
        text = (ROOT / page).read_text()
        (ROOT / page).write_text(text.replace(f"$ {command}\n{shown}", f"$ {command}\n{printed}"))
    pytest.fail(f"{page} shows:\n{shown}\nBut the command prints:\n{printed}")


def test_only_what_varies_or_is_left_out_may_differ():
    assert is_shown_by("a   5s    hold\n...\nend\n", "a   12s   hold\nmore\nlines\nend\n")
    assert not is_shown_by("a   5s    hold\n", "a   5s    deny\n")
    assert not is_shown_by("a\n", "a\nmore\n")
