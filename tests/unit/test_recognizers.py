import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa, rsa

from csr_approver.core.request import Request
from dev.objects import bootstrap, node, renewal, serving, x509_request
from tests.support.judging import CASES, FAILING, evaluated, judge, kubelet_case, outcome, table

N1 = node("n1", "n1", "192.0.2.7")
LONGEST = ".".join(["a" * 63] * 3 + ["a" * 61])
UNRECOGNIZED = "hold UnrecognizedRequest"


@pytest.mark.parametrize("case", sorted(path.stem.removesuffix(".csr") for path in CASES.glob("kubelet/*.csr.json")))
def test_what_real_kubelets_filed_is_approved(case):
    nodes = [kubelet_case(f"{case}.node")] if "serving" in case else []
    # What stood in for a cloud controller gave some of these nodes the name pub.example.com.
    decision = judge(kubelet_case(f"{case}.csr"), *nodes, policy={"serving": {"sharedAddresses": ["pub.example.com"]}})
    kind = {"bootstrap": "node-client", "renewal": "self-renewal", "serving": "node-serving"}[case[:-2].split(".")[-1]]
    assert (decision.verdict, decision.recognizer) == ("approve", kind)
    assert kind in decision.message


def test_a_real_request_is_held_while_its_node_is_behind():
    csr, behind = kubelet_case("external-noip.serving-1.csr"), kubelet_case("external-noip.before-ccm.node")
    assert outcome(csr, behind) == "hold AddressNotOnNode"


SHAPES = {
    "key encipherment is optional for clients": (
        renewal("n1", usages=["key encipherment", "client auth", "digital signature"]),
        "approve",
    ),
    "key encipherment is optional for servers": (
        serving("n1", "n1", usages=["key encipherment", "server auth", "digital signature"]),
        "approve",
    ),
    "a node's name may have 253 characters": (bootstrap(LONGEST), "approve"),
    "but not 254": (bootstrap(LONGEST + "a"), UNRECOGNIZED),
    "nor capitals": (bootstrap("N2"), UNRECOGNIZED),
    "nor a line end": (bootstrap("n2\n"), UNRECOGNIZED),
    "nor be empty": (bootstrap(""), UNRECOGNIZED),
    "a client cannot also serve": (
        renewal("n1", usages=["digital signature", "client auth", "server auth"]),
        UNRECOGNIZED,
    ),
    "a server cannot be a client": (serving("n1", "n1", usages=["digital signature", "client auth"]), UNRECOGNIZED),
    "digital signature is required": (renewal("n1", usages=["client auth"]), UNRECOGNIZED),
    "a client has no SANs": (renewal("n1", request=x509_request("system:node:n1", ["n1"])), UNRECOGNIZED),
    "a server has some": (serving("n1"), UNRECOGNIZED),
    "O is system:nodes": (renewal("n1", request=x509_request("system:node:n1", org="system:masters")), UNRECOGNIZED),
    "the CN is a node's": (bootstrap("n2", request=x509_request("admin")), UNRECOGNIZED),
    "a node serves only as itself": (serving("n1", "n1", username="system:node:n2"), UNRECOGNIZED),
    "garbage is held": (renewal("n1", request="AAAA"), "hold UnreadableRequest"),
    "another signer is ignored": (
        renewal("n1", signerName="kubernetes.io/kube-apiserver-client"),
        "ignore OtherSigner",
    ),
    "a user's serving request is ignored": (serving("n1", "n1", username="alice", groups=[]), "ignore NotFromANode"),
    "a kubelet's under a wrong user name is not": (serving("n1", "n1", username="alice"), UNRECOGNIZED),
    "so is one from outside system:nodes": (serving("n1", "n1", groups=["other"]), "ignore NotFromANode"),
    "even an unreadable one": (serving("n1", username="alice", request="AAAA"), "ignore NotFromANode"),
}


@pytest.mark.parametrize(("csr", "expected"), **table(SHAPES))
def test_shapes(csr, expected):
    assert outcome(csr, N1) == expected


@pytest.mark.parametrize("state", ["Approved", "Denied", "Failed"])
def test_a_decided_request_is_ignored(state):
    assert outcome(renewal("n1") | {"status": {"conditions": [{"type": state}]}}) == "ignore AlreadyDecided"


KEYS = {
    "RSA 2048": (lambda: rsa.generate_private_key(65537, 2048), "approve"),
    "RSA 3072": (lambda: rsa.generate_private_key(65537, 3072), "approve"),
    "P-384": (lambda: ec.generate_private_key(ec.SECP384R1()), "approve"),
    "P-521": (lambda: ec.generate_private_key(ec.SECP521R1()), "approve"),
    "Ed25519": (ed25519.Ed25519PrivateKey.generate, "approve"),
    "ML-DSA-44": (mldsa.MLDSA44PrivateKey.generate, "approve"),
    "ML-DSA-65": (mldsa.MLDSA65PrivateKey.generate, "approve"),
    "ML-DSA-87": (mldsa.MLDSA87PrivateKey.generate, "approve"),
    "RSA 2040": (lambda: rsa.generate_private_key(65537, 2040), "hold WeakKey"),
    "P-224": (lambda: ec.generate_private_key(ec.SECP224R1()), "hold WeakKey"),
    "secp256k1, which Go lacks": (lambda: ec.generate_private_key(ec.SECP256K1()), "hold WeakKey"),
}


@pytest.mark.parametrize(("make_key", "expected"), **table(KEYS))
def test_keys(make_key, expected):
    key = make_key()
    for csr in (bootstrap("n2", key=key), renewal("n1", key=key), serving("n1", "n1", key=key)):
        assert outcome(csr, N1) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(31708800, "approve"), (31708801, "hold ExpirationTooLong")])
def test_the_duration_binds_every_recognizer(seconds, expected):
    asked = {"expirationSeconds": seconds}
    for csr in (bootstrap("n2", **asked), renewal("n1", **asked), serving("n1", "n1", **asked)):
        assert outcome(csr, N1) == expected


def reviews_asked(*arguments, **world):
    return [question.subject for question in evaluated(*arguments, **world).facts if question.kind == "review"]


def test_each_recognizer_asks_its_own_review():
    asked = [reviews_asked(csr, N1) for csr in (renewal("n1"), bootstrap("n2"), serving("n1", "n1"))]
    assert asked == [["selfnodeclient"], ["nodeclient"], ["selfnodeserver"]]
    assert reviews_asked(serving("n1", "n1"), N1, policy={"reviews": {"node-serving": ""}}) == [""]


def test_a_refused_review_falls_through_to_the_next_recognizer():
    decision = judge(renewal("n1"), N1, reviews={"selfnodeclient": False})
    assert (decision.verdict, decision.recognizer) == ("approve", "node-client")
    assert outcome(renewal("n1"), reviews={"selfnodeclient": False, "nodeclient": False}) == "hold NotAuthorized"


def test_a_review_that_fails_does_not_fall_through():
    assert outcome(renewal("n1"), reviews={"selfnodeclient": FAILING}) == "hold ReviewUnanswered"


@pytest.mark.parametrize("answer", [False, FAILING])
def test_nothing_else_is_asked_or_denied_without_an_allowed_review(answer):
    policy = {"deny": "rejected", "serving": {"resolveDNS": True}}
    found = evaluated(serving("n1", "localhost"), N1, policy=policy, age=99, reviews={"selfnodeserver": answer})
    assert found.decision.verdict == "hold"
    assert [question.kind for question in found.facts] == ["review"]


def test_what_only_a_disabled_recognizer_matches_is_ignored():
    assert outcome(bootstrap("n2"), policy={"recognizers": ["self-renewal"]}) == "ignore RecognizerDisabled"
    assert outcome(renewal("n1"), policy={"recognizers": ["node-serving"]}) == "ignore RecognizerDisabled"
    assert outcome(renewal("n1"), N1, policy={"recognizers": ["node-client"]}) == "approve"


BLOCKED = {
    "its join": bootstrap("n1"),
    "its renewal": renewal("n1"),
    "its serving request": serving("n1", "n1"),
    "a stale one, which is not denied either": serving("n1", "10.9.9.9"),
    "its request for another name": renewal("n2", username="system:node:n1"),
}


@pytest.mark.parametrize("csr", **table(BLOCKED))
def test_no_request_from_or_for_a_blocked_node_is_approved_and_none_costs_a_review(csr):
    policy = {"blockedNodes": ["n1"], "deny": "rejected", "bootstrap": {"protectNodes": "none"}}
    evaluation = evaluated(csr, N1, policy=policy | {"serving": {"inventory": {"n1": ["n1"]}}}, age=99)
    assert (evaluation.decision.verdict, evaluation.decision.reason, evaluation.facts) == ("hold", "NodeBlocked", {})
    assert outcome(renewal("n10"), policy=policy) == "approve"


@pytest.mark.parametrize("user", ["system:node:", "system:node:{{EC2PrivateDNSName}}", "arn:aws:iam::1:role/node"])
def test_a_wrong_user_name_is_named_as_the_cause(user):
    for csr in (serving("n1", "n1", username=user), renewal("n1", username=user)):
        decision = judge(csr, N1, reviews={"nodeclient": False})
        assert decision.verdict == "hold"
        assert "must authenticate as system:node:n1" in decision.message


def test_a_wildcard_is_no_nodes_name():
    assert Request.from_json(serving("*.minio-hl.tenant.svc.cluster.local", "a")).node_name == ""


@pytest.mark.parametrize("time", ["0000-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "1999-01-01T00:00:00Z", None])
def test_a_decision_is_never_from_before_its_request(time):
    status = {"conditions": [{"type": "Approved", "lastUpdateTime": time}]}
    request = Request.from_json(renewal("n1") | {"status": status})
    assert request.decided_at == request.created


@pytest.mark.parametrize("metadata", [{"name": "a"}, {"name": "a", "creationTimestamp": None}])
def test_a_manifest_that_nobody_has_filed_can_be_judged(metadata):
    assert outcome(renewal("n1") | {"metadata": metadata}) == "approve"
