"""Runs `make publish` against a registry on loopback. The tests then use what it published."""

import shutil

import pytest
import yaml

from dev import pki
from dev.image import Buildah
from dev.processes import Process, free_port
from dev.programs import program
from tests.support.helm import Manifest, helm
from tests.support.make import make


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """Its address. Until the session ends, buildah and Helm trust its certificate."""
    folder, address, authority = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}", pki.Authority()
    (folder / "server.pem").write_bytes(b"".join(authority.issue("registry", addresses=["127.0.0.1"])))
    (folder / "trusted").mkdir()
    (folder / "trusted/ca.crt").write_bytes(authority.pem)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address, "tls": {"certificate": "server.pem", "key": "server.pem"}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [program("docker-registry"), "serve", "config.yaml"]
    with Process(command, folder / "registry.log") as server, pytest.MonkeyPatch.context() as patch:
        server.wait_for(lambda: "listening on" in server.output, "the registry")
        patch.setenv("SSL_CERT_DIR", str(folder / "trusted"))
        yield address
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def buildah():
    return Buildah()


@pytest.fixture(scope="session")
def published(buildah, registry):
    """What `make publish` printed."""
    settings = {"REGISTRY": f"{registry}/team", "BASE": buildah.base(), **buildah.environment}
    platform = buildah("info", "--format={{.host.os}}/{{.host.arch}}")
    return make("publish", PLATFORMS=platform, **settings)


@pytest.fixture(scope="session")
def chart(published, registry):
    return f"oci://{registry}/team/charts/csr-approver"


@pytest.fixture(scope="session")
def image(buildah, chart):
    """The one that the published chart names, from the registry."""
    return buildah("pull", "--quiet", Manifest(helm("template", chart)).container["image"])


@pytest.fixture(scope="session")
def container(buildah, image):
    yield (container := buildah("from", image))
    buildah("rm", container)
