import pytest

from csr_approver.policy.file import validate_policy
from csr_approver.policy.warnings import warnings_about
from tests.support.judging import table


def serving(**keys):
    return {"serving": keys}


def names(pattern):
    return serving(dnsNames=[pattern])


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
        pattern: (names(pattern), "the only placeholder is {node}")
        for pattern in ("{nodename}", r"{Node}\.corp", "{{node}}", "${node}", "{{ .Node }}", "$NODE", "<node>", "%s")
    },
    **{
        pattern: (names(pattern), "looks like a glob")
        for pattern in ("worker-*", "worker*", "w-*.corp", "{node}*", r"{node}\.*", "a|b-*", "worker-0*")
    },
    "a glob for joining": ({"bootstrap": {"nodeNames": ["worker-*"]}}, "bootstrap.nodeNames: worker-* looks like"),
    "any name joins": ({"bootstrap": {"nodeNames": ["{node}"]}}, "it allows any"),
    "also by a pattern": ({"bootstrap": {"nodeNames": ["w1", ".+"]}}, "it allows any"),
    "any DNS name is allowed": (names(".*"), "which the default does not"),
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
        *map(names, ("{node}", r"^{node}(\..+)?$", "w-.*", r"w-\d*", "w-[a-z*]*", "(ab)*", r"w\d{1,3}", "w-0*[1-9]")),
        *map(names, ("(?i)w{2}", "(?P<n>w)", r"\p{L}*", "[[:alpha:], ]*", "^a$|^b$", "(?:^a$).*")),
        rule("'pool' in node.labels && node.labels['pool'] == 'a'"),
        rule(f"'trusted' in node.labels || {IN_SUBNET}"),
        rule("!('pool' in node.labels) ? false : node.labels['pool'] != 'old'"),
        rule("node.labels['pool'] != 'old'"),
    ],
    ids=str,
)
def test_a_sound_policy_gets_none(policy):
    assert list(warnings_about(validate_policy(policy, ""))) == []
