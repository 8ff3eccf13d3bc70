"""`suggest-policy --from-postfinance`, against a model of that approver."""

import json
from itertools import product
from random import Random

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from dev.objects import bootstrap, node, renewal, serving
from tests.support import postfinance
from tests.support.judging import CASES, outcome, table

NAME = "kubelet-csr-approver"
CHOICES = {
    "providerRegex": ["", r"^n1\.corp\.example$", "corp", r"^n1$|example$", r"^(n1|vault)(\.corp\.example)?$", "N1"],
    "providerIpPrefixes": [[], ["10.0.0.0/24"], ["10.0.0.0/24", "2001:db8::/64"]],
    "allowedDnsNames": [1, 2],
    "bypassDnsResolution": [False, True],
    "bypassHostnameCheck": [False, True],
    "maxExpirationSeconds": ["", "86400"],
}
NAMES = ["n1", "n1.corp.example", "n10.corp.example", "n1.other.example", "vault.corp.example"]
IPS = ["10.0.0.1", "10.0.0.2", "2001:db8::1", "203.0.113.9"]


def convert(values, *arguments):
    text = values if isinstance(values, str) else yaml.safe_dump(values)
    return CliRunner().invoke(main, ["suggest-policy", "--from-postfinance", "-", *arguments], input=text)


def converted(values):
    result = convert(values)
    assert result.exit_code == 0, result.output
    return yaml.safe_load(result.stdout)


def we_approve(policy, names, ips, expiration, records):
    """The Node lists whatever it asks for, so that only the converted checks can hold it."""
    csr = serving("n1", *names, *ips, expirationSeconds=expiration)
    return outcome(csr, node("n1", *names, *ips), policy=policy, dns=records) == "approve"


def test_we_approve_what_they_do_and_our_defaults_allow_and_nothing_else():
    random, seen = Random(1), []
    for row in random.sample(list(product(*CHOICES.values())), 60):
        values = dict(zip(CHOICES, row, strict=True))
        policy = converted(values)
        for _ in range(12):
            names, ips = random.sample(NAMES, random.choice([0, 1, 1, 2])), random.sample(IPS, random.choice([1, 1, 2]))
            records = {name: random.choice([ips, ips, ips[:1], [*ips, random.choice(IPS)], []]) for name in names}
            request = names, ips, random.choice([None, None, 86400, 86401]), records
            seen.append(postfinance.approves(values, "n1", *request))
            is_foreign = any(name.partition(".")[0] != "n1" for name in names)
            is_unproven = not names and not values["bypassDnsResolution"] and not values["providerIpPrefixes"]
            assert we_approve(policy, *request) == (seen[-1] and not is_foreign and not is_unproven), (values, request)
    assert 100 < sum(seen) < 620


DUAL_STACK = {"providerIpPrefixes": ["10.0.0.0/24", "2001:db8::/64"]}
REFUSED_THERE = {
    "a name that passes only the regex": ({"providerRegex": "corp"}, "vault.corp.example", IPS[:1], IPS[:1]),
    "a name that passes only the hostname check": ({"providerRegex": "corp"}, "n1.other.example", IPS[:1], IPS[:1]),
    "an IPv6 address with no record": (DUAL_STACK, "n1", ["10.0.0.1", "2001:db8::1"], ["10.0.0.1"]),
    "a further record outside the prefixes": (DUAL_STACK, "n1", ["10.0.0.1"], ["10.0.0.1", "203.0.113.9"]),
    "a regex in another case": ({"providerRegex": "^N1$"}, "n1", IPS[:1], IPS[:1]),
}


@pytest.mark.parametrize(("values", "name", "ips", "resolved"), **table(REFUSED_THERE))
def test_what_our_nearest_keys_would_allow_is_refused_too(values, name, ips, resolved):
    assert not postfinance.approves(values, "n1", [name], ips, None, {name: resolved})
    assert not we_approve(converted(values), [name], ips, None, {name: resolved})


def test_a_name_that_resolves_to_no_requested_ip_is_held_only_here():
    request = ["n1", "n1.corp.example"], ["10.0.0.1"], None, {"n1": ["10.0.0.1"], "n1.corp.example": ["10.0.0.2"]}
    assert postfinance.approves({"allowedDnsNames": 2}, "n1", *request)
    assert not we_approve(converted({"allowedDnsNames": 2}), *request)


@pytest.mark.parametrize("bypass", [False, True])
def test_a_regex_for_the_pool_gives_no_node_a_neighbours_name(bypass):
    policy = converted({"providerRegex": r'^n\d+[^"]*$', "bypassDnsResolution": True, "bypassHostnameCheck": bypass})
    assert we_approve(policy, ["n1"], IPS[:1], None, {})
    assert not we_approve(policy, ["n19"], IPS[:1], None, {})


def test_their_default_of_any_ip_gives_no_node_a_free_cluster_ip():
    world = {"policy": converted({}), "dns": {"n1": ["10.96.0.7"]}, "service_cidrs": ("10.96.0.0/12",)}
    assert outcome(serving("n1", "n1", "10.96.0.7"), node("n1", "n1", "10.96.0.7"), **world) == "hold ServiceAddress"


def test_client_certificates_are_left_to_others():
    policy = converted({})
    assert (
        outcome(bootstrap("n1"), policy=policy) == outcome(renewal("n1"), policy=policy) == "ignore RecognizerDisabled"
    )


def test_denial_follows_skip_deny_step():
    assert [converted({"skipDenyStep": skip})["deny"] for skip in (True, False)] == ["never", "rejected"]


def helm_release(chart, values, source="HelmRepository/postfinance", version="1.2.x", **spec):
    reference = dict(zip(("kind", "name"), source.split("/"), strict=True))
    spec |= {"chart": {"spec": {"chart": chart, "version": version, "sourceRef": reference}}, "values": values}
    return {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": chart}, "spec": spec}


def deployment(kind="Deployment", **container):
    containers = [{"image": "proxy:1", "args": ["serve"]}, {"image": f"mirror.example/{NAME}:v1.2.2"} | container]
    return {"kind": kind, "metadata": {"name": "a"}, "spec": {"template": {"spec": {"containers": containers}}}}


def env(**variables):
    return [{"name": name, "value": value} for name, value in variables.items()]


def report(name):
    return (CASES / "postfinance" / f"{name}.yaml").read_text()


def application(**helm):
    spec = {"source": {"chart": "kubelet-csr-approver", "helm": helm}}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "a"}, "spec": spec}


CLEAN = {"providerRegex": "^n1$", "providerIpPrefixes": ["10.0.0.0/24", "fc00::/7"], "maxExpirationSeconds": "86400"}
ENV = env(PROVIDER_REGEX="^n1$", PROVIDER_IP_PREFIXES="10.0.0.0/24,fc00::/7", MAX_EXPIRATION_SEC="86400")
SAME = {
    "a Deployment": deployment(env=ENV, args=["-metrics-bind-address", ":8080", "-leader-election"]),
    "a DaemonSet in a list": {"kind": "List", "items": [{"kind": "Service"}, deployment("DaemonSet", env=ENV)]},
    "a Deployment beside its old ReplicaSet": yaml.safe_dump_all([deployment("ReplicaSet"), deployment(env=ENV)]),
    "flags, which override variables": deployment(
        env=ENV + env(PROVIDER_REGEX=".*", BYPASS_DNS_RESOLUTION="true"),
        command=["/ko-app/kubelet-csr-approver", "--provider-regex", "^n1$"],
        args=["-bypass-dns-resolution=false"],
    ),
    "a mirror of their chart": helm_release(NAME, CLEAN, "HelmRepository/mirror"),
    "a parameter about the pod": application(valuesObject=CLEAN, parameters=[{"name": "replicas", "value": "1"}]),
    "prefixes in one text": CLEAN | {"providerIpPrefixes": "10.0.0.0/24, fc00::/7"},
    "a number with no quotes": CLEAN | {"maxExpirationSeconds": 86400},
    "a boolean in quotes": CLEAN | {"bypassDnsResolution": "false"},
    "the header of helm get values": f"USER-SUPPLIED VALUES:\n{yaml.safe_dump(CLEAN)}",
    "a variable that overrides a value": (
        CLEAN | {"providerRegex": ".*", "env": [{"name": "PROVIDER_REGEX", "value": "^n1$"}]}
    ),
    "the variable that they read": (
        CLEAN | {"maxExpirationSeconds": "", "env": [{"name": "MAX_EXPIRATION_SEC", "value": "86400"}]}
    ),
    "the variable that they ignore": CLEAN | {"env": [{"name": "MAX_EXPIRATION_SECONDS", "value": "9999999"}]},
    "a HelmRelease beside another chart's": yaml.safe_dump_all(
        [helm_release("other", {"providerRegex": ".*"}), helm_release("kubelet-csr-approver", CLEAN)]
    ),
    "an Application with an object": application(valuesObject=CLEAN),
    "an Application with text": application(values=yaml.safe_dump(CLEAN)),
    "values about the pod": CLEAN | {"image": {"tag": "v1"}, "replicas": 2, "env": [{"name": "TZ", "value": "UTC"}]},
}


@pytest.mark.parametrize("values", **table(SAME))
def test_other_spellings_give_the_same_policy(values):
    assert converted(values) == converted(CLEAN)


def test_a_plain_deployment_is_converted():
    assert converted(report("plain-deployment")) == converted(
        {"providerRegex": "^rig-[0-9]$", "bypassDnsResolution": True}
    )
    assert converted(deployment(args=["--bypass-dns-resolution"])) == converted({"bypassDnsResolution": True})


def test_json_has_the_same_policy_and_what_to_review():
    values = CLEAN | {"allowedDNSNames": 3}
    found = json.loads(convert(values, "-o", "json").stdout)
    assert found["policy"] == converted(values)
    assert found["review"] == [
        "allowedDNSNames is not converted, because their chart ignores it. Did you mean allowedDnsNames?"
    ]


def test_it_can_be_written_as_our_charts_values():
    assert yaml.safe_load(convert(CLEAN, "-o", "values").stdout) == {"policy": converted(CLEAN)}


def test_a_file_with_none_of_their_keys_is_marked():
    for values in ("replicas: 2", "{}", "null", helm_release(NAME, {}), deployment()):
        result = convert(values)
        assert "REVIEW: standard input sets none of their checks" in result.stdout
        assert "1 comment marked REVIEW" in result.stderr


WRONG = {
    "a failed export": ("", "standard input is empty"),
    "values that are partly elsewhere": (
        helm_release("kubelet-csr-approver", {}, valuesFrom=[{"kind": "ConfigMap", "name": "more"}]),
        "valuesFrom",
    ),
    "values that are partly in a file": (application(valueFiles=["more.yaml"], valuesObject={}), "valueFiles"),
    "part of a HelmRelease": ({"spec": {"values": CLEAN}}, "spec.values.maxExpirationSeconds is not at the top level"),
    "only a comment": ("# values", "standard input is empty"),
    "a helmfile": (report("helmfile"), "the values are in that file"),
    "TrueCharts' chart": (report("truecharts-helmrelease"), "another chart of the same name (truecharts 4.1.0)"),
    "the same, known by its version": (helm_release(NAME, CLEAN, "HelmRepository/apps", "4.1.0"), "another chart"),
    "the same, known by its URL": (
        yaml.safe_dump_all(
            [
                helm_release(NAME, CLEAN, "HelmRepository/apps"),
                {"kind": "HelmRepository", "metadata": {"name": "apps"}, "spec": {"url": "oci://a.example/truecharts"}},
            ]
        ),
        "another chart",
    ),
    "an unknown chart with no values": (helm_release(NAME, {}, "HelmRepository/apps"), "nothing shows that its chart"),
    "a copy of the chart in Git": (helm_release(f"./{NAME}", CLEAN, "GitRepository/ours"), "values.yaml may set more"),
    "a patch of a HelmRelease": ({"kind": "HelmRelease", "spec": {"values": CLEAN}}, "probably a patch"),
    "preserved values": (helm_release(NAME, CLEAN, upgrade={"preserveValues": True}), "preserveValues"),
    "a patch of the variables": (
        helm_release(NAME, CLEAN, postRenderers=[{"patch": "path: /spec/template/spec/containers/0/env/-"}]),
        "postRenderers",
    ),
    "a parameter": (application(valuesObject=CLEAN, parameters=[{"name": "env[0].name"}]), "from parameters"),
    "values that Argo CD ignores": (application(valuesObject={}, values=yaml.safe_dump(CLEAN)), "sets none"),
    "an umbrella chart's values": ({NAME: CLEAN}, "is not at the top level"),
    "an umbrella chart's Chart.yaml": (
        {"name": "a", "dependencies": [{"name": NAME}]},
        "not the values of their chart",
    ),
    "another chart's values": ({"image": {"repository": "nginx"}, "replicas": 2}, "another program's image (nginx)"),
    "another chart's variables": (CLEAN | {"main": {"env": {"PROVIDER_REGEX": "a"}}}, "main.env.PROVIDER_REGEX is not"),
    "further arguments": (CLEAN | {"extraArgs": ["--allowed-dns-names=2"]}, "extraArgs may hold settings"),
    "encrypted values": ({"providerRegex": "ENC[AES256_GCM,data:abc]", "sops": {"version": "3"}}, "sops may hold"),
    "values beside objects": (
        yaml.safe_dump_all([CLEAN, helm_release(NAME, {})]),
        "both values and Kubernetes objects",
    ),
    "a kustomization": ({"kind": "Kustomization", "helmCharts": [{"name": NAME}]}, "its objects are: Kustomization"),
    "a kustomization with no kind": ({"resources": ["release.yaml"]}, "not the values of their chart"),
    "another Deployment": ({"kind": "Deployment"}, "no container with that image"),
    "two Deployments": (yaml.safe_dump_all([deployment(env=ENV), deployment()]), "several installations"),
    "envFrom": (deployment(env=ENV, envFrom=[{"configMapRef": {"name": "a"}}]), "takes variables from envFrom"),
    "a shell": (deployment(command=["sh", "-c", "exec approver"]), "-c is no flag of their approver"),
    "a word after a switch": (deployment(args=["-bypass-dns-resolution", "false"]), "false is no flag"),
    "Flux's variable": (report("flux-variable"), "${HOST_PATTERN} is a variable that Flux's substitution"),
    "Flux's variable in a list": ({"providerIpPrefixes": ["${NODES:=10.0.0.0/8}"]}, "${NODES} is a variable"),
    "a pod's variable": (deployment(args=["-provider-regex=$(REGEX)"]), "no name holds $("),
    "a shell's variable": ({"providerRegex": "^$HOSTS$"}, "no name holds $H"),
    "a template": ({"providerRegex": "^{{ .Values.prefix }}"}, "no name holds {"),
    "a template with no quotes": ("providerRegex: {{ regex }}", "render it first"),
    "a secret store's reference": ({"providerRegex": "ref+vault://a/b"}, "no name holds ://"),
    "quotes in quotes": ({"providerRegex": "'^n1$'"}, "no name holds '"),
    "a broken regex": ({"providerRegex": "a)(b"}, "providerRegex: cannot convert a)(b: not a valid RE2 pattern"),
    "our placeholder": ({"providerRegex": "{node}"}, "no name holds {"),
    "a broken prefix": ({"providerIpPrefixes": ["fc00/7"]}, "'fc00/7' does not appear to be an IPv4 or IPv6 network"),
    "a mapped prefix": ({"providerIpPrefixes": ["::ffff:10.0.0.0/104"]}, "write it as IPv4"),
    "no name allowed": ({"allowedDnsNames": 0}, "allowedDnsNames: cannot convert 0"),
    "a word for a boolean": ({"bypassDnsResolution": "maybe"}, "expected a valid boolean"),
    "a variable from a Secret": ({"env": [{"name": "PROVIDER_REGEX", "valueFrom": {}}]}, "has no `value` in this file"),
}


@pytest.mark.parametrize(("values", "message"), **table(WRONG))
def test_what_cannot_be_converted_safely_is_refused(values, message):
    result = convert(values)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("key", ["providerRegex", "provider-ip-prefixes", "BYPASS_DNS_RESOLUTION", "skipDenyStep"])
def test_their_keys_in_our_policy_point_to_the_conversion(key):
    for policy in ({key: "x"}, {"serving": {key: "x"}}):
        result = CliRunner().invoke(main, ["check-policy", "-"], input=yaml.safe_dump(policy))
        assert result.exit_code == 2
        assert "suggest-policy --from-postfinance" in result.stderr
