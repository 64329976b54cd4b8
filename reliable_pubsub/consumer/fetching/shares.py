"""Limits the part of a consumer's time that one kind of message takes ahead of fresh ones."""

import math
from dataclasses import dataclass, field

from ...content.records import Delivery
from .lane import Lane
from .lane_records import next_pace


@dataclass(eq=False, slots=True)
class Share:
    """Part of State, and used under its lock."""

    fraction: float
    concurrency: int
    pace: float = math.inf  # Seconds for a message of this kind.
    rest_until: float = 0  # It has had its share until then.
    leased: list[tuple[Lane, Delivery]] = field(default_factory=list)

    def add(self, lane: Lane, delivery: Delivery) -> None:
        self.leased.append((lane, delivery))

    def allowance(self, prefetch: float, now: float) -> int:
        """Return how many more may be fetched first, given the seconds of work to hold."""
        if self.leased:
            self._charge(self._take_ended(), now)
        if now < self.rest_until:
            return 0
        places = self.fraction * self.concurrency
        most = math.ceil(places) + int(places * prefetch / self.pace)
        return max(most - len(self.leased), 0)

    def _take_ended(self) -> list[Delivery]:
        """Forget those that are no longer leased, and return the ones among them that ran."""
        ran, still_leased = [], []
        for lane, delivery in self.leased:
            if delivery in lane.leased.messages:
                still_leased.append((lane, delivery))
            elif delivery.took:
                ran.append(delivery)
        self.leased = still_leased
        return ran

    def _charge(self, ran: list[Delivery], now: float) -> None:
        """Rest until the time that these took is only `fraction` of all the places' time."""
        if not ran:
            return
        self.pace = next_pace(self.pace, ran)
        took = sum([each.took for each in ran])
        began = max(self.rest_until, min([each.started_at for each in ran]))
        paid_off_at = began + took / (self.fraction * self.concurrency)
        # While nothing fresh waits they may take every place, which must not build up a debt.
        latest = now + took * (1 / self.fraction - 1)
        self.rest_until = max(self.rest_until, min(paid_off_at, latest))
