"""Prometheus metrics. Imported only for `--metrics-port`, since the client is an extra."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, multiprocess, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..conf import Channel, get_config
from ..exceptions import BrokerError
from .meter import BUCKETS, SUM, Key, Meter
from .troubles import TroubleSearch

LABELS = ["channel", "group"]
OUTCOMES = ("handled", "failed", "dead", "skipped", "postponed")
REASONS = ("startup", "interval", "pause", "reconnect")
REPLACEMENTS = ("exit", "hang", "memory")
COUNTERS = {
    "messages": ("Attempts by their outcome; dead letters.", "outcome"),
    "recovered": ("Messages recovered.", "reason"),
    "tasks_succeeded": ("Attempts of a task that succeeded.", "task"),
    "tasks_failed": ("Attempts of a task that failed.", "task"),
    "task_seconds": ("Time in a task's attempts.", "task"),
}
HISTOGRAMS = {
    "handler_seconds": "Time in receivers per attempt.",
    "delay_seconds": "Time from publishing to success.",
}
GAUGES = {
    "backlog": "Messages waiting to be fetched.",
    "in_flight": "Messages that consumers have leased.",
    "retrying": "Messages waiting for another attempt.",
    "dead": "Dead letters.",
}


class Metrics(Collector):
    """Serves a meter's counts, and what Redis says at each scrape."""

    def __init__(
        self,
        meter: Meter,
        groups: Sequence[tuple[Channel, str]],
        read_states: Callable[..., list[Any]],
        troubles_of: Callable[..., Sequence[Any]],
        *,
        is_parent: bool,
    ) -> None:
        self.meter = meter
        self._groups = groups
        self._read_states = read_states
        self._channels = list(dict.fromkeys(channel for channel, _ in groups))
        self._is_parent = is_parent
        self._lock = threading.Lock()
        self._find_troubles = partial(troubles_of, *(each.name for each in self._channels))
        self._search: TroubleSearch | None = None
        service = get_config().group or ""
        for channel, group in groups:  # So that rate() sees the first event too.
            meter.add((("messages", channel.name, group, each), 0) for each in OUTCOMES)
            meter.add((("recovered", channel.name, service, each), 0) for each in REASONS)
            meter.add(((each, channel.name, group, SUM), 0) for each in HISTOGRAMS)

    def serve(self, address: str, port: int) -> None:
        # In a parent the project's own metrics would stand at zero, since no receiver runs there.
        registry = CollectorRegistry() if self._is_parent else REGISTRY
        directory = _shared_directory()
        if self._is_parent and directory:
            if not os.path.isdir(directory):
                raise NotADirectoryError(f"PROMETHEUS_MULTIPROC_DIR is no directory: {directory}")
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        registry.register(self)
        start_http_server(port, address, registry)

    def forget_process(self, pid: int) -> None:
        if _shared_directory():
            multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]

    def describe(self) -> list[Metric]:
        return []  # Otherwise registering would ask Redis, which may be down.

    def collect(self) -> Iterator[Metric]:
        search = self._search_for_troubles()
        counts = self.meter.read()
        yield from _counters(counts)
        yield from _histograms(counts)
        if self._is_parent:
            yield _replacements(counts)
        yield from self._states()
        yield from search.gauges()

    def _search_for_troubles(self) -> TroubleSearch:
        """Start a search, or share one that is still running, so that hung ones don't pile up."""
        with self._lock:
            if not (self._search and self._search.is_alive()):
                self._search = TroubleSearch(self._find_troubles)
                self._search.start()
            return self._search

    def _states(self) -> Iterator[Metric]:
        try:
            states = self._read_states(self._channels)
        except BrokerError:
            states = []
        yield GaugeMetricFamily("pubsub_redis_up", "Whether Redis answered.", bool(states))
        gauges = {
            name: GaugeMetricFamily(f"pubsub_{name}", text, labels=LABELS)
            for name, text in GAUGES.items()
        }
        age = GaugeMetricFamily("pubsub_oldest_seconds", "Age of the backlog.", labels=LABELS)
        skipped = CounterMetricFamily(
            "pubsub_duplicates", "Duplicates skipped.", labels=["channel"]
        )
        for channel, state in zip(self._channels, states, strict=False):
            skipped.add_metric([channel.name], state.duplicates)
            for group in state.groups:
                if (channel, group.name) not in self._groups:
                    continue
                labels = [channel.name, group.name]
                waited_ms = state.now - group.oldest_at if group.oldest_at else 0
                age.add_metric(labels, max(waited_ms, 0) / 1000)
                for name, gauge in gauges.items():
                    gauge.add_metric(labels, getattr(group, name))
        yield from gauges.values()
        yield age
        yield skipped


def _shared_directory() -> str | None:
    """Where prometheus_client's multiprocess mode keeps every process's values, if it is on."""
    return os.environ.get("PROMETHEUS_MULTIPROC_DIR")


def _counters(counts: dict[Key, float]) -> Iterator[Metric]:
    for name, (text, label) in COUNTERS.items():
        family = CounterMetricFamily(f"pubsub_{name}", text, labels=[*LABELS, label])
        for (metric, channel, group, value), count in counts.items():
            if metric == name:
                family.add_metric([channel, group, str(value)], count)
        yield family


def _histograms(counts: dict[Key, float]) -> Iterator[Metric]:
    bounds = [floatToGoString(each) for each in BUCKETS]  # type: ignore[no-untyped-call]
    for name, text in HISTOGRAMS.items():
        family = HistogramMetricFamily(f"pubsub_{name}", text, labels=LABELS)
        for (metric, channel, group, part), total in counts.items():
            if (metric, part) == (name, SUM):
                sizes = [
                    counts.get((name, channel, group, index), 0) for index in range(len(BUCKETS))
                ]
                buckets = list(zip(bounds, accumulate(sizes), strict=True))
                family.add_metric([channel, group], buckets, total)
        yield family


def _replacements(counts: dict[Key, float]) -> Metric:
    family = CounterMetricFamily("pubsub_replaced", "Processes replaced.", labels=["reason"])
    for reason in REPLACEMENTS:
        family.add_metric([reason], counts.get(("replaced", "", "", reason), 0))
    return family
