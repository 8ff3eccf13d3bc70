"""What a release is made of, and the program installed outside the checkout."""

import shutil
import sys
import zipfile

import pytest

from csr_approver import __version__
from dev.objects import renewal
from dev.processes import output_of
from dev.programs import ROOT, TOOLS, program
from tests.support.helm import Manifest, helm
from tests.support.make import make


@pytest.fixture
def source(tmp_path):
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """It gets only the declared dependencies, and keeps them for the next test."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder := tmp_path_factory.mktemp("venv"))
    return folder


@pytest.fixture
def assert_it_installs_and_approves(api, kubeconfig, policy_file, source, venv, tmp_path):
    policy = policy_file({})

    def check(package):
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
        if (venv / "bin/csr-approver").exists():
            output_of(*pip, "uninstall", "--yes", "csr-approver", cwd=tmp_path)
        output_of(*pip, "install", "--no-compile", package, cwd=tmp_path)
        shutil.rmtree(source)
        for command in ([venv / "bin/csr-approver"], [venv / "bin/python", "-m", "csr_approver"]):
            name = api.file(renewal("n1"))
            assert "1 approved" in output_of(
                *command, "--once", "--kubeconfig", kubeconfig, "--policy", policy, cwd=tmp_path
            )
            assert api.state(name) == "Approved"
            assert output_of(*command, "--version", cwd=tmp_path) == f"csr-approver {__version__}\n"

    return check


def test_make_dist_gives_files_of_one_version_and_the_wheel_approves(source, assert_it_installs_and_approves):
    (source / ".tools").symlink_to(TOOLS)
    make("dist", cwd=source, REGISTRY="registry.example.test/team")
    dist = source / "dist"
    chart, wheel = f"csr-approver-{__version__}.tgz", f"csr_approver-{__version__}-py3-none-any.whl"
    checked = output_of("sha256sum", "--check", "SHA256SUMS", cwd=dist).splitlines()
    manifest = f"csr-approver-{__version__}.yaml"
    assert checked == [f"{name}: OK" for name in (chart, manifest, wheel, f"csr_approver-{__version__}.tar.gz")]
    image = Manifest((dist / manifest).read_text()).container["image"]
    assert image == f"registry.example.test/team/csr-approver:{__version__}"
    assert Manifest(helm("template", dist / chart)).container["image"] == f"localhost/csr-approver:{__version__}"
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(dist / wheel).namelist()} == {"csr_approver"}
    assert_it_installs_and_approves(dist / wheel)


def test_it_approves_when_installed_from_a_git_url(source, assert_it_installs_and_approves):
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-m."],
    ):
        output_of("git", *step, cwd=source)
    assert_it_installs_and_approves(f"git+file://{source}")


def test_the_workflows_pass_actionlint():
    workflows = sorted(ROOT.glob(".github/workflows/*"))
    assert workflows
    assert output_of(program("actionlint"), *workflows, cwd=ROOT) == ""
