"""Builds the images, moves the run into the kubelet's sandbox, and gives each test file a cluster of its own."""

import os
import tempfile
from pathlib import Path

import pytest

from dev.programs import KUBERNETES_VERSION, TOOLS, MissingProgramError, program
from tests.kubelet import sandbox
from tests.pod.cluster import FIRST_VERSION, Cluster
from tests.pod.disk import make_disk

DISK = "SANDBOX_MACHINE_DISK"  # It is set only in the sandbox.
CLUSTER = pytest.StashKey()

# It needs two versions of Kubernetes, which `make test-kubeadm-upgrade` names.
collect_ignore = ["test_kubeadm_upgrade.py"] if FIRST_VERSION == KUBERNETES_VERSION else []


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if DISK in os.environ:
        return None
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder:  # The sandbox sees the checkout, and may not see $TMPDIR.
        os.chmod(folder, 0o755)  # The sandbox's root is not ours.
        try:
            for name in ("nft", "/usr/lib/cni/bridge", "buildah"):
                program(name)
            print("Building the images ...", flush=True)
            make_disk(disk := Path(folder, "disk"), {FIRST_VERSION, KUBERNETES_VERSION})
        except MissingProgramError as error:
            raise pytest.UsageError(error) from None
        environment = {DISK: str(disk), "HYPOTHESIS_STORAGE_DIRECTORY": "/run"}  # The checkout is read-only there.
        return sandbox.run(config.invocation_params.args, **environment)


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    """The files run side by side, so each names its own SUBNET."""
    if DISK not in os.environ:  # pytest calls our pytest_cmdline_main only if its command line names this folder.
        pytest.fail("a cluster may run only in its sandbox: use `make test-pod`", pytrace=False)
    with Cluster(tmp_path_factory.mktemp("cluster"), Path(os.environ[DISK]), request.module.SUBNET) as cluster:
        request.node.stash[CLUSTER] = cluster
        yield cluster
        del request.node.stash[CLUSTER]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := item.getparent(pytest.Module).stash.get(CLUSTER, None)):
        report.sections.append(("The cluster", cluster.describe()))
    return report
