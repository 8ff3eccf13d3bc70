"""Builds the Dockerfile with buildah, which needs root here, but no daemon and no registry.

BASE_IMAGE=python:3.13-slim builds on the real base. Without it, debootstrap makes a stand-in: Debian 13 with its own
Python 3.13.
"""

import os
import shutil
from pathlib import Path

import pytest

from dev.processes import output_of
from dev.programs import ROOT, program

TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")


@pytest.fixture(scope="session")
def buildah(tmp_path_factory):
    """With a store of its own, which is gone afterwards."""
    assert os.geteuid() == 0, "the image's tests need root, for debootstrap and chroot"
    store = tmp_path_factory.mktemp("buildah")
    own = ["--storage-driver=vfs", f"--root={store}/root", f"--runroot={store}/run"]
    yield lambda *arguments, **options: output_of(program("buildah"), *own, *arguments, **options).strip()
    shutil.rmtree(store)


@pytest.fixture(scope="session")
def base(buildah, tmp_path_factory):
    if named := os.environ.get("BASE_IMAGE"):
        return named
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    output_of(program("debootstrap"), "--variant=minbase", "--include=python3-venv,ca-certificates", "trixie", root)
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
