"""What the checks say, where the words depend on the case. An operator acts on them."""

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from csr_approver.core.decide import decide
from csr_approver.core.facts import Facts, Review, ReviewOf
from dev.controlplane import API_IP, API_NAME
from dev.objects import bootstrap, node, serving
from tests.support.judging import FAILING, evaluated, judge, silent, table

IP = "10.0.0.1"
WORKER = node("n1", "n1", IP, API_IP, API_NAME, "n1.example")
ASKS, ASKS_FOR_API = serving("n1", IP), serving("n1", API_IP)
LISTED = {"policy": {"serving": {"apiServerAddresses": ["192.0.2.0/24"]}}}
INSTANCE = {"spec": {"providerID": "aws:///zone/i-0abc"}}
TWINS = [node("n1") | INSTANCE, node("n2") | INSTANCE]


def holders(count):
    return [WORKER, *(node(f"other-{number}", IP) for number in range(count))]


# The check, the CSR, the Nodes, the rest of the world, and a part of what that check says.
SAYS = {
    "the API server's addresses": (
        "APIServer",
        ASKS,
        [WORKER],
        {"api": ("kubernetes.default",)},
        "(kubernetes.default)",
    ),
    "one in its certificate": ("APIServer", ASKS_FOR_API, [WORKER], {}, f"{API_IP} (in its certificate)"),
    "one in the policy": (
        "APIServer",
        ASKS_FOR_API,
        [WORKER],
        LISTED,
        "under 192.0.2.0/24 in serving.apiServerAddresses",
    ),
    "only that they are unknown": ("APIServer", ASKS, [WORKER], {"endpoints": FAILING}, "it timed out"),
    "no duration": ("Expiration", bootstrap("n1"), [], {}, "asks for no duration"),
    "a duration": ("Expiration", bootstrap("n1", expirationSeconds=600), [], {}, "asks for 600 s"),
    "an RSA key's size": ("Key", bootstrap("n1", key=rsa.generate_private_key(65537, 1024)), [], {}, "is RSA 1024,"),
    "a rebooting holder": ("OtherNodes", ASKS, [WORKER, silent(node("n2", IP), 5)], {}, "may only be rebooting"),
    "all holders by name": ("OtherNodes", ASKS, holders(2), {}, "2 Nodes (other-0, other-1)"),
    "or some of them": ("OtherNodes", ASKS, holders(9), {}, "9 Nodes (such as other-0"),
    "no --node-ip for a name": ("OtherNodes", serving("n1", "x"), [node("n1", "x"), node("x")], {}, "unless both"),
    "a foreign name with no Node": ("OwnNames", serving("n1", "ldap"), [], {}, "nothing ties ldap"),
    "the API server's name is foreign": ("OwnNames", serving("n1", API_NAME), [WORKER], {}, "nothing ties"),
    "a twin, if a name needs the providerID": (
        "OwnNames",
        serving("n1", "i-0abc.x", "ldap"),
        TWINS,
        {},
        "n2 has it too",
    ),
    "and not otherwise": ("OwnNames", serving("n1", "ldap"), TWINS, {}, "a name must start with"),
    "tied names need no Machine": (
        "OwnNames",
        serving("n1", "n1.example"),
        [WORKER],
        {"policy": {"machines": {"enabled": True}}, "machines": FAILING},
        "is tied to the node",
    ),
}


@pytest.mark.parametrize(("check", "csr", "nodes", "world", "part"), **table(SAYS))
def test_a_check_says(check, csr, nodes, world, part):
    (message,) = (finding.message for finding in judge(csr, *nodes, **world).findings if finding.check == check)
    assert part in message


@pytest.mark.parametrize(("reason", "end"), [("", "/nodeclient"), ("by RBAC", "/nodeclient (by RBAC)")])
def test_a_review_gives_the_api_servers_reason_if_it_has_one(reason, end):
    before = evaluated(bootstrap("n1"))
    answers = before.facts | {ReviewOf("nodeclient"): Review(True, reason)}
    assert (
        decide(before.request, before.policy, Facts(answers.__getitem__), before.now).findings[0].message.endswith(end)
    )
