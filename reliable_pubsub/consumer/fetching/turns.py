"""Decides which lane fetches next, and what it asks for."""

import math

from ...broker import exchange
from ...content.records import Delivery
from .lane import Lane, Shard
from .places import PREFETCH, Places
from .shares import Share

SERIAL_PACE = 0.0005  # Faster messages gain less from running side by side than round trips cost.


class Turns:
    """Part of State, and used under its lock."""

    def __init__(self, places: Places) -> None:
        self.lanes: dict[Lane, None] = {}  # In turn. One that expects no work is not here.
        self._places = places
        self._retries = Share(1 / 2, places.concurrency)
        self._resumed = Share(1 / 4, places.concurrency)

    def next(self, shard: Shard, now: float) -> tuple[Lane | None, float]:
        """Return the lane to fetch for now, or else when to ask again."""
        fetch_at, places = math.inf, self._places
        for lane in self.lanes:
            if (due := self._fetch_at(lane, now)) > now:
                fetch_at = min(fetch_at, due) if lane.shard is shard else fetch_at
            elif lane.shard is shard or lane.shard.keeps_its_place(now):
                if places.room(lane, now):
                    return (lane, now) if lane.shard is shard else (None, lane.shard.awaited(now))
                # It keeps its turn until there is room, unless it only waits for its own batch.
                if not (lane.batching and places.free()):
                    break
        return None, fetch_at

    def ask_for_messages(self, lane: Lane, request: exchange.Request, now: float) -> None:
        request.want = self._places.room(lane, now)
        request.retries = self._retries.allowance(PREFETCH, now)
        request.resumed = self._resumed.allowance(PREFETCH, now)
        request.spare = not self._has_fresh(now, besides=lane)
        if lane.breaker.troubles:
            request.probes = lane.breaker.take_due_probes(now)
        runs_one = self._places.concurrency == 1 or lane.batching is not None
        request.follow = runs_one or (lane.pace < SERIAL_PACE and lane.runs <= 1)

    def leased(self, lane: Lane, recorded: list[Delivery]) -> None:
        for each in recorded:
            if source := each.record.source:
                (self._retries if source == "retry" else self._resumed).leased.append((lane, each))

    def replied(self, lane: Lane, has_fetched: bool) -> None:
        expects_work = lane.fetch_at < math.inf
        # A lane keeps its turn until its batch is complete.
        if (has_fetched and lane not in self._places.gathering) or not expects_work:
            self.lanes.pop(lane, None)
        if expects_work:
            self.lanes.setdefault(lane)

    def _fetch_at(self, lane: Lane, now: float) -> float:
        """Retries that have had their share wait for other lanes' fresh messages too."""
        due = lane.fetch_at
        if (
            lane.available
            or max(due, lane.retry_at) > now
            or self._retries.allowance(PREFETCH, now)
        ):
            return due
        return now + PREFETCH if self._has_fresh(now, besides=lane) else due

    def _has_fresh(self, now: float, besides: Lane) -> bool:
        for lane in self._places.queued:
            if lane.queue and lane is not besides:
                return True
        return any(
            lane is not besides and lane.available and lane.fetch_at <= now for lane in self.lanes
        )
