"""Finds the policy in a file: by itself, in the chart's values, or in what `helm template` prints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from csr_approver.core.policy import Policy
from csr_approver.documents import MIB, load_all, only_mapping
from csr_approver.errors import ConfigError
from csr_approver.policy.file import parse_policy, validate_policy
from csr_approver.policy.gitops import Chart, at, kinds_of, mapping, objects_in, place_of, uses_of
from csr_approver.text import shown

# A policy may have 1 MiB. In manifests it is indented, and stands beside the chart's other objects.
MAX_FILE_BYTES = 4 * MIB
# They tell a values file that sets no policy from a policy with a misspelt key.
CHART_KEYS = frozenset(
    """
    affinity apiServer builtInApprover commonLabels controlPlaneOnly deploymentAnnotations dnsConfig dnsPolicy dryRun
    extraArgs extraEnv extraVolumeMounts extraVolumes fleet fullnameOverride hostNetwork image imagePullSecrets
    leaderElection livenessProbe management metrics nameOverride networkPolicy nodeSelector podAnnotations
    podDisruptionBudget podLabels podSecurityContext policy priorityClassName rbac readinessProbe replicaCount resources
    revisionHistoryLimit securityContext service serviceAccount startupProbe tolerations topologySpreadConstraints
    """.split()  # noqa: SIM905
)
_POLICY_KEYS = frozenset(field.alias for field in Policy.model_fields.values())
_SUBCHART_KEYS = {"global", "enabled"}  # A parent chart passes these on, and ours accepts them.
_PLACEMENT_KEYS = {"controlPlaneOnly", "nodeSelector", "tolerations", "affinity", "rbac"}
_CHART = Chart(
    "csr-approver",
    unneeded_keys=(CHART_KEYS | _SUBCHART_KEYS) - {"policy", "fleet", "extraArgs"},
    patched=r"policy\.yaml|--policy",
)


class Found(NamedTuple):
    policy: Policy
    is_named: bool = False  # one of a fleet's further policies


def policy_in(data: bytes, name: str) -> Policy:
    """The default policy of the one release that the file is about. Raises ConfigError."""
    policies = {found.policy.digest: found.policy for found in policies_in(data, name) if not found.is_named}
    if len(policies) != 1:
        raise ConfigError(f"{name} holds the policies of {len(policies)} releases; pass a file with one")
    return policies.popitem()[1]


def policies_in(data: bytes, name: str) -> list[Found]:
    """Raises ConfigError."""
    documents = load_all(data, name)
    if objects := objects_in(documents):
        found = _from_config_maps(objects, name)
        for values, place in _deployed_values(objects, name, _CHART):
            found += _from_values(values, place)
        if not found:
            raise ConfigError(
                f"{name} holds Kubernetes objects ({kinds_of(objects)}), but not the chart's ConfigMap with "
                "policy.yaml, nor a HelmRelease or an Application of the chart; pass all that `helm template` prints. "
                "A policy file has no `kind`"
            )
        return found
    if len(documents) == 1 and isinstance(documents[0], dict) and _is_values(documents[0]):
        return _from_values(documents[0], name)
    return [Found(parse_policy(data, name))]


def is_bare_policy(data: bytes, name: str) -> bool:
    """Whether the policy's keys are at the top level, and not under the chart's `policy:`. Raises ConfigError."""
    documents = load_all(data, name)
    return not objects_in(documents) and not _is_values(only_mapping(documents, name))


def installation_in(data: bytes, name: str) -> dict[str, Any]:
    """The chart's values; of manifests, the chart's Deployment; nothing of a bare policy. Raises ConfigError."""
    documents = load_all(data, name)
    objects = objects_in(documents)
    if not objects:
        document = only_mapping(documents, name)
        return document if _is_values(document) else {}
    for item in objects:
        if item["kind"] == "Deployment" and at(item, "metadata", "labels", "app.kubernetes.io/name") == _CHART.name:
            return item
    chart = _CHART._replace(unneeded_keys=_CHART.unneeded_keys - _PLACEMENT_KEYS)
    return next((values for values, _ in _deployed_values(objects, name, chart)), {})


def _is_values(document: dict[str, Any]) -> bool:
    return "policy" in document or document.keys() <= CHART_KEYS | _SUBCHART_KEYS


def _from_values(values: dict[str, Any], name: str) -> list[Found]:
    if misplaced := [key for key in values if key in _POLICY_KEYS]:
        raise ConfigError(f"{name}: {misplaced[0]}: in the chart's values, indent this key under `policy:`")
    if not _is_values(values):  # Perhaps `policy` is misspelt, or they are another chart's.
        unknown = next(key for key in values if key not in CHART_KEYS | _SUBCHART_KEYS)
        raise ConfigError(f"{name}: {shown(unknown)}: our chart has no such value, and there is no `policy`")
    named = mapping(mapping(values.get("fleet"), f"{name}: fleet").get("policies"), f"{name}: fleet.policies")
    policies = {"policy": values.get("policy")} | {f"fleet.policies.{shown(key)}": named[key] for key in named}
    return [
        Found(validate_policy(mapping(policy, f"{name}: {key}"), f"{name}: {key}"), is_named=key != "policy")
        for key, policy in policies.items()
    ]


def _from_config_maps(objects: list[dict[str, Any]], name: str) -> list[Found]:
    found = []
    for item in objects:
        labels, place = at(item, "metadata", "labels"), place_of(item, name)
        if item["kind"] == "ConfigMap" and at(labels, "app.kubernetes.io/name") == _CHART.name:
            component, files = at(labels, "app.kubernetes.io/component"), mapping(item.get("data"), place)
            if component in ("policy", "fleet-policy"):
                found.append(Found(parse_policy(str(at(files, "policy.yaml")).encode(), place)))
            elif component == "named-policies":
                for file in files:
                    found.append(Found(parse_policy(str(at(files, file)).encode(), f"{place}, {shown(file)}"), True))
    return found


def _deployed_values(objects: list[dict[str, Any]], name: str, chart: Chart) -> Iterator[tuple[dict[str, Any], str]]:
    """The values of each use of our chart, and their place in messages."""
    for use in uses_of(chart, objects, name):
        values = use.values()
        # A chart that is known only by a path or a reference may be a wrapper, with values of its own.
        if use.chart != chart.name and "policy" not in values:
            raise ConfigError(
                f"{use.place} has no `policy`, and its chart may bring some that cannot be read here; "
                "pass the chart's values file instead"
            )
        yield values, use.place
