"""The audit lines for certificates, and for decisions that someone else made."""

import json
import re
import subprocess
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from dev import approver as commands
from dev import pki
from dev.api import CSRS
from dev.discovery import put_secret
from dev.objects import BOOTSTRAP_USER, bootstrap, node, renewal, serving
from dev.processes import wait_for
from dev.programs import ROOT, program
from tests.support import proxy as faults
from tests.support.startup import with_constants

pytestmark = pytest.mark.usefixtures("signer")

HOSTILE = '\x1b[2J\r\n{"audit":1,"kind":"issued"}' + "x" * 5000


def names(approver, kind):
    return sorted(line["request"]["name"] for line in approver.audited(kind))


def await_issued(approver, name):
    return approver.wait_for(lambda: approver.audited("issued", name), f"the issued line of {name}", timeout=60)[0]


def issue_by_hand(api, csr):
    api.add_condition(name := api.file(csr), "Approved")
    wait_for(lambda: api.state(name) == "Approved,Issued", "the signer")


def test_each_certificate_has_a_line_that_says_who_approved_it_and_the_documented_query_finds_it(
    plane, api, start, tmp_path
):
    api.put_node(node("n1", "n1", "192.0.2.7"))
    approver = start()
    api.file(serving("n1", "n1", "192.0.2.7", name="ours"))
    for name in ("by-hand", "backdated", "refused"):
        approver.await_decision(api.file(bootstrap("n1", name)), "hold")
    commands.run("approve", "by-hand", "--reason=rebuilt", "--yes", "--kubeconfig", plane.admin_kubeconfig)
    api.add_condition("refused", "Denied")
    api.add_condition("backdated", "Approved", message=HOSTILE, lastUpdateTime="2001-01-01T00:00:00Z")
    ours, by_hand, backdated = (await_issued(approver, name) for name in ("ours", "by-hand", "backdated"))

    certificate = x509.load_pem_x509_certificate(b64decode(api.csr("ours")["status"]["certificate"]))
    assert int(ours["serial"], 16) == certificate.serial_number
    assert datetime.fromisoformat(ours["notBefore"]) == certificate.not_valid_before_utc
    assert datetime.fromisoformat(ours["notAfter"]) == certificate.not_valid_after_utc
    for line in (ours, approver.await_decision("ours", "approve")):
        assert (line["node"], line["dnsNames"], line["ipAddresses"]) == ("n1", ["n1"], ["192.0.2.7"])
    assert ours["condition"]["reason"] == "AutoApproved"
    assert backdated["condition"]["message"].isprintable()
    assert len(backdated["condition"]["message"]) == 1024
    assert names(approver, "decidedByOther") == ["backdated", "by-hand", "refused"]
    assert commands.run("explain", "--replay", "-", stdin=approver.output).returncode == 0

    # One line is moved into last month, and is there twice, as after a takeover. The others are of next year.
    last_month = f"{datetime.now(UTC).replace(day=1) - timedelta(days=15):%Y-%m-%dT%H:%M:%SZ}"
    later = approver.output.replace('"notBefore":"2', '"notBefore":"3')
    moved = json.dumps(by_hand | {"notBefore": last_month})
    (tmp_path / "approver.log").write_text(f"{moved}\nplain text\n{later}{moved}\n")
    (query,) = re.findall(r"```sh\njq (.*?)```", (ROOT / "docs/audit.md").read_text(), re.DOTALL)
    found = subprocess.check_output(f"{program('jq')} {query}", shell=True, cwd=tmp_path, text=True)
    row = [last_month, "n1", BOOTSTRAP_USER, by_hand["serial"], "", "admin approved it by hand: rebuilt"]
    assert found == "\t".join(row) + "\n"


def test_a_new_list_adds_what_was_missed_and_repeats_nothing(plane, api, proxy, start):
    issue_by_hand(api, renewal("n1", "before-the-start"))
    api.put_node(node("n1"))
    api.file(bootstrap("n1", "held-before-the-start"))
    time.sleep(2)  # The API server's times are whole seconds.
    approver = start(kubeconfig=proxy.kubeconfig)
    await_issued(approver, api.file(renewal("n1", "seen")))

    proxy.inject(faults.hang_up)
    proxy.cut_watches()
    issue_by_hand(api, renewal("n1", "missed"))
    api.add_condition("held-before-the-start", "Approved", reason="AutoApproved", message="Auto approving")
    proxy.heal()
    await_issued(approver, "missed")
    await_issued(approver, "held-before-the-start")
    plane.kubectl("label", "csr", "--all", "touched=yes")
    await_issued(approver, api.file(renewal("n1", "the-end")))

    assert names(approver, "issued") == ["held-before-the-start", "missed", "seen", "the-end"]
    assert names(approver, "decidedByOther") == ["held-before-the-start", "missed"]


def test_what_a_requester_writes_in_managed_fields_is_not_logged_and_hides_no_later_line(
    api, launch, kubeconfig, tmp_path
):
    env = with_constants(tmp_path, {"controller.outcomes": {"MAX_REMEMBERED": 1}})
    approver = launch("--kubeconfig", kubeconfig, env=env).ready()
    forged = {"manager": "forged-manager", "operation": "Update", "time": "9999-01-01T00:00:00Z"}
    forged |= {"apiVersion": "certificates.k8s.io/v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:made-up": {}}}
    csr = renewal("n1", "forger")
    csr["metadata"]["managedFields"] = [forged | {"subresource": name} for name in ("approval", "status")]
    api.call("POST", CSRS, csr, acting_as=csr["spec"])
    await_issued(approver, "forger")
    assert "forged-manager" in str(api.csr("forger")["metadata"]["managedFields"])
    await_issued(approver, api.file(renewal("n1", "pushes-it-out")))
    time.sleep(1)  # The API server's times are whole seconds.
    issue_by_hand(api, renewal("n1", "later", expirationSeconds=10**9))
    await_issued(approver, "later")
    assert names(approver, "issued") == ["forger", "later", "pushes-it-out"]
    assert "forged-manager" not in approver.output


def test_a_changed_ca_neither_loses_nor_repeats_a_line(plane, api, token, launch, tmp_path):
    def trust(*authorities):
        data = b64encode(b"".join(authority.pem for authority in authorities)).decode()
        kubeconfig = plane.kubeconfig(tmp_path / "next", {"token": token}, certificate_authority_data=data)
        put_secret(api, "changed-ca", "blue", {"kubeconfig": kubeconfig.read_text()}, labels={"changed": "ca"})

    api.put_node(node("n1"))
    held = api.file(bootstrap("n1", "held-before-the-start"))
    time.sleep(2)  # The API server's times are whole seconds.
    trust(plane.authority)
    approver = launch("--kubeconfig", plane.admin_kubeconfig, "--discover=secrets", "--discover-selector=changed=ca")
    approver.await_decision(held, "hold")

    trust(pki.Authority())
    approver.await_message("not trusted")
    issue_by_hand(api, renewal("n1", "in-the-gap"))
    api.add_condition(held, "Approved")
    time.sleep(2)
    for number in range(2):
        trust(plane.authority, pki.Authority())
        approver.wait_for(
            lambda number=number: api.file(renewal("n1")) and len(approver.messages("judging CSRs")) == 3 + number,
            "the new connection",
        )
    await_issued(approver, api.file(renewal("n1", "the-end")))
    approver.wait_for(lambda: set(names(approver, "issued")) == set(api.states()), "every line")
    assert names(approver, "issued") == sorted(api.states())
    assert names(approver, "decidedByOther") == [held, "in-the-gap"]


def test_a_dry_run_logs_each_certificate_once(api, start):
    dry_run = start("--dry-run")
    dry_run.await_decision(api.file(renewal("n1", "by-hand")), "approve")
    api.add_condition("by-hand", "Approved")
    await_issued(dry_run, "by-hand")
    start()
    await_issued(dry_run, api.file(renewal("n1", "by-a-real-one")))
    assert names(dry_run, "issued") == ["by-a-real-one", "by-hand"]
    assert names(dry_run, "decidedByOther") == ["by-hand"]


def test_once_logs_each_certificate_that_is_issued_while_it_runs(api, proxy, launch):
    api.file(renewal("n1", "quick"))
    api.file(bootstrap("n2", "keeps-it-running"))
    proxy.inject(faults.status(500), "create", when=lambda seen: BOOTSTRAP_USER.encode() in seen.body)
    once = launch("--once", "--log-format=json", "--kubeconfig", proxy.kubeconfig)
    await_issued(once, "quick")
    issue_by_hand(api, renewal("n1", "filed-later"))
    await_issued(once, "filed-later")
    assert names(once, "issued") == ["filed-later", "quick"]


def test_a_standby_logs_nothing_until_it_takes_over_and_then_what_the_leader_missed(api, proxy, start):
    leader = start("--leader-elect", kubeconfig=proxy.kubeconfig)
    leader.await_message("leading")
    standby = start("--leader-elect")
    standby.await_message("standing by")
    await_issued(leader, api.file(renewal("n1", "the-leaders")))
    proxy.silence_watches()
    issue_by_hand(api, renewal("n1", "missed"))
    assert (names(leader, "issued"), names(standby, "issued")) == (["the-leaders"], [])

    leader.terminate()
    await_issued(standby, "missed")
    assert names(standby, "decidedByOther") == ["missed"]
