"""The policy in the chart's values, wherever people keep them."""

import json

import pytest
import yaml

from csr_approver.errors import ConfigError
from csr_approver.policy.chart_values import installation_in, is_bare_policy, policy_in
from tests.support.judging import table

POLICY = {"deny": "never", "serving": {"resolveDNS": True}}
VALUES = {"replicaCount": 1, "policy": POLICY, "fleet": {"policies": {"other": {"deny": "rejected"}}}}
OTHER = {"kind": "HelmRepository", "metadata": {"name": "csr-approver"}}


def flux(chart="csr-approver", name="a", values=VALUES, **spec):
    named = {"chart": {"spec": {"chart": chart}}} if chart else {}
    return {"kind": "HelmRelease", "metadata": {"name": name}, "spec": named | {"values": values} | spec}


def argo(**helm):
    return {
        "kind": "Application",
        "metadata": {"name": "a"},
        "spec": {"source": {"chart": "csr-approver", "helm": helm}},
    }


def read(documents):
    return policy_in(yaml.safe_dump_all(documents).encode(), "f")


SOURCES = [
    {"repoURL": "https://example.test/config", "ref": "config"},
    {"chart": "cilium", "helm": {"valuesObject": {"policy": {}}, "valueFiles": ["a.yaml"]}},
    {"repoURL": "oci://example.test/charts/csr-approver", "path": ".", "helm": {"valuesObject": VALUES}},
]
SAME = {
    "a policy": [POLICY],
    "values": [VALUES],
    "a HelmRelease among others": [OTHER, flux("cilium", values={}), flux(), None],
    "a chart in a Git repository": [flux("./charts/csr-approver"), flux("cilium")],
    "a chartRef": [flux("", chartRef={"name": "csr-approver"}), flux("", values={})],
    "the only HelmRelease": [OTHER, flux("")],
    "values that are not preserved": [flux(upgrade={"preserveValues": False})],
    "a patch of something else": [flux(postRenderers=[{"kustomize": {"images": [{"name": "a", "newTag": "b"}]}}])],
    "values beside a valuesObject of null": [argo(valuesObject=None, values=yaml.safe_dump(VALUES))],
    "a List": [{"kind": "List", "items": [flux()]}],
    "valuesObject, which replaces values": [argo(valuesObject=VALUES, values="policy: {deny: rejected}")],
    "values as text": [argo(values=yaml.safe_dump(VALUES))],
    "several sources": [{"kind": "Application", "spec": {"sources": SOURCES}}],
    "further values that are no policy": [
        argo(valuesObject=VALUES, parameters=[{"name": "image.tag"}], valueFiles=["values.yaml"])
    ],
}


@pytest.mark.parametrize("documents", **table(SAME))
def test_each_form_gives_the_same_policy(documents):
    assert read(documents).to_json() == POLICY
    assert policy_in("\n".join(map(json.dumps, documents)).encode(), "f").to_json() == POLICY


REFUSED = {
    "another chart": ([flux("kubelet-csr-approver", "csr-approver")], "nor a HelmRelease"),
    "another chart's values": ([flux("", values={"providerRegex": "a"})], "has no `policy`"),
    "a chart in Git, which may be a wrapper": ([flux("./apps/csr-approver", values={})], "has no `policy`"),
    "the same in Argo CD": (
        [
            {
                "kind": "Application",
                "spec": {"source": {"path": "csr-approver", "helm": {"valueFiles": ["values.yaml"]}}},
            }
        ],
        "has no `policy`",
    ),
    "an unknown chart with values like ours": ([flux("", values={"replicaCount": 2})], "has no `policy`"),
    "valuesFile": (
        [flux("") | {"spec": {"chart": {"spec": {"chart": "csr-approver", "valuesFile": "prod.yaml"}}}}],
        "further values from valuesFile",
    ),
    "a misspelt policy": ([flux(values={"polcy": POLICY})], "polcy: our chart has no such value"),
    "two releases": ([flux(), flux(values={})], "the policies of 2 releases"),
    "valuesFrom": ([flux(valuesFrom=[{"kind": "ConfigMap", "name": "a"}])], "further values from valuesFrom"),
    "valueFiles": ([argo(valueFiles=["$config/values.yaml"])], "further values from valueFiles"),
    "a parameter": ([argo(parameters=[{"name": "policy.deny"}])], "further values from parameters"),
    "a misspelt kind": ([flux() | {"kind": "Helmrelease"}], r"objects \(Helmrelease\)"),
    "no kind": ([{"apiVersion": "v1", "metadata": {}, "spec": {}}], "one with no `kind`"),
    "preserveValues": ([flux(upgrade={"preserveValues": True})], "from the last release .upgrade.preserveValues"),
    "a patch of the policy": (
        [flux(postRenderers=[{"kustomize": {"patches": [{"patch": "- {op: remove, path: /data/policy.yaml}"}]}}])],
        "further values from postRenderers",
    ),
    "an invalid policy": ([flux(values={"policy": {"deny": "x"}})], "f: HelmRelease a: policy: deny: expected"),
}


@pytest.mark.parametrize(("documents", "words"), **table(REFUSED))
def test_a_file_whose_policy_is_in_doubt_is_refused(documents, words):
    with pytest.raises(ConfigError, match=words):
        read(documents)


def test_a_release_with_no_values_has_the_defaults():
    assert read([flux(values=None)]).to_json() == read([argo()]).to_json() == {}


def test_an_empty_values_object_hides_argo_cds_values():
    assert read([argo(valuesObject={}, values="policy: {blockedNodes: [w1]}")]).to_json() == {}


@pytest.mark.parametrize("values", [{"global": {"team": "a"}}, {"enabled": True}, {"enabled": True, "replicaCount": 1}])
def test_what_a_parent_chart_passes_on_is_no_mistake(values):
    assert read([values]).to_json() == read([flux(values=values)]).to_json() == {}


VARIABLES = {
    "a range": "policy: {serving: {ipRanges: ['${NODES}']}}",
    "a list": "policy:\n  blockedNodes: ${NODES}",
    "a list in brackets": "policy:\n  blockedNodes: [${NODES}]",
    "with a default": "policy:\n  deny: ${NODES:=never}",
    "an inventory's key": "policy:\n  serving:\n    inventory:\n      ${NODES}: [a]",
    "the whole policy": "policy: ${NODES}",
    "all values": yaml.safe_dump(flux(values="${NODES}")),
}


@pytest.mark.parametrize("text", **table(VARIABLES))
def test_a_variable_is_named_as_fluxs(text):
    with pytest.raises(ConfigError, match=r"\$\{NODES\} is a variable that Flux's substitution"):
        policy_in(text.encode(), "f")


def test_the_installation_is_the_values_or_the_rendered_deployment():
    deployment = {"kind": "Deployment", "metadata": {"labels": {"app.kubernetes.io/name": "csr-approver"}}}
    assert installation_in(yaml.safe_dump_all([{"kind": "Deployment"}, deployment]).encode(), "f") == deployment
    assert installation_in(yaml.safe_dump(flux(values={"dryRun": "true"})).encode(), "f") == {"dryRun": "true"}
    assert installation_in(b"deny: never", "f") == {}
    with pytest.raises(ConfigError, match="further values from parameters"):
        installation_in(yaml.safe_dump(argo(parameters=[{"name": "controlPlaneOnly"}])).encode(), "f")


@pytest.mark.parametrize("form", SAME)
def test_only_a_policy_by_itself_is_bare(form):
    assert is_bare_policy(yaml.safe_dump_all(SAME[form]).encode(), "f") == (form == "a policy")
