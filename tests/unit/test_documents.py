"""JSON and YAML give the same values."""

import json

import pytest
import yaml

from csr_approver.documents import load_all
from csr_approver.errors import ConfigError

UNREAD = {("metadata", "managedFields")}


def test_every_scalar_is_text_in_both():
    value = {"a": [1, 1.5, True, None, "no", {"b": False}]}
    expected = [{"a": ["1", "1.5", "true", None, "no", {"b": "false"}]}]
    assert load_all(json.dumps(value).encode(), "f") == load_all(yaml.safe_dump(value).encode(), "f") == expected


@pytest.mark.parametrize("text", ["it\x92s", "a\x7fb", "\x85", "\uffff", "\U0001f6ab"])
@pytest.mark.parametrize("escaped", [True, False])
def test_json_may_hold_what_yaml_may_not(text, escaped):
    assert load_all(json.dumps({"note": text}, ensure_ascii=escaped).encode(), "f") == [{"note": text}]


def test_json_objects_may_follow_one_another_and_yaml_may_start_like_json():
    assert load_all(b'{"a": "1"}{"a": "2"}\r\n{"a": "3"}\n', "f") == [{"a": "1"}, {"a": "2"}, {"a": "3"}]
    assert load_all(b'{"a": "1"}\n---\n{a: 2}', "f") == [{"a": "1"}, {"a": "2"}]
    assert load_all(b'"a": 1', "f") == [{"a": "1"}]


def nested(depth):
    return ('{"metadata": {"name": "a", "managedFields": ' + '{"f": ' * depth + "{}" + "}" * (depth + 2)).encode()


def test_deep_managed_fields_are_skipped_or_named():
    assert load_all(nested(300), "f", UNREAD) == [{"metadata": {"name": "a"}}]
    for data in (nested(100_000), b"# as YAML\n" + nested(9985)):
        with pytest.raises(ConfigError, match=r"nested deeper .* leave out --show-managed-fields"):
            load_all(data, "f", UNREAD)
