"""The questions that a decision asks about the cluster, and a record of the answers.

The type of a question gives the type of its answer, and how an audit line stores it. `csr_approver.facts` answers them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from csr_approver.core.joins import Rival
from csr_approver.core.machine import Machine
from csr_approver.core.node import MAX_ADDRESSES, MAX_CHARACTERS, Holders, Node
from csr_approver.core.service import ServiceUse

A = TypeVar("A")


@dataclass(frozen=True, slots=True)
class Unknown:
    """Any question may get this answer."""

    why: str


class Review(NamedTuple):
    allowed: bool
    reason: str = ""


@dataclass(frozen=True)
class Question(Generic[A]):
    subject: str = ""

    kind: ClassVar[str]  # part of the audit format
    if_not_recorded: ClassVar[Any] = Unknown("the audit line does not record it")
    skipped_check: ClassVar[str] = ""  # Older audit lines lack the answer, and `if_not_recorded` then skips this.
    is_per_address: ClassVar[bool] = False  # A request may then ask it a thousand times.

    def encode(self, answer: A) -> dict[str, Any]:
        return {"answer": answer}

    def decode(self, fields: dict[str, Any]) -> A:
        raise NotImplementedError


class ReviewOf(Question[Review]):
    """May the requester create this subresource of certificatesigningrequests?"""

    kind = "review"

    def encode(self, answer: Review) -> dict[str, Any]:
        return {"answer": answer._asdict()}

    def decode(self, fields: dict[str, Any]) -> Review:
        return Review(fields["answer"]["allowed"] is True, fields["answer"]["reason"])


class NodeNamed(Question[Node | None]):
    kind = "node"

    def encode(self, answer: Node | None) -> dict[str, Any]:
        if answer is None:
            return {"answer": None}
        node = {"addresses": answer.addresses, "labels": answer.labels, "providerID": answer.provider_id}
        silence = {} if answer.live else {"silentSince": answer.ready_changed}
        return {"answer": node | {"live": answer.live, "created": answer.created} | silence}

    def decode(self, fields: dict[str, Any]) -> Node | None:
        if (node := fields["answer"]) is None:
            return None
        return Node(
            self.subject,
            tuple(node["addresses"]),
            node["labels"],
            node["providerID"],
            node["live"],
            created=node.get("created", 0),
            ready_changed=node.get("silentSince", 0),
        )


class FreshNodeNamed(NodeNamed):
    """The Node as the API server has it now, and not as a cache does."""

    kind = "freshNode"


class _Holders(Question[Holders]):
    def encode(self, answer: Holders) -> dict[str, Any]:
        fields: dict[str, Any] = {"answer": answer.names}
        if answer.count > len(answer.names):
            fields["count"] = answer.count
        if answer.until:
            fields["until"] = answer.until
        return fields

    def decode(self, fields: dict[str, Any]) -> Holders:
        names = tuple(fields["answer"])
        return Holders(names, int(fields.get("count", len(names))), dict(fields.get("until", {})))


class HoldersOf(_Holders):
    """The Nodes that hold this address."""

    kind = "holders"
    is_per_address = True


class AllHoldersOf(HoldersOf):
    """The same, with up to MOST_HOLDERS names. It is asked only when none of the first few counts."""

    kind = "allHolders"


class HoldersOfInstance(_Holders):
    """The Nodes whose providerID ends in this instance ID."""

    kind = "instance"
    if_not_recorded, skipped_check = Holders((), 0), "copied providerIDs"


class RivalJoins(Question[tuple[Rival, ...]]):
    """The other joins for this name that may stand in the request's way."""

    kind = "joins"
    if_not_recorded, skipped_check = (), "other joins for the name"

    def encode(self, answer: tuple[Rival, ...]) -> dict[str, Any]:
        return {"answer": [rival._asdict() for rival in answer]}

    def decode(self, fields: dict[str, Any]) -> tuple[Rival, ...]:
        return tuple(Rival(rival["csr"], rival["requester"], rival["approved"]) for rival in fields["answer"])


class MachinesNamed(Question[tuple[Machine, ...]]):
    """This cluster's Machines that have this among their `keys`."""

    kind = "machines"
    is_per_address = True  # It is asked about each Node that has one of the addresses.

    def encode(self, answer: tuple[Machine, ...]) -> dict[str, Any]:
        return {
            "answer": [
                {"name": one.name, "names": one.names, "addresses": one.addresses, "nodeRef": one.node_ref}
                | {"created": one.created, "deleted": one.deleted}
                for one in answer
            ]
        }

    def decode(self, fields: dict[str, Any]) -> tuple[Machine, ...]:
        return tuple(
            Machine(m["name"], tuple(m["names"]), tuple(m["addresses"]), m["nodeRef"], m["created"], m["deleted"])
            for m in fields["answer"]
        )


class LastListedMachinesNamed(MachinesNamed):
    """The same, however old our copy is. No certificate should expire because the management cluster is down."""

    kind = "lastListedMachines"


class _Addresses(Question[tuple[str, ...]]):
    def decode(self, fields: dict[str, Any]) -> tuple[str, ...]:
        return tuple(fields["answer"])


class IpsOf(_Addresses):
    """What this name resolves to; nothing if it has no records."""

    kind = "dns"
    is_per_address = True


class ApiServerAddresses(_Addresses):
    """The names and IPs in the API server's certificates."""

    kind = "apiServer"


class ApiServerHost(Question[str]):
    """The name or IP that we connect to; empty if there is no connection."""

    kind = "apiServerHost"
    if_not_recorded = ""

    def decode(self, fields: dict[str, Any]) -> str:
        return str(fields["answer"])


class ApiServerVersion(Question[str]):
    """Such as v1.34.3+k0s, which names the distribution."""

    kind = "apiServerVersion"
    if_not_recorded = ""

    def decode(self, fields: dict[str, Any]) -> str:
        return str(fields["answer"])


class ApiServerEndpoints(Question[tuple[str, ...] | None]):
    """The addresses in the EndpointSlice default/kubernetes and in kube-public/cluster-info. None: nobody looked."""

    kind = "apiServerEndpoints"
    if_not_recorded, skipped_check = None, "the API server's EndpointSlice and cluster-info"

    def decode(self, fields: dict[str, Any]) -> tuple[str, ...] | None:
        return None if fields["answer"] is None else tuple(fields["answer"])


class ServicesWith(Question[tuple[ServiceUse, ...]]):
    """The Services that this name or IP leads to."""

    kind = "services"
    if_not_recorded, skipped_check = (), "Services"
    is_per_address = True

    def encode(self, answer: tuple[ServiceUse, ...]) -> dict[str, Any]:
        return {"answer": [use._asdict() for use in answer]}

    def decode(self, fields: dict[str, Any]) -> tuple[ServiceUse, ...]:
        return tuple(ServiceUse(u["service"], u["kind"], u["created"], tuple(u["beside"])) for u in fields["answer"])


class RunsEndpointOf(Question[bool]):
    """Does the request's node run a pod of this Service, which is NAMESPACE/NAME?"""

    kind = "runsEndpoint"
    if_not_recorded = False

    def decode(self, fields: dict[str, Any]) -> bool:
        return fields["answer"] is True


class ServiceRanges(_Addresses):
    """The CIDRs of the ServiceCIDRs; none where that API does not exist."""

    kind = "serviceCIDRs"
    if_not_recorded, skipped_check = (), "Services"


QUESTIONS: tuple[type[Question[Any]], ...] = (
    ReviewOf,
    NodeNamed,
    FreshNodeNamed,
    HoldersOf,
    AllHoldersOf,
    HoldersOfInstance,
    RivalJoins,
    MachinesNamed,
    LastListedMachinesNamed,
    IpsOf,
    ApiServerAddresses,
    ApiServerHost,
    ApiServerVersion,
    ApiServerEndpoints,
    ServicesWith,
    RunsEndpointOf,
    ServiceRanges,
)

Answers = dict[Question[Any], Any]

_OVERSIZED = Unknown(
    f"it cannot be read, or is past the limit of {MAX_ADDRESSES} addresses, or {MAX_CHARACTERS // 1024} KiB "
    "with its labels"
)


class Facts:
    """Asks each question once, so that all the checks of one decision get the same answer."""

    def __init__(self, answer: Callable[[Question[Any]], Any]) -> None:
        self._answer = answer
        self.consulted: Answers = {}

    def ask(self, question: Question[A]) -> A | Unknown:
        answer: A | Unknown
        try:
            answer = self.consulted[question]
        except KeyError:
            answer = self._answer(question)
            answer = self.consulted[question] = _OVERSIZED if isinstance(answer, Node) and answer.oversized else answer
        return answer
