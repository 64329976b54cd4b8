"""Counts a consumer's work for the metrics. It needs no extra, and takes its lock once a batch."""

import math
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600, math.inf)
SUM = "sum"

# A metric, a channel, a group, and a label's value: in a histogram, SUM or a bucket's index.
Key = tuple[str, str, str, str | int]


class Meter:
    """Any thread may call it. Deliveries and failures are those of content/records.py."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._counts = defaultdict[Key, float](float)
        self._timed_out: set[Any] = set()

    def handled(self, channel: str, group: str, deliveries: Sequence[Any]) -> None:
        """The hot path: a message costs two list items, and its share of two sorts."""
        ran = [each for each in deliveries if not each.skipped]
        now = time.time() * 1000
        times = [each.took for each in ran]
        delays = [
            (now - (each.details.due or each.details.published or each.admitted_at)) / 1000
            for each in ran
        ]
        with self._lock:
            self._counts["messages", channel, group, "handled"] += len(ran)
            self._counts["messages", channel, group, "skipped"] += len(deliveries) - len(ran)
            self._observe("handler_seconds", channel, group, times)
            self._observe("delay_seconds", channel, group, delays)
            if ran and ran[0].function:
                for each in ran:
                    self._count_function("tasks_succeeded", channel, group, each, each.took)

    def failed(self, channel: str, group: str, delivery: Any, failure: Any) -> None:
        if delivery in self._timed_out:
            return
        if failure.attempts > delivery.attempts:
            self._failed_after(channel, group, delivery, delivery.took)
            return
        # It has spent no attempt. If it is a dead letter, crashes have used them all up.
        outcome = "failed" if failure.delay is None else "postponed"
        self.count(("messages", channel, group, outcome))
        if delivery.function and failure.trace:  # A task that is down fails at no cost.
            with self._lock:
                self._count_function("tasks_failed", channel, group, delivery, delivery.took)

    def timed_out(self, channel: str, group: str, delivery: Any, took: float) -> None:
        """Count it now: its failure is settled only as the process exits, too late for a scrape."""
        self._timed_out.add(delivery)
        self._failed_after(channel, group, delivery, took)

    def on_dead(self, sender: str, group: str, **kwargs: Any) -> None:
        self.count(("messages", sender, group, "dead"))

    def on_recovered(self, sender: str, count: int, reason: str, **kwargs: Any) -> None:
        self.count(("recovered", sender, self._service, reason), count)

    def count(self, key: Key, amount: float = 1) -> None:
        self.add([(key, amount)])

    def add(self, counts: Iterable[tuple[Key, float]]) -> None:
        with self._lock:
            for key, amount in counts:
                self._counts[key] += amount

    def read(self) -> dict[Key, float]:
        with self._lock:
            return dict(self._counts)

    def take(self) -> list[tuple[Key, float]]:
        """Return the counts and reset them. A parent adds them to its own, which outlast us."""
        with self._lock:
            counts = list(self._counts.items())
            self._counts.clear()
        return counts

    def _failed_after(self, channel: str, group: str, delivery: Any, took: float) -> None:
        with self._lock:
            self._counts["messages", channel, group, "failed"] += 1
            self._observe("handler_seconds", channel, group, [took])
            if delivery.function:
                self._count_function("tasks_failed", channel, group, delivery, took)

    def _count_function(
        self, metric: str, channel: str, group: str, delivery: Any, took: float
    ) -> None:
        self._counts[metric, channel, group, delivery.function] += 1
        self._counts["task_seconds", channel, group, delivery.function] += took

    def _observe(self, metric: str, channel: str, group: str, values: list[float]) -> None:
        """Add values to a histogram, with one search for each bucket that gets any."""
        values.sort()
        counted = 0
        for index, bound in enumerate(BUCKETS):
            if counted == len(values):
                break
            if values[counted] <= bound:
                end = bisect_right(values, bound, counted)
                self._counts[metric, channel, group, index] += end - counted
                counted = end
        # A publisher whose clock is ahead gives delays below zero.
        self._counts[metric, channel, group, SUM] += sum(values[bisect_right(values, 0) :])
