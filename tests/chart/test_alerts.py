"""The alerts and the dashboard, offline. tests/integration/test_monitoring.py runs their queries."""

import json
import re
from pathlib import Path

import yaml

from dev.processes import output_of
from dev.programs import ROOT, program
from tests.support.helm import CHART, render

CASES = Path(__file__).with_name("alerts.test.yaml")
RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
ALERTS = [rule["alert"] for rule in RULES]


def promtool(*arguments):
    return output_of(program("promtool"), *arguments)


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(ALERTS)


def test_each_alert_has_its_troubleshooting_entry():
    assert re.findall(r"^## (\S+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE) == ALERTS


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
    assert port["targetPort"] == manifest.container["ports"][0]["name"]


def test_the_dashboard_is_rendered_whole_for_grafanas_sidecar():
    maps = render(CHART / "examples/monitored.yaml").all("ConfigMap")
    (found,) = (item for item in maps if item["metadata"]["labels"].get("grafana_dashboard") == "1")
    assert json.loads(found["data"]["csr-approver.json"]) == json.loads((CHART / "files/dashboard.json").read_text())
