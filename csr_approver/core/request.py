"""A CertificateSigningRequest as a frozen value. Raw JSON stops here."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from csr_approver.core import pkcs10
from csr_approver.core.addresses import is_node_name
from csr_approver.core.pkcs10 import Pkcs10, Unreadable
from csr_approver.core.times import seconds

CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"
SERVING_SIGNER = "kubernetes.io/kubelet-serving"
NODE_PREFIX = "system:node:"
NODES_GROUP = "system:nodes"
# The API server takes names of hundreds of kilobytes, which fit in no URL. A kubelet's has at most 52 characters.
MAX_NAME_LENGTH = 2048
MAX_METADATA_VALUES = 256  # A kubelet's has about 20, with its managedFields.


def _texts(parent: dict[str, Any], key: str) -> tuple[str, ...]:
    values = parent.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{key} is not a list of text")
    return tuple(values)


def _has_more_values_than(limit: int, document: Any) -> bool:
    values = [document]
    for value in values:  # The list grows on the way.
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
        if len(values) > limit:
            return True
    return False


def _unfit_as_a_record(metadata: dict[str, Any]) -> str:
    """An approved client CSR is the record of who got a name. This says why that record might not last, if so."""
    if metadata.get("ownerReferences"):
        return "the CSR has ownerReferences, so its requester can have the garbage collector delete it"
    # A requester could pad the CSR to just under what we can parse, so that our approval makes it unreadable.
    if _has_more_values_than(MAX_METADATA_VALUES, metadata):
        return f"the CSR's metadata has more than the limit of {MAX_METADATA_VALUES} values"
    return ""


class Requester(NamedTuple):
    """Who filed the CSR, as the API server recorded it."""

    username: str
    groups: tuple[str, ...]
    uid: str = ""
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def is_node(self) -> bool:
        return self.username.startswith(NODE_PREFIX) and NODES_GROUP in self.groups


@dataclass(frozen=True)
class Request:
    name: str
    uid: str
    resource_version: str
    created: float  # 0 in a manifest that nobody has filed yet
    signer: str
    requester: Requester
    usages: tuple[str, ...]
    expiration_seconds: int | None
    # An audit line keeps why a request was unreadable, not its bytes. One that nobody has filed yet has no bytes.
    encoded: str | Pkcs10 | Unreadable
    conditions: tuple[dict[str, Any], ...] = ()  # as they came: a patch must send them again
    issued: bool = False

    @classmethod
    def from_json(cls, csr: dict[str, Any]) -> Self:
        """Raises AttributeError, KeyError, TypeError or ValueError if it is not as an API server sends it."""
        metadata, spec, status = csr["metadata"], csr["spec"], csr.get("status") or {}
        expiration, extra = spec.get("expirationSeconds"), spec.get("extra") or {}
        created = metadata.get("creationTimestamp")
        request = cls(
            name=metadata["name"],
            uid=metadata.get("uid") or "",
            resource_version=metadata.get("resourceVersion") or "",
            created=datetime.fromisoformat(created).timestamp() if created else 0,
            signer=spec["signerName"],
            requester=Requester(
                spec.get("username") or "",
                _texts(spec, "groups"),
                spec.get("uid") or "",
                tuple((key, _texts(extra, key)) for key in sorted(extra)),
            ),
            usages=_texts(spec, "usages"),
            expiration_seconds=None if expiration is None else int(expiration),
            # More than this is past the limit whatever follows, so need not be kept.
            encoded=spec["request"][: 2 * pkcs10.MAX_PEM_BYTES],
            conditions=tuple(status.get("conditions") or ()),
            issued=bool(status.get("certificate")),
        )
        texts = (
            request.name,
            request.uid,
            request.signer,
            request.encoded,
            request.requester.username,
            request.requester.uid,
            *request.states,
        )
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("a field that should be text is not")
        if not 0 <= request.created < 2**37:
            raise ValueError("creationTimestamp is out of range")
        if len(request.name) > MAX_NAME_LENGTH:
            why = f"the CSR's name has {len(request.name)} characters, more than the limit of {MAX_NAME_LENGTH}"
            return replace(request, name=f"{request.name[:64]}...", encoded=Unreadable(why))
        if request.signer == CLIENT_SIGNER and not request.states and (why := _unfit_as_a_record(metadata)):
            return replace(request, encoded=Unreadable(why))
        return request

    @cached_property
    def x509(self) -> Pkcs10 | Unreadable:
        """Parsed on first use, so that a long list of CSRs costs no x509 work."""
        return pkcs10.parse(self.encoded) if isinstance(self.encoded, str) else self.encoded

    @cached_property
    def node_name(self) -> str:
        """The node that the certificate would be for; empty if the request names none."""
        common_name = self.x509.common_name if isinstance(self.x509, Pkcs10) else ""
        name = common_name.removeprefix(NODE_PREFIX)
        return name if name != common_name and is_node_name(name) else ""

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.x509.addresses if isinstance(self.x509, Pkcs10) else ()

    @property
    def has_wrong_user_name(self) -> bool:
        """Whether a kubelet asks for its node's name, while the API server knows it by another."""
        is_kubelet = NODES_GROUP in self.requester.groups or bool(self.requesting_node)
        return is_kubelet and self.node_name not in ("", self.requesting_node)

    @property
    def requesting_node(self) -> str:
        """The node that the user name is of; empty if it is no node's."""
        user = self.requester.username
        return user.removeprefix(NODE_PREFIX) if user.startswith(NODE_PREFIX) else ""

    def concerns(self, node: str) -> bool:
        """Whether it is for that node, or from it."""
        return node in (self.requesting_node, self.node_name)

    @property
    def states(self) -> list[str]:
        """Which of Approved, Denied and Failed the CSR has. With none, it is pending."""
        return [c["type"] for c in self.conditions if c["type"] in ("Approved", "Denied", "Failed")]

    @property
    def approval(self) -> dict[str, Any] | None:
        return next((condition for condition in self.conditions if condition["type"] == "Approved"), None)

    @property
    def decided_at(self) -> float:
        """When it was approved or denied, by the approver's own word. Never before its creation."""
        times = (c.get("lastUpdateTime") for c in self.conditions if c["type"] in ("Approved", "Denied"))
        return max(seconds(next(filter(None, times), None)), self.created)

    def as_if_pending(self) -> Self:
        return replace(self, conditions=(), issued=False) if self.states else self

    @property
    def awaits_signer(self) -> bool:
        return self.states == ["Approved"] and not self.issued
