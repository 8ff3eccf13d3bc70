import json
import re

import pytest

from csr_approver import __version__
from dev.controlplane import ControlPlane
from tests.support.helm import Manifest, helm
from tests.support.make import make

DIGEST = "sha256:" + "ab" * 32


def test_the_command_that_it_prints_installs_the_pushed_image_by_digest(published, buildah, image, registry, tmp_path):
    command = re.search(r"^  helm (install .*)", published, re.MULTILINE)[1].split()
    command.remove("--rollback-on-failure")  # It waits for the pods, and none runs here.
    with ControlPlane(tmp_path) as plane:
        helm(*command, kubeconfig=plane.admin_kubeconfig)
        deployment = Manifest(plane.kubectl("get", "deployment", "csr-approver", "-nkube-system", "-oyaml"))
    repository, digest = deployment.container["image"].split("@")
    assert repository == f"{registry}/team/csr-approver"
    assert buildah("pull", "--quiet", f"{repository}@{digest}") == image
    assert buildah("pull", "--quiet", f"{repository}:{__version__}") == image
    assert json.loads(buildah("manifest", "inspect", f"{repository}@{digest}"))["manifests"]


@pytest.mark.parametrize(
    ("values", "ending"),
    [
        ({"repository": "registry.example.test/own"}, f"registry.example.test/own:{__version__}"),
        ({"tag": "own"}, "/team/csr-approver:own"),
        ({"digest": DIGEST}, f"/team/csr-approver@{DIGEST}"),
    ],
)
def test_values_that_name_another_image_get_that_one(chart, values, ending):
    assert Manifest(helm("template", chart, values={"image": values})).container["image"].endswith(ending)


@pytest.mark.parametrize("wrong", ["", "https://127.0.0.1/team", "127.0.0.1/Team"])
def test_a_registry_that_cannot_be_right_is_refused_before_the_build(wrong):
    with pytest.raises(RuntimeError, match="error: REGISTRY is"):
        make("publish", REGISTRY=wrong)
