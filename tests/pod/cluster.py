"""A cluster that kubeadm makes. The tests run on its administrator's machine, which is also the nodes' gateway."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template
from uuid import uuid4

import yaml
from tenacity import Retrying, stop_after_delay, wait_fixed

from dev.api import CSRS, EVENTS, Api
from dev.objects import CLIENT_SIGNER
from dev.processes import Process, output_of, wait_for
from dev.programs import KUBERNETES_VERSION, program
from tests.pod.disk import PAUSE_IMAGE, REPOSITORY
from tests.pod.machine import Machine, Network
from tests.support.helm import CHART

PODS = "/api/v1/namespaces/kube-system/pods"
TOKENS = "system:bootstrap:"
PATIENCE = 240  # Seconds. Only a test that fails waits so long.
FIRST_VERSION = os.environ.get("K8S_UPGRADE_FROM", KUBERNETES_VERSION)  # What a new machine has.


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
        machine.power_on()
        self._stack.callback(machine.destroy)
        machine.install(FIRST_VERSION)
        machine.load_images("pause")
        return machine

    def boot_for_control_plane(self, name):
        machine = self.boot(name)
        machine.load_images(FIRST_VERSION)
        machine.load_images("ours")
        return machine

    def init(self, *settings):
        """Boots cp-1, and runs `kubeadm init` from /etc/kubeadm.yaml, into which the settings' documents are merged."""
        machine = self.boot_for_control_plane("cp-1")
        self.control_plane, self.url = machine, f"https://{machine.address}:6443"
        self.ca = machine.etc / "kubernetes/pki/ca.crt"
        template = Template((self.disk / "kubeadm.yaml").read_text())
        usual = template.substitute(version=FIRST_VERSION, etcd=self._etcd, address=machine.address)
        documents = {}
        for document in yaml.safe_load_all("\n---\n".join([usual, *settings])):
            documents.setdefault(document["kind"], {}).update(document)
        (machine.etc / "kubeadm.yaml").write_text(yaml.safe_dump_all(documents.values()))
        machine.shell("kubeadm init --config=/etc/kubeadm.yaml")
        self.on_control_plane(
            "kubectl -n kube-system create serviceaccount tests\n"
            "kubectl create clusterrolebinding tests --clusterrole=cluster-admin --serviceaccount=kube-system:tests"
        )
        self.connect()

    def connect(self):
        """Waits for the API server, with cp-1's admin.conf. Call it again after that server has restarted."""
        shutil.copy(self.control_plane.etc / "kubernetes/admin.conf", self.kubeconfig)
        self.api = Api(self.url, self.ca, retried(self.kubectl, "create token tests --duration=24h").strip())
        until(self.api.is_ready, "the API server")

    def kubeadm_join(self, machine, command=None, flags=""):
        """By default, with a new token."""
        command = command or self.control_plane.shell("kubeadm token create --print-join-command")
        machine.shell(f"{command.strip()} {flags} --ignore-preflight-errors=SystemVerification,ImagePull")

    @contextmanager
    def waiting_join(self, machine):
        """Gives the name of the request that `kubeadm join` waits for. At the end, that join must succeed."""
        with ThreadPoolExecutor() as pool:
            join = pool.submit(self.kubeadm_join, machine)
            try:
                (request,) = until(lambda: self.requests(CLIENT_SIGNER, TOKENS), "the kubelet's request")
                yield request["metadata"]["name"]
            except BaseException:
                machine.power_off()  # Or the test would wait until kubeadm gives up.
                raise
            join.result()

    def join_control_plane(self, machine, command=None):
        """The shared keys are copied by hand, since `upload-certs` needs an etcd with TLS."""
        (machine.etc / "kubernetes/pki").mkdir(parents=True)
        for pattern in ("ca.*", "sa.*", "front-proxy-ca.*"):
            for path in self.ca.parent.glob(pattern):
                shutil.copy(path, machine.etc / "kubernetes/pki")
        self.kubeadm_join(machine, command, "--control-plane")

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
        self.machines.pop(name).destroy()
        self.kubectl(f"delete node {name} --ignore-not-found")

    def shell(self, script):
        """As an administrator would type it in a clone. It must succeed."""
        folders = [Path(sys.executable).parent, program("helm").parent, program("kubectl").parent, os.defpath]
        environment = [f"PATH={':'.join(map(str, folders))}", f"KUBECONFIG={self.kubeconfig}", f"IMAGE={REPOSITORY}"]
        return output_of("env", *environment, "sh", "-ec", script, cwd=self.clone, input="", timeout=600)

    def on_control_plane(self, script):
        """As root would type it on cp-1."""
        return self.control_plane.shell(f"export KUBECONFIG=/etc/kubernetes/admin.conf\n{script}")

    def kubectl(self, arguments):
        return self.shell(f"kubectl --namespace=kube-system {arguments}")

    def report(self, command):
        """What this `csr-approver status` says of the cluster, whether or not it finds a problem."""
        (report,) = json.loads(self.shell(f"{command.strip()} -o json || [ $? = 1 ]"))["clusters"]
        return report

    def run_pod(self, machine, **spec):
        """The name of a new pod in kube-system, which has logged "hello"."""
        name = f"hello-{uuid4().hex[:6]}"
        container = {"name": "hello", "image": PAUSE_IMAGE, "imagePullPolicy": "Never"}
        container["command"] = ["sh", "-c", "echo hello; exec sleep infinity"]
        spec |= {"nodeName": machine.name, "terminationGracePeriodSeconds": 1, "containers": [container]}
        self.api.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})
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
