"""Large objects, and a resource or a signer in trouble, hold up nobody else. `make bench` has the full sizes."""

import asyncio
import tracemalloc

import pytest

from csr_approver.kube import resources
from csr_approver.kube.informer import list_all
from dev.api import CSRS, NODES
from dev.objects import CLIENT_SIGNER, SERVING_SIGNER, bootstrap, node, renewal, serving
from dev.processes import wait_for
from tests.support import proxy as faults
from tests.support.clients import connected
from tests.support.large import SERVICES, SIZE, create, large_csr, large_node, large_service
from tests.support.unreadable import stored_nested

KINDS = {
    "CSRs": (CSRS, resources.CSRS, large_csr),
    "Nodes": (NODES, resources.NODES, large_node),
    "Services": (SERVICES, resources.Resource("", "services", "default"), large_service),
}


def list_and_measure(kubeconfig, resource):
    """The listing, and the bytes that are still allocated when it is done."""

    async def scenario():
        async with connected(kubeconfig) as client:
            await client.get(resources.NODES, "absent")
            tracemalloc.start()
            try:
                listing = await list_all(client, resource, lambda item: item["metadata"]["name"])
                return listing, tracemalloc.get_traced_memory()[0]
            finally:
                tracemalloc.stop()

    return asyncio.run(scenario())


@pytest.mark.parametrize(("path", "resource", "make"), KINDS.values(), ids=KINDS)
def test_a_large_object_is_read_whole_and_none_of_it_is_kept(plane, api, path, resource, make):
    create(api, path, make("large"))
    try:
        listing, kept = list_and_measure(plane.admin_kubeconfig, resource)
    finally:
        api.raw("DELETE", f"{path}/large")
    assert ("large" in listing.items, listing.unreadable, kept < SIZE / 2) == (True, [], True)


def test_none_of_a_large_object_is_kept_if_it_cannot_be_read(plane):
    path, resource, make = KINDS["Services"]
    with stored_nested(plane, path, make("large", SIZE // 2)):
        listing, kept = list_and_measure(plane.admin_kubeconfig, resource)
    assert ([one.name for one in listing.unreadable], kept < SIZE / 4) == (["large"], True)


def test_a_list_that_is_always_cut_in_a_large_page_gets_through_in_smaller_ones(api, proxy, launch):
    api.put_node(node("n1", "n1"))
    cut = faults.cut_in_mid_line(cleanly=False)
    proxy.inject(cut, "list", "nodes", when=lambda seen: int(seen.query["limit"]) > 100)
    approver = launch("--kubeconfig", proxy.kubeconfig)
    approver.await_decision(api.file(serving("n1", "n1")), "approve")
    assert [seen.query["limit"] for seen in proxy.requests("list", "nodes")][:3] == ["500", "125", "31"]


@pytest.mark.parametrize("act", [faults.slow(600), faults.status(500)], ids=["is slow", "fails"])
@pytest.mark.parametrize("signer", [CLIENT_SIGNER, SERVING_SIGNER])
def test_the_other_signer_and_the_watch_are_served_while_a_first_page(api, proxy, launch, signer, act):
    api.put_node(node("n1", "n1"))
    others = [serving("n1", "n1")] if signer == CLIENT_SIGNER else [renewal("n1"), bootstrap("new")]
    waiting = [api.file(csr) for csr in others]
    proxy.inject(act, "list", when=lambda seen: signer in seen.query.get("fieldSelector", ""))
    approver = launch("--kubeconfig", proxy.kubeconfig)
    for name in waiting:
        approver.await_decision(name, "approve", timeout=20)
    for csr in (renewal("n1"), serving("n1", "n1")):
        approver.await_decision(api.file(csr), "approve", timeout=20)


@pytest.mark.parametrize(("verb", "resource"), [("list", "services"), ("list", "nodes"), ("create", "events")])
def test_a_long_retry_after_delays_no_join_and_no_renewal_if_it_is_for(api, proxy, start, verb, resource):
    api.put_node(node("n1", "n1"))
    approver = start(kubeconfig=proxy.kubeconfig)
    proxy.inject(faults.status(429, retry_after=60), verb, resource)
    for csr in (serving("n1", "n1"), bootstrap("n1")):
        api.file(csr)
    approver.await_message(f"cannot {verb} {resource}")
    for csr in (bootstrap("new"), renewal("n1")):
        approver.await_decision(api.file(csr), "approve", timeout=20)
    assert approver.messages(" again") == []


def test_the_log_says_that_a_list_works_again_only_once_it_does(api, proxy, start):
    api.put_node(node("n1", "n1"))
    approver = start(kubeconfig=proxy.kubeconfig)
    fault = proxy.inject(faults.status(429, retry_after=1), "list", "services")
    name = api.file(serving("n1", "n1"))
    wait_for(lambda: fault.hits, "the 429")
    approver.await_decision(api.file(renewal("n1")), "approve")
    assert approver.messages(" again") == []
    proxy.heal()
    approver.await_decision(name, "approve")
    assert approver.messages(" again") == ["we can list services again"]
