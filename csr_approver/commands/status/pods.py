"""Where a release's pods are, and what is wrong with that."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from csr_approver.commands.clusters import connect
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.placement import Placement
from csr_approver.commands.problem import Problem
from csr_approver.kube.client import Json
from csr_approver.kube.informer import list_all
from csr_approver.kube.resources import NODES, Resource
from csr_approver.policy.release import Deployment, Release
from csr_approver.text import listed, printable

_PODS = Resource("", "pods")


class Pod(NamedTuple):
    name: str
    node: str  # empty until it is scheduled
    is_terminating: bool
    trouble: str  # why it does not run, if its status says

    @classmethod
    def from_json(cls, pod: Json) -> Self | None:
        """A pod that has ended counts for nothing."""
        metadata, status = pod["metadata"], pod.get("status") or {}
        if status.get("phase") in ("Succeeded", "Failed"):
            return None
        unscheduled = [c for c in status.get("conditions", ()) if (c["type"], c["status"]) == ("PodScheduled", "False")]
        waiting = [container.get("state", {}).get("waiting") for container in status.get("containerStatuses", ())]
        cause: Json = next(filter(None, [*unscheduled, *waiting]), {})
        trouble = ": ".join(cause[key] for key in ("reason", "message") if cause.get(key))
        is_terminating = "deletionTimestamp" in metadata
        return cls(metadata["name"], pod["spec"].get("nodeName", ""), is_terminating, printable(trouble, 200))


class Pods(NamedTuple):
    release: Release
    deployment: Deployment
    pods: Sequence[Pod]
    nodes: Mapping[str, Kubelet]  # all of them, by name

    @classmethod
    async def read(cls, release: Release, deployment: Deployment) -> Self:
        """Raises ConfigError."""
        async with connect(release.credentials) as client:
            resource = _PODS._replace(namespace=release.namespace)
            pods = (await list_all(client, resource, Pod.from_json, {"labelSelector": deployment.pod_selector})).items
            kubelets = (await list_all(client, NODES, Kubelet.from_json)).items if pods else []
        return cls(release, deployment, list(pods), {kubelet.name: kubelet for kubelet in kubelets})

    @property
    def _placement(self) -> Placement:
        return Placement.of_pod(self.deployment.template, self.deployment.control_plane_label)

    def why_none_is_ready(self) -> Problem:
        is_waiting = any(not pod.node for pod in self.pods)
        if is_waiting and (problem := self._placement.problem(list(self.nodes.values()))):
            return problem
        states = [self._state(pod) for pod in self.pods if not pod.is_terminating]
        why = "; ".join(states[:3]) or "it has none, and the Events of its ReplicaSet say why"
        return Problem("NoPodReady", f"no pod of Deployment {self.release} is ready: {why}")

    def _state(self, pod: Pod) -> str:
        if not pod.node:
            return f"{pod.name} is not scheduled" + (f" ({pod.trouble})" if pod.trouble else "")
        if pod.node not in self.nodes:
            return f"{pod.name} is on {pod.node}, which was deleted"
        if not self.nodes[pod.node].node.live:
            return f"{pod.name} is on {pod.node}, which does not report"
        return f"{pod.name} on {pod.node} " + (
            f"is waiting ({pod.trouble})" if pod.trouble else "is starting, or fails its probe"
        )

    def problems(self) -> Iterator[Problem]:
        """Of the pods on a Node that exists. Kubernetes removes a deleted Node's pods by itself."""
        placed = [pod for pod in self.pods if pod.node in self.nodes]
        yield from self._off_the_control_plane(placed)
        if self.deployment.is_rolled_out and self.deployment.ready_pods:
            yield from self._sharing_a_node([pod for pod in placed if not pod.is_terminating])

    def _off_the_control_plane(self, pods: Sequence[Pod]) -> Iterator[Problem]:
        """A terminating pod counts too, since its node can keep it so with a finalizer."""
        placement = self._placement
        if elsewhere := [f"{pod.name} on {pod.node}" for pod in pods if not placement.has_label(self.nodes[pod.node])]:
            if any(map(placement.has_label, self.nodes.values())):
                way_out = "Delete those pods, so that they are scheduled again"
            else:
                way_out = "No Node has that label now, so put it back on the control plane's Nodes"
            yield Problem(
                "PodsOffControlPlane",
                f"pods of {self.release} run on Nodes without the label {placement.label} ({listed(elsewhere, 4)}), "
                "although controlPlaneOnly is on. Whoever controls such a Node has their token, and can approve any "
                f"node's certificate. {way_out}",
            )

    def _sharing_a_node(self, pods: Sequence[Pod]) -> Iterator[Problem]:
        by_node = defaultdict(list)
        for pod in pods:
            by_node[pod.node].append(pod.name)
        free = [name for name, kubelet in self.nodes.items() if name not in by_node and self._placement.takes(kubelet)]
        for node, names in by_node.items():
            if len(names) > 1 and free:
                yield Problem(
                    "ReplicasShareNode",
                    f"{len(names)} replicas of {self.release} run on the Node {node}, and would be lost together, "
                    f"although {listed(free, 3)} would take one.\n"
                    f"To move one, run `kubectl -n {self.release.namespace} delete pod {names[-1]}`.",
                )
