"""Which failures count against another approver's earlier grant."""

import asyncio
import json

import pytest

from csr_approver.commands.files import Files
from csr_approver.commands.snapshot import REVIEWS_ALLOWED, Snapshot
from csr_approver.commands.status.overridden import overrides
from csr_approver.policy.file import validate_policy
from dev.cluster_api import CLUSTER, NAMESPACE, machine
from dev.objects import bootstrap, node, serving
from tests.support.judging import service, table

EARLY, FILED, MADE, APPROVED, LATER = (f"2026-01-01T00:{minute:02}:00Z" for minute in (0, 10, 18, 20, 30))
MACHINES = {"machines": {"enabled": True, "namespace": NAMESPACE, "clusterName": CLUSTER}}


class Reviewed(Snapshot):
    async def sources(self):
        return (await super().sources()).replacing(REVIEWS_ALLOWED)


def reported(csr, policy, *objects):
    csr["metadata"]["creationTimestamp"] = FILED
    csr["status"] = {"conditions": [{"type": "Approved", "reason": "TheirOwn", "lastUpdateTime": APPROVED}]}
    files = Files()
    files.add(json.dumps([csr, node("unrelated"), *objects]).encode(), "test", "test")

    async def messages():
        snapshot = Reviewed(files, validate_policy(policy, "test"), "test", lambda *_: None)
        return [problem.message async for problem in overrides(snapshot) if problem.kind == "Overridden"]

    return [message.partition(" holds for ")[2].split()[0] for message in asyncio.run(messages())]


def host(name, created):
    return machine(name, "w1", creationTimestamp=created)


JOINS = {
    "two Machines had the name": ([host("a", EARLY), host("b", EARLY)], ["SeveralMachines"]),
    "the second came later": ([host("a", EARLY), host("b", LATER)], []),
    "the request waited for its Machine": ([host("a", MADE)], ["RequestBeforeMachine"]),
    "the Machine was moved since": ([host("a", LATER)], []),
}


@pytest.mark.parametrize(("machines", "reasons"), **table(JOINS))
def test_a_machine_counts_only_if_it_was_there(machines, reasons):
    assert reported(bootstrap("w1"), MACHINES, *machines) == reasons


@pytest.mark.parametrize(("created", "reasons"), [(EARLY, ["ServiceAddress"]), (LATER, [])])
def test_a_cluster_ip_counts_only_if_its_service_was_there(created, reasons):
    assert reported(serving("w1", "10.96.7.7"), {}, service("web", ip="10.96.7.7", created=created)) == reasons


@pytest.mark.parametrize(("created", "reasons"), [(EARLY, ["ForeignName"]), (LATER, [])])
def test_a_second_node_with_the_provider_id_counts_only_if_it_was_there(created, reasons):
    nodes = node("w1", "i-0abc.ec2.internal"), node("w2")
    for item, time in zip(nodes, (EARLY, created), strict=True):
        item["metadata"]["creationTimestamp"], item["spec"] = time, {"providerID": "aws:///zone/i-0abc"}
    assert reported(serving("w1", "i-0abc.ec2.internal"), {}, *nodes) == reasons
