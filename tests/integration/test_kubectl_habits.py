"""What people who know kubectl will type."""

import asyncio
import json
import os
import re
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from csr_approver.cli.main import main
from csr_approver.commands.by_hand import _WHO_AM_I
from csr_approver.commands.clusters import connect
from csr_approver.kube.auth.credentials import Credentials
from csr_approver.kube.auth.kubeconfig import Overrides, find
from dev import approver
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import clean_environment
from dev.programs import program
from tests.support import proxy as faults
from tests.support.startup import with_constants


@pytest.fixture
def admin(plane, token):
    return lambda *arguments: approver.run(*arguments, "--kubeconfig", plane.admin_kubeconfig)


@pytest.fixture
def fleet_of(plane, tmp_path):
    def write(user, **cluster):
        (tmp_path / "fleet").mkdir()
        plane.kubeconfig(tmp_path / "fleet/a.kubeconfig", user, **cluster)
        return "--kubeconfig-dir", tmp_path / "fleet", "--trust-kubeconfigs"

    return write


def test_the_plugin_takes_the_names_that_kubectl_prints_and_acts_as_another_user(plane, api):
    api.file(renewal("n1", "one"))
    name = plane.kubectl("get", "csr", "-o", "name").strip()
    env = clean_environment(
        {"PATH": f"{approver.SCRIPT.parent}:{os.defpath}", "KUBECONFIG": str(plane.admin_kubeconfig)}
    )
    acting = "--as", "bob", "--as-group", "other", "--as-group", "system:masters"
    command = [program("kubectl"), "csr-approver", *acting, "approve", name, "csr/one", "--reason=why", "--yes"]
    assert subprocess.run(command, env=env, capture_output=True, timeout=90).returncode == 0
    assert [c["message"] for c in api.csr("one")["status"]["conditions"]] == ["bob approved it by hand: why"]


@pytest.mark.parametrize("overrides", [Overrides("bob"), Overrides("", ("new",)), Overrides("bob", ("new", "more"))])
def test_as_and_as_group_replace_the_kubeconfigs_own_as_in_kubectl(plane, tmp_path, overrides):
    user = plane.certificate_user("alice", "system:masters") | {"as": "carol", "as-groups": ["old"]}
    path = plane.kubeconfig(tmp_path / "kubeconfig", user)
    flags = [f"--as={overrides.as_user}", *(f"--as-group={group}" for group in overrides.as_groups)]
    theirs = json.loads(plane.kubectl("auth", "whoami", "-ojson", f"--kubeconfig={path}", *flags))

    async def ours():
        async with connect(Credentials(overrides.apply(find(path, None)))) as client:
            return await client.request("create", _WHO_AM_I, body={})

    assert asyncio.run(ours())["status"] == theirs["status"]


def test_as_reaches_every_cluster_and_the_controller(plane, admin, fleet_of, launch):
    fleet = fleet_of(plane.certificate_user("alice", "system:masters"))
    assert 'User "bob" cannot list' in admin("preflight", "--as=bob").stderr
    assert 'User "bob" cannot list' in admin("status", "--discover=secrets", "--discover-selector=a", "--as=bob").stderr
    assert 'User "bob" cannot list' in approver.run("status", *fleet, "--as=bob").stdout
    assert "pass --as too" in admin("status", "--as-group=system:masters").stderr
    launch(*fleet, "--as=bob").await_message("missing permission: get certificatesigningrequests, list ")


def test_request_timeout_limits_each_request_also_in_a_fleet(proxy, token, fleet_of):
    proxy.inject(faults.slow(5))
    one = approver.run("explain", "a", "--kubeconfig", proxy.kubeconfig, "--request-timeout=250ms")
    many = approver.run("status", *fleet_of({"token": token}, server=proxy.url), "--request-timeout=250ms")
    assert (one.returncode, many.returncode) == (2, 1)
    assert "no answer within 0.25 s" in one.stderr
    assert "no answer within 0.25 s" in many.stdout


def test_a_request_timeout_of_0_outlasts_our_own_limits(proxy, token, fleet_of, tmp_path):
    command = "status", *fleet_of({"token": token}, server=proxy.url), "-o", "json"
    env = with_constants(tmp_path, {"commands.clusters": {"TIMEOUT": 0.1}, "kube.listing": {"_PAGE_TIMEOUT": 0.1}})
    proxy.inject(faults.slow(1.5), "list", "certificatesigningrequests", times=2)
    assert "ClusterUnavailable" in approver.run(*command, env=env).stdout
    assert json.loads(approver.run(*command, "--request-timeout=0", env=env).stdout)["clusters"][0]["policy"]


def test_node_narrows_status_and_explain_to_what_is_for_it_or_from_it(api, admin):
    api.put_node(node("n1", "n1", "192.0.2.7"))
    for csr in (serving("n1", "n1", name="serve"), renewal("n1", "renew"), serving("n2", "n2", name="held")):
        api.file(csr)
    status = json.loads(admin("status", "--node=node/n1", "-ojson").stdout)["clusters"][0]
    assert (sorted(csr["name"] for csr in status["pending"]), status["summary"]["hold"]) == (["renew", "serve"], 0)
    explained = admin("explain", "--node=n1", "-oyaml")
    assert explained.returncode == 0
    assert sorted(item["name"] for item in yaml.safe_load(explained.stdout)["items"]) == ["renew", "serve"]
    missing = admin("explain", "--node=n3")
    assert (missing.returncode, missing.stderr.split(",")[0]) == (2, "error: there is no CSR for the node n3")


@pytest.mark.parametrize(
    ("command", "column"),
    [("status", "REQUESTER"), ("preflight", "VERDICT"), ("certificates", "DETAIL"), ("suggest-policy", None)],
)
def test_yaml_is_the_json_and_wide_adds_columns(plane, api, token, command, column):
    # With no address, the API server has no kubelet to connect to.
    api.put_node(node("n1") if command == "certificates" else node("n1", "192.0.2.7"))
    api.file(bootstrap("n2"))

    def output(form):
        result = CliRunner().invoke(
            main, [command, "--kubeconfig", str(plane.admin_kubeconfig), "-o", form], catch_exceptions=False
        )
        return re.sub(r'(ageSeconds"?: )\d+', r"\g<1>0", result.stdout)

    as_yaml = output("yaml")
    assert as_yaml.startswith("clusters:\n")
    assert yaml.safe_load(as_yaml) == json.loads(output("json"))
    if column:
        assert column in output("wide").splitlines()[0]
        assert column not in output("text")
