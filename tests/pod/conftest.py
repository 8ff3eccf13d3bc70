"""Builds the images, moves the run into the kubelet's sandbox, and gives each test file a cluster of its own."""

import os
import tempfile
from pathlib import Path

import pytest

from dev.programs import TOOLS, MissingProgramError, program
from tests.kubelet import sandbox
from tests.pod.cluster import Cluster
from tests.pod.disk import make_disk


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if sandbox.is_inside():
        return None
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:  # The sandbox sees the checkout, and may not see $TMPDIR.
        os.chmod(folder, 0o755)  # The sandbox's root is not ours.
        try:
            for name in ("nft", "/usr/lib/cni/bridge", "buildah"):
                program(name)
            print("Building the images ...", flush=True)
            make_disk(disk := Path(folder, "disk"))
        except MissingProgramError as error:
            raise pytest.UsageError(error) from None
        return sandbox.run(config.invocation_params.args, MACHINE_DISK=str(disk))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        sandbox.folder_with_logs(tmp_path_factory) as folder,
        Cluster(folder, Path(os.environ["MACHINE_DISK"])) as made,
    ):
        yield made


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and "cluster" in item.funcargs:
        report.sections.append(("The cluster", item.funcargs["cluster"].describe()))
    return report
