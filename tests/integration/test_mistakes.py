"""A newcomer's mistakes: one message each, with the cause and the cure."""

import shlex
import socket

import pytest
import yaml

from dev import approver, rbac
from dev.objects import CLIENT_SIGNER, node, renewal, serving
from dev.processes import free_port


def refusal(*arguments, **options):
    result = approver.run(*arguments, **options)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1), result.stderr
    return result.stderr


def test_no_kubeconfig(tmp_path):
    assert "no kubeconfig: pass --kubeconfig" in refusal()
    assert "No such file" in refusal("--kubeconfig", tmp_path / "none")
    assert "$KUBECONFIG names no file" in refusal(env={"KUBECONFIG": str(tmp_path / "none")})


def test_an_unknown_context(kubeconfig):
    assert "no context named prod; use one of: local" in refusal("--kubeconfig", kubeconfig, "--context", "prod")


def test_each_flag_is_an_environment_variable_too(kubeconfig):
    variables = {"CSR_APPROVER_KUBECONFIG": str(kubeconfig), "CSR_APPROVER_CONTEXT": "prod"}
    assert "no context named prod" in refusal(env=variables)
    assert "no context named typed" in refusal("--context", "typed", "status", env=variables)


def test_a_port_in_use(kubeconfig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = refusal("--kubeconfig", kubeconfig, "--metrics-bind-address", address)
    assert f"{address}: Address already in use; pass another --metrics-bind-address" in message


def test_a_faulty_policy_stops_the_start(kubeconfig, policy_file):
    assert "did you mean deny?" in refusal("--kubeconfig", kubeconfig, "--policy", policy_file({"denny": "never"}))


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        ("csrs", "list certificatesigningrequests"),
        ("approval", "patch certificatesigningrequests/approval"),
        ("signers", "approve signers (kubernetes.io/kubelet-serving)"),
        ("reviews", "create subjectaccessreviews"),
        ("nodes", "list nodes"),
    ],
)
def test_a_missing_permission_is_named_once_and_granting_it_is_enough(api, kubeconfig, launch, rule, named):
    rbac.service_account(api, "csr-approver", [value for key, value in rbac.APPROVER_RULES.items() if key != rule])
    api.put_node(node("n1", "n1"))
    name = api.file(serving("n1", "n1"))
    controller = launch("--kubeconfig", kubeconfig)
    controller.wait_for(lambda: controller.metric("api_requests_total", code="403") >= 2, "a retry")
    (message,) = controller.messages("permission")
    assert named in message
    assert (api.state(name), controller.get("/healthz")[0]) == ("Pending", 200)
    rbac.service_account(api, "csr-approver", rbac.APPROVER_RULES.values())
    controller.await_decision(name, "approve", timeout=60)


def test_a_right_to_approve_that_is_revoked_later_is_named(api, start):
    controller = start()
    rbac.service_account(api, "csr-approver", [rule for key, rule in rbac.APPROVER_RULES.items() if key != "signers"])
    what = {"verb": "approve", "resource": "signers", "name": CLIENT_SIGNER}
    rbac.await_access(api, {"user": "system:serviceaccount:kube-system:csr-approver"}, what, allowed=False)
    api.file(renewal("n1"))
    assert "not permitted to approve" in controller.await_message("approve signers")


def test_an_administrators_rights_are_checked_with_one_request(plane, proxy, start, tmp_path):
    user = yaml.safe_load(plane.admin_kubeconfig.read_text())["users"][0]["user"]
    start(kubeconfig=plane.kubeconfig(tmp_path / "admin", user, server=proxy.url))
    asked = [seen.body for seen in proxy.requests("create", "selfsubjectaccessreviews")]
    assert len([body for body in asked if b"configmaps" not in body]) == 1


def test_nodes_that_lack_the_serving_role_get_commands_that_work(plane, api, start):
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    api.put_node(node("n1", "n1"))
    controller, name = start(), api.file(serving("n1", "n1"))
    controller.await_decision(name, "hold", "NotAuthorized")
    (message,) = controller.messages("selfnodeserver")
    for command in message.partition("Run: ")[2].split(" && "):
        plane.kubectl(*shlex.split(command)[1:])
    controller.await_decision(name, "approve", timeout=60)
    plane.kubectl("delete", "clusterrole", "csr-approver:selfnodeserver")
    controller.await_message("nodes pass the serving review now")


def test_an_unreachable_server_is_retried_and_fails_only_readiness(plane, launch, policy_file, tmp_path):
    url = f"https://127.0.0.1:{free_port()}"
    controller = launch(
        "--kubeconfig", plane.kubeconfig(tmp_path / "k", {"token": "t"}, server=url), "--policy", policy_file({})
    )
    controller.wait_for(lambda: controller.metric("api_requests_total") >= 6, "retries")
    (message,) = controller.messages("cannot connect")
    assert url in message
    assert (controller.get("/healthz")[0], controller.get("/readyz")[0], controller.metric("synced")) == (200, 503, 0)
    assert controller.terminate() == 0


def test_the_text_log_has_one_readable_line_for_a_decision(api, start):
    controller = start("--log-format=text")
    api.file(renewal("n1", "mine"))
    (line,) = controller.wait_for(lambda: [x for x in controller.output.splitlines() if "mine" in x], "the line")
    assert line.split(maxsplit=2)[1:] == [
        "info",
        "approve mine from system:node:n1: AutoApproved: "
        "csr-approver recognized a self-renewal request for n1, and every check passed",
    ]


def test_a_namespace_for_the_lease_that_does_not_exist(start):
    controller = start("--leader-elect", "--leader-elect-namespace=typo")
    assert 'namespaces "typo" not found' in controller.await_message("cannot create leases")
