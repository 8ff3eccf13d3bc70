import json

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.errors import ConfigError
from csr_approver.policy.file import json_schema, parse_policy
from tests.support.judging import table

CLEAN = "maxExpirationSeconds: 86400\nserving:\n  resolveDNS: true\n  ipRanges: [10.2.0.0/16]\n"
MEANT = {"maxExpirationSeconds": 86400, "serving": {"resolveDNS": True, "ipRanges": ["10.2.0.0/16"]}}


def read(text):
    return parse_policy(text if isinstance(text, bytes) else text.encode(), "p.yaml")


SAME = {
    "clean": CLEAN,
    "JSON with tabs": json.dumps(MEANT, indent="\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16, as PowerShell saves it": CLEAN.encode("utf-16"),
    "quoted numbers and booleans": CLEAN.replace("86400", '"86400"').replace("true", "'true'"),
    "a number as Helm writes it": CLEAN.replace("86400", "8.64e+04"),
    "yes for true": CLEAN.replace("true", "yes"),
    "host bits in a range": CLEAN.replace("10.2.0.0", "10.2.0.1"),
    "a mapped range": CLEAN.replace("10.2.0.0/16", "'::ffff:10.2.0.0/112'"),
    "empty keys": CLEAN + "  inventory:\n  dnsNames: ~\nbootstrap:\nrules:\ndeny:\n",
    "document markers": f"---\n{CLEAN}---\n",
    "an anchor and a merge": "maxExpirationSeconds: 86400\nserving:\n  <<: &a {resolveDNS: true, ipRanges: [1.1.1.1]}\n"
    "  ipRanges: [10.2.0.0/16]",
    "defaults spelt out": CLEAN + "deny: stale\nreviews: {node-client: nodeclient}\n",
}


@pytest.mark.parametrize("text", **table(SAME))
def test_a_file_as_people_save_it_means_the_same(text):
    assert read(text).to_json() == MEANT
    assert read(text).digest == read(CLEAN).digest


def test_the_digest_of_the_defaults_never_changes():
    assert read("{}").digest == "44136fa355b3678a"


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n", "---\n", "\ufeff", "null"])
def test_an_empty_file_is_refused_because_the_defaults_may_be_looser_than_what_it_held(text):
    with pytest.raises(ConfigError, match=r"p\.yaml is empty; .* write \{\} in it"):
        read(text)


@pytest.mark.parametrize("message", ["no \U0001f6ab", "\\ud83d\\udeab"])
def test_json_escapes_are_read(message):
    rules = [{"name": "a", "expression": "true", "message": message}]
    assert read(json.dumps({"rules": rules})).rules[0].message == message


def test_yaml_does_not_guess_at_names_and_addresses():
    policy = read("serving:\n  inventory:\n    no: [1:2:3:4:5:6:7:8]\n    1.10: [off]\n    007: [10.0.0.1]")
    assert policy.serving.inventory == {"no": ("1:2:3:4:5:6:7:8",), "1.10": ("off",), "007": ("10.0.0.1",)}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
WRONG = {
    "a misspelt key": ("serving: {ipRange: []}", "serving.ipRange: unknown key; did you mean ipRanges?"),
    "a misspelt key with no value": ("servng:", "servng: unknown key; did you mean serving?"),
    "a key at the wrong depth": ("resolveDNS: true", "did you mean serving.resolveDNS?"),
    "a key like no other": ("bootstrap: {zzz: 1}", "the keys here are protectNodes, nodeNames"),
    "a duplicate key": ("serving:\n  ipRanges: []\n  ipRanges: []", "serving.ipRanges: duplicate key on line 3"),
    "a duplicate key in JSON": ('{"deny": "never", "deny": "stale"}', "deny: duplicate key"),
    "a wrong choice": ("deny: no", "deny: expected 'never', 'stale' or 'rejected', found no"),
    "a choice with a space": ('deny: "never "', "found 'never ', with a space"),
    "a duration with a unit": ("maxExpirationSeconds: 24h", "expected a whole number of seconds, found 24h"),
    "true for a number": ("maxExpirationSeconds: true", "expected a whole number of seconds"),
    "text for a list": ("serving: {ipRanges: 10.0.0.0/8}", "serving.ipRanges: expected a list"),
    "a bad range": ("serving: {ipRanges: [10.0.0.0/33]}", "serving.ipRanges[0]: 10.0.0.0/33 is not a CIDR"),
    "a bad IP among names": ("serving: {reservedAddresses: [10.0.0.256]}", "is not a DNS name, an IP or a CIDR"),
    "a wildcard among names": ("serving: {reservedAddresses: ['*.corp']}", "wildcards are not supported"),
    "a wildcard for a pattern": ("serving: {dnsNames: ['*.corp']}", "is a wildcard, not a pattern"),
    "an unquoted wildcard": ("serving: {dnsNames: [*.corp]}", "quotes"),
    "a pattern beyond RE2": ("serving: {dnsNames: ['(?=a)']}", "not a valid RE2 pattern"),
    "a backslash in double quotes": ('serving: {dnsNames: ["a\\.b"]}', "single quotes"),
    "an unquoted {node}": ("serving:\n  dnsNames:\n    - {node}.corp", "single quotes"),
    "an unquoted negation": ("rules:\n- name: a\n  expression: !node.exists", "starts with ! needs quotes"),
    "an unquoted negation with a space": (
        "rules:\n- name: a\n  expression: ! node.exists",
        "starts with ! needs quotes",
    ),
    "a bad name server": ("serving: {nameservers: ['1.1.1.1:99999']}", "is not HOST or HOST:PORT"),
    "a listed node with no addresses": ("serving:\n  inventory:\n    n1:", "serving.inventory.n1: expected a list"),
    "no recognizer": ("recognizers: []", "list at least one"),
    "a rule with no name": ("rules: [{expression: 'true'}]", "rules[0].name: this key is required"),
    "two rules of one name": ("rules: [&r {name: a, expression: 'true'}, *r]", "more than one rule is named a"),
    "tabs": ("serving:\n\tresolveDNS: true", "line 2, column 1"),
    "two documents": ("deny: never\n---\ndeny: stale", "holds 2 documents"),
    "no space after the colon": ("deny:never", "a space after each colon"),
    "Latin-1": ("deny: never\n# é".encode("latin-1"), "line 2 is not UTF-8"),
    "aliases that explode": (BOMB, "aliases expand to more than the limit"),
    "aliases of long text": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 20}]", "aliases expand to more than the limit"),
    "curly quotes": ("serving: {dnsNames: [\u201ca\u201d]}", "can match no name"),
    "a Markdown fence": ("```yaml\ndeny: never\n```", "remove the Markdown fence"),
    "a comment in JSON": ('{\n  // none\n  "deny": "never"\n}', "start a comment with #"),
    "deep nesting": ("[" * 100 + "]" * 100, "nested deeper than the limit of 64"),
}


@pytest.mark.parametrize(("text", "message"), **table(WRONG))
def test_a_wrong_file_gets_a_message_that_names_the_cause(text, message):
    with pytest.raises(ConfigError, match=r"^p\.yaml") as refusal:
        read(text)
    assert message in str(refusal.value)


def check_policy(*arguments, text=None):
    return CliRunner().invoke(main, ["check-policy", *map(str, arguments)], input=text)


def test_check_policy_reports_every_error_and_exits_2():
    result = check_policy("-", text="deny: x\nbootstrap: {protectnodes: all}\nserving: {ipRanges: [a, b]}")
    paths = [line.split(": ")[-2] for line in result.stderr.splitlines()]
    assert (result.exit_code, paths) == (
        2,
        ["deny", "bootstrap.protectnodes", "serving.ipRanges[0]", "serving.ipRanges[1]"],
    )


def test_check_policy_exits_0_on_a_valid_file():
    result = check_policy("-", text=CLEAN)
    assert (result.exit_code, result.stdout.split(",")[0]) == (0, f"valid: policy {read(CLEAN).digest}")


def test_a_file_that_is_missing_or_too_large_is_refused(tmp_path):
    assert "No such file" in check_policy(tmp_path / "none.yaml").stderr
    assert "larger than the limit of 1 MiB" in check_policy("-", text="#" * (2**20 + 1)).stderr


@pytest.mark.parametrize(
    "name", ["a misspelt key", "a wrong choice", "a duration with a unit", "text for a list", "no recognizer"]
)
def test_the_schema_refuses_what_the_program_does(name):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(WRONG[name][0]), json_schema())


def test_the_printed_schema_accepts_the_defaults_and_empty_keys():
    validator = jsonschema.Draft7Validator(json.loads(check_policy("--schema").stdout))
    assert validator.is_valid(read("{}").model_dump(mode="json", by_alias=True))
    assert validator.is_valid(yaml.safe_load(SAME["empty keys"]))
