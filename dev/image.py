"""Builds the Dockerfile for the tests, with buildah, which needs root here, but no daemon and no registry.

BASE_IMAGE=python:3.13-slim builds on the real base. Without it, debootstrap makes a stand-in: Debian 13 with its own
Python 3.13.
"""

import os
import shutil
import tempfile
from pathlib import Path

from dev.processes import output_of
from dev.programs import TOOLS, MissingProgramError, install_once, program

_STORE = TOOLS.resolve() / "images"
_STAND_IN = "localhost/stand-in"
_TRUSTED = Path("/etc/ssl/certs/ca-certificates.crt")
_STORAGE = f"""
[storage]
driver = "overlay"
graphroot = "{_STORE}/root"
runroot = "{_STORE}/run"
options.overlay.skip_mount_home = "true"
"""


class Buildah:
    """Call it with buildah's arguments. Its store keeps each layer, so that no step of a build runs twice."""

    def __init__(self) -> None:
        if os.geteuid() != 0:
            raise MissingProgramError("building the image needs root, for debootstrap and chroot")
        _STORE.mkdir(parents=True, exist_ok=True)
        (_STORE / "storage.conf").write_text(_STORAGE)
        self.environment = {
            "CONTAINERS_STORAGE_CONF": str(_STORE / "storage.conf"),
            "BUILDAH_ISOLATION": "chroot",
            "BUILDAH_LAYERS": "true",
        }

    def __call__(self, *arguments: str | Path) -> str:
        settings = (f"{name}={value}" for name, value in self.environment.items())
        return output_of("env", *settings, program("buildah"), *arguments).strip()

    def base(self) -> str:
        if named := os.environ.get("BASE_IMAGE"):
            return named
        if not self("images", "--quiet", f"--filter=reference={_STAND_IN}"):
            container = self("from", "scratch")
            self("add", container, install_once(TOOLS / "stand-in-base", _debootstrap) / "root.tar", "/")
            self("commit", "--rm", container, _STAND_IN)
        return _STAND_IN

    def build(self, context: Path, *options: str) -> str:
        """Returns the image's ID."""
        return self("build", "--quiet", f"--build-arg=BASE={self.base()}", *options, context).split()[-1]


def _debootstrap(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary, "root")
        # It mounts /proc and /sys in the new root. In a mount namespace, they cannot outlive it.
        debootstrap = [program("unshare"), "--mount", program("debootstrap")]
        output_of(*debootstrap, "--variant=minbase", "--include=python3-venv,ca-certificates", "trixie", root)
        # pip in the build trusts what this host trusts, in case its index is behind a proxy.
        shutil.copy(_TRUSTED, root / _TRUSTED.relative_to("/"))
        # Device files cannot be unpacked in a user namespace. The rest only makes the image slow to copy.
        unwanted = ("dev", "var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man")
        folder.mkdir()
        output_of("tar", "-cf", folder / "root.tar", *(f"--exclude=./{path}/*" for path in unwanted), "-C", root, ".")
