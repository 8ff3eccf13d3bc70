"""A real Prometheus scrapes the program, and answers the alerts' and the dashboard's queries."""

import json
import re
import subprocess
import time

import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dev import objects
from dev.processes import Process, free_port
from dev.programs import ROOT, program
from tests.support.helm import CHART
from tests.support.proxy import status

ALERTS = CHART / "files/alerts.yaml"
VARIABLES = {"$job": "csr-approver", "$cluster": ".+", "$__rate_interval": "5m"}


@pytest.fixture
def busy(launch, plane, api, token, proxy, tmp_path):
    """A fleet of one that has been through enough to have a series of every metric."""
    folder = tmp_path / "clusters"
    folder.mkdir()
    plane.kubeconfig(folder / "blue.kubeconfig", {"token": token}, server=proxy.url)
    api.put_node(objects.node("worker-1", "10.0.0.1"))
    time.sleep(1)  # The Node must be older than the approval below, and times are recorded to the second.
    approver = launch("--kubeconfig-dir", folder).ready()
    approver.await_decision(api.file(objects.bootstrap("worker-2")), "approve")
    approver.await_decision(held := api.file(objects.bootstrap("worker-1")), "hold", "NodeIsLive")
    api.add_condition(held, "Approved")
    approver.await_decision(api.file(objects.bootstrap("worker-1")), "hold", "NodeIsLive")
    for name in ("overridden_total", "events_total"):
        approver.wait_for(lambda name=name: approver.metric(name), name)
    proxy.inject(status(500), "watch")
    proxy.cut_watches()
    approver.wait_for(lambda: approver.metric("watch_restarts_total"), "a watch to fail")
    return approver


class Prometheus(Process):
    def __init__(self, folder, target):
        self.address = f"127.0.0.1:{free_port()}"
        job = {"job_name": "csr-approver", "static_configs": [{"targets": [target]}]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": every, "rule_files": [str(ALERTS)], "scrape_configs": [job]}
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address={self.address}"]
        super().__init__([program("prometheus"), *flags], folder / "prometheus.log")

    def query(self, expression):
        """Empty until it is up."""
        try:
            url = f"http://{self.address}/api/v1/query"
            response = urllib3.request("GET", url, fields={"query": expression}, retries=False, timeout=30)
        except urllib3.exceptions.HTTPError:
            return []
        assert response.status in (200, 503), f"{expression}: {response.data.decode()}"
        return response.json()["data"]["result"] if response.status == 200 else []


def dashboard_queries():
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    menus = [variable["query"] for variable in dashboard["templating"]["list"] if variable["type"] == "query"]
    for query in panels + [re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", menu) for menu in menus]:
        yield re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], query)


def test_every_query_of_the_alerts_and_the_dashboard_finds_its_series(busy, tmp_path):
    alerts = [rule["expr"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]]
    panels = list(dashboard_queries())
    with Prometheus(tmp_path, f"127.0.0.1:{busy.port}") as prometheus:
        firing = 'ALERTS{alertname="CSRApproverOverridden", alertstate="firing", cluster="blue", reason="NodeIsLive"}'
        prometheus.wait_for(lambda: prometheus.query(firing), "the alert about the override", timeout=120)
        for query in panels:
            prometheus.wait_for(lambda query=query: prometheus.query(query), query, timeout=60)
        for query in alerts + panels:
            found = re.findall(r"\b(?:csr_approver_\w+|process_\w+|up)\b", query)
            series = [item["metric"] for name in found for item in prometheus.query(f"last_over_time({name}[1h])")]
            assert {item["__name__"] for item in series} == set(found), query
            grouped = {label for by in re.findall(r"by \((.*?)\)", query) for label in by.split(", ")}
            matched = set(re.findall(r'(\w+)(?:=~?|!~)"', query))
            # The Prometheus Operator adds `namespace`.
            assert grouped | matched <= {"namespace", *(label for item in series for label in item)}, query


def test_the_metrics_are_clean_and_each_is_in_the_reference_with_its_labels(busy):
    _, text = busy.get("/metrics")
    lint = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")

    served = {}
    for family in text_string_to_metric_families(text):
        if family.name.startswith("csr_approver_"):
            name = family.name.removeprefix("csr_approver_") + ("_total" if family.type == "counter" else "")
            served[name] = family.type, family.samples[0].labels.keys() - {"cluster", "le"}
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|(.*?)\|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows} == served
