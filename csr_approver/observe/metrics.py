"""The Prometheus metrics. No label holds a node's or a CSR's name. docs/metrics.md is the reference."""

import platform
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Info, ProcessCollector, generate_latest

from csr_approver import __version__
from csr_approver.core.decision import Decision
from csr_approver.kube.client import Call
from csr_approver.observe.exposition import Counter, Family, Gauge, Histogram

PREFIX = "csr_approver"


class State(NamedTuple):
    """One cluster, now. The defaults are those of a cluster that is not running."""

    pending: Mapping[str, int] = {}  # by reason
    oldest_pending_seconds: float = 0
    set_aside: int = 0
    unissued: int = 0
    queue_depth: int = 0
    synced: bool = False
    leader: bool = False


_GAUGES = {
    "oldest_pending_seconds": ("oldest_pending_age_seconds", "Age of the oldest CSR that is held or not yet judged."),
    "set_aside": ("set_aside", "Pending CSRs that do not fit in memory, and are read again in their turn."),
    "unissued": ("approved_not_issued", "CSRs that are approved, and have no certificate yet."),
    "queue_depth": ("queue_depth", "CSRs that wait for a worker."),
    "synced": ("synced", "1 while every watch of the cluster has recently been shown to be current."),
    "leader": ("leader", "1 while this process judges the cluster's CSRs."),
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        build = Info(f"{PREFIX}_build", "The running version.", registry=registry)
        build.info({"version": __version__, "python": platform.python_version()})

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"{PREFIX}_{name}", text, ("cluster", *labels))

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"{PREFIX}_{name}", text, ("cluster", *labels), buckets)

        self.decisions = counter(
            "decisions", "CSRs judged, once for each change of verdict or reason.", "recognizer", "verdict", "reason"
        )
        self.overridden = counter("overridden", "CSRs that we held, and someone else approved.", "reason")
        self.reviews = counter("reviews", "SubjectAccessReviews sent, by result.", "result")
        self.events = counter("events", "Events about CSRs, by result.", "result")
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

    @property
    def _accumulated(self) -> list[Family[Any]]:
        return [family for family in vars(self).values() if isinstance(family, Family)]

    def drop(self, cluster: str) -> None:
        for family in self._accumulated:
            for labels in [labels for labels in family.series if labels[0] == cluster]:
                del family.series[labels]

    def render(self, states: Mapping[str, State], invalid: Mapping[str, bool], is_healthy: bool) -> Iterator[bytes]:
        """`invalid` says, for each cluster, whether its kubeconfig or policy is."""
        yield generate_latest(self._registry)
        for family in (*self._accumulated, *_gauges(states, invalid, is_healthy)):
            yield from family.render()


def _gauges(states: Mapping[str, State], invalid: Mapping[str, bool], is_healthy: bool) -> Iterator[Gauge]:
    yield Gauge(
        f"{PREFIX}_pending",
        "Pending CSRs, by reason.",
        ("cluster", "reason"),
        {(cluster, reason): number for cluster, state in states.items() for reason, number in state.pending.items()},
    )
    for field, (name, text) in _GAUGES.items():
        yield _by_cluster(name, text, {cluster: getattr(state, field) for cluster, state in states.items()})
    yield _by_cluster("config_invalid", "1 while the cluster's kubeconfig or policy is invalid.", invalid)
    text = "1 while the set of clusters can be read, and every named policy is valid."
    yield Gauge(f"{PREFIX}_fleet_healthy", text, (), {(): is_healthy})


def _by_cluster(name: str, text: str, values: Mapping[str, float]) -> Gauge:
    return Gauge(f"{PREFIX}_{name}", text, ("cluster",), {(cluster,): value for cluster, value in values.items()})


class ClusterMetrics:
    def __init__(self, metrics: Metrics, cluster: str) -> None:
        self._all, self._cluster = metrics, cluster

    def decision(self, decision: Decision) -> None:
        self._all.decisions.inc(self._cluster, decision.recognizer or "none", decision.verdict, decision.reason)

    def approved(self, seconds: float) -> None:
        self._all.approval_seconds.observe(seconds, self._cluster)

    def overridden(self, reason: str) -> None:
        self._all.overridden.inc(self._cluster, reason)

    def review(self, result: str) -> None:
        self._all.reviews.inc(self._cluster, result)

    def event(self, result: str) -> None:
        self._all.events.inc(self._cluster, result)

    def watch_restart(self, resource: str) -> None:
        self._all.watch_restarts.inc(self._cluster, resource)

    def call(self, call: Call) -> None:
        self._all.requests.inc(self._cluster, call.verb, str(call.status))
        if call.verb != "watch":  # A failed watch may have run for a minute.
            self._all.request_seconds.observe(call.seconds, self._cluster, call.verb)
