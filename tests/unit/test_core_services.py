"""The edges of the check for Services' addresses."""

from csr_approver.core.facts import HoldersOf
from csr_approver.core.service import FURTHER_SERVICES, ServiceIndex, endpoint_nodes
from dev.objects import node, serving
from tests.support.judging import evaluated, judge, outcome, service
from tests.support.unknowns import reason_of, without

IP = "10.0.0.1"
CREATED = "2026-01-01T00:00:00Z"


def registered(name, *addresses):
    item = node(name, *addresses)
    item["metadata"]["creationTimestamp"] = CREATED
    return item


def with_host_name(item, name):
    return item | {"status": {"loadBalancer": {"ingress": [{"hostname": name}]}}}


def test_a_service_of_the_nodes_own_second_counts_as_older():
    services = [service("n1", created=CREATED)]
    assert outcome(serving("n1", "n1"), registered("n1", "n1"), services=services) == "hold ServiceAddress"


def test_a_load_balancers_host_name_is_excused_as_its_ip_is():
    csr, own = serving("n1", "n1.example"), registered("n1", "n1.example")
    services = [with_host_name(service("shop"), "n1.example")]
    assert "the load balancer host name of" in judge(csr, own, services=services).message
    assert outcome(csr, own, services=services, runs_pods_of=["default/shop"]) == "approve"


def test_the_node_that_might_excuse_a_claim_must_be_known():
    decision = judge(serving("n1", IP), services=[service("shop", ingress=[IP])], listed=False)
    assert reason_of("Services", decision) == "NodesUnknown"


def test_any_other_nodes_ip_shows_that_a_load_balancer_publishes_nodes():
    csr, nodes = serving("n1", IP), (node("n1", IP), node("n3", "10.0.0.3"))
    services = [service("shop", ingress=[IP, "10.0.0.2", "10.0.0.3"])]
    assert outcome(csr, *nodes, services=services) == "approve"
    assert "the load balancer IP of" in judge(csr, nodes[0], services=services).message


def test_an_unknown_holder_of_the_first_of_those_ips_is_not_passed_over():
    services = [service("shop", ingress=[IP, "10.0.0.2"])]
    evaluation = evaluated(serving("n1", IP), node("n1", IP), services=services, runs_pods_of=["default/shop"])
    assert reason_of("Services", without(HoldersOf("10.0.0.2"), evaluation)) == "ServicesUnknown"


def test_no_node_runs_the_pods_of_the_services_that_are_too_many_to_name():
    services = [service(f"shop-{number}", ingress=[IP]) for number in range(101)]
    runs = [FURTHER_SERVICES, *(f"default/shop-{number}" for number in range(101))]
    assert outcome(serving("n1", IP), node("n1", IP), services=services, runs_pods_of=runs) == "hold ServiceAddress"
    assert outcome(serving("n1", IP), node("n1", IP), services=services[:100], runs_pods_of=runs) == "approve"


def test_the_index_keeps_one_use_of_a_name_and_nothing_that_is_no_address():
    index = ServiceIndex()
    index.add(service("shop", "a", created="2026-01-02T00:00:00Z"))
    index.add(with_host_name(service("shop", "b"), "*.example"))
    assert [use.service for use in index.using("shop")] == ["b/shop"]
    assert index.using("n1.example") == ()


def test_the_nodes_of_an_endpoint_slice():
    assert endpoint_nodes({"endpoints": [{"nodeName": "n1"}, {"addresses": [IP]}]}) == {"n1"}
    assert endpoint_nodes({"endpoints": None}) == set()


def test_a_service_may_lack_all_but_its_name():
    index = ServiceIndex()
    index.add({"metadata": {"name": "shop"}})
    assert [use.service for use in index.using("shop.default")] == ["default/shop"]


def test_a_cluster_ip_keeps_its_services_name_among_many_load_balancers():
    services = [*(service(f"lb-{number}", ingress=[IP]) for number in range(101)), service("shop", ip=IP)]
    assert (
        "the ClusterIP of Service default/shop" in judge(serving("n1", IP), node("n1", IP), services=services).message
    )


def test_the_operators_patterns_excuse_only_the_nodes_own_fqdn_from_a_headless_service():
    policy = {"bootstrap": {"nodeNames": ["n1"]}, "serving": {"dnsNames": [r".*\.lan"]}}
    world = {"policy": policy, "services": [service("lan", ip="None")]}
    assert outcome(serving("n1", "n1.lan"), registered("n1", "n1.lan"), **world) == "approve"
    assert outcome(serving("n1", "db.lan"), registered("n1", "db.lan"), **world) == "hold ServiceAddress"
