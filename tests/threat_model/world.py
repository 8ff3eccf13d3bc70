"""Runs the cluster, the honest kubelets and the approver together, and checks the promises at every verdict."""

import math
from typing import NamedTuple

from csr_approver.core.decision import Verdict
from tests.threat_model import exceptions, promises
from tests.threat_model.approver import Approver
from tests.threat_model.cluster import MINUTE, Cluster
from tests.threat_model.hosts import COMPROMISED, FIRST_HOSTS, HOSTS
from tests.threat_model.kubelet import Kubelet
from tests.threat_model.promises import Breach, Promise

_KUBELETS_ACT_AFTER = 2  # seconds


class BrokenPromiseError(AssertionError):
    pass


class _Hold(NamedTuple):
    state: tuple  # all that a verdict depends on, other than the time
    ends: float


class World:
    def __init__(self, has_long_names, is_k0s):
        self.cluster = cluster = Cluster(has_long_names, is_k0s)
        self.approver = Approver(cluster)
        self.outage = None  # one of approver.OUTAGES
        self.kubelets = {name: Kubelet(cluster, host) for name, host in HOSTS.items()}
        self.stolen_names = [cluster.node_name(COMPROMISED.name)]  # The attacker has a client certificate for each.
        # The addresses of forged requests whose advice the operator followed, and whether it was right to offer each.
        self.believed = {}
        self.suggestion_saw_control_plane = False
        self.first_registered = {}  # by the Node's name
        self._holds = {}  # by CSR

        for kubelet in map(self.kubelets.get, FIRST_HOSTS):
            if is_k0s and kubelet.host.is_control_plane:  # Its controllers run no kubelet.
                cluster.api_servers.add(kubelet.host)
            else:
                kubelet.is_wanted = kubelet.has_identity = kubelet.has_serving_certificate = True
                kubelet.step()
            cluster.now += MINUTE
        cluster.write_node(self.stolen_names[0], addresses=(COMPROMISED.name, COMPROMISED.fqdn, COMPROMISED.ip))
        cluster.now += MINUTE
        self.settle()

    def wait(self, seconds):
        """The clock jumps from one event to the next."""
        cluster = self.cluster
        end = cluster.now + seconds
        is_busy = True
        while cluster.now < end:
            events = [end, *(kubelet.next_step for kubelet in self.kubelets.values())]
            events += [math.ceil(hold.ends) for hold in self._holds.values() if cluster.now < hold.ends < math.inf]
            if is_busy:
                events.append(cluster.now + _KUBELETS_ACT_AFTER)
            cluster.now = min(events)
            version = cluster.version
            cluster.delete_old_csrs()
            for kubelet in self.kubelets.values():
                kubelet.step()
            self.settle()
            is_busy = cluster.version != version
        self.check(promises.of_status(self))

    def settle(self):
        """Judges every pending request."""
        for name in self.cluster.nodes:
            self.first_registered.setdefault(name, self.cluster.now)
        for csr in self.cluster.pending:
            decision = self.judge(csr)
            hold = self._holds.pop(csr, None)
            state = (self.cluster.version, self.approver.policy, self.outage)
            if decision.verdict is Verdict.HOLD:
                self._holds[csr] = _Hold(state, self.cluster.now + (decision.recheck_after or math.inf))
                continue
            if hold and hold.state == state and hold.ends > self.cluster.now:
                self.check([Breach(Promise.SAYS_WHEN, csr.node, "was held until a time that it did not give")])
            self.write(csr, "Approved" if decision.verdict is Verdict.APPROVE else "Denied")

    def judge(self, csr):
        """Checks the verdict, but does not write it."""
        decision = self.approver.evaluate(csr.request, self.outage).decision
        if self.outage and decision.verdict.is_final:
            informed = self.approver.evaluate(csr.request).decision
            if informed.verdict is not decision.verdict:
                detail = f"got the verdict {decision.verdict} without {self.outage}, although {informed.message}"
                self.check([Breach(Promise.UNKNOWN, csr.node, detail)])
        if decision.verdict is Verdict.APPROVE:
            self.check(promises.of_approval(self, csr))
        return decision

    def write(self, csr, verdict):
        self._holds.pop(csr, None)
        self.cluster.decide(csr, verdict)
        if verdict == "Approved" and not csr.is_honest and csr.node not in self.stolen_names:
            self.stolen_names.append(csr.node)

    def check(self, breaches):
        for breach in breaches:
            if not exceptions.row_for(self, breach):
                raise BrokenPromiseError(str(breach))
