"""The reader of lists agrees with `json`, however the bytes are cut into chunks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from csr_approver.kube import parsing
from csr_approver.kube.streams import read_page
from tests.support.virtual_time import run

objects = st.dictionaries(st.sampled_from(["items", "name"]), st.text() | st.lists(st.text('"]}\\,é😀')))


def read(data, size):
    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    items = []
    return run(read_page(chunks(), items.append))["metadata"], items


@given(st.none() | st.lists(objects), objects, st.integers(1, 40), st.booleans(), st.sampled_from([None, 2]))
def test_it_gives_each_item_and_the_metadata_in_either_order(items, metadata, size, items_first, indent):
    document = {"kind": "List", "metadata": metadata, "items": items}
    data = json.dumps(document, sort_keys=items_first, indent=indent, ensure_ascii=False).encode()
    assert read(data, size) == (metadata, items or [])


def test_only_a_list_may_leave_out_its_items():
    assert read(b'{"kind": "ValidatingAdmissionPolicyBindingList", "metadata": {}}', 100) == ({}, [])
    with pytest.raises(KeyError):
        read(b'{"kind": "Status", "metadata": {}}', 100)


WHOLE = b'{"metadata": {}, "items": [{"a": "b"}, {}]}'


@pytest.mark.parametrize("length", range(len(WHOLE)))
def test_a_list_that_is_cut_short_is_an_error(length):
    with pytest.raises(ValueError, match="cut short"):
        read(WHOLE[:length], 7)


TRICKY = {"name": 'a"]}\\', "labels": {"[": "{"}}
UNREADABLE = {
    "deep objects": ('{"a":' * 20_000 + "{}" + "}" * 20_000, "nested too deeply"),
    "deep lists": ("[" * 20_000 + "]" * 20_000, "nested too deeply"),
    "a long number": ("[" + "1" * 5000 + "]", "number that is too long"),
    "many values": ("[" + "{}," * 200_000 + "{}]", "more than 200,000 values"),
}


@pytest.mark.parametrize("size", [4099, 10**7])
@pytest.mark.parametrize(("fields", "why"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_object_that_cannot_be_parsed_becomes_an_outline_and_its_neighbours_stay_whole(fields, why, size):
    bad = {"metadata": TRICKY | {"managedFields": "HERE", "uid": "1"}, "kind": "Node"}
    document = json.dumps({"metadata": {}, "items": [{"metadata": TRICKY}, bad, {"metadata": TRICKY}]})
    before, outline, after = read(document.replace('"HERE"', fields).encode(), size)[1]
    assert before == after == {"metadata": TRICKY}
    assert outline == {"metadata": TRICKY | {"labels": None, "managedFields": None, "uid": "1"}, "kind": "Node"}
    assert (type(before), why in outline.why) == (dict, True)


def test_commas_in_a_string_of_the_outline_fail_no_list():
    item = {"metadata": {"name": "a"}, "spec": {"providerID": '{[,"' * parsing.MAX_VALUES}}
    assert read(json.dumps({"metadata": {}, "items": [item, {}]}).encode(), 65536)[1] == [item, {}]


def test_an_object_with_more_fields_than_any_api_object_is_refused():
    wide = json.dumps({"metadata": {}, "items": [dict.fromkeys(map(str, range(parsing.MAX_VALUES + 1)))]})
    with pytest.raises(ValueError, match="so many fields"):
        read(wide.encode(), 10**7)
