"""An admission webhook that never answers, with `failurePolicy: Ignore`. The API server writes once it has given up."""

import ssl
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from urllib3.exceptions import HTTPError

from dev.api import CSRS, LEASE
from dev.objects import renewal
from dev.processes import wait_for

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append(call := {"is_open": True})
        try:
            self.rfile.read(1)  # until the API server hangs up
        finally:
            call["is_open"] = False


@pytest.fixture
def calls(plane, api):
    """Of a webhook on approvals that has the longest timeout."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.folder / "server.crt", plane.folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.socket, server.calls = tls.wrap_socket(server.socket, server_side=True), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": ["certificates.k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
        webhook = {
            "name": "hung.example.test",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": b64encode(plane.authority.pem).decode(),
            },
            "rules": [rule | {"resources": ["certificatesigningrequests/approval"]}],
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        api.call("POST", WEBHOOKS, {"metadata": {"name": "hung"}, "webhooks": [webhook]})
        try:
            probe = api.file(renewal("n1"))
            wait_for(lambda: hangs(api, probe) and server.calls, "the webhook to be in force")
            api.call("DELETE", f"{CSRS}/{probe}")
            server.calls.clear()
            yield server.calls
        finally:
            api.call("DELETE", f"{WEBHOOKS}/hung")
            server.shutdown()


def hangs(api, name):
    try:
        api.raw("PATCH", f"{CSRS}/{name}/approval?dryRun=All", {}, timeout=1)
    except HTTPError:
        return True
    return False


def test_one_patch_gets_through_the_longest_timeout_while_the_lease_is_renewed(api, calls, start):
    approver = start("--leader-elect")
    approver.await_decision(name := api.file(renewal("n1")), "approve", timeout=60)
    assert (api.state(name), len(calls), approver.metric("api_requests_total", verb="patch")) == ("Approved", 1, 1)


def test_a_patch_that_waits_is_given_up_when_the_leadership_ends(api, calls, start):
    approver, name = start("--leader-elect"), api.file(renewal("n1"))
    wait_for(lambda: calls, "the patch")
    api.call("PATCH", LEASE, {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}})
    approver.await_message("standing by")
    wait_for(lambda: not calls[0]["is_open"], "the API server to drop the patch", timeout=15)
    time.sleep(1)
    assert (api.state(name), approver.decisions()) == ("Pending", [])
