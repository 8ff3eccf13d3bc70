"""What the values do to the pods, and to the objects around them."""

import pytest

from csr_approver import __version__
from tests.support.helm import CHART, render

DIGEST = "sha256:" + "ab" * 32


def test_a_new_policy_rolls_the_pods_and_a_new_replica_count_does_not():
    assert render({"policy": {"deny": "never"}}).template != render().template
    assert render({"replicaCount": 3}).template == render().template


def test_large_policies_are_mounted_from_copies_that_a_later_version_does_not_overwrite():
    def mounted(named):
        fleet = {"enabled": True, "discover": {"mode": "cluster-api"}, "policies": named}
        large = {"serving": {"dnsNames": [f"{'a' * 50}{number}" for number in range(4000)]}}
        manifest = render({"policy": large, "fleet": fleet})
        copies = {item["metadata"]["name"]: item["data"] for item in manifest.all("ConfigMap") if item.get("immutable")}
        names = [volume["configMap"]["name"] for volume in manifest.pod["volumes"] if "configMap" in volume]
        assert copies[names[0]] == {"policy.yaml": manifest.policy}
        assert copies[names[1]].keys() == {f"{name}.yaml" for name in named}
        return names[1]

    assert len({mounted(named) for named in ({}, {"a": {}}, {"b": {}}, {"a": {"deny": "never"}})}) == 4


@pytest.mark.parametrize("size", [1, 4000])
def test_the_hosts_network_gets_its_policy_in_the_same_way_and_no_size_needs_a_hook(size):
    values = {"policy": {"serving": {"dnsNames": [f"{'a' * 50}{number}" for number in range(size)]}}}
    usual, on_host = render(values), render(values | {"hostNetwork": True})
    assert (on_host.pod["volumes"], on_host.template["metadata"]) == (usual.pod["volumes"], usual.template["metadata"])
    assert "helm.sh/hook" not in usual.text + on_host.text


@pytest.mark.parametrize(("replicas", "enabled", "expected"), [(1, True, False), (2, True, True), (2, False, False)])
def test_a_disruption_budget_never_blocks_the_drain_of_a_single_replica(replicas, enabled, expected):
    manifest = render({"replicaCount": replicas, "podDisruptionBudget": {"enabled": enabled}})
    assert ("PodDisruptionBudget" in manifest.kinds) == expected


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({}, f"localhost/csr-approver:{__version__}"),
        ({"repository": "registry.example.test/a", "tag": "b"}, "registry.example.test/a:b"),
        ({"tag": "b", "digest": DIGEST}, f"localhost/csr-approver@{DIGEST}"),
    ],
)
def test_the_image_is_named_by_tag_or_by_digest(image, expected):
    assert render({"image": image}).container["image"] == expected


def test_every_selector_still_matches_when_labels_are_added():
    labels = {"app.kubernetes.io/name": "other", "team": "nodes"}
    monitor = {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}
    values = {"commonLabels": labels, "podLabels": labels | {"tier": "1"}, "metrics": monitor}
    manifest = render(
        values | {"networkPolicy": {"enabled": True}, "podDisruptionBudget": {"enabled": True}}, release="2024"
    )
    pod_labels = manifest.template["metadata"]["labels"]
    for selector in (
        manifest.one("Deployment")["spec"]["selector"]["matchLabels"],
        manifest.one("PodDisruptionBudget")["spec"]["selector"]["matchLabels"],
        manifest.one("NetworkPolicy")["spec"]["podSelector"]["matchLabels"],
        manifest.one("Service")["spec"]["selector"],
        manifest.pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
        manifest.one("ServiceMonitor")["spec"]["selector"]["matchLabels"],
    ):
        assert selector == {"app.kubernetes.io/name": "csr-approver", "app.kubernetes.io/instance": "2024"}
        assert selector.items() <= pod_labels.items()
    for item in manifest.objects:
        assert (selector | {"team": "nodes"}).items() <= item["metadata"]["labels"].items()
    assert pod_labels["tier"] == "1"
    assert manifest.one("ServiceMonitor")["metadata"]["labels"]["release"] == "prometheus"


def test_one_value_moves_the_port_everywhere():
    manifest = render({"metrics": {"port": 9000}, "networkPolicy": {"enabled": True}})
    assert "--metrics-bind-address=:9000" in manifest.container["args"]
    assert "8080" not in manifest.text


def test_the_usual_values_reach_the_pod():
    of_pod = {
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"a": ""},
        "affinity": {"nodeAffinity": {}},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "mine",
    }
    variable, volume, mount = (
        {"name": "A", "value": "b"},
        {"name": "v", "emptyDir": {}},
        {"name": "v", "mountPath": "/v"},
    )
    extras = {
        "extraArgs": ["--workers", "4"],
        "extraEnv": [variable],
        "extraVolumes": [volume],
        "extraVolumeMounts": [mount],
    }
    manifest = render(of_pod | extras | {"podAnnotations": {"note": "x"}, "controlPlaneOnly": False})
    assert {key: manifest.pod[key] for key in of_pod} == of_pod
    assert manifest.container["args"][-2:] == ["--workers", "4"]
    assert manifest.container["env"][-1] == variable
    assert volume in manifest.pod["volumes"]
    assert mount in manifest.container["volumeMounts"]
    assert manifest.template["metadata"]["annotations"].keys() == {
        "note",
        "csr-approver/policy.yaml",
    }


def test_a_command_that_is_run_in_the_pod_gets_the_pods_policy():
    container = render().container
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    assert f"--policy={variables['CSR_APPROVER_POLICY']}" in container["args"]


def test_the_bootstrap_values_need_no_cni_dns_or_spare_port():
    manifest = render(CHART / "values-bootstrap.yaml")
    tolerated = {toleration["key"] for toleration in manifest.pod["tolerations"]}
    assert (manifest.pod["hostNetwork"], manifest.pod["dnsPolicy"]) == (True, "Default")
    assert tolerated >= {"node.kubernetes.io/not-ready", *(t["key"] for t in render().pod["tolerations"])}
    assert manifest.one("Deployment")["spec"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_a_fleet_has_no_token_no_rights_and_no_deployed_policy_in_the_hosting_cluster():
    manifest = render(CHART / "examples/fleet.yaml")
    assert not [kind for kind in manifest.kinds if "Role" in kind]
    assert manifest.pod["automountServiceAccountToken"] is False
    assert manifest.policy_map["metadata"]["labels"]["app.kubernetes.io/component"] != "policy"
    assert "subPath" not in manifest.text, "such a mount is never updated"
    assert "--trust-kubeconfigs" not in manifest.container["args"]


def test_a_missing_secret_holds_up_a_fleet_only_if_it_says_so():
    items = [{"key": "value", "path": "a.kubeconfig"}]
    secrets = [{"name": "a", "items": items}, {"name": "b", "optional": False}]
    manifest = render({"fleet": {"enabled": True, "secrets": secrets, "trustKubeconfigs": True}})
    (sources,) = (volume["projected"]["sources"] for volume in manifest.pod["volumes"] if "projected" in volume)
    assert sources == [
        {"secret": {"name": "a", "items": items, "optional": True}},
        {"secret": {"name": "b", "optional": False}},
    ]
    assert "--trust-kubeconfigs" in manifest.container["args"]
