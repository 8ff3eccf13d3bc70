"""A cluster that kubeadm makes. The tests run on its administrator's machine, which is also the nodes' gateway."""

import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from string import Template
from uuid import uuid4

import yaml
from tenacity import Retrying, stop_after_delay, wait_fixed

from dev.api import CSRS, EVENTS, Api
from dev.processes import Process, output_of, wait_for
from dev.programs import KUBERNETES_VERSION, program
from tests.pod.disk import PAUSE_IMAGE, REPOSITORY
from tests.pod.machine import Machine, Network
from tests.support.helm import CHART

PATIENCE = 240  # Seconds. Only a test that fails waits so long.


def until(condition, what):
    return wait_for(condition, what, timeout=PATIENCE, every=0.5)


def retried(command, *arguments):
    """Its output, once it succeeds."""
    return Retrying(stop=stop_after_delay(PATIENCE), wait=wait_fixed(1), reraise=True)(command, *arguments)


class Cluster:
    """As a context manager, it has a network and etcd, and no machine yet."""

    def __init__(self, folder, disk, subnet):
        self.folder, self.disk, self.machines, self._network = folder, disk, {}, Network(subnet)
        self._etcd = f"http://{self._network.gateway}:2379"
        self.kubeconfig, self.clone = folder / "admin.conf", folder / "clone"
        self.clone.mkdir()
        (self.clone / "charts").symlink_to(CHART.parent)

    def __enter__(self):
        with ExitStack() as self._stack:
            self._stack.enter_context(self._network)
            etcd = [program("etcd"), "--unsafe-no-fsync", f"--listen-peer-urls=http://{self._network.gateway}:2380"]
            etcd += f"--listen-client-urls={self._etcd}", f"--advertise-client-urls={self._etcd}"
            self._stack.enter_context(Process(etcd, self.folder / "etcd.log"))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def boot(self, name):
        folder = self.folder / f"{name}.{uuid4().hex[:4]}"  # A rebuilt machine has the name of the old one.
        self.machines[name] = machine = Machine(name, self._network, folder, self.disk)
        self._stack.callback(machine.power_off)
        machine.load_images("pause")
        return machine

    def init(self, machine, settings=""):
        """`kubeadm init`, from /etc/kubeadm.yaml. `settings` has documents whose keys go into that file."""
        self.control_plane, self.url = machine, f"https://{machine.address}:6443"
        self.ca = machine.etc / "kubernetes/pki/ca.crt"
        machine.load_images("control-plane")
        template = Template((self.disk / "kubeadm.yaml").read_text())
        usual = template.substitute(version=KUBERNETES_VERSION, etcd=self._etcd)
        own = {document["kind"]: document for document in yaml.safe_load_all(settings)}
        documents = (document | own.get(document["kind"], {}) for document in yaml.safe_load_all(usual))
        (machine.etc / "kubeadm.yaml").write_text(yaml.safe_dump_all(documents))
        machine.shell("kubeadm init --config=/etc/kubeadm.yaml")
        shutil.copy(machine.etc / "kubernetes/admin.conf", self.kubeconfig)

        self.kubectl("create serviceaccount tests")
        self.kubectl("create clusterrolebinding tests --clusterrole=cluster-admin --serviceaccount=kube-system:tests")
        self.api = Api(self.url, self.ca, self.kubectl("create token tests --duration=24h").strip())

    def kubeadm_join(self, machine, command=None):
        """By default, with a new token."""
        command = command or self.control_plane.shell("kubeadm token create --print-join-command")
        machine.shell(f"{command.strip()} --ignore-preflight-errors=SystemVerification")

    def add_pod_network(self, machine):
        machine.add_pod_network(self.kubeconfig)
        retried(self.kubectl, f"get node {machine.name}")  # `kubeadm join` does not wait for it.
        self.kubectl(f"wait --for=condition=Ready node/{machine.name} --timeout={PATIENCE}s")

    def worker(self, name):
        """It is booted and joined, unless it runs already."""
        if name not in self.machines:
            self.kubeadm_join(self.boot(name))
            self.add_pod_network(self.machines[name])
        return self.machines[name]

    def remove(self, name):
        self.machines.pop(name).power_off()
        self.kubectl(f"delete node {name} --ignore-not-found")

    def shell(self, script):
        """As an administrator would type it in a clone. It must succeed."""
        folders = [Path(sys.executable).parent, program("helm").parent, program("kubectl").parent, os.defpath]
        environment = [f"PATH={':'.join(map(str, folders))}", f"KUBECONFIG={self.kubeconfig}", f"IMAGE={REPOSITORY}"]
        return output_of("env", *environment, "sh", "-ec", script, cwd=self.clone, input="", timeout=600)

    def kubectl(self, arguments):
        return self.shell(f"kubectl --namespace=kube-system {arguments}")

    def run_pod(self, machine, **spec):
        """The name of a new pod in kube-system, which has logged "hello"."""
        name = f"hello-{uuid4().hex[:6]}"
        container = {"name": "hello", "image": PAUSE_IMAGE, "imagePullPolicy": "Never"}
        container["command"] = ["sh", "-c", "echo hello; exec sleep infinity"]
        spec |= {"nodeName": machine.name, "terminationGracePeriodSeconds": 1, "containers": [container]}
        self.api.call("POST", "/api/v1/namespaces/kube-system/pods", {"metadata": {"name": name}, "spec": spec})
        self.kubectl(f"wait --for=condition=Ready pod/{name} --timeout={PATIENCE}s")
        return name

    def requests(self, signer, user):
        """Those whose requester starts so."""
        specs = ((csr, csr["spec"]) for csr in self.api.items(CSRS))
        return [csr for csr, spec in specs if spec["signerName"] == signer and spec["username"].startswith(user)]

    def await_hold(self, name, reason):
        def events():
            return [event for event in self.api.items(EVENTS) if event["involvedObject"]["name"] == name]

        until(lambda: reason in json.dumps(events()), f"an Event that holds {name} as {reason}")
        assert self.api.state(name) == "Pending"

    def await_issue(self, name):
        until(lambda: self.api.state(name) == "Approved,Issued", f"the certificate of {name}")
        return self.api.csr(name)

    def describe(self):
        """For a test that failed, since the machines go with the sandbox."""
        lines = []
        for machine in self.machines.values():
            for log in sorted([*machine.logs.glob("kubelet.log"), *machine.logs.glob("pods/*/*/*.log")]):
                lines.append(f"--- the end of {log.relative_to(self.folder)}")
                lines += (line[:400] for line in log.read_text(errors="replace").splitlines()[-15:])
        if self.kubeconfig.exists():
            lines.append(self.kubectl("get nodes,pods,csr -owide 2>&1 || true"))
            lines.append(self.kubectl("get events -A --field-selector=type=Warning 2>&1 || true"))
        return "\n".join(lines)
