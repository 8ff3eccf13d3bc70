"""Finds the policy in a file: by itself, in the chart's values, or in what `helm template` prints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.alias_generators import to_camel

from csr_approver.core.policy import Policy
from csr_approver.documents import MIB, load_all, only_mapping
from csr_approver.errors import ConfigError
from csr_approver.policy.file import parse_policy, validate_policy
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
_CHART = "csr-approver"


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
    if objects := _objects(documents):
        found = _from_config_maps(objects, name)
        for values, place in _deployed_values(objects, name, _CHART, "policy"):
            found += _from_values(values, place)
        if not found:
            raise ConfigError(
                f"{name} holds Kubernetes objects, but not the chart's ConfigMap with policy.yaml, nor a HelmRelease "
                "or an Application of the chart; pass all that `helm template` prints. A policy file has no `kind`"
            )
        return found
    if len(documents) == 1 and isinstance(documents[0], dict) and _is_values(documents[0]):
        return _from_values(documents[0], name)
    return [Found(parse_policy(data, name))]


def is_bare_policy(data: bytes, name: str) -> bool:
    """Whether the policy's keys are at the top level, and not under the chart's `policy:`. Raises ConfigError."""
    documents = load_all(data, name)
    return not _objects(documents) and not _is_values(only_mapping(documents, name))


class PodPlacement(BaseModel):
    """The chart's values that choose the Nodes for its pods. Scalars inside them are text."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    control_plane_only: bool = True
    node_selector: dict[str, str] = {}
    affinity: dict[str, Any] = {}
    tolerations: list[dict[str, Any]] | None = None  # None if the file leaves them to the chart

    @field_validator("*", mode="before")
    @classmethod
    def _null_removes_the_default(cls, value: object, info: ValidationInfo) -> object:
        """As in Helm."""
        if value is not None:
            return value
        return {"control_plane_only": False, "tolerations": []}.get(str(info.field_name), {})


def placement_in(data: bytes, name: str) -> PodPlacement:
    """The chart's defaults for a file that has no values: a policy, or manifests. Raises ConfigError."""
    documents = load_all(data, name)
    if objects := _objects(documents):
        values = next((values for values, _ in _deployed_values(objects, name, _CHART, "policy")), {})
    else:
        values = only_mapping(documents, name)
    try:
        return PodPlacement.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key, expected = problem["loc"][0], problem["msg"].replace("Input should be", "expected")
        raise ConfigError(f"{name}: {key}: {expected}") from None


def values_in(data: bytes, name: str, chart: str) -> dict[str, Any]:
    """Those of a values file, or of the one Flux HelmRelease or Argo CD Application of `chart`. Raises ConfigError."""
    documents = load_all(data, name)
    if not (objects := _objects(documents)):
        return only_mapping(documents, name)
    found = [values for values, _ in _deployed_values(objects, name, chart)]
    if len(found) != 1:
        raise ConfigError(f"{name} holds {len(found)} HelmReleases or Applications of {chart}; pass a file with one")
    return found[0]


def _objects(documents: Any) -> list[dict[str, Any]]:
    objects = [item for item in documents if isinstance(item, dict) and "kind" in item]
    return [one for item in objects for one in (_objects(_at(item, "items")) if item["kind"] == "List" else [item])]


def _at(value: Any, *keys: str) -> Any:
    """Empty text if there is nothing at that path."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value or ""


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise ConfigError(f"{place}: expected `key: value` lines, not text or a list")
    return value or {}


def _is_values(document: dict[str, Any]) -> bool:
    return "policy" in document or document.keys() <= CHART_KEYS


def _from_values(values: dict[str, Any], name: str) -> list[Found]:
    if misplaced := [key for key in values if key in _POLICY_KEYS]:
        raise ConfigError(f"{name}: {misplaced[0]}: in the chart's values, indent this key under `policy:`")
    if not _is_values(values):  # Perhaps `policy` is misspelt, or they are another chart's.
        unknown = next(key for key in values if key not in CHART_KEYS)
        raise ConfigError(f"{name}: {shown(unknown)}: our chart has no such value, and there is no `policy`")
    named = _mapping(_mapping(values.get("fleet"), f"{name}: fleet").get("policies"), f"{name}: fleet.policies")
    policies = {"policy": values.get("policy")} | {f"fleet.policies.{shown(key)}": named[key] for key in named}
    return [
        Found(validate_policy(_mapping(policy, f"{name}: {key}"), f"{name}: {key}"), is_named=key != "policy")
        for key, policy in policies.items()
    ]


def _from_config_maps(objects: list[dict[str, Any]], name: str) -> list[Found]:
    found = []
    for item in objects:
        labels, place = _at(item, "metadata", "labels"), _place(item, name)
        if item["kind"] == "ConfigMap" and _at(labels, "app.kubernetes.io/name") == _CHART:
            component, files = _at(labels, "app.kubernetes.io/component"), _mapping(item.get("data"), place)
            if component in ("policy", "fleet-policy"):
                found.append(Found(parse_policy(str(_at(files, "policy.yaml")).encode(), place)))
            elif component == "named-policies":
                for file in files:
                    found.append(Found(parse_policy(str(_at(files, file)).encode(), f"{place}, {shown(file)}"), True))
    return found


def _place(item: dict[str, Any], name: str) -> str:
    return f"{name}: {shown(str(item['kind']))} {shown(str(_at(item, 'metadata', 'name')))}"


class _Use(NamedTuple):
    """Of some chart, by Flux or Argo CD."""

    place: str
    chart: str  # empty if the object does not say
    hints: tuple[str, ...]  # names, paths and URLs, which may end in the chart's name
    values: Any
    elsewhere: list[str]  # the keys that bring further values, which we cannot see


def _deployed_values(
    objects: list[dict[str, Any]], name: str, chart: str, needed: str = ""
) -> Iterator[tuple[dict[str, Any], str]]:
    """The values of each use of `chart`, and their place in messages.

    A chart that is known only by a path or a reference may be a wrapper, with values of its own. So it counts only
    if the object has values, among them the key `needed`.
    """
    uses = [use for item in objects for use in _uses(item, _place(item, name))]
    named = [use for use in uses if chart in map(_last_part, [use.chart] if use.chart else use.hints)]
    for use in named or [use for use in uses if len(uses) == 1 and use.values and not use.chart]:
        if use.elsewhere:
            raise ConfigError(
                f"{use.place} takes further values from {use.elsewhere[0]}, which cannot be read here; "
                "pass what `helm get values RELEASE -o yaml` prints, or a values file"
            )
        values = use.values
        if isinstance(values, str):
            values = only_mapping(load_all(values.encode(), f"{use.place}: values"), f"{use.place}: values")
        values = _mapping(values, f"{use.place}: values")
        if use.chart != chart and not (needed in values if needed else values):
            raise ConfigError(
                f"{use.place} has no `{needed or 'values'}`, and its chart may bring some that cannot be read here; "
                "pass the chart's values file instead"
            )
        yield values, use.place


def _last_part(location: object) -> str:
    return str(location).rstrip("/").rpartition("/")[2]


def _uses(item: dict[str, Any], place: str) -> Iterator[_Use]:
    spec, name = _at(item, "spec"), _at(item, "metadata", "name")
    if item["kind"] == "HelmRelease":
        chart = _at(spec, "chart", "spec")
        elsewhere = {
            "valuesFrom": [one for one in _at(spec, "valuesFrom") if _may_matter(_at(one, "targetPath"))],
            "valuesFile": _other_files(filter(None, [_at(chart, "valuesFile")])),
            "valuesFiles": _other_files(_at(chart, "valuesFiles")),
        }
        hints = name, _at(spec, "chartRef", "name")
        yield _Use(place, _at(chart, "chart"), hints, _at(spec, "values"), [k for k in elsewhere if elsewhere[k]])
    elif item["kind"] == "Application":
        # As in Argo CD, `sources` replaces `source`, and `valuesObject` replaces `values`.
        for source in _at(spec, "sources") or [_at(spec, "source")]:
            if not (helm := _at(source, "helm")) and not _at(source, "chart"):
                continue
            elsewhere = {"valueFiles": _other_files(_at(helm, "valueFiles"))} | {
                key: [one for one in _at(helm, key) if _may_matter(_at(one, "name"))]
                for key in ("parameters", "fileParameters")
            }
            hints = _at(source, "path"), _at(source, "repoURL")
            values = _at(helm, "valuesObject") or _at(helm, "values")
            yield _Use(place, _at(source, "chart"), hints, values, [k for k in elsewhere if elsewhere[k]])


def _may_matter(path: object) -> bool:
    """Whether a value at this path, such as image.tag, can be part of a policy."""
    return str(path).partition(".")[0].partition("[")[0] not in CHART_KEYS - {"policy", "fleet", "extraArgs"}


def _other_files(files: Any) -> list[Any]:
    return [file for file in files if file not in ("values.yaml", "./values.yaml")]  # That is the chart's own.
