"""What stands in for an object that we cannot read, so that it affects only itself."""

from itertools import islice
from typing import Any, NamedTuple, Self

from csr_approver.kube.answers import Json
from csr_approver.kube.resources import Resource
from csr_approver.text import shown

_LONGEST_TEXT = 300  # A Node's or a Service's name has at most 253 characters.
_MOST_FIELDS = 32  # A Service's spec has the most, with about 20.


class Unreadable(NamedTuple):
    resource: Resource
    outline: Json  # at least its top two levels
    why: str

    @property
    def name(self) -> str:
        return str(self.outline["metadata"]["name"])

    def brief(self) -> Self:
        """For whoever keeps it. The outline may take megabytes, and this takes a few kilobytes."""
        return self._replace(outline=_shortened(self.outline, levels=2))

    def __str__(self) -> str:
        return (
            f"{self.resource.plural}/{shown(self.name)}{self._where} cannot be read: {self.why}. It affects no other "
            "object. Find out who wrote it, then delete it, or clear its metadata.managedFields"
        )

    @property
    def _where(self) -> str:
        namespace = self.outline["metadata"].get("namespace")
        return f" in namespace {shown(str(namespace))}" if namespace else ""


def _shortened(value: Any, levels: int) -> Any:
    if isinstance(value, dict) and levels:
        fields = dict(islice(value.items(), _MOST_FIELDS))
        fields |= {key: value[key] for key in ("metadata", "name", "namespace") if key in value}
        return {key[:_LONGEST_TEXT]: _shortened(inner, levels - 1) for key, inner in fields.items()}
    if isinstance(value, dict | list):
        return None
    return value[:_LONGEST_TEXT] if isinstance(value, str) else value
