"""The edges of the record of joins: what counts as a join, in which order, and what it forgets."""

import string
from base64 import b64decode, b64encode
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.core import pkcs10
from csr_approver.core.joins import Join, JoinIndex
from csr_approver.core.request import Request
from dev import pki
from dev.objects import SERVING_SIGNER, bootstrap, renewal, serving, x509_request
from tests.support.joins import NO_NODE, OTHER_TOKEN, POLICY, START, filed, index_of, join, registered
from tests.support.judging import outcome

BASE64 = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


def padded_base64():
    """Of a request for n1. An ECDSA signature's length varies, and with it the padding."""
    while True:
        lines = b64decode(x509_request("system:node:n1", key=pki.new_key())).decode().splitlines()
        if (text := "".join(lines[1:-1])).endswith("="):
            return text


BODY = padded_base64()


def spelled(spare_bits=0, width=64, line_end="\n"):
    """The same request in another PEM. Go ignores the bits of the last character that stand for no byte."""
    data = BODY.rstrip("=")
    body = data[:-1] + BASE64[BASE64.index(data[-1]) + spare_bits] + BODY[len(data) :]
    lines = [body[start : start + width] for start in range(0, len(body), width)]
    pem = line_end.join(["-----BEGIN CERTIFICATE REQUEST-----", *lines, "-----END CERTIFICATE REQUEST-----", ""])
    return b64encode(pem.encode()).decode()


@given(st.integers(0, 3), st.integers(1, 500), st.sampled_from(["\n", "\r\n"]))
def test_every_spelling_that_can_be_approved_is_recorded_with_the_same_key(spare_bits, width, line_end):
    encoded = spelled(spare_bits, width, line_end)
    if isinstance(pkcs10.parse(encoded), pkcs10.Pkcs10):
        assert pkcs10.peek(encoded) == pkcs10.peek(spelled()) is not None


def test_an_odd_spelling_does_not_get_past_a_join_in_progress():
    csr = filed(bootstrap("n1", request=spelled(spare_bits=1)))
    assert outcome(csr, csrs=[csr, filed(join(**OTHER_TOKEN), -5, -4)]).startswith("hold")


@pytest.mark.parametrize(
    "csr",
    [
        join(signerName=SERVING_SIGNER),
        join(request=x509_request("n1")),
        join(request=x509_request("system:node:N_1")),
        join(request="bm90IFBFTQ=="),
        renewal("n1"),
    ],
    ids=["another signer", "no node's CN", "no valid name", "unreadable", "a renewal"],
)
def test_what_is_no_join(csr):
    assert Join.of(Request.from_json(csr)) is None


def test_a_request_whose_bytes_were_not_kept_is_no_join():
    assert Join.of(replace(Request.from_json(filed(join())), encoded=pkcs10.Unreadable("too large"))) is None


def test_a_csr_that_is_made_again_under_its_name_is_another_join():
    first = filed(join(), -5, -4)
    second = filed(join())
    second["metadata"]["name"] = first["metadata"]["name"]
    assert outcome(second, csrs=[first, second]) == "hold JoinInProgress"


def test_within_a_second_the_version_orders_joins_and_not_the_uid():
    first, last = filed(join()), filed(join())
    first["metadata"]["uid"], last["metadata"]["uid"] = "z", "a"
    assert [outcome(one, csrs=[first, last]) for one in (first, last)] == ["hold JoinInProgress", "approve"]


def test_a_join_that_is_not_recorded_yet_is_newer_than_those_that_are():
    assert outcome(filed(join()), csrs=[filed(join(), -5)]) == "approve"


def test_the_last_approval_counts_although_its_request_is_the_oldest_of_many():
    earlier = [filed(join(**OTHER_TOKEN), -900 + second, -800) for second in range(5)]
    assert outcome(filed(join()), csrs=[filed(join(**OTHER_TOKEN), -1000, -1), *earlier]) == "hold JoinInProgress"


def test_a_pending_join_that_is_withdrawn_leaves_the_others_in_force():
    first, second, third = (filed(join(), second) for second in range(3))
    index = index_of(first, second, third)
    index.remove(third["metadata"]["uid"])
    assert [rival.csr for rival in index.rivals(Request.from_json(first))] == [second["metadata"]["name"]]


def test_a_csr_that_is_listed_again_is_no_news_and_keeps_its_time():
    pending = filed(join())
    approved = Request.from_json(filed(pending, approved=9999))  # by a clock that is ahead
    index = index_of(pending)
    assert index.put(Request.from_json(pending), START) is None
    assert index.put(approved, START + 1).approved == START + 1
    assert index.put(approved, START + 60) is None
    assert index.get(approved.uid).approved == START + 1


def test_an_approval_keeps_a_joins_place_among_those_of_its_second():
    first, last = filed(join()), filed(join())
    index = index_of(first, last)
    changed = Request.from_json(filed(first))  # It now has the highest version.
    index.approving(changed, START)
    assert index.rivals(changed)[-1].csr == last["metadata"]["name"]
    index.put(Request.from_json(filed(first, approved=0)), START)
    assert index.get(changed.uid) < index.get(last["metadata"]["uid"])


def test_a_nodes_join_for_another_name_counts_once_we_approve_it():
    csr = filed(renewal("n1", key=pki.new_key(), username="system:node:n2"))
    index = index_of(csr)
    assert len(index) == 0
    index.approving(Request.from_json(csr), START)
    assert [rival.approved for rival in index.rivals(Request.from_json(filed(join())))] == [START]


def test_a_join_whose_approval_was_never_seen_is_not_unused():
    csr = filed(join())
    index = index_of(csr)
    index.approving(Request.from_json(csr), START)
    assert index.unused(NO_NODE, POLICY, START + 999) == []


def test_a_serving_certificate_shows_that_a_node_was_there_and_a_renewal_does_not():
    csr = filed(join(), approved=0)
    served = index_of(csr, filed(serving("n1", "n1"), approved=0))
    renewed = index_of(csr, filed(renewal("n1"), 5, 5), filed(serving("n1", "n1", username="alice"), 5, 5))
    assert (len(served), served.unused(NO_NODE, POLICY, START + 999)) == (2, [])
    assert (len(renewed), len(renewed.unused(NO_NODE, POLICY, START + 999))) == (2, 1)


@pytest.mark.parametrize("sees_it_first", [True, False])
def test_a_renewal_is_read_only_once(sees_it_first, monkeypatch):
    index, approved = JoinIndex(), Request.from_json(filed(renewal("n1"), approved=0))
    if sees_it_first:
        index.put(approved, START)
    else:
        index.approving(approved.as_if_pending(), START)
    monkeypatch.setattr(pkcs10, "peek", lambda _: pytest.fail("it was read again"))
    assert index.put(approved, START) is None
    assert index.uids() == {approved.uid}


def test_nothing_is_kept_of_joins_that_are_gone():
    index = index_of(filed(join(), -5), filed(join(), approved=0), filed(renewal("n2"), approved=0))
    assert index.left_behind()
    assert index.unused(registered(5), POLICY, START + 10) == []
    for uid in index.uids():
        index.remove(uid)
    assert vars(index) == vars(JoinIndex())


def test_only_an_approved_renewal_is_remembered_and_it_is_the_first_to_be_forgotten():
    index = index_of(filed(join(request=x509_request("n1"))))
    index.approving(Request.from_json(filed(serving("n1", "n1"))), START)
    assert len(index) == 0
    index.put(Request.from_json(filed(renewal("n1"), approved=0)), START)
    index.forget_oldest(0, START)
    assert len(index) == 0
