import pytest

from csr_approver.policy.file import validate_policy
from csr_approver.policy.warnings import warnings_about
from tests.support.judging import table


def serving(**keys):
    return {"serving": keys}


def names(pattern):
    return serving(dnsNames=[pattern])


def joins(pattern):
    return {"bootstrap": {"nodeNames": [pattern]}}


def rule(expression):
    return {"rules": [{"name": "r", "expression": expression}]}


IN_SUBNET = "request.ipAddresses.all(ip, inCIDR(ip, '10.9.0.0/16'))"
NOT_MEANT = {
    **{
        f"the label {label}": ({"controlPlaneLabel": label}, "a kubelet can set")
        for label in ("example.com/cp", "node.kubernetes.io/cp", "cp")
    },
    **{
        f"sharing {network}": (serving(sharedAddresses=["vip", network]), "shares a whole network")
        for network in ("0.0.0.0/0", "::/0", "128.0.0.0/1", "10.0.0.0/8")
    },
    "sharing every allowed IP": (serving(sharedAddresses=["10.0.0.0/23"], ipRanges=["10.0.1.0/24"]), "all of serving"),
    "sharing the VIP": (serving(sharedAddresses=["10.0.0.8/30"], apiServerAddresses=["10.0.0.10"]), "the API server's"),
    **{
        pattern: (names(pattern), "the placeholders are {node} and {shortName}")
        for pattern in (
            "{nodename}",
            r"{Node}\.corp",
            "{{node}}",
            "{shortname}",
            "${node}",
            "{{ .Node }}",
            "$NODE",
            "<node>",
            "%s",
        )
    },
    **{
        pattern: (names(pattern), "looks like a glob")
        for pattern in ("worker-*", "worker*", "w-*.corp", "{node}*", r"{node}\.*", "a|b-*", "worker-0*")
    },
    "a glob for joining": ({"bootstrap": {"nodeNames": ["worker-*"]}}, "bootstrap.nodeNames: worker-* looks like"),
    "any name joins": ({"bootstrap": {"nodeNames": ["{node}"]}}, "it allows any"),
    "also by a pattern": ({"bootstrap": {"nodeNames": ["w1", ".+"]}}, "it allows any"),
    "any DNS name is allowed": (names(".*"), "which the default does not"),
    "a pool's names for any node": (names("web-[0-9]+"), "every node can have any free name that matches web-[0-9]+"),
    "Flux's variable in a pattern": (names(r"{node}\.${DOMAIN}"), "${DOMAIN} is a variable that Flux's substitution"),
    "Flux's variable in a rule": (rule("request.nodeName != '${OLD}'"), "${OLD} is a variable that Flux's"),
    "quotes in quotes": (names("'{node}'"), "remove the inner pair"),
    "node tokens with no joins": (
        {"recognizers": ["node-serving"], "bootstrap": {"requireNodeToken": True}},
        "it has no effect",
    ),
    "minutes for seconds": ({"releaseAfterSeconds": 10}, "write seconds"),
    "two patterns in one": (names("a, b"), "make each pattern an item"),
    **{
        expression: (rule(expression), "by lacking the label edge")
        for expression in (
            f"!('edge' in node.labels) || {IN_SUBNET}",
            f"'edge' in node.labels ? {IN_SUBNET} : true",
            f"!('edge' in node.labels && node.labels['edge'] == 'yes') || {IN_SUBNET}",
            f"!node.labels.exists(key, key.startsWith('edge')) || {IN_SUBNET}",
            "!has(node.labels.edge) || size(request.dnsNames) <= 1",
            '!("edge" in node.labels) || !request.nodeName.startsWith("db-")',
        )
    },
}


@pytest.mark.parametrize(("policy", "words"), **table(NOT_MEANT))
def test_what_is_valid_but_not_meant_gets_one_warning(policy, words):
    (warning,) = warnings_about(validate_policy(policy, ""))
    assert words in warning


@pytest.mark.parametrize(
    "policy",
    [
        {},
        *({"controlPlaneLabel": x} for x in ("node-role.kubernetes.io/master", "node-restriction.kubernetes.io/a", "")),
        serving(sharedAddresses=["198.51.100.0/28", "vip"], ipRanges=["198.51.100.0/28", "2001:db8::/48"]),
        *map(names, ("{node}", r"^{node}(\..+)?$", r"{shortName}-[a-z]+\.lan", r"api\.example")),
        *map(joins, ("w-.*", r"w-\d*", "w-[a-z*]*", "(ab)*", r"w\d{1,3}", "w-0*[1-9]")),
        *map(joins, ("(?i)w{2}", "(?P<n>w)", r"\p{L}*", "[[:alpha:], ]*", "^a$|^b$", "(?:^a$).*")),
        serving(dnsNames=["web-[0-9]+"], resolveDNS=True),
        {"releaseAfterSeconds": 0, "bootstrap": {"requireNodeToken": True}},
        rule("request.nodeName.matches('^w[0-9]{2}$')"),
        rule("'pool' in node.labels && node.labels['pool'] == 'a'"),
        rule(f"'trusted' in node.labels || {IN_SUBNET}"),
        rule("!('pool' in node.labels) ? false : node.labels['pool'] != 'old'"),
        rule("node.labels['pool'] != 'old'"),
    ],
    ids=str,
)
def test_a_sound_policy_gets_none(policy):
    assert list(warnings_about(validate_policy(policy, ""))) == []
