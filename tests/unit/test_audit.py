import json
from base64 import b64decode, b64encode

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.cli.main import main
from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts
from csr_approver.observe import audit
from csr_approver.policy.file import validate_policy
from dev import pki
from dev.controlplane import API_IP
from dev.objects import CONTROL_PLANE, bootstrap, node, renewal, serving
from tests.support.judging import CASES, FAILING, evaluated

RECORDED = (CASES / "audit-v1.log").read_text()

names = st.sampled_from(["n1", "n2"])
addresses = st.lists(st.sampled_from(["n1", "N2.", "10.0.0.1", "::ffff:10.0.0.2", "::1", API_IP, "*\n"]), max_size=3)
fields = st.fixed_dictionaries(
    {},
    optional={
        "expirationSeconds": st.sampled_from([600, 10**9]),
        "key": st.just(ec.generate_private_key(ec.SECP224R1())),
    },
)


@st.composite
def worlds(draw):
    name, asked, more = draw(names), draw(addresses), draw(fields)
    odd = renewal(name, request="AAAA")
    csr = draw(st.sampled_from([*[serving(name, *asked, **more)] * 5, bootstrap(name, **more), renewal(name), odd]))
    ready, labels = st.sampled_from(["True", "Unknown"]), st.sampled_from([{}, CONTROL_PLANE])
    nodes = st.lists(
        st.builds(lambda n, a, r, x: node(n, *a, ready=r, labels=x), names, addresses | st.just(asked), ready, labels)
    )
    serving_keys = {
        "resolveDNS": st.booleans(),
        "matchNodeAddresses": st.booleans(),
        "sharedAddresses": st.just(["10.0.0.0/31"]),
        "dnsNames": st.just(["{node}"]),
        "inventory": st.just({"n1": ["n1", "::1"]}),
    }
    expressions = st.sampled_from(["node.live", "request.ageSeconds > 30", "node.labels['a'] == ''"])
    policy_keys = {
        "deny": st.sampled_from(["never", "rejected"]),
        "serving": st.fixed_dictionaries({}, optional=serving_keys),
        "rules": expressions.map(lambda expression: [{"name": "r", "expression": expression}]),
    }
    world = {
        "policy": draw(st.fixed_dictionaries({}, optional=policy_keys)),
        "age": draw(st.floats(0, 2000)),
        "reviews": draw(
            st.dictionaries(st.sampled_from(["selfnodeclient", "nodeclient"]), st.sampled_from([False, FAILING]))
        ),
        "dns": draw(st.dictionaries(names, st.sampled_from([("10.0.0.1",), FAILING]))),
        "fresh": draw(st.none() | st.just(FAILING) | nodes),
        "listed": draw(st.sampled_from([True, True, True, False])),
    }
    return evaluated(csr, *draw(nodes), **world), validate_policy(world["policy"], "")


@given(worlds())
def test_replay_equals_the_live_decision(world):
    live, policy = world
    request, facts, now = audit.decode(json.loads(json.dumps(audit.encode(live, dry_run=False))))
    logged_policy = validate_policy(json.loads(json.dumps(policy.to_json())), "")
    assert logged_policy.digest == policy.digest
    assert decide(request, logged_policy, Facts(facts.__getitem__), now) == live.decision


def test_an_audit_line_holds_nothing_that_could_be_a_credential():
    pasted = b64encode(b64decode(renewal("n1")["spec"]["request"]) + pki.key_pem(pki.new_key())).decode()
    csr = renewal("n1", request=pasted, extra={"token": ["s3cret"]})
    line = json.dumps(audit.encode(evaluated(csr), dry_run=False))
    assert "UnreadableRequest" in line
    assert not any(text in line for text in (pasted[-60:], "PRIVATE", "s3cret"))


def replay(log, *arguments):
    result = CliRunner().invoke(main, ["explain", "--replay", "-", "-o", "json", *map(str, arguments)], input=log)
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line,
        lambda line: f"{line}\r",
        lambda line: f"[pod/csr-approver-abc/approver] 2026-01-02T03:04:05.123456789Z {line}",
        lambda line: f"2026-01-02T03:04:05.123456789+01:00 stderr F {line}",
        lambda line: f'plain text\n{{"other": "json"}}\n{{"cut\n\n{line}',
        lambda line: json.dumps(json.loads(line), sort_keys=True),
    ],
    ids=["as written", "CRLF", "from kubectl logs", "from the runtime's file", "among other lines", "through jq -c"],
)
def test_a_log_of_format_1_is_reproduced(change):
    code, result = replay("\ufeff" + "\n".join(map(change, RECORDED.splitlines())))
    assert (code, len(result["decisions"]), result["changed"], result["skipped"]) == (0, 6, 0, [])
    assert {decision["verdict"] for decision in result["decisions"]} == {"approve", "hold", "deny"}


def test_a_verdict_that_does_not_follow_from_its_facts_is_found():
    code, result = replay(RECORDED.replace('"allowed":true', '"allowed":false', 1))
    assert (code, result["changed"]) == (1, 1)


@pytest.mark.parametrize(
    ("log", "why"),
    [
        (RECORDED.replace('"audit":1', '"audit":2'), "needs a newer csr-approver"),
        (RECORDED[:-50], "damaged"),
        (RECORDED.partition("\n")[2], "which the log lacks; pass it with --policy"),
    ],
    ids=["a later format", "a line cut short", "a policy that was rotated away"],
)
def test_what_cannot_be_replayed_is_reported_and_fails(log, why):
    code, result = replay(log)
    assert code == 1
    assert why in result["skipped"][0]


def test_a_new_policy_that_needs_facts_which_were_not_recorded_says_so(tmp_path):
    (tmp_path / "new.yaml").write_text("serving: {resolveDNS: true, ipRanges: [192.0.2.0/24]}")
    _, result = replay(RECORDED, "good", "--policy", tmp_path / "new.yaml")
    (decision,) = result["decisions"]
    assert (decision["reason"], decision["unrecorded"]) == ("DNSUnanswered", ["dns n1"])


def test_a_replay_can_be_limited_to_one_node():
    log = (CASES / "audit-v1.log").read_text()
    code, report = replay(log, "--node", "n3")
    assert (code, [decision["name"] for decision in report["decisions"]]) == (0, ["join"])
