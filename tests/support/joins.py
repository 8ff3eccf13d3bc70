"""Joins and their record, at set times."""

from itertools import count

from csr_approver.core.node import Node
from csr_approver.core.request import Request
from csr_approver.facts.joins import join_index
from csr_approver.facts.nodes import node_index
from csr_approver.policy.file import validate_policy
from csr_approver.text import timestamp
from dev import pki
from dev.objects import bootstrap, node

START = 1_800_000_000
POLICY = validate_policy({}, "")
OTHER_TOKEN = {"username": "system:bootstrap:second"}
NO_NODE = node_index([])
VERSIONS = count(1)


def filed(csr, at=0, approved=None, **later):
    """Times are seconds after START. `later` has further conditions, such as Failed=5."""
    name = csr["metadata"]["name"]
    metadata = {"name": name, "uid": name, "creationTimestamp": timestamp(START + at)}
    times = {"Approved": approved, **later}
    conditions = [{"type": k, "lastUpdateTime": timestamp(START + t)} for k, t in times.items() if t is not None]
    return csr | {"metadata": metadata | {"resourceVersion": str(next(VERSIONS))}, "status": {"conditions": conditions}}


def join(name="n1", **requester):
    return bootstrap(name, key=pki.new_key(), **requester)


def index_of(*csrs, now=0):
    return join_index(map(Request.from_json, csrs), START + now)


def registered(at):
    item = node("n1")
    item["metadata"]["creationTimestamp"] = timestamp(START + at)
    return node_index([Node.from_json(item)])
