"""A fleet's folder: NAME.kubeconfig, and perhaps NAME.policy.yaml, for each cluster."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from csr_approver.documents import Document
from csr_approver.facts.machines import MachineScope
from csr_approver.fleet.config import ClusterConfig, Clusters
from csr_approver.fleet.files import FileClusters
from csr_approver.policy.store import PolicyFiles
from csr_approver.text import listed, printable, shown

_KUBECONFIG = re.compile(r"(.+)\.kubeconfig", re.IGNORECASE)
_MEANT_AS_POLICY = re.compile(
    r"(?P<before>.+?)(\.kubeconfig)?[-_. ]*polic(y|ies)(\.\w+)?(\.ya?ml|\.txt)?\s*"
    r"|policy[-_. ]+(?P<after>.+?)(\.ya?ml|\.json)?",
    re.IGNORECASE,
)
_IF_NOT_INLINE = "put the credentials inline, or pass --trust-kubeconfigs if no tenant can write to the folder"


class Folder(FileClusters):
    is_fleet = True

    def __init__(self, path: Path, policies: PolicyFiles, machines: MachineScope, trusted: bool) -> None:
        self._path, self._policies, self._machines = path, policies, machines
        self._if_not_inline = "" if trusted else _IF_NOT_INLINE

    def scan(self) -> Clusters:
        try:
            names = os.listdir(self._path)
        except OSError as error:
            return Clusters(None, f"cannot read the folder {self._path}: {error.strerror}")
        default = self._policies.default()
        return clusters_in(
            str(self._path),
            names,
            lambda name: Document.read(self._path / name),
            default,
            self._machines,
            self._if_not_inline,
        )


def clusters_in(
    place: str,
    files: Iterable[str],
    read: Callable[[str], Document],
    default_policy: Document,
    machines: MachineScope,
    if_not_inline: str,
) -> Clusters:
    names = sorted(name for name in files if not name.startswith("."))  # A mounted Secret has hidden folders.
    kubeconfigs = {found[1]: name for name in names if name.isprintable() and (found := _KUBECONFIG.fullmatch(name))}
    others = set(names).difference(kubeconfigs.values(), (f"{cluster}.policy.yaml" for cluster in kubeconfigs))
    near_misses = {
        _loosely(found["before"] or found["after"]): name
        for name in sorted(others)
        if (found := _MEANT_AS_POLICY.fullmatch(name))
    }
    configs = {}
    for cluster, kubeconfig in kubeconfigs.items():
        right, policy = f"{cluster}.policy.yaml", default_policy
        if right in names:
            policy = read(right)
        elif misnamed := near_misses.get(_loosely(cluster)):
            # It counts as a policy that cannot be read. If it were skipped, the cluster would be on a looser one.
            policy = Document(f"{place}/{right}", f"rename {misnamed} to {right}")
            others.discard(misnamed)
        configs[cluster] = ClusterConfig(read(kubeconfig), policy, machines, if_not_inline)
    for name in sorted(others):
        # A copy such as blue.kubeconfig.bak leaves no cluster out.
        is_copy = any(name == cluster or name.startswith(f"{cluster}.") for cluster in kubeconfigs)
        if not is_copy and _is_kubeconfig(read(name)):
            # It counts as a cluster that cannot be used. If it were skipped, nobody might notice that it is not served.
            problem = f"{place}: rename {shown(name)} to NAME.kubeconfig, or move it out of the folder"
            configs[printable(name)] = ClusterConfig(Document(place, problem), default_policy, machines)
            others.discard(name)
    warnings = [] if configs else [f"{place} has no NAME.kubeconfig"]
    if others:
        warnings.append(
            f"{place}: skipping {listed(sorted(others))}: not NAME.kubeconfig, or NAME.policy.yaml beside one"
        )
    return Clusters(configs, "; ".join(warnings))


def _is_kubeconfig(document: Document) -> bool:
    return isinstance(document.content, bytes) and b"clusters" in document.content and b"contexts" in document.content


def _loosely(name: str) -> str:
    return re.sub(r"[-_. ]+", "-", name.lower())
