"""The chart's release in a cluster, and what the tests ask of its pods."""

import re
from contextlib import contextmanager
from uuid import uuid4

import pytest
import yaml

from dev import objects
from dev.api import CSRS, LEASE, NODES, Api, state
from tests.pod.cluster import PATIENCE, TOKENS, retried, until

_APPROVERS = {"Auto approving": "kube-controller-manager", "csr-approver recognized": "csr-approver"}
INVALID = {"policy": {"serving": {"dnsNames": ["("]}}}


def allowing(domain):
    """Values whose policy lets a node have its name, and its name in this domain."""
    return {"policy": {"serving": {"dnsNames": ["{node}", rf"{{node}}\.{domain}"]}}}


def approver_of(csr):
    """By how the approval's message starts."""
    (condition,) = csr["status"]["conditions"]
    return _APPROVERS[" ".join(condition["message"].split()[:2])]


class Release:
    def __init__(self, cluster):
        self._cluster = cluster

    @property
    def _api(self):
        return self._cluster.api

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

    def break_pods(self):
        """As when the image is gone from the registry. The next upgrade repairs it."""
        self.apply(flags="--set image.tag=gone --set image.repository=localhost/csr-approver")
        self._cluster.kubectl("delete replicasets -lapp.kubernetes.io/name=csr-approver --cascade=foreground")
        until(lambda: self.pods() and not self.ready_pods(), "pods that cannot start")

    def objects(self):
        """The names of those that an uninstall must remove."""
        kinds = "deployments,services,configmaps,clusterroles,clusterrolebindings,roles,rolebindings"
        kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
        return self._cluster.kubectl(f"get {kinds} -A -lapp.kubernetes.io/name=csr-approver -oname")

    def pods(self):
        pods = self._api.items("/api/v1/pods?labelSelector=app.kubernetes.io/name=csr-approver")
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

    def problems(self):
        """The messages of `status`, by their kind."""
        problems = self._cluster.report("csr-approver status")["problems"]
        by_kind = {problem["kind"]: problem["message"] for problem in problems}
        assert len(by_kind) == len(problems), problems
        return by_kind

    def await_problems(self, *kinds):
        """Until `status` reports these and no others."""

        def check():
            problems = self.problems()
            assert problems.keys() == set(kinds), problems
            return problems

        return retried(check)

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


def command_in(message):
    """The one command that it tells the reader to run."""
    (command,) = re.findall(r"`((?:kubectl|csr-approver|helm) [^`]+)`", message)
    return command


def assert_logs_fail(cluster, machine, pod):
    """Because the kubelet's serving request is pending."""
    requests = until(lambda: cluster.requests(objects.SERVING_SIGNER, machine.user), "the kubelet's request")
    assert set(map(state, requests)) == {"Pending"}
    with pytest.raises(RuntimeError, match="tls: internal error"):
        cluster.kubectl(f"logs {pod}")


def await_logs(cluster, pod):
    return retried(cluster.kubectl, f"logs {pod} | grep .")


def joins_approved_by(cluster):
    joins = cluster.requests(objects.CLIENT_SIGNER, TOKENS)
    return [approver_of(join) for join in joins if state(join).startswith("Approved")]


def ask_with_a_token(cluster, node, token=None):
    """The name of a join that no kubelet filed. By default, it has a new token."""
    token = token or cluster.control_plane.shell("kubeadm token create").strip()
    return Api(cluster.url, cluster.ca, token).call("POST", CSRS, objects.bootstrap(node))["metadata"]["name"]


def await_the_gates_refusal(cluster, name):
    until(lambda: any(name in line and "denied request" in line for line in _built_in_log(cluster)), "its attempt")


def assert_a_token_is_refused(cluster, node, reason):
    """Both by us, and to the built-in approver."""
    name = ask_with_a_token(cluster, node)
    await_the_gates_refusal(cluster, name)
    cluster.await_hold(name, reason)
    cluster.api.call("DELETE", f"{CSRS}/{name}")


def assert_the_built_in_approver_lets_in(cluster, node):
    name = ask_with_a_token(cluster, node)
    assert approver_of(cluster.await_issue(name)) == "kube-controller-manager"
    cluster.api.call("DELETE", f"{CSRS}/{name}")


def _built_in_log(cluster):
    return cluster.kubectl("logs kube-controller-manager-cp-1 --tail=200").splitlines()
