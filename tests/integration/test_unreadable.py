"""An object that we cannot read affects only itself."""

import json

from dev.api import CSRS, NODES
from dev.approver import Approver, run
from dev.cluster_api import cluster, machine
from dev.discovery import put_cluster
from dev.objects import bootstrap, node, renewal, serving
from tests.support import proxy as faults
from tests.support.startup import with_fault_in_the_store
from tests.support.unreadable import stored_nested


def filed_nested(plane, csr):
    requester = [f"--as={csr['spec']['username']}", *(f"--as-group={group}" for group in csr["spec"]["groups"])]
    return stored_nested(plane, CSRS, csr | {"apiVersion": "certificates.k8s.io/v1"}, *requester)


def test_a_csr_and_a_node_are_named_and_the_rest_is_served_also_after_a_restart(plane, api, start):
    def serves_the_others(approver):
        for csr in (bootstrap("new"), renewal("n1"), serving("n1", "192.0.2.7")):
            approver.await_decision(api.file(csr), "approve")
        approver.await_decision(api.file(bootstrap("deep")), "hold", "NodesUnknown")
        named = sorted(message.partition(" ")[0] for message in approver.messages("nested too deeply"))
        assert named == ["certificatesigningrequests/deep-csr", "nodes/deep"]
        assert (approver.metric("synced"), approver.metric("watch_restarts_total")) == (1, 0)
        assert approver.terminate() == 0

    api.put_node(node("n1", "192.0.2.7"))
    running = start()
    with filed_nested(plane, bootstrap("any", "deep-csr")), stored_nested(plane, NODES, node("deep", "192.0.2.8")):
        serves_the_others(running)
        serves_the_others(start())
        status = run("status", "-ojson", "--kubeconfig", plane.admin_kubeconfig)
        problems = json.dumps(json.loads(status.stdout)["clusters"][0]["problems"])
        assert (status.returncode, "/deep-csr cannot" in problems, "nodes/deep cannot" in problems) == (1, True, True)


def test_a_machine_and_a_cluster_stop_no_other(api, second_plane, cluster_api, kubeconfig, launch, policy_file):
    put_cluster(cluster_api, "fleet/blue", kubeconfig.read_text())
    cluster_api.put(machine("w1"))
    policy = policy_file({"machines": {"enabled": True}})
    flags = "--discover=cluster-api", "--management-kubeconfig", second_plane.admin_kubeconfig, "--policy", policy
    with (
        stored_nested(second_plane, cluster_api.path("machines", "fleet"), machine("deep")),
        stored_nested(second_plane, cluster_api.path("clusters", "fleet"), cluster("deep")),
    ):
        approver = launch(*flags).ready()
        approver.await_decision(api.file(bootstrap("w1")), "approve")
        approver.await_decision(api.file(bootstrap("deep")), "hold", "MachinesUnknown")
        status = run("status", "-ojson", *flags)
        for kind in ("machines", "clusters"):
            named = f"{kind}/deep in namespace fleet cannot be read"
            assert (len(approver.messages(named)), named in status.stdout) == (1, True)
        assert approver.metric("fleet_healthy") == 1
    second_plane.api.call("DELETE", "/api/v1/namespaces/fleet/secrets")


def test_an_answer_that_no_api_server_could_have_stored_fails_only_that_list(api, proxy, launch):
    huge = b'{"metadata": {"resourceVersion": "1"}, "items": [{"a": "%s"}]}' % (b"x" * 15_000_000)
    proxy.inject(faults.stream(huge), "list", "certificatesigningrequests", times=1)
    approver = launch("--kubeconfig", proxy.kubeconfig)
    approver.await_message("larger than the limit of 12 MiB")
    approver.await_decision(api.file(renewal("n1")), "approve")


def test_an_error_in_our_own_code_is_logged_as_ours_with_its_traceback(api, kubeconfig, tmp_path):
    api.file(renewal("n1", "odd"))
    environment = with_fault_in_the_store(tmp_path, "odd")
    with Approver(tmp_path / "log", "--kubeconfig", kubeconfig, env=environment) as approver:
        approver.ready().await_decision(api.file(renewal("n1")), "approve")
        assert len(approver.messages("a fault in csr-approver")) == 1
        assert ("Traceback" in approver.output, "KeyError" in approver.output) == (True, True)
        assert (approver.messages("malformed"), api.state("odd")) == ([], "Pending")
