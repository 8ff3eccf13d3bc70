"""Our metric families, against the library's own."""

import asyncio
import random
from types import SimpleNamespace

import prometheus_client as library
import pytest

from csr_approver.observe import exposition
from csr_approver.observe.exposition import SERIES_PER_PART, Counter, Histogram, paced

BOUNDS = (0.005, 1, 2.5)


def text_of(metric):
    lines = library.generate_latest(metric).splitlines(keepends=True)
    return b"".join(line for line in lines if b"_created" not in line)


@pytest.mark.parametrize(
    ("series", "expected_parts"), [(0, 1), (1, 1), (SERIES_PER_PART, 1), (2 * SERIES_PER_PART + 1, 3)]
)
def test_the_parts_add_up_to_what_the_library_prints(series, expected_parts):
    chance, about = random.Random(1), ("seconds", "Two\nlines.", ("cluster", "verb"))
    counter, their_counter = Counter(*about), library.Counter(*about, registry=None)
    histogram, their_histogram = Histogram(*about, BOUNDS), library.Histogram(*about, registry=None, buckets=BOUNDS)
    for number in [*range(series)] * 3:
        labels, value = (f'"a"\\\n{number}', "get"), chance.choice([0, *BOUNDS, chance.uniform(0, 4)])
        counter.inc(*labels)
        their_counter.labels(*labels).inc()
        histogram.observe(value, *labels)
        their_histogram.labels(*labels).observe(value)

    for ours, theirs in ((counter, their_counter), (histogram, their_histogram)):
        parts = list(ours.render())
        assert (b"".join(parts), len(parts)) == (text_of(theirs), expected_parts)


def test_other_work_runs_between_the_parts_and_may_change_the_series():
    counter = Counter("requests", "", ("cluster",))
    for number in range(2 * SERIES_PER_PART):
        counter.inc(str(number))

    async def scrape():
        asyncio.get_running_loop().call_soon(counter.series.clear)
        return [(part.count(b"requests_total{"), len(counter.series)) async for part in paced(counter.render())]

    assert asyncio.run(scrape()) == [(SERIES_PER_PART, 2 * SERIES_PER_PART), (SERIES_PER_PART, 0)]


@pytest.mark.parametrize(("others_take", "pauses"), [(0, 100), (10, 10), (1000, 1)])
def test_a_scrape_pauses_less_often_the_busier_the_process_is(monkeypatch, others_take, pauses):
    clock = SimpleNamespace(now=0, pauses=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(exposition, "time", clock)

    def other_work():
        clock.now += others_take
        clock.pauses += 1
        asyncio.get_running_loop().call_soon(other_work)

    async def scrape():
        asyncio.get_running_loop().call_soon(other_work)
        async for _ in paced([b""] * 100):
            clock.now += 1
        return clock.pauses

    assert asyncio.run(scrape()) == pauses
