"""The Prometheus metrics. No label holds a node's or a CSR's name. docs/metrics.md is the reference."""

import platform
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from csr_approver import __version__
from csr_approver.core.decision import Decision
from csr_approver.kube.client import Call
from csr_approver.observe.log import lost_lines

PREFIX = "csr_approver"


class State(NamedTuple):
    """One cluster, now. The defaults are those of a cluster that is not running."""

    pending: Mapping[str, int] = {}  # by reason
    oldest_seconds: Mapping[str, float] = {}  # of the CSRs that are held or not yet judged, by reason
    set_aside: int = 0
    unissued: int = 0
    queue_depth: int = 0
    synced: bool = False
    leader: bool = False

    @property
    def oldest_pending_seconds(self) -> float:
        return max(self.oldest_seconds.values(), default=0)


_GAUGES = {
    "oldest_pending_seconds": ("oldest_pending_age_seconds", "Age of the oldest CSR that is held or not yet judged."),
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

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"{PREFIX}_{name}", text, ("cluster", *labels), registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"{PREFIX}_{name}", text, ("cluster", *labels), buckets=buckets, registry=registry)

        self.decisions = counter(
            "decisions", "CSRs judged, once for each change of verdict or reason.", "recognizer", "verdict", "reason"
        )
        self.overridden = counter("overridden", "CSRs that another approver granted against the policy.", "reason")
        self.reviews = counter("reviews", "SubjectAccessReviews sent, by result.", "result")
        self.events = counter("events", "Events on CSRs and Nodes, by result.", "result")
        self.watch_restarts = counter("watch_restarts", "Watches and lists that failed, and began again.", "resource")
        self.requests = counter("api_requests", "Requests to the API server; code 0 is no answer.", "verb", "code")
        self.request_seconds = histogram(
            "api_request_duration_seconds", "Time until the answer.", (0.005, 0.025, 0.1, 0.5, 2.5, 10), "verb"
        )
        self.approval_seconds = histogram(
            "approval_duration_seconds",
            "Time from first seeing a CSR to its approval.",
            (0.01, 0.025, 0.1, 0.5, 1, 5, 30, 120, 900),
        )

    def drop(self, cluster: str) -> None:
        for metric in vars(self).values():
            if isinstance(metric, Counter | Histogram):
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
        self._all, self._cluster = metrics, cluster

    def decision(self, decision: Decision) -> None:
        self._all.decisions.labels(
            self._cluster, decision.recognizer or "none", decision.verdict, decision.reason
        ).inc()

    def approved(self, seconds: float) -> None:
        self._all.approval_seconds.labels(self._cluster).observe(seconds)

    def overridden(self, reason: str) -> None:
        self._all.overridden.labels(self._cluster, reason).inc()

    def review(self, result: str) -> None:
        self._all.reviews.labels(self._cluster, result).inc()

    def event(self, result: str) -> None:
        self._all.events.labels(self._cluster, result).inc()

    def watch_restart(self, resource: str) -> None:
        self._all.watch_restarts.labels(self._cluster, resource).inc()

    def call(self, call: Call) -> None:
        self._all.requests.labels(self._cluster, call.verb, str(call.status)).inc()
        if call.verb != "watch":  # A failed watch may have run for a minute.
            self._all.request_seconds.labels(self._cluster, call.verb).observe(call.seconds)
