"""The policy: its keys, their defaults and what each may hold."""

import hashlib
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from csr_approver.core import patterns
from csr_approver.core.addresses import AddressSet, canonical, is_dns_name, is_node_name, parse_ip, parse_network
from csr_approver.core.machine import ClusterKey
from csr_approver.core.recognizers import RECOGNIZERS
from csr_approver.core.rules import Program

RecognizerName = Literal["self-renewal", "node-client", "node-serving"]
MACHINE_PLACEHOLDER = "{machine}"


def _whole_number(value: object) -> object:
    # Helm writes 31708800 as 3.17088e+07.
    if isinstance(value, str) and "e+" in value:
        with suppress(ValueError):
            return float(value)
    return value


def _pattern(text: str) -> str:
    if not text.isascii() or not text.isprintable():
        raise ValueError(f"{text!a} can match no name, as names are plain ASCII; retype it, and any quotes")
    if text.startswith("*"):
        raise ValueError(f"{text} is a wildcard, not a pattern; write [^.]+ for one label, and \\. for a dot")
    patterns.compiled(text, "node")
    return text


def _cidr(text: str) -> str:
    try:
        return str(parse_network(text))
    except ValueError:
        raise ValueError(f"{text} is not a CIDR or an IP, such as 10.2.0.0/16") from None


def _name(text: str) -> str:
    if not is_dns_name(canonical(text)):
        raise ValueError(f"{text} is not a DNS name")
    return canonical(text)


def _name_or_cidr(text: str) -> str:
    with suppress(ValueError):
        return _cidr(text)
    if not is_dns_name(canonical(text)):
        raise ValueError(f"{text} is not a DNS name, an IP or a CIDR; wildcards are not supported")
    return canonical(text)


def _api_server_address(text: str) -> str:
    if parse_ip(text) is not None or is_dns_name(canonical(text).removeprefix("*.")):
        return canonical(text)
    with suppress(ValueError):
        return _cidr(text)
    raise ValueError(f"{text} is not a DNS name, a *.domain, an IP or a CIDR; write it with no scheme or port")


def _name_or_ip(text: str) -> str:
    if parse_ip(text) is None and not is_dns_name(canonical(text)):
        raise ValueError(f"{text} is not a DNS name or an IP")
    return canonical(text)


def _node_name(text: str) -> str:
    if not is_node_name(text):
        raise ValueError(f"{text} is not a node's name, which has only lower-case letters, digits, - and .")
    return text


def _name_template(text: str) -> str:
    before, placeholder, after = text.partition(MACHINE_PLACEHOLDER)
    if not placeholder or not is_node_name(f"{before}x{after}"):
        raise ValueError(f"{text} is not a node's name with {MACHINE_PLACEHOLDER} in it once, such as 'bm-{{machine}}'")
    return text


def _object_name(text: str) -> str:
    if text and not is_node_name(text):
        raise ValueError(f"{text} is not a Kubernetes name, which has only lower-case letters, digits, - and .")
    return text


def split_nameserver(text: str) -> tuple[str, int]:
    if parse_ip(text) is not None:
        return text, 53
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
    if not found or not 0 < int(found[3] or 53) < 65536:
        raise ValueError(f"{text} is not HOST or HOST:PORT")
    return _name_or_ip(found[1] or found[2]), int(found[3] or 53)


def _nameserver(text: str) -> str:
    split_nameserver(text)
    return text


Seconds = Annotated[int, Field(ge=0, le=2**31 - 1), BeforeValidator(_whole_number)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]
Cidr = Annotated[str, AfterValidator(_cidr)]
DnsName = Annotated[str, AfterValidator(_name)]
NameOrCidr = Annotated[str, AfterValidator(_name_or_cidr)]
Subresource = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]*$")]
Recognizers = Annotated[tuple[RecognizerName, ...], Field(min_length=1)]
NodeName = Annotated[str, AfterValidator(_node_name)]
Inventory = dict[NodeName, tuple[Annotated[str, AfterValidator(_name_or_ip)], ...]]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_key_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


class Reviews(Section):
    """The subresource that each recognizer's review asks about; "" asks about the resource itself."""

    self_renewal: Subresource = Field("selfnodeclient", alias="self-renewal")
    node_client: Subresource = Field("nodeclient", alias="node-client")
    node_serving: Subresource = Field("selfnodeserver", alias="node-serving")

    def of(self, recognizer: str) -> str:
        return str(getattr(self, recognizer.replace("-", "_")))


class Bootstrap(Section):
    """Which names a requester other than the node itself may get a client certificate for."""

    protect_nodes: Literal["live", "all", "none"] = "live"
    node_names: tuple[Pattern, ...] = ()
    require_node_token: bool = False


class Serving(Section):
    """Which names and IPs a node may get a serving certificate for."""

    match_node_addresses: bool = True
    stale_after_seconds: Seconds = 30
    cluster_domain: DnsName = "cluster.local"
    dns_names: tuple[Pattern, ...] = ()
    ip_ranges: tuple[Cidr, ...] = ()
    resolve_dns: bool = Field(False, alias="resolveDNS")
    nameservers: tuple[Annotated[str, AfterValidator(_nameserver)], ...] = ()
    reserved_addresses: tuple[NameOrCidr, ...] = ()
    shared_addresses: tuple[NameOrCidr, ...] = ()
    api_server_addresses: tuple[Annotated[str, AfterValidator(_api_server_address)], ...] = ()
    inventory: Inventory = {}

    @cached_property
    def ranges(self) -> AddressSet:
        return AddressSet(self.ip_ranges)

    @cached_property
    def reserved(self) -> AddressSet:
        return AddressSet(self.reserved_addresses)

    @cached_property
    def shared(self) -> AddressSet:
        return AddressSet(self.shared_addresses)

    @cached_property
    def inventory_owners(self) -> dict[str, list[str]]:
        owners: dict[str, list[str]] = {}
        for node, addresses in self.inventory.items():
            for address in addresses:
                owners.setdefault(address, []).append(node)
        return owners


class Machines(Section):
    """Whether a node needs a Cluster API Machine, which then says what its names and addresses are."""

    enabled: bool = False
    namespace: Annotated[str, AfterValidator(_object_name)] = ""
    cluster_name: Annotated[str, AfterValidator(_object_name)] = ""
    domains: tuple[DnsName, ...] = ()
    node_names: tuple[Annotated[str, AfterValidator(_name_template)], ...] = ()
    extra_ranges: tuple[Cidr, ...] = ()
    exempt: tuple[Pattern, ...] = ()

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.namespace) != bool(self.cluster_name):
            raise ValueError("set both namespace and clusterName; or neither, with --discover cluster-api")
        return self

    @property
    def cluster(self) -> ClusterKey | None:
        return ClusterKey(self.namespace, self.cluster_name) if self.cluster_name else None

    @cached_property
    def ranges(self) -> AddressSet:
        return AddressSet(self.extra_ranges)

    @cached_property
    def affixes(self) -> list[tuple[str, str]]:
        """What each of `nodeNames` puts before and after a Machine's name."""
        return [template.partition(MACHINE_PLACEHOLDER)[::2] for template in self.node_names]


class Rule(Section):
    """A CEL expression that must be true for a request to be approved."""

    name: Annotated[str, Field(min_length=1)]
    expression: Annotated[str, Field(min_length=1)]
    message: str = ""
    recognizers: Recognizers = get_args(RecognizerName)

    @field_validator("expression")
    @classmethod
    def _compiles(cls, expression: str, info: ValidationInfo) -> str:
        try:
            Program(expression)
        except ValueError as error:
            raise ValueError(f"rule {info.data.get('name', 'without a name')}: {error}") from None
        return expression

    @cached_property
    def program(self) -> Program:
        return Program(self.expression)


class Policy(Section):
    """What csr-approver approves. Every key is optional."""

    recognizers: Recognizers = get_args(RecognizerName)
    reviews: Reviews = Reviews.model_validate({})
    deny: Literal["never", "stale", "rejected"] = "stale"
    max_expiration_seconds: Seconds = 367 * 24 * 3600
    control_plane_label: Annotated[str, Field(pattern=r"^[A-Za-z0-9._/-]*$")] = "node-role.kubernetes.io/control-plane"
    release_after_seconds: Seconds = 600
    blocked_nodes: tuple[NodeName, ...] = ()
    bootstrap: Bootstrap = Bootstrap()
    serving: Serving = Serving.model_validate({})
    machines: Machines = Machines()
    rules: tuple[Rule, ...] = ()

    @field_validator("rules")
    @classmethod
    def _names_differ(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        names = [rule.name for rule in rules]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one rule is named {', '.join(repeated)}")
        return rules

    def to_json(self) -> dict[str, Any]:
        """Only what differs from the defaults, so that a key added by a later release changes no digest."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def signers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(r.signer for r in RECOGNIZERS if r.name in self.recognizers))

    @property
    def watches_nodes(self) -> bool:
        """The chart's RBAC follows this, so it depends only on what a template can see."""
        protects = "node-client" in self.recognizers and self.bootstrap.protect_nodes != "none"
        return protects or "node-serving" in self.recognizers or bool(self.rules)
