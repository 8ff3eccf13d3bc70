"""A machine with containerd and a real kubelet."""

import os
import secrets
import socket
import ssl
from contextlib import ExitStack
from itertools import count

import yaml
from cryptography import x509

from dev.objects import BOOTSTRAP_GROUP, BOOTSTRAP_USER
from dev.processes import Process
from dev.programs import program
from tests.kubelet.sandbox import ip

PORT = 10250

CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "{folder}/containerd-state"
grpc.address = "{socket}"

[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"

[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "overlayfs"
cni.conf_dir = "{folder}/cni"
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "rotateCertificates": True,
    "serverTLSBootstrap": True,
    # The rest lets it run with no rights on the host.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "healthzPort": 0,
}


class Node:
    """As a context manager, it has its network and its runtime; `boot` starts the kubelet."""

    def __init__(self, name, folder, plane):
        self.name, self.user = name, f"system:node:{name}"
        self._folder, self._ca, self._bootstrap_kubeconfig = folder, plane.ca, _bootstrap_kubeconfig(plane, folder)
        self._socket, self._boots = folder / "containerd.sock", count()

    def __enter__(self):
        with ExitStack() as stack:
            socket.sethostname(self.name)
            ip("link add node type veth peer name wire")
            stack.callback(ip, "link delete node")
            ip("link set wire up")
            ip("link set node up")

            config = self._folder / "containerd.toml"
            config.write_text(CONTAINERD.format(folder=self._folder, socket=self._socket))
            command = [program("containerd"), f"--config={config}"]
            path = {"PATH": f"{program('containerd').parent}:{os.environ['PATH']}"}  # For its shim.
            containerd = stack.enter_context(Process(command, self._folder / "containerd.log", path))
            containerd.wait_for(self._socket.exists, "containerd's socket", timeout=60)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def set_address(self, address):
        """None leaves it with no address. The kubelet is not told: it goes by the default route."""
        self.address = address
        ip("-4 address flush dev node")
        if address:
            ip(f"address add {address}/24 dev node")
            ip("route replace default dev node")

    def boot(self, address, **settings):
        """`settings` override the kubelet's configuration."""
        self.set_address(address)
        own = {
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "volumePluginDir": str(self._folder / "volumes"),
            "podLogsDir": str(self._folder / "pods"),
            "authentication": {"x509": {"clientCAFile": str(self._ca)}},
        }
        config = self._folder / "kubelet.yaml"
        config.write_text(yaml.safe_dump(KUBELET | own | settings))
        command = [
            program("kubelet"),
            f"--config={config}",
            f"--root-dir={self._folder / 'kubelet'}",
            f"--cert-dir={self._folder / 'pki'}",
            f"--kubeconfig={self._folder / 'kubelet.kubeconfig'}",
            f"--bootstrap-kubeconfig={self._bootstrap_kubeconfig}",
        ]
        self.kubelet = self._stack.enter_context(Process(command, self._folder / f"kubelet.{next(self._boots)}.log"))

    def lose_serving_certificate(self):
        (self._folder / "pki/kubelet-server-current.pem").unlink()

    def client_certificate(self):
        return x509.load_pem_x509_certificate((self._folder / "pki/kubelet-client-current.pem").read_bytes())

    def served_certificate(self):
        """None unless a handshake succeeds that trusts the cluster's CA alone, and expects the present address."""
        context = ssl.create_default_context(cafile=self._ca)
        try:
            with (
                socket.create_connection((self.address, PORT), timeout=5) as connection,
                context.wrap_socket(connection, server_hostname=self.address) as tls,
            ):
                return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True))
        except OSError:
            return None


def _bootstrap_kubeconfig(plane, folder):
    """With a bootstrap token, as `kubeadm token create` makes one."""
    name, secret = BOOTSTRAP_USER.removeprefix("system:bootstrap:"), secrets.token_hex(8)
    token = {
        "metadata": {"name": f"bootstrap-token-{name}"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": name,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": BOOTSTRAP_GROUP,
        },
    }
    plane.api.call("POST", "/api/v1/namespaces/kube-system/secrets", token)
    return plane.kubeconfig(folder / "bootstrap.kubeconfig", {"token": f"{name}.{secret}"})
