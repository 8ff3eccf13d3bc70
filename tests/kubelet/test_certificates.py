"""`certificates` on a real kubelet. One machine goes through every state, which saves a cluster for each."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from dev import approver, pki
from dev.api import NODES
from dev.controlplane import ControlPlane
from dev.processes import output_of

ADDRESS = "192.0.2.10"


@pytest.fixture
def plane(folder):
    """Its API server can call kubelets, and as on kubeadm, accepts any certificate. Joins are approved."""
    flags = ("--kubelet-client-certificate=kubelet-client.pem", "--kubelet-client-key=kubelet-client.pem")
    plane = ControlPlane(folder / "plane", *flags, "--kubelet-preferred-address-types=InternalIP")
    (plane.folder / "kubelet-client.pem").write_bytes(b"".join(plane.authority.issue("apiserver", ["system:masters"])))
    with plane:
        plane.controller_manager("csrsigning,csrapproving")
        yield plane


def near_its_end(certificate, authority):
    """For the same node, with 7 of 365 days left. It is followed by its key, as in the kubelet's file."""
    key, now = pki.new_key(), datetime.now(UTC)
    lifetime = now - timedelta(days=358), now + timedelta(days=7)
    builder = x509.CertificateBuilder(certificate.issuer, certificate.subject, key.public_key(), 1, *lifetime)
    return builder.sign(authority.key, hashes.SHA256()).public_bytes(pki.PEM) + pki.key_pem(key)


def test_certificates_follows_a_kubelet_through_every_state(plane, node, folder, request):
    def run(*arguments):
        return approver.run(*arguments, "--kubeconfig", plane.admin_kubeconfig)

    def look():
        result = run("certificates", "-o", "json")
        (row,) = json.loads(result.stdout)["clusters"][0]["nodes"]
        return (result.returncode, row["state"], row["asksForServing"], row["reachable"]), row

    def seconds_off(shown, certificate):
        return abs((datetime.fromisoformat(shown) - certificate.not_valid_after_utc).total_seconds())

    def pending():
        return [name for name, state in plane.api.states().items() if state == "Pending"]

    node.boot(ADDRESS, serverTLSBootstrap=False)
    node.kubelet.wait_for(lambda: plane.api.items(NODES), "the Node", timeout=120)
    node.kubelet.wait_for(lambda: look()[1]["reachable"], "the kubelet's port", timeout=60)
    summary, row = look()
    assert (summary, row["servingExpires"]) == ((1, "NotAsking", False, True), None)

    node.kubelet.terminate(timeout=60)
    node.boot(ADDRESS)
    (name,) = node.kubelet.wait_for(pending, "a serving request", timeout=60)
    node.kubelet.wait_for(lambda: look()[1]["state"] != "Unreachable", "the kubelet's port", timeout=60)
    summary, row = look()
    assert summary == (1, "NoServingCertificate", True, False)
    assert [row["latestCSR"][key] for key in ("name", "state", "reason")] == [name, "Pending", "NotAuthorized"]

    assert run("approve", name, "--reason=a test", "--yes").returncode == 0
    served = node.kubelet.wait_for(node.served_certificate, "the serving certificate", timeout=60)
    assert look()[1]["latestCSR"]["state"] == "Issued"
    plane.kubectl("delete", "csr", "--all")  # As happens after an hour. The dates can then come only from the kubelet.
    summary, row = look()
    assert summary == (0, "Well", True, True)
    assert seconds_off(row["servingExpires"], served) < 15
    assert seconds_off(row["clientExpires"], node.client_certificate()) < 15

    node.kubelet.terminate(timeout=60)
    summary, row = look()
    assert summary == (1, "Unreachable", None, False)
    assert "connection refused" in row["message"]

    node.boot(ADDRESS, rotateCertificates=False)
    node.kubelet.wait_for(node.served_certificate, "the kubelet's port", timeout=60)
    summary, row = look()
    assert (summary, row["clientExpires"]) == ((1, "NotRenewing", True, True), None)

    node.kubelet.terminate(timeout=60)
    certificates = folder / "pki"
    (certificates / "kubelet-client-current.pem").write_bytes(near_its_end(node.client_certificate(), plane.authority))
    output_of("mount", "--bind", "--read-only", certificates, certificates)
    request.addfinalizer(lambda: output_of("umount", "--lazy", certificates))
    node.boot(ADDRESS)
    node.kubelet.wait_for(node.served_certificate, "the kubelet's port", timeout=60)
    node.kubelet.wait_for(lambda: "Approved,Issued" in plane.api.states().values(), "its renewal", timeout=60)
    summary, row = look()
    assert (summary, "does not use the newer one" in row["message"]) == ((1, "Expiring", True, True), True)
    assert seconds_off(row["clientExpires"], node.client_certificate()) < 15
