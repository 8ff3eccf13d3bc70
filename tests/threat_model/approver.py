"""csr-approver's own code, connected to the modelled cluster: `decide`, its indexes, and `suggest-policy`."""

import asyncio
import json
from functools import lru_cache

from csr_approver.commands.files import Files
from csr_approver.commands.snapshot import Snapshot
from csr_approver.commands.suggest.learn import learn
from csr_approver.core.decide import decide
from csr_approver.core.decision import Evaluation
from csr_approver.core.facts import Facts, Review, Unknown
from csr_approver.core.joins import JoinIndex
from csr_approver.core.node import Node, NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.service import ServiceIndex
from csr_approver.facts.nodes import answer_from
from tests.threat_model.hosts import API_NAME, SERVICE_CIDR

# What can fail, each with the kinds of question that then have no answer.
OUTAGES = {
    "reviews": {"review"},
    "Nodes": {"node", "freshNode", "holders", "allHolders", "instance"},
    "the list of Nodes": {"holders", "allHolders", "instance"},
    "CSRs": {"joins"},
    "Services": {"services", "serviceCIDRs"},
    "EndpointSlices": {"runsEndpoint", "apiServerEndpoints"},
    "the API server's addresses": {"apiServer", "apiServerHost", "apiServerEndpoints"},
    "the API server's version": {"apiServerVersion"},
}
_NO_ANSWER = Unknown("it timed out")


@lru_cache(maxsize=4096)
def _read(node):
    return Node.from_json(node.to_json())


class Approver:
    def __init__(self, cluster):
        self.cluster = cluster
        self.policy = Policy()
        self.restart()
        cluster.watchers.append(self)

    def restart(self):
        """It forgets everything, and lists again. A second replica that takes over does the same."""
        self.nodes, self.joins = NodeIndex(), JoinIndex()
        for name in sorted(self.cluster.nodes):
            self.node_changed(name, self.cluster.nodes[name])
        for csr in sorted(self.cluster.csrs, key=lambda csr: csr.request.name):
            self.csr_changed(csr.request)
        self.services_changed()

    def node_changed(self, name, node):
        self.nodes.put(name, node and _read(node))

    def csr_changed(self, request):
        self.joins.put(request, self.cluster.now)

    def csr_deleted(self, request):
        self.joins.remove(request.uid)

    def services_changed(self):
        self.services = ServiceIndex()
        for service in self.cluster.services.values():
            self.services.add(service.to_json())

    def evaluate(self, request, outage=None):
        def answer(question):
            return _NO_ANSWER if question.kind in OUTAGES.get(outage, ()) else self.answer(question, request)

        facts, now = Facts(answer), self.cluster.now
        return Evaluation(request, self.policy, facts.consulted, now, decide(request, self.policy, facts, now))

    def answer(self, question, request):
        cluster, subject = self.cluster, question.subject
        match question.kind:
            case "review":  # kubeadm's roles
                return Review(request.requester.is_node != (subject == "nodeclient"))
            case "node" | "freshNode" | "holders" | "allHolders" | "instance":
                return answer_from(self.nodes, question, self.policy, cluster.now)
            case "joins":
                return self.joins.rivals(request)
            case "services":
                return self.services.using(subject)
            case "serviceCIDRs":
                return (SERVICE_CIDR,)
            case "runsEndpoint":
                return request.node_name in cluster.services[subject.partition("/")[2]].runs_on
            case "apiServer":
                return cluster.certificate
            case "apiServerHost":
                return API_NAME
            case "apiServerEndpoints":
                return cluster.published_addresses
            case "apiServerVersion":
                return "v1.34.3+k0s" if cluster.is_k0s else "v1.34.3"
        raise AssertionError(f"the model has no answer to {question}")

    def unused_joins(self):
        """The names of their CSRs, as `status` and the alert have them."""
        return {join.csr for join in self.joins.unused(self.nodes, self.policy, self.cluster.now)}

    def suggest_policy(self, outage):
        return asyncio.run(learn(_Snapshot(self, outage))).to_json()


class _Snapshot(Snapshot):
    """Its Nodes come through a file, and all else from the approver."""

    def __init__(self, approver, outage):
        files = Files()
        files.add(json.dumps([node.to_json() for node in approver.cluster.nodes.values()]).encode(), "nodes", "nodes")
        super().__init__(files, approver.policy, "the model", lambda *_: None)
        self._approver, self._outage = approver, outage

    @property
    def certificate(self):
        return _NO_ANSWER if "apiServer" in OUTAGES.get(self._outage, ()) else self._approver.cluster.certificate

    def now(self):
        return self._approver.cluster.now

    async def evaluate(self, requests, *_):
        return [self._approver.evaluate(request, self._outage) for request in requests]
