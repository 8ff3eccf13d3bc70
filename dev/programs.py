"""Finds the real programs, and installs them under .tools/ the first time."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"

# Read now, because the tests clear every KUBE* variable.
_ASSETS = os.environ.get("KUBEBUILDER_ASSETS")
KUBERNETES_VERSION = os.environ.get("K8S_VERSION", "1.34.3")

_KUBERNETES = (f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd=3.4.16")
_CONDA = {
    **dict.fromkeys(
        ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kubectl", "kubelet"), _KUBERNETES
    ),
    **dict.fromkeys(("kube-scheduler", "kube-proxy", "kubeadm"), _KUBERNETES),
    "helm": ("kubernetes-helm=4.2.0",),
    "actionlint": ("actionlint=1.7.12",),
    "jq": ("jq=1.7.1",),
}
# What conda-forge lacks, and the Debian package that has it.
_DEBIAN = {
    **dict.fromkeys(("prometheus", "promtool"), "prometheus"),
    **dict.fromkeys(("containerd", "containerd-shim-runc-v2", "ctr"), "containerd"),
    "docker-registry": "docker-registry",
}


class MissingProgramError(Exception):
    pass


@cache
def program(name: str) -> Path:
    if _ASSETS and (path := Path(_ASSETS, name).absolute()).is_file():
        return path
    if name in _CONDA:
        return _from_conda(name)
    if found := shutil.which(name):
        return Path(found)
    if name in _DEBIAN and shutil.which("apt-get"):
        return install_once(TOOLS / _DEBIAN[name], lambda folder: _unpack_deb(_DEBIAN[name], folder)) / "usr/bin" / name
    raise MissingProgramError(f"{name} is missing: install it, and put it on PATH")


def _from_conda(name: str) -> Path:
    packages = _CONDA[name]
    folder = TOOLS / packages[0].replace("=", "-")

    def install(folder: Path) -> None:
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            raise MissingProgramError(
                f"{name} is missing. Install micromamba, mamba or conda, and it is fetched from conda-forge; or set "
                "KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, kube-controller-manager and kubectl "
                "(and etcdctl and helm, for the tests)."
            )
        _run([installer, "create", "-y", "-q", "-p", folder, "--override-channels", "-c", "conda-forge", *packages])

    return install_once(folder, install) / "bin" / name


def _unpack_deb(package: str, folder: Path) -> None:
    """Unpacked, not installed: that needs no root, and starts no service."""
    with tempfile.TemporaryDirectory() as downloads:
        _run(["apt-get", "download", package], cwd=downloads, hint=" Run `apt-get update`, or put it on PATH.")
        _run(["dpkg-deb", "-x", *Path(downloads).glob("*.deb"), folder])


def install_once(folder: Path, install: Callable[[Path], None]) -> Path:
    done = folder / ".complete"
    if not done.exists():
        TOOLS.mkdir(exist_ok=True)
        with (TOOLS / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Test workers start together.
            if not done.exists():
                print(f"Fetching {folder.name} ...", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                install(folder)
                done.touch()
    return folder


def _run(command: list[str | Path], cwd: str | None = None, hint: str = "") -> None:
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise MissingProgramError(f"`{' '.join(map(str, command))}` failed.{hint}\n{result.stdout[-2000:]}")


if __name__ == "__main__":
    try:
        for wanted in sys.argv[1:]:
            program(wanted)
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
