"""Where the pods may run, and the values that only pass through to Kubernetes."""

import pytest

from tests.support.helm import CHART, EXAMPLES, render
from tests.support.judging import table

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
OWN_LABEL = {"policy": {"controlPlaneLabel": "example.test/control"}}
NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def exists(key):
    return {"key": key, "operator": "Exists"}


LABELS = {
    "by default": ({}, CONTROL_PLANE),
    "the policy's own": (OWN_LABEL, "example.test/control"),
    "a policy that names none": ({"policy": {"controlPlaneLabel": ""}}, CONTROL_PLANE),
    "a fleet's policy is about other clusters": (OWN_LABEL | {"fleet": {"enabled": True}}, CONTROL_PLANE),
    "a dry run, which shows whether the pods can run": ({"dryRun": True}, CONTROL_PLANE),
    "turned off": (OWN_LABEL | {"controlPlaneOnly": False}, ""),
}


@pytest.mark.parametrize(("values", "label"), **table(LABELS))
def test_the_pods_require_the_control_plane_label(values, label):
    manifest = render(values)
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [exists(label)]}]}}}
    assert manifest.pod.get("affinity") == (affinity if label else None)
    assert manifest.one("Deployment")["metadata"]["annotations"]["csr-approver/control-plane-label"] == label


def test_no_term_of_a_users_affinity_lets_the_pods_off_the_control_plane():
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": by_name}]}

    def affinity(*terms):
        apart = {REQUIRED: [{"topologyKey": "zone"}]}
        return {"nodeAffinity": preferred | {REQUIRED: {"nodeSelectorTerms": list(terms)}}, "podAntiAffinity": apart}

    given = affinity({"matchExpressions": [exists("zone")]}, by_name)
    pod = render({"affinity": given, "nodeSelector": {"a": "b"}}).pod
    assert pod["affinity"] == affinity(
        {"matchExpressions": [exists("zone"), exists(CONTROL_PLANE)]},
        by_name | {"matchExpressions": [exists(CONTROL_PLANE)]},
    )
    assert pod["nodeSelector"] == {"a": "b"}


def test_the_pods_keep_off_blocked_nodes_of_their_own_cluster():
    values = {"controlPlaneOnly": False, "policy": {"blockedNodes": ["a", "123"]}}
    (term,) = render(values).pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert term == {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in ("a", "123")]}
    assert "affinity" not in render(values | {"fleet": {"enabled": True}}).pod


def test_a_users_tolerations_do_not_keep_the_pods_off_the_control_plane():
    tolerations = render({"tolerations": [exists("mine")]}).pod["tolerations"]
    assert {(toleration["key"], toleration.get("effect")) for toleration in tolerations} == {
        ("mine", None),
        (CONTROL_PLANE, "NoSchedule"),
        ("node-role.kubernetes.io/master", "NoSchedule"),
        ("node-role.kubernetes.io/etcd", "NoExecute"),
        ("CriticalAddonsOnly", None),
        (NOT_READY, "NoExecute"),
        (UNREACHABLE, "NoExecute"),
    }
    assert "CriticalAddonsOnly" not in render({"controlPlaneOnly": False}).text


def tolerating(**toleration):
    return {"tolerations": [{"operator": "Exists", **toleration}]}


FOR_EVER = None
STAYS = {
    "by default": ({}, 30, 30),
    "off the control plane": ({"controlPlaneOnly": False, "tolerations": []}, 30, 30),
    "a Node is not ready before it has a pod network": (CHART / "values-bootstrap.yaml", FOR_EVER, 30),
    "another taint": (tolerating(key="mine"), 30, 30),
    "another effect": (tolerating(effect="NoSchedule"), 30, 30),
    "the user's own time": (tolerating(key=UNREACHABLE, effect="NoExecute", tolerationSeconds=5), 30, 5),
    "every taint": (tolerating(), FOR_EVER, FOR_EVER),
}


@pytest.mark.parametrize(("values", "not_ready", "unreachable"), **table(STAYS))
def test_the_pods_soon_leave_a_lost_node_unless_the_user_says_otherwise(values, not_ready, unreachable):
    evicting = [t for t in render(values).pod["tolerations"] if t.get("effect", "NoExecute") == "NoExecute"]
    for taint, seconds in ((NOT_READY, not_ready), (UNREACHABLE, unreachable)):
        assert [t.get("tolerationSeconds") for t in evicting if t.get("key", taint) == taint] == [seconds]


def test_each_rollout_is_spread_by_itself_and_a_users_own_selector_is_left_alone():
    zones = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    own = zones | {"labelSelector": {"matchLabels": {"a": "b"}}}
    given = render({"topologySpreadConstraints": [zones, own]}).pod["topologySpreadConstraints"]
    assert given[0]["matchLabelKeys"] == ["pod-template-hash"]
    assert given[1] == own
    assert render().pod["topologySpreadConstraints"][0]["matchLabelKeys"] == ["pod-template-hash"]


@pytest.mark.parametrize("values", [{}, *EXAMPLES], ids=lambda values: getattr(values, "name", "defaults"))
def test_no_local_storage_stops_a_drain(values):
    assert not [volume for volume in render(values).pod["volumes"] if "emptyDir" in volume]


def test_by_default_no_disruption_budget_blocks_the_drain_of_the_only_control_plane_node():
    assert "PodDisruptionBudget" not in render().kinds


def files(*paths):
    return {"items": [{"key": path, "path": path} for path in paths]}


SECRETS = {
    "a kubeconfig": (files("a.kubeconfig"), True),
    "a kubeconfig and its policy": (files("a.kubeconfig", "a.policy.yaml"), True),
    "another cluster's policy": (files("a.kubeconfig", "b.policy.yaml"), False),
    "keys that the chart cannot see": ({}, False),
    "as it says": ({"optional": True}, True),
}


@pytest.mark.parametrize(("secret", "optional"), **table(SECRETS))
def test_a_missing_secret_never_leaves_a_cluster_to_the_default_policy(secret, optional):
    secrets = [{"name": "first", **secret}, {"name": "second", **files("b.kubeconfig")}]
    volumes = render({"fleet": {"enabled": True, "secrets": secrets}}).pod["volumes"]
    (sources,) = (volume["projected"]["sources"] for volume in volumes if volume["name"] == "clusters")
    assert [source["secret"]["optional"] for source in sources] == [optional, True]


RELABELINGS = {
    "relabelings": [{"targetLabel": "site", "replacement": "north"}],
    "metricRelabelings": [{"action": "labeldrop", "regex": "cluster"}],
}
USUAL_VALUES = {
    "nameOverride": "approver",
    "revisionHistoryLimit": 0,
    "deploymentAnnotations": {"a": "deployment"},
    "service": {"annotations": {"a": "service"}},
    "dnsPolicy": "None",
    "dnsConfig": {"nameservers": ["192.0.2.53"]},
    "startupProbe": {"initialDelaySeconds": 0},
    "livenessProbe": {"periodSeconds": 30},
    "readinessProbe": {"timeoutSeconds": 9},
    "metrics": {"serviceMonitor": {"enabled": True, **RELABELINGS}},
    "podDisruptionBudget": {"enabled": True},
}


def test_the_usual_values_reach_their_objects():
    manifest = render(USUAL_VALUES, release="blue")
    deployment = manifest.one("Deployment")
    assert deployment["metadata"]["name"] == "blue-approver"
    assert {item["metadata"]["labels"]["app.kubernetes.io/name"] for item in manifest.objects} == {"csr-approver"}
    assert deployment["spec"]["revisionHistoryLimit"] == 0
    assert deployment["metadata"]["annotations"]["a"] == "deployment"
    assert manifest.one("Service")["metadata"]["annotations"] == {"a": "service"}
    assert (manifest.pod["dnsPolicy"], manifest.pod["dnsConfig"]) == ("None", USUAL_VALUES["dnsConfig"])
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert manifest.container[probe] == render().container[probe] | USUAL_VALUES[probe]
    assert RELABELINGS.items() <= manifest.one("ServiceMonitor")["spec"]["endpoints"][0].items()
