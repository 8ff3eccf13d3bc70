"""Which values the chart takes, and which it refuses."""

import json
import re
import tarfile

import pytest
import yaml

from csr_approver import __version__
from csr_approver.policy.file import parse_policy, validate_policy
from dev import approver, chart_schema
from tests.support.helm import CHART, EXAMPLES, RELEASED_CHARTS, HelmError, Manifest, helm, render


def test_the_schema_holds_the_programs_own_policy_schema():
    stored = json.loads(chart_schema.PATH.read_text())
    assert stored == chart_schema.schema(), "run `python -m dev.chart_schema`"
    printed = json.loads(approver.run("check-policy", "--schema").stdout)
    assert stored["properties"]["policy"]["properties"] == printed["properties"]


def test_the_chart_names_this_version_of_the_program():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_every_value_is_in_the_reference():
    def paths(schema, prefix=""):
        for key, part in schema["properties"].items():
            if "properties" in part and not key.endswith(("policy", "reviewGroups", "Probe")):
                yield from paths(part, f"{prefix}{key}.")
            else:
                yield prefix + key

    rows = re.findall(r"^\| (`.*?) \|", (CHART / "README.md").read_text(), re.MULTILINE)
    documented = {name for row in rows for name in re.findall("`(.*?)`", row)}
    assert documented == set(paths(chart_schema.schema()))


@pytest.mark.parametrize("file", [CHART / "values.yaml", *EXAMPLES], ids=lambda file: file.name)
def test_each_values_file_lints_and_gives_a_valid_policy(file):
    helm("lint", "--strict", CHART, values=file)
    result = approver.run("check-policy", "-", stdin=render(file).policy)
    meant = validate_policy(yaml.safe_load(file.read_text()).get("policy", {}), "")
    assert result.returncode == 0, result.stderr
    assert meant.digest in result.stdout


@pytest.mark.parametrize("version", RELEASED_CHARTS)
def test_each_values_file_of_a_release_still_gives_its_policy(version):
    with tarfile.open(RELEASED_CHARTS[version]) as chart:
        names = [name for name in chart.getnames() if re.search(r"/(values.*|examples/.*)\.yaml$", name)]
        files = [yaml.safe_load(chart.extractfile(name)) for name in names]
    assert len(files) >= 6
    for values in files:
        manifest = render(values)
        assert parse_policy(manifest.policy.encode(), "").digest == validate_policy(values.get("policy", {}), "").digest
        assert "node-role.kubernetes.io/control-plane" in str(manifest.pod["affinity"])


def test_it_refuses_a_kubernetes_that_has_no_admission_policies():
    helm("template", CHART, "--kube-version=v1.30.0-eks-1552ad0")
    with pytest.raises(HelmError, match="kubeVersion"):
        helm("template", CHART, "--kube-version=v1.29.15")


def test_a_policy_reaches_the_program_unchanged():
    policy = {
        "maxExpirationSeconds": 2**31 - 1,
        "controlPlaneLabel": "",
        "reviews": {"node-serving": ""},
        "serving": {
            "matchNodeAddresses": False,
            "staleAfterSeconds": 0,
            "dnsNames": ["{node}", r"{node}\.[a-z]{2,3}\.example"],
            "inventory": {"no": ["1:2:3:4:5:6:7:8"], "1e3": ["10.0.0.1"], "null": []},
        },
        "rules": [{"name": "a", "expression": "true &&\n  node.exists\n", "message": "{{ .Values }}: # é " * 12}],
    }
    manifest = render({"policy": policy})
    assert parse_policy(manifest.policy.encode(), "").to_json() == validate_policy(policy, "").to_json()
    assert manifest.template["metadata"]["annotations"]["csr-approver/policy.yaml"] == manifest.policy


REFUSED = {
    "a misspelt key": ({"replicas": 3}, "replicas"),
    "a misspelt inner key": ({"metrics": {"serviceMonitor": {"enable": True}}}, "enable"),
    "a misspelt policy key": ({"policy": {"serving": {"dnsName": ["a"]}}}, "dnsName"),
    "an unknown recognizer": ({"policy": {"recognizers": ["serving"]}}, "recognizers"),
    "no recognizer": ({"policy": {"recognizers": []}}, "recognizers"),
    "a wildcard for a subresource": ({"policy": {"reviews": {"node-serving": "*"}}}, "node-serving"),
    "a policy as one string": ({"policy": "deny: never"}, "policy"),
    "false in quotes": ({"dryRun": "false"}, "dryRun"),
    "a URL for a host": ({"apiServer": {"host": "https://api.example.test"}}, "host"),
    "a port in the host": ({"apiServer": {"host": "api.example.test:6443"}}, "host"),
    "a file that the program would pass over": (
        {"fleet": {"enabled": True, "secrets": [{"name": "a", "items": [{"key": "value", "path": "a.yaml"}]}]}},
        "path",
    ),
    "Secrets without fleet mode": ({"fleet": {"secrets": [{"name": "a"}]}}, "fleet.enabled=true"),
    "subjects for pods": ({"rbac": {"subjects": [{"kind": "User", "name": "a"}]}}, "rbac.only=true"),
    "only RBAC and no RBAC": ({"rbac": {"only": True, "create": False}}, "rbac.create=false"),
    "a flag that a value sets": ({"extraArgs": ["--dry-run"]}, "from dryRun"),
    "that flag as a variable": ({"extraEnv": [{"name": "CSR_APPROVER_DRY_RUN", "value": "1"}]}, "from dryRun"),
    "pods that may serve another cluster": ({"extraArgs": ["--kubeconfig", "/a"]}, "builtInApprover=all"),
    "the same by a variable": ({"extraEnv": [{"name": "KUBECONFIG", "value": "/a"}]}, "builtInApprover=all"),
    "false for none": ({"builtInApprover": False}, "builtInApprover"),
    "another path for a probe": ({"livenessProbe": {"httpGet": {"path": "/"}}}, "httpGet"),
    "another policy file": ({"extraArgs": ["--policy=/a.yaml"]}, "from policy"),
}


@pytest.mark.parametrize(("values", "named"), REFUSED.values(), ids=REFUSED)
def test_a_mistake_is_refused_by_name(values, named):
    with pytest.raises(HelmError, match=named):
        render(values)


def test_every_list_map_and_name_that_is_optional_may_be_null():
    def nulls(schema):
        return {
            key: nulls(part) if part.get("type") == "object" else None
            for key, part in schema["properties"].items()
            if part.get("type") == "object" or key not in schema["required"]
        }

    manifest = render(nulls(chart_schema.schema()))
    assert manifest.pod["affinity"] == render().pod["affinity"]
    assert "ValidatingAdmissionPolicy" in manifest.kinds
    assert manifest.policy.strip() == "{}"
    assert not {"securityContext", "priorityClassName"} & manifest.pod.keys()
    assert not re.search("<nil>|<no value>|(?<!== )null", manifest.text)


@pytest.mark.parametrize("values", [{"global": {"region": "north"}}, {"global": None}, {"enabled": True}], ids=str)
def test_what_only_a_parent_chart_uses_changes_nothing(values):
    assert render(values).text == render().text


def test_it_works_as_a_dependency_of_another_chart(tmp_path):
    (tmp_path / "charts").mkdir()
    (tmp_path / "charts/csr-approver").symlink_to(CHART)
    dependency = {"name": "csr-approver", "version": "*", "condition": "csr-approver.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))
    values = {"global": {"region": "north"}, "csr-approver": {"enabled": True, "policy": {"deny": "never"}}}
    manifest = Manifest(helm("template", "platform", tmp_path, values=values))
    assert manifest.one("Deployment")["metadata"]["name"] == "platform-csr-approver"
    assert manifest.policy.strip() == "deny: never"
