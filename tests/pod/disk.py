"""What every machine has in /opt: the programs, their settings, and the images. It is made outside the sandbox."""

import shutil
import subprocess
from pathlib import Path

from csr_approver import __version__
from dev.image import Buildah
from dev.processes import output_of
from dev.programs import KUBERNETES_VERSION, ROOT, MissingProgramError, program

FILES = Path(__file__).with_name("files")
PAUSE_IMAGE = "localhost/k8s/pause:latest"
# The one that the docs use. The machines have its images, and so never look for it.
REPOSITORY = "registry.example.com/csr-approver"
RELEASED_VERSION, RELEASED_COMMIT = "0.2.0", "d50ed83"

_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_NODE = ("kubeadm", "kubectl", "kubelet", "kube-proxy", "containerd", "containerd-shim-runc-v2", "ctr", "runc")


def make_disk(disk):
    shutil.copytree(FILES, disk)
    (disk / "bin").mkdir()
    (disk / "systemctl").rename(disk / "bin/systemctl")
    for name in (*_CONTROL_PLANE, *_NODE):
        shutil.copy(program(name), disk / "bin" / name)
    _check_out_release(disk / "released")

    buildah = Buildah()
    ours = buildah.build(ROOT)
    released = buildah.build(disk / "released")
    pause, control_plane = (
        buildah.build(disk / "bin", f"--file={FILES}/Dockerfile", f"--target={target}")
        for target in ("pause", "control-plane")
    )
    archives = {
        "pause": {PAUSE_IMAGE: pause},
        "control-plane": {
            f"{REPOSITORY}:{__version__}": ours,
            **{f"localhost/k8s/{name}:v{KUBERNETES_VERSION}": control_plane for name in _CONTROL_PLANE},
        },
        "released": {f"{REPOSITORY}:{RELEASED_VERSION}": released},
    }
    for archive, images in archives.items():
        layout = disk / f"{archive}-images"
        for name, image in images.items():
            # `push` would compress the layers, and each machine would have to undo that.
            buildah("commit", "--rm", "--disable-compression", buildah("from", image), f"oci:{layout}:{name}")
        output_of("tar", "--create", "--remove-files", f"--file={layout}.tar", f"--directory={layout}", ".")
    output_of("chmod", "--recursive", "a+rX", disk)  # The sandbox's root is not ours.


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
