"""The troubles that `pubsub health` would name, as gauges."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.db import connections
from prometheus_client.core import GaugeMetricFamily, Metric

from .log import logger
from .tracing import untraced

PATIENCE = 2.0
GAUGES = {  # By whether the trouble is only a warning.
    False: ("pubsub_troubles", "What makes `pubsub health` fail."),
    True: ("pubsub_warnings", "What `pubsub health` warns of."),
}
UNKNOWN = (False, "", "", "unknown")  # Reported if the search fails, or doesn't end in time.


class TroubleSearch(threading.Thread):
    """Runs on a thread, so that a database that hangs doesn't cost a scrape its other metrics."""

    def __init__(self, find_troubles: Callable[[], Sequence[Any]]) -> None:
        super().__init__(name="pubsub-troubles", daemon=True)
        self._find_troubles = find_troubles
        self._found = Counter([UNKNOWN])

    @untraced()
    def run(self) -> None:
        try:
            self._found = Counter(
                (each.is_warning, each.channel or "", each.group or "", each.kind)
                for each in self._find_troubles()
            )
        except Exception:
            logger.exception("Troubles can't be looked for.")
        finally:
            connections.close_all()

    def gauges(self) -> Iterator[Metric]:
        self.join(PATIENCE)
        for of_warnings, (name, text) in GAUGES.items():
            family = GaugeMetricFamily(name, text, labels=["channel", "group", "kind"])
            for (is_warning, *labels), count in self._found.items():
                if is_warning == of_warnings:
                    family.add_metric(labels, count)
            yield family
