"""Builds the Dockerfile with buildah, which needs root here, but no daemon and no registry.

BASE_IMAGE=python:3.13-slim builds on the real base. Without it, debootstrap makes a stand-in: Debian 13 with its own
Python 3.13.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dev.processes import clean_environment
from dev.programs import ROOT, program

TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout.strip()


@pytest.fixture(scope="session")
def buildah(tmp_path_factory):
    """With a store of its own, which is gone afterwards."""
    assert os.geteuid() == 0, "the image's tests need root, for debootstrap and chroot"
    store = tmp_path_factory.mktemp("buildah")
    own = ["--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]
    yield lambda *arguments, **options: run(program("buildah"), *own, *arguments, **options)
    shutil.rmtree(store)


@pytest.fixture(scope="session")
def base(buildah, tmp_path_factory):
    if named := os.environ.get("BASE_IMAGE"):
        return named
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    run(program("debootstrap"), "--variant=minbase", "--include=python3-venv,ca-certificates", "trixie", root)
    shutil.rmtree(root / "var/cache/apt")
    buildah("commit", "--rm", container, "localhost/stand-in")
    return "localhost/stand-in"


@pytest.fixture(scope="session")
def image(buildah, base):
    # pip in the build trusts what this host trusts, in case its index is behind a proxy.
    trust = [f"--volume={TRUSTED}:{TRUSTED}:ro"] if TRUSTED.exists() else []
    buildah("build", "--isolation=chroot", f"--build-arg=BASE={base}", *trust, "--tag=localhost/csr-approver", ROOT)
    return "localhost/csr-approver"


@pytest.fixture(scope="session")
def container(buildah, image):
    return buildah("from", image)
