"""Finds a release of the chart that no tenant can have made, and reads its policies and its Deployment."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple, Self

from csr_approver.core.request import Requester
from csr_approver.documents import Document
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import CONFIG_MAPS, Resource
from csr_approver.policy.bindings import BINDINGS, OURS, Binding
from csr_approver.policy.store import PolicySet, parse, problems_in

SYSTEM_NAMESPACE = "kube-system"
CONTROL_PLANE_ANNOTATION = "csr-approver/control-plane-label"  # the Deployment's
_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io", "clusterrolebindings")
_DEPLOYMENTS = Resource("apps", "deployments")
_REPLICA_SETS = Resource("apps", "replicasets")


class Deployment(NamedTuple):
    arguments: tuple[str, ...]
    wanted_pods: int
    ready_pods: int
    is_rolled_out: bool
    pod_selector: str
    control_plane_label: str  # that the pods' Nodes must have; empty if any Node will do
    template: Json

    @classmethod
    def from_json(cls, deployment: Json) -> Self:
        spec, status = deployment["spec"], deployment.get("status") or {}
        is_stalled = any(c["type"] == "Progressing" and c["status"] == "False" for c in status.get("conditions", ()))
        return cls(
            arguments=tuple(spec["template"]["spec"]["containers"][0].get("args", ())),
            wanted_pods=spec["replicas"],
            ready_pods=status.get("readyReplicas", 0),
            is_rolled_out=status.get("updatedReplicas", 0) >= status.get("replicas", 0) and not is_stalled,
            pod_selector=",".join(f"{key}={value}" for key, value in spec["selector"]["matchLabels"].items()),
            control_plane_label=_annotations(deployment).get(CONTROL_PLANE_ANNOTATION, ""),
            template=spec["template"],
        )

    @property
    def host_network(self) -> bool:
        return self.template["spec"].get("hostNetwork") is True

    def values_of(self, flag: str) -> list[str]:
        """Of `--flag=VALUE` and `--flag VALUE`."""
        words = [word for argument in self.arguments for word in argument.split("=", 1)]
        return [value for name, value in pairwise(words) if name == flag]


class Release(NamedTuple):
    credentials: Credentials  # for the cluster that it is installed in
    namespace: str
    name: str  # of the ConfigMap with the policy, and of the Deployment
    is_fleet: bool
    instance: str  # Helm's name for it
    version: str
    annotations: Mapping[str, str]  # the ConfigMap's, for those who may not read the Deployment
    deployment: Deployment | ApiError
    policies: PolicySet  # as last installed; an invalid one has the pods' own as its earlier version
    policy_since: float  # when the ConfigMap was last written
    policy_error: str
    has_valid_policy: bool  # False if the default policy is invalid, and the pods' own is unknown
    pods_have_other_policy: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def policy_source(self) -> str:
        return self.policies[None].source

    @property
    def built_in_approver(self) -> str:
        """What kube-controller-manager may still approve: renewals, none or all."""
        return self.annotations.get("csr-approver/built-in-approver", "renewals")

    @property
    def account(self) -> Requester | None:
        """None for a fleet, whose kubeconfigs say who it is."""
        if not (name := self.annotations.get("csr-approver/service-account")):
            return None
        groups = ("system:serviceaccounts", f"system:serviceaccounts:{self.namespace}", "system:authenticated")
        return Requester(f"system:serviceaccount:{self.namespace}:{name}", groups)

    @property
    def dry_run(self) -> bool:
        return self.annotations.get("csr-approver/dry-run") == "true"

    def lease_namespace(self, context_namespace: str) -> str | None:
        """None if it holds no election. A fleet's Lease is in the namespace of each kubeconfig's context."""
        if not isinstance(self.deployment, Deployment):
            return self.annotations.get("csr-approver/lease-namespace") or None
        namespaces = [context_namespace or SYSTEM_NAMESPACE, *self.deployment.values_of("--leader-elect-namespace")]
        return namespaces[-1] if "--leader-elect" in self.deployment.arguments and not self.dry_run else None


async def find_releases(client: Client, namespace: str | None, with_fleets: bool) -> list[Release]:
    """Anyone with a namespace can make what looks like a release there. So without `namespace`, this looks only in
    kube-system, and where one of the chart's ClusterRoleBindings points.

    Raises ApiError; but for a missing right, only if it found no release.
    """
    namespaces, refusal = {namespace or SYSTEM_NAMESPACE}, None
    if not namespace:
        try:
            subjects = (
                s for binding in await _list(client, _ROLE_BINDINGS, OURS) for s in binding.get("subjects") or ()
            )
            namespaces |= {subject["namespace"] for subject in subjects if subject["kind"] == "ServiceAccount"}
        except ApiError as error:
            refusal = _if_refusal(error)
    labels = f"{OURS},app.kubernetes.io/component in (policy{', fleet-policy' if with_fleets else ''})"
    config_maps: list[Json] = []
    for name in sorted(namespaces):
        try:
            config_maps += await _list(client, CONFIG_MAPS._replace(namespace=name), labels)
        except ApiError as error:
            refusal = _if_refusal(error)
    if refusal and not config_maps:
        raise refusal
    with well_formed(CONFIG_MAPS):
        return [await _read(client, config_map) for config_map in config_maps]


async def find_bindings(client: Client) -> list[Binding]:
    """Raises ApiError."""
    with well_formed(BINDINGS):
        return [Binding.from_json(item) for item in await _list(client, BINDINGS, OURS)]


def _if_refusal(error: ApiError) -> ApiError:
    if error.status != 403:
        raise error
    return error


async def _read(client: Client, config_map: Json) -> Release:
    metadata = config_map["metadata"]
    namespace, name = metadata["namespace"], metadata["name"]
    labels = metadata["labels"]
    is_fleet = labels["app.kubernetes.io/component"] == "fleet-policy"
    deployment: Deployment | ApiError
    try:
        deployment = Deployment.from_json(await client.request("get", _DEPLOYMENTS._replace(namespace=namespace), name))
    except ApiError as error:
        if is_fleet:  # Only the Deployment says which clusters there are.
            raise
        deployment = error
    text = (config_map.get("data") or {}).get("policy.yaml", "")
    policies: dict[str | None, Document] = {None: Document(f"ConfigMap {namespace}/{name}", text.encode())}
    if isinstance(deployment, Deployment) and deployment.values_of("--discover"):
        for file, data in (await _files_of(client, namespace, f"{name}-policies")).items():
            policies[file.removesuffix(".yaml")] = Document(f"ConfigMap {namespace}/{name}-policies: {file}", data)
    problems, differs = await asyncio.to_thread(problems_in, policies), False
    with suppress(ApiError):  # We then know less about the pods.
        for key, earlier in (await last_valid_policies(client, namespace, name, set(problems))).items():
            policies[key] = policies[key]._replace(earlier=earlier)
        if isinstance(deployment, Deployment):
            differs = (await _carried(client, namespace, deployment.template))[None].strip() != text.encode().strip()
    times = [metadata["creationTimestamp"], *(entry.get("time") or "" for entry in metadata.get("managedFields", ()))]
    return Release(
        credentials=client.credentials,
        namespace=namespace,
        name=name,
        is_fleet=is_fleet,
        instance=labels.get("app.kubernetes.io/instance", ""),
        version=labels.get("app.kubernetes.io/version", ""),
        annotations=_annotations(config_map),
        deployment=deployment,
        policies=policies,
        policy_since=datetime.fromisoformat(max(times)).timestamp(),
        policy_error="\n".join(problems.values()),
        has_valid_policy=None not in problems or policies[None].earlier is not None,
        pods_have_other_policy=differs,
    )


async def last_valid_policies(client: Client, namespace: str, deployment: str, names: set[str | None]) -> PolicySet:
    """The version of each policy that the Deployment's ready pods have; without those, its newest valid one.

    Raises ApiError.
    """
    if not names:
        return {}
    found, resource = {}, _REPLICA_SETS._replace(namespace=namespace)
    with well_formed(resource):
        replica_sets = [
            item
            for item in await _list(client, resource, OURS)
            if deployment in (owner["name"] for owner in item["metadata"].get("ownerReferences", ()))
        ]
        for item in sorted(replica_sets, key=_by_readiness_and_revision, reverse=True):
            carried = await _carried(client, namespace, item["spec"]["template"])
            source = f"the last valid version, in ReplicaSet {namespace}/{item['metadata']['name']}"
            for name in names & carried.keys():
                document = Document(f"{name}: {source}" if name else source, carried[name])
                if not (await asyncio.to_thread(parse, document)).problem:
                    found[name] = document
            # A named policy that this revision lacks was removed on purpose, so an older one must not come back.
            if not (names := (names & carried.keys()) - found.keys()):
                break
    return found


def _by_readiness_and_revision(replica_set: Json) -> tuple[bool, int]:
    revision = _annotations(replica_set).get("deployment.kubernetes.io/revision", "0")
    return bool((replica_set.get("status") or {}).get("readyReplicas")), int(revision)


async def _carried(client: Client, namespace: str, template: Json) -> dict[str | None, bytes]:
    """The policies that a pod gets, from its annotations or from a ConfigMap. Raises ApiError."""
    policies: dict[str | None, bytes] = {}
    fields = {f"metadata.annotations['{key}']": text.encode() for key, text in _annotations(template).items()}
    for volume in template["spec"].get("volumes", ()):
        if volume["name"] not in ("policy", "policies"):
            continue
        if "configMap" in volume:
            files = await _files_of(client, namespace, volume["configMap"]["name"])
        else:
            items = volume.get("downwardAPI", {}).get("items", ())
            files = {item["path"]: fields.get(item["fieldRef"]["fieldPath"], b"") for item in items}
        if volume["name"] == "policy":
            policies[None] = files.get("policy.yaml", b"")
        else:
            policies |= {file.removesuffix(".yaml"): data for file, data in files.items()}
    return {None: b""} | policies


async def _files_of(client: Client, namespace: str, config_map: str) -> dict[str, bytes]:
    found = await client.request("get", CONFIG_MAPS._replace(namespace=namespace), config_map)
    return {file: text.encode() for file, text in (found.get("data") or {}).items()}


async def _list(client: Client, resource: Resource, labels: str) -> list[Json]:
    """To skip one that cannot be read might be to overlook the release."""
    listing = await list_all(client, resource, lambda item: item, {"labelSelector": labels})
    if listing.unreadable:
        raise ApiError(0, str(listing.unreadable[0]))
    return listing.items


def _annotations(item: Json) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}
