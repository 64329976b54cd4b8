"""Works out when a schedule ticks. Times are in ms since the epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

MOST_COUNTED = 1000  # Of a CRON's missed ticks, since each must be worked out.
MINUTE = 60_000


class Missed(NamedTuple):
    latest: int
    ticks: int
    is_exact: bool = True  # Or else there were more.


@dataclass(frozen=True)
class Every:
    interval: int

    def __str__(self) -> str:
        return f"every {self.interval / 1000:,.13g} s"

    def after(self, time: int) -> int:
        return time + self.interval

    def missed(self, first: int, now: int) -> Missed:
        further = (now - first) // self.interval
        return Missed(first + further * self.interval, further + 1)


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"

    def after(self, time: int) -> int:
        for tick in self._ticks_after(time):
            return tick
        raise ValueError("No date matches it")

    def missed(self, first: int, now: int) -> Missed:
        further = list(islice(self._ticks_between(first, now), MOST_COUNTED))
        if len(further) < MOST_COUNTED:
            return Missed(max(further, default=first), len(further) + 1)
        span = MINUTE
        while not (latest := max(self._ticks_between(now - span, now), default=0)):
            span *= 2
        return Missed(latest, MOST_COUNTED, is_exact=False)

    def _ticks_between(self, after: int, until: int) -> Iterator[int]:
        return takewhile(lambda tick: tick <= until, self._ticks_after(after))

    def _ticks_after(self, time: int) -> Iterator[int]:
        from cronsim import CronSim, CronSimError  # Most processes never need it.

        try:
            moments = CronSim(self.expression, datetime.fromtimestamp(time // 1000, self.zone))
        except CronSimError as error:
            raise ValueError(str(error)) from None
        # From the hour that the clocks repeat, cronsim can name a time in its first pass.
        return (tick for each in moments if (tick := round(each.timestamp()) * 1000) > time)


Timing = Cron | Every
