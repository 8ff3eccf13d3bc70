"""Something that is wrong with a cluster or its set-up, as the commands report it."""

from typing import NamedTuple


class Problem(NamedTuple):
    kind: str  # for scripts; docs/troubleshooting.md lists them
    message: str  # what is wrong, and what to do; it may have several lines
