"""Audit lines of earlier releases lack the facts of later checks."""

import json

from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.observe import audit
from dev.objects import node, serving
from tests.support.judging import CASES, evaluated, service

RELEASED = (CASES / "audit-0.2.0.log").read_text()


def replay(log, *arguments):
    return CliRunner().invoke(main, ["explain", "--replay", "-", *arguments], input=log)


def test_a_released_log_opens_whole_and_changes_only_where_its_own_facts_show_a_foreign_name():
    report = json.loads(replay(RELEASED, "-o", "json").stdout)
    decisions = {decision["name"]: decision for decision in report["decisions"]}
    assert (len(decisions), report["skipped"]) == (11, [])
    assert {name: one["reason"] for name, one in decisions.items() if one["changed"]} == {"foreign": "ForeignName"}
    assert not any(one["unrecorded"] for one in decisions.values())
    assert decisions["good"]["skippedChecks"] == ["Services", "the API server's EndpointSlice and cluster-info"]
    assert decisions["join"]["skippedChecks"] == []


def test_a_logged_policy_that_is_invalid_here_hides_no_other_line():
    newer = {"audit": 1, "kind": "policy", "policy": "0", "document": {"laterKey": True}}
    report = json.loads(replay(f"{json.dumps(newer)}\n{RELEASED}", "-o", "json").stdout)
    (why,) = report["skipped"]
    assert (len(report["decisions"]), why.startswith("line 1: laterKey: unknown key")) == (11, True)


def test_a_skipped_check_is_named_and_is_no_change():
    result = replay(RELEASED, "good")
    assert result.exit_code == 0
    assert "Not checked for 1 decision of an older release: Services; the API server's" in result.stdout


def test_a_line_from_behind_a_proxy_is_not_held_for_what_nobody_looked_at():
    proxied = RELEASED.replace('"kubernetes.default.svc"', '"rancher.example.com"')
    assert proxied != RELEASED
    assert replay(proxied, "good").exit_code == 0


def test_a_line_of_this_release_skips_nothing():
    evaluation = evaluated(serving("n1", "10.96.7.7"), node("n1", "10.96.7.7"), services=[service("web")])
    result = replay(json.dumps(audit.encode(evaluation, False)))
    assert result.exit_code == 0
    assert "hold ServiceAddress" in result.stdout
    assert "Not checked" not in result.stdout
