"""The policy's patterns: RE2, which is Go's syntax and runs in linear time, always against the whole text."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2

from csr_approver.core.addresses import short_name

NODE_PLACEHOLDER = "{node}"
SHORT_NAME_PLACEHOLDER = "{shortName}"


@lru_cache(maxsize=256)
def compiled(pattern: str, node: str = "") -> Any:
    """Raises ValueError. Case is ignored, as it is in DNS."""
    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    for placeholder, value in ((NODE_PLACEHOLDER, node), (SHORT_NAME_PLACEHOLDER, short_name(node))):
        pattern = pattern.replace(placeholder, f"(?:{re2.escape(value)})")
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"not a valid RE2 pattern: {error.args[0].decode(errors='replace')}") from None


def has_placeholder(pattern: str) -> bool:
    return NODE_PLACEHOLDER in pattern or SHORT_NAME_PLACEHOLDER in pattern


def matches_any(patterns: Iterable[str], text: str, node: str) -> bool:
    # A pattern with no placeholder is compiled once, for all nodes.
    return any(compiled(pattern, node if has_placeholder(pattern) else "").fullmatch(text) for pattern in patterns)


def literal(name: str) -> str:
    """The pattern that matches just this name. In a well-formed name, only the dot is special."""
    return name.replace(".", r"\.")
