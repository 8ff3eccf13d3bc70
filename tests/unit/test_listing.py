"""The reader of lists agrees with `json`, however the bytes are cut into chunks."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csr_approver.kube import parsing
from csr_approver.kube.streams import read_page
from tests.support.large import large_service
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


VALUES = st.recursive(
    st.none() | st.integers() | st.text('"\\[]{},<é😀'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\[},a'), inner),
)


def outline_of(value, levels):
    if isinstance(value, dict):
        return {key: outline_of(inner, levels - 1) for key, inner in value.items()} if levels else None
    if isinstance(value, list):
        return [outline_of(inner, levels - 1) for inner in value] if levels else None
    return value


@settings(derandomize=True, max_examples=300)
@given(VALUES, VALUES, st.integers(1, 12), st.booleans())
def test_the_scanner_finds_the_end_and_the_outline_wherever_a_block_ends(one, other, size, is_ascii):
    item = {"metadata": {"name": one}, "spec": other}
    text = json.dumps(item, ensure_ascii=is_ascii)
    followed, scanner = text + ', {"next": "}"}]}', parsing.Scanner()
    for start in range(0, len(followed), size):
        if (end := scanner.feed(followed[start : start + size])) is not None:
            break
    assert (start + end, scanner.value()) == (len(text), item)
    with mock.patch.object(parsing, "MAX_VALUES", scanner._values - 1):
        if scanner._top_level_values < scanner._values:
            assert scanner.value() == outline_of(item, levels=2)


def test_a_large_object_is_parsed_once_and_scanned_once(monkeypatch):
    """Each kind of work is counted in characters."""
    parsed, scanned = [], []
    decode, hide = parsing._decode, parsing._StringHider.hide
    monkeypatch.setattr(parsing, "_decode", lambda text, at: parsed.append(len(text) - at) or decode(text, at))
    monkeypatch.setattr(parsing._StringHider, "hide", lambda self, text: scanned.append(len(text)) or hide(self, text))
    item = large_service("a")
    page = json.dumps({"metadata": {}, "items": [item]}).replace("<", "\\u003c").encode()
    assert read(page, 16384)[1] == [item]
    assert (sum(parsed) < len(page) / 10, 0.99 < sum(scanned) / len(page) <= 1) == (True, True)


def test_a_deep_object_that_follows_a_large_one_does_not_count_against_it():
    large = {"metadata": {"name": "a" * 100_000}}
    page = json.dumps({"metadata": {}, "items": [large, {"a": {"b": "HERE"}}]})
    first, second = read(page.replace('"HERE"', "[" * 9000 + "]" * 9000).encode(), 10**7)[1]
    assert (type(first), type(second)) == (dict, parsing.Outline)


def test_commas_in_a_string_of_the_outline_fail_no_list():
    item = {"metadata": {"name": "a"}, "spec": {"providerID": '{[,"' * parsing.MAX_VALUES}}
    assert read(json.dumps({"metadata": {}, "items": [item, {}]}).encode(), 65536)[1] == [item, {}]


def test_an_object_with_more_fields_than_any_api_object_is_refused():
    wide = json.dumps({"metadata": {}, "items": [dict.fromkeys(map(str, range(parsing.MAX_VALUES + 1)))]})
    with pytest.raises(ValueError, match="so many fields"):
        read(wide.encode(), 10**7)
