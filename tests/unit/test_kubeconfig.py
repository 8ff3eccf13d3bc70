import asyncio
import json
import os
import subprocess
import sys

import pytest
import yaml
from yarl import URL

from csr_approver.errors import ConfigError
from csr_approver.kube.auth import credentials, exec_plugin, kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.proxy import proxy_for
from tests.support.judging import table

SECRET = "s3cret-t0ken"
V1 = "client.authentication.k8s.io/v1"


def document(name="a", user=None, **cluster):
    return yaml.safe_dump(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"} | cluster}],
            "users": [{"name": name, "user": user or {"token": SECRET}}],
        }
    )


def test_the_flag_wins_then_the_variables_first_file_then_the_pod_then_the_home(tmp_path, monkeypatch):
    def server(path=None, context=None):
        return kubeconfig.find(path, context).cluster.server

    (tmp_path / ".kube").mkdir()
    for path, name in ((".kube/config", "home"), ("first", "first"), ("second", "second"), ("flag", "flag")):
        (tmp_path / path).write_text(document(name))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert server() == "https://home.invalid"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "")
    with pytest.raises(ConfigError, match="this is a pod, but its service account is unusable"):
        server()
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("none", "first", "second")))
    assert (server(), server(context="second")) == ("https://first.invalid", "https://second.invalid")
    assert server(tmp_path / "flag") == "https://flag.invalid"


def loaded(tmp_path, text):
    (tmp_path / "k").write_text(text)
    return Credentials(kubeconfig.find(tmp_path / "k", None))


def header(found):
    return dict(asyncio.run(found.get()).headers)["Authorization"]


WRONG = {
    "broken YAML": (document().replace(SECRET, f'"{SECRET}'), "line "),
    "no mapping": (SECRET, "must hold `key: value` lines"),
    "another kind of file": (f"token: {SECRET}", "is not a kubeconfig"),
    "no current context": (document().replace("current-context: a", ""), "has no current-context"),
    "a user that is not there": (document().replace("user: a", "user: b"), "has no user named b"),
    "a user with no name": (document().replace("- name: a\n  user:", "- user:"), "each have `name` and `user`"),
    "a token of the wrong type": (document(user={"token": [SECRET]}), "token: Input should be a valid string"),
    "a token with a line end inside": (document(user={"token": f"{SECRET}\nX: y"}), "holds a line end"),
    "a server that is no URL": (document(server="a.invalid:6443"), "server must be a URL"),
    "a server with a broken name": (document(server="https://xn--a"), "server must be a URL"),
    "a server with no name": (document(server="https://[]@"), "server must be a URL"),
    "a broken tls-server-name": (document(**{"tls-server-name": ".a"}), "tls-server-name: String should match"),
    "a SOCKS 4 proxy": (document(**{"proxy-url": f"socks4://u:{SECRET}@a.invalid"}), "proxy-url must be a URL"),
    "an authority that is no PEM": (document(**{"certificate-authority-data": "AAAA"}), "holds no PEM certificate"),
    "a key that is no base64": (document(user={"client-key-data": f"{SECRET}AB"}), "client-key-data is not base64"),
    "a key with no certificate": (document(user={"client-key-data": "AAAA"}), "not a matching, unencrypted pair"),
    "a token file that is not there": (document(user={"tokenFile": "none"}), "No such file"),
    "a plugin that is not there": (document(user={"exec": {"apiVersion": V1, "command": "./none"}}), "cannot be run"),
    "a plugin that prints a bare token": (
        document(user={"exec": {"apiVersion": V1, "command": "echo", "args": [SECRET]}}),
        "printed no valid ExecCredential",
    ),
    "a plugin of a removed version": (
        document(user={"exec": {"apiVersion": f"{V1}alpha1", "command": "echo"}}),
        f"exec.apiVersion: Input should be '{V1}'",
    ),
    "a plugin beside an auth provider": (
        document(user={"exec": {"apiVersion": V1, "command": "echo"}, "auth-provider": {"name": "oidc"}}),
        "both set; keep one",
    ),
    "an ID token that is no JWT": (
        document(user={"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}),
        "there is no idp-issuer-url to renew it",
    ),
}


@pytest.mark.parametrize(("text", "message"), **table(WRONG))
def test_a_wrong_kubeconfig_gets_its_cause_named_and_no_credential_quoted(tmp_path, text, message):
    with pytest.raises(ConfigError) as refusal:
        header(loaded(tmp_path, text))
    assert message in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_a_token_file_is_read_again_with_no_401(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "_MIN_INTERVAL", 0)
    found = loaded(tmp_path, document(user={"tokenFile": "token"}))
    for token in ("old", "new"):
        (tmp_path / "token").write_text(f"{token}\r\n")
        assert header(found) == f"Bearer {token}"


def test_a_plugin_is_not_run_again_when_files_are_but_after_a_401(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "_MIN_INTERVAL", 0)
    answer = tmp_path / "answer"
    found = loaded(tmp_path, document(user={"exec": {"apiVersion": V1, "command": "cat", "args": [str(answer)]}}))
    for token in ("old", "new"):
        answer.write_text(json.dumps({"apiVersion": V1, "status": {"token": token}}))
        assert header(found) == "Bearer old"
    found.refused(asyncio.run(found.get()))
    assert header(found) == "Bearer new"


def test_a_plugin_that_hangs_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_KILL_SECONDS", 0.01)
    with pytest.raises(ConfigError, match="sleep was killed"):
        header(loaded(tmp_path, document(user={"exec": {"apiVersion": V1, "command": "sleep", "args": ["60"]}})))


NO_PROXY = {
    "a name": ("b.test", "b.test", False),
    "a name covers its subdomains": ("B.test", "a.b.test", False),
    "a name does not cover a longer one": ("b.test", "ab.test", True),
    "a dot covers subdomains": (".b.test", "a.b.test", False),
    "a dot does not cover the name itself": (".b.test", "b.test", True),
    "a star and a dot": ("*.b.test", "a.b.test", False),
    "a star": ("a.test, *", "192.0.2.1", False),
    "the same port": ("b.test:443", "b.test", False),
    "another port": ("b.test:443", "b.test:6443", True),
    "an IPv4 range": ("10.96.0.0/12", "10.96.0.1", False),
    "another range": ("10.96.0.0/12,fd00::/8", "10.0.0.1", True),
    "an IPv6 range": ("fd00::/8", "[fd00::1]:6443", False),
    "an IPv6 address with its port": ("[fd00:0::1]:6443", "[fd00::1]:6443", False),
    "empty entries": (",,", "b.test.", True),
    "localhost": ("", "localhost", False),
    "IPv6 loopback": ("", "[::1]", False),
}


@pytest.mark.parametrize(("exceptions", "host", "proxied"), **table(NO_PROXY))
def test_no_proxy_follows_the_rules_of_go(monkeypatch, exceptions, host, proxied):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "proxy.invalid:3128", "no_proxy": exceptions})
    assert (proxy_for(URL(f"https://{host}")) is not None) == proxied


def test_a_wrong_proxy_variable_is_named_and_not_quoted(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": f"http://me:{SECRET}@proxy.invalid:port"})
    with pytest.raises(ConfigError, match="HTTPS_PROXY must be a URL") as refusal:
        loaded(tmp_path, document())
    assert SECRET not in str(refusal.value)


def test_the_kubernetes_package_is_not_loaded_outside_a_pod():
    code = "import sys, csr_approver.kube.client; print('kubernetes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
