"""A consumer's `--concurrency` places: what runs in them, and what has been fetched for them."""

import math
from collections import deque
from contextlib import suppress

from ...content.records import Delivery, Failure
from .lane import START_WINDOW, Announcement, Lane, Run

PREFETCH = 0.05  # Seconds of work.
PREFETCH_BYTES = 16 * 1024 * 1024
GIVE_BACK_AFTER = 2 * PREFETCH  # Idle peers can start those messages sooner.
MAX_BATCH = 512
MAX_ORDERED_BATCH = 200  # Redis does several times the work for each.
MOST_LEASED = 4000  # For a batch receiver. Lua can pass only so many values at once.

Job = Run | Announcement


class Places:
    """Part of State, and used under its lock."""

    def __init__(self, concurrency: int, is_burst: bool) -> None:
        self.concurrency, self._is_burst = concurrency, is_burst
        self.jobs: set[Job] = set()
        self.announcements: deque[Announcement] = deque()
        # Idle lanes are in neither, so they cost a message nothing.
        self.queued: dict[Lane, None] = {}  # In the order in which they were filled.
        self.gathering: dict[Lane, None] = {}  # Their queue is a batch that may yet grow.
        # A message that may have killed a process runs alone, so that a new crash has one cause.
        self.suspect: tuple[Lane, Delivery] | None = None
        self.moved_at = 0.0  # When a message was last seen to start or end.

    def free(self) -> int:
        return 0 if self.suspect and self.jobs else self.concurrency - len(self.jobs)

    # Taking messages in.

    def room(self, lane: Lane, now: float) -> int:
        """With two batches here, Redis prepares the next while we run this one."""
        most, free = MAX_ORDERED_BATCH if lane.channel.ordering_key else MAX_BATCH, self.free()
        if not free and now > self.moved_at + PREFETCH and lane not in self.gathering:
            return 0  # Every place has a slow message, whatever the pace has been.
        if lane.batching:
            return min(self._room_in_batch(lane, lane.batching.size), most)
        by_time, by_size = self.concurrency * PREFETCH / lane.pace, PREFETCH_BYTES / lane.size
        prefetch = int(min(2 * MAX_BATCH, by_time, by_size))
        queued = sum([len(each.queue) for each in self.queued])
        return min(free + prefetch - queued, most) if queued <= prefetch / 2 else 0

    def _room_in_batch(self, lane: Lane, size: int) -> int:
        if lane in self.gathering:
            return size - len(lane.queue)
        if lane.queue or len(lane.leased) + size > MOST_LEASED:
            return 0
        could_start = self.free() and not lane.has_its_one_run
        return size if could_start or lane.pace * size < PREFETCH else 0

    def accept(
        self, lane: Lane, batch: list[Delivery], recorded: list[Delivery], now: float
    ) -> None:
        # Running alone is dear when many could run, so there it takes a second crash.
        enough = min(self.concurrency, 2)
        for each in recorded:
            if each.record.crashed_alone or each.record.crashes >= enough:
                self.give_back(*self.holding())
                self.suspect, lane.gave_back, lane.pace = (lane, each), True, math.inf
                batch, now = [each], math.inf  # It waits here for as long as others run.
                break
        if lane.channel.rate_limit:
            lane.unstarted += batch
        lane.leased.update(batch)
        lane.queue += batch
        self.queued.pop(lane, None)
        if lane.batching and not self.suspect:
            wait = 0 if self._is_burst else lane.batching.wait
            lane.batch_due = min(lane.batch_due, now + wait)
            self.gathering[lane], lane.filled_at = None, max(now, lane.batch_due)
        else:
            self.queued[lane], lane.filled_at = None, now

    def close_batch(self, lane: Lane, now: float) -> None:
        """Let it start if it is full, or has waited for long enough, or can't grow."""
        count, size = len(lane.queue), lane.batching.size if lane.batching else 1
        is_full = count >= size or count * lane.size > 4 * PREFETCH_BYTES
        if is_full or lane.limited_until > now or lane.batch_due <= now < lane.fetch_at:
            del self.gathering[lane]
            self.queued[lane], lane.filled_at = None, now

    def alone(self, lane: Lane) -> int | None:
        """Return the lane's suspect's position, if it is running or nothing else is."""
        if not self.suspect or self.suspect[0] is not lane:
            return None
        if self.suspect[1] not in lane.leased:
            self.suspect = None
        return self.suspect[1].position if self.suspect and not (self.jobs and lane.queue) else None

    # Giving them back. The next call doesn't list them, and so returns them.

    def holding(self) -> list[Lane]:
        return [*self.queued, *self.gathering]

    def give_back(self, *lanes: Lane) -> None:
        """Drop all that has not started."""
        for lane in lanes:
            self.queued.pop(lane, None)
            self.gathering.pop(lane, None)
            lane.start_by = 0
            with suppress(IndexError):
                while True:  # From the newest on, so that a run overtakes none.
                    lane.leased.discard(lane.queue.pop())
                    lane.gave_back = True
                    lane.pace = max(lane.pace, GIVE_BACK_AFTER * self.concurrency)

    def give_back_stale(self, now: float) -> float:
        """Return when the next lane's queue will have waited for too long."""
        next_at = math.inf
        for lane in self.holding():
            if now >= lane.filled_at + GIVE_BACK_AFTER:
                self.give_back(lane)
            elif lane.queue:
                next_at = min(next_at, lane.filled_at + GIVE_BACK_AFTER)
        return next_at

    # Starting them.

    def announce(self, failure: Failure, recorded: bool) -> None:
        if failure.announce:
            self.announcements.append(Announcement(failure.announce, recorded))

    def next_jobs(self, now: float) -> list[Job]:
        jobs: list[Job] = []
        while self.announcements and self.free():
            jobs.append(self.announcements.popleft())
            self.jobs.add(jobs[-1])
        crowded = False
        for lane in list(self.queued):
            if not lane.queue:
                del self.queued[lane]
            elif crowded:
                lane.start_by = 0  # Its runs end, and make room for the lanes ahead of it.
            elif lane.has_its_one_run:
                crowded = not self.free()
            elif now <= lane.start_by:
                jobs += self._start_runs(lane, now)
                crowded = bool(lane.queue) and not self.free()
            elif lane.shard.keeps_its_place(now):
                crowded = True
                if self.free():
                    lane.shard.awaited(now)
        return jobs

    def _start_runs(self, lane: Lane, now: float) -> list[Run]:
        # One run gets through fast messages sooner than many would.
        useful = math.ceil(len(lane.queue) * min(lane.pace / START_WINDOW, 1))
        runs = []
        with suppress(IndexError):  # Running ones take from the queue too.
            for _ in range(min(1 if lane.serial or lane.batching else useful, self.free())):
                runs.append(Run(lane, lane.queue.popleft(), lane.lease_until, lane.dedup_ttl))
        if runs and lane.batching:
            runs[0].batch, lane.batch_due = list(lane.queue), math.inf
            lane.queue.clear()
        lane.runs += len(runs)
        self.moved_at = now if runs else self.moved_at
        self.jobs.update(runs)
        return runs
