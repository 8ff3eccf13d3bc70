"""A real kubelet's life with ours as the only approver."""

import time
from base64 import b64decode

import pytest
from cryptography import x509

from dev.api import CSRS, NODES, state
from dev.objects import BOOTSTRAP_USER

ADDRESS, NEW_ADDRESS = "192.0.2.10", "192.0.2.20"


def names(certificate_or_request):
    extension = certificate_or_request.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return {str(name.value) for name in extension.value}


def asked_for(csr):
    return names(x509.load_pem_x509_csr(b64decode(csr["spec"]["request"])))


def outcome(csr):
    return f"at {csr['metadata']['creationTimestamp']} it asked for {', '.join(sorted(asked_for(csr)))}: {state(csr)}"


def filed_since(earlier, plane):
    later = (csr for csr in plane.api.items(CSRS) if csr["metadata"]["name"] not in earlier)
    return sorted(later, key=lambda csr: csr["metadata"]["creationTimestamp"])


def registered_addresses(plane, node):
    return {entry["address"] for entry in plane.api.call("GET", f"{NODES}/{node.name}")["status"]["addresses"]}


def boot_until_serving(node, address, timeout=120):
    """The certificate that it serves, and the seconds since its start."""
    started = time.monotonic()
    node.boot(address)
    certificate = node.kubelet.wait_for(node.served_certificate, f"a certificate for {address}", timeout)
    return certificate, time.monotonic() - started


def origin(certificate, plane, approver):
    """Who asked for this very certificate, and by which recognizer we approved it."""
    (csr,) = (
        csr
        for csr in plane.api.items(CSRS)
        if (issued := csr["status"].get("certificate"))
        and x509.load_pem_x509_certificate(b64decode(issued)) == certificate
    )
    return csr["spec"]["username"], approver.await_decision(csr["metadata"]["name"], "approve")["recognizer"]


def test_a_kubelet_joins_by_token_serves_verified_tls_and_with_a_new_ip_heals_within_a_minute(
    plane, approver, node, report
):
    served, seconds = boot_until_serving(node, ADDRESS)

    assert origin(node.client_certificate(), plane, approver) == (BOOTSTRAP_USER, "node-client")
    assert origin(served, plane, approver) == (node.user, "node-serving")
    assert names(served) == registered_addresses(plane, node) == {node.name, ADDRESS}
    report(f"serving {seconds:.1f} s after a cold start")

    node.kubelet.terminate(timeout=60)
    earlier = plane.api.states()

    served, seconds = boot_until_serving(node, NEW_ADDRESS, timeout=60)

    assert seconds < 60
    assert origin(served, plane, approver) == (node.user, "node-serving")
    assert names(served) == registered_addresses(plane, node) == {node.name, NEW_ADDRESS}
    report(f"a right certificate {seconds:.1f} s after the restart", *map(outcome, filed_since(earlier, plane)))


@pytest.mark.parametrize("lifetime", ["3m"])
def test_a_kubelet_renews_both_certificates(plane, approver, node, report):
    first_served, _ = boot_until_serving(node, ADDRESS)
    first_client, started = node.client_certificate(), time.monotonic()

    def renewed():
        client, served = node.client_certificate(), node.served_certificate()
        return client != first_client and served not in (None, first_served) and (client, served)

    client, served = node.kubelet.wait_for(renewed, "both renewals", timeout=300)

    assert origin(client, plane, approver) == (node.user, "self-renewal")
    assert origin(served, plane, approver) == (node.user, "node-serving")
    assert names(served) == {node.name, ADDRESS}
    report(f"both renewed {time.monotonic() - started:.0f} s after it began to serve")


def test_a_request_for_the_old_ip_is_denied_and_the_right_certificate_follows_within_a_minute(
    plane, start_approver, approver, node, report
):
    """A plain restart meets this case only by a race, so each step is forced. With no certificate and no address yet,
    the kubelet asks for what its Node still says; and the approver is away until the Node says otherwise."""
    boot_until_serving(node, ADDRESS)
    node.kubelet.terminate(timeout=60)
    approver.terminate()
    node.lose_serving_certificate()
    earlier, restarted = plane.api.states(), time.monotonic()

    node.boot(address=None)
    stale = node.kubelet.wait_for(lambda: filed_since(earlier, plane), "a request", timeout=60)[0]
    assert asked_for(stale) == {node.name, ADDRESS}
    node.set_address(NEW_ADDRESS)
    node.kubelet.wait_for(lambda: NEW_ADDRESS in registered_addresses(plane, node), "the Node's update", timeout=60)
    approver = start_approver()
    served = node.kubelet.wait_for(node.served_certificate, f"a certificate for {NEW_ADDRESS}", timeout=60)
    seconds = time.monotonic() - restarted

    assert seconds < 60
    assert origin(served, plane, approver) == (node.user, "node-serving")
    assert names(served) == {node.name, NEW_ADDRESS}
    approver.await_decision(stale["metadata"]["name"], "deny", "AddressNotOnNode", timeout=60)
    assert plane.api.state(stale["metadata"]["name"]) == "Denied"
    report(f"a right certificate {seconds:.1f} s after the restart", *map(outcome, filed_since(earlier, plane)))
