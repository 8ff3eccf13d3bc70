"""The README's steps, on a cluster that kubeadm made with its defaults."""

import shlex

import pytest

from csr_approver import __version__
from tests.pod.cluster import retried
from tests.pod.disk import REPOSITORY
from tests.pod.manual import blocks, quoted
from tests.pod.release import Release

README = ("README.md", "Adopt it")
BUILD, INSTALL, CHECK_CERTIFICATES, EDIT_CONFIGMAPS, CHECK = blocks(*README)
KUBELET_SETTING = quoted(*README, "serverTLSBootstrap")
API_SERVER_FLAG = quoted(*README, "--kubelet-certificate-authority")


def adopt(cluster):
    """On the way, `status` must report each setting while it is off or would be lost."""
    release = Release(cluster)
    assert f"IMAGE={REPOSITORY} " in BUILD  # There is no Docker here, and the machines have that image already.
    assert f"docker push $IMAGE:{__version__}" in BUILD
    assert f"{len(cluster.machines)} approve" in cluster.shell(INSTALL)
    with pytest.raises(RuntimeError, match=f"{len(cluster.machines)} NotAsking"):
        cluster.shell(CHECK_CERTIFICATES)
    release.await_problems("KubeletsNotVerified", "ServerTLSBootstrapOff")

    for machine in cluster.machines.values():
        machine.shell(f"echo '{KUBELET_SETTING}' >> /var/lib/kubelet/config.yaml; systemctl restart kubelet")
    retried(cluster.shell, CHECK_CERTIFICATES)

    manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
    cluster.control_plane.shell(
        f"sed '/- kube-apiserver$/a\\    - {API_SERVER_FLAG}' {manifest} > /etc/new.yaml; mv /etc/new.yaml {manifest}"
    )
    retried(cluster.kubectl, f"get pod kube-apiserver-cp-1 -oyaml | grep -e {API_SERVER_FLAG}")
    cluster.connect()
    problems = release.await_problems("KubeletsNotVerified", "ServerTLSBootstrapOff")
    assert "kubeadm-config" in problems["KubeletsNotVerified"]
    assert "kubelet-config" in problems["ServerTLSBootstrapOff"]

    edit_kubelet_config, edit_kubeadm_config = EDIT_CONFIGMAPS.splitlines()
    _edit(cluster, edit_kubelet_config, f"    {KUBELET_SETTING}", above="^    kind: KubeletConfiguration")
    release.await_problems("KubeletsNotVerified")
    _edit(cluster, edit_kubeadm_config, f"      {quoted(*README, '- {name:')}", above="^      - name: shutdown-watch")
    output = retried(cluster.shell, CHECK)
    assert f"csr-approver {__version__} is starting" in output
    assert "No problem found" in output


def _edit(cluster, command, line, above):
    """Runs `kubectl edit`, with an editor that inserts the line."""
    editor = shlex.join(["sed", "-i", f"/{above}/i\\{line}"])
    assert "edited" in cluster.shell(f"SHELL=/bin/sh KUBE_EDITOR={shlex.quote(editor)} {command}")
