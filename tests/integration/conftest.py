"""One real control plane for each test worker, emptied after each test."""

from contextlib import ExitStack
from itertools import count

import pytest
import yaml

from dev.approver import Approver
from dev.cluster_api import ClusterApi
from dev.controlplane import ControlPlane
from tests.support.forking import fork_or_exec
from tests.support.planes import emptied_afterwards
from tests.support.proxy import Proxy


@pytest.fixture(autouse=True)
def quick_starts(monkeypatch, pytestconfig):
    if not pytestconfig.getoption("no_fork"):
        monkeypatch.setattr(Approver, "start_child", staticmethod(fork_or_exec))


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture
def plane(shared_plane):
    """With kubeadm's bindings, and no signer or approver."""
    with emptied_afterwards(shared_plane):
        yield shared_plane


@pytest.fixture
def api(plane):
    return plane.api


@pytest.fixture(scope="module")
def second_plane(tmp_path_factory):
    """Few files need it, and an idle one costs CPU time too."""
    with ControlPlane(tmp_path_factory.mktemp("second")) as plane:
        yield plane


@pytest.fixture
def other(second_plane):
    with emptied_afterwards(second_plane):
        yield second_plane.api


@pytest.fixture
def cluster_api(other):
    """Makes the second plane a management cluster."""
    objects = ClusterApi(other)
    objects.install()
    yield objects
    objects.uninstall()


@pytest.fixture
def signer(plane):
    with plane.controller_manager("csrsigning", "--kube-api-qps=500", "--kube-api-burst=500") as process:
        yield process


@pytest.fixture
def token(plane):
    return plane.approver_token()


@pytest.fixture
def kubeconfig(plane, token, tmp_path):
    """A service account with the least that the approver needs."""
    return plane.kubeconfig(tmp_path / "approver.kubeconfig", {"token": token})


@pytest.fixture
def proxy(plane, token, tmp_path):
    """In front of the API server; `proxy.kubeconfig` is the same account, through it."""
    with Proxy(plane) as proxy:
        proxy.kubeconfig = plane.kubeconfig(tmp_path / "proxied.kubeconfig", {"token": token}, server=proxy.url)
        yield proxy


@pytest.fixture
def policy_file(tmp_path):
    numbers = count()

    def write(policy):
        path = tmp_path / f"policy-{next(numbers)}.yaml"
        path.write_text(yaml.safe_dump(policy))
        return path

    return write


@pytest.fixture
def launch(plane, tmp_path):
    """Starts the program with just these arguments. No run of it may log a traceback."""
    started = []
    with ExitStack() as stack:

        def launch(*arguments, **options):
            started.append(stack.enter_context(Approver(tmp_path / f"{len(started)}.log", *arguments, **options)))
            return started[-1]

        yield launch
    for approver in started:
        assert "Traceback" not in approver.output


@pytest.fixture
def start(launch, kubeconfig, policy_file):
    """Starts the controller, and waits until it is ready."""

    def start(*arguments, policy=None, kubeconfig=kubeconfig):
        flags = ["--policy", policy_file(policy)] if policy else []
        return launch("--kubeconfig", kubeconfig, *flags, *arguments).ready()

    return start
