"""The steps of "Rebuild a node" in docs/guides/node-cannot-join.md."""

from dev.api import NODES
from tests.pod.cluster import retried
from tests.pod.manual import blocks, quoted

GUIDE = ("docs/guides/node-cannot-join.md", "Rebuild a node")


def rebuild(cluster, machine, join):
    """The old machine is off, and this one has its name. `join` takes the machine and the printed command."""
    wait, list_pending, make_token, check = (text.replace("worker-1", machine.name) for text in blocks(*GUIDE))
    uid = cluster.api.call("GET", f"{NODES}/{machine.name}")["metadata"]["uid"]

    cluster.shell(wait)
    for request in cluster.report(list_pending)["pending"]:
        cluster.shell(quoted(*GUIDE, "csr-approver deny").replace("NAME", request["name"]) + " --yes")
    join(machine, cluster.on_control_plane(make_token))

    cluster.add_pod_network(machine)
    assert "1 Well" in retried(cluster.shell, check)
    assert cluster.api.call("GET", f"{NODES}/{machine.name}")["metadata"]["uid"] == uid
