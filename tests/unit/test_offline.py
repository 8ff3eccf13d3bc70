"""`explain -f`."""

import json
import socket
from base64 import b64decode

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from dev.objects import bootstrap, node, serving, x509_request
from tests.support.judging import CASES, kubelet_case, table

CSR, NODE = kubelet_case("plain.serving-1.csr"), kubelet_case("plain.serving-1.node")
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": [CSR, NODE]}


@pytest.fixture(autouse=True)
def no_connection(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)


def explain(text, *arguments):
    return CliRunner().invoke(main, ["explain", "-f", "-", *map(str, arguments)], input=text)


def explained(*objects, arguments=()):
    return json.loads(explain(json.dumps(objects), "-o", "json", *arguments).stdout)


def without_kind(item):
    return {key: value for key, value in item.items() if key != "kind"}


FORMS = {
    "a YAML List": yaml.safe_dump(AS_LIST),
    "a JSON List": json.dumps(AS_LIST, indent=4),
    "several documents": yaml.safe_dump_all([NODE, {"kind": "Pod"}, CSR]),
    "one JSON object after another": json.dumps(CSR, indent=4) + "\n" + json.dumps(NODE, indent=4),
    "JSON lines": f"{json.dumps(CSR)}\n{json.dumps(NODE)}\n",
    "the API's own lists": yaml.safe_dump_all(
        {"kind": f"{o['kind']}List", "items": [without_kind(o)]} for o in (CSR, NODE)
    ),
    "CRLF and a BOM": yaml.safe_dump(AS_LIST).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": json.dumps(AS_LIST).encode("utf-16"),
}


@pytest.mark.parametrize("text", **table(FORMS))
def test_what_files_cannot_know_is_unknown_and_the_rest_is_judged(text):
    result = explain(text, "-o", "json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["verdict"], found["reason"]) == (1, "hold", "ReviewUnanswered")
    assert [f["check"] for f in found["findings"] if f["outcome"] != "pass"] == ["Review", "APIServer"]
    assert (found["ifAllowed"]["verdict"], found["ifAllowed"]["unknownChecks"]) == ("approve", ["APIServer"])
    assert "answer" not in found["facts"][0]


def test_several_files_are_read_together():
    result = explain(json.dumps(CSR), "-f", CASES / "kubelet/plain.serving-1.node.json")
    assert "If allowed  approve, unless APIServer fails" in result.stdout
    assert "1 in the files, taken to be all that there are" in result.stdout


def test_without_any_node_nothing_about_nodes_passes():
    assert explained(CSR)["ifAllowed"]["reason"] == explained(bootstrap("n1"))["ifAllowed"]["reason"] == "NodesUnknown"


def test_files_are_no_fresh_read_so_nothing_would_be_denied():
    old = serving("n1", "192.0.2.7")
    old["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    supposed = explained(old, node("n1"))["ifAllowed"]
    assert (supposed["verdict"], supposed["reason"]) == ("hold", "AddressNotOnNode")


def test_the_pending_ones_are_explained_unless_one_is_named():
    decided = bootstrap("n1", "decided") | {"status": {"conditions": [{"type": "Denied"}]}}
    objects = bootstrap("n1", "a"), decided, bootstrap("n2", "b")
    together = explained(*objects)
    assert ([item["name"] for item in together["items"]], together["verdict"]) == (["a", "b"], "hold")
    assert explained(*objects, arguments=["decided"])["state"] == "Denied"


def test_many_csrs_get_a_row_each_and_what_is_skipped_is_named():
    decided = bootstrap("n3", "old") | {"status": {"conditions": [{"type": "Denied"}]}}
    pod = {"kind": "Pod", "metadata": {"name": "web\x1b"}}
    text = json.dumps([serving("n1", "n1", name="a"), bootstrap("n1", "b"), decided, pod, node("n1", "n1")])
    result = explain(text)
    assert [line.split()[:5] for line in result.stdout.splitlines()[1:3]] == [
        ["a", "n1", "node-serving", "approve", "AutoApproved"],
        ["b", "n1", "node-client", "hold", "NodeIsLive"],
    ]
    assert "2 CSRs: 1 approve, 1 hold, if" in result.stdout
    assert "skipped 1 object of another kind: Pod/web\\x1b\n" in result.stderr
    assert "skipped 1 decided CSR: old;" in result.stderr
    assert "system:node:n1" in explain(text, "-o", "wide").stdout.splitlines()[1]


def test_a_node_has_its_newest_request_of_each_kind_explained():
    older = serving("n1", "n1", name="older")
    older["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    objects = serving("n1", "n1", name="newer"), older, bootstrap("n1", "join"), bootstrap("n2", "other")
    assert {item["name"] for item in explained(*objects, arguments=["--node", "n1"])["items"]} == {"newer", "join"}


def filed(csr, day, *states):
    csr["metadata"]["creationTimestamp"] = f"2026-01-{day:02}T00:00:00Z"
    return csr | {"status": {"conditions": [{"type": state} for state in states]}}


def test_an_old_pending_csr_hides_neither_a_newer_one_nor_the_other_signers():
    objects = (
        filed(bootstrap("n1", "abandoned"), 1),
        filed(bootstrap("n1", "someone-else", username="system:bootstrap:zzzzzz"), 2),
        filed(bootstrap("n1", "join"), 3, "Approved"),
        filed(serving("n1", "n1", name="denied"), 4, "Denied"),
    )
    items = explained(*objects, arguments=["--node", "n1"])["items"]
    assert [item["name"] for item in items] == ["someone-else", "join", "denied"]


def test_a_join_that_worked_is_not_held_against_the_node_that_it_made():
    join = filed(bootstrap("n1"), 1, "Approved")
    assert explained(join, filed(node("n1"), 2) | {"status": node("n1")["status"]})["ifAllowed"]["verdict"] == "approve"


def test_files_earn_no_policy_lines_for_a_serving_request(tmp_path):
    """Nothing in them shows that this name is the API server's."""
    (tmp_path / "policy.yaml").write_text("serving: {apiServerAddresses: [10.96.0.1]}")
    objects = serving("n1", "n1", "api.example.com"), node("n1", "n1", "api.example.com")
    for arguments in ([], ["--policy", tmp_path / "policy.yaml"]):
        found = explained(*objects, arguments=arguments)
        assert found["ifAllowed"]["reason"] == "ForeignName"
        assert "run this against the cluster" in found["advice"]
        assert not any(fix["policy"] for fix in found["fixes"])


@pytest.mark.parametrize("conditions", [[], [{"type": "Denied"}]])
def test_advice_for_an_unknown_fact_is_about_the_files(conditions):
    advice = explained(CSR | {"status": {"conditions": conditions}})["advice"]
    assert advice.startswith("Pass the Nodes too")
    assert "API server" not in advice


ENCODED = x509_request("system:node:n1", ["n1", "192.0.2.7"])
PEM = b64decode(ENCODED).decode()
KEY = "-----BEGIN EC PRIVATE KEY-----\nc2VjcmV0\n-----END EC PRIVATE KEY-----\n"
PEM_FORMS = {
    "as openssl writes it": PEM,
    "after openssl's -text": f"Certificate Request:\n    Data:\n{PEM}",
    "with its key": KEY + PEM,
    "pasted with indentation": "\n  " + PEM.replace("\n", " \n  "),
    "from PowerShell": PEM.replace("\n", "\r\n").encode("utf-16"),
    "with a BOM, and no last line end": PEM.strip().encode("utf-8-sig"),
    "as in spec.request": ENCODED,
}


@pytest.mark.parametrize("text", **table(PEM_FORMS))
def test_a_pem_request_is_judged_as_its_node_would_file_it(text, tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(node("n1", "n1", "192.0.2.7")))
    result = explain(text, "-f", tmp_path / "node.json")
    assert result.exit_code == 1
    for expected in ("system:node:n1 (", "n1, 192.0.2.7", "PEM does not say who asks", "If allowed  approve"):
        assert expected in result.stdout
    assert "c2VjcmV0" not in result.output


def test_a_pem_request_without_sans_is_a_join_and_no_command_names_it(tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(node("n1")))
    result = explain(b64decode(x509_request("system:node:n1")) * 2, "-f", tmp_path / "node.json", "-o", "json")
    items = json.loads(result.stdout)["items"]
    assert [(item["name"], item["ifAllowed"]["reason"]) for item in items] == [
        ("stdin", "NodeIsLive"),
        ("stdin-2", "NodeIsLive"),
    ]
    assert "stdin" not in items[0]["advice"]


def test_a_manifest_that_was_never_filed_is_judged_as_its_pem_is():
    manifest = (CASES / "reports/unfiled-csr.yaml").read_text()
    result = explain(manifest, "-o", "json")
    found, of_pem = (
        json.loads(result.stdout),
        json.loads(explain(yaml.safe_load(manifest)["spec"]["request"], "-o", "json").stdout),
    )
    assert (result.exit_code, found["name"], found["request"]["username"]) == (
        1,
        "safe-tls",
        "system:node:safe.safe.svc",
    )
    assert found["ifAllowed"]["verdict"] == "hold"
    assert [found[key] for key in ("ifAllowed", "findings", "advice")] == [
        of_pem[key] for key in ("ifAllowed", "findings", "advice")
    ]
    assert "does not say who asks" in explain(manifest).stdout


def test_a_manifest_keeps_the_requester_and_the_signer_that_it_names():
    stripped = {"metadata": {"name": "a", "creationTimestamp": None}}
    assert explained(serving("n1", "n1", username="alice", groups=[]) | stripped)["reason"] == "NotFromANode"
    assert explained(serving("n1", "n1", signerName="example.com/own") | stripped)["reason"] == "OtherSigner"


WRONG = {
    "a private key": (KEY, "holds no CERTIFICATE REQUEST, only: EC PRIVATE KEY"),
    "DER": (b64decode("".join(PEM.splitlines()[1:-1])), "looks like DER"),
    "PEM cut short": (PEM[:200], "has no line -----END CERTIFICATE REQUEST-----"),
    "PEM and YAML in one": (PEM + yaml.safe_dump(NODE), "holds both PEM and YAML"),
    "nothing": ("", "hold no CertificateSigningRequest"),
    "kubectl's table": ("NAME AGE\ncsr-1 5m\n", "pass what `kubectl get csr,nodes -o yaml` prints"),
    "two documents with no marker": (yaml.safe_dump(CSR) + yaml.safe_dump(NODE), "put a --- line between"),
    "a CSR with no name": (json.dumps(CSR | {"metadata": {"generateName": "a"}}), "has no 'name'"),
    "a manifest with no request": (json.dumps(CSR | {"metadata": {"name": "a"}, "spec": {}}), "has no 'request'"),
    "text for a list": (json.dumps(CSR | {"spec": CSR["spec"] | {"groups": "a"}}), "groups is not a list"),
    "a list for text": (json.dumps(CSR | {"spec": CSR["spec"] | {"username": ["a"]}}), "should be text"),
    "a Node of another shape": (json.dumps(NODE | {"status": {"addresses": ["a"]}}), "a Node is not as kubectl"),
    "a date out of range": (json.dumps(CSR).replace("2026-", "0001-"), "creationTimestamp is out of range"),
    "a misspelt kind": (json.dumps(CSR | {"kind": "csr"}), "of another kind: csr/csr-"),
    "a file cut short": (json.dumps(CSR)[:200], "did not find expected"),
}


@pytest.mark.parametrize(("text", "message"), **table(WRONG))
def test_a_wrong_file_gets_a_message_that_names_the_cause(text, message):
    result = explain(text)
    assert result.exit_code == 2
    assert message in result.stderr
