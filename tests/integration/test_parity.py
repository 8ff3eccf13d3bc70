"""The same client requests go to the built-in approver and to ours. docs/compatibility.md lists the differences."""

from base64 import b64decode, b64encode
from contextlib import suppress
from itertools import product

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from dev import pki, rbac
from dev.api import CSRS, RefusedError, in_parallel
from dev.objects import BOOTSTRAP_GROUP, bootstrap, node, x509_request
from dev.processes import wait_for

CN = "system:node:n1"


def built(subject=f"CN={CN},O=system:nodes", *extensions):
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string(subject))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return {"request": b64encode(builder.sign(pki.new_key(), hashes.SHA256()).public_bytes(pki.PEM)).decode()}


def with_san(san):
    return built(f"CN={CN},O=system:nodes", x509.SubjectAlternativeName([san]))


ALIKE = {
    "plain": {},
    "key encipherment": {"usages": ["digital signature", "key encipherment", "client auth"]},
    "no digital signature": {"usages": ["client auth"]},
    "server auth too": {"usages": ["digital signature", "client auth", "server auth"]},
    "a short life": {"expirationSeconds": 600},
    "RSA 2048": {"request": x509_request(CN, key=rsa.generate_private_key(65537, 2048))},
    "a DNS SAN": with_san(x509.DNSName("n1")),
    "a URI SAN": with_san(x509.UniformResourceIdentifier("spiffe://a/b")),
    "an email SAN": with_san(x509.RFC822Name("a@example.test")),
    "another O": built(f"CN={CN},O=system:masters"),
    "two Os": built(f"CN={CN},O=system:nodes,O=system:masters"),
    "no node's CN": built("CN=admin,O=system:nodes"),
    "another signer": {"signerName": "kubernetes.io/kube-apiserver-client"},
}
STRICTER = {
    "RSA 1024": ({"request": x509_request(CN, key=rsa.generate_private_key(65537, 1024))}, "WeakKey"),
    "P-224": ({"request": x509_request(CN, key=ec.generate_private_key(ec.SECP224R1()))}, "WeakKey"),
    "ten years": ({"expirationSeconds": 315_360_000}, "ExpirationTooLong"),
    "a live Node's name": ({"request": x509_request("system:node:live")}, "NodeIsLive"),
    "no valid node name": ({"request": x509_request("system:node:No Name")}, "UnrecognizedRequest"),
    "an OU": (built(f"CN={CN},OU=unit,O=system:nodes"), "UnreadableRequest"),
    "two CNs": (built(f"CN={CN},CN=system:node:n2,O=system:nodes"), "UnreadableRequest"),
    "CA:TRUE": (built(f"CN={CN},O=system:nodes", x509.BasicConstraints(True, None)), "UnreadableRequest"),
    "a SAN that Go skips": (with_san(x509.RegisteredID(x509.ObjectIdentifier("1.2.3"))), "UnreadableRequest"),
    "text after the block": ({"request": b64encode(b64decode(x509_request(CN)) + b"hi").decode()}, "UnreadableRequest"),
}
REQUESTERS = {
    "a token": ("system:bootstrap:abcdef", [BOOTSTRAP_GROUP]),
    "the node": (CN, ["system:nodes"]),
    "another node": ("system:node:n2", ["system:nodes"]),
    "the node's name with only a token's rights": (CN, [BOOTSTRAP_GROUP]),
    "the node's name with no rights": (CN, ["filers"]),
    "a user": ("alice", ["filers"]),
    "an administrator": ("root", ["system:masters"]),
}


def test_we_never_approve_what_the_built_in_approver_does_not_and_are_stricter_only_as_documented(plane, api, start):
    rbac.bind(api, "filers", "system:node-bootstrapper", "filers")
    api.put_node(node("live"))
    shapes = ALIKE | {name: spec for name, (spec, _) in STRICTER.items()}
    matrix = []
    for (shape, spec), (who, (username, groups)) in product(shapes.items(), REQUESTERS.items()):
        csr = bootstrap("n1", f"{shape} from {who}", username=username, groups=groups, **spec)
        # NodeRestriction refuses a node's request for another name before any approver sees it.
        with suppress(RefusedError):
            api.file(csr)
            matrix.append(csr)
    assert len(matrix) > 120

    def approved():
        return {name for name, state in api.states().items() if state == "Approved"}

    with plane.controller_manager("csrapproving", "--kube-api-qps=500", "--kube-api-burst=500"):
        # It reports nothing of what it passes over, but works in order: later requests show that it is through.
        for number in range(3):
            last = api.file(bootstrap("last", f"last {number}"))
            wait_for(lambda last=last: api.state(last) == "Approved", "the built-in approver", timeout=60)
    theirs = {name for name in approved() if not name.startswith("last")}

    api.call("DELETE", CSRS)
    in_parallel(api.file, matrix)
    approver = start()
    judged = sum("another signer" not in csr["metadata"]["name"] for csr in matrix)
    approver.wait_for(lambda: len(approver.decisions()) == judged, "every verdict")
    ours, reasons = approved(), {line["request"]["name"]: line["reason"] for line in approver.decisions()}

    # All the joins are for one name. Such a one has passed every other check, since this is the last.
    ours |= {name for name, reason in reasons.items() if reason == "JoinInProgress"}
    assert len(ours) == 16
    assert ours <= theirs
    stricter = {(name.partition(" from ")[0], reasons[name]) for name in theirs - ours}
    assert stricter == {(shape, reason) for shape, (_, reason) in STRICTER.items()}
