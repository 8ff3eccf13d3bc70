"""The chart's values for discovery. tests/integration/test_chart.py runs what they render."""

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from tests.chart.test_rbac import ACCOUNT, grants
from tests.support.helm import CHART, HelmError, render

MACHINES = {"machines": {"enabled": True}}
MACHINES_IN_C = {"machines": {"enabled": True, "namespace": "c", "clusterName": "blue"}}


def values(mode="cluster-api", policies=None, **discover):
    return {"fleet": {"enabled": True, "discover": {"mode": mode, **discover}, "policies": policies or {}}}


def watching(resource, *namespaces):
    return {(verb, resource, namespace) for verb in ("list", "watch") for namespace in namespaces}


RIGHTS = {
    "Clusters everywhere": (values(), watching("clusters", "") | {("get", "secrets", "")}),
    "Machines everywhere": (
        values() | {"policy": MACHINES_IN_C},
        watching("clusters", "") | watching("machines", "") | {("get", "secrets", "")},
    ),
    "two namespaces, and Machines in a named policy": (
        values(namespaces=["a", "b", "a"], policies={"strict": MACHINES}),
        watching("clusters", "a", "b") | watching("machines", "a", "b") | {("get", "secrets", n) for n in "ab"},
    ),
    "Secrets, and the Machines that a policy names": (
        values("secrets", {"blue": MACHINES_IN_C}, namespaces=["a"], selector="x=y"),
        watching("secrets", "a") | watching("machines", "c"),
    ),
}


@pytest.mark.parametrize(("given", "rights"), RIGHTS.values(), ids=RIGHTS)
def test_the_account_may_read_only_what_discovery_needs(given, rights):
    granted = grants(render(given, namespace="approvers"))
    assert list(granted) == [ACCOUNT]
    assert {(verb, resource, namespace) for verb, _, resource, namespace, _ in granted[ACCOUNT]} == rights


def test_with_the_management_cluster_elsewhere_the_pods_have_no_token_and_no_rights():
    manifest = render(values() | {"policy": MACHINES, "management": {"kubeconfigSecret": {"name": "elsewhere"}}})
    assert (grants(manifest), manifest.pod["automountServiceAccountToken"]) == ({}, False)


def test_a_pod_keeps_the_named_policies_that_it_was_made_with():
    manifest = render(CHART / "examples/discover-secrets.yaml")
    (volume,) = (volume for volume in manifest.pod["volumes"] if volume["name"] == "policies")
    assert [item["path"] for item in volume["downwardAPI"]["items"]] == ["serving-only.yaml"]
    carried = manifest.template["metadata"]["annotations"]["csr-approver/named.serving-only.yaml"]
    assert yaml.safe_load(carried) == {"recognizers": ["node-serving"]}


def test_on_the_hosts_network_a_named_policy_starts_a_rollout_too():
    before, after = (render(values(policies=named) | {"hostNetwork": True}) for named in ({}, {"strict": MACHINES}))
    assert before.template != after.template


def test_check_policy_reads_the_named_policies():
    given = values(policies={"strict": {"serving": {"dnsNames": ["("]}}})
    for text in (yaml.safe_dump(given), render(given).text):
        result = CliRunner().invoke(main, ["check-policy", "-"], input=text)
        assert (result.exit_code, "strict" in result.stderr) == (2, True)


REFUSED = {
    "no fleet": ({"fleet": {"discover": {"mode": "cluster-api"}}}, "fleet.enabled=true"),
    "no mode": (values("", namespaces=["a"]), "need fleet.discover.mode"),
    "every Secret": (values("secrets"), "needs fleet.discover.selector"),
    "a folder too": ({"fleet": values()["fleet"] | {"secrets": [{"name": "a"}]}}, "cannot go with fleet.secrets"),
    "a misspelt key in a named policy": (values(policies={"strict": {"maxExpiration": 1}}), "maxExpiration"),
    "a path as a name": (values(policies={"../up": {}}), r"\.\./up"),
    "a flag that a value sets": ({"extraArgs": ["--discover=secrets"]}, "from fleet.discover.mode"),
}


@pytest.mark.parametrize(("given", "named"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_refused_by_name(given, named):
    with pytest.raises(HelmError, match=named):
        render(given)


def test_the_memory_limit_covers_the_thousand_clusters_of_the_benchmark():
    assert render(values()).container["resources"]["limits"]["memory"] == "1Gi"
