"""One bad name or IP spoils a serving request, wherever it stands among good ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.controlplane import API_IP, API_NAME
from dev.objects import node, serving
from tests.support.judging import outcome, service, table

NAMES, IPS = ["n1", "n1.corp.test", "n1.lan.test"], ["10.0.0.1", "10.0.0.2", "2001:db8::1"]
GOOD = NAMES + IPS
NAME, IP, IPV6 = "bad.other.test", "198.51.100.9", "2001:db8:bad::9"
NEIGHBOUR = node("n2", "n2.corp.test", "10.0.0.99", "2001:db8::99")
SERVICES = [service("web")]
RANGES = {"ipRanges": ["10.0.0.0/24", "2001:db8::/64"]}
DNS = dict.fromkeys(NAMES, tuple(IPS)) | {NAME: ("203.0.113.1",)}

# The bad addresses, the `serving` policy, and the reason. No other check objects to them.
BAD = {
    "malformed": (["*.corp.test", "a..b", "10.0.0.256"], {}, "MalformedName"),
    "always reserved": (["kubernetes", "a.b.svc", "localhost", "127.0.0.1", "::1"], {}, "ReservedAddress"),
    "reserved by the policy": ([NAME, IP, IPV6], {"reservedAddresses": [NAME, IP, IPV6]}, "ReservedAddress"),
    "not on the Node": ([NAME, IP, IPV6], {}, "AddressNotOnNode"),
    "the API server's": ([API_NAME, API_IP], {}, "APIServerAddress"),
    "a neighbour's": (["n2", "n2.corp.test", "10.0.0.99", "2001:db8::99"], {}, "AddressConflict"),
    "tied to nothing": ([NAME], {}, "ForeignName"),
    "a Service's": (["n1.a.pod", "10.96.7.7"], {}, "ServiceAddress"),
    "outside dnsNames": ([NAME], {"dnsNames": [r"{node}(\..+)?"]}, "DNSNameNotAllowed"),
    "outside ipRanges": ([IP, IPV6], RANGES, "IPNotAllowed"),
    "not in its inventory entry": ([NAME, IP, IPV6], {"inventory": {"n1": GOOD}}, "NotInInventory"),
    "in another's inventory entry": ([NAME, IP, IPV6], {"inventory": {"n3": [NAME, IP, IPV6]}}, "InventoryConflict"),
    "not as DNS has it": ([NAME, "unknown.test", IP, IPV6], {"resolveDNS": True}, "DNSMismatch"),
}


@pytest.mark.parametrize(("bad", "policy", "reason"), **table(BAD))
@settings(max_examples=8)
@given(order=st.permutations(GOOD), left_out=st.sets(st.sampled_from(GOOD[1:3] + GOOD[4:])))
def test_a_bad_address_is_found_at_any_position(bad, policy, reason, order, left_out):
    def judged(asked):
        own = node("n1", *(GOOD if reason == "AddressNotOnNode" else asked))
        return outcome(serving("n1", *asked), own, NEIGHBOUR, policy={"serving": policy}, dns=DNS, services=SERVICES)

    good = [address for address in order if address not in left_out]
    assert judged(good) == "approve"
    for address in bad:
        for position in range(len(good) + 1):
            assert judged([*good[:position], address, *good[position:]]) == f"hold {reason}"
