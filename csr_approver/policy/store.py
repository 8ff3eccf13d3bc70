"""Reads policies again and again, and keeps the last good version of each."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from csr_approver.core.policy import Policy
from csr_approver.documents import Document, read_file
from csr_approver.errors import ConfigError, as_config_error
from csr_approver.policy.chart_values import MAX_FILE_BYTES, policy_in
from csr_approver.text import listed, shown

ANNOTATION = "csr-approver/policy"
DEFAULTS = Document("the built-in defaults", b"{}")

PolicySet = Mapping[str | None, Document]  # the default policy under None, and those that a cluster can choose by name
K = TypeVar("K")
V = TypeVar("V")


class Loaded(NamedTuple):
    policy: Policy | None  # the last good one, if there has been any
    source: str  # of `policy`
    problem: str = ""  # with the latest version


class PolicyStore:
    """By the documents' sources, since many clusters share one policy."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Document, Loaded]] = {}

    def load(self, document: Document) -> Loaded:
        seen, last_good = self._latest.get(document.source, (None, Loaded(None, document.source)))
        if document == seen:
            return last_good
        loaded = parse(document)
        if loaded.problem:
            if last_good.policy is None and document.earlier:
                last_good = parse(document.earlier)
            loaded = last_good._replace(problem=loaded.problem)
        self._latest[document.source] = document, loaded
        return loaded

    def keep_only(self, sources: Collection[str]) -> None:
        self._latest = {source: latest for source, latest in self._latest.items() if source in sources}


def parse(document: Document) -> Loaded:
    try:
        return Loaded(policy_in(document.data(), document.source), document.source)
    except Exception as error:
        return Loaded(None, document.source, str(as_config_error(error, document.source)))


def problems_in(policies: PolicySet) -> dict[str | None, str]:
    return {name: problem for name, document in policies.items() if (problem := parse(document).problem)}


class Settled(Generic[K, V]):
    """A change counts once two reads agree: a file is not written at one instant, and several files even less."""

    def __init__(self) -> None:
        self.value: Mapping[K, V] = {}
        self._previous: Mapping[K, V] = {}

    def see(self, latest: Mapping[K, V]) -> None:
        agreed = {key for key in latest.keys() | self.value.keys() if latest.get(key) == self._previous.get(key)}
        unchanged = {key: value for key, value in self.value.items() if key not in agreed}
        self.value, self._previous = unchanged | {key: latest[key] for key in latest if key in agreed}, latest


class PolicyFiles:
    """--policy and --policy-dir."""

    def __init__(self, default: Path | None, folder: Path | None) -> None:
        """Raises ConfigError if `default` cannot be read."""
        self._first = Document(str(default), read_file(default, MAX_FILE_BYTES)) if default else DEFAULTS
        self._followed = default if default and default.is_file() else None  # A pipe can be read only once.
        self._folder = folder
        self.at_start = parse(self._first)  # the default policy
        self.earlier: PolicySet = {}  # versions from before this process

    def default(self) -> Document:
        document = Document.read(self._followed, MAX_FILE_BYTES) if self._followed else self._first
        return document._replace(earlier=self.earlier.get(None))

    def read(self) -> PolicySet:
        """Raises ConfigError."""
        policies: dict[str | None, Document] = {None: self.default()}
        if self._folder:
            try:
                files = sorted(os.listdir(self._folder))
            except OSError as error:
                raise ConfigError(f"cannot read the folder {self._folder}: {error.strerror}") from None
            # A mounted ConfigMap keeps its versions in hidden folders.
            for name in (file.removesuffix(".yaml") for file in files if file.endswith(".yaml") and file[0] != "."):
                policies[name] = Document.read(self._folder / f"{name}.yaml")._replace(earlier=self.earlier.get(name))
        return policies


class Policies:
    """Those that a discovered cluster can choose from."""

    def __init__(self, read: Callable[[], PolicySet]) -> None:
        """Raises ConfigError, as `read` does."""
        self._read, self._settled = read, Settled[str | None, Document]()
        self._settled.value = read()
        self._unreadable, self._invalid = "", problems_in(self._settled.value)

    @property
    def problem(self) -> str:
        """Also with a policy that no cluster has chosen yet, so that a rollout stops at the first pod."""
        return self._unreadable or "; ".join(next(iter(self._invalid.values()), "").splitlines())

    def read_again(self) -> None:
        before = self._settled.value
        try:
            self._settled.see(self._read())
            self._unreadable = ""
        except ConfigError as error:
            self._unreadable = f"{error}; the policies stay as they are"
        if self._settled.value != before:
            self._invalid = problems_in(self._settled.value)

    def choose(self, name: str | None) -> Document:
        """`name` is a tenant's text, so it is only ever compared with the names that we found."""
        if name in self._settled.value:
            return self._settled.value[name]
        names = listed(sorted(filter(None, self._settled.value)))
        return Document(
            "an unknown policy",
            f"its annotation {ANNOTATION} names the policy {shown(name or '')}, which does not exist; add it to "
            f"--policy-dir as NAME.yaml, or to the chart's fleet.policies, or choose one of: {names}",
        )
