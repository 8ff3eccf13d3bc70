"""The installed program against the real API server and signer, with the least RBAC."""

import json
import signal
import threading
from base64 import b64decode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from csr_approver.core import pkcs10
from dev import rbac
from dev.api import CSRS, EVENTS, RefusedError
from dev.objects import bootstrap, node, renewal, serving, x509_request
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.judging import CASES

REVIEWS, APPROVAL = "subjectaccessreviews", "certificatesigningrequests/approval"


def issued(api, name):
    pem = wait_for(lambda: api.csr(name)["status"].get("certificate"), f"the certificate of {name}")
    return x509.load_pem_x509_certificate(b64decode(pem))


def reviews_of(proxy, user):
    specs = (json.loads(seen.body)["spec"] for seen in proxy.requests("create", REVIEWS))
    return [spec for spec in specs if spec["user"] == user]


def test_the_three_kinds_are_approved_and_issued_from_the_backlog_and_from_the_watch(api, signer, start):
    api.put_node(node("n1", "n1", "192.0.2.7"))

    def file_all():
        csrs = {
            "node-client": bootstrap("n2"),
            "self-renewal": renewal("n1"),
            "node-serving": serving("n1", "192.0.2.7"),
        }
        return {api.file(csr): recognizer for recognizer, csr in csrs.items()}

    backlog = file_all()
    approver = start()
    for name, recognizer in (backlog | file_all()).items():
        assert issued(api, name).subject.rfc4514_string().startswith("CN=system:node:n")
        (condition,) = api.csr(name)["status"]["conditions"]
        assert (condition["type"], condition["reason"]) == ("Approved", "AutoApproved")
        assert recognizer in condition["message"]
        assert approver.await_decision(name, "approve")["recognizer"] == recognizer
    assert len(approver.decisions()) == approver.metric("decisions_total", verdict="approve") == 6
    assert approver.metric("approval_duration_seconds_count") == 6
    assert approver.metric("api_requests_total", verb="patch", code="200") == 6
    wait_for(lambda: approver.metric("pending") + approver.metric("approved_not_issued") == 0, "an empty store")
    assert [line for line in approver.lines() if line["level"] != "info"] == []


@pytest.mark.filterwarnings("ignore:Attribute's length")
def test_long_names_and_every_strong_key_get_certificates(api, signer, start):
    start()
    keys = [rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()]
    keys += [ec.generate_private_key(curve) for curve in (ec.SECP384R1(), ec.SECP521R1())]
    for letter, key in zip("abcd", keys, strict=True):
        longest = ".".join([letter * 63] * 3 + [letter * 61])
        certificate = issued(api, api.file(bootstrap(longest, key=key)))
        assert certificate.public_key() == key.public_key()
        assert f"CN=system:node:{longest}," in certificate.subject.rfc4514_string()


def test_what_we_approve_of_the_odd_requests_is_issued_as_we_read_it(api, signer, start):
    api.put_node(node("n1", "n1", "2001:db8::1", "192.0.2.1"))
    approver, filed = start(policy={"serving": {"sharedAddresses": ["192.0.2.1"]}, "deny": "never"}), {}
    for case in json.loads((CASES / "x509-requests.json").read_text()).values():
        try:
            filed[api.file(serving("n1", "n1", request=case["request"]))] = pkcs10.parse(case["request"])
        except RefusedError as error:  # NodeRestriction refuses a node another CN.
            assert error.status in (403, 422)  # noqa: PT017
    approver.wait_for(lambda: len(approver.decisions()) == len(filed), "every verdict")
    approved = [name for name, state in api.states().items() if state != "Pending"]
    assert len(approved) == 11
    for name in approved:
        certificate = issued(api, name)
        sans = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        assert certificate.subject.rfc4514_string() == "CN=system:node:n1,O=system:nodes"
        assert tuple(str(san.value).removesuffix(".") for san in sans) == filed[name].addresses


@pytest.mark.parametrize("name", ["Odd name:?#é", "a&watch=true", "x" * 2000], ids=["punctuation", "query", "long"])
def test_a_csrs_name_stays_a_name(api, start, name):
    start().await_decision(api.file(renewal("n1", name)), "approve")
    assert api.states() == {name: "Approved"}


@pytest.mark.parametrize("delayed", [REVIEWS, APPROVAL])
def test_a_csr_recreated_in_mid_decision_does_not_get_the_old_ones_approval(api, proxy, start, delayed):
    approver, released = start(kubeconfig=proxy.kubeconfig), threading.Event()
    fault = proxy.inject(faults.held_until(released), resource=delayed, times=1)
    api.file(renewal("n1", "same"))
    wait_for(lambda: fault.hits, "the decision to be under way")
    api.call("DELETE", f"{CSRS}/same")
    api.file(renewal("n2", "same", request=x509_request("system:node:n2", org="system:masters")))
    approver.await_decision("same", "hold", "UnrecognizedRequest")
    released.set()
    approver.await_decision(api.file(renewal("n1")), "approve")
    wait_for(lambda: all(seen.status for seen in proxy.requests(resource=delayed)), "the delayed request")
    assert api.state("same") == "Pending"
    assert [line["verdict"] for line in approver.decisions("same")] == ["hold"]
    assert (409 in [seen.status for seen in proxy.requests("patch")]) == (delayed == APPROVAL)


def test_other_conditions_are_kept_even_one_added_in_mid_decision(api, proxy, start):
    approver, released = start(kubeconfig=proxy.kubeconfig), threading.Event()
    fault = proxy.inject(faults.held_until(released), "patch", times=1)
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits, "the patch")
    api.add_condition(name, "Scanned", message="by another controller")
    released.set()
    approver.await_decision(name, "approve")
    assert [c["type"] for c in api.csr(name)["status"]["conditions"]] == ["Scanned", "Approved"]


def test_what_is_not_ours_is_never_touched(api, proxy, start):
    api.put_node(node("n1", "n1"))
    rbac.bind(api, "users", "system:node-bootstrapper", "users")
    api.add_condition(api.file(renewal("n1")), "Denied")
    api.add_condition(api.file(renewal("n1")), "Approved")
    api.add_condition(api.file(renewal("n1")), "Failed")
    api.file(renewal("n1", signerName="kubernetes.io/kube-apiserver-client"))
    stranger = api.file(serving("n1", "n1", username="alice", groups=["users"]))
    approver = start(kubeconfig=proxy.kubeconfig)
    approver.await_decision(stranger, "ignore", "NotFromANode")
    assert approver.metric("approved_not_issued") == 1
    assert approver.metric("oldest_pending_age_seconds") == 0
    assert approver.terminate() == 0
    assert proxy.requests("patch") == proxy.requests("create", "events") == []


def test_the_review_carries_the_whole_identity(api, proxy, start):
    approver = start(kubeconfig=proxy.kubeconfig)
    approver.await_decision(api.file(renewal("n1", extra={"example.com/scope": ["a", "b"]})), "approve")
    (spec,) = reviews_of(proxy, "system:node:n1")
    assert (spec["groups"], spec["extra"]) == (
        ["system:nodes", "system:authenticated"],
        {"example.com/scope": ["a", "b"]},
    )
    assert spec["resourceAttributes"] == {
        "group": "certificates.k8s.io",
        "version": "*",
        "resource": "certificatesigningrequests",
        "subresource": "selfnodeclient",
        "verb": "create",
    }


def test_identical_reviews_in_flight_share_one_call_and_no_answer_is_kept(api, proxy, start):
    names = [api.file(renewal("n1")) for _ in range(10)] + [api.file(renewal("n1", groups=["system:nodes", "more"]))]
    proxy.inject(faults.slow(1), "create", REVIEWS)
    approver = start(kubeconfig=proxy.kubeconfig)
    for name in names:
        approver.await_decision(name, "approve")
    assert len(reviews_of(proxy, "system:node:n1")) in (2, 3)  # One more if it then had to wait for a list.
    rbac.unbind(api, "kubeadm:node-autoapprove-certificate-rotation")
    rbac.await_review(api, "selfnodeclient", "system:nodes", allowed=False)
    approver.await_decision(api.file(renewal("n1")), "hold", "NotAuthorized")


def test_a_refused_review_is_asked_again_once_for_an_identity_until_the_role_is_granted(api, proxy, start):
    api.put_node(node("n1", "n1"))
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    names = [api.file(serving("n1", "n1")) for _ in range(20)]
    approver = start(kubeconfig=proxy.kubeconfig)
    wait_for(lambda: len(reviews_of(proxy, "system:node:n1")) >= 4, "three retries")
    assert len(reviews_of(proxy, "system:node:n1")) <= 5
    assert approver.metric("pending", reason="NotAuthorized") == approver.metric("decisions_total") == 20
    rbac.grant_review(api, "selfnodeserver", "system:nodes")
    for name in names:
        approver.await_decision(name, "approve", timeout=60)


def test_a_hold_is_judged_again_when_its_node_changes_and_the_approval_has_a_new_review(api, proxy, start):
    approver = start(kubeconfig=proxy.kubeconfig, policy={"deny": "never"})
    name = api.file(serving("n1", "n1", "192.0.2.7"))
    approver.await_decision(name, "hold", "NodeNotFound")
    api.put_node(node("n1", "n1"))
    approver.await_decision(name, "hold", "AddressNotOnNode")
    assert len(reviews_of(proxy, "system:node:n1")) == 1
    api.put_node(node("n1", "n1", "192.0.2.7"))
    approver.await_decision(name, "approve")
    assert len(reviews_of(proxy, "system:node:n1")) in (2, 3)  # One more if it then had to wait for a list.


def test_a_role_revoked_during_a_hold_stops_the_approval(api, start):
    approver, name = start(), api.file(serving("n1", "n1"))
    approver.await_decision(name, "hold", "NodeNotFound")
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    api.put_node(node("n1", "n1"))
    approver.await_decision(name, "hold", "NotAuthorized")
    assert api.state(name) == "Pending"


def test_a_held_serving_request_is_an_event_on_its_node_and_a_held_join_is_not(plane, api, start):
    api.put_node(node("n1", "n1"))
    approver = start()
    approver.await_decision(api.file(bootstrap("n1")), "hold", "NodeIsLive")
    name = api.file(serving("n1", "192.0.2.7"))
    wait_for(lambda: len(api.items(EVENTS)) == 3, "the Events")
    (line,) = plane.kubectl("describe", "node", "n1").partition("\nEvents:\n")[2].splitlines()[2:]
    assert line.split()[:2] == ["Warning", "AddressNotOnNode"]
    assert f"hold serving CSR {name}: " in line
    assert "192.0.2.7" in line


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_finishes_what_is_in_flight_and_exits_0(api, proxy, start, number):
    approver = start(kubeconfig=proxy.kubeconfig)
    fault = proxy.inject(faults.slow(1), "create", REVIEWS)
    name = api.file(renewal("n1"))
    wait_for(lambda: fault.hits, "the review")
    approver.popen.send_signal(number)
    approver.popen.send_signal(number)
    assert approver.popen.wait(20) == 0
    assert api.state(name) == "Approved"
    assert [line["verdict"] for line in approver.decisions()] == ["approve"]
