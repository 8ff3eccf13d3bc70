"""Finds the settings of postfinance/kubelet-csr-approver in its chart's values, or in its container.

A setting that we overlooked would become its default, which is looser. So any doubt is an error.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from ipaddress import ip_network
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from csr_approver.core import patterns
from csr_approver.core.addresses import parse_network
from csr_approver.core.policy import Seconds
from csr_approver.documents import load_all, only_mapping, variable_in
from csr_approver.errors import ConfigError
from csr_approver.policy.file import is_postfinance_key
from csr_approver.policy.gitops import Chart, Object, Use, at, items_at, kinds_of, objects_in, place_of, uses_of
from csr_approver.policy.warnings import leftover_in
from csr_approver.text import listed, shown

ANY_NAME = ".*"
ANY_IP = ("0.0.0.0/0", "::/0")
MAX_EXPIRATION = 367 * 24 * 3600

_NAME = "kubelet-csr-approver"
# The values that do not change what is approved. The last two are Helm's, for a subchart.
_POD_KEYS = frozenset(
    """
    affinity dnsConfig dnsPolicy extraDeploy fullnameOverride image imagePullSecrets leaderElection loggingLevel metrics
    nameOverride namespace nodeSelector podAnnotations podLabels podSecurityContext rbac replicas resources
    securityContext serviceAccount tolerations enabled global
    """.split()  # noqa: SIM905
)
_CHART = Chart(_NAME, _POD_KEYS, patched=r"\b(env|envFrom|args|command)\b")
_HEADERS = ("USER-SUPPLIED VALUES", "COMPUTED VALUES")  # of `helm get values`
_WAY_OUT = f"To convert what really runs, pass the output of `kubectl get deployment {_NAME} -n NAMESPACE -o yaml`."


class Settings(BaseModel):
    """What decides which requests their approver approves, with its defaults."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    provider_regex: str = ANY_NAME
    provider_ip_prefixes: tuple[str, ...] = ANY_IP
    max_expiration_seconds: Annotated[Seconds, Field(le=MAX_EXPIRATION)] = MAX_EXPIRATION
    allowed_dns_names: Annotated[int, Field(ge=1, le=1000)] = 1
    bypass_dns_resolution: bool = False
    bypass_hostname_check: bool = False
    ignore_non_system_node: bool = False
    skip_deny_step: bool = False

    @field_validator("provider_regex")
    @classmethod
    def _means_the_same_here(cls, regex: str) -> str:
        regex = regex.strip()
        if not regex.isascii() or not regex.isprintable():
            raise ValueError("names are plain ASCII, so retype it on one line, and any quotes")
        patterns.compiled(regex)
        if leftover := leftover_in(regex):
            raise ValueError(f"no name holds {leftover}; write the regex as the approver gets it, with no template")
        return regex

    @field_validator("provider_ip_prefixes", mode="before")
    @classmethod
    def _cidrs(cls, value: object) -> list[str]:
        """The chart joins a list with commas, so people also write one text that has them."""
        texts = [text.strip() for text in ",".join(map(str, value if isinstance(value, list) else [value])).split(",")]
        for text in texts:
            if ip_network(text, strict=False) != parse_network(text):
                raise ValueError("an IPv4 range written as IPv6 holds no IP there, but would here; write it as IPv4")
        return [str(parse_network(text)) for text in texts]


_KEYS = [to_camel(name) for name in Settings.model_fields]
_KEYS_BY_VARIABLE = {name.upper().replace("_SECONDS", "_SEC"): to_camel(name) for name in Settings.model_fields}
_KEYS_BY_FLAG = {variable.lower().replace("_", "-"): key for variable, key in _KEYS_BY_VARIABLE.items()}
_OTHER_FLAGS = ("level", "metrics-bind-address", "health-probe-bind-address", "leader-election", "kubeconfig")
_SWITCHES = ("bypass-", "ignore-", "skip-", "leader-election")  # how the flags that take no value start


class Found(NamedTuple):
    settings: Settings
    pod_keys: list[str]  # the values that the file sets, and that are no part of a policy
    warnings: list[str]


def find_settings(data: bytes, file: str) -> Found:
    """Raises ConfigError."""
    documents = load_all(data, file)
    # `helm get values` prints null for a release with no values, and nothing if it fails.
    if not documents and data.split()[-1:] != [b"null"]:
        raise ConfigError(f"{file} is empty; if the chart runs with its default values, write {{}} in it")
    objects = objects_in(documents)
    if not objects:
        return _from_values(only_mapping(documents, file), file)
    if any(isinstance(one, dict) and "kind" not in one and one.keys() & _KEYS for one in documents):
        raise ConfigError(f"{file} holds both values and Kubernetes objects; pass a file with only one of the two")
    found = list(_from_containers(objects, file)) or [_from_release(use) for use in uses_of(_CHART, objects, file)]
    if not found:
        raise ConfigError(
            f"{file} has no HelmRelease or Application of the chart {_NAME}, and no container with that image; "
            f"its objects are: {kinds_of(objects)}.\n{_WAY_OUT}"
        )
    if any(one.settings != found[0].settings for one in found):
        raise ConfigError(f"{file} holds several installations of {_NAME}, which differ; pass a file with one")
    return found[0]


def _from_release(use: Use) -> Found:
    is_theirs = "postfinance" in use.repository.lower()
    major = re.match(r"[v^~>= ]*([0-9]{1,9})", use.version)
    # TrueCharts publishes a chart of the same name. The versions of postfinance's own start with 0 or 1.
    if re.search("truecharts|trueforge|tccr", use.repository.lower()) or (major and int(major[1]) > 1):
        source = shown(f"{use.repository} {use.version}".strip())
        raise _refusal(
            f"{use.place} seems to install another chart of the same name ({source}), with other keys and defaults"
        )
    if not use.chart and not use.repository:
        raise _refusal(f"{use.place} names no chart, so it is probably a patch, with only some of the values")
    if use.is_in_git and not is_theirs:
        raise _refusal(f"{use.place} installs a chart from a repository of files, whose values.yaml may set more")
    try:
        values = use.values()
    except ConfigError as error:
        raise _refusal(str(error)) from None
    found = _from_values(values, use.place)
    if not found.settings.model_fields_set and not is_theirs:
        raise _refusal(f"{use.place} sets none of their checks, and nothing shows that its chart is postfinance's")
    return found


def _from_values(values: dict[str, Any], place: str) -> Found:
    values = {key: value for key, value in values.items() if key not in _HEADERS or value}
    foreign = [key for key in values if key not in (*_KEYS, *_POD_KEYS, "env")]
    if isinstance(values.get("resources"), list):  # A kustomization needs no `kind`, and shares this key.
        foreign.append("resources")
    for path in _paths(values):
        if len(path) > 1 and (path[-1] in _KEYS or is_postfinance_key(path[-1])):
            raise _refusal(f"{place}: {shown('.'.join(path))} is not at the top level, where their chart reads it")
    for key in foreign:
        if values[key] and re.search("env|args|command|^sops$", key, re.IGNORECASE):
            raise _refusal(f"{place}: {shown(key)} may hold settings, but is no value of their chart that we know")
    given = {key: values[key] for key in _KEYS if values.get(key) not in (None, "", [])}
    # The chart puts `env` after the variables that it makes from the other values, so `env` wins.
    settings = _validated(given | _from_environment(values.get("env") or [], place), place)
    if not values.keys() & _KEYS and not settings.model_fields_set:
        if foreign:
            raise _refusal(
                f"{place} is not the values of their chart: it sets none of their checks, and has {listed(foreign)}. "
                "If it names a values file, as a helmfile does, the values are in that file"
            )
        if _NAME not in (image := str(at(values, "image", "repository") or _NAME)):
            raise _refusal(f"{place} sets none of their checks, and has another program's image ({shown(image)})")
    warnings = [
        f"{shown(key)} is not converted, because their chart ignores it. Did you mean {close[0]}?"
        for key in foreign
        if (close := get_close_matches(to_camel(key.replace("-", "_")), _KEYS, n=1, cutoff=0.8))
    ]
    pod_keys = [key for key in values if key not in (*_KEYS, "env")]
    return Found(settings, pod_keys, warnings + _about_environment(values.get("env") or []))


def _paths(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    yield path
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths(child, (*path, str(key)))


def _from_containers(objects: list[Object], file: str) -> Iterator[Found]:
    for item in objects:
        place = place_of(item, file)
        pod = item if item["kind"] == "Pod" else at(item, "spec", "template")
        # An old ReplicaSet shows the settings of an earlier rollout.
        containers = items_at(pod, "spec", "containers") if item["kind"] != "ReplicaSet" else []
        for container in containers:
            if _NAME not in str(at(container, "image")).rpartition("/")[2]:
                continue
            if at(container, "envFrom"):
                raise ConfigError(f"{place} takes variables from envFrom, which cannot be read here; put them in `env`")
            variables = at(container, "env") or []
            arguments = [*items_at(container, "command")[1:], *items_at(container, "args")]
            given = _from_environment(variables, place) | _from_flags(list(map(str, arguments)), place)
            yield Found(_validated(given, place), [], _about_environment(variables))


def _from_environment(variables: object, place: str) -> dict[str, Any]:
    if not isinstance(variables, list) or not all(at(variable, "name") for variable in variables):
        raise ConfigError(f"{place}: env: expected a list of `name` and `value`")
    found = {}
    for variable in variables:
        if key := _KEYS_BY_VARIABLE.get(str(variable["name"])):
            if not variable.get("value"):
                raise ConfigError(f"{place}: env: {variable['name']} has no `value` in this file; write it out")
            found[key] = variable["value"]
    return found


def _about_environment(variables: list[Any]) -> list[str]:
    names = [str(variable["name"]) for variable in variables]
    return [
        f"{shown(name)} is not converted, because their approver reads only {close[0]}."
        for name in names
        if name not in _KEYS_BY_VARIABLE
        and (close := get_close_matches(name.upper(), _KEYS_BY_VARIABLE, n=1, cutoff=0.8))
    ]


def _from_flags(arguments: list[str], place: str) -> dict[str, str]:
    """As Go reads them: with one dash or two, and a switch takes a value only after an equals sign."""
    found = {}
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-") or flag not in (*_KEYS_BY_FLAG, *_OTHER_FLAGS):
            problem = f"{shown(argument.partition('=')[0])} is no flag of their approver that we know"
            raise ConfigError(f"{place}: args: {problem}; write each setting as --FLAG=VALUE, and remove the rest")
        if not equals:
            value = "true" if flag.startswith(_SWITCHES) else next(remaining, "")
        if not value:
            raise ConfigError(f"{place}: args: {flag} has no value; write it out")
        if flag in _KEYS_BY_FLAG:
            found[_KEYS_BY_FLAG[flag]] = value
    return found


def _validated(given: dict[str, Any], place: str) -> Settings:
    for key, value in given.items():
        if problem := variable_in(str(value)):
            raise _refusal(f"{place}: {key}: {problem}")
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{place}: {e['loc'][0]}: cannot convert {shown(str(e['input']))}: "
            + e["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
            for e in error.errors()
        )
        raise ConfigError("\n".join(problems)) from None


def _refusal(problem: str) -> ConfigError:
    return ConfigError(f"{problem}.\n{_WAY_OUT}")
