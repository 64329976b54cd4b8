"""Limits the part of a consumer's time that one kind of message takes ahead of fresh ones."""

import math
from dataclasses import dataclass, field

from ...content.records import Delivery
from .lane import Lane


@dataclass(eq=False, slots=True)
class Share:
    """Part of State, and used under its lock."""

    fraction: float
    concurrency: int
    pace: float = math.inf  # Seconds for a message of this kind.
    rest_until: float = 0  # It has had its share until then.
    leased: list[tuple[Lane, Delivery]] = field(default_factory=list)

    def allowance(self, prefetch: float, now: float) -> int:
        """Return how many more may be fetched first, given the seconds of work to hold."""
        if self.leased:
            self._charge(now)
        if now < self.rest_until:
            return 0
        places = self.fraction * self.concurrency
        return max(math.ceil(places) + int(places * prefetch / self.pace) - len(self.leased), 0)

    def _charge(self, now: float) -> None:
        ran = [each for lane, each in self.leased if each.took and each not in lane.leased]
        self.leased = [(lane, each) for lane, each in self.leased if each in lane.leased]
        if not ran:
            return
        took = sum([each.took for each in ran])
        self.pace = max(took / len(ran), min(self.pace, 1) / 8)
        began = max(self.rest_until, min([each.started_at for each in ran]))
        # While nothing fresh waits they take every place, which must not be held against them.
        latest = now + took * (1 / self.fraction - 1)
        earned = min(began + took / (self.fraction * self.concurrency), latest)
        self.rest_until = max(self.rest_until, earned)
