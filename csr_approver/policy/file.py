"""From a policy file to a Policy, or to a list of what is wrong with it; and the file's JSON Schema."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from csr_approver.core.policy import Bootstrap, Machines, Policy, Reviews, Rule, Section, Serving
from csr_approver.documents import MIB, load_all, only_mapping, variable_in
from csr_approver.errors import ConfigError
from csr_approver.text import shown

_SECTIONS: dict[str, type[Section]] = {
    "": Policy,
    "reviews": Reviews,
    "bootstrap": Bootstrap,
    "serving": Serving,
    "machines": Machines,
    "rules": Rule,
}
_EXPECTED = {
    "tuple_type": "a list, such as [a, b]",
    "dict_type": "`key: value` lines",
    "model_type": "`key: value` lines",
    "string_type": "text (in quotes, if it has braces, brackets or a colon)",
    "string_too_short": "text",
    "string_pattern_mismatch": "a name with no spaces or wildcards",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number of seconds",
    "int_type": "a whole number of seconds",
    "int_from_float": "a whole number of seconds",
}
# As a chart value, a flag or a variable. Their maxExpirationSeconds is ours too.
_POSTFINANCE_KEY = re.compile(
    "providerregex|provideripprefixes|maxexpirationsec|alloweddnsnames|bypassdnsresolution|bypasshostnamecheck"
    "|ignorenonsystemnode|skipdenystep"
)


def parse_policy(data: bytes, name: str) -> Policy:
    if len(data) > MIB:
        raise ConfigError(f"{name} is larger than the limit of 1 MiB")
    if not (documents := load_all(data, name)):
        # This is what a failed `command > policy.yaml` leaves, and the defaults may well be looser than what it held.
        raise ConfigError(f"{name} is empty; check the command that wrote it, or write {{}} in it for the defaults")
    return validate_policy(only_mapping(documents, name), name)


def validate_policy(document: object, name: str) -> Policy:
    try:
        return Policy.model_validate(document)
    except ValidationError as error:
        # A list whose only item is wrong is also reported as too short.
        errors = [e for e in error.errors() if e["type"] != "too_short" or not e["input"]]
        unknown = [e["loc"] for e in errors if e["type"] == "extra_forbidden"]
        if theirs := [key for key in unknown if is_postfinance_key(str(key[-1]))]:
            raise ConfigError(
                f"{name}: {_path(theirs[0])}: this key is postfinance/kubelet-csr-approver's; convert its chart's "
                "values with `csr-approver suggest-policy --from-postfinance VALUES`"
            ) from None
        raise ConfigError("\n".join(f"{name}: {_path(e['loc'])}: {_problem(e)}" for e in errors)) from None


def is_postfinance_key(key: str) -> bool:
    return _POSTFINANCE_KEY.fullmatch(re.sub("[-_]", "", key.lower())) is not None


def json_schema() -> dict[str, Any]:
    """Self-contained, with no references, so that the chart's schema can embed it."""
    schema = Policy.model_json_schema()
    definitions = schema.pop("$defs")

    def inline(part: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in part:
            part = definitions[part["$ref"].rpartition("/")[2]]
        part = {key: value for key, value in part.items() if key != "title"}
        if "items" in part:
            part["items"] = inline(part["items"])
        if "properties" in part:
            required = part.get("required", ())
            part["properties"] = {
                key: inline(value) if key in required else _as_typed(inline(value))
                for key, value in part["properties"].items()
            }
        return part

    return {"$schema": "http://json-schema.org/draft-07/schema#", **inline(schema)}


def _as_typed(part: dict[str, Any]) -> dict[str, Any]:
    """Allow what the program allows: an empty key, and a number in quotes."""
    if part["type"] == "integer":
        return part | {"type": ["integer", "string", "null"], "pattern": "^[0-9]+$"}
    return part | {"type": [part["type"], "null"]} | ({"enum": [*part["enum"], None]} if "enum" in part else {})


def _path(location: Sequence[int | str]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{shown(part)}" for part in location if part != "[key]")
    return "".join(parts).removeprefix(".")


def _problem(error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    found = "nothing" if value is None else shown(str(value))
    if found != found.strip():
        found = f"'{found}', with a space"
    if kind == "extra_forbidden":
        return f"unknown key; {_suggestion(error['loc'])}"
    if isinstance(value, str) and (variable := variable_in(value)):
        return variable
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return "this key is required"
    if kind == "too_short":
        return "list at least one, or leave the key out"
    if kind == "literal_error":
        return f"expected {error['ctx']['expected']}, found {found}"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, found {found}"
    return f"{error['msg'].replace('Input should be', 'expected a value')}, found {found}"


def _suggestion(location: Sequence[int | str]) -> str:
    section, key = str(location[0]) if len(location) > 1 else "", str(location[-1])
    if key != key.strip() or not key.isascii():
        return "it holds a space or a character that only looks right, so retype the line"
    keys = {name: [str(field.alias) for field in model.model_fields.values()] for name, model in _SECTIONS.items()}
    here = {candidate.lower(): candidate for candidate in keys[section]}
    # A key at the wrong depth is as common as a misspelt one.
    elsewhere = {k.lower(): f"{name}.{k}" if name else f"{k}, at the top level" for name in keys for k in keys[name]}
    for candidates, cutoff in ((here, 0.8), (elsewhere, 0.8), (here, 0.6)):
        if close := get_close_matches(key.lower(), candidates, n=1, cutoff=cutoff):
            return f"did you mean {candidates[close[0]]}?"
    return f"the keys here are {', '.join(keys[section])}"
