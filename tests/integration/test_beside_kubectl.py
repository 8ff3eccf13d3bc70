"""One table of kubeconfigs. The real kubectl and this program connect with each, and must come to the same result."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import yaml
from cryptography import x509

from csr_approver.kube.client import ApiError
from csr_approver.kube.resources import NODES
from dev import rbac
from dev.controlplane import API_NAME
from dev.pki import Authority
from dev.processes import free_port
from tests.support.clients import connected
from tests.support.judging import table
from tests.support.relays import http_tunnel, socks_tunnel
from tests.support.scenes import PASSWORD, PROMPT, V1, Scene, encoded

LOGIN = f"me:{PASSWORD}"
EXTENSIONS = [{"name": "client.authentication.k8s.io/exec", "extension": {"a": True, "b": "true", "c": [1, "1"]}}]


class Refused(NamedTuple):
    """No user reaches the server. Each program's message has these words."""

    kubectl: str
    ours: str


@pytest.fixture(scope="module")
def tokens(shared_plane):
    path = "/api/v1/namespaces/kube-system/serviceaccounts"
    for name in ("alice", "bob"):
        shared_plane.api.call("POST", path, {"metadata": {"name": name}})
    yield {name: rbac.token_of(shared_plane.api, name) for name in ("alice", "bob")}
    for name in ("alice", "bob"):
        shared_plane.api.call("DELETE", f"{path}/{name}")


@pytest.fixture
def scenes(shared_plane, tokens, tmp_path):
    with Scene(shared_plane, tokens, tmp_path / "a") as a, Scene(shared_plane, tokens, tmp_path / "b") as b:
        yield a, b


@pytest.fixture
def scene(scenes):
    return scenes[0]


def by_name(s):
    """Only the test's proxy knows this name."""
    return s.cluster(server=f"https://{API_NAME}:{s.plane.port}")


def by_address(s):
    """Go does not count 0.0.0.0 as loopback, so it is proxied. Without a proxy, Linux takes it to loopback."""
    return s.cluster(server=f"https://0.0.0.0:{s.plane.port}", tls_server_name=API_NAME)


def root(s):
    return s.user(s.plane.certificate_user("root", "system:masters"))


USERS = {
    "a token": (lambda s: s, "alice"),
    "a token file wins over a token": (lambda s: s.also({"tokenFile": s.file("t", s.tokens["bob"] + "\n")}), "bob"),
    "a token beside a missing token file": (lambda s: s.also({"tokenFile": "none"}), "alice"),
    "a missing token file": (lambda s: s.user({"tokenFile": "none"}), Refused("no such file", "No such file")),
    "a token and a username": (lambda s: s.also({"username": "u"}), Refused("only one is allowed", "keep one")),
    "a certificate in files": (lambda s: s.user(s.certificate_files("carol")), "carol"),
    "a certificate both inline and in a file": (
        lambda s: root(s).also(s.certificate_files("carol")),
        Refused("both specified", "both set"),
    ),
    "a user to act as": (lambda s: root(s).also({"as": "dave", "as-groups": ["g"], "as-uid": "1"}), "dave"),
    "groups to act as, with no user": (
        lambda s: root(s).also({"as-groups": ["g"]}),
        Refused("without impersonating a user", "need a user"),
    ),
}
SERVERS = {
    "no token is sent to http://": (lambda s: s.front(), "anonymous"),
    "no plugin is run for http://": (lambda s: s.front().plugin(), "anonymous"),
    "another CA": (
        lambda s: s.cluster(certificate_authority_data=encoded(Authority().pem)),
        Refused("unknown authority", "not trusted"),
    ),
    "another tls-server-name": (lambda s: s.cluster(tls_server_name="a.test"), Refused("not a.test", "not trusted")),
    "insecure": (lambda s: s.cluster(insecure_skip_tls_verify=True, certificate_authority_data=None), "alice"),
    "insecure beside a CA": (
        lambda s: s.cluster(insecure_skip_tls_verify=True),
        Refused("insecure flag is not allowed", "remove one of the two"),
    ),
    "a match by CN alone": (
        lambda s: s.front(s.plane.authority.issue(API_NAME)).cluster(tls_server_name=API_NAME),
        Refused("legacy Common Name", "not trusted"),
    ),
    "CAs old and new, signed by the old": (lambda s: s.rotating(["old", "new"], "old"), "alice"),
    "CAs old and new, signed by the new": (lambda s: s.rotating(["old", "new"], "new"), "alice"),
    "CAs new and old, signed by the old": (lambda s: s.rotating(["new", "old"], "old"), "alice"),
    "CAs new and old, signed by the new": (lambda s: s.rotating(["new", "old"], "new"), "alice"),
    "CAs old and new, signed by neither": (
        lambda s: s.rotating(["old", "new"], "stranger"),
        Refused("unknown authority", "not trusted"),
    ),
}
PROXIES = {
    "HTTPS_PROXY with a login": (lambda s: by_name(s).env(HTTPS_PROXY=s.proxy("http", http_tunnel, LOGIN)), "alice"),
    "https_proxy with no scheme": (
        lambda s: by_address(s).env(https_proxy=s.proxy("http", http_tunnel).removeprefix("http://")),
        "alice",
    ),
    "loopback is not proxied": (lambda s: s.env(HTTPS_PROXY=s.proxy("http", http_tunnel)), "alice"),
    "NO_PROXY with a CIDR": (
        lambda s: by_address(s).env(HTTPS_PROXY=s.proxy("http", http_tunnel), NO_PROXY="a.test, 0.0.0.0/8"),
        "alice",
    ),
    "proxy-url wins over NO_PROXY": (
        lambda s: by_address(s).cluster(proxy_url=s.proxy("http", http_tunnel)).env(NO_PROXY="*"),
        "alice",
    ),
    "an HTTPS proxy": (lambda s: by_name(s).cluster(proxy_url=s.proxy("https", http_tunnel)), "alice"),
    "a proxy with another password": (
        lambda s: s.cluster(proxy_url=s.proxy("http", http_tunnel, f"{LOGIN}x")),
        Refused("Proxy Authentication Required", "(from proxy-url) answered 407"),
    ),
    "a proxy that is down": (
        lambda s: by_address(s).env(HTTPS_PROXY=f"http://{LOGIN}@127.0.0.1:{free_port()}"),
        Refused("was refused", "(from HTTPS_PROXY)"),
    ),
    "SOCKS resolves the name": (lambda s: by_name(s).cluster(proxy_url=s.proxy("socks5", socks_tunnel)), "alice"),
    "SOCKS with a login and tls-server-name": (
        lambda s: by_address(s).env(HTTPS_PROXY=s.proxy("socks5", socks_tunnel, LOGIN)),
        "alice",
    ),
    "SOCKS with another tls-server-name": (
        lambda s: s.cluster(proxy_url=s.proxy("socks5", socks_tunnel), tls_server_name="a.test"),
        Refused("not a.test", "not trusted"),
    ),
    "SOCKS with another password": (
        lambda s: s.cluster(proxy_url=s.proxy("socks5", socks_tunnel, f"{LOGIN}x")),
        Refused("authentication failed", "(from proxy-url) failed"),
    ),
}
PLUGINS = {
    "a plugin's arguments and variables": (
        lambda s: s.plugin(args=[" a ", ""], env=[{"name": "GREETING", "value": " hello"}]),
        "bob",
    ),
    "a v1beta1 plugin on a terminal": (
        lambda s: s.plugin(apiVersion=f"{V1}beta1", interactiveMode=None).terminal(),
        "bob",
    ),
    "interactiveMode Never on a terminal": (lambda s: s.plugin(interactiveMode="Never").terminal(), "bob"),
    "interactiveMode Always off a terminal": (
        lambda s: s.plugin(interactiveMode="Always"),
        Refused("not a terminal", "not a terminal"),
    ),
    "a plugin that fails on a terminal": (
        lambda s: s.plugin().env(EXIT_CODE="7").terminal(),
        Refused("exit code 7", "exited with 7"),
    ),
    "a plugin that is not installed": (
        lambda s: s.plugin(command="no-such-plugin", installHint="Ask your admin."),
        Refused("Ask your admin.", "Ask your admin."),
    ),
    "a plugin that answers in another version": (
        lambda s: s.plugin(answers=f"{V1}beta1"),
        Refused("plugin returned version", "no valid ExecCredential"),
    ),
    "a plugin's certificate with its token": (lambda s: s.plugin(certificate="carol"), "carol"),
    "a plugin beside a certificate": (lambda s: s.plugin().also(s.certificate_files("carol")), "carol"),
    "a plugin beside a token": (lambda s: s.plugin().also({"token": s.tokens["alice"]}), "alice"),
    "provideClusterInfo": (
        lambda s: (
            s.plugin(provideClusterInfo=True)
            .authority_file()
            .cluster(extensions=EXTENSIONS, tls_server_name=API_NAME, disable_compression=True)
        ),
        "bob",
    ),
}
OIDC = {
    "an ID token that is still good": (lambda s: s.oidc({"id-token": s.tokens["alice"]}), "alice"),
    "an ID token is renewed and saved": (lambda s: s.oidc(secret="a b:c"), "bob"),
    "a client with no secret": (lambda s: s.oidc({"id-token": None}, takes_basic=False), "bob"),
    "an issuer that is not trusted": (
        lambda s: s.oidc({"idp-certificate-authority-data": None}),
        Refused("unknown authority", "check idp-certificate-authority"),
    ),
    "a spent refresh token": (lambda s: s.oidc({"refresh-token": "spent"}), Refused("invalid_grant", "log in again")),
    "a token beside an auth provider": (lambda s: s.oidc().also({"token": s.tokens["alice"]}), "alice"),
    "the gcp auth provider": (
        lambda s: s.user({"auth-provider": {"name": "gcp", "config": {"access-token": s.tokens["bob"]}}}),
        Refused("has been removed", "exec plugin"),
    ),
}


@pytest.mark.parametrize(("arrange", "expected"), **table(USERS | SERVERS | PROXIES | PLUGINS | OIDC))
def test_both_programs_come_to_the_same_result(scenes, tokens, arrange, expected):
    for scene in scenes:
        arrange(scene).save()
    (their_user, their_output), (our_user, our_output) = scenes[0].kubectl(), scenes[1].ours()
    if isinstance(expected, Refused):
        assert (their_user, our_user) == (None, None)
        assert expected.kubectl in their_output
        assert expected.ours in our_output
    else:
        assert (their_user, our_user) == (expected, expected), (their_output, our_output)
    assert scenes[1].traces() == scenes[0].traces()
    assert (PROMPT in our_output) == (PROMPT in their_output)
    assert not [text for text in (PASSWORD, "refresh-0", "Traceback", *tokens.values()) if text in our_output]


DIFFERENCES = {
    "a v1 plugin with no interactiveMode": (lambda s: s.plugin(interactiveMode=None), None, "bob"),
    "a key with no certificate": (
        lambda s: s.also({"client-key": s.certificate_files("a")["client-key"]}),
        "alice",
        None,
    ),
    "a malformed HTTPS_PROXY": (lambda s: by_address(s).env(HTTPS_PROXY="127.0.0.1:port"), "alice", None),
    "two CAs with no key identifier": (lambda s: s.rotating(["stranger", "old"], "old"), "alice", None),
}


@pytest.mark.parametrize(("arrange", "their_user", "our_user"), **table(DIFFERENCES))
def test_they_differ_as_documented_on(scene, arrange, their_user, our_user):
    arrange(scene).save()
    assert (scene.kubectl()[0], scene.ours()[0]) == (their_user, our_user)


@pytest.mark.parametrize("style", [None, '"'], ids=["plain", "quoted"])
def test_kubectl_can_renew_after_us_and_the_rest_of_the_file_is_as_it_was(scene, style):
    scene.oidc().cluster(extensions=EXTENSIONS).save()
    document = yaml.safe_load(scene.path.read_text())
    other = 'users:\n- {name: other, user: {exec: {command: é, args: ["y", "012345678901", "1e3"]}}}\n'
    users = yaml.safe_dump(document.pop("users"), default_style=style)
    scene.path.unlink()
    scene.path.symlink_to(scene.file("real", yaml.safe_dump(document) + other + users))
    scene.path.chmod(0o640)
    before = yaml.safe_load(scene.path.read_text())
    assert scene.ours()[0] == "bob"

    before["users"][1]["user"]["auth-provider"]["config"] |= {
        "id-token": scene.tokens["bob"],
        "refresh-token": "refresh-1",
    }
    assert yaml.safe_load(scene.path.read_text()) == before
    assert (scene.path.is_symlink(), scene.path.stat().st_mode & 0o777) == (True, 0o640)
    scene.path.write_text(scene.path.read_text().replace(scene.tokens["bob"], ""))
    assert (scene.kubectl()[0], scene.issuer.renewals) == ("bob", 2)


def test_commands_that_start_together_renew_once(scene):
    scene.oidc().save()
    with ThreadPoolExecutor() as pool:
        assert [user for user, _ in pool.map(Scene.ours, [scene] * 3)] == ["bob"] * 3
    assert scene.issuer.renewals == 1


def test_a_refresh_token_is_not_spent_if_its_successor_cannot_be_saved(scene):
    before = scene.oidc().save().read_bytes()
    # Root could write to a read-only file, but not past this limit.
    assert "cannot be saved" in scene.ours("sh", "-c", '(ulimit -f 0; exec "$@") 2>&1 | cat', "sh")[1]
    assert scene.path.read_bytes() == before
    assert scene.issuer.renewals == 0


def test_a_refresh_token_is_not_sent_in_clear(scene):
    scene.oidc().save()
    scene.issuer.token_endpoint = scene.issuer.token_endpoint.replace("https:", "http:")
    assert "must be a URL that starts with https://" in scene.ours()[1]


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_through_a_proxy_only_the_api_servers_certificate_is_noted_once_for_each_connection(scene, scheme):
    path = scene.cluster(proxy_url=scene.proxy(scheme, socks_tunnel if scheme == "socks5" else http_tunnel)).save()

    async def certificates_after_each_request():
        async with connected(path) as client:
            noted = []
            for _ in range(2):
                noted.append({})
                client.credentials.server_certificates = noted[-1]
                with pytest.raises(ApiError, match="cannot list"):
                    await client.request("list", NODES)
            return noted

    first, second = asyncio.run(certificates_after_each_request())
    assert [x509.load_der_x509_certificate(der).subject.rfc4514_string() for der in first] == ["CN=kube-apiserver"]
    assert (second, scene.asked) == ({}, ["127.0.0.1"])
