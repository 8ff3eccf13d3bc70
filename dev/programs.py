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
HAS_SERVICE_CIDRS = int(KUBERNETES_VERSION.split(".")[1]) >= 33

_KUBERNETES = ("kubernetes-server={version}", "kubernetes-client={version}")
_CONDA = {
    **dict.fromkeys(("kube-apiserver", "kube-controller-manager", "kubectl", "kubelet"), _KUBERNETES),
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
def program(name: str, kubernetes_version: str = KUBERNETES_VERSION) -> Path:
    if _ASSETS and kubernetes_version == KUBERNETES_VERSION and (path := Path(_ASSETS, name).absolute()).is_file():
        return path
    if name in _CONDA:
        return _from_conda(name, kubernetes_version)
    if found := shutil.which(name):
        return Path(found)
    if name in _DEBIAN and shutil.which("apt-get"):
        return install_once(TOOLS / _DEBIAN[name], lambda folder: _unpack_deb(_DEBIAN[name], folder)) / "usr/bin" / name
    if name in ("etcd", "etcdctl") and shutil.which("apt-get"):
        return install_once(TOOLS / "etcd", _unpack_etcd) / "usr/bin" / name
    raise MissingProgramError(f"{name} is missing: install it, and put it on PATH")


def _from_conda(name: str, kubernetes_version: str) -> Path:
    packages = [package.format(version=kubernetes_version) for package in _CONDA[name]]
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


def _unpack_deb(package: str, folder: Path, *apt_options: str) -> None:
    """Unpacked, not installed: that needs no root, and starts no service."""
    with tempfile.TemporaryDirectory() as downloads:
        hint = " Run `apt-get update`, or put it on PATH."
        _run(["apt-get", *apt_options, "download", package], cwd=downloads, hint=hint)
        _run(["dpkg-deb", "-x", *Path(downloads).glob("*.deb"), folder])


def _unpack_etcd(folder: Path) -> None:
    """Debian 13's, from this machine's mirror. Clusters run etcd 3.5 or later; conda-forge and Debian 12 have 3.4."""
    mirrors = _run(["apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Label: Debian"]).split()
    if not mirrors:
        raise MissingProgramError("etcd is missing: put 3.5 or later on PATH, or on Debian run `apt-get update`")
    with tempfile.TemporaryDirectory() as apt:
        sources = Path(apt, "sources.list")
        sources.write_text(f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirrors[0]} trixie main")
        Path(apt, "lists/partial").mkdir(parents=True)
        folders = {"Etc::SourceList": sources, "Etc::SourceParts": "-", "State::Lists": f"{apt}/lists", "Cache": apt}
        options = [f"-oDir::{name}={path}" for name, path in folders.items()]
        _run(["apt-get", *options, "update"])
        for package in ("etcd-server", "etcd-client"):
            _unpack_deb(f"{package}/trixie", folder, *options)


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


def _run(command: list[str | Path], cwd: str | None = None, hint: str = "") -> str:
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise MissingProgramError(f"`{' '.join(map(str, command))}` failed.{hint}\n{result.stdout[-2000:]}")
    return result.stdout


if __name__ == "__main__":
    try:
        for wanted in sys.argv[1:]:
            program(wanted)
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
