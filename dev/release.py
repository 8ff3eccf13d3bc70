"""`make dist` and `make publish`. The version is csr_approver.__version__."""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from uuid import uuid4

import yaml

from csr_approver import __version__
from dev.processes import output_of
from dev.programs import ROOT, MissingProgramError, program

CHART = ROOT / "charts/csr-approver"
DIST = ROOT / "dist"

MANIFEST_NOTE = """\
# The chart with its default values, for `kubectl apply -f` without -n, or for Talos's inlineManifests.
# Once a control-plane Node is live, nodes join only while csr-approver runs.
"""


def dist(registry: str) -> None:
    """Writes the sdist, the wheel, the chart, the plain manifest and their checksums to dist/."""
    shutil.rmtree(DIST, ignore_errors=True)
    _run(sys.executable, "-m", "build", "--outdir", DIST, ROOT)
    write_manifest(_package(CHART, DIST), registry, DIST)
    sums = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in sorted(DIST.iterdir())]
    (DIST / "SHA256SUMS").write_text("".join(sums))


def write_manifest(chart: Path, registry: str, folder: Path) -> None:
    """It names the image that `make publish` pushes to that registry."""
    image = f"--set=image.repository={registry or 'localhost'}/csr-approver"
    objects = output_of(program("helm"), "template", "csr-approver", chart, "-nkube-system", image)
    (folder / f"csr-approver-{__version__}.yaml").write_text(MANIFEST_NOTE + objects)


def publish(registry: str, platforms: str, base: str) -> None:
    """Pushes the image, and then a chart that names it by digest."""
    program("helm")  # If it is missing, stop before anything is pushed.
    repository = f"{registry}/csr-approver"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        digest = _push_image(f"{repository}:{__version__}", platforms, base, folder)
        chart = shutil.copytree(CHART, folder / "chart")
        _set_default_image(chart, repository, digest)
        _run(program("helm"), "push", _package(chart, folder), f"oci://{registry}/charts")
    print(f"\nPublished {repository}@{digest}, and the chart. To install it:\n")
    source = f"oci://{registry}/charts/csr-approver --version {__version__}"
    print(f"  helm install csr-approver {source} -n kube-system --rollback-on-failure")


def _push_image(name: str, platforms: str, base: str, folder: Path) -> str:
    """Returns the digest of the index, which lists an image for each platform."""
    buildah, digest = program("buildah"), folder / "digest"
    index = f"localhost/csr-approver-index:{uuid4().hex}"  # A new name, because buildah adds to an index that exists.
    options = [f"--build-arg=BASE={base}"] if base else []
    _run(buildah, "build", f"--platform={platforms}", f"--manifest={index}", *options, ROOT)
    _run(buildah, "manifest", "push", "--all", "--rm", f"--digestfile={digest}", index, f"docker://{name}")
    return digest.read_text().strip()


def _set_default_image(chart: Path, repository: str, digest: str) -> None:
    """The digest goes into Chart.yaml. As a value, it would override a user's own repository and tag."""
    values = chart / "values.yaml"
    values.write_text(values.read_text().replace("repository: localhost/csr-approver", f"repository: {repository}"))
    metadata = yaml.safe_load((chart / "Chart.yaml").read_text())
    metadata.setdefault("annotations", {})["csr-approver/image"] = f"{repository}@{digest}"
    (chart / "Chart.yaml").write_text(yaml.safe_dump(metadata))


def _package(chart: Path, folder: Path) -> Path:
    versions = (f"--version={__version__}", f"--app-version={__version__}")
    _run(program("helm"), "package", chart, *versions, f"--destination={folder}")
    return folder / f"csr-approver-{__version__}.tgz"


def _run(*command: str | Path) -> None:
    if subprocess.call(command):
        sys.exit(f"error: `{' '.join(map(str, command))}` failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["dist", "publish"])
    for name in ("--registry", "--platforms", "--base"):
        parser.add_argument(name, default="")
    arguments = parser.parse_args()
    registry = arguments.registry.removeprefix("oci://").rstrip("/")
    is_dist = arguments.target == "dist"
    if not (registry or is_dist) or "://" in registry or registry != registry.lower():
        sys.exit(f"error: REGISTRY is {registry!r}; give a host and a path in lower case, as registry.example.com/team")
    return dist(registry) if is_dist else publish(registry, arguments.platforms, arguments.base)


if __name__ == "__main__":
    try:
        main()
    except MissingProgramError as error:
        sys.exit(f"error: {error}")
