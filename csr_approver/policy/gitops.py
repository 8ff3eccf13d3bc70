"""Finds a chart's values in a Flux HelmRelease or an Argo CD Application, as those tools would pass them to Helm."""

import re
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from csr_approver.documents import load_mapping, variable_in
from csr_approver.errors import ConfigError
from csr_approver.text import listed, shown

Object = dict[str, Any]


class Chart(NamedTuple):
    """A chart to look for, and what the reader needs to know of its values."""

    name: str
    unneeded_keys: Set[str]  # These may be set elsewhere, since the reader does not use them.
    patched: str  # a regex that finds, in a patch of the rendered objects, what the reader does use


class Use(NamedTuple):
    """Of some chart, by Flux or Argo CD."""

    place: str  # for messages
    chart: str  # a name or a path; empty if the object does not say
    hints: tuple[str, ...]  # names, paths and URLs, which may end in the chart's name
    repository: str  # the name and the URL of where the chart comes from, as far as the file shows them
    version: str
    is_in_git: bool  # Then the chart's own values.yaml may have been edited.
    inline: Any
    elsewhere: list[str]  # the keys that bring further values, which we cannot see

    def values(self) -> dict[str, Any]:
        """Raises ConfigError, unless the file shows all that matter."""
        if self.elsewhere:
            raise ConfigError(
                f"{self.place} takes further values from {self.elsewhere[0]}, which cannot be read here; "
                "pass what `helm get manifest RELEASE` or `argocd app manifests APP` prints"
            )
        place = f"{self.place}: values"
        if isinstance(self.inline, str) and not self.inline.startswith("${"):
            return load_mapping(self.inline.encode(), place)
        return mapping(self.inline, place)


def objects_in(documents: list[Any]) -> list[Object]:
    """The documents that are Kubernetes objects, with each List unpacked."""
    found: list[Object] = []
    for item in documents:
        if not isinstance(item, dict):
            continue
        if str(item.get("kind")).endswith("List"):
            found += objects_in(items_at(item, "items"))
        elif "kind" in item or {"apiVersion", "metadata"} <= item.keys():
            found.append({"kind": None} | item)
    return found


def at(value: Any, *keys: str) -> Any:
    """Empty text if there is nothing at that path."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value or ""


def items_at(value: Any, *keys: str) -> list[Any]:
    """What should be a list, and is not, counts as one item, so that it is never overlooked."""
    found = at(value, *keys)
    if isinstance(found, list):
        return found
    return [found] if found else []


def mapping(value: Any, place: str) -> dict[str, Any]:
    """Raises ConfigError."""
    if value and not isinstance(value, dict):
        problem = variable_in(value) if isinstance(value, str) else ""
        raise ConfigError(f"{place}: {problem or 'expected `key: value` lines, not text or a list'}")
    return value or {}


def kinds_of(objects: list[Object]) -> str:
    return listed(dict.fromkeys(str(item["kind"] or "one with no `kind`") for item in objects))


def place_of(item: Object, file: str) -> str:
    return f"{file}: {shown(str(item['kind']))} {shown(str(at(item, 'metadata', 'name')))}"


def uses_of(chart: Chart, objects: list[Object], file: str) -> list[Use]:
    """Those that name the chart. If none does, then the only one, if it has values and names no other chart."""
    uses: list[Use] = []
    for item in objects:
        if item["kind"] == "HelmRelease":
            uses.append(_by_flux(item, objects, chart, place_of(item, file)))
        elif item["kind"] == "Application":
            uses += _by_argo_cd(item, chart, place_of(item, file))
    if named := [use for use in uses if chart.name in map(_last_part, [use.chart] if use.chart else use.hints)]:
        return named
    return [use for use in uses if len(uses) == 1 and use.inline and not use.chart]


def _by_flux(item: Object, objects: list[Object], chart: Chart, place: str) -> Use:
    spec = at(item, "spec")
    template = at(spec, "chart", "spec")
    reference = at(spec, "chartRef") or at(template, "sourceRef")
    # In an excerpt that lacks the reference, the source usually has the release's own name.
    wanted = reference or {"kind": "OCIRepository", "name": at(item, "metadata", "name")}
    source = next((one for one in objects if _refers_to(wanted, one)), {})
    elsewhere = {
        "valuesFrom": any(_may_matter(at(one, "targetPath"), chart) for one in items_at(spec, "valuesFrom")),
        "valuesFile": _has_other_files(items_at(template, "valuesFile")),
        "valuesFiles": _has_other_files(items_at(template, "valuesFiles")),
        "the last release (upgrade.preserveValues)": _may_be_true(at(spec, "upgrade", "preserveValues")),
        "postRenderers": re.search(chart.patched, str(at(spec, "postRenderers"))),
    }
    return Use(
        place,
        chart=str(at(template, "chart")),
        hints=(at(item, "metadata", "name"), at(spec, "chartRef", "name"), at(source, "spec", "url")),
        repository=f"{at(reference, 'name')} {at(source, 'spec', 'url')}".strip(),
        version=str(at(template, "version") or at(source, "spec", "ref", "tag")),
        is_in_git=at(reference, "kind") in ("GitRepository", "Bucket"),
        inline=at(spec, "values"),
        elsewhere=[key for key, is_used in elsewhere.items() if is_used],
    )


def _by_argo_cd(item: Object, chart: Chart, place: str) -> Iterator[Use]:
    for source in items_at(item, "spec", "sources") or [at(item, "spec", "source")]:
        helm = mapping(at(source, "helm"), f"{place}: helm")
        if not helm and not at(source, "chart"):
            continue
        elsewhere = {
            "valueFiles": _has_other_files(items_at(helm, "valueFiles")),
            "parameters": any(_may_matter(at(one, "name"), chart) for one in items_at(helm, "parameters")),
            "fileParameters": any(_may_matter(at(one, "name"), chart) for one in items_at(helm, "fileParameters")),
            "plugin": at(source, "plugin"),
        }
        url = str(at(source, "repoURL"))
        yield Use(
            place,
            chart=str(at(source, "chart")),
            hints=(at(source, "path"), url),
            repository=url,
            version=str(at(source, "targetRevision")) if at(source, "chart") else "",
            is_in_git=not at(source, "chart") and not url.startswith("oci://"),
            # Argo CD ignores `values` beside a `valuesObject`, even an empty one.
            inline=helm.get("values") if helm.get("valuesObject") is None else helm["valuesObject"],
            elsewhere=[key for key, is_used in elsewhere.items() if is_used],
        )


def _refers_to(reference: Any, item: Object) -> bool:
    return (at(reference, "kind"), at(reference, "name")) == (item["kind"], at(item, "metadata", "name"))


def _last_part(location: object) -> str:
    return str(location).rstrip("/").rpartition("/")[2]


def _may_matter(path: object, chart: Chart) -> bool:
    """Of a value's path, such as image.tag. An empty one stands for all values."""
    return str(path).partition(".")[0].partition("[")[0] not in chart.unneeded_keys


def _may_be_true(value: object) -> bool:
    return str(value).lower() not in ("", "false", "no", "off", "n")


def _has_other_files(files: list[Any]) -> bool:
    return any(file not in ("values.yaml", "./values.yaml") for file in files)  # That is the chart's own.
