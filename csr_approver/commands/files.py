"""The files of -f: what `kubectl get csr,nodes -o yaml` printed, or a PEM request."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

from csr_approver.cli import output
from csr_approver.cli.progress import progress_bar
from csr_approver.commands.pem import as_filed, pem_requests
from csr_approver.core.addresses import is_node_name
from csr_approver.core.decision import Decision, Finding, Outcome, Verdict, objection
from csr_approver.core.reasons import Reason
from csr_approver.documents import MIB, load_all, read_file, read_limited
from csr_approver.errors import ConfigError
from csr_approver.kube.client import Json
from csr_approver.kube.informer import namespaced_name
from csr_approver.kube.resources import CSRS, MACHINES, Resource
from csr_approver.text import counted, listed, shown

T = TypeVar("T")

MAX_FILE_BYTES = 128 * MIB
_CSR = "CertificateSigningRequest"
# The kinds that are read, and their API groups.
_GROUPS = {
    _CSR: CSRS.group,
    "Node": "",
    "Machine": MACHINES.group,
    "Service": "",
    "ServiceCIDR": "networking.k8s.io",
    "EndpointSlice": "discovery.k8s.io",
}
# These make up most of a Node's size, and no check needs them.
_UNREAD = frozenset(
    {("metadata", "managedFields"), *(("status", key) for key in ("images", "capacity", "allocatable"))}
)


class Files:
    def __init__(self) -> None:
        self.unfiled: set[str] = set()  # the names of the CSRs that no API server has seen
        self.skipped: list[str] = []  # KIND/NAME
        self._objects: dict[str, list[tuple[Json, str]]] = defaultdict(list)  # by kind, each with its file's name

    def add(self, data: bytes, source: str, base: str) -> None:
        """A file's content, its name in messages, and the name for a PEM request in it."""
        if requests := pem_requests(data, source):
            names = chain([base], (f"{base}-{number}" for number in count(2)))
            for encoded in requests:
                name = next(name for name in names if name not in self.unfiled)
                self.unfiled.add(name)
                self._objects[_CSR].append(({"metadata": {"name": name}, "spec": {"request": encoded}}, source))
            return
        for document in load_all(data, source, _UNREAD):
            for kind, item in _objects(document, source):
                group = str(item.get("apiVersion") or "").rpartition("/")[0]
                if isinstance(kind, str) and kind in _GROUPS and group in ("", _GROUPS[kind]):
                    self._objects[kind].append((item, source))
                else:
                    metadata = item.get("metadata")
                    self.skipped.append(f"{kind}/{metadata.get('name')}" if isinstance(metadata, dict) else str(kind))

    def list(self, resource: Resource, transform: Callable[[Json], T | None]) -> Sequence[T]:
        """The last version of each. One that `transform` cannot read is the user's mistake, and raises ConfigError."""
        kind = next((kind for kind in _GROUPS if f"{kind.lower()}s" == resource.plural), "")
        found: dict[str, T | None] = {}
        for item, source in self._objects[kind]:
            try:
                metadata, name = item["metadata"], item["metadata"]["name"]
                if kind == "Node" and not is_node_name(name or ""):
                    raise ValueError(
                        f"its name, {shown(name or '')}, may have only lower-case letters, digits, - and ."
                    )
                if is_unfiled := kind == _CSR and not metadata.get("creationTimestamp"):
                    self.unfiled.add(name)
                found[namespaced_name(metadata)] = transform(as_filed(item) if is_unfiled else item)
            except KeyError as error:
                raise ConfigError(f"{source}: a {kind} has no {error}; pass it whole, as kubectl prints it") from None
            except (AttributeError, OverflowError, TypeError, ValueError) as error:
                raise ConfigError(f"{source}: a {kind} is not as kubectl prints it: {shown(str(error))}") from None
        return [value for value in found.values() if value is not None]


def read_input(path: Path, limit: int) -> tuple[bytes, str]:
    """A file, or standard input for `-`; and its name in messages."""
    if str(path) == "-":
        return read_limited(sys.stdin.buffer, "standard input", limit), "standard input"
    return read_file(path, limit), str(path)


def read_files(paths: Iterable[Path]) -> Files:
    """Objects that are of no use are named in a warning."""
    files = Files()
    with progress_bar() as show:
        for path in paths:
            data, name = read_input(path, MAX_FILE_BYTES)
            if len(data) > MIB:
                show("Reading", "", 0, None)
            files.add(data, name, "stdin" if str(path) == "-" else path.name)
    if files.skipped:
        output.warning(f"skipped {counted(len(files.skipped), 'object')} of another kind: {listed(files.skipped)}")
    return files


def _objects(document: Any, source: str, implied: str = "") -> Iterator[tuple[object, Json]]:
    """Each object with its kind, out of any lists. `implied` is the kind of one that does not name its own."""
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, source, implied)
        return
    kind = (document.get("kind") or implied) if isinstance(document, dict) else ""
    if not kind:
        raise ConfigError(f"{source} holds something with no `kind`; pass what `kubectl get csr,nodes -o yaml` prints")
    if str(kind).endswith("List"):
        # The items of the API's own lists have no kind.
        yield from _objects(document.get("items") or [], source, str(kind).removesuffix("List"))
    else:
        yield kind, document


def as_far_as_files_tell(decision: Decision) -> tuple[Decision, list[str]]:
    """What follows from the findings that files can settle, and which checks they cannot."""
    beyond_files = [f for f in decision.findings if f.outcome is Outcome.UNKNOWN and _is_beyond_files(f)]
    if not beyond_files:
        return decision, []
    if against := objection([finding for finding in decision.findings if finding not in beyond_files]):
        verdict, cause = against
        reason, message = cause.reason, cause.message
    else:
        verdict, reason, message = Verdict.APPROVE, Reason.AUTO_APPROVED, "no check that files can settle fails"
    return replace(decision, verdict=verdict, reason=reason, message=message), [f.check for f in beyond_files]


def _is_beyond_files(finding: Finding) -> bool:
    """Files tell nothing of DNS, or of the API server's addresses."""
    if finding.reason is Reason.API_SERVER_UNKNOWN:
        # Any other check gives this reason only when it has found a conflict, and that must not be taken to pass.
        return finding.check == "APIServer"
    return finding.reason is Reason.DNS_UNANSWERED
