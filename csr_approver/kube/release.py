"""Reads what the chart installed: the ConfigMap with the policy, the Deployment, and a fleet's Secrets."""

import hashlib
import re
from base64 import b64decode
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple, Self

from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.listing import list_objects
from csr_approver.kube.resources import CONFIG_MAPS, SECRETS, Resource

LABELS = "app.kubernetes.io/name=csr-approver,app.kubernetes.io/component in (policy, fleet-policy)"
_DEPLOYMENTS = Resource("apps", "deployments", is_namespaced=True)


class MountedSecret(NamedTuple):
    name: str
    paths: Mapping[str, str]  # the key for each file; if empty, each key is a file


class Workload(NamedTuple):
    """A release's Deployment."""

    arguments: tuple[str, ...]
    wanted_pods: int
    ready_pods: int
    is_rolled_out: bool
    policy_hash: str  # of the pods' own copy; empty if they mount the release's ConfigMap
    secrets: tuple[MountedSecret, ...]

    @classmethod
    def from_json(cls, deployment: Json) -> Self:
        template, status = deployment["spec"]["template"], deployment.get("status") or {}
        is_stalled = any(c["type"] == "Progressing" and c["status"] == "False" for c in status.get("conditions", ()))
        volumes = (volume for volume in template["spec"].get("volumes", ()) if volume["name"] == "clusters")
        secrets = (source["secret"] for volume in volumes for source in volume["projected"].get("sources") or ())
        return cls(
            arguments=tuple(template["spec"]["containers"][0].get("args", ())),
            wanted_pods=deployment["spec"]["replicas"],
            ready_pods=status.get("readyReplicas", 0),
            is_rolled_out=status.get("updatedReplicas", 0) >= status.get("replicas", 0) and not is_stalled,
            policy_hash=_hash_of_copy(template),
            secrets=tuple(
                MountedSecret(secret["name"], {item["path"]: item["key"] for item in secret.get("items", ())})
                for secret in secrets
            ),
        )

    def has_policy(self, policy: bytes) -> bool:
        return self.policy_hash in ("", _hash(policy))

    def values_of(self, flag: str) -> list[str]:
        """Of `--flag=VALUE` and `--flag VALUE`."""
        words = [word for argument in self.arguments for word in argument.split("=", 1)]
        return [value for name, value in pairwise(words) if name == flag]


def _hash(policy: bytes) -> str:
    """As in the chart's csr-approver.copyName."""
    return hashlib.sha256(b"policy.yaml" + policy.strip()).hexdigest()[:16]


def _hash_of_copy(template: Json) -> str:
    """The copy is in an annotation, or, if it is large, in a ConfigMap that has the hash in its name."""
    if text := (template["metadata"].get("annotations") or {}).get("csr-approver/policy.yaml"):
        return _hash(text.encode())
    volume: Json = next((v for v in template["spec"].get("volumes", ()) if v["name"] == "policy"), {})
    found = re.search(r"-copy-([0-9a-f]{16})$", volume.get("configMap", {}).get("name", ""))
    return found[1] if found else ""


class Release(NamedTuple):
    """As its ConfigMap describes it."""

    namespace: str
    name: str  # of the ConfigMap, and of the Deployment
    is_fleet: bool
    data: Mapping[str, str]
    annotations: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def policy(self) -> bytes:
        """What was last installed, valid or not."""
        return self.data["policy.yaml"].encode()

    @property
    def policy_source(self) -> str:
        return f"ConfigMap {self}"


async def list_releases(client: Client, namespace: str | None) -> list[Release]:
    """Raises ApiError."""
    releases: dict[str, Release] = {}

    def keep(item: Json) -> None:
        metadata, data = item["metadata"], item.get("data") or {}
        is_fleet = metadata["labels"]["app.kubernetes.io/component"] == "fleet-policy"
        if "policy.yaml" in data:
            release = Release(metadata["namespace"], metadata["name"], is_fleet, data, metadata.get("annotations", {}))
            releases[str(release)] = release

    await list_objects(client, CONFIG_MAPS._replace(namespace=namespace or ""), {"labelSelector": LABELS}, keep)
    return list(releases.values())


async def read_workload(client: Client, release: Release) -> Workload:
    """Raises ApiError."""
    resource = _DEPLOYMENTS._replace(namespace=release.namespace)
    with well_formed(resource):
        return Workload.from_json(await client.request("get", resource, release.name))


async def read_named_policies(client: Client, release: Release) -> dict[str, bytes]:
    """The files of a discovering release's --policy-dir, as last installed. Raises ApiError."""
    resource = CONFIG_MAPS._replace(namespace=release.namespace)
    found = await client.request("get", resource, f"{release.name}-policies")
    with well_formed(resource):
        return {file: text.encode() for file, text in (found.get("data") or {}).items()}


async def read_mounted_files(client: Client, release: Release, workload: Workload) -> dict[str, bytes]:
    """A fleet's folder, as the kubelet would fill it. Raises ApiError."""
    resource = SECRETS._replace(namespace=release.namespace)
    files: dict[str, bytes] = {}
    for secret in workload.secrets:
        try:
            found = await client.request("get", resource, secret.name)
        except ApiError as error:
            if error.status != 404:
                raise
            continue  # If it is not optional, no pod starts, and that is reported.
        with well_formed(resource):
            data = found.get("data") or {}
            paths = secret.paths or {key: key for key in data}
            files |= {path: b64decode(data[key]) for path, key in paths.items() if key in data}
    return files
