"""The Prometheus metrics. No label holds a node's or a CSR's name. docs/metrics.md is the reference."""

import platform
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from csr_approver import __version__
from csr_approver.observe.log import lost_lines

PREFIX = "csr_approver"


class State(NamedTuple):
    """One cluster, now. The defaults are those of a cluster that is not running."""

    pending: Mapping[str, int] = {}  # by reason
    oldest_seconds: Mapping[str, float] = {}  # of the CSRs that are held or not yet judged, by reason
    set_aside: int = 0
    unissued: int = 0
    queue_depth: int = 0
    oldest_join_seconds: float = 0
    unused_joins: int = 0
    synced: bool = False
    leader: bool = False

    @property
    def oldest_pending_seconds(self) -> float:
        return max(self.oldest_seconds.values(), default=0)


# Each has the label `cluster` too.
_COUNTERS = {
    "decisions": ("CSRs judged, once for each change of verdict or reason.", "recognizer", "verdict", "reason"),
    "overridden": ("CSRs that another approver granted against the policy.", "reason"),
    "reviews": ("SubjectAccessReviews sent, by result.", "result"),
    "events": ("Events on CSRs and Nodes, by result.", "result"),
    "watch_restarts": ("Watches and lists that failed, and began again.", "resource"),
    "api_requests": ("Requests to the API server; code 0 is no answer.", "verb", "code"),
}
_HISTOGRAMS = {
    "api_request_duration": ("Time until the answer.", (0.005, 0.025, 0.1, 0.5, 2.5, 10), ("verb",)),
    "approval_duration": (
        "Time from first seeing a CSR to its approval.",
        (0.01, 0.025, 0.1, 0.5, 1, 5, 30, 120, 900),
        (),
    ),
}
_GAUGES = {
    "oldest_pending_seconds": ("oldest_pending_age_seconds", "Age of the oldest CSR that is held or not yet judged."),
    "oldest_join_seconds": ("oldest_join_age_seconds", "Age of the oldest join that a kubelet may be waiting for."),
    "unused_joins": ("unused_joins", "Approved joins for a new name whose Node did not register in time."),
    "set_aside": ("set_aside", "Pending CSRs that do not fit in memory, and are read again in their turn."),
    "unissued": ("approved_not_issued", "CSRs that are approved, and have no certificate yet."),
    "queue_depth": ("queue_depth", "CSRs that wait for a worker."),
    "synced": ("synced", "1 while the lists and watches of the cluster work."),
    "leader": ("leader", "1 while this process judges the cluster's CSRs."),
}


class Metrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        build = Info(f"{PREFIX}_build", "The running version.", registry=registry)
        build.info({"version": __version__, "python": platform.python_version()})

        self.counters = {
            name: Counter(f"{PREFIX}_{name}", text, ("cluster", *labels), registry=registry)
            for name, (text, *labels) in _COUNTERS.items()
        }
        self.histograms = {
            name: Histogram(f"{PREFIX}_{name}_seconds", text, ("cluster", *labels), buckets=buckets, registry=registry)
            for name, (text, buckets, labels) in _HISTOGRAMS.items()
        }

    def drop(self, cluster: str) -> None:
        for metric in (*self.counters.values(), *self.histograms.values()):
            metric.remove_by_labels({"cluster": cluster})

    def render(self, states: Mapping[str, State], invalid: Mapping[str, bool], is_healthy: bool) -> bytes:
        """`invalid` says, for each cluster, whether its kubeconfig or policy is. It may run in a thread."""
        return generate_latest(self._registry) + generate_latest(_Current(states, invalid, is_healthy))


class _Current(NamedTuple):
    """A collector of what is read at each scrape."""

    states: Mapping[str, State]
    invalid: Mapping[str, bool]
    is_healthy: bool

    def collect(self) -> Iterator[Metric]:
        yield self._by_reason("pending", "Pending CSRs, by reason.", lambda state: state.pending)
        text = "Age of the oldest CSR that is held for this reason."
        yield self._by_reason("held_age_seconds", text, lambda state: state.oldest_seconds)
        for field, (name, text) in _GAUGES.items():
            yield _by_cluster(name, text, {cluster: getattr(state, field) for cluster, state in self.states.items()})
        yield _by_cluster("config_invalid", "1 while the cluster's kubeconfig or policy is invalid.", self.invalid)
        text = "1 while the set of clusters can be read, and every named policy is valid."
        yield GaugeMetricFamily(f"{PREFIX}_fleet_healthy", text, self.is_healthy)
        yield CounterMetricFamily(f"{PREFIX}_log_lines_lost", "Log lines that could not be written.", lost_lines())

    def _by_reason(self, name: str, text: str, values: Callable[[State], Mapping[str, float]]) -> Metric:
        family = GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=["cluster", "reason"])
        for cluster, state in self.states.items():
            for reason, value in values(state).items():
                family.add_metric([cluster, reason], value)
        return family


def _by_cluster(name: str, text: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=["cluster"])
    for cluster, value in values.items():
        family.add_metric([cluster], value)
    return family


class ClusterMetrics:
    def __init__(self, metrics: Metrics, cluster: str) -> None:
        # To find a series by its labels takes several times as long as to count in it.
        self._counter = cache(lambda name, labels: metrics.counters[name].labels(cluster, *labels))
        self._histogram = cache(lambda name, labels: metrics.histograms[name].labels(cluster, *labels))

    def count(self, name: str, *labels: str) -> None:
        """`name` is one of _COUNTERS."""
        self._counter(name, labels).inc()

    def time(self, name: str, seconds: float, *labels: str) -> None:
        """`name` is one of _HISTOGRAMS."""
        self._histogram(name, labels).observe(seconds)
