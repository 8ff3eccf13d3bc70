"""What every machine has in /opt: the programs, their settings, and the images. It is made outside the sandbox."""

import shutil
import subprocess
from pathlib import Path

from csr_approver import __version__
from dev.image import Buildah
from dev.processes import output_of
from dev.programs import ROOT, MissingProgramError, program

FILES = Path(__file__).with_name("files")
PAUSE_IMAGE = "localhost/k8s/pause:latest"
# The one that the docs use. The machines have its images, and so never look for it.
REPOSITORY = "registry.example.com/csr-approver"
RELEASED_VERSION, RELEASED_COMMIT = "0.3.0", "9189096"

NODE_PROGRAMS = ("kubeadm", "kubectl", "kubelet", "kube-proxy")
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_RUNTIME = ("containerd", "containerd-shim-runc-v2", "ctr", "runc")


def make_disk(disk, versions):
    """With these versions of Kubernetes."""
    shutil.copytree(FILES, disk)
    (disk / "bin").mkdir()
    (disk / "systemctl").rename(disk / "bin/systemctl")
    for name in _RUNTIME:
        shutil.copy(program(name), disk / "bin" / name)
    _check_out_release(disk / "released")

    buildah = Buildah()
    _save(buildah, disk / "ours", buildah.build(ROOT), [f"{REPOSITORY}:{__version__}"])
    _save(buildah, disk / "released", buildah.build(disk / "released"), [f"{REPOSITORY}:{RELEASED_VERSION}"])
    dockerfile = f"--file={FILES}/Dockerfile"
    _save(buildah, disk / "pause", buildah.build(disk / "bin", dockerfile, "--target=pause"), [PAUSE_IMAGE])
    for version in versions:
        (disk / version).mkdir()
        for name in (*_CONTROL_PLANE, *NODE_PROGRAMS):
            shutil.copy(program(name, version), disk / version / name)
        image = buildah.build(disk / version, dockerfile, "--target=control-plane")
        _save(buildah, disk / version, image, [f"localhost/k8s/{name}:v{version}" for name in _CONTROL_PLANE])
    output_of("chmod", "--recursive", "a+rX", disk)  # The sandbox's root is not ours.


def _save(buildah, prefix, image, names):
    """Writes PREFIX-images.tar, which has the image under each of the names."""
    layout = f"{prefix}-images"
    for name in names:
        # `push` would compress the layers, and each machine would have to undo that.
        buildah("commit", "--rm", "--disable-compression", buildah("from", image), f"oci:{layout}:{name}")
    output_of("tar", "--create", "--remove-files", f"--file={layout}.tar", f"--directory={layout}", ".")


def _check_out_release(folder):
    # The files get a checkout's modes. With others, the two builds would share no layer.
    command = [program("git"), "-c", "tar.umask=user", "archive", RELEASED_COMMIT]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise MissingProgramError(
            f"the upgrade's test builds {RELEASED_VERSION} from commit {RELEASED_COMMIT}; in a shallow clone, "
            f"run `git fetch --unshallow`. {archive.stderr.decode()}"
        )
    folder.mkdir()
    subprocess.run(["tar", "--extract", f"--directory={folder}"], input=archive.stdout, check=True)
