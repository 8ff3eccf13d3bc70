"""Ordinary clusters on a real API server: they pass, or they do after following what `explain` advises."""

import json
import ssl
from types import SimpleNamespace

import pytest

from dev import rbac
from dev.api import NODES
from dev.approver import run
from dev.objects import CONTROL_PLANE, bootstrap, node, renewal, serving
from dev.processes import output_of, wait_for
from dev.programs import program
from tests.support.advice import merged, step_about
from tests.support.creating import PUBLIC, created
from tests.support.proxy import Proxy

VIP, SERVICE_IP = "10.10.0.10", "10.96.0.1"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


class Operator:
    def __init__(self, plane, kubeconfig, policy_file):
        self.plane, self.kubeconfig, self._policy_file, self.policy = plane, kubeconfig, policy_file, {}

    def kubelet(self, name, *addresses, **options):
        """Registers a Node, files its serving request, and returns that CSR's name."""
        self.plane.api.put_node(node(name, *addresses, **options))
        return self.plane.api.file(serving(name, *addresses))

    def _run(self, *arguments, kubeconfig=None):
        policy = self._policy_file(self.policy)
        result = run(*arguments, "--kubeconfig", kubeconfig or self.kubeconfig, "--policy", policy)
        assert result.returncode in (0, 1), result.stderr
        return result

    def approved(self):
        """Runs the controller once, and returns the CSRs that are then approved."""
        self.log = self._run("--once").stderr
        return {name for name, state in self.plane.api.states().items() if state.startswith("Approved")}

    def explain(self, name, kubeconfig=None):
        result = self._run("explain", name, "-o", "json", kubeconfig=kubeconfig or self.plane.admin_kubeconfig)
        return json.loads(result.stdout)

    def follow(self, name, words):
        """Returns the explanation that it followed."""
        explained = self.explain(name)
        step = step_about(explained["advice"], words)
        self.policy = merged(self.policy, step.policy)  # Once it has `policy:`, the file counts as the chart's values.
        for command, *arguments in step.commands:
            if command == "kubectl":
                self.plane.kubectl(*arguments)
            else:
                assert self._run(*arguments, "--yes", kubeconfig=self.plane.admin_kubeconfig).returncode == 0
        return explained


@pytest.fixture
def operator(plane, kubeconfig, policy_file):
    return Operator(plane, kubeconfig, policy_file)


@pytest.fixture
def certificate_lists(plane):
    def issue(*names):
        plane.issue_server_certificate(names)
        issued = (plane.folder / "server.crt").read_text()
        wait_for(lambda: ssl.get_server_certificate(("127.0.0.1", plane.port)) == issued, "the new certificate", 90)

    yield issue
    issue()


def test_control_plane_nodes_share_the_vip_and_a_worker_neither_gets_it_nor_blocks_them(operator, certificate_lists):
    certificate_lists(VIP)
    first, second = operator.kubelet("cp-1", "10.10.0.1", VIP, labels=CONTROL_PLANE), operator.kubelet("cp-2", VIP)
    worker = operator.kubelet("w1", "w1", "10.10.0.21", VIP)
    assert operator.approved() == {first}
    operator.follow(second, "give it the control-plane label")
    assert operator.approved() == {first, second}
    assert "sharedAddresses" not in json.dumps(operator.explain(worker))


def test_a_certificate_that_lists_workers_or_has_a_wildcard(operator, certificate_lists):
    certificate_lists(VIP, "w1", "10.10.0.21", "*.wild.example")
    listed, wild = operator.kubelet("w1", "w1", "10.10.0.21"), operator.kubelet("w2.wild.example", "w2.wild.example")
    assert operator.approved() == set()
    assert "under *.wild.example" in operator.follow(wild, "has a wildcard")["message"]
    operator.follow(listed, "the certificate lists workers")
    assert operator.approved() == {listed, wild}
    for number, address in enumerate(("w1", "10.10.0.21", "w2.wild.example", VIP)):
        operator.kubelet(f"third-{number}", address)
    assert operator.approved() == {listed, wild}


@pytest.fixture
def behind_a_proxy(operator, plane, token, tmp_path):
    certificate, key = plane.authority.issue("proxy", addresses=["rancher.example.test", "127.0.0.1"])
    (tmp_path / "server.crt").write_bytes(certificate)
    (tmp_path / "server.key").write_bytes(key)
    with Proxy(SimpleNamespace(url=plane.url, ca=plane.ca, folder=tmp_path)) as proxy:
        operator.kubeconfig = plane.kubeconfig(tmp_path / "proxied", {"token": token}, server=proxy.url)
        yield


def test_behind_a_proxy_where_nothing_tells_requests_wait_for_the_key(operator, behind_a_proxy):
    honest = operator.kubelet("w1", "10.10.0.21")
    assert operator.approved() == set()
    explained = operator.explain(honest, operator.kubeconfig)
    assert explained["reason"] == "APIServerUnknown"
    assert "in serving.apiServerAddresses" in explained["advice"]

    operator.policy = {"serving": {"apiServerAddresses": [VIP]}}
    for number, address in enumerate((VIP, SERVICE_IP, "127.0.0.1")):
        operator.kubelet(f"third-{number}", address)
    assert operator.approved() == {honest}
    assert "the API server has 127.0.0.1 (the host that we connect to)" in operator.log


def test_behind_a_proxy_the_cluster_tells_the_api_servers_addresses(operator, behind_a_proxy, api):
    endpoints = {"addressType": "IPv4", "endpoints": [{"addresses": ["10.10.0.1"]}]}
    kubeconfig = f"apiVersion: v1\nkind: Config\nclusters:\n- name: ''\n  cluster: {{server: 'https://{VIP}:6443'}}\n"
    honest = {operator.kubelet("w1", "10.10.0.21"), operator.kubelet("cp-1", "10.10.0.1", VIP, labels=CONTROL_PLANE)}
    for number, address in enumerate(("10.10.0.1", VIP)):
        operator.kubelet(f"third-{number}", address)
    with (
        created(api, SLICES, {"metadata": {"name": "kubernetes"}} | endpoints),
        created(api, PUBLIC, {"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": kubeconfig}}),
    ):
        assert operator.approved() == honest
    assert f"the API server has {VIP} (in its EndpointSlice or cluster-info)" in operator.log


def test_a_pool_with_a_second_name(operator):
    pool = [operator.kubelet(f"w{n}", f"w{n}", f"mgmt-w{n}.corp.test") for n in range(3)]
    assert operator.follow(pool[0], "If a whole pool")["reason"] == "ForeignName"
    operator.kubelet("third", "mgmt-w9.corp.test")
    assert operator.approved() == set(pool)


def test_the_advised_command_approves_an_operators_request(operator, api):
    name = "*.minio-hl.tenant.svc.cluster.local"
    request = api.file(serving(name, name, username="minio-operator", groups=["system:masters"]))
    assert operator.follow(request, "approve it with kubectl")["reason"] == "NotFromANode"
    assert api.state(request) == "Approved"


def test_a_kubelet_with_a_wrong_user_name_is_held_with_the_cause(operator, api):
    rbac.bind(api, "mapped-nodes", "system:node-bootstrapper", "system:nodes")
    rbac.await_review(api, "", "system:nodes", allowed=True)
    request = api.file(serving("w1", "w1", username="arn:aws:iam::111122223333:role/node"))
    assert "must authenticate as system:node:w1" in operator.follow(request, "correct the user name")["message"]
    assert operator.approved() == set()


def test_vms_whose_only_ip_is_the_nat_address(operator):
    requests = [operator.kubelet(f"vm{n}", f"vm{n}", "10.0.2.15") for n in range(5)]
    explained = operator.follow(requests[0], "set the kubelet's --node-ip")
    assert "10.0.2.15 also belongs to 4 Nodes" in explained["message"]
    assert "sharedAddresses" not in json.dumps(explained)
    fixed = {operator.kubelet(f"vm{n}", f"vm{n}", f"192.168.56.{n + 1}") for n in range(5)}
    assert operator.approved() == fixed


def test_a_node_named_after_loopback(operator):
    named = operator.kubelet("localhost", "localhost", "10.10.0.21")
    operator.kubelet("w2", "localhost.localdomain", "10.10.0.22")
    operator.follow(named, "If you cannot rename the machine")
    operator.kubelet("third", "localhost")
    assert operator.approved() == {named}


def test_a_renamed_node_bootstraps_again(operator, api):
    # This API server, unlike 1.29, refuses such a request from a member of system:nodes, so these have another group.
    rbac.bind(api, "renamed-nodes", "system:node-bootstrapper", "renamed")
    rbac.await_review(api, "", "renamed", allowed=True)
    renamed = api.file(renewal("new", username="system:node:old", groups=["renamed"]))
    message = operator.follow(renamed, "The node was renamed")["message"]
    assert "renamed" in message
    assert "role" not in message
    api.file(renewal("new", username="system:node:third", groups=["renamed"]))
    again = api.file(bootstrap("new"))
    assert operator.approved() == {again}


def test_a_control_plane_node_rejoins_and_keeps_its_label(operator, api):
    later = operator.kubelet("cp-1", "192.0.2.1", ready="Unknown", labels=CONTROL_PLANE)
    rejoin, _ = api.file(bootstrap("cp-1")), api.file(bootstrap("cp-1", username="system:bootstrap:zzzzzz"))
    assert operator.follow(rejoin, "If you cannot make a token")["reason"] == "NodeIsControlPlane"
    assert operator.approved() == {rejoin, later}


@pytest.mark.parametrize("name", ["cp-1.corp.test", ".".join(["a" * 62] * 4)], ids=["an FQDN", "the longest name"])
def test_the_advised_kubeadm_command_makes_a_token_that_takes_over_a_silent_node(operator, plane, api, tmp_path, name):
    api.put_node(node(name, ready="Unknown", labels=CONTROL_PLANE))
    advice = operator.explain(api.file(bootstrap(name)))["advice"]
    ((_, *arguments),) = step_about(advice, "If you are rebuilding").commands
    join = output_of(program("kubeadm"), *arguments, "--kubeconfig", plane.admin_kubeconfig).split()
    token = join[join.index("--token") + 1]
    as_token = f"--kubeconfig={plane.kubeconfig(tmp_path / 'token', {'token': token})}"
    try:
        plane.kubectl(as_token, "create", "-f", "-", stdin=json.dumps(bootstrap(name, "rebuilt")))
        assert operator.approved() == {"rebuilt"}
    finally:
        plane.kubectl("-n", "kube-system", "delete", "secret", f"bootstrap-token-{token[:6]}")


def test_a_stolen_tokens_request_stays_dead_after_the_node_is_deleted(operator, plane, api):
    plane.kubectl("-n", "kube-system", "create", "secret", "generic", "bootstrap-token-abcdef")
    api.put_node(node("w1"))
    theft = api.file(bootstrap("w1"))
    operator.follow(theft, "the token may be stolen")
    assert "bootstrap-token-abcdef" not in plane.kubectl("-n", "kube-system", "get", "secrets")
    api.call("DELETE", f"{NODES}/w1")
    assert operator.approved() == set()
    assert "was denied" in operator.explain(theft)["advice"]


def test_the_advised_commands_grant_the_serving_review(operator, plane, api):
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    request = operator.kubelet("w1", "10.10.0.21")
    assert operator.follow(request, "Nodes lack the role")["reason"] == "NotAuthorized"
    rbac.await_review(api, "selfnodeserver", "system:nodes", allowed=True)
    assert operator.approved() == {request}
    plane.kubectl("delete", "clusterrole", "csr-approver:selfnodeserver")
