"""kubectl's kuberc decides which exec plugins run."""

import asyncio
import json
import os

import pytest

from csr_approver.errors import ConfigError
from csr_approver.kube.auth import kubeconfig
from csr_approver.kube.auth.credentials import Credentials
from tests.support.judging import table

HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY = "credentialPluginPolicy: DenyAll\n"
LIST = "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist:\n"
VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Loads credentials from the plugin `login`. Returns the error, which is empty exactly if the plugin ran."""
    answer = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "t"}})
    for folder in ("bin", "other", ".kube"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "login").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\necho '{answer}'\n")
        (tmp_path / folder / "login").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for name in ("KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)

    def refusal(text, command="login", **variables):
        (tmp_path / ".kube/kuberc").write_text(HEAD + text.replace("HOME", str(tmp_path)))
        for name, value in variables.items():
            monkeypatch.setenv(name, value.replace("HOME", str(tmp_path)))
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://cluster.invalid"}}],
            "users": [{"name": "a", "user": {"exec": {"apiVersion": VERSION, "command": command}}}],
        }
        error = ""
        try:
            asyncio.run(Credentials(kubeconfig.parse({tmp_path / "config": json.dumps(config).encode()})).get())
        except ConfigError as caught:
            error = str(caught)
        assert (tmp_path / "ran").exists() == (not error)
        return error

    return refusal


ALLOWED = {
    "no policy": ("aliases: [{name: getn, command: get}]", "login"),
    "AllowAll": ("credentialPluginPolicy: AllowAll", "login"),
    "by its name": (LIST + "- command: other\n- command: login", "login"),
    "with the key of 1.35": (LIST + "- name: login", "login"),
    "by its path": (LIST + "- command: HOME/bin/login", "login"),
    "a relative path that leads to it": (LIST + "- command: login", "./bin/login"),
}
REFUSED = {
    "DenyAll": (DENY, "login", "is DenyAll"),
    "another program": (LIST + "- command: sh", "login", "add it to credentialPluginAllowlist"),
    "the same name in another folder": (LIST + "- command: login", "other/login", "add it to"),
    "an empty entry": (LIST + "- command:", "login", "add it to"),
    "no list": (LIST, "login", "must be a list"),
    "a list of text": (LIST + "- login", "login", "must be a list of `command: PROGRAM`"),
    "a list without its policy": ("credentialPluginAllowlist: [{command: sh}]", "login", "needs `credentialPlugin"),
    "a misspelt policy": ("credentialPluginPolicy: denyall", "login", "not denyall"),
    "a later document": ("---\n" + HEAD + DENY, "login", "is DenyAll"),
    "a broken file": (DENY + "\tdefaults:", "login", "kuberc: line 4"),
}


@pytest.mark.parametrize(("text", "command"), **table(ALLOWED))
def test_an_allowed_plugin_runs(refusal, text, command):
    assert refusal(text, command) == ""


@pytest.mark.parametrize(("text", "command", "words"), **table(REFUSED))
def test_another_does_not(refusal, text, command, words):
    assert words in refusal(text, command)


@pytest.mark.parametrize("variables", [{"KUBERC": "off"}, {"KUBECTL_KUBERC": "false"}, {"KUBERC": os.devnull}])
def test_kubectls_variables_set_the_file_aside(refusal, variables):
    assert refusal(DENY, **variables) == ""


def test_a_named_file_must_exist(refusal):
    assert "No such file" in refusal("", KUBERC="HOME/none")
