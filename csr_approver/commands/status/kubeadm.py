"""The two settings that make serving certificates count, on a cluster that kubeadm manages.

A join and `kubeadm upgrade` write the nodes' files from two ConfigMaps, so a setting that those lack does not last.
"""

from collections.abc import AsyncIterator

from csr_approver.commands.problem import Problem
from csr_approver.commands.snapshot import Snapshot
from csr_approver.documents import load_mapping
from csr_approver.errors import ConfigError
from csr_approver.kube.client import ApiError, Client, Json, well_formed
from csr_approver.kube.resources import CONFIG_MAPS, Resource
from csr_approver.policy.release import SYSTEM_NAMESPACE
from csr_approver.text import listed

_PODS = Resource("", "pods", SYSTEM_NAMESPACE)
_YAML_TRUE = ("true", "yes", "on")
_FLAG = "kubelet-certificate-authority"


async def kubeadm_problems(snapshot: Snapshot) -> AsyncIterator[Problem]:
    """Beside a dry run, a kubelet that asked for a serving certificate would get none."""
    if "node-serving" not in snapshot.policy.recognizers or snapshot.live_target.dry_run:
        return
    cluster = await _configuration(snapshot.live, "kubeadm-config", "ClusterConfiguration")
    if cluster is None:
        return
    kubelet = await _configuration(snapshot.live, "kubelet-config", "kubelet")
    if kubelet is not None and str(kubelet.get("serverTLSBootstrap")).lower() not in _YAML_TRUE:
        yield Problem(
            "ServerTLSBootstrapOff",
            "the ConfigMap kubelet-config lacks serverTLSBootstrap: true, so a node that joins or is upgraded asks for "
            "no serving certificate.\n"
            "Add that line with `kubectl -n kube-system edit configmap kubelet-config`. On the present nodes, add it "
            "to /var/lib/kubelet/config.yaml and restart the kubelet; `csr-approver certificates` shows where.",
        )
    # A hosted control plane may have kubeadm's ConfigMaps too, but its API server is not made from them.
    if verifies := dict(await snapshot.list(_PODS, _api_server, {"labelSelector": "component=kube-apiserver"})):
        with well_formed(CONFIG_MAPS):
            is_kept = _FLAG in _extra_arguments(cluster)
        lacking = [node for node, has_flag in verifies.items() if not has_flag]
        if lacking or not is_kept:
            yield _not_verified(lacking, is_kept, f"{cluster.get('certificatesDir') or '/etc/kubernetes/pki'}/ca.crt")


def _not_verified(lacking: list[str], is_kept: bool, authority: str) -> Problem:
    """`lacking` are the Nodes whose API server runs without the flag."""
    if lacking:
        lines = [
            f"the API server on {listed(lacking, 3)} has no --{_FLAG}, so it accepts any kubelet's certificate.",
            f"Once `csr-approver certificates` exits 0, add --{_FLAG}={authority} to "
            "/etc/kubernetes/manifests/kube-apiserver.yaml there.",
        ]
    else:
        lines = [
            f"the ConfigMap kubeadm-config lacks {_FLAG}, so the next upgrade stops the API server's verification."
        ]
    if not is_kept:
        lines.append(
            f"So that it lasts, add {{name: {_FLAG}, value: {authority}}} to apiServer.extraArgs with "
            "`kubectl -n kube-system edit configmap kubeadm-config`."
        )
    return Problem("KubeletsNotVerified", "\n".join(lines))


async def _configuration(client: Client, name: str, key: str) -> Json | None:
    """None if there is no such ConfigMap. Raises ApiError."""
    config_map = await client.get(CONFIG_MAPS._replace(namespace=SYSTEM_NAMESPACE), name)
    if config_map is None:
        return None
    try:
        return load_mapping((config_map.get("data") or {}).get(key, "").encode(), f"{key} in the ConfigMap {name}")
    except ConfigError as error:
        raise ApiError(0, str(error)) from None


def _extra_arguments(cluster: Json) -> set[str]:
    """The names of those that have a value. They are a mapping in v1beta3, and a list in v1beta4."""
    arguments = (cluster.get("apiServer") or {}).get("extraArgs") or {}
    if isinstance(arguments, list):
        arguments = {argument["name"]: argument.get("value") for argument in arguments}
    return {name for name, value in arguments.items() if value}


def _api_server(pod: Json) -> tuple[str, bool] | None:
    """For a static pod's mirror: its Node, and whether it has the flag."""
    if "kubernetes.io/config.mirror" not in (pod["metadata"].get("annotations") or {}):
        return None
    container = pod["spec"]["containers"][0]
    words = [*container.get("command", ()), *container.get("args", ())]
    return pod["spec"]["nodeName"], any(word.partition("=")[0] == f"--{_FLAG}" and word[-1] != "=" for word in words)
