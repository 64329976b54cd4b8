"""Notices that the whole process stood still, whatever the cause."""

import threading
import time

from ...telemetry.log import logger

PAUSE = 0.5


class Pauses:
    """The watchdog looks several times a second, so a longer gap between looks is a pause."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[float, float] | None = None
        self._count = 0
        self.recent: list[tuple[float, float]] = []  # When each ended, and how long it was.

    def count(self) -> int:
        """Look at the clocks, and return how many pauses there have been."""
        with self._lock:
            # The monotonic clock stands still with a suspended machine.
            now, last = (time.monotonic(), time.time()), self._last
            self._last = now
            if last and (gap := max(now[0] - last[0], now[1] - last[1])) > PAUSE:
                self._count += 1
                self.recent = [*self.recent[-9:], (now[0], now[0] - last[0])]
                logger.warning("The process was paused for %.1f s.", gap)
            return self._count

    def since(self, start: float) -> float:
        return sum(length for end, length in self.recent if end > start)
