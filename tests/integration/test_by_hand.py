"""`approve` and `deny`."""

import json
import re
import shlex
import time

import pytest

from csr_approver.text import timestamp
from dev import approver, rbac
from dev.api import CSRS
from dev.controlplane import API_IP
from dev.objects import bootstrap, node, renewal, serving
from tests.support import proxy as faults
from tests.support.terminal import on_a_terminal

HOSTILE = "\x1b[2J\r\u202e"
A_PERSON = {"username": "alice", "groups": ["system:masters"]}


@pytest.fixture
def alice(plane, token, tmp_path):
    """Her kubeconfig does not have her name in clear."""
    return plane.kubeconfig(tmp_path / "kubeconfig", plane.certificate_user("alice", "system:masters"))


@pytest.fixture
def command(alice):
    return lambda *arguments, **options: approver.run(*arguments, "--kubeconfig", alice, **options)


def conditions(api, name):
    return [(c["type"], c["reason"], c.get("message")) for c in api.csr(name)["status"].get("conditions", ())]


def test_it_shows_what_is_overridden_and_records_who_decided_and_why(api, command):
    api.put_node(node("n1", "n1"))
    api.file(bootstrap("n1", "join"))
    api.file(serving("n1", "n1", API_IP, name=f"on-behalf{HOSTILE}", expirationSeconds=7200, **A_PERSON))
    api.add_condition("join", "Noted")

    result = command("approve", "join", f"on-behalf{HOSTILE}", "join", "--reason", "rebuilt,\nticket 7", "--yes")

    assert (result.returncode, result.stderr) == (0, "")
    for expected in (
        "its holder to act as system:node:n1 in the group system:nodes",
        "hold: NodeIsLive",
        f"as: n1, {API_IP}\n",
        "at most 2h",
        "ignore: NotFromANode",
        "Also against  APIServerAddress",
        "\njoin: approved\n",
    ):
        assert expected in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
    recorded = ("Approved", "ApprovedByHand", "alice approved it by hand: rebuilt, ticket 7")
    assert conditions(api, "join")[1:] == conditions(api, f"on-behalf{HOSTILE}") == [recorded]


def test_if_one_cannot_be_approved_then_none_is_but_odd_requests_can_be_denied(api, command):
    api.file(renewal("n1", "good"))
    api.file(renewal("n1", "foreign", signerName="example.test/signer"))
    api.add_condition(api.file(renewal("n1", "decided")), "Denied")
    api.file(renewal("n1", "odd", usages=["digital signature", "client auth", "server auth"]))
    api.file(renewal("n1", "unreadable", request=serving("n1", *(f"a{n}" for n in range(1025)))["spec"]["request"]))
    before = api.states()

    result = command("approve", *before, "--reason=why", "--yes")

    refusals = dict(re.findall(r"cannot approve (\w+): (.*)", result.stderr))
    assert (result.returncode, api.states(), len(refusals)) == (2, before, 4)
    assert "its signer is example.test/signer" in refusals["foreign"]
    assert "already Denied" in refusals["decided"]
    assert "usages are" in refusals["odd"]
    assert "1025 SANs" in refusals["unreadable"]

    assert command("deny", "foreign", "--reason=why", "--yes").returncode == 2
    result = command("deny", "odd", "unreadable", "--reason=why", "--yes", "-o", "json")
    items = [(item["name"], item["reason"], item["error"]) for item in json.loads(result.stdout)["items"]]
    assert items == [("odd", "UnrecognizedRequest", None), ("unreadable", "UnreadableRequest", None)]
    assert conditions(api, "unreadable") == [("Denied", "DeniedByHand", "alice denied it by hand: why")]


def test_a_blocked_nodes_request_can_only_be_denied(api, command, policy_file):
    flags = (
        api.file(bootstrap("n1", "join")),
        "--reason=why",
        "--yes",
        "--policy",
        policy_file({"blockedNodes": ["n1"]}),
    )
    refused = command("approve", *flags)
    assert (refused.returncode, "n1 is in blockedNodes" in refused.stderr, api.state("join")) == (2, True, "Pending")
    assert (command("deny", *flags).returncode, api.state("join")) == (0, "Denied")


def test_nothing_is_written_without_a_yes_and_a_reason(api, alice, command):
    api.file(renewal("n1", "one"))
    piped = command("approve", "one", "--reason=why", stdin="y\n", env={"CSR_APPROVER_YES": "true"})
    assert (piped.returncode, "pass --yes" in piped.stderr) == (2, True)
    assert command("approve", "one", "--reason= ", "--yes").returncode == 2
    screen = on_a_terminal("approve", "one", "--reason=why", "--kubeconfig", alice, answer=("[y/N]", lambda: ""))
    assert "Nothing was written" in screen
    assert api.state("one") == "Pending"


def test_a_csr_that_is_replaced_while_the_person_reads_is_not_approved(api, alice):
    api.file(renewal("n1", "swapped"))
    api.file(renewal("n1", "same"))

    def swap_and_agree():
        api.call("DELETE", f"{CSRS}/swapped")
        api.file(bootstrap("control-plane-1", "swapped"))
        return "y"

    arguments = ("approve", "swapped", "same", "--reason=why", "--kubeconfig", alice)
    screen = on_a_terminal(*arguments, answer=("[y/N]", swap_and_agree))
    assert "swapped: not written, because it was changed" in screen
    assert api.states() == {"swapped": "Pending", "same": "Approved"}


def test_a_hold_that_ends_by_itself_is_shown_once(plane, api):
    rebooting = node("n1", "n1", ready="Unknown")
    rebooting["status"]["conditions"][0]["lastTransitionTime"] = timestamp(time.time())
    api.put_node(rebooting)
    name = api.file(bootstrap("n1"))
    result = approver.run("deny", name, "--reason=why", "--yes", "--kubeconfig", plane.admin_kubeconfig)
    assert (result.returncode, result.stdout.count("may only be rebooting")) == (0, 1)


def test_a_person_without_the_right_is_told_which_it_is(plane, api, tmp_path):
    api.file(renewal("n1", "one"))
    reader = {"apiGroups": ["certificates.k8s.io"], "resources": ["certificatesigningrequests"], "verbs": ["get"]}
    kubeconfig = plane.kubeconfig(tmp_path / "reader", {"token": rbac.service_account(api, "reader", [reader])})
    result = approver.run(
        "approve", "one", "--reason=why", "--yes", "--kubeconfig", kubeconfig, "--policy", approver.DEFAULT_POLICY
    )
    assert (result.returncode, api.state("one")) == (1, "Pending")
    assert "you need the rights to patch certificatesigningrequests/approval" in result.stdout


def test_a_lost_answer_is_not_called_a_failure_to_write(plane, api, proxy, tmp_path):
    api.file(renewal("n1", "one"))
    token = rbac.service_account(api, "person", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
    kubeconfig = plane.kubeconfig(tmp_path / "person", {"token": token}, server=proxy.url)
    proxy.inject(faults.lose_the_answer, "patch")
    result = approver.run("deny", "one", "--reason=why", "--yes", "--kubeconfig", kubeconfig)
    assert (result.returncode, api.state("one")) == (1, "Denied")
    assert "may or may not have been written" in result.stdout


@pytest.mark.parametrize(("verb", "state"), [("approve", "Approved"), ("deny", "Denied")])
def test_the_command_in_the_advice_runs_as_written(api, alice, command, verb, state):
    api.put_node(node("n1", "n1"))
    api.file(bootstrap("n1", "join"))
    (advised,) = re.findall(rf"csr-approver ({verb} .*)", command("explain", "join").stdout)
    on_a_terminal("--kubeconfig", alice, *shlex.split(advised), answer=("[y/N]", lambda: "y"))
    assert api.state("join") == state
