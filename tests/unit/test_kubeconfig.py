import asyncio
import os

import pytest
import yaml

from csr_approver.errors import ConfigError
from csr_approver.kube import credentials, kubeconfig
from csr_approver.kube.credentials import Credentials
from tests.support.judging import table

SECRET = "s3cret-t0ken"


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
    return Credentials(kubeconfig.parse({tmp_path / "k": text.encode()}))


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
    "a SOCKS proxy": (document(**{"proxy-url": f"socks5://u:{SECRET}@a.invalid"}), "proxy-url must be a URL"),
    "an authority that is no PEM": (document(**{"certificate-authority-data": "AAAA"}), "holds no PEM certificate"),
    "a key that is no base64": (document(user={"client-key-data": f"{SECRET}AB"}), "client-key-data is not base64"),
    "a key with no certificate": (document(user={"client-key-data": "AAAA"}), "not a matching, unencrypted pair"),
    "a token file that is not there": (document(user={"tokenFile": "none"}), "No such file"),
    "a plugin that is not there": (document(user={"exec": {"apiVersion": "v", "command": "./none"}}), "cannot be run"),
    "a plugin that prints a bare token": (
        document(user={"exec": {"apiVersion": "v", "command": "echo", "args": [SECRET]}}),
        "printed no valid ExecCredential",
    ),
    "an unknown auth provider": (document(user={"auth-provider": {"name": "x", "config": {"a": SECRET}}}), "no token"),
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
