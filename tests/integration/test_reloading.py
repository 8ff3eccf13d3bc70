"""--policy is followed while the controller runs."""

import os
import threading
from itertools import pairwise

import pytest

from csr_approver.fleet.files import READ_EVERY_SECONDS
from csr_approver.kube.informer import RELIST_SECONDS
from dev import approver as program
from dev.objects import node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults


class MountedPolicy:
    """Changes as the kubelet changes a ConfigMap's file: a new hidden folder, and a swap of `..data`."""

    def __init__(self, folder):
        self.path, self._folder, self._versions = folder / "policy.yaml", folder, 0
        self.path.symlink_to("..data/policy.yaml")

    def write(self, text):
        self._versions += 1
        (version := self._folder / f"..{self._versions}").mkdir()
        (version / "policy.yaml").write_text(text)
        (self._folder / "..data_tmp").symlink_to(version.name)
        (self._folder / "..data_tmp").rename(self._folder / "..data")
        return self.path


@pytest.fixture
def policy(tmp_path):
    return MountedPolicy(tmp_path)


def policy_lines(approver):
    return [line for line in approver.lines() if line.get("kind") == "policy"]


def test_what_is_pending_is_judged_again_with_no_new_connection_and_a_bad_file_changes_nothing(
    api, proxy, start, policy
):
    approver = start("--policy", policy.write("maxExpirationSeconds: 3600"), kubeconfig=proxy.kubeconfig)
    name = api.file(renewal("n1", expirationSeconds=7200))
    approver.await_decision(name, "hold", "ExpirationTooLong")
    assert 'config_invalid{cluster="default"} 0' in approver.get("/metrics")[1]
    for text, cause in (("maxExpiration: 7200", "did you mean maxExpirationSeconds?"), ("", "is empty; check")):
        policy.write(text)
        assert "it keeps its last good state" in approver.await_message(cause)
        assert (approver.metric("config_invalid"), api.state(name)) == (1, "Pending")
    policy.write("maxExpirationSeconds: 7200")
    approver.await_decision(name, "approve")
    assert (approver.metric("config_invalid"), len(policy_lines(approver))) == (0, 2)
    lists = [seen.time for seen in proxy.requests("list") if "kubelet-serving" in seen.query.get("fieldSelector", "")]
    assert lists
    assert all(later - earlier >= RELIST_SECONDS for earlier, later in pairwise(lists))
    assert program.run("explain", "--replay", approver.log).returncode == 0


def test_the_watches_follow_the_recognizers(api, proxy, start, policy):
    api.put_node(node("n1", "n1"))
    approver = start("--policy", policy.write("recognizers: [self-renewal]"), kubeconfig=proxy.kubeconfig)
    approver.await_decision(api.file(renewal("n1", expirationSeconds=10**9)), "hold")
    name = api.file(serving("n1", "n1"))
    assert proxy.requests(resource="nodes") == []
    policy.write("recognizers: [node-serving]")
    approver.await_decision(name, "approve")
    approver.wait_for(lambda: approver.metric("synced"), "the Nodes")
    assert approver.metric("pending") == 0
    assert approver.decisions()[1:] == approver.decisions(name)
    policy.write("recognizers: [self-renewal]")
    approver.wait_for(lambda: approver.metric("pending", reason="ExpirationTooLong") == 1, "the renewal to come back")
    wait_for(lambda: len(proxy.open_watches()) == 1, "the watch of Nodes to end")


def test_a_request_that_was_being_judged_at_the_swap_gets_the_new_policys_verdict(api, proxy, start, policy):
    approver, released = start("--policy", policy.write("{}"), kubeconfig=proxy.kubeconfig), threading.Event()
    fault = proxy.inject(faults.held_until(released), "create", "subjectaccessreviews", times=1)
    name = api.file(renewal("n1", expirationSeconds=7200))
    wait_for(lambda: fault.hits, "the review")
    policy.write("maxExpirationSeconds: 3600")
    wait_for(lambda: len(policy_lines(approver)) == 2, "the swap")
    released.set()
    approver.await_decision(name, "hold", "ExpirationTooLong")
    assert proxy.requests("patch") == []


def test_the_swap_waits_for_a_patch_in_flight_which_gets_its_audit_line(api, proxy, start, policy):
    approver = start("--policy", policy.write("{}"), kubeconfig=proxy.kubeconfig)
    fault = proxy.inject(faults.slow(3 * READ_EVERY_SECONDS), "patch")
    api.file(renewal("n1", expirationSeconds=7200))
    wait_for(lambda: fault.hits, "the patch")
    policy.write("maxExpirationSeconds: 3600")
    wait_for(lambda: len(policy_lines(approver)) == 2, "the swap")
    old, approval, _ = (line for line in approver.lines() if "audit" in line)
    assert (approval["verdict"], approval["policy"]) == ("approve", old["policy"])


def test_a_policy_from_a_pipe_is_read_once_and_kept(api, start, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["maxExpirationSeconds: 3600"], daemon=True).start()
    approver = start("--policy", pipe)
    approver.await_decision(api.file(renewal("n1", expirationSeconds=7200)), "hold", "ExpirationTooLong")
    assert approver.metric("config_invalid") == 0
