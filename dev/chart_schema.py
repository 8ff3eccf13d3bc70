"""The chart's values.schema.json. `python -m dev.chart_schema` writes it again, as after a change to the policy."""

import json

from csr_approver.core.recognizers import RECOGNIZERS
from csr_approver.fleet.discovery import MODES
from csr_approver.policy.file import json_schema
from dev.objects import Json
from dev.programs import ROOT

PATH = ROOT / "charts/csr-approver/values.schema.json"

FLAG = {"type": "boolean"}
TEXT = {"type": ["string", "null"]}
NAME = {"type": "string", "minLength": 1}
COUNT = {"type": "integer", "minimum": 0}
PORT = {"type": "integer", "minimum": 1, "maximum": 65535}
STRINGS = {"type": ["object", "null"], "additionalProperties": {"type": "string"}}
# Kubernetes' own types are left for the API server to check.
OBJECT = {"type": ["object", "null"]}


def _list(items: Json) -> Json:
    return {"type": ["array", "null"], "items": items}


def _keys(properties: Json, *also_required: str) -> Json:
    """Helm drops a key that is set to null. Those that the templates cannot do without are required."""
    required = [key for key, value in properties.items() if value.get("type") in ("object", "boolean", "integer")]
    return {
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
        "required": [*required, *also_required],
    }


def _optional(schema: Json) -> Json:
    """For a value that an earlier chart did not have, and `helm upgrade --reuse-values` therefore leaves out."""
    return schema | {"type": [schema["type"], "null"]}


def _values() -> Json:
    objects = _list({"type": "object"})
    policy = {key: value for key, value in json_schema().items() if key != "$schema"}
    subject = _keys(
        {"kind": {"enum": ["User", "Group", "ServiceAccount"]}, "name": NAME, "namespace": NAME}, "kind", "name"
    )
    file = {"type": "string", "pattern": r"^[^./][^/]*\.(kubeconfig|policy\.yaml)$"}
    secret = {
        "name": NAME,
        "items": _list(_keys({"key": NAME, "path": file}, "key", "path")),
        "optional": {"type": ["boolean", "null"]},
    }
    discover = {"mode": {"enum": ["", None, *MODES]}, "namespaces": _list(NAME), "selector": TEXT, "key": TEXT}
    named_policies = {
        # A name becomes part of an annotation's, which may have 63 characters.
        "propertyNames": {"pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,49}$"},
        "additionalProperties": {"$ref": "#/properties/policy"},
    }
    timing = ("initialDelaySeconds", "periodSeconds", "timeoutSeconds", "successThreshold", "failureThreshold")
    probe = _optional(_keys(dict.fromkeys(timing, _optional(COUNT))))
    return {
        "global": OBJECT,
        "enabled": {"type": ["boolean", "null"], "description": "For a parent chart's `condition`."},
        "policy": policy | OBJECT,
        "dryRun": FLAG,
        "controlPlaneOnly": _optional(FLAG),
        "builtInApprover": {"enum": ["renewals", "none", "all", None]},
        "image": _keys(
            {
                "repository": NAME,
                "tag": TEXT,
                "digest": TEXT | {"pattern": "^(sha256:[0-9a-f]{64})?$"},
                "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
            },
            "repository",
            "pullPolicy",
        ),
        "imagePullSecrets": _list(_keys({"name": NAME}, "name")),
        "replicaCount": COUNT,
        "revisionHistoryLimit": _optional(COUNT),
        "leaderElection": _keys({"enabled": FLAG}),
        "podDisruptionBudget": _keys({"enabled": FLAG}),
        "serviceAccount": _keys({"create": FLAG, "name": TEXT, "annotations": STRINGS}),
        "rbac": _keys(
            {
                "create": FLAG,
                "only": FLAG,
                "subjects": _list(subject),
                "reviewGroups": _keys({recognizer.name: _list(NAME) for recognizer in RECOGNIZERS}),
            }
        ),
        "fleet": _keys(
            {
                "enabled": FLAG,
                "secrets": _list(_keys(secret, "name")),
                "trustKubeconfigs": FLAG,
                "discover": _optional(_keys(discover)),
                "policies": OBJECT | named_policies,
            }
        ),
        "management": _keys(
            {"kubeconfigSecret": _keys({"name": TEXT, "key": NAME}) | OBJECT, "machineNamespaces": _list(NAME)}
        )
        | OBJECT,
        "metrics": _keys(
            {
                "port": PORT,
                "serviceMonitor": _keys(
                    {
                        "enabled": FLAG,
                        "labels": STRINGS,
                        "interval": {"type": "string", "pattern": "^([0-9]+(h|m|s|ms))+$"},
                        "relabelings": objects,
                        "metricRelabelings": objects,
                    },
                    "interval",
                ),
                "prometheusRule": _keys(
                    {
                        "enabled": FLAG,
                        "labels": STRINGS,
                        "runbookUrl": TEXT | {"pattern": r"^(https?://[^\s#]+)?$"},
                        "expiringWithinSeconds": _optional(COUNT | {"minimum": 1}),
                    }
                ),
                "dashboard": _keys({"enabled": FLAG, "labels": STRINGS}),
            }
        ),
        "service": _optional(_keys({"annotations": STRINGS})),
        "networkPolicy": _keys(
            {"enabled": FLAG, "metricsFrom": objects, "egress": objects | {"type": "array", "minItems": 1}}, "egress"
        ),
        "hostNetwork": FLAG,
        "dnsPolicy": {"enum": ["", None, "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]},
        "dnsConfig": OBJECT,
        "apiServer": _keys(
            {"host": TEXT | {"pattern": r"^([A-Za-z0-9.-]*|[0-9A-Fa-f]*(:[0-9A-Fa-f.]*){2,}|\$\(\w+\))$"}, "port": PORT}
        ),
        "resources": OBJECT,
        "startupProbe": probe,
        "livenessProbe": probe,
        "readinessProbe": probe,
        "priorityClassName": TEXT,
        "nodeSelector": STRINGS,
        "affinity": OBJECT,
        "tolerations": objects,
        "topologySpreadConstraints": objects,
        "podSecurityContext": OBJECT,
        "securityContext": OBJECT,
        "nameOverride": TEXT,
        "fullnameOverride": TEXT,
        "commonLabels": STRINGS,
        "deploymentAnnotations": STRINGS,
        "podLabels": STRINGS,
        "podAnnotations": STRINGS,
        "extraArgs": _list(NAME),
        "extraEnv": objects,
        "extraVolumes": objects,
        "extraVolumeMounts": objects,
    }


def schema() -> Json:
    return {"$schema": "http://json-schema.org/draft-07/schema#", **_keys(_values())}


if __name__ == "__main__":
    PATH.write_text(json.dumps(schema(), indent=2) + "\n")
