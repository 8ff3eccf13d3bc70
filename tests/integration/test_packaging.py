"""Installed outside the checkout, from a wheel and from a git URL."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from dev.objects import renewal
from dev.processes import clean_environment
from dev.programs import ROOT


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=clean_environment())
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["a wheel", "a git URL"])
def test_with_only_its_declared_dependencies_it_approves_when_installed_from(api, kubeconfig, tmp_path, route):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    if route == "a wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=source)
        (package,) = tmp_path.glob("*.whl")
        assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(package).namelist()} == {"csr_approver"}
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-m."],
        ):
            run("git", *step, cwd=source)
        package = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", package, cwd=tmp_path)
    shutil.rmtree(source)

    for program in ([venv / "bin/csr-approver"], [venv / "bin/python", "-m", "csr_approver"]):
        name = api.file(renewal("n1"))
        assert "1 approved" in run(*program, "--once", "--kubeconfig", kubeconfig, cwd=tmp_path)
        assert api.state(name) == "Approved"
        assert run(*program, "--version", cwd=tmp_path).startswith("csr-approver 0.")
