"""Finds the policy in the chart's values, or in what `helm template` prints."""

from collections.abc import Iterator
from typing import Any

from csr_approver.core.policy import Policy
from csr_approver.documents import load_all
from csr_approver.errors import ConfigError
from csr_approver.policy.file import parse_policy, validate_policy
from csr_approver.text import shown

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


def policies_in(data: bytes, name: str) -> list[Policy]:
    """From a policy file, a values file or manifests, which can hold several releases. Empty input gives none."""
    documents = load_all(data, name)
    if any(isinstance(document, dict) and "kind" in document for document in documents):
        return _from_manifests(documents, name)
    if len(documents) == 1 and _is_values(documents[0]):
        return _from_values(documents[0], name)
    policy = parse_policy(data, name)
    return [policy] if documents else []


def _is_values(document: Any) -> bool:
    return isinstance(document, dict) and ("policy" in document or document.keys() <= CHART_KEYS)


def _from_values(values: dict[str, Any], name: str) -> list[Policy]:
    if misplaced := [key for key in values if key in _POLICY_KEYS]:
        raise ConfigError(f"{name}: {misplaced[0]}: in the chart's values, indent this key under `policy:`")
    named = _mapping(_mapping(values.get("fleet"), f"{name}: fleet").get("policies"), f"{name}: fleet.policies")
    policies = {"policy": values.get("policy")} | {f"fleet.policies.{shown(key)}": named[key] for key in named}
    return [validate_policy(_mapping(policies[key], f"{name}: {key}"), f"{name}: {key}") for key in policies]


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{place}: expected `key: value` lines, not text or a list")
    return value or {}


def _from_manifests(documents: list[Any], name: str) -> list[Policy]:
    try:
        found = list(_policy_files(documents))
    except (AttributeError, KeyError, TypeError):
        raise ConfigError(f"{name} is not as `helm template` prints it; pass that output unchanged") from None
    if not found:
        raise ConfigError(
            f"{name} holds Kubernetes objects, but not the chart's ConfigMap with policy.yaml; pass all that "
            "`helm template` prints. A policy file has no `kind`"
        )
    return [parse_policy(data, f"{name}: ConfigMap {shown(config_map)}") for config_map, data in found]


def _policy_files(objects: list[Any]) -> Iterator[tuple[str, bytes]]:
    for item in objects:
        if item.get("kind") == "List":
            yield from _policy_files(item["items"])
        elif item.get("kind") == "ConfigMap":
            labels = item["metadata"].get("labels") or {}
            ours = labels.get("app.kubernetes.io/name") == "csr-approver"
            if ours and labels.get("app.kubernetes.io/component") in ("policy", "fleet-policy"):
                yield item["metadata"]["name"], item["data"]["policy.yaml"].encode()
            elif ours and labels.get("app.kubernetes.io/component") == "named-policies":
                for file, text in (item.get("data") or {}).items():
                    yield f"{item['metadata']['name']}, {file}", text.encode()
