"""Installed outside the checkout, from a wheel and from a git URL."""

import shutil
import sys
import zipfile

import pytest

from dev.objects import renewal
from dev.processes import output_of
from dev.programs import ROOT


@pytest.mark.parametrize("route", ["a wheel", "a git URL"])
def test_with_only_its_declared_dependencies_it_approves_when_installed_from(api, kubeconfig, tmp_path, route):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    if route == "a wheel":
        output_of(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=source)
        (package,) = tmp_path.glob("*.whl")
        assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(package).namelist()} == {"csr_approver"}
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-m."],
        ):
            output_of("git", *step, cwd=source)
        package = f"git+file://{source}"
    output_of(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    output_of(
        sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", package, cwd=tmp_path
    )
    shutil.rmtree(source)

    for program in ([venv / "bin/csr-approver"], [venv / "bin/python", "-m", "csr_approver"]):
        name = api.file(renewal("n1"))
        assert "1 approved" in output_of(*program, "--once", "--kubeconfig", kubeconfig, cwd=tmp_path)
        assert api.state(name) == "Approved"
        assert output_of(*program, "--version", cwd=tmp_path).startswith("csr-approver 0.")
