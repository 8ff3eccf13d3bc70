import subprocess
import sys

import pytest

from csr_approver.core.rules import FIELDS
from csr_approver.errors import ConfigError
from csr_approver.policy.file import validate_policy
from dev.objects import bootstrap, node, renewal, serving
from tests.support.judging import FAILING, judge, outcome, table

N1 = node("n1", "n1", "10.0.0.1", "2001:db8::1", labels={"pool": "a"}) | {"spec": {"providerID": "aws:///i-1"}}
CSR = serving("n1", "N1.", "10.0.0.1", "2001:db8::1")


def rule(expression, deny="stale", **keys):
    return {"deny": deny, "rules": [{"name": "mine", "expression": expression, **keys}]}


@pytest.mark.parametrize(
    "expression",
    [
        "request.nodeName == 'n1' && request.username == 'system:node:n1' && 'system:nodes' in request.groups",
        "request.dnsNames == ['n1'] && request.ipAddresses[0] == '10.0.0.1' && 'server auth' in request.usages",
        "request.keyType == 'ECDSA' && request.keyBits == 256 && request.expirationSeconds == 0",
        "request.ageSeconds == 7 && request.recognizer == 'node-serving' && request.name.startsWith('csr-')",
        "node.exists && node.live && node.labels['pool'] == 'a' && has(node.labels.pool) && !has(node.labels.other)",
        "node.providerID.matches('^aws:') && request.ipAddresses.all(ip, ip in node.addresses)",
        "request.ipAddresses.all(ip, inCIDR(ip, '10.0.0.5/24') || inCIDR(ip, '2001:db8::/32'))",
        "!inCIDR('10.0.1.1', '10.0.0.0/24') && !inCIDR('n1', '0.0.0.0/0')",
        "request.username.split(':')[2] != 'has(node.labels)'",
    ],
)
def test_a_true_rule_approves_and_its_negation_holds(expression):
    assert outcome(CSR, N1, policy=rule(expression), age=7) == "approve"
    assert outcome(CSR, N1, policy=rule(f"!({expression})"), age=7) == "hold RuleFailed"


def test_every_field_is_present_when_there_is_no_node():
    empty = "!node.exists && size(node.labels) + size(node.addresses) + size(request.dnsNames) == 0"
    decision = judge(bootstrap("n2"), policy=rule(empty))
    assert decision.verdict == "approve"
    assert [f"{root}.{field}" for root, part in decision.rule_input.items() for field in part] == list(FIELDS)


def test_a_rule_that_reads_dns_waits_for_its_answer_and_never_denies():
    policy = rule("request.resolvedAddresses == ['10.0.0.1']", deny="rejected")
    assert outcome(CSR, N1, policy=policy, dns={"n1": ("10.0.0.1",)}) == "approve"
    assert outcome(CSR, N1, policy=policy, dns={"n1": ("10.0.0.2",)}) == "hold RuleFailed"
    assert outcome(CSR, N1, policy=policy, dns={"n1": FAILING}) == "hold DNSUnanswered"


def test_rules_can_only_restrict():
    assert outcome(serving("n1", "localhost"), N1, policy=rule("true")) == "hold ReservedAddress"


def test_a_rule_binds_the_recognizers_that_it_names_and_says_its_message():
    policy = rule("false", recognizers=["node-client"], message="nobody joins today")
    assert judge(bootstrap("n2"), policy=policy).message == "rule mine: nobody joins today"
    assert outcome(renewal("n1"), policy=policy) == "approve"


def test_an_evaluation_error_holds_and_names_the_rule_and_the_cause():
    decision = judge(CSR, N1, policy=rule("node.labels['zone'] == 'a'", deny="rejected"))
    assert (decision.verdict, decision.reason) == ("hold", "RuleError")
    assert "rule mine" in decision.message
    assert "zone" in decision.message


def test_text_with_a_nul_cannot_pass_for_its_first_part():
    csr = bootstrap("n2", groups=["trusted\0not really"])
    assert outcome(csr, policy=rule("'trusted' in request.groups")) == "hold RuleError"


def test_only_a_rule_that_waiting_cannot_cure_denies():
    assert outcome(CSR, N1, policy=rule("request.keyType == 'RSA'", "rejected")) == "deny RuleFailed"
    assert outcome(renewal("n1"), policy=rule("node.exists", "rejected")) == "hold RuleFailed"
    young = judge(CSR, N1, policy=rule("request.ageSeconds > 5", "rejected"))
    assert (young.verdict, young.recheck_after) == ("hold", 1)


def test_unknown_nodes_hold_only_the_rules_that_read_them():
    assert outcome(renewal("n1"), policy=rule("!node.exists"), listed=False) == "hold NodesUnknown"
    assert outcome(renewal("n1"), policy=rule("request.nodeName != 'node.exists'"), listed=False) == "approve"


REFUSED = {
    "a misspelt field": ("request.nodName == 'a'", "did you mean request.nodeName?"),
    "a misspelt field of the node": ("true ||\n  node.lables.size() > 0", "did you mean node.labels?"),
    "a string result": ("request.nodeName", "the result is string, not a boolean"),
    "a result of unknown type": ("dyn(true)", "not a boolean"),
    "a syntax error": ("request.keyBits >", "Syntax error"),
    "a type error": ("request.keyBits == '256'", "no matching overload"),
    "has() on a field": ("has(node.exists)", "always present"),
    "a bad pattern": ("request.nodeName.matches('(')", "invalid regular expression"),
    "a bad CIDR": ("inCIDR(request.ipAddresses[0], '10.0.0/8')", "10.0.0/8"),
}


@pytest.mark.parametrize(("expression", "hint"), **table(REFUSED))
def test_a_faulty_rule_is_refused_at_start_with_its_name_and_a_caret(expression, hint):
    with pytest.raises(ConfigError, match=r"(?s)rules\[0\].expression: rule mine: .*\n \| \.*\^") as refusal:
        validate_policy(rule(expression), "policy")
    assert hint in str(refusal.value)


def test_without_the_extra_a_rule_is_refused_with_the_cure():
    program = "import sys; sys.modules['cel_expr_python'] = None; from csr_approver.__main__ import main; main()"
    policy = "rules: [{name: a, expression: 'true'}]"
    command = [sys.executable, "-c", program, "check-policy", "-"]
    result = subprocess.run(command, input=policy, capture_output=True, text=True)
    assert result.returncode == 2
    assert 'pip install ".[cel]"' in result.stderr
