"""Reads the values of flags and arguments. Each function raises ValueError with the rule that was broken."""

import math
import re

from csr_approver.text import printable, shown

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h|d)"
_MAX_REASON_LENGTH = 500


def csr_name(text: str) -> str:
    return _name(text, "csr", r"(csr|certificatesigningrequests?)((\.v1)?\.certificates\.k8s\.io)?")


def node_name(text: str) -> str:
    return _name(text, "node", r"no|nodes?")


def _name(text: str, kind: str, spellings: str) -> str:
    """NAME or KIND/NAME, as `kubectl get -o name` prints it. No object's own name has a slash."""
    given_kind, slash, name = text.rpartition("/")
    if slash and not re.fullmatch(spellings, given_kind, re.IGNORECASE):
        raise ValueError(f"{shown(text)} is not NAME or {kind}/NAME")
    if not name:
        raise ValueError("the name is empty")
    return name


def user_or_group(text: str) -> str:
    if not text.strip():  # An unset shell variable must not leave a person acting with their own rights.
        raise ValueError("the name is empty")
    return text


def duration(text: str) -> float:
    """In seconds, from what kubectl takes, which is a whole number of seconds or one of Go's durations; or days."""
    with_unit = f"{text}s" if text.isdecimal() else text
    if not re.fullmatch(f"(?:{_DURATION_PART})+", with_unit):
        raise ValueError(f"{shown(text)} is not a duration, such as 5s, 1m30s or 14d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, with_unit))


def timeout(text: str) -> float:
    return duration(text) or math.inf


def bind_address(text: str) -> tuple[str, int] | None:
    if text == "0":
        return None
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8080 or :8080, or 0 for none")
    return found[1] or found[2], int(found[3])


def reason(text: str) -> str:
    one_line = printable(" ".join(text.split()))
    if not 0 < len(one_line) <= _MAX_REASON_LENGTH:
        raise ValueError(f"it has {len(one_line)} characters; say why in 1 to {_MAX_REASON_LENGTH}")
    return one_line
