"""Notices that the whole process stood still, whatever the cause. The log calls that a pause."""

import threading
import time
from typing import NamedTuple

from ...telemetry.log import logger

SHORTEST_STALL = 0.5
STALLS_KEPT = 10


class _Clocks(NamedTuple):
    monotonic: float
    wall: float


class _Stall(NamedTuple):
    ended_at: float
    length: float  # Both are on the monotonic clock.


class Stalls:
    """The watchdog looks several times a second, so a longer gap between looks is a stall."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_look: _Clocks | None = None
        self._count = 0
        self._recent: list[_Stall] = []

    def count(self) -> int:
        """Look at the clocks, and return how many stalls there have been."""
        with self._lock:
            now = _Clocks(time.monotonic(), time.time())
            last = self._last_look or now
            self._last_look = now
            length = now.monotonic - last.monotonic
            # The monotonic clock stands still while the machine is suspended.
            gap = max(length, now.wall - last.wall)
            if gap > SHORTEST_STALL:
                self._count += 1
                self._recent = [*self._recent, _Stall(now.monotonic, length)][-STALLS_KEPT:]
                logger.warning("The process was paused for %.1f s.", gap)
            return self._count

    def seconds_since(self, start: float) -> float:
        """Return for how long the process has stood still since then."""
        return sum(each.length for each in self._recent if each.ended_at > start)
