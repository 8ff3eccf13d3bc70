"""`status` reports another approver's grant if it must have been wrong at the time, and only then."""

import re
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from csr_approver.text import timestamp
from dev.objects import BOOTSTRAP_GROUP, CONTROL_PLANE, bootstrap, node, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.creating import created
from tests.support.status import Report

SERVICES = "/api/v1/namespaces/default/services"
VIP = "10.10.0.99"


def service(name, **spec):
    return {"metadata": {"name": name}, "spec": {"ports": [{"port": 443}]} | spec}


def silent(name, *addresses, **options):
    made = node(name, *addresses, ready="Unknown", **options)
    made["status"]["conditions"][0]["lastTransitionTime"] = timestamp(time.time() - 60)
    return made


def next_second():
    """Times are recorded to the second."""
    time.sleep(1.01 - time.time() % 1)


def grant(api, csr):
    api.add_condition(api.file(csr), "Approved", reason="TheirOwn")


def overridden(report):
    """The reported CSRs, by reason."""
    found = re.findall(r"this policy holds for (\w+) \((.+?)\)", report.said("Overridden"))
    return {reason: set(names.split(", ")) for reason, names in found}


def test_a_services_address_is_reported_unless_the_service_came_later(plane, api, token):
    with created(api, SERVICES, service("vault", type="LoadBalancer")) as vault:
        api.call("PATCH", f"{SERVICES}/vault/status", {"status": {"loadBalancer": {"ingress": [{"ip": VIP}]}}})
        asks = {"ingress": VIP, "name": "vault.default", "early": "10.10.0.98"}
        for name, address in asks.items():
            api.put_node(node(name, address))
        next_second()
        for name, address in asks.items():
            grant(api, serving(name, address, name=name))
        grant(api, serving("gone", vault["spec"]["clusterIP"], name="cluster-ip"))
        next_second()
        with created(api, SERVICES, service("later", type="LoadBalancer")):
            ingress = {"ingress": [{"ip": asks["early"]}]}
            api.call("PATCH", f"{SERVICES}/later/status", {"status": {"loadBalancer": ingress}})
            report = Report("--kubeconfig", plane.admin_kubeconfig)
    assert overridden(report) == {"ServiceAddress": {"cluster-ip", "ingress", "name"}}


def test_what_a_silent_node_keeps_and_a_second_key_for_one_name_are_reported(api, kubeconfig):
    api.put_node(silent("cp-1", "192.0.2.21", labels=CONTROL_PLANE))
    api.put_node(silent("rebooting", "192.0.2.22"))
    api.put_node(node("thief", "192.0.2.21", "192.0.2.22"))
    next_second()
    grant(api, serving("thief", "192.0.2.21", name="control-plane-ip"))
    grant(api, serving("thief", "192.0.2.22", name="worker-ip"))
    grant(api, bootstrap("rebooting", "worker-name"))
    groups = ["system:bootstrappers", BOOTSTRAP_GROUP, "system:bootstrappers:node:a"]
    grant(api, bootstrap("b", "wrong-token", groups=groups))
    grant(api, bootstrap("new", "first"))
    next_second()
    grant(api, bootstrap("new", "second", key=ec.generate_private_key(ec.SECP256R1())))
    assert overridden(Report("--kubeconfig", kubeconfig)) == {
        "AddressConflict": {"control-plane-ip", "worker-ip"},
        "NodeIsLive": {"worker-name"},
        "WrongNodeToken": {"wrong-token"},
        "JoinInProgress": {"second"},
    }


def test_a_control_plane_kubelet_that_healed_itself_is_reported_as_what_it_may_be(plane, api, kubeconfig):
    api.put_node(silent("cp-1", "192.0.2.21", labels=CONTROL_PLANE))
    next_second()
    name = api.file(bootstrap("cp-1"))
    with plane.controller_manager("csrapproving,csrsigning"):
        wait_for(lambda: api.state(name) == "Approved,Issued", "the built-in approver", timeout=90)
    healed = node("cp-1", "192.0.2.21", labels=CONTROL_PLANE)
    healed["status"]["conditions"][0]["lastTransitionTime"] = timestamp(time.time())
    api.put_node(healed)
    report = Report("--kubeconfig", kubeconfig)
    assert overridden(report) == {"NodeIsControlPlane": {name}}
    assert "expected of a control-plane kubelet that bootstrapped again" in report.said("Overridden")
    assert "Turn that one off" not in report.said("Overridden")


@pytest.mark.usefixtures("kubeconfig")
def test_a_grant_that_cannot_be_compared_with_the_services_is_not_called_well(api, proxy):
    api.put_node(node("n1", "192.0.2.21"))
    grant(api, serving("n1", "192.0.2.21"))
    proxy.inject(faults.status(500), "list", "services")
    assert "1 approval by others could not be checked" in Report("--kubeconfig", proxy.kubeconfig).said("NotChecked")
