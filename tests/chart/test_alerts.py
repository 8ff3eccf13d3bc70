"""The alerts and the dashboard, offline. tests/integration/test_monitoring.py runs their queries."""

import json
import re
from pathlib import Path

import yaml

from dev.processes import output_of
from dev.programs import ROOT, program
from tests.support.helm import CHART, render

CASES = Path(__file__).with_name("alerts.test.yaml")
GROUPS = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = [rule["alert"] for rule in RULES]


def promtool(*arguments):
    return output_of(program("promtool"), *arguments)


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(ALERTS)


def test_each_alert_links_to_its_runbook():
    headings = re.findall(r"^## (CSRApprover\S+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert sorted(headings) == sorted(ALERTS)
    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{rule['alert'].lower()}"


def test_values_give_the_runbooks_a_url_and_short_certificates_a_limit():
    given = {"enabled": True, "runbookUrl": "https://wiki.example.test/alerts?a=1", "expiringWithinSeconds": 2592000}
    groups = render({"metrics": {"prometheusRule": given}}).one("PrometheusRule")["spec"]["groups"]
    rules = {rule["alert"]: rule for group in groups for rule in group["rules"]}
    for alert in ALERTS:
        assert rules[alert]["annotations"]["runbook_url"] == f"{given['runbookUrl']}#{alert.lower()}"
    assert rules["CSRApproverKubeletCertificateExpiring"]["expr"].strip().endswith("< 2592000")


def test_the_rendered_alerts_read_only_their_own_release(tmp_path):
    manifest = render(CHART / "examples/monitored.yaml", release="blue", namespace="approvers")
    spec, job = manifest.one("PrometheusRule")["spec"], manifest.one("Service")["metadata"]["name"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", tmp_path / "rules.yaml")
    for rule in spec["groups"][0]["rules"]:
        series = re.findall(r"\b(?:csr_approver_\w+|up)\b(\{.*?\})?", rule["expr"])
        assert series
        assert all(selector.startswith(f'{{job="{job}", namespace="approvers"') for selector in series)


def test_the_service_monitor_names_the_services_port():
    manifest = render(CHART / "examples/monitored.yaml")
    (endpoint,), (port,) = manifest.one("ServiceMonitor")["spec"]["endpoints"], manifest.one("Service")["spec"]["ports"]
    assert endpoint["port"] == port["name"]
    assert manifest.one("Service")["spec"]["publishNotReadyAddresses"], "a pod with an invalid policy is not ready"
    assert port["targetPort"] == manifest.container["ports"][0]["name"]


def test_the_dashboard_is_rendered_whole_for_grafanas_sidecar():
    maps = render(CHART / "examples/monitored.yaml").all("ConfigMap")
    (found,) = (item for item in maps if item["metadata"]["labels"].get("grafana_dashboard") == "1")
    assert json.loads(found["data"]["csr-approver.json"]) == json.loads((CHART / "files/dashboard.json").read_text())
