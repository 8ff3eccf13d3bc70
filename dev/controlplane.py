"""etcd, kube-apiserver and the real signer, on loopback."""

import secrets
import shutil
from base64 import b64encode
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, Self

import yaml

from dev import pki, rbac
from dev.api import Api
from dev.objects import Json
from dev.processes import Process, free_port, output_of
from dev.programs import program

# In the API server's certificate, beside loopback and its Service's names.
API_NAME, API_IP = "api.example.test", "192.0.2.1"


class ControlPlane:
    """As a context manager, it is up, with kubeadm's bindings and no controller."""

    def __init__(
        self,
        folder: Path,
        *api_server_flags: str,
        names: Iterable[str] = (),
        port: int = 0,
        plugins: str = "NodeRestriction",
    ) -> None:
        """`names` are further names and IPs for the API server's certificate. `plugins` are admission plugins."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.authority = folder, port or free_port(), pki.Authority()
        self.url = f"https://127.0.0.1:{self.port}"
        self._flags = f"--enable-admission-plugins={plugins}", *api_server_flags
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        self._etcd_member = (
            "--data-dir=etcd",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._etcd_peer, self._children, self._numbers = peer, ExitStack(), count()

        token = secrets.token_hex(16)
        self.issue_server_certificate(names)
        for name, content in {
            "ca.crt": self.authority.pem,
            "ca.key": pki.key_pem(self.authority.key),
            "accounts.key": pki.key_pem(pki.new_key()),
            "tokens.csv": f"{token},admin,admin,system:masters\n".encode(),
        }.items():
            (folder / name).write_bytes(content)
        self.ca = folder / "ca.crt"
        self.api = Api(self.url, self.ca, token)
        self.admin_kubeconfig = self.kubeconfig(folder / "admin.kubeconfig", {"token": token})

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.callback(self._children.close)
            self._start_etcd()
            self.start_api_server()
            rbac.bind_as_kubeadm(self.api)
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._children.close()

    def start_api_server(self) -> None:
        """Again, after `api_server.kill()`."""
        self.api_server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=Node,RBAC",
            "--enable-bootstrap-token-auth",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            *self._flags,
        )
        self.api_server.wait_for(self.api.is_ready, "the API server", timeout=120)

    def issue_server_certificate(self, names: Iterable[str] = ()) -> None:
        """For the usual names and these. A running API server presents it to new connections a moment later."""
        usual = ("127.0.0.1", "localhost", "kubernetes", "kubernetes.default.svc", API_NAME, API_IP)
        certificate, key = self.authority.issue("kube-apiserver", addresses=(*usual, *names))
        (self.folder / "server.key").write_bytes(key)
        (self.folder / "server.crt").write_bytes(certificate)

    def snapshot(self) -> Path:
        """A backup of etcd, for `restore`."""
        path = self.folder / f"snapshot.{next(self._numbers)}.db"
        output_of(program("etcdctl"), f"--endpoints={self.etcd_url}", "snapshot", "save", path)
        return path

    def restore(self, snapshot: Path) -> None:
        """Objects and resource versions go back to the snapshot's. The ports stay the same."""
        self.api_server.kill()
        self.etcd.kill()
        shutil.rmtree(self.folder / "etcd")
        output_of(program("etcdctl"), "snapshot", "restore", snapshot, *self._etcd_member, cwd=self.folder)
        self._start_etcd()
        self.start_api_server()

    def controller_manager(self, controllers: str, *flags: str) -> Process:
        """`csrsigning` is the real signer, and `csrapproving` the built-in approver."""
        return self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.admin_kubeconfig}",
            f"--controllers={controllers}",
            "--leader-elect=false",
            "--secure-port=0",
            "--cluster-signing-cert-file=ca.crt",
            "--cluster-signing-key-file=ca.key",
            *flags,
        )

    def kubeconfig(self, path: Path, user: Json, namespace: str = "", **cluster: Any) -> Path:
        """`cluster` overrides the cluster's keys, with _ for -."""
        usual = {"server": self.url, "certificate-authority-data": b64encode(self.authority.pem).decode()}
        overrides = {key.replace("_", "-"): value for key, value in cluster.items()}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
            "clusters": [{"name": "local", "cluster": {k: v for k, v in (usual | overrides).items() if v is not None}}],
            "users": [{"name": "local", "user": user}],
        }
        path.touch(0o600)
        path.write_text(yaml.safe_dump(document))
        return path

    def certificate_user(self, name: str, *groups: str) -> Json:
        """For `kubeconfig`: a new client certificate, inline."""
        certificate, key = (b64encode(pem).decode() for pem in self.authority.issue(name, groups))
        return {"client-certificate-data": certificate, "client-key-data": key}

    def approver_token(self, account: str = "csr-approver") -> str:
        """For a service account with the least that the approver needs. Also lets nodes pass the serving review."""
        token = rbac.service_account(self.api, account, rbac.APPROVER_RULES.values())
        rbac.grant_review(self.api, "selfnodeserver", "system:nodes")
        return token

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        own = [f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        return output_of(program("kubectl"), *own, *arguments, input=stdin)

    def _start_etcd(self) -> None:
        self.etcd = self._start(
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={self._etcd_peer}",
            *self._etcd_member,
        )

    def _start(self, name: str, *flags: str) -> Process:
        log = self.folder / f"{name}.{next(self._numbers)}.log"
        return self._children.enter_context(Process([program(name), *flags], log))
