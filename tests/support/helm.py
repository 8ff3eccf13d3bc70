"""The real helm on our chart, and the program run as the chart's pod would run it."""

import json
import subprocess
import tempfile
from base64 import b64decode
from functools import cache
from pathlib import Path

import yaml

from dev import rbac
from dev.processes import clean_environment
from dev.programs import ROOT, program

CHART = ROOT / "charts/csr-approver"
EXAMPLES = [CHART / "values-bootstrap.yaml", *sorted(CHART.glob("examples/*.yaml"))]
RELEASED_CHARTS = {version: ROOT / f"tests/cases/csr-approver-{version}.tgz" for version in ("0.1.0", "0.2.0", "0.3.0")}

_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig="/dev/null"):
    """`values` is a mapping, or the path of a values file."""
    text = values.read_text() if isinstance(values, Path) else json.dumps(values)
    command = [program("helm"), *arguments, f"--kubeconfig={kubeconfig}"]
    if values is not None:
        command.append("--values=-")
    with tempfile.TemporaryDirectory() as home:
        environment = clean_environment({"HOME": home})
        result = subprocess.run(command, input=text, capture_output=True, text=True, env=environment, timeout=120)
    if result.returncode:
        raise HelmError(result.stderr + result.stdout)
    return result.stdout


class Manifest:
    def __init__(self, text):
        self.text = text
        self.objects = [item for item in yaml.load_all(text, yaml.CSafeLoader) if item]

    @property
    def kinds(self):
        return {item["kind"] for item in self.objects}

    def all(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def one(self, kind):
        (found,) = self.all(kind)
        return found

    @property
    def template(self):
        return self.one("Deployment")["spec"]["template"]

    @property
    def pod(self):
        return self.template["spec"]

    @property
    def container(self):
        return self.pod["containers"][0]

    @property
    def policy_map(self):
        (found,) = (item for item in self.all("ConfigMap") if "policy.yaml" in item["data"] and "immutable" not in item)
        return found

    @property
    def policy(self):
        return self.policy_map["data"]["policy.yaml"]


def render(values=None, release="csr-approver", namespace="kube-system"):
    return Manifest(_template(values if isinstance(values, Path) else json.dumps(values or {}), release, namespace))


@cache
def _template(values, release, namespace):
    values = values if isinstance(values, Path) else json.loads(values)
    return helm("template", release, CHART, f"--namespace={namespace}", values=values)


def as_pod(plane, deployment, folder):
    """The arguments and the options for `launch`, from a Deployment that is in the API server.

    This does a kubelet's part. Volumes become folders, and the arguments are pointed at them. The token is where a pod
    has it, in a private mount namespace.
    """
    namespace, template = deployment["metadata"]["namespace"], deployment["spec"]["template"]
    pod = template["spec"]
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    arguments = container["args"]
    for mount in container["volumeMounts"]:
        place = _write(folder / mount["name"], _files(plane.api, namespace, template, volumes[mount["name"]]))
        arguments = [argument.replace(f"={mount['mountPath']}", f"={place}") for argument in arguments]

    own = {}
    for variable in container.get("env", ()):
        value = variable.get("value") or {"status.hostIP": "127.0.0.1"}[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        for name, earlier in own.items():
            value = value.replace(f"$({name})", earlier)
        own[variable["name"]] = value
    # Before kube-proxy runs, the `kubernetes` Service leads nowhere.
    service = (
        {}
        if pod.get("hostNetwork")
        else {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    )

    credentials = {}
    if pod["automountServiceAccountToken"]:
        token = rbac.token_of(plane.api, pod["serviceAccountName"], namespace)
        credentials = {"token": token.encode(), "ca.crt": plane.ca.read_bytes(), "namespace": namespace.encode()}
    script = f'mount -t tmpfs tmpfs /var/run && mkdir -p {_TOKEN_FOLDER} && cp -R "$0/." {_TOKEN_FOLDER} && exec "$@"'
    prefix = [program("unshare"), "-Urm", "sh", "-c", script, _write(folder / "account", credentials)]
    return arguments, {"env": service | own, "prefix": prefix}


def _files(api, namespace, template, volume):
    base = f"/api/v1/namespaces/{namespace}"
    if "downwardAPI" in volume:
        fields = {f"metadata.annotations['{key}']": text for key, text in template["metadata"]["annotations"].items()}
        return {item["path"]: fields[item["fieldRef"]["fieldPath"]].encode() for item in volume["downwardAPI"]["items"]}
    if "configMap" in volume:
        data = api.call("GET", f"{base}/configmaps/{volume['configMap']['name']}")["data"]
        return {name: text.encode() for name, text in data.items()}
    files = {}
    for source in volume.get("projected", {}).get("sources", ()):
        data = api.call("GET", f"{base}/secrets/{source['secret']['name']}")["data"]
        items = source["secret"].get("items") or [{"key": key, "path": key} for key in data]
        files |= {item["path"]: b64decode(data[item["key"]]) for item in items}
    return files


def _write(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
