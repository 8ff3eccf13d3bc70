"""Metric families that are sent a part at a time.

A fleet of 1,000 clusters has 50,000 samples. The library's own metrics build them all at once for each scrape, which
takes 45 MiB, and holds up every cluster for a second even in a thread. So these keep plain numbers, and have the
library format a few series at a time.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

SERIES_PER_PART = 200

Labels = tuple[str, ...]
V = TypeVar("V")


async def paced(parts: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Lets other tasks run between parts, then goes on for as long as they took, so that a busy process answers too."""
    until = 0.0
    for part in parts:
        yield part
        if (paused := time.monotonic()) >= until:
            await asyncio.sleep(0)
            resumed = time.monotonic()
            until = resumed + (resumed - paused)


class _Part(NamedTuple):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


class Family(Generic[V]):
    kind: type[CounterMetricFamily | GaugeMetricFamily | HistogramMetricFamily]

    def __init__(self, name: str, text: str, labels: Labels, series: dict[Labels, V] | None = None) -> None:
        self._name, self._text, self._labels = name, text, labels
        self.series = series or {}

    def render(self) -> Iterator[bytes]:
        series = list(self.series.items())
        for start in range(0, len(series) or 1, SERIES_PER_PART):
            family: Any = self.kind(self._name, self._text, labels=self._labels)
            for labels, value in series[start : start + SERIES_PER_PART]:
                family.add_metric(labels, *self._sampled(value))
            text = generate_latest(_Part(family))
            if start:
                text = text.split(b"\n", 2)[2]  # A family has its HELP and TYPE lines only once.
            yield text

    def _sampled(self, value: V) -> tuple[object, ...]:
        return (value,)


class Gauge(Family[float]):
    kind = GaugeMetricFamily


class Counter(Family[int]):
    kind = CounterMetricFamily

    def inc(self, *labels: str) -> None:
        self.series[labels] = self.series.get(labels, 0) + 1


class Histogram(Family[list[float]]):
    """A series is the count in each bucket alone, and then the sum."""

    kind = HistogramMetricFamily

    def __init__(self, name: str, text: str, labels: Labels, bounds: tuple[float, ...]) -> None:
        super().__init__(name, text, labels)
        self._bounds, self._le = bounds, [*(str(float(bound)) for bound in bounds), "+Inf"]

    def observe(self, value: float, *labels: str) -> None:
        numbers = self.series.get(labels) or self.series.setdefault(labels, [0] * (len(self._le) + 1))
        numbers[bisect_left(self._bounds, value)] += 1
        numbers[-1] += value

    def _sampled(self, value: list[float]) -> tuple[object, ...]:
        *counts, total = value
        return list(zip(self._le, accumulate(counts), strict=True)), total
