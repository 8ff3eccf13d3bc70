"""`decide` in a world made of plain values."""

import json
from pathlib import Path

from csr_approver.core.decide import decide
from csr_approver.core.decision import Evaluation
from csr_approver.core.facts import Facts, MachinesNamed, Review, ReviewOf, Unknown
from csr_approver.core.machine import Machine, MachineIndex
from csr_approver.core.node import Node, NodeIndex
from csr_approver.core.request import Request
from csr_approver.core.service import ServiceIndex
from csr_approver.facts.joins import join_index
from csr_approver.facts.nodes import Nodes, answer_from
from csr_approver.policy.file import validate_policy
from dev import objects
from dev.controlplane import API_IP, API_NAME

CASES = Path(__file__).parent.parent / "cases"
FAILING = Unknown("it timed out")


def kubelet_case(name):
    return json.loads((CASES / "kubelet" / f"{name}.json").read_text())


def service(name, namespace="default", ip="10.96.7.7", ingress=(), created="2026-01-01T00:00:00Z", **spec):
    """With ip="None", it is headless."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace, "creationTimestamp": created},
        "spec": {"clusterIP": ip, "ports": [{"port": 443}]} | ({"type": "LoadBalancer"} if ingress else {}) | spec,
        "status": {"loadBalancer": {"ingress": [{"ip": one} for one in ingress]}},
    }


def silent(item, seconds):
    """For `evaluated`: a Node that had been silent for exactly that long when the CSR was filed."""
    return item | {"silentFor": seconds}


def evaluated(
    csr,
    *nodes,
    policy=None,
    age=0,
    reviews=None,
    dns=None,
    fresh=None,
    api=("kubernetes.default.svc", API_NAME, API_IP),
    listed=True,
    host="",
    machines=(),
    services=(),
    service_cidrs=(),
    endpoints=(),
    csrs=(),
    runs_pods_of=(),
    version="v1.34.3",
):
    """Reviews are allowed unless `reviews` says otherwise. `fresh` lists the Nodes that a fresh read finds.

    `csrs` are the cluster's other CSRs, and `runs_pods_of` the Services, as NAMESPACE/NAME, with a pod on the node.
    """
    request = Request.from_json(csr)
    index, fresh_index = NodeIndex(), NodeIndex()
    for store, items in ((index, nodes), (fresh_index, fresh if isinstance(fresh, list) else nodes)):
        for item in items:
            dated = objects.silent(item, item["silentFor"], request.created) if "silentFor" in item else item
            store.put(item["metadata"]["name"], Node.from_json(dated))

    machine_index = MachineIndex()
    for item in () if isinstance(machines, Unknown) else machines:
        machine_index.put(item["metadata"]["name"], Machine.from_json(item))

    service_index = ServiceIndex()
    for item in () if isinstance(services, Unknown) else services:
        service_index.add(item)

    def answer(question):
        subject = question.subject
        if isinstance(question, MachinesNamed):
            return machines if isinstance(machines, Unknown) else machine_index.named(subject)
        if isinstance(question, ReviewOf):
            allowed = (reviews or {}).get(subject, True)
            return allowed if isinstance(allowed, Unknown) else Review(allowed)
        if type(question) in Nodes.questions:
            return answer_from(index, question, policy, now) if listed else FAILING
        if question.kind == "joins":
            return csrs if isinstance(csrs, Unknown) else join_index(map(Request.from_json, csrs), now).rivals(request)
        return {
            "apiServerVersion": version,
            "runsEndpoint": runs_pods_of if isinstance(runs_pods_of, Unknown) else subject in runs_pods_of,
            "freshNode": fresh if isinstance(fresh, Unknown) else fresh_index.get(subject),
            "dns": (dns or {}).get(subject, ()),
            "apiServer": api,
            "apiServerHost": host,
            "apiServerEndpoints": endpoints,
            "services": services if isinstance(services, Unknown) else service_index.using(subject),
            "serviceCIDRs": service_cidrs,
        }[question.kind]

    facts = Facts(answer)
    now, policy = request.created + age, validate_policy(policy or {}, "test")
    return Evaluation(request, policy, facts.consulted, now, decide(request, policy, facts, now))


def judge(*arguments, **world):
    return evaluated(*arguments, **world).decision


def outcome(*arguments, **world):
    """Such as "hold WeakKey", or just "approve"."""
    decision = judge(*arguments, **world)
    return f"{decision.verdict} {decision.reason}".removesuffix(" AutoApproved")


def table(rows):
    """Parameters for a test, from a mapping of sentences to them."""
    return {"argvalues": list(rows.values()), "ids": list(rows)}
