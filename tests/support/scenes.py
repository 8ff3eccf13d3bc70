"""A kubeconfig with all that it refers to, for kubectl or for us to connect with."""

import json
import os
import pty
import re
from base64 import b64encode
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from tempfile import NamedTemporaryFile

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from dev import pki
from dev.api import CSRS
from dev.approver import SCRIPT, Approver
from dev.processes import clean_environment
from dev.programs import program
from tests.support.oidc_issuer import EXPIRED_ID_TOKEN, oidc_issuer
from tests.support.relays import relay, serving_context

V1 = "client.authentication.k8s.io/v1"
PROMPT = "Open the login page"
PASSWORD = "pa55-w0rd"
PLUGIN = f"""#!/bin/sh
here=$(dirname "$0")
printf %s "$KUBERNETES_EXEC_INFO" > "$here/plugin.request"
printf '%s\\n' "$PWD" "$#:$*" "$GREETING" "$(test -t 0 && echo terminal)" > "$here/plugin.surroundings"
echo {PROMPT} >&2
cat "$here/plugin.answer"
exit "${{EXIT_CODE:-0}}"
"""


def encoded(pem):
    return b64encode(pem).decode()


class Scene(ExitStack):
    """`tokens` has a token for each of some service accounts, by name. Most methods return the scene."""

    def __init__(self, plane, tokens, folder):
        super().__init__()
        folder.mkdir()
        self.plane, self.tokens, self.folder, self.path = plane, tokens, folder, folder / "kubeconfig"
        self.user_keys, self.cluster_keys, self.environment = {"token": tokens["alice"]}, {}, {}
        self.on_terminal, self.asked, self.issuer = False, [], None

    def file(self, name, content):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def user(self, keys):
        self.user_keys = keys
        return self

    def also(self, keys):
        return self.user(self.user_keys | keys)

    def cluster(self, **keys):
        self.cluster_keys |= keys
        return self

    def env(self, **variables):
        self.environment |= variables
        return self

    def terminal(self):
        self.on_terminal = True
        return self

    def certificate_files(self, name):
        certificate, key = self.plane.authority.issue(name)
        return {"client-certificate": self.file("c.crt", certificate), "client-key": self.file("c.key", key)}

    def authority_file(self):
        name = self.file("ca.crt", self.plane.authority.pem)
        return self.cluster(certificate_authority=name, certificate_authority_data=None)

    def plugin(self, token="bob", certificate=None, answers=None, **keys):
        status = {"token": self.tokens[token]} if token else {}
        if certificate:
            pair = (pem.decode() for pem in self.plane.authority.issue(certificate))
            status |= dict(zip(("clientCertificateData", "clientKeyData"), pair, strict=True))
        keys = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "IfAvailable"} | keys
        answer = {"kind": "ExecCredential", "apiVersion": answers or keys["apiVersion"], "status": status}
        self.file("plugin.answer", json.dumps(answer))
        (self.folder / self.file("plugin", PLUGIN)).chmod(0o700)
        return self.user({"exec": keys})

    def oidc(self, config=None, **issuer_options):
        """The ID token has expired. The issuer's is a service account's, which is a JWT that the server accepts."""
        self.issuer = self.enter_context(oidc_issuer(self.loopback_tls(), self.tokens["bob"], **issuer_options))
        config = {
            "idp-issuer-url": self.issuer.url,
            "idp-certificate-authority-data": encoded(self.plane.authority.pem),
            "client-id": "kubectl",
            "client-secret": self.issuer.secret,
            "id-token": EXPIRED_ID_TOKEN,
            "refresh-token": self.issuer.refresh_token,
        } | (config or {})
        return self.user({"auth-provider": {"name": "oidc", "config": {k: v for k, v in config.items() if v}}})

    def loopback_tls(self):
        return serving_context(self.folder, *self.plane.authority.issue("other", addresses=["127.0.0.1"]))

    def proxy(self, scheme, tunnel, login=""):
        """Returns its URL. With a `login` to send, it wants me:PASSWORD."""
        greet = tunnel(self.asked, f"me:{PASSWORD}" if login else "")
        port = self.enter_context(relay(self.plane, greet, self.loopback_tls() if scheme == "https" else None))
        return f"{scheme}://{login}@127.0.0.1:{port}" if login else f"{scheme}://127.0.0.1:{port}"

    def front(self, pair=None, host="127.0.0.1"):
        """The server, behind this certificate and key, or without TLS."""
        port = self.enter_context(relay(self.plane, tls=serving_context(self.folder, *pair) if pair else None))
        return self.cluster(server=f"{'https' if pair else 'http'}://{host}:{port}")

    def rotating(self, order, signer):
        """Two CAs of one name. The old one has no key identifier, as from Go before 1.15."""
        keys = {"old": pki.new_key(), "new": pki.new_key(), "stranger": pki.new_key()}
        is_ca, bundle = x509.BasicConstraints(True, None), b""
        for age in order:
            identifier = [x509.SubjectKeyIdentifier(b"new")] if age == "new" else []
            bundle += _certificate("kubernetes", keys[age], keys[age], is_ca, *identifier)
        key, issuer = pki.new_key(), [x509.AuthorityKeyIdentifier(b"new", None, None)] if signer == "new" else []
        certificate = _certificate("server", key, keys[signer], pki.sans(["127.0.0.1"]), *issuer)
        return self.front((certificate, pki.key_pem(key))).cluster(certificate_authority_data=encoded(bundle))

    def save(self):
        return self.plane.kubeconfig(self.path, self.user_keys, **self.cluster_keys)

    def kubectl(self):
        return self._run(program("kubectl"), "get", "--raw", CSRS, f"--cache-dir={self.folder / 'cache'}")

    def ours(self, *prefix):
        return self._run(*prefix, SCRIPT, "status")

    def _run(self, *command):
        """Who the server took it for, or None; and all that it printed. No user here may list CSRs."""
        environment = clean_environment({"HOME": "/nonexistent", "NO_PROXY": "", "no_proxy": ""} | self.environment)
        ends = pty.openpty()
        with ExitStack() as stack, NamedTemporaryFile("r") as printed:
            for end in ends:
                stack.callback(os.close, end)
            streams = os.ttyname(ends[1]) if self.on_terminal else os.devnull, printed.name, printed.name
            arguments = [*command, f"--kubeconfig={self.path}"]
            child = Approver.start_child(arguments, environment, self.folder.parent, streams)
            stack.callback(child.kill)
            child.wait(90)
            output = " ".join(printed.read().split())
        found = re.search(r'User "([^"]+)" cannot list', output)
        return found[1].rpartition(":")[2] if found else None, output

    def traces(self):
        """What the proxy, the plugin and the issuer saw, and the refresh token that the kubeconfig now has."""
        request, surroundings = (self.folder / f"plugin.{name}" for name in ("request", "surroundings"))
        traces = {"proxied": sorted(set(self.asked))}
        if request.exists():
            traces |= {"request": json.loads(request.read_text()), "surroundings": surroundings.read_text()}
        if self.issuer:
            saved = yaml.safe_load(self.path.read_text())["users"][0]["user"]["auth-provider"]["config"]
            traces |= {"renewals": self.issuer.renewals, "saved": (saved.get("refresh-token"), saved.get("id-token"))}
        return traces


def _certificate(subject, key, signer, *extensions):
    issuer, name = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("kubernetes", subject))
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(pki.PEM)
