"""Decides which lane fetches next, and what it asks for."""

import math

from ...broker import exchange
from ...content.records import Delivery
from .lane import Lane, Shard
from .places import PREFETCH, Places
from .shares import Share

# Messages faster than this run one after another, even with several of a key fetched together.
# Running them side by side would gain less than the extra round trips cost.
SERIAL_PACE = 0.0005


class FetchTurns:
    """Part of State, and used under its lock."""

    def __init__(self, places: Places) -> None:
        # The lanes that expect work, in the order of their turns.
        self._line: dict[Lane, None] = {}
        self._places = places
        self._retries = Share(1 / 2, places.concurrency)
        self._resumed = Share(1 / 4, places.concurrency)  # Messages that had been put aside.

    def line_up(self, lane: Lane) -> None:
        self._line.setdefault(lane)

    def drop(self, lane: Lane) -> None:
        self._line.pop(lane, None)

    def next(self, shard: Shard, now: float) -> tuple[Lane | None, float]:
        """Return the shard's lane that is to fetch now, or else None and when to ask again."""
        ask_again_at = math.inf
        for lane in self._line:
            is_own = lane.shard is shard
            due = self._fetch_at(lane, now)
            if due > now:
                if is_own:
                    ask_again_at = min(ask_again_at, due)
                continue
            if lane.channel.yields_to and self._must_yield(lane, now):
                continue
            if not (is_own or lane.shard.keeps_its_turn(now)):
                continue
            if self._places.room(lane, now):
                return (lane, now) if is_own else (None, lane.shard.note_awaited(now))
            # A lane keeps its turn until there is room, unless it only waits for its own batch.
            if not (lane.batching and self._places.free()):
                break
        return None, ask_again_at

    def has_due_lane(self, now: float) -> bool:
        """Tell whether any lane has messages to fetch, if only once a limit on its pace allows."""
        return any(
            lane.fetch_at <= max(now, lane.supply.limited_until)
            or (lane.breaker.has_untried and not lane.heard.held)
            for lane in self._line
        )

    def ask_for_messages(self, lane: Lane, request: exchange.Request, now: float) -> None:
        request.want = self._places.room(lane, now)
        request.retries = self._retries.allowance(PREFETCH, now)
        request.resumed = self._resumed.allowance(PREFETCH, now)
        request.spare = not self._others_have_fresh(lane, now)
        if lane.breaker.troubles:
            request.trials = lane.breaker.take_due(now)
        request.takes = lane.heard.takes
        has_one_run = self._places.concurrency == 1 or lane.batching is not None
        one_run_is_best = lane.estimates.pace < SERIAL_PACE and lane.placement.runs <= 1
        request.follow = has_one_run or one_run_is_best

    def note_leased(self, lane: Lane, recorded: list[Delivery]) -> None:
        for each in recorded:
            if each.record.source == "retry":
                self._retries.add(lane, each)
            elif each.record.source:
                self._resumed.add(lane, each)

    def note_reply(self, lane: Lane, has_fetched: bool) -> None:
        expects_work = lane.fetch_at < math.inf
        # A lane keeps its turn until its batch is complete.
        has_had_its_turn = has_fetched and lane not in self._places.gathering
        if has_had_its_turn or not expects_work:
            self._line.pop(lane, None)
        if expects_work:
            self.line_up(lane)

    def _fetch_at(self, lane: Lane, now: float) -> float:
        """Retries that have had their share wait for other lanes' fresh messages too."""
        due = lane.fetch_at
        has_only_retries = not lane.supply.available and max(due, lane.supply.retry_at) <= now
        if not has_only_retries or self._retries.allowance(PREFETCH, now):
            return due
        return now + PREFETCH if self._others_have_fresh(lane, now) else due

    def _must_yield(self, lane: Lane, now: float) -> bool:
        """The other lane's next reply has this asked again."""
        return any(
            other.channel.name in lane.channel.yields_to and self._fetch_at(other, now) <= now
            for other in self._line
        )

    def _others_have_fresh(self, lane: Lane, now: float) -> bool:
        for other in self._places.queued:
            if other is not lane and other.work.queue:
                return True
        for other in self._line:
            if other is not lane and other.supply.available and other.fetch_at <= now:
                return True
        return False
