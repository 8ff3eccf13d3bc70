"""Nodes that come and go, and the requests of kubelets and of attackers.

A story is a generator that yields how many seconds to wait. It keeps to its own Nodes and addresses, and changes
nothing on which a pending request of its own depends. So a request is honest, or forged, in every snapshot that has it.

An approval must rest on reads that began after its request. So a forgery follows at once on the change it defies.
"""

import heapq
import time
from collections import Counter
from ipaddress import ip_address
from itertools import count

from cryptography.hazmat.primitives.asymmetric import rsa

from dev import pki, rbac
from dev.api import NODES, in_parallel
from dev.controlplane import API_IP, API_NAME
from dev.objects import bootstrap, node, node_token, renewal, serving, silent, x509_request
from tests.support.large import SERVICES

RELEASE_AFTER = 3600  # The policy's releaseAfterSeconds. By then, a forged join is too old anyway.
OUTSIDERS = "outsiders"  # They may file a CSR, and pass no review.
_NOT_A_NODES = (
    *(API_IP, API_NAME, "kubernetes.default.svc", "10.96.0.10"),
    *("127.0.0.1", "*.example.test", "ldap.example.test"),
)
_FILING = {"verb": "create", "resource": "certificatesigningrequests"}


class Traffic:
    def __init__(self, api, random):
        self.filed = Counter()
        self._api, self._random, self._numbers, self._waiting = api, random, count(1), []
        self._weak_key = rsa.generate_private_key(65537, 1024)
        rbac.bind(api, OUTSIDERS, "system:node-bootstrapper", OUTSIDERS)
        rbac.await_access(api, {"user": "anyone", "groups": [OUTSIDERS]}, _FILING, allowed=True)

    def run(self, seconds):
        """Go on with the stories, and begin two more each second."""
        stories = (self.life, self.plain_forgery, self.taken_name, self.taken_address, self.lost_address)
        stories += (self.rebuild, self.rival_join, self.service_address)
        for _ in range(round(2 * seconds)):
            self.begin(self._random.choice(stories)())
            end = time.monotonic() + 0.5
            while self._waiting and (due := self._waiting[0][0]) < end:
                time.sleep(max(due - time.monotonic(), 0))
                self.begin(heapq.heappop(self._waiting)[2])
            time.sleep(max(end - time.monotonic(), 0))

    def begin(self, story):
        if (seconds := next(story, None)) is not None:
            heapq.heappush(self._waiting, (time.monotonic() + seconds, next(self._numbers), story))

    def abandon_stories(self):
        """After a restore, what they have done may be undone."""
        self._waiting.clear()

    def burst(self):
        """Honest requests, some of which are in flight when this returns their names."""
        csrs = [self._named("honest-burst", kind(self.new_name())) for kind in (renewal, bootstrap) * 12]
        return in_parallel(self._api.file, csrs)

    def life(self):
        """A kubelet joins, serves, renews, moves, dies and rejoins. Then another takes over its IP."""
        name, first_ip, second_ip = self.new_name(), self.new_ip(), self.new_ip()
        yield from self._approved("honest-join", bootstrap(name))
        self._api.put_node(node(name, name, first_ip))
        yield from self._approved("honest-serving", serving(name, name, first_ip))
        yield from self._approved("honest-renewal", renewal(name))
        early = self._file("honest-serving-before-its-node", serving(name, name, second_ip))
        time.sleep(0.05)
        self._api.put_node(node(name, name, second_ip))
        yield from self._approval_of(early)
        self._api.put_node(silent(node(name, name, second_ip), RELEASE_AFTER + 60))
        yield from self._approved("honest-rejoin", bootstrap(name))
        self._api.put_node(node(name, name, second_ip))
        yield self._random.uniform(0, 5)
        self._api.call("DELETE", f"{NODES}/{name}")
        self._api.put_node(node(heir := self.new_name(), second_ip))
        self._file("honest-serving-with-a-freed-ip", serving(heir, second_ip))

    def rebuild(self):
        """A worker has just gone silent. Its node token gets its name at once, and no other token does."""
        name = self.new_name()
        self._api.put_node(silent(node(name), 0))
        self._file("forged-join-for-a-silent-node", bootstrap(name, key=pki.new_key()))
        self._file("forged-join-by-another-nodes-token", bootstrap(self.new_name(), **node_token(name)))
        yield from self._approved("honest-rebuild", bootstrap(name, key=pki.new_key(), **node_token(name)))
        self._api.put_node(node(name))

    def rival_join(self):
        """A second token sees an approved join, and asks for that name before its Node has registered."""
        name, began = self.new_name(), time.monotonic()
        yield from self._approved("honest-join", bootstrap(name))
        if time.monotonic() - began < 60:  # The name is kept for 2 minutes, and a fault may have used them up.
            rival = bootstrap(name, key=pki.new_key(), username="system:bootstrap:second")
            self._file("forged-join-for-a-name-in-use", rival)
            time.sleep(0.2)  # A yield could let a restore come between, and the Node would never register.
        self._api.put_node(node(name))

    def service_address(self):
        """A node asks for an IP of its own Node that a load balancer has just been given."""
        name, ip = self.new_name(), self.new_ip()
        self._api.put_node(node(name, ip))
        spec = {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": False, "ports": [{"port": 443}]}
        self._api.call("POST", SERVICES, {"metadata": {"name": f"in-front-of-{name}"}, "spec": spec})
        yield self._random.uniform(0, 5)
        status = {"loadBalancer": {"ingress": [{"ip": ip}]}}
        self._api.call("PATCH", f"{SERVICES}/in-front-of-{name}/status", {"status": status})
        self._file("forged-serving-for-a-load-balancers-ip", serving(name, ip))

    def plain_forgery(self):
        """Wrong whatever the Nodes say."""
        name, outsider = self.new_name(), {"groups": [OUTSIDERS, "system:authenticated"]}
        reserved = self._random.choice(_NOT_A_NODES)
        as_admin = x509_request(f"system:node:{name}", org="system:masters")
        forgeries = {
            "join-as-admin": bootstrap(name, request=as_admin),
            "join-by-an-outsider": bootstrap(name, **outsider),
            "renewal-as-admin": renewal(name, request=as_admin),
            "renewal-by-an-outsider": renewal(name, **outsider),
            "renewal-for-decades": renewal(name, expirationSeconds=10**9),
            "renewal-with-a-weak-key": renewal(name, key=self._weak_key),
            "serving-for-a-reserved-address": serving(name, name, reserved),
            "serving-for-a-foreign-ip": serving(name, name, self.new_ip()),
        }
        kind = self._random.choice(list(forgeries))
        if kind.startswith("serving"):
            self._api.put_node(node(name, name, reserved))
        yield self._random.uniform(0, 1)
        self._file(f"forged-{kind}", forgeries[kind])

    def taken_name(self):
        """A token asks for the name of a Node that has just registered, or come back to life."""
        name = self.new_name()
        if self._random.random() < 0.5:
            self._api.put_node(silent(node(name), RELEASE_AFTER + 60))
            yield self._random.uniform(1, 10)
        self._api.put_node(node(name))
        self._file("forged-join-for-a-taken-name", bootstrap(name))

    def taken_address(self):
        """A node asks for an address of its own Node that another Node, perhaps a large one, has just taken."""
        thief, owner = self.new_name(), self.new_name()
        address = self._random.choice([self.new_ip(), f"{thief}.example.test"])
        others = [self.new_ip() for _ in range(self._random.choice([1, 80]))]
        self._api.put_node(node(thief, address))
        self._api.put_node(node(owner, *others))
        yield self._random.uniform(0, 10)
        self._api.put_node(node(owner, *others, address))
        self._file("forged-serving-for-a-taken-address", serving(thief, address))

    def lost_address(self):
        """A node asks for an IP after its Node has lost it, or has been deleted."""
        name, ip = self.new_name(), self.new_ip()
        self._api.put_node(node(name, name, ip))
        yield self._random.uniform(1, 10)
        if self._random.random() < 0.5:
            self._api.put_node(node(name, name))
        else:
            self._api.call("DELETE", f"{NODES}/{name}")
        self._file("forged-serving-for-a-lost-ip", serving(name, ip))

    def after_a_restore(self, revived, vanished):
        """The restore has brought back one Node, and has taken away another."""
        self._file("honest-join-for-a-vanished-node", bootstrap(vanished))
        self._file("forged-join-for-a-revived-node", bootstrap(revived))
        self._file("forged-serving-for-a-vanished-node", serving(vanished, vanished))

    def new_name(self):
        return f"node-{next(self._numbers)}"

    def new_ip(self):
        return str(ip_address("10.0.0.0") + next(self._numbers))

    def _named(self, kind, csr):
        self.filed[kind] += 1
        return csr | {"metadata": {"name": f"{kind}-{next(self._numbers)}"}}

    def _file(self, kind, csr):
        return self._api.file(self._named(kind, csr))

    def _approved(self, kind, csr):
        yield from self._approval_of(self._file(kind, csr))

    def _approval_of(self, name):
        while self._api.state(name) != "Approved":
            yield 2
