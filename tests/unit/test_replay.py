"""Audit lines of earlier releases lack the facts of later checks."""

import json

from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.observe import audit
from dev import pki
from dev.objects import CONTROL_PLANE, bootstrap, node, serving
from tests.support.judging import CASES, evaluated, service, silent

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
    assert decisions["join"]["skippedChecks"] == ["other joins for the name"]


def test_lines_that_lack_the_facts_on_who_holds_a_name_replay_as_before_and_their_policy_keeps_its_hash():
    report = json.loads(replay((CASES / "audit-0.3.0.log").read_text(), "-o", "json").stdout)
    decisions = report["decisions"]
    assert (len(decisions), report["skipped"], [one["unrecorded"] for one in decisions]) == (8, [], [[]] * 8)
    assert {one["name"]: one["reason"] for one in decisions if one["changed"]} == {"old-join": "RequestTooOld"}


def test_each_fact_on_who_holds_a_name_survives_its_audit_line():
    twin = {"spec": {"providerID": "aws:///a/i-0abc"}}
    rival = bootstrap("n1", key=pki.new_key(), username="other") | {"status": {"conditions": [{"type": "Approved"}]}}
    asker = node("n1", "10.0.0.1", "i-0abc", labels=CONTROL_PLANE) | twin
    evaluations = [
        evaluated(bootstrap("n1"), silent(node("n1"), 5), csrs=[rival]),
        evaluated(
            serving("n1", "10.0.0.1", "i-0abc"),
            asker,
            silent(node("n2", "10.0.0.1"), 5) | twin,
            services=[service("web", ingress=["10.0.0.1"])],
            runs_pods_of=["default/web"],
            version="v1.34.3+k0s",
        ),
    ]
    kinds = set()
    for evaluation in evaluations:
        _, facts, _ = audit.decode(json.loads(json.dumps(audit.encode(evaluation, False))))
        assert facts == evaluation.facts
        kinds |= {question.kind for question in facts}
    assert kinds >= {"joins", "instance", "runsEndpoint", "apiServerVersion"}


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
