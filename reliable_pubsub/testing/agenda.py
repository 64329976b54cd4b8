"""Takes the steps of chores, such as a schedule's ticks, as a test moves time on."""

import math
import time

from ..conf import get_config
from ..runtime import chores


class Agenda:
    """Its clock moves only by advance(), so that no step depends on how long a test takes."""

    def __init__(self, start: float) -> None:
        self.config, self.now = get_config(), start
        self._steps = chores.foresee(start)
        self._next = next(self._steps, None)

    @classmethod
    def for_present_settings(cls, earlier: "Agenda | None") -> "Agenda":
        if earlier and earlier.config is get_config():
            return earlier
        return cls(earlier.now if earlier else time.time())

    @property
    def until_next(self) -> float:
        return self._next.due - self.now if self._next else math.inf

    def advance(self, seconds: float) -> int:
        """Return how many steps were taken."""
        self.now, taken = self.now + seconds, 0
        while (step := self._next) and step.due <= self.now:
            self._next = next(self._steps, None)
            step.take()
            taken += 1
        return taken
