"""Approving with each kind of credential, also while it changes under us. See also test_beside_kubectl.py."""

import json
import sys

import pytest

from dev import approver, rbac
from dev.controlplane import API_NAME
from dev.objects import renewal, serving
from dev.processes import wait_for
from tests.support.relays import http_tunnel, relay
from tests.support.traffic import Traffic, assert_settled

ACCOUNT = "system:serviceaccount:kube-system:csr-approver"
PLUGIN = """
import datetime, json, pathlib, sys
status = json.loads(pathlib.Path(sys.argv[1]).read_text())
if "fail" in status:
    print(status["fail"])
    sys.exit(1)
if lifetime := status.pop("lifetime", 0):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=lifetime)
    status["expirationTimestamp"] = expiry.isoformat()
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def plugin(folder):
    """A user whose plugin answers with the folder's status.json."""
    arguments = ["-c", PLUGIN, str(folder / "status.json")]
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": arguments}}


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").rename(path)


def approves_with(api, kubeconfig):
    name = api.file(renewal("n1"))
    result = approver.run("--once", f"--policy={approver.DEFAULT_POLICY}", "--kubeconfig", kubeconfig)
    assert (result.returncode, api.state(name)) == (0, "Approved"), result.stderr


def revocable_token(api):
    """A token, and a function that makes it worthless."""
    secrets = "/api/v1/namespaces/kube-system/secrets"
    secret = api.call("POST", secrets, {"metadata": {"generateName": "anchor-"}})["metadata"]["name"]
    spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": secret}}
    answer = api.call("POST", "/api/v1/namespaces/kube-system/serviceaccounts/csr-approver/token", {"spec": spec})
    return answer["status"]["token"], lambda: api.call("DELETE", f"{secrets}/{secret}")


@pytest.mark.usefixtures("token")
@pytest.mark.parametrize("form", ["inline", "in files beside the kubeconfig", "from a plugin"])
def test_a_client_certificate(plane, api, tmp_path, form):
    certificate, key = plane.authority.issue(ACCOUNT)
    (tmp_path / "c.crt").write_bytes(certificate)
    (tmp_path / "c.key").write_bytes(key)
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    (tmp_path / "status.json").write_text(json.dumps(status))
    user = {
        "inline": plane.certificate_user(ACCOUNT),
        "in files beside the kubeconfig": {"client-certificate": "c.crt", "client-key": "c.key"},
        "from a plugin": plugin(tmp_path),
    }[form]
    path = plane.kubeconfig(tmp_path / "k", user)
    before = path.read_bytes()
    approves_with(api, path)
    assert path.read_bytes() == before


def test_proxy_url_is_honoured_and_the_certificate_is_still_read(plane, api, token, tmp_path):
    asked = []

    with relay(plane, http_tunnel(asked)) as port:
        path = plane.kubeconfig(tmp_path / "k", {"token": token}, proxy_url=f"http://127.0.0.1:{port}")
        api.file(serving("n1", "n1"))
        result = approver.run("--once", f"--policy={approver.DEFAULT_POLICY}", "--kubeconfig", path)
    assert asked[0] == "127.0.0.1"
    assert API_NAME in result.stderr


@pytest.mark.usefixtures("token")
@pytest.mark.parametrize("source", ["a token file", "a plugin"])
def test_a_401_fetches_the_rotated_token_from(plane, api, launch, tmp_path, source):
    def install(token):
        replace(tmp_path / "token", f"{token}\n")
        replace(tmp_path / "status.json", json.dumps({"token": token}))

    (old, revoke), (new, _) = revocable_token(api), revocable_token(api)
    install(old)
    traffic = Traffic(api, every=0.3)
    user = {"tokenFile": "token"} if source == "a token file" else plugin(tmp_path)
    controller = launch("--kubeconfig", plane.kubeconfig(tmp_path / "k", user)).ready()
    with traffic:
        traffic.more(5)
        install(new)
        revoke()
        wait_for(lambda: controller.metric("api_requests_total", code="401"), "the old token to be refused", 45)
        traffic.more(5)
    assert_settled(api, controller)
    assert controller.metric("api_requests_total", code="401") < 30
    assert old not in controller.output
    assert new not in controller.output


def test_a_plugin_is_run_again_at_expiry_and_while_it_fails_nothing_is_sent(plane, api, proxy, token, launch, tmp_path):
    status, new = tmp_path / "status.json", rbac.token_of(api, "csr-approver")
    replace(status, json.dumps({"token": token, "lifetime": 12}))
    traffic = Traffic(api)
    controller = launch("--kubeconfig", plane.kubeconfig(tmp_path / "k", plugin(tmp_path), server=proxy.url)).ready()
    with traffic:
        replace(status, json.dumps({"fail": f"could not renew {token}"}))
        assert "exited with 1" in controller.await_message("the exec plugin")
        traffic.more(5)
        replace(status, json.dumps({"token": new}))
        traffic.more(5)
    assert_settled(api, controller)
    assert {seen.authorization for seen in proxy.seen} == {f"Bearer {token}", f"Bearer {new}"}
    assert token not in controller.output
