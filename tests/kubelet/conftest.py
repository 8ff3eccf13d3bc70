"""Moves the run into the sandbox, and gives each test a cluster of its own in which ours is the only approver."""

import secrets
from contextlib import ExitStack

import pytest

from dev import rbac
from dev.approver import Approver
from dev.controlplane import ControlPlane
from dev.objects import BOOTSTRAP_GROUP, BOOTSTRAP_USER
from dev.programs import MissingProgramError
from tests.kubelet import sandbox
from tests.kubelet.node import Node
from tests.support.helm import render


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if sandbox.is_inside():
        return None
    try:
        return sandbox.run(config.invocation_params.args)
    except (MissingProgramError, sandbox.SandboxError) as error:
        raise pytest.UsageError(error) from None
    except KeyboardInterrupt:
        return pytest.ExitCode.INTERRUPTED


@pytest.fixture
def folder(tmp_path_factory):
    """Shorter than `tmp_path`, because it holds sockets."""
    if not sandbox.is_inside():  # pytest calls the hook above only if its command line names this folder.
        pytest.fail("a kubelet may run only in its sandbox: use `make test-kubelet`, without -n", pytrace=False)
    folder = tmp_path_factory.mktemp("k")
    yield folder
    # The logs go with the sandbox. pytest shows this if the test failed.
    for log in sorted(folder.rglob("*.log")):
        print(f"--- the end of {log.name}")
        for line in log.read_text(errors="replace").splitlines()[-15:]:
            print(line[:300])


@pytest.fixture
def lifetime():
    """Of the certificates that the signer issues."""
    return "8760h"


@pytest.fixture
def plane(folder, lifetime):
    with ControlPlane(folder / "plane") as plane:
        plane.controller_manager("csrsigning", f"--cluster-signing-duration={lifetime}")
        yield plane


@pytest.fixture
def chart_token(plane):
    """Of the chart's service account. Nothing here makes pods of its Deployment."""
    plane.kubectl("create", "--filename=-", stdin=render().text)
    rbac.await_review(plane.api, "selfnodeserver", "system:nodes", allowed=True)
    return rbac.token_of(plane.api, "csr-approver")


@pytest.fixture
def start_approver(plane, chart_token, folder):
    """On the default policy, and with the election that the chart turns on."""
    kubeconfig = plane.kubeconfig(folder / "approver.kubeconfig", {"token": chart_token})
    flags = (f"--kubeconfig={kubeconfig}", "--leader-elect", "--leader-elect-namespace=kube-system")
    log = folder / "approver.log"
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Approver(log, *flags)).ready()
    assert "Traceback" not in log.read_text()


@pytest.fixture
def approver(start_approver):
    return start_approver()


@pytest.fixture
def bootstrap_kubeconfig(plane, folder):
    """With a bootstrap token, as `kubeadm token create` makes one."""
    name, secret = BOOTSTRAP_USER.removeprefix("system:bootstrap:"), secrets.token_hex(8)
    token = {
        "metadata": {"name": f"bootstrap-token-{name}"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": name,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": BOOTSTRAP_GROUP,
        },
    }
    plane.api.call("POST", "/api/v1/namespaces/kube-system/secrets", token)
    return plane.kubeconfig(folder / "bootstrap.kubeconfig", {"token": f"{name}.{secret}"})


@pytest.fixture
def node(plane, folder, bootstrap_kubeconfig):
    with Node("worker-1", folder, plane.ca, bootstrap_kubeconfig) as node:
        yield node


@pytest.fixture
def report(capsys):
    """Prints what was measured, also when the test passes."""

    def report(*lines):
        with capsys.disabled():
            print("", *lines, sep="\n    ")

    return report
