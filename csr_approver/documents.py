"""Reads the YAML and JSON that people write.

Every scalar stays text, and the reader's own model converts it. YAML's guesses would turn a node named `no` into
False, and the IPv6 address `1:2:3:4:5:6:7:8` into a number. No error quotes the input, which may hold a credential.
"""

import json
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from io import BytesIO, TextIOWrapper
from pathlib import Path
from sys import intern
from typing import Any, BinaryIO, NamedTuple

import yaml

from csr_approver.errors import ConfigError
from csr_approver.text import printable, shown

MIB = 1024 * 1024
_MAX_DEPTH = 64
_TOO_DEEP = f"nested deeper than the limit of {_MAX_DEPTH}; if kubectl printed it, leave out --show-managed-fields"
_MAX_ALIASED = MIB  # characters
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_NOT_SPACE = re.compile(r"\S")
# ${NAME}, or ${NAME:=default}. ${node} is more likely our own placeholder with a $ too many.
_VARIABLE = re.compile(r"\$\{(?!(?:node|shortName|machine)\})([A-Za-z_]\w*)(?:[:=/#%^,-][^{}]{0,200})?\}")


class Document(NamedTuple):
    source: str  # for messages, such as a file's path
    content: bytes | str  # or why it cannot be read
    earlier: "Document | None" = None  # a version to fall back on, if this one is invalid

    @classmethod
    def read(cls, path: Path, limit: int = MIB) -> "Document":
        """Of a regular file only: reading a pipe could hang."""
        try:
            is_regular = stat.S_ISREG(path.stat().st_mode)
            return cls(str(path), read_file(path, limit) if is_regular else f"{path} is not a regular file")
        except OSError as error:
            return cls(str(path), f"cannot read {path}: {error.strerror}")
        except ConfigError as error:
            return cls(str(path), str(error))

    def data(self) -> bytes:
        """Raises ConfigError."""
        if isinstance(self.content, str):
            raise ConfigError(self.content)
        return self.content


def read_limited(stream: BinaryIO, name: str, limit: int = MIB) -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise ConfigError(f"{name} is larger than the limit of {limit // MIB} MiB")
    return data


def read_file(path: Path, limit: int = MIB) -> bytes:
    try:
        with path.open("rb") as stream:
            return read_limited(stream, str(path), limit)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None


def load_all(data: bytes, name: str, unread: Collection[tuple[str, str]] = ()) -> list[Any]:
    """The documents in `data`, without the empty ones, and without each key that `unread` lists with its parent."""
    encoding = json.detect_encoding(data)
    try:
        return [one for one in _load_json(data.decode(encoding), name, unread) if one is not None]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}: line {line} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{name}: {_TOO_DEEP}") from None
    except json.JSONDecodeError:
        pass  # The error holds the text, which may be 100 MB.
    return [one for one in _load_yaml(data, encoding, name, unread) if one is not None]


def load_mapping(data: bytes, name: str) -> dict[str, Any]:
    return only_mapping(load_all(data, name), name)


def only_mapping(documents: list[Any], name: str) -> dict[str, Any]:
    """No document at all is an empty mapping."""
    if len(documents) > 1:
        raise ConfigError(f"{name} holds {len(documents)} documents; join them into one")
    if documents and not isinstance(documents[0], dict):
        raise ConfigError(f"{name} must hold `key: value` lines, with a space after each colon")
    return documents[0] if documents else {}


def variable_in(text: str) -> str:
    """What to say if the text holds a variable that is filled in only when the file is deployed; else empty."""
    if not (found := _VARIABLE.search(text)):
        return ""
    return (
        f"${{{shown(found[1])}}} is a variable that Flux's substitution (postBuild) would fill in; "
        "write out its value, or pass the file through `flux envsubst` first"
    )


def _load_json(text: str, name: str, unread: Collection[tuple[str, str]]) -> Iterator[Any]:
    """Values that follow one another, as `jq` and `kubectl get --watch` print them."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ConfigError(f"{name}: {shown(key)}: duplicate key; keep one")
        for parent, key in unread:
            if isinstance(found.get(parent), dict):
                found[parent].pop(key, None)
        return found

    def as_text(value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise RecursionError
        if isinstance(value, dict):
            return {key: as_text(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [as_text(item, depth + 1) for item in value]
        return json.dumps(value) if isinstance(value, bool) else value

    decoder = json.JSONDecoder(object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str)
    position = 0
    while start := _NOT_SPACE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield as_text(value, 0)


def _load_yaml(data: bytes, encoding: str, name: str, unread: Collection[tuple[str, str]]) -> list[Any]:
    try:
        builder = _Builder(yaml.parse(TextIOWrapper(BytesIO(data), encoding), Loader=yaml.CSafeLoader), unread)
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{name}: {_syntax_error(error, data.decode(encoding))}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{name} is not valid JSON, and holds control characters, which YAML forbids") from None
    if builder.duplicates:
        raise ConfigError("\n".join(f"{name}: {problem}" for problem in builder.duplicates[:20]))
    return documents


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    source = "".join(text.splitlines()[line : line + 1])
    hint = ""
    if "\t" in source[: column + 1]:
        hint = "; indent with spaces, not tabs"
    elif "\xa0" in text:
        hint = "; the file holds no-break spaces, so retype them as plain ones"
    elif source.startswith("```"):
        hint = "; remove the Markdown fence"
    elif re.search(r"^\s*//", text, re.MULTILINE):
        hint = "; start a comment with #, not //"
    elif "escape" in str(error.problem):
        hint = "; put text that has backslashes in single quotes"
    elif variable := variable_in(source):
        hint = f"; {variable}"
    elif re.search(r"\{[{%]", source):
        hint = "; if this is a template, render it first"
    elif "{node}" in source or "{shortName}" in source or "*" in source:
        hint = "; put a value that starts with { or * in single quotes"
    return f"line {line + 1}, column {column + 1}: {printable(str(error.problem))}{hint}"


class _Builder:
    def __init__(self, events: Iterator[Any], unread: Collection[tuple[str, str]]) -> None:
        self._events, self._unread = events, unread
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and how many characters it expands to
        self._built = 0
        self._aliased = 0
        self.duplicates: list[str] = []

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self._events), ()) for _ in starts]

    def _value(self, event: Any, path: tuple[str, ...]) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(path) > _MAX_DEPTH:
            raise _problem(event, _TOO_DEEP)
        if event.tag and not event.tag.startswith("tag:yaml.org,"):
            raise _problem(event, "a value that starts with ! needs quotes")
        before = self._built + self._aliased
        self._built += 1 + len(getattr(event, "value", ""))
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, str(index))) for index, item in enumerate(self._children())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built + self._aliased - before
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: tuple[str, ...]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise _problem(event, "a key must be plain text")
            self._built += len(event.value)
            if (*path[-1:], event.value) in self._unread:
                self._skip_value()
                continue
            value = self._value(next(self._events), (*path, event.value))
            if event.value == "<<":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _problem(event, "<< merges mappings only")
                    merged = other | merged
                continue
            if event.value in own:
                line = event.start_mark.line + 1 if event.start_mark else 0
                key = shown(".".join((*path, event.value)))
                hint = "keep one" if path else "keep one, or put a --- line between two documents"
                self.duplicates.append(f"{key}: duplicate key on line {line}; {hint}")
            own[intern(event.value)] = value
        return merged | own if merged else own

    def _skip_value(self) -> None:
        depth = 0
        for event in self._events:
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
                if depth > _MAX_DEPTH:
                    raise _problem(event, _TOO_DEEP)
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if not depth:
                return

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _problem(event, "unknown alias; a value that starts with * needs quotes")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > _MAX_ALIASED:
            raise _problem(event, f"aliases expand to more than the limit of {_MAX_ALIASED // MIB} MiB")
        return value


def _problem(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
