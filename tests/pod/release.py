"""The chart's release in a cluster, and what the tests ask of its pods."""

from contextlib import contextmanager
from uuid import uuid4

import pytest
import yaml

from dev import objects
from dev.api import CSRS, LEASE, NODES, Api, state
from tests.pod.cluster import PATIENCE, retried, until

TOKENS = "system:bootstrap:"
INVALID = {"policy": {"serving": {"dnsNames": ["("]}}}


def allowing(domain):
    """Values whose policy lets a node have its name, and its name in this domain."""
    return {"policy": {"serving": {"dnsNames": ["{node}", rf"{{node}}\.{domain}"]}}}


def approver_of(csr):
    """By the manager that the API server recorded for the approval."""
    (manager,) = (
        entry["manager"] for entry in csr["metadata"]["managedFields"] if entry.get("subresource") == "approval"
    )
    return manager


class Release:
    def __init__(self, cluster):
        self._cluster, self._api = cluster, cluster.api

    def apply(self, values=None, flags="", chart="charts/csr-approver"):
        """Installs or upgrades it, and keeps the values as my-values.yaml."""
        (self._cluster.clone / "my-values.yaml").write_text(yaml.safe_dump(values or {}))
        image = "--set image.repository=$IMAGE"
        self._cluster.shell(
            f"helm upgrade --install csr-approver {chart} -n kube-system {image} {flags} -f my-values.yaml"
        )

    def uninstall(self):
        self._cluster.shell("helm uninstall csr-approver -n kube-system --ignore-not-found")
        until(lambda: not self.pods(), "the pods to end")

    def pods(self):
        pods = self._api.items("/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=csr-approver")
        return {pod["metadata"]["name"]: pod for pod in pods}

    def nodes(self):
        """Those that run the pods."""
        return {pod["spec"]["nodeName"] for pod in self.pods().values()}

    def container(self, pod):
        """The status of its one container."""
        return self.pods()[pod]["status"]["containerStatuses"][0]

    def ready_pods(self):
        return {
            name
            for name, pod in self.pods().items()
            if any(container["ready"] for container in pod["status"].get("containerStatuses", ()))
            and "deletionTimestamp" not in pod["metadata"]
        }

    def await_rollout(self):
        """The pods, once all are ready and no old one is left."""
        self._cluster.kubectl(f"rollout status deployment/csr-approver --timeout={PATIENCE}s")
        until(lambda: self.pods().keys() == self.ready_pods(), "the old pods to end")
        return self.ready_pods()

    def leader(self):
        """The Lease's holder, whose identity starts with its host name."""
        return self._api.call("GET", LEASE)["spec"].get("holderIdentity", "").split("_")[0]

    @contextmanager
    def request_in(self, domain):
        """The serving request of a Node in this domain, which has no machine."""
        node = f"worker-{uuid4().hex[:6]}"
        self._api.put_node(objects.node(node, node, f"{node}.{domain}"))
        yield (name := self._api.file(objects.serving(node, node, f"{node}.{domain}")))
        self._api.call("DELETE", f"{CSRS}/{name}")
        self._api.call("DELETE", f"{NODES}/{node}")

    def assert_allows_only(self, domain):
        with self.request_in(domain) as allowed, self.request_in("other") as other:
            self._cluster.await_issue(allowed)
            self._cluster.await_hold(other, "DNSNameNotAllowed")

    def assert_status_names_the_invalid_policy(self):
        with pytest.raises(RuntimeError, match="dnsNames"):
            self._cluster.shell("csr-approver status")


def assert_logs_fail(cluster, machine, pod):
    """Because the kubelet's serving request is pending."""
    requests = until(lambda: cluster.requests(objects.SERVING_SIGNER, machine.user), "the kubelet's request")
    assert set(map(state, requests)) == {"Pending"}
    with pytest.raises(RuntimeError, match="tls: internal error"):
        cluster.kubectl(f"logs {pod}")


def await_logs(cluster, pod):
    return retried(cluster.kubectl, f"logs {pod} | grep .")


def joins_approved_by(cluster):
    return list(map(approver_of, cluster.requests(objects.CLIENT_SIGNER, TOKENS)))


def assert_a_token_is_refused(cluster, node, reason):
    """Both by us, and to the built-in approver. kubeadm would not ask, so this files the request as a thief would."""
    thief = Api(cluster.url, cluster.ca, cluster.control_plane.shell("kubeadm token create").strip())
    csr = objects.bootstrap(node)
    name = thief.call("POST", CSRS, csr)["metadata"]["name"]
    until(lambda: any(name in line and "denied request" in line for line in _built_in_log(cluster)), "its attempt")
    cluster.await_hold(name, reason)
    cluster.api.call("DELETE", f"{CSRS}/{name}")


def _built_in_log(cluster):
    return cluster.kubectl("logs kube-controller-manager-cp-1 --tail=200").splitlines()
