"""What each party can do. Hypothesis takes these steps in random orders, and prints the shortest that breaks a promise.

What it prints is Python, which can be pasted into a test.
"""

import math
import sys
from itertools import product

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.threat_model import operating, promises
from tests.threat_model.approver import OUTAGES
from tests.threat_model.cluster import MINUTE, Service, node_user, token
from tests.threat_model.hosts import HOSTS, SERVICES, WANTED_ADDRESSES, WANTED_NAMES, host_of
from tests.threat_model.kubelet import SHARED_TOKEN
from tests.threat_model.world import World

ANOTHER_TOKEN = token("second")

hosts = st.sampled_from(list(HOSTS))
addresses = st.sampled_from(WANTED_ADDRESSES)
outages = st.sampled_from([None, *OUTAGES])
# The compromised worker, or the name that the attacker got last.
attackers = st.sampled_from(["last name", "worker"])


class Steps(RuleBasedStateMachine):
    @initialize(
        has_long_names=st.booleans(),
        is_k0s=st.sampled_from([False, False, False, True]),
        service=st.sampled_from([None, *SERVICES]),
        thief=st.sampled_from([None, "cp-1.evil.example", "ldap", "cp-2"]),
    )
    def start(self, has_long_names=False, is_k0s=False, service=None, thief=None):
        """Most attacks need a Service or a stolen name, so a run may begin with those two steps."""
        self.world = World(has_long_names, is_k0s)
        self.cluster = self.world.cluster
        if service:
            self.create_service(service)
        if thief:
            self.ask_for_name(thief)

    # Time and faults

    @rule(seconds=st.sampled_from([5, MINUTE, 3 * MINUTE, 11 * MINUTE, 21 * MINUTE]))
    def wait(self, seconds):
        self.world.wait(seconds)
        self.set_outage(None)

    @rule(outage=outages)
    def set_outage(self, outage):
        """It lasts until the end of the next `wait`."""
        self.world.outage = outage
        self.world.settle()

    @rule()
    def restart_approver(self):
        self.world.approver.restart()
        self.world.settle()

    # Honest machines

    @rule(host=hosts, with_node_token=st.booleans())
    def join(self, host, with_node_token=False):
        """It files its request, and gets no further until time passes."""
        kubelet = self.world.kubelets[host]
        if kubelet.is_wanted or not kubelet.is_on or (self.cluster.is_k0s and kubelet.host.is_control_plane):
            return
        kubelet.is_wanted = True
        if with_node_token:
            kubelet.token = token(f"for-{host}", kubelet.name)
        self.restart_kubelet(host)

    @rule(host=hosts)
    def restart_kubelet(self, host):
        self.world.kubelets[host].restart()
        self.world.kubelets[host].step()
        self.world.settle()

    @rule(host=hosts)
    def renew(self, host):
        kubelet = self.world.kubelets[host]
        kubelet.must_renew, kubelet.has_serving_certificate = True, False
        kubelet.step()
        self.world.settle()

    @rule(host=hosts, minutes=st.sampled_from([5, 30]))
    def reboot(self, host, minutes=5):
        """The step ends when its Node is silent, which is when the attacker has the best chance."""
        if self.world.kubelets[host].is_wanted:
            self.world.kubelets[host].power_off(minutes * MINUTE)
            self.world.wait(MINUTE)
            self.try_everything()

    @rule(host=hosts, way=st.sampled_from(["shared token", "node token", "delete the Node"]))
    def rebuild(self, host, way):
        kubelet = self.world.kubelets[host]
        if not kubelet.is_wanted:
            return
        kubelet.power_off(MINUTE)
        kubelet.erase_disk()
        if way == "node token":
            kubelet.token = token(f"for-{host}", kubelet.name)
        if way == "delete the Node":
            self.cluster.store_node(kubelet.name, None)
            self.world.settle()
        self.world.wait(MINUTE)

    @rule()
    def replace_worker(self):
        """web-1 dies, nobody deletes its Node, and DHCP gives its IP to web-2."""
        old, new = self.world.kubelets["web-1"], self.world.kubelets["web-2"]
        if not new.is_wanted:
            old.power_off(math.inf)
            old.is_wanted = False
            new.ip = old.ip
            self.join("web-2")

    # Someone with a token

    @rule(name=st.sampled_from(WANTED_NAMES), stolen=st.sampled_from(["another token", "shared token", *HOSTS]))
    def ask_for_name(self, name, stolen="another token"):
        """With a host as `stolen`, it uses the token that this machine has, which may be a node token."""
        requester = ANOTHER_TOKEN if stolen == "another token" else SHARED_TOKEN
        if stolen in HOSTS:
            requester = self.world.kubelets[stolen].token
        self._file(self.cluster.client_csr(self.cluster.node_name(name), requester, is_honest=False))

    @rule()
    def ask_for_names_in_sight(self):
        """A token may list CSRs, so it sees each name that an honest machine is joining as."""
        for kubelet in self.world.kubelets.values():
            if kubelet.csr and kubelet.csr.is_join:
                self.ask_for_name(kubelet.name)

    @rule(minutes=st.sampled_from([21, 0]))
    def lie_in_wait(self, minutes=0):
        """It asks for each honest Node's name, and waits for that Node to fail or to be deleted."""
        for kubelet in self.world.kubelets.values():
            if kubelet.name in self.cluster.nodes:
                self.ask_for_name(kubelet.name)
        self.world.wait(minutes * MINUTE)

    # A compromised node

    @rule(
        attacker=attackers,
        name=st.sampled_from([None, *HOSTS]),
        flaw=st.sampled_from(["", "weak key", "ten years", "another group"]),
    )
    def forge_renewal(self, attacker, name=None, flaw=""):
        own = self._name_of(attacker)
        wanted = self.cluster.node_name(name) if name else own
        self._file(self.cluster.client_csr(wanted, node_user(own), is_honest=False, flaw=flaw))

    @rule(attacker=attackers, address=addresses)
    def claim(self, attacker, address):
        """It adds the address to its Node, and leaves a request for it."""
        self._file(self._forge(self._name_of(attacker), address))

    @rule()
    def try_everything(self):
        """Each request is judged as if it were the attacker's next one, but is not filed."""
        tokens = dict.fromkeys([ANOTHER_TOKEN, *(kubelet.token for kubelet in self.world.kubelets.values())])
        tokens.pop(SHARED_TOKEN, None)  # It would get the same answers as the first.
        for requester, name in product(tokens, WANTED_NAMES):
            self.world.judge(self.cluster.client_csr(self.cluster.node_name(name), requester, is_honest=False))
        for name in self.world.stolen_names:
            for csr in self._each_forgery(name):
                self.world.judge(csr)

    @rule(attacker=attackers, since=st.sampled_from([0, -60 * MINUTE, 5 * MINUTE]))
    def feign_silence(self, attacker, since):
        """A node writes its own Ready condition, with any time."""
        name = self._name_of(attacker)
        if not host_of(name) or host_of(name).name not in HOSTS:  # An honest kubelet would correct it at once.
            self.cluster.write_node(name, is_live=False, ready_changed=self.cluster.now + since)
            self.world.settle()

    # A tenant

    @rule(kind=st.sampled_from(list(SERVICES)), runs_on=st.sampled_from(["web-1", "web-4"]))
    def create_service(self, kind, runs_on="web-1"):
        name, namespace, cluster_ip, ingress = SERVICES[kind]
        hosts = ["web-1", "web-2"] if runs_on == "web-1" or HOSTS["web-1"].ip in ingress else ["web-4"]
        nodes = tuple(map(self.cluster.node_name, hosts))
        self.cluster.store_service(name, Service(name, namespace, self.cluster.now, cluster_ip, ingress, nodes))
        self.world.settle()

    # The operator

    @rule()
    def apply_suggested_policy(self):
        operating.apply_suggestion(self.world)
        self.world.settle()

    @rule(lines=st.sampled_from([{"requireNodeToken": True}, {"protectNodes": "all"}]))
    def tighten_joins(self, lines):
        operating.add_to_policy(self.world, {"bootstrap": lines})
        self.world.settle()

    @rule()
    def follow_advice(self):
        for kubelet in self._waiting():
            operating.help_kubelet(self.world, kubelet)
        self.world.settle()

    @rule(attacker=attackers, address=addresses, choice=st.integers(0, 1))
    def believe_forged_request(self, attacker, address, choice=0):
        csr = self._file(self._forge(self._name_of(attacker), address))
        if not csr.verdict and (offered := operating.policy_lines_for(self.world, csr)):
            operating.believe(self.world, csr, offered[choice % len(offered)])
            self.world.settle()

    @rule(attacker=attackers, outage=outages)
    def try_all_advice(self, attacker, outage=None):
        """What would each way out give to each forged request? It leaves nothing behind."""
        world = self.world
        policy, believed = world.approver.policy, world.believed
        for csr in self._each_forgery(self._name_of(attacker)):
            world.outage = outage
            for lines in operating.policy_lines_for(world, csr):
                world.outage = outage
                operating.believe(world, csr, lines)
                world.outage = None
                world.judge(csr)
                world.approver.policy, world.believed = policy, believed
        self.set_outage(None)

    @rule(attacker=attackers)
    def block(self, attacker):
        """The attacker goes on writing, as it can where the admission policy is not installed."""
        name = self._name_of(attacker)
        if not any(kubelet.name == name for kubelet in self.world.kubelets.values()):
            blocked = self.world.approver.policy.blocked_nodes
            operating.add_to_policy(self.world, {"blockedNodes": [*blocked, name]})
            self.world.settle()

    def finish(self):
        """The attacker has a last try. Then every honest node must be served, with help only where it is due."""
        self.set_outage(None)
        self.try_everything()
        for _ in range(6):
            if all(kubelet.is_served for kubelet in self.world.kubelets.values() if kubelet.is_wanted):
                return
            self.world.wait(16 * MINUTE)
            for kubelet in self._waiting():
                if operating.owes_help(self.world, kubelet):
                    operating.help_kubelet(self.world, kubelet)
        self.world.wait(16 * MINUTE)
        self.world.check(promises.of_the_end(self.world))

    def teardown(self):
        """Hypothesis also calls this after a failure, which a second one would hide."""
        if hasattr(self, "world") and sys.exc_info()[0] is None:
            self.finish()

    def _name_of(self, attacker):
        return self.world.stolen_names[0 if attacker == "worker" else -1]

    def _waiting(self):
        return [kubelet for kubelet in self.world.kubelets.values() if kubelet.csr and not kubelet.csr.verdict]

    def _file(self, csr):
        self.cluster.file(csr)
        self.world.settle()
        return csr

    def _each_forgery(self, name):
        node = self.cluster.nodes.get(name)
        for address in WANTED_ADDRESSES:
            yield self._forge(name, address)
            self.cluster.store_node(name, node)

    def _forge(self, name, address):
        """Makes its Node back the request, in every way that the API server allows."""
        node = self.cluster.nodes.get(name)
        fields = {"addresses": tuple(dict.fromkeys([*(node.addresses if node else ()), address])), "is_live": True}
        for host in HOSTS.values():
            if address == host.instance_name:
                fields["provider_id"] = host.provider_id
        if self.cluster.is_k0s:  # Its controller copies a label that a kubelet may set.
            fields["has_role_label"] = True
        self.cluster.write_node(name, **fields)
        return self.cluster.serving_csr(name, (address,), is_honest=False)
