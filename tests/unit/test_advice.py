"""Follows the advice for every reason code: the honest node is then approved, and a third party is not.

Policy lines and commands are taken from the printed advice. Where it only has words, the scenario quotes them.
"""

import re
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from csr_approver.commands.advice import advise, combine
from csr_approver.commands.advice.table import REASONS
from csr_approver.core.decision import Decision, Verdict
from csr_approver.core.reasons import Reason
from csr_approver.policy.file import validate_policy
from csr_approver.policy.warnings import warnings_about
from dev.cluster_api import machine
from dev.objects import BOOTSTRAP_GROUP, CONTROL_PLANE, bootstrap, node, renewal, serving, x509_request
from tests.support.advice import merged, step_about, steps_in
from tests.support.judging import FAILING, evaluated, outcome, service, table

VIP, NAT = "10.10.0.10", "10.0.2.15"
CERTIFICATE = ("kubernetes", "kubernetes.default.svc", "localhost", "10.96.0.1", "api.example.com", VIP)
OTHER_TOKEN = {"username": "system:bootstrap:zzzzzz", "groups": ["system:bootstrappers", BOOTSTRAP_GROUP]}
REVIEWS = {"nodeclient": BOOTSTRAP_GROUP, "selfnodeclient": "system:nodes", "selfnodeserver": "system:nodes"}


class Cluster:
    """A cluster made of plain values, on which the advised commands have their effect."""

    def __init__(self):
        self.nodes, self.policy, self.world = {}, {}, {"api": CERTIFICATE}
        self.grants, self.roles, self.by_hand, self.deleted_secrets = set(REVIEWS.items()), {}, {}, []
        self.followed, self.token = set(), None

    def kubelet(self, name, *addresses, **options):
        """Registers a Node, and returns the serving request that its kubelet files."""
        self.nodes[name] = node(name, *addresses, **options)
        return serving(name, *addresses)

    def _judging(self, csr):
        reviews = {name: any((name, group) in self.grants for group in csr["spec"]["groups"]) for name in REVIEWS}
        return {"policy": self.policy, "reviews": reviews} | self.world

    def outcome(self, csr):
        return self.by_hand.get(csr["metadata"]["name"]) or outcome(csr, *self.nodes.values(), **self._judging(csr))

    def approves(self, *csrs):
        return all(self.outcome(csr) == "approve" for csr in csrs)

    def third_node_gets(self, *addresses):
        """Whether a node that writes any one of these into its Node gets a certificate for it."""
        got = [self.approves(self.kubelet("third", address)) for address in addresses]
        del self.nodes["third"]
        return any(got)

    def evaluate(self, csr):
        return evaluated(csr, *self.nodes.values(), **self._judging(csr))

    def advice(self, csr, decision=None):
        evaluation = self.evaluate(csr)
        if decision:
            evaluation = replace(evaluation, decision=decision)
        self.followed.add(evaluation.decision.reason)
        return advise(evaluation)

    def follow(self, csr, words):
        return self.apply(self.advice(csr), words)

    def apply(self, advice, words):
        step = step_about(str(advice), words)
        self.policy = merged(self.policy, step.policy)
        assert list(warnings_about(validate_policy(self.policy, "the advice"))) == []
        for command in step.commands:
            self._run(command)
        return step.text

    def _run(self, command):
        match command:
            case ["csr-approver", "approve" | "deny" as verdict, name, "--reason", _]:
                self.by_hand[name] = verdict
            case ["kubectl", "certificate", "approve", name]:
                self.by_hand[name] = "approve"
            case ["kubectl", "delete", "node", name]:
                del self.nodes[name]
            case ["kubectl", "label", "node", name, label]:
                self.nodes[name]["metadata"]["labels"][label.removesuffix("=")] = ""
            case ["kubectl", "create", "clusterrole", role, "--verb=create", resource]:
                self.roles[f"--clusterrole={role}"] = resource.partition("/")[2]
            case ["kubectl", "create", "clusterrolebinding", _, role, group]:
                self.grants.add((self.roles[role], group.removeprefix("--group=")))
            case ["kubectl", "-n", "kube-system", "delete", "secret", name]:
                self.deleted_secrets.append(name)
            case ["kubeadm", "token", "create", "--ttl", _, "--print-join-command", "--groups", groups]:
                # As kubeadm and the API server check them
                assert all(re.fullmatch("system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]", g) for g in groups.split(","))
                groups = ["system:bootstrappers", *groups.split(",")]
                self.token = {"username": "system:bootstrap:newone", "groups": groups}
            case _:
                raise AssertionError(f"unknown command: {command}")


SCENARIOS = []


def scenario(*reasons):
    """Registers a function that follows the advice for these reasons."""

    def register(function):
        SCENARIOS.append(pytest.param(function, set(reasons), id=function.__name__))
        return function

    return register


# The API server's addresses


@scenario(Reason.API_SERVER_ADDRESS)
def control_plane_nodes_share_the_vip_once_labelled_and_a_worker_blocks_neither(cluster):
    first = cluster.kubelet("cp-1", "10.10.0.1", VIP, labels=CONTROL_PLANE)
    second, worker = cluster.kubelet("cp-2", "10.10.0.2", VIP), cluster.kubelet("w1", "10.10.0.21", VIP)
    cluster.follow(second, "give it the control-plane label")
    assert cluster.approves(first, second)
    assert cluster.outcome(worker) == "hold APIServerAddress"
    first_two = " ".join(cluster.advice(worker).cause[:2])
    assert "label" not in first_two
    assert "docs/guides/compromised-node.md" in first_two
    cluster.follow(worker, "A worker must not have")
    assert cluster.approves(cluster.kubelet("w1", "10.10.0.21"))
    assert not cluster.third_node_gets(VIP)


@scenario(Reason.API_SERVER_ADDRESS)
def on_k0s_the_label_is_one_that_no_kubelet_can_set(cluster):
    cluster.world["version"] = "v1.34.3+k0s"
    request = cluster.kubelet("controller", "10.10.0.1", VIP, labels=CONTROL_PLANE)
    cluster.follow(request, "a label that no kubelet can set")
    assert cluster.policy["controlPlaneLabel"].startswith("node-restriction.kubernetes.io/")
    assert cluster.approves(request)
    assert not cluster.approves(cluster.kubelet("w1", VIP, labels=CONTROL_PLANE))


@scenario(Reason.API_SERVER_ADDRESS)
def no_label_is_trusted(cluster):
    cluster.policy = {"controlPlaneLabel": ""}
    requests = [cluster.kubelet(f"cp-{n}", f"10.10.0.{n}", VIP) for n in (1, 2)]
    for request in requests:
        cluster.follow(request, "If the node runs an API server")
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets(VIP)


def kubekey(cluster):
    cluster.world["api"] += ("w1", "w1.cluster.local", "10.10.0.21", "w2", "w2.cluster.local", "10.10.0.22")
    return [cluster.kubelet(f"w{n}", f"w{n}", f"10.10.0.2{n}") for n in (1, 2)]


@scenario(Reason.API_SERVER_ADDRESS)
def the_certificate_lists_every_worker_and_they_are_fixed_one_by_one(cluster):
    workers = kubekey(cluster)
    for worker in workers:
        cluster.follow(worker, "the certificate lists workers")
    assert cluster.approves(*workers)
    assert not cluster.third_node_gets("w1", "10.10.0.22", VIP, "10.96.0.1", "api.example.com")


@scenario(Reason.API_SERVER_ADDRESS)
def the_certificate_lists_every_worker_and_one_line_fixes_all(cluster):
    workers = kubekey(cluster)
    advice = [cluster.advice(worker) for worker in workers]
    assert advice[0].cause == advice[1].cause
    cluster.apply(combine(advice), "the certificate lists workers")
    assert cluster.approves(*workers)
    assert not cluster.third_node_gets("w1", "10.10.0.22", VIP, "10.96.0.1", "api.example.com")


@scenario(Reason.API_SERVER_ADDRESS)
def the_certificate_has_a_wildcard(cluster):
    cluster.world["api"] += ("*.wild.example", "*.*.odd")
    cluster.world["host"] = "api.wild.example"
    first, second = (cluster.kubelet(f"w{n}.wild.example", f"w{n}.wild.example", f"10.10.0.2{n}") for n in (1, 2))
    message = cluster.evaluate(first).decision.message
    assert "under *.wild.example" in message
    assert "serving.apiServerAddresses" in message
    assert "every name that clients use" in cluster.follow(first, "has a wildcard")
    assert cluster.approves(first, second)
    cluster.world["host"] = "10.96.0.1"
    assert not cluster.third_node_gets("w1.wild.example", "api.wild.example", VIP)


@scenario(Reason.API_SERVER_UNKNOWN)
def the_certificate_cannot_be_read(cluster):
    cluster.world["api"] = FAILING
    request = cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "list the API server's names and IPs in serving.apiServerAddresses")
    cluster.policy = {"serving": {"apiServerAddresses": [VIP]}}
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21", VIP)


# Other nodes' addresses


@scenario(Reason.ADDRESS_CONFLICT, Reason.API_SERVER_ADDRESS)
def every_vms_only_ip_is_the_nat_address(cluster):
    for certificate in (CERTIFICATE, (*CERTIFICATE, NAT)):
        cluster.world["api"] = certificate
        requests = [cluster.kubelet(f"vm{n}", f"vm{n}", NAT) for n in (1, 2)]
        assert (
            "sharedAddresses" not in f"{cluster.advice(requests[0])} {cluster.evaluate(requests[0]).decision.message}"
        )
        cluster.follow(requests[0], "set the kubelet's --node-ip")
        assert cluster.approves(*[cluster.kubelet(f"vm{n}", f"vm{n}", f"192.168.56.{n}") for n in (1, 2)])
        assert not cluster.third_node_gets("192.168.56.1")


@scenario(Reason.ADDRESS_CONFLICT)
def workers_have_their_own_ips_and_one_public_address(cluster):
    requests = [cluster.kubelet(f"w{n}", f"10.10.0.2{n}", "198.51.100.7") for n in (1, 2)]
    assert "Any node can then get" in cluster.follow(requests[0], "NAT address")
    assert cluster.approves(*requests)
    assert cluster.third_node_gets("198.51.100.7")
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.ADDRESS_CONFLICT)
def the_control_planes_vip_is_not_in_the_certificate(cluster):
    requests = [cluster.kubelet(f"cp-{n}", f"10.10.0.{n}", "10.10.0.99", labels=CONTROL_PLANE) for n in (1, 2)]
    cluster.follow(requests[0], "the control plane's VIP")
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets("10.10.0.99", VIP)


@scenario(Reason.ADDRESS_CONFLICT)
def behind_a_proxy_the_vip_is_not_known_as_the_api_servers(cluster):
    cluster.world |= {"api": ("rancher.example.com",), "endpoints": ("10.10.0.1", "10.10.0.2")}
    requests = [cluster.kubelet(f"cp-{n}", f"10.10.0.{n}", VIP, labels=CONTROL_PLANE) for n in (1, 2)]
    cluster.follow(requests[0], "first list the API server's addresses in serving.apiServerAddresses")
    cluster.policy = {"serving": {"apiServerAddresses": ["10.96.0.1", VIP]}}
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets(VIP, "10.96.0.1")


@scenario(Reason.ADDRESS_CONFLICT)
def a_new_machine_has_the_ip_of_one_that_is_gone(cluster):
    cluster.kubelet("old", "10.10.0.21")
    request = cluster.kubelet("new", "10.10.0.21")
    cluster.follow(request, "delete that Node")
    del cluster.nodes["old"]
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.ADDRESS_CONFLICT)
def a_neighbour_lies(cluster):
    request, lie = cluster.kubelet("w1", "w1", "10.10.0.21"), cluster.kubelet("liar", "10.10.0.21")
    assert "docs/guides/compromised-node.md" in cluster.follow(request, "If the other Node is lying")
    cluster.policy = {"blockedNodes": ["liar"]}
    assert cluster.approves(request)
    assert not cluster.approves(lie)


@scenario(Reason.NODE_BLOCKED)
def a_blocked_machine_is_rebuilt(cluster):
    cluster.policy = {"blockedNodes": ["w1"]}
    cluster.kubelet("w1", "10.10.0.21")
    assert "docs/guides/compromised-node.md" in cluster.follow(bootstrap("w1"), "a new name")
    assert cluster.approves(bootstrap("w2"))
    assert cluster.approves(cluster.kubelet("w2", "10.10.0.21"))
    assert not cluster.approves(renewal("w1"))
    assert "approve it by hand" not in str(advise(cluster.evaluate(serving("w1", "w1", username="admin", groups=[]))))


@scenario(Reason.ADDRESS_CONFLICT)
def a_virtual_kubelet_runs_on_a_workers_host(cluster):
    requests = cluster.kubelet("w1", "w1", "10.10.0.21"), cluster.kubelet("virtual-1", "10.10.0.21")
    cluster.apply(combine([cluster.advice(request) for request in requests]), "If both Nodes are on one host")
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.ADDRESS_CONFLICT)
def the_node_itself_is_gone_and_another_has_its_ip(cluster):
    ghost, request = cluster.kubelet("old", "10.10.0.21", ready="Unknown"), cluster.kubelet("new", "10.10.0.21")
    assert "Node old does not report" in cluster.evaluate(ghost).decision.message
    assert not any(fix.policy for fix in cluster.advice(ghost).fixes)
    cluster.follow(ghost, "delete this Node")
    assert list(cluster.nodes) == ["new"]
    assert cluster.approves(request)


# Names and Services


def pool(cluster, name):
    return [cluster.kubelet(f"w{n}", f"w{n}", name.format(n), f"10.10.0.2{n}") for n in (1, 2, 3)]


@scenario(Reason.FOREIGN_NAME)
def a_pool_has_a_second_name_and_one_nodes_advice_fits_all(cluster):
    requests = pool(cluster, "mgmt-w{}.corp.test")
    assert "replace the default rule" in cluster.follow(requests[0], "If a whole pool")
    assert cluster.approves(*requests, cluster.kubelet("db", "db"))
    assert not cluster.third_node_gets("mgmt-w1.corp.test", "mgmt-w9.corp.test", "ldap.corp.test", "third.other")


@scenario(Reason.FOREIGN_NAME, Reason.DNS_NAME_NOT_ALLOWED)
def a_pattern_for_nodes_with_fqdns_gives_each_only_its_own_names(cluster):
    def web(n, *more):
        return cluster.kubelet(f"web-{n}.corp.test", f"web-{n}.corp.test", f"ilo-web-{n}.lab", *more)

    cluster.follow(web(1), "If a whole pool")
    cluster.follow(web(1, "web-1"), "If the name is the node's own")
    assert cluster.policy["serving"]["dnsNames"] == ["{node}", r"ilo-{shortName}\.lab", "{shortName}"]
    assert cluster.approves(web(4, "web-4"))
    assert not cluster.approves(web(4, "web-99"))


@scenario(Reason.FOREIGN_NAME)
def a_node_copies_its_neighbours_provider_id(cluster):
    request, theft = cluster.kubelet("w1", "i-0abc.ec2.internal"), cluster.kubelet("thief", "i-0abc.other")
    for item in cluster.nodes.values():
        item["spec"] = {"providerID": "aws:///zone/i-0abc"}
    assert not any(fix.policy for fix in cluster.advice(theft).fixes)
    cluster.follow(request, "one has copied the other's providerID")
    cluster.policy = {"blockedNodes": ["thief"]}
    assert cluster.approves(request)
    assert not cluster.approves(theft)


@scenario(Reason.FOREIGN_NAME)
def each_node_has_a_public_name(cluster):
    requests = pool(cluster, "play{}.games.test")
    assert "dnsNames" not in str(cluster.advice(requests[0]))  # No pattern could tie play1 to w1.
    cluster.apply(combine([cluster.advice(request) for request in requests]), "If the name is the node's own")
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets("play1.games.test", "play9.games.test")


@scenario(Reason.SERVICE_ADDRESS)
def a_pool_is_named_like_the_pods_of_a_headless_service(cluster):
    cluster.world["services"] = [service("lab", ip="None"), service("vault", "vault")]
    requests = [cluster.kubelet(f"server{n}.lab", f"server{n}.lab", f"10.10.0.2{n}") for n in (1, 2)]
    assert "even if a Service has it" in cluster.follow(requests[0], "If all your nodes are really named so")
    assert cluster.policy == {}
    cluster.policy = {"bootstrap": {"nodeNames": [r"server[0-9]+\.lab"]}}
    assert cluster.approves(*requests)
    assert not cluster.approves(cluster.kubelet("vault.vault", "vault.vault"))
    assert not cluster.third_node_gets("third.lab")


@scenario(Reason.SERVICE_ADDRESS)
def a_headless_service_is_named_like_the_nodes_domain(cluster):
    cluster.world["services"] = [service("lan", ip="None"), service("vault-internal", ip="None")]
    requests = [cluster.kubelet(f"server{n}", f"server{n}", f"server{n}.lan", f"10.10.0.2{n}") for n in (1, 2)]
    cluster.follow(requests[0], "If all your nodes are really named so")
    cluster.policy = {"bootstrap": {"nodeNames": ["server[0-9]+"]}, "serving": {"dnsNames": [r"{node}(\.lan)?"]}}
    assert cluster.approves(*requests)
    assert not cluster.approves(cluster.kubelet("vault-0", "vault-0.lan"))
    assert not cluster.approves(cluster.kubelet("server3", "server3.vault-internal"))


@scenario(Reason.SERVICE_ADDRESS)
def the_nodes_network_overlaps_the_service_cidr(cluster):
    cluster.world |= {"services": [service("web", ip="10.10.0.99")], "service_cidrs": ("10.0.0.0/12",)}
    requests = pool(cluster, "w{}.corp.test")
    cluster.follow(requests[0], "overlaps the ServiceCIDR")
    assert cluster.policy == {}
    cluster.policy = {"serving": {"ipRanges": ["10.10.0.0/24"]}}
    assert cluster.approves(*requests)
    assert not cluster.third_node_gets("10.10.0.99", "10.10.0.21", "10.11.0.1")


@scenario(Reason.SERVICE_ADDRESS)
def a_load_balancer_has_just_one_nodes_ip_and_another_kubelet_picked_a_vip(cluster):
    cluster.world["services"] = [service("a", ingress=["10.10.0.21"]), service("b", ingress=["10.10.0.99"])]
    request = cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "If the address really is the node's")
    cluster.follow(cluster.kubelet("w2", "10.10.0.99"), "Correct the node's addresses")
    assert cluster.approves(request, cluster.kubelet("w2", "10.10.0.22"))
    assert not cluster.third_node_gets("10.10.0.21", "10.10.0.99")


# A node's own addresses


@scenario(Reason.RESERVED_ADDRESS)
def a_node_is_named_after_loopback(cluster):
    for name, ip in (("localhost", "10.10.0.21"), ("localhost.localdomain", "10.10.0.22")):
        request = cluster.kubelet(name, name, ip)
        cluster.follow(request, "If you cannot rename the machine")
        assert cluster.approves(request)
        assert not cluster.third_node_gets(name, ip)


@scenario(Reason.RESERVED_ADDRESS, Reason.MALFORMED_NAME)
def a_node_reports_an_address_that_no_node_may_have(cluster):
    for address in ("127.0.0.1", "*.example.com"):
        cluster.follow(cluster.kubelet("w1", address), "Correct the node's addresses")
        assert cluster.approves(cluster.kubelet("w1", "10.10.0.21"))
        assert not cluster.third_node_gets(address, "10.10.0.21")


@scenario(Reason.RESERVED_ADDRESS)
def too_much_is_reserved(cluster):
    cluster.policy = {"serving": {"reservedAddresses": ["10.10.0.0/24"]}}
    request = cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "narrow it")
    cluster.policy = {"serving": {"reservedAddresses": ["10.10.0.0/28"]}}
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21", "10.10.0.1")


@scenario(Reason.NODE_NOT_FOUND)
def the_node_registers_late(cluster):
    request = serving("w1", "10.10.0.21")
    cluster.follow(request, "judged again when the Node registers")
    cluster.kubelet("w1", "10.10.0.21")
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.ADDRESS_NOT_ON_NODE)
def the_nodes_address_changed(cluster):
    for deny, words in (("stale", "wait: the old request is denied"), ("never", "deny this request")):
        cluster.policy, cluster.world["age"] = {"deny": deny}, 0
        old, new = cluster.kubelet("w1", "10.10.0.21"), cluster.kubelet("w1", "10.10.0.22")
        cluster.follow(old, words)
        cluster.world["age"] = 30
        assert cluster.outcome(old).startswith("deny")
        assert cluster.approves(new)
        assert not cluster.third_node_gets("10.10.0.22")


@scenario(Reason.DNS_NAME_NOT_ALLOWED, Reason.IP_NOT_ALLOWED)
def the_policy_lacks_a_domain_and_a_family(cluster):
    cluster.policy = {"deny": "rejected", "serving": {"dnsNames": ["{node}"], "ipRanges": ["10.10.0.0/24"]}}
    request = cluster.kubelet("w1", "w1", "w1.corp.test", "rack.test", "10.10.0.21", "2001:db8::21")
    assert "keep it from other nodes" in cluster.follow(request, "If the name is the node's own")
    assert "Any node can ask" in cluster.follow(request, "If the IP is the node's own")
    assert cluster.approves(request, cluster.kubelet("w2", "w2.corp.test", "10.10.0.22"))
    del cluster.nodes["w1"]
    assert not cluster.third_node_gets("w1.corp.test", "w9.corp.test", "rack.test", "rack-test", "2001:db8::21")


@scenario(Reason.NOT_IN_INVENTORY, Reason.INVENTORY_CONFLICT)
def the_inventory_is_out_of_date(cluster):
    cluster.policy = {"serving": {"inventory": {"w1": ["w1"], "gone": ["10.10.0.22"]}}}
    first, second = cluster.kubelet("w1", "w1", "10.10.0.21"), cluster.kubelet("w2", "10.10.0.22")
    cluster.follow(first, "If the node's addresses have changed")
    cluster.follow(second, "move it in serving.inventory")
    inventory = cluster.policy["serving"]["inventory"]
    inventory["w2"] = inventory.pop("gone")
    assert cluster.approves(first, second)
    assert not cluster.third_node_gets("10.10.0.21", "10.10.0.22")


@scenario(Reason.DNS_MISMATCH, Reason.DNS_UNANSWERED)
def dns_fails_and_then_is_wrong(cluster):
    cluster.policy, cluster.world["dns"] = {"serving": {"resolveDNS": True}}, {"w1": FAILING}
    request = cluster.kubelet("w1", "w1", "10.10.0.21")
    for words, ip in (("Check the name servers", "10.10.0.99"), ("correct the DNS records", "10.10.0.21")):
        cluster.follow(request, words)
        cluster.world["dns"] = {"w1": (ip,)}
    assert cluster.approves(request)
    assert not cluster.approves(cluster.kubelet("third", "w1", "10.10.0.21"))


# Machines


def with_machines(cluster, *machines):
    """The third node has a Machine too, so that the policy lines are all that could let it in."""
    cluster.policy = merged(cluster.policy, {"machines": {"enabled": True}})
    cluster.world["machines"] = [*machines, machine("third", "10.10.0.33")]


@scenario(Reason.MACHINES_UNKNOWN)
def the_management_cluster_is_down_for_a_while(cluster):
    with_machines(cluster)
    cluster.world["machines"], request = FAILING, bootstrap("w1")
    cluster.follow(request, "Check that the management cluster answers")
    with_machines(cluster, machine("w1"))
    assert cluster.approves(request)
    assert not cluster.approves(bootstrap("invented"))


@scenario(Reason.NO_MACHINE, Reason.ADDRESS_NOT_ON_MACHINE)
def nodes_use_domains_that_their_machines_lack(cluster):
    with_machines(cluster, machine("w1", "10.10.0.21"), machine("w2"))
    request = cluster.kubelet("w1.corp.test", "w1.corp.test", "w1.lab.test", "10.10.0.21")
    assert "exempt" not in str(cluster.advice(request))
    for _ in range(2):
        cluster.follow(request, "If the domain is your nodes' own")
    assert cluster.approves(request, bootstrap("w2.corp.test"))
    assert not cluster.approves(bootstrap("invented.corp.test"))
    assert not cluster.third_node_gets("w2.corp.test", "vault.corp.test")


@scenario(Reason.NO_MACHINE)
def a_pool_has_no_machines_and_another_machine_gets_its_name_late(cluster):
    with_machines(cluster, machine("m1"))
    late, pooled = bootstrap("ip-10-10-0-21"), bootstrap("pool-1.test")
    cluster.follow(late, "when a Machine gets this name")
    assert "wait" not in str(cluster.advice(late))
    with_machines(cluster, machine("m1", "ip-10-10-0-21"))
    assert "Anyone who has a token" in cluster.follow(pooled, "exempt its name")
    assert cluster.approves(late, pooled)
    assert not cluster.approves(bootstrap("pool-1-test"))


@scenario(Reason.NO_MACHINE)
def hosts_have_a_prefix_or_lack_their_machines_domain(cluster):
    with_machines(cluster, machine("a1", node_ref="bm-a1"), machine("a2"), machine("m1", "heron.maas"))
    cluster.follow(renewal("bm-a1"), "If your provider names every host so")
    cluster.follow(bootstrap("heron"), "If the domain is your nodes' own")
    assert cluster.approves(renewal("bm-a1"), bootstrap("bm-a2"), bootstrap("heron"))
    assert not cluster.approves(bootstrap("bm-invented"))


@scenario(Reason.NO_MACHINE)
def the_machines_name_is_also_part_of_the_prefix(cluster):
    with_machines(cluster, machine("b", node_ref="bm-b"), machine("c"))
    cluster.follow(renewal("bm-b"), "If your provider names every host so")
    assert cluster.approves(renewal("bm-b"), bootstrap("bm-c"))


@scenario(Reason.NO_MACHINE)
def hosts_name_themselves_at_random(cluster):
    with_machines(cluster, machine("m1", node_ref="talos-k3x-9fq"), machine("m2"))
    assert not any(fix.policy for fix in cluster.advice(renewal("talos-k3x-9fq")).fixes)
    cluster.follow(renewal("talos-k3x-9fq"), "each host after its Machine")
    assert cluster.approves(bootstrap("m2"))
    assert not cluster.approves(bootstrap("talos-abc-def"))


@scenario(Reason.SEVERAL_MACHINES)
def a_host_is_used_again_while_its_old_machine_is_there(cluster):
    with_machines(cluster, machine("old", "host-7"), machine("new", "host-7"))
    request = bootstrap("host-7")
    cluster.follow(request, "wait until it is gone")
    with_machines(cluster, machine("new", "host-7"))
    assert cluster.approves(request)
    assert not cluster.approves(bootstrap("old"))


@scenario(Reason.MACHINE_TAKEN)
def a_machine_rejoins(cluster):
    with_machines(cluster, machine("w1", node_ref="w1"))
    request = bootstrap("w1")
    cluster.follow(request, "If you are rejoining")
    assert cluster.approves(request)
    assert not cluster.approves(bootstrap("w1", **OTHER_TOKEN))


@scenario(Reason.MACHINE_TAKEN)
def another_node_took_the_provider_id(cluster):
    with_machines(cluster, machine("w1", node_ref="thief"))
    cluster.follow(bootstrap("w1"), "let Cluster API replace the Machine")
    with_machines(cluster, machine("w2"))
    assert cluster.approves(bootstrap("w2"))
    assert not cluster.approves(renewal("thief"))


@scenario(Reason.MACHINE_DELETING)
def a_drain_is_stuck(cluster):
    with_machines(cluster, machine("w1", "10.10.0.21", deletionTimestamp="2026-01-01T00:00:00Z"))
    request = cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "If its drain is stuck")
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.REQUEST_BEFORE_MACHINE)
def a_machine_was_moved(cluster):
    with_machines(cluster, machine("w1"))
    old = bootstrap("w1")
    old["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    cluster.follow(old, "restart the kubelet")
    assert cluster.approves(bootstrap("w1"))
    assert not cluster.approves(old)


@scenario(Reason.ADDRESS_NOT_ON_MACHINE)
def a_machine_gets_its_ip_late_and_never_that_of_the_vpn(cluster):
    with_machines(cluster, machine("w1"))
    request = cluster.kubelet("w1", "10.10.0.21", "100.64.0.21")
    assert "extraRanges" not in str(cluster.advice(request))
    cluster.follow(request, "lists no IP yet, so wait")
    with_machines(cluster, machine("w1", "10.10.0.21"))
    assert "Any node can then ask" in cluster.follow(request, "such as a VPN")
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21", "100.64.0.21", "100.64.0.22")


@scenario(Reason.ADDRESS_NOT_ON_MACHINE)
def a_node_with_a_machine_lists_its_neighbours_ip(cluster):
    with_machines(cluster, machine("w1", "10.10.0.21"), machine("liar", "10.10.0.22"))
    request, lie = cluster.kubelet("w1", "10.10.0.21"), cluster.kubelet("liar", "10.10.0.22", "10.10.0.21")
    assert "extraRanges" not in str(cluster.advice(lie))
    cluster.follow(lie, "treat it as compromised")
    assert cluster.approves(request)
    assert cluster.outcome(lie) == "deny"


# Who asks


@scenario(Reason.NOT_AUTHORIZED)
def nodes_lack_their_roles(cluster):
    cluster.grants.clear()
    for request in (cluster.kubelet("w1", "10.10.0.21"), renewal("w1")):
        cluster.follow(request, "Nodes lack the role")
        assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21")
    assert cluster.outcome(renewal("free", username="system:node:third")) == "hold NotAuthorized"


@scenario(Reason.NOT_AUTHORIZED)
def a_token_lacks_its_role(cluster):
    cluster.grants.clear()
    first, second = bootstrap("w1"), bootstrap("w2")
    cluster.follow(first, "approve it by hand")
    assert cluster.approves(first)
    assert not cluster.approves(bootstrap("w1", **OTHER_TOKEN))
    assert "Anyone who has such a token" in cluster.follow(second, "grant the role")
    assert cluster.approves(second)
    assert not cluster.approves(bootstrap("w2", groups=["system:bootstrappers", "system:bootstrappers:other"]))


@scenario(Reason.NOT_AUTHORIZED)
def a_node_was_renamed(cluster):
    request = renewal("new", username="system:node:old")
    assert "bootstrap it again" in cluster.follow(request, "The node was renamed")
    assert cluster.outcome(request) == "deny"
    assert cluster.approves(bootstrap("new"))
    assert cluster.outcome(renewal("new", username="system:node:third")) == "hold NotAuthorized"


@scenario(Reason.NOT_AUTHORIZED, Reason.RECOGNIZER_DISABLED)
def recognizers_are_off(cluster):
    cluster.policy = {"recognizers": ["node-client"]}
    requests = renewal("w1"), cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(requests[0], "the recognizer for renewals is off")
    cluster.follow(requests[1], "add its recognizer to `recognizers`")
    cluster.policy["recognizers"].append("node-serving")
    assert cluster.approves(*requests)
    assert not cluster.approves(renewal("free", username="system:node:third"))
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.NODE_NAME_NOT_ALLOWED)
def a_new_name_joins(cluster):
    cluster.policy = {"bootstrap": {"nodeNames": ["w[0-9]"]}}
    request = bootstrap("db.corp")
    assert not any(fix.policy for fix in cluster.advice(request).fixes)
    cluster.follow(request, "If this machine should join")
    assert cluster.approves(bootstrap("db.corp", **cluster.token), bootstrap("w1"))
    assert not cluster.approves(request)
    assert not cluster.approves(bootstrap("db-corp", **cluster.token))


@scenario(Reason.NODE_IS_LIVE, Reason.NODE_EXISTS)
def a_worker_is_rebuilt(cluster):
    for ready, mode in (("True", "live"), ("Unknown", "all")):
        cluster.policy = {"bootstrap": {"protectNodes": mode}}
        cluster.kubelet("w1", "10.10.0.21", ready=ready)
        assert "wait" not in str(cluster.advice(bootstrap("w1")))
        assert "keep its Node" in cluster.follow(bootstrap("w1"), "If you are rebuilding")
        cluster.kubelet("w1", "10.10.0.21", ready="Unknown")
        assert cluster.approves(bootstrap("w1", **cluster.token))
    assert not cluster.approves(bootstrap("w1", **OTHER_TOKEN))


@scenario(Reason.NODE_IS_LIVE)
def a_node_token_comes_before_the_old_machine_is_off(cluster):
    cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(bootstrap("w1"), "If you are rebuilding")
    request = bootstrap("w1", **cluster.token)
    assert "kubeadm token create" not in str(cluster.advice(request))
    cluster.follow(request, "shut the old one down")
    go_silent(cluster, "w1", request)
    assert cluster.approves(request)
    assert not cluster.approves(bootstrap("w1"))


def go_silent(cluster, name, request):
    """Just as the request is filed."""
    since = request["metadata"]["creationTimestamp"]
    cluster.nodes[name]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown", "lastTransitionTime": since}]


@scenario(Reason.NODE_IS_LIVE, Reason.ADDRESS_CONFLICT)
def a_silent_worker_gives_up_its_name_and_its_ip_by_itself(cluster):
    for request in (bootstrap("old"), cluster.kubelet("new", "10.10.0.21")):
        cluster.kubelet("old", "10.10.0.21")
        go_silent(cluster, "old", request)
        cluster.world["age"] = 0
        assert "that ends at" in cluster.evaluate(request).decision.message
        assert "wait" in cluster.advice(request).fixes[0].text
        assert not any(fix.policy for fix in cluster.advice(request).fixes)
        cluster.world["age"] = 600
        assert cluster.approves(request)


@scenario(Reason.NODE_IS_LIVE)
def a_name_is_too_long_for_a_node_token(cluster):
    longest, too_long = (".".join(["a" * 60] * 4) + "." + "b" * n for n in (7, 8))
    for name in (longest, too_long):
        cluster.kubelet(name, "10.10.0.21")
    cluster.follow(bootstrap(longest), "If you are rebuilding")
    request = bootstrap(too_long)
    assert "kubeadm" not in str(cluster.advice(request))
    cluster.follow(request, "too long for a node token")
    assert cluster.approves(request)


@scenario(Reason.REQUEST_TOO_OLD)
def a_join_has_waited_too_long(cluster):
    cluster.world["age"] = 1200
    assert "csr-approver approve" not in str(cluster.advice(bootstrap("w1")))
    cluster.follow(bootstrap("w1"), "restart its kubelet")
    cluster.follow(bootstrap("w1"), "give it a new token")
    cluster.world["age"] = 0
    assert cluster.approves(bootstrap("w1"), bootstrap("w1", **cluster.token))


@scenario(Reason.WRONG_NODE_TOKEN, Reason.NOT_AUTHORIZED)
def a_node_token_is_required_and_is_made_wrongly_twice(cluster):
    cluster.policy = {"bootstrap": {"requireNodeToken": True}}
    cluster.follow(bootstrap("w1"), "give it a token for that")
    for_the_short_name = bootstrap("w1.corp.test", **cluster.token)
    cluster.follow(for_the_short_name, "--node-name")
    assert cluster.approves(bootstrap("w1", **cluster.token))
    without_the_default = bootstrap("w2", groups=["system:bootstrappers", "system:bootstrappers:node:w2"])
    assert "grant the role" not in str(cluster.advice(without_the_default))
    cluster.follow(without_the_default, "make one with both")
    assert cluster.approves(bootstrap("w2", **cluster.token))
    assert not cluster.approves(for_the_short_name)


@scenario(Reason.JOIN_IN_PROGRESS)
def a_kubelet_restarts_while_it_joins(cluster):
    first, second = (bootstrap("w1", key=ec.generate_private_key(ec.SECP256R1())) for _ in range(2))
    first["metadata"]["resourceVersion"], second["metadata"]["resourceVersion"] = "1", "2"
    cluster.world["csrs"] = FAILING
    cluster.follow(second, "Check that the API server answers")
    cluster.world["csrs"] = [first, second]
    cluster.follow(first, "Only its newest request counts")
    assert cluster.approves(second)
    first["status"] = {"conditions": [{"type": "Approved", "status": "True"}]}
    assert "compromised-node.md" in cluster.follow(second, "someone else now has this node's identity")
    cluster.follow(second, "The hold ends by itself")
    cluster.world["age"] = 121
    assert cluster.approves(second)


@scenario(Reason.NODE_IS_CONTROL_PLANE)
def a_control_plane_node_is_rebuilt(cluster):
    later, request = cluster.kubelet("cp-1", VIP, ready="Unknown", labels=CONTROL_PLANE), bootstrap("cp-1")
    advice = cluster.advice(request)
    assert "has expired, follow docs/guides/recovery.md" in advice.fixes[0].text
    assert not re.search("reset|wait|delete node", str(advice))
    cluster.follow(request, "If you are rebuilding")
    assert cluster.approves(bootstrap("cp-1", **cluster.token), later)
    assert not cluster.approves(request)
    cluster.follow(request, "If you cannot make a token")
    assert cluster.approves(request)


@scenario(Reason.NODE_IS_LIVE)
def a_token_is_stolen(cluster):
    cluster.kubelet("w1", "10.10.0.21")
    theft = bootstrap("w1", **OTHER_TOKEN)
    cluster.follow(theft, "the token may be stolen")
    del cluster.nodes["w1"]
    assert cluster.outcome(theft) == "deny"
    assert cluster.deleted_secrets == ["bootstrap-token-zzzzzz"]
    assert cluster.approves(bootstrap("w1"))


@scenario(Reason.NOT_FROM_A_NODE)
def an_administrator_files_a_serving_request(cluster):
    request, third = (serving("w1", "10.10.0.21", username=user, groups=[]) for user in ("admin", "third"))
    cluster.follow(request, "approve it by hand")
    assert cluster.approves(request)
    assert not cluster.approves(third)


@scenario(Reason.NOT_FROM_A_NODE)
def an_operator_files_a_request_for_its_services(cluster):
    name = "*.minio-hl.tenant.svc.cluster.local"
    request = serving(name, name, username="system:serviceaccount:minio:operator", groups=[])
    assert "csr-approver approve" not in str(cluster.advice(request))
    cluster.follow(request, "approve it with kubectl")
    assert cluster.approves(request)


@scenario(Reason.UNRECOGNIZED, Reason.NOT_AUTHORIZED)
def an_iam_role_is_mapped_to_the_wrong_user_name(cluster):
    right, user = cluster.kubelet("w1", "10.10.0.21"), {"username": "arn:aws:iam::1:role/node"}
    for wrong in (serving("w1", "10.10.0.21", **user), renewal("w1", **user)):
        assert "renamed" not in str(cluster.advice(wrong))
        cluster.follow(wrong, "correct the user name")
        assert not cluster.approves(wrong)
    assert cluster.approves(right)


# Any request


def fixed_by_a_new_request(cluster, request, words):
    cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, words)
    assert cluster.approves(renewal("w1"))
    assert not cluster.approves(request)
    assert not cluster.approves(renewal("w1", username="system:node:third"))


@scenario(Reason.UNREADABLE, Reason.UNRECOGNIZED, Reason.WEAK_KEY, Reason.OTHER_SIGNER)
def something_else_than_a_kubelet_files_the_request(cluster):
    masters = x509_request("system:node:w1", org="system:masters")
    fixed_by_a_new_request(cluster, renewal("w1", request="AAAA"), "let the kubelet file its own")
    fixed_by_a_new_request(cluster, renewal("w1", request=masters), "let the kubelet file its own")
    fixed_by_a_new_request(cluster, renewal("w1", key=ec.generate_private_key(ec.SECP224R1())), "again with RSA")
    fixed_by_a_new_request(cluster, renewal("w1", signerName="example.com/ca"), "Ask whoever approves")


@scenario(Reason.EXPIRATION_TOO_LONG)
def a_longer_life_is_wanted(cluster):
    cluster.policy = {"maxExpirationSeconds": 3600}
    request, decades = renewal("w1", expirationSeconds=7200), renewal("w1", expirationSeconds=10**9)
    assert "Any node can then" in cluster.follow(request, "raise the limit")
    assert not any(fix.policy for fix in cluster.advice(decades).fixes)
    cluster.follow(decades, "approve it by hand")
    assert cluster.approves(request, decades)
    assert not cluster.approves(renewal("third", expirationSeconds=7201))


@scenario(Reason.RULE_ERROR, Reason.RULE_FAILED)
def a_rule_reads_a_label_that_the_node_lacks(cluster):
    rule = {"name": "pool", "expression": "node.labels['pool'] == 'a'"}
    cluster.policy, request = {"rules": [rule]}, cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "Test for a label with `'key' in node.labels`")
    rule["expression"] = f"'pool' in node.labels && {rule['expression']}"
    cluster.follow(request, "Correct the node or the rule")
    cluster.kubelet("w1", "10.10.0.21", labels={"pool": "a"})
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21", "10.10.0.22")


@scenario(Reason.REVIEW_UNANSWERED, Reason.NODES_UNKNOWN, Reason.SERVICES_UNKNOWN)
def the_api_server_fails_for_a_while(cluster):
    request = cluster.kubelet("w1", "10.10.0.21")
    for key, failure in (("reviews", {"selfnodeserver": FAILING}), ("listed", False), ("services", FAILING)):
        cluster.world[key] = failure
        cluster.follow(request, "Check that the API server answers")
        del cluster.world[key]
        assert cluster.approves(request)
        assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.AUTO_APPROVED, Reason.PASSED, Reason.NOT_YET_JUDGED)
def nothing_is_wrong(cluster):
    request = cluster.kubelet("w1", "10.10.0.21")
    cluster.follow(request, "Nothing")
    for reason, words in ((Reason.PASSED, "Nothing"), (Reason.NOT_YET_JUDGED, "Wait")):
        cluster.apply(cluster.advice(request, Decision(Verdict.HOLD, reason, "")), words)
    assert cluster.approves(request)
    assert not cluster.third_node_gets("10.10.0.21")


@scenario(Reason.ALREADY_DECIDED)
def a_request_was_denied(cluster):
    denied = renewal("w1") | {"status": {"conditions": [{"type": "Denied", "status": "True"}]}}
    fixed_by_a_new_request(cluster, denied, "as if it were pending")


@pytest.mark.parametrize(("function", "reasons"), SCENARIOS)
def test_following_the_advice(function, reasons):
    cluster = Cluster()
    function(cluster)
    assert cluster.followed == reasons


def test_every_reason_code_has_an_entry_and_a_scenario():
    assert set(REASONS) == set(Reason)
    assert {reason for param in SCENARIOS for reason in param.values[1]} == set(Reason)


LIES = {
    "the VIP": ({}, ["w1", "10.10.0.21", VIP]),
    "the VIP, where the certificate lists the worker": ({}, ["listed", "10.10.0.31", VIP]),
    "the API server's name": ({}, ["listed", "api.example.com"]),
    "the API server's name, by a node that is named after it": ({}, ["api", "api.example.com", "10.10.0.21"]),
    "a name under the wildcard": ({}, ["w1", "api.wild.example"]),
    "a Service's name": ({}, ["w1", "webhook.ns.svc"]),
    "the Service's IP beside a name under a wildcard": ({}, ["w1.wild.example", "10.10.0.21", "10.96.0.1"]),
    "a ClusterIP": ({}, ["w1", "10.10.0.21", "10.96.7.7"]),
    "a ClusterIP beside a foreign name": ({}, ["w1", "ldap.corp.test", "10.96.7.7"]),
    "a load balancer's IP beside loopback's name": ({}, ["localhost", "10.10.0.99"]),
    "the VIP beside a load balancer's IP": ({}, ["w1", "10.10.0.99", VIP]),
    "the VIP beside a foreign name": ({}, ["w1", "ldap.corp.test", VIP]),
    "the VIP beside loopback's name": ({}, ["localhost", VIP]),
    "the VIP beside a NAT address": ({}, ["w1", "10.10.0.21", "198.51.100.7", VIP]),
    "the VIP, with an inventory": ({"deny": "rejected", "serving": {"inventory": {"w1": ["w1"]}}}, ["w1", VIP]),
    "the VIP, with ranges": ({"deny": "rejected", "serving": {"ipRanges": ["10.9.0.0/24"]}}, ["w1", VIP]),
    "an IP in the API server's range": ({"serving": {"apiServerAddresses": ["w1", "10.10.0.0/28"]}}, ["w1", VIP]),
}


@pytest.mark.parametrize(("policy", "addresses"), **table(LIES))
def test_no_advised_policy_lines_give_a_lying_worker_what_it_asks_for(policy, addresses):
    cluster = Cluster()
    cluster.policy = policy
    cluster.world["api"] += ("listed", "10.10.0.31", "*.wild.example")
    cluster.world["services"] = [service("web", ingress=["10.10.0.99"])]
    cluster.kubelet("w2", "10.10.0.22", "198.51.100.7")
    lie = cluster.kubelet(addresses[0], *addresses)
    for _ in range(3):
        for step in steps_in(str(cluster.advice(lie))):
            cluster.policy = merged(cluster.policy, step.policy)
            assert not cluster.approves(lie)
    assert "sharedAddresses" not in cluster.policy.get("serving", {})
    cluster.follow(lie, "treat it as compromised")
    assert cluster.outcome(lie) == "deny"


UNKNOWNS = {
    "the API server's certificate": {"api": FAILING},
    "its EndpointSlice": {"endpoints": FAILING},
    "its EndpointSlice, as in files": {"endpoints": None},
    "anything of it, behind a proxy": {"api": ("proxy.example.com",)},
    "the Services": {"services": FAILING},
    "the ServiceCIDRs": {"service_cidrs": FAILING},
}
MACHINES = {"machines": {"enabled": True}}
FIXABLE = {
    "a foreign name": ({}, ["w1", "mgmt-w1"]),
    "loopback's name": ({}, ["localhost"]),
    "a neighbour's IP": ({}, ["w1", "10.10.0.21", "198.51.100.7"]),
    "a name outside the patterns": ({"serving": {"dnsNames": ["{node}"]}}, ["w1", "w1.corp.test"]),
    "an IP outside the ranges": ({"serving": {"ipRanges": ["10.9.0.0/24"]}}, ["w1", "10.10.0.21"]),
    "an IP outside the inventory": ({"serving": {"inventory": {"w1": ["w1"]}}}, ["w1", "10.10.0.21"]),
    "an IP that its Machine lacks": (MACHINES, ["w1", "100.64.0.21"]),
    "no Machine": (MACHINES, ["w9"]),
}


@pytest.mark.parametrize("unknown", **table(UNKNOWNS))
@pytest.mark.parametrize(("policy", "addresses"), **table(FIXABLE))
def test_an_unknown_fact_earns_no_advice_that_loosens_the_policy(policy, addresses, unknown):
    cluster = Cluster()
    cluster.policy, cluster.world["machines"] = policy, [machine("w1", "10.10.0.21")]
    cluster.kubelet("w2", "10.10.0.22", "198.51.100.7")
    request = cluster.kubelet(addresses[0], *addresses)
    assert any(fix.policy for fix in cluster.advice(request).fixes)
    cluster.world |= unknown
    assert not any(fix.policy or fix.loosens_if for fix in cluster.advice(request).fixes)


def test_an_ip_in_the_service_cidr_is_not_offered_for_the_ranges():
    cluster = Cluster()
    cluster.policy = {"deny": "rejected", "serving": {"ipRanges": ["10.10.0.0/24"]}}
    cluster.world["service_cidrs"] = ("10.96.0.0/12",)
    assert not any(fix.policy for fix in cluster.advice(cluster.kubelet("w1", "10.96.0.53")).fixes)
    assert cluster.followed == {Reason.IP_NOT_ALLOWED}


def test_a_workers_name_in_the_certificate_is_not_offered_to_the_control_plane():
    cluster = Cluster()
    kubekey(cluster)
    advice = cluster.advice(cluster.kubelet("cp-1", "w1", "10.10.0.1", labels=CONTROL_PLANE))
    assert cluster.followed == {Reason.ADDRESS_CONFLICT}
    assert not any(fix.policy for fix in advice.fixes)


@pytest.mark.parametrize("name", ["y", "1e3"])
def test_advised_policy_lines_quote_a_name_that_helm_would_misread(name):
    cluster = Cluster()
    assert f"'{name}': ['{name}', ldap]" in str(cluster.advice(cluster.kubelet(name, name, "ldap")))


def test_a_neighbours_fqdn_is_not_offered_for_sharing():
    cluster = Cluster()
    cluster.kubelet("w1", "w1.corp.test", "10.10.0.21")
    assert "sharedAddresses" not in str(cluster.advice(cluster.kubelet("w2", "w1.corp.test", "10.10.0.22")))
    assert cluster.followed == {Reason.ADDRESS_CONFLICT}


def test_a_request_for_just_a_neighbours_ip_gets_no_policy_lines():
    cluster = Cluster()
    cluster.kubelet("w1", "10.10.0.21")
    cluster.kubelet("w2", "10.10.0.22", "10.10.0.21")
    steps = steps_in(str(cluster.advice(serving("w2", "10.10.0.21"))))
    assert "treat it as compromised" in steps[0].text
    assert not any(step.policy for step in steps)


@pytest.mark.parametrize("name", ["a;reboot", "$(id)", "--yes", "a b", "a\nb", "x" * 300])
def test_a_requesters_text_does_not_get_into_a_command(name):
    cluster = Cluster()
    cluster.grants.clear()
    advice = str(cluster.advice(bootstrap("w1", name, username=f"system:bootstrap:{name}", groups=[name])))
    assert "csr-approver deny <NAME> --reason TEXT" in advice
    assert name not in advice


@pytest.mark.parametrize(
    ("states", "ip", "words"),
    [
        (["Denied"], "2001:db8::21", "ipRanges: [10.10.0.0/24, '2001:db8::21']"),
        (["Denied"], "10.10.0.21", "this policy would approve it now"),
        (["Approved"], "10.10.0.21", "waits for the signer"),
        (["Approved", "Failed"], "10.10.0.21", "The signer refused it"),
    ],
)
def test_a_decided_csr_with_no_certificate_gets_advice_for_what_comes_next(states, ip, words):
    cluster = Cluster()
    cluster.policy = {"deny": "rejected", "serving": {"ipRanges": ["10.10.0.0/24"]}}
    evaluation = cluster.evaluate(cluster.kubelet("w1", ip))
    advice = str(advise(evaluation, replace(evaluation.request, conditions=tuple({"type": state} for state in states))))
    assert words in advice
    assert "Nothing" not in advice
    assert evaluation.request.name not in advice


def test_the_advice_for_many_nodes_becomes_one():
    cluster = Cluster()
    cluster.policy = {"serving": {"ipRanges": ["10.9.0.0/24"]}}
    requests = [cluster.kubelet(f"w{n}", f"10.10.1.{n}") for n in range(30)]
    advice = combine([cluster.advice(request) for request in requests])
    assert len(advice.fixes[-1].commands) == 30
    assert str(advice).endswith("# and 22 more")
    cluster.apply(advice, "If the IP is the node's own")
    assert cluster.approves(*requests, cluster.kubelet("old", "10.9.0.1"))
