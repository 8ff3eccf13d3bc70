"""No requester can stop or exhaust us. The full-size floods, with their memory and delays, are in the benchmarks."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import count

from dev import rbac
from dev.api import CSRS, NODES, in_parallel
from dev.approver import run
from dev.objects import bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.startup import with_constants


def test_after_a_restart_a_flood_goes_behind_another_node_and_its_newest_goes_first(api, proxy, start):
    """With renewals, which wait for no list, so that the order of the verdicts is that of the queue."""
    honest = api.file(renewal("honest"))
    in_parallel(api.file, [renewal("flooder", expirationSeconds=10**9) for _ in range(300)])
    last_second = max(csr["metadata"]["creationTimestamp"] for csr in api.items(CSRS))
    wait_for(
        lambda: api.csr(api.file(serving("clock", "clock")))["metadata"]["creationTimestamp"] > last_second,
        "a second",
        every=0.3,
    )
    newest = api.file(renewal("flooder", expirationSeconds=10**9))
    has_listed = threading.Event()  # The one worker takes whatever is listed first, and is kept there until then.
    proxy.inject(faults.held_until(has_listed), "create", "subjectaccessreviews")
    approver = start("--workers=1", policy={"recognizers": ["self-renewal"]}, kubeconfig=proxy.kubeconfig)
    has_listed.set()
    approver.await_decision(honest, "approve")
    approver.await_decision(newest, "hold")
    assert {line["request"]["name"] for line in approver.decisions()[:3]} >= {honest, newest}


def test_a_node_that_flaps_under_its_own_flood_costs_no_review(api, proxy, start):
    in_parallel(api.file, [serving("n1", "192.0.2.7") for _ in range(100)])
    approver = start(kubeconfig=proxy.kubeconfig, policy={"deny": "never"})
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 100, "the verdicts")
    before = approver.metric("reviews_total")
    for number in range(10):
        api.put_node(node("n1", f"198.51.100.{number}"))
    wait_for(lambda: approver.metric("pending", reason="AddressNotOnNode") == 100, "the new verdicts")
    assert approver.metric("reviews_total") == before


def test_many_refused_identities_are_all_asked_about_again(api, start):
    rbac.revoke_review(api, "selfnodeserver", "system:nodes")
    in_parallel(api.file, [serving(f"n{number}", "name") for number in range(150)])
    approver = start()
    wait_for(lambda: approver.metric("pending", reason="NotAuthorized") == 150, "the verdicts")
    rbac.grant_review(api, "selfnodeserver", "system:nodes")
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 150, "the grant to be noticed", timeout=60)


MANY = [f"2001:db8::{number:x}" for number in range(1, 1001)]


def test_large_requests_are_judged_again_when_their_large_node_changes(api, start):
    large = serving("big", *MANY)
    in_parallel(api.file, [large | {"metadata": {"name": f"large-{number}"}} for number in range(40)])
    approver = start(policy={"deny": "never"})
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 40, "the verdicts")
    for addresses in (MANY[:-2], MANY[:-1], MANY):
        api.put_node(node("big", *addresses))
    wait_for(lambda: approver.metric("decisions_total", verdict="approve") == 40, "the approvals", timeout=60)


def await_approval(api, name):
    wait_for(lambda: api.state(name) == "Approved", f"the approval of {name}")


def cpu_seconds(approver):
    return float(approver.get("/metrics")[1].partition("\nprocess_cpu_seconds_total ")[2].split()[0])


@contextmanager
def each_second(change):
    stopped = threading.Event()

    def repeat():
        for number in count():
            change(number)
            if stopped.wait(1):
                return

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def test_a_node_that_keeps_waking_its_large_holds_gets_only_its_share_in_a_fleet_too(
    plane, api, token, second_plane, other, launch, tmp_path
):
    """How long the others wait depends on the machine, and is in the benchmarks."""
    (folder := tmp_path / "fleet").mkdir()
    plane.kubeconfig(folder / "blue.kubeconfig", {"token": token})
    second_plane.kubeconfig(folder / "green.kubeconfig", {"token": second_plane.approver_token()})
    (folder / "blue.policy.yaml").write_text("deny: never")
    large = serving("big", *MANY[:500])
    api.put_node(node("big", *MANY[:499]))
    in_parallel(api.file, [large | {"metadata": {"name": f"large-{number}"}} for number in range(200)])
    approver = launch("--kubeconfig-dir", folder).ready()
    wait_for(lambda: approver.metric("pending", reason="AddressNotOnNode") == 200, "the verdicts", timeout=120)

    with each_second(lambda number: api.put_node(node("big", *MANY[:499], labels={"flip": str(number)}))):
        wait_for(lambda: approver.metric("queue_depth") > 100, "the holds to be woken")
        for cluster in (api, other):  # The log is too long to poll.
            await_approval(cluster, cluster.file(bootstrap("honest")))
            name = cluster.file(serving("honest", "honest"))
            wait_for(lambda: approver.metric("pending", reason="NodeNotFound"), "the hold")
            cluster.put_node(node("honest", "honest"))
            await_approval(cluster, name)
        began, cpu = time.monotonic(), cpu_seconds(approver)
        time.sleep(4)
        assert (cpu_seconds(approver) - cpu) / (time.monotonic() - began) < 0.6
    api.put_node(node("big", *MANY[:500]))
    wait_for(lambda: approver.metric("decisions_total", verdict="approve") > 4, "its own turn")


def test_a_node_that_flips_its_holds_reason_fills_no_log_and_loses_no_approvals_or_denials_line(api, start):
    approver = start(policy={"deny": "rejected", "serving": {"ipRanges": ["192.0.2.0/24"]}})
    names = in_parallel(api.file, [serving("n1", "192.0.2.7") for _ in range(40)])
    wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 40, "the verdicts")
    began = time.monotonic()
    for _ in range(3):
        api.put_node(node("n1", "192.0.2.8"))
        wait_for(lambda: approver.metric("pending", reason="AddressNotOnNode") == 40, "the new reason")
        api.call("DELETE", f"{NODES}/n1")
        wait_for(lambda: approver.metric("pending", reason="NodeNotFound") == 40, "the old reason")
    assert 40 + 20 <= len(approver.decisions()) <= 40 + 20 + (time.monotonic() - began) / 10
    assert approver.metric("decisions_total") == 7 * 40
    assert len(approver.messages("of system:node:n1 change too often")) == 1

    approver.await_decision(neighbour := api.file(serving("n2", "192.0.2.9")), "hold", "NodeNotFound")
    api.put_node(node("n2"))
    approver.await_decision(neighbour, "hold", "AddressNotOnNode")
    approver.await_decision(api.file(serving("n1", "198.51.100.1")), "deny")
    api.put_node(node("n1", "192.0.2.7"))
    for name in names:
        approver.await_decision(name, "approve")


def test_long_names_stop_neither_the_controller_nor_status_and_fill_no_log(api, kubeconfig, start):
    """The 500th in a list ends a page, so its name is in the continue token. So is that of any after it."""
    in_parallel(api.file, [bootstrap("n1", f"a-{number}", expirationSeconds=10**9) for number in range(499)])
    in_parallel(api.file, [bootstrap("n1", f"b{number}" + "<" * 200_000) for number in range(3)])
    honest = [api.file(bootstrap("n2", "c-join")), api.file(renewal("n3", "c-renewal"))]
    api.put_node(node("n3"))  # The server's cache of CSRs is now behind etcd's version, as it mostly is.
    result = run("status", "-o", "json", "--kubeconfig", kubeconfig)
    assert result.stderr == ""
    assert json.loads(result.stdout)["clusters"][0]["summary"] == {"approve": 2, "hold": 502, "deny": 0, "ignore": 0}
    approver = start()
    for name in honest:
        approver.await_decision(name, "approve")
    line = approver.await_decision("b0" + "<" * 62 + "...", "hold", "UnreadableRequest")
    assert "200002 characters, more than the limit of 2048" in line["msg"]
    assert max(map(len, approver.output.splitlines())) < 4000
    assert approver.messages("cannot") == []


def test_a_node_as_large_as_etcd_allows_stops_no_watch(api, start):
    approver, huge = start(), node("huge", "192.0.2.9")
    huge["status"]["conditions"][0]["message"] = "<" * 1_450_000
    api.put_node(huge)
    assert len(api.raw("GET", f"{NODES}/huge").data) > 8 * 2**20
    api.put_node(node("n1", "192.0.2.9"))
    approver.await_decision(api.file(serving("n1", "192.0.2.9")), "hold", "AddressConflict")
    assert approver.metric("watch_restarts_total") == 0


def test_what_does_not_fit_in_memory_is_counted_and_still_gets_its_turn(api, launch, kubeconfig, tmp_path):
    limits = {"controller.store": {"MAX_ENTRY_BYTES": 30 * 1250, "MAX_BODY_BYTES": 10 * 1600}}
    limits["controller.resync"] = {"RESYNC_STEP_SECONDS": 1}
    odd_names = [f"a,b=c\\{number}" for number in range(80)]
    in_parallel(api.file, [serving("flooder", "flooder", name=name) for name in odd_names])
    approver = launch("--kubeconfig", kubeconfig, env=with_constants(tmp_path, limits)).ready()
    approver.await_decision(api.file(renewal("honest")), "approve")
    wait_for(lambda: approver.metric("pending") == 80, "the count")
    assert 68 <= approver.metric("set_aside") < 80
    api.put_node(node("flooder", "flooder"))
    wait_for(lambda: set(api.states().values()) == {"Approved"}, "every approval", timeout=120, every=0.5)
    wait_for(lambda: approver.metric("pending") + approver.metric("set_aside") == 0, "an empty store")
