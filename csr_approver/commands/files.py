"""Judges what `kubectl get csr,nodes -o yaml` printed, or a PEM request, with no connection."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Any

from csr_approver.commands.advice import Advice, Fix, advise
from csr_approver.commands.kubelet import Kubelet
from csr_approver.commands.pem import as_filed, pem_requests
from csr_approver.core.addresses import is_node_name
from csr_approver.core.decision import Decision, Evaluation, Finding, Outcome, Verdict, objection
from csr_approver.core.facts import ApiServerHost, Review, ReviewOf, Unknown
from csr_approver.core.machine import MachineIndex
from csr_approver.core.node import NodeIndex
from csr_approver.core.policy import Policy
from csr_approver.core.reasons import Reason
from csr_approver.core.request import Request
from csr_approver.documents import MIB, load_all
from csr_approver.errors import ConfigError
from csr_approver.facts.evaluate import evaluate
from csr_approver.facts.machines import fixed_machines
from csr_approver.facts.management import MachineCache
from csr_approver.facts.nodes import fixed_nodes
from csr_approver.facts.source import Fixed, Sources
from csr_approver.kube.client import Json
from csr_approver.kube.resources import MACHINES
from csr_approver.text import listed, shown

REVIEWS_ALLOWED = Fixed(lambda _: Review(True), [ReviewOf])
MAX_FILE_BYTES = 128 * MIB
_CSR = "CertificateSigningRequest"
# Most of a Node's size.
_UNREAD = frozenset(
    {("metadata", "managedFields"), *(("status", key) for key in ("images", "nodeInfo", "capacity", "allocatable"))}
)
_ADD_TO_THE_FILES = {
    Reason.NODES_UNKNOWN: "Pass the Nodes too, with another -f: `kubectl get nodes -o yaml` prints them.",
    Reason.MACHINES_UNKNOWN: "Pass the Machines too, with another -f, and name their cluster in the policy.",
}


class Dump:
    def __init__(self, files: Iterable[tuple[bytes, str]]) -> None:
        """Each file's content, and its name in messages."""
        self.requests: dict[str, Request] = {}
        self.nodes = NodeIndex()
        self.kubelets: dict[str, Kubelet] = {}
        self._machines = MachineCache()
        self.from_pem: set[str] = set()  # the names that we gave those requests
        self.skipped: list[str] = []  # KIND/NAME
        for data, name in files:
            if requests := pem_requests(data, name):
                self._add_pem(requests, name)
                continue
            for document in load_all(data, name, _UNREAD):
                for kind, item in _objects(document, name):
                    self._add(kind, item, name)

    def machines(self, policy: Policy) -> MachineIndex | Unknown:
        """Those of the cluster that the policy names; if it names none, of the only one in the files."""
        if not (clusters := self._machines.clusters):
            return Unknown(
                f"the files hold no Machine; add the output of `kubectl get machines.{MACHINES.group} -o yaml`"
            )
        if policy.machines.cluster is None and len(clusters) > 1:
            found = listed([str(cluster) for cluster in clusters])
            return Unknown(f"the files hold the Machines of {found}; set machines.namespace and machines.clusterName")
        return self._machines.of(policy.machines.cluster or clusters[0])

    def sources(self, policy: Policy) -> Sources:
        no_nodes = Unknown("the files hold no Node; add the output of `kubectl get nodes -o yaml`")
        return Sources(
            Fixed(lambda _: Unknown("files cannot tell")),
            Fixed(lambda _: "", [ApiServerHost]),
            fixed_nodes(self.nodes or no_nodes),
            fixed_machines(self.machines(policy)),
        )

    async def evaluate(self, request: Request, policy: Policy) -> tuple[Evaluation, Json | None]:
        """The evaluation; and, if the review is what stops it, what the verdict would be if that were allowed."""
        sources = self.sources(policy)
        actual = await evaluate(request, policy, sources)
        if actual.decision.reason is not Reason.REVIEW_UNANSWERED:
            return actual, None
        supposed = await evaluate(request, policy, sources.replacing(REVIEWS_ALLOWED))
        # The checks are shown as they went, but the review stays unknown.
        findings = (*actual.decision.findings, *supposed.decision.findings[1:])
        decision = replace(actual.decision, findings=findings, rule_input=supposed.decision.rule_input)
        return replace(actual, facts=supposed.facts | actual.facts, decision=decision), _supposition(supposed.decision)

    def advise(self, found: Request, evaluation: Evaluation, if_allowed: Json | None) -> Advice:
        """Fits the verdict that would follow the review. The usual advice for an unknown fact is about a connection."""
        request, decision = evaluation.request, evaluation.decision
        if if_allowed:
            decision = replace(decision, verdict=if_allowed["verdict"], reason=if_allowed["reason"])
        if decision.reason in _ADD_TO_THE_FILES and (not found.states or "Denied" in found.states):
            return Advice((Fix(_ADD_TO_THE_FILES[decision.reason]),))
        if found.name in self.from_pem:
            request = replace(request, name="")  # It is in no cluster, so no command can name it.
        if decision.verdict is Verdict.APPROVE and not found.states:
            when = "Once it is filed, run" if found.name in self.from_pem else "Run"
            return Advice((Fix(f"{when} `explain` against the cluster, which can settle what is unknown here."),))
        return advise(replace(evaluation, request=request, decision=decision), found)

    def _add_pem(self, requests: list[str], source: str) -> None:
        base = source.rpartition("/")[2].replace("standard input", "stdin")
        names = chain([base], (f"{base}-{number}" for number in count(2)))
        for encoded in requests:
            name = next(name for name in names if name not in self.requests)
            self.requests[name] = as_filed(encoded, name)
            self.from_pem.add(name)

    def _add(self, kind: object, item: Json, source: str) -> None:
        try:
            if kind == _CSR:
                request = Request.from_json(item)
                self.requests[request.name] = request
            elif kind == "Node":
                if not is_node_name(name := item["metadata"]["name"] or ""):
                    raise ValueError(f"its name, {shown(name)}, may have only lower-case letters, digits, - and .")
                kubelet = Kubelet.from_json(item)
                self.kubelets[kubelet.name] = kubelet
                self.nodes.put(kubelet.name, kubelet.node)
            elif kind == "Machine" and item["apiVersion"].startswith(f"{MACHINES.group}/"):
                self._machines.put(item)
            else:
                metadata = item.get("metadata")
                self.skipped.append(f"{kind}/{metadata.get('name')}" if isinstance(metadata, dict) else str(kind))
        except KeyError as error:
            raise ConfigError(f"{source}: a {kind} has no {error}; pass it whole, as kubectl prints it") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise ConfigError(f"{source}: a {kind} is not as kubectl prints it: {shown(str(error))}") from None


def _objects(document: Any, source: str, implied: str = "") -> Iterator[tuple[object, Json]]:
    kind = isinstance(document, dict) and (document.get("kind") or implied)
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, source, implied)
    elif not kind:
        raise ConfigError(f"{source} holds something with no `kind`; pass what `kubectl get csr,nodes -o yaml` prints")
    elif str(kind).endswith("List"):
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
        verdict, reason, message = against[0], against[1].reason, against[1].message
    else:
        verdict, reason, message = Verdict.APPROVE, Reason.AUTO_APPROVED, "no check that files can settle fails"
    return replace(decision, verdict=verdict, reason=reason, message=message), [f.check for f in beyond_files]


def _is_beyond_files(finding: Finding) -> bool:
    """Another check that needs the API server's addresses has found a conflict, which only they could excuse."""
    return (
        finding.check == "APIServer"
        if finding.reason is Reason.API_SERVER_UNKNOWN
        else finding.reason is Reason.DNS_UNANSWERED
    )


def _supposition(supposed: Decision) -> Json:
    decision, unknown_checks = as_far_as_files_tell(supposed)
    return {
        "verdict": decision.verdict,
        "reason": decision.reason,
        "message": decision.message,
        "unknownChecks": unknown_checks,
    }
