"""A consumer's `--concurrency` places: what runs in them, and what has been fetched for them."""

import math
from collections import deque
from typing import NamedTuple

from ...content.records import Delivery, Failure
from .jobs import Announcement, Job, Run
from .lane import START_WINDOW, Lane

PREFETCH = 0.05  # Seconds of work.
PREFETCH_BYTES = 16 * 1024 * 1024
GIVE_BACK_AFTER = 2 * PREFETCH  # Idle peers can start those messages sooner.
MAX_BATCH = 512
MAX_ORDERED_BATCH = 200  # Redis does several times the work for each.
# Where results are kept, a leased message is reported as running, and adds to each call's cost.
MOST_PREFETCHED_WITH_RESULTS = 256
MOST_LEASED = 4000  # For a batch receiver. Lua can pass only so many values at once.


class Suspect(NamedTuple):
    """A message that may have killed a process. It runs alone, so a new crash has one cause."""

    lane: Lane
    delivery: Delivery


class Places:
    """Part of State, and used under its lock. It owns each lane's `placement`."""

    def __init__(self, concurrency: int, is_burst: bool) -> None:
        self.concurrency = concurrency
        self.suspect: Suspect | None = None
        # Two ordered sets. An idle lane is in neither, so it adds nothing to a message's cost.
        self.queued: dict[Lane, None] = {}  # Their messages may start. The longest wait is first.
        self.gathering: dict[Lane, None] = {}  # Their queue is a batch that may yet grow.
        self.is_burst = is_burst
        self._jobs: set[Job] = set()
        self._announcements: deque[Announcement] = deque()  # These wait for a place.
        self._moved_at = 0.0  # When a message was last seen to start or end.

    @property
    def is_working(self) -> bool:
        return bool(self._jobs or self._announcements)

    def free(self) -> int:
        if self.suspect and self._jobs:
            return 0
        return self.concurrency - len(self._jobs)

    # Taking messages in.

    def room(self, lane: Lane, now: float) -> int:
        """Return how many messages to fetch for the lane."""
        free = self.free()
        is_stalled = not free and now > self._moved_at + PREFETCH
        if is_stalled and lane not in self.gathering:
            return 0  # Every place has a slow message, whatever the pace has been.
        most = MAX_ORDERED_BATCH if lane.channel.ordering_key else MAX_BATCH
        if lane.batching:
            return min(self._room_in_batch(lane, lane.batching.size), most)
        by_time = self.concurrency * PREFETCH / lane.estimates.pace
        by_size = PREFETCH_BYTES / lane.estimates.size
        # Up to two fetches' worth, so that Redis prepares the next while we run this one.
        prefetch = int(min(2 * MAX_BATCH, by_time, by_size))
        if lane.channel.result_ttl:
            prefetch = min(prefetch, MOST_PREFETCHED_WITH_RESULTS)
        queued = sum([len(each.work.queue) for each in self.queued])
        if queued > prefetch / 2:
            return 0
        return min(free + prefetch - queued, most)

    def _room_in_batch(self, lane: Lane, size: int) -> int:
        if lane in self.gathering:
            return size - len(lane.work.queue)
        if lane.work.queue or len(lane.leased.messages) + size > MOST_LEASED:
            return 0
        could_start = self.free() and not lane.placement.has_its_one_run
        is_quick = lane.estimates.pace * size < PREFETCH
        return size if could_start or is_quick else 0

    def accept(
        self,
        lane: Lane,
        fetched: list[Delivery],
        recorded: list[Delivery],
        now: float,
        *,
        follows: bool,
    ) -> None:
        """
        Queue what has been fetched. `recorded` has those of them that were tried before.

        `follows` means that some must wait for earlier ones of their key.
        """
        placement = lane.placement
        is_ordered_batch = lane.batching and lane.channel.ordering_key
        is_still_serial = placement.is_serial and lane.work.queue
        placement.is_serial = bool(follows or is_ordered_batch or is_still_serial)
        if suspect := self._first_suspect(recorded):
            self._accept_suspect(lane, suspect)
            return
        self._enqueue(lane, fetched)
        if lane.batching:
            wait = 0 if self.is_burst else lane.batching.wait
            placement.batch_due = min(placement.batch_due, now + wait)
            placement.filled_at = max(now, placement.batch_due)
            self.gathering[lane] = None
        else:
            self._line_up(lane, now)

    def _first_suspect(self, recorded: list[Delivery]) -> Delivery | None:
        # Running alone wastes the other places. If there are any, it takes a second crash.
        enough_crashes = min(self.concurrency, 2)
        for each in recorded:
            if each.record.crashed_alone or each.record.crashes >= enough_crashes:
                return each
        return None

    def _accept_suspect(self, lane: Lane, delivery: Delivery) -> None:
        """Keep only this message, and give back all others that have not started."""
        self.give_back_all()
        self.suspect = Suspect(lane, delivery)
        lane.news.note_given_back()
        lane.estimates.slow_to(math.inf)
        self._enqueue(lane, [delivery])
        self._line_up(lane, filled_at=math.inf)  # It never gets stale, however long others run.

    def _enqueue(self, lane: Lane, deliveries: list[Delivery]) -> None:
        lane.leased.add(deliveries, is_rate_limited=bool(lane.channel.rate_limit))
        lane.work.enqueue(deliveries)
        self.queued.pop(lane, None)  # So that it lines up at the end.

    def _line_up(self, lane: Lane, filled_at: float) -> None:
        self.queued[lane] = None
        lane.placement.filled_at = filled_at

    def close_batch(self, lane: Lane, now: float) -> None:
        """Let a gathering lane start if its batch is full, is due, or can't grow."""
        assert lane.batching
        count = len(lane.work.queue)
        is_full = count >= lane.batching.size or count * lane.estimates.size > 4 * PREFETCH_BYTES
        is_limited = lane.supply.limited_until > now
        is_due_and_drained = lane.placement.batch_due <= now < lane.fetch_at
        if is_full or is_limited or is_due_and_drained:
            del self.gathering[lane]
            self._line_up(lane, now)

    def reset_batch_wait(self, lane: Lane) -> None:
        lane.placement.batch_due = math.inf

    def running_alone(self, lane: Lane) -> int | None:
        """Return the position of the lane's suspect, if that is running or could start now."""
        if not self.suspect or self.suspect.lane is not lane:
            return None
        delivery = self.suspect.delivery
        if delivery not in lane.leased.messages:  # It has ended, or was given back.
            self.suspect = None
            return None
        waits_for_others = self._jobs and lane.work.queue
        return None if waits_for_others else delivery.position

    # Giving them back.

    def give_back(self, lane: Lane) -> None:
        """Give back all that is in the lane's queue."""
        self.queued.pop(lane, None)
        self.gathering.pop(lane, None)
        lane.work.stop_starts()
        if unstarted := lane.work.take_queued():
            lane.release(unstarted)
            lane.estimates.slow_to(GIVE_BACK_AFTER * self.concurrency)  # Prefetch nothing next.

    def give_back_all(self) -> None:
        for lane in [*self.queued, *self.gathering]:
            self.give_back(lane)

    def give_back_stale(self, now: float) -> float:
        """Give back the queues that have waited for too long. Return when the next will have."""
        next_at = math.inf
        for lane in [*self.queued, *self.gathering]:
            stale_at = lane.placement.filled_at + GIVE_BACK_AFTER
            if now >= stale_at:
                self.give_back(lane)
            elif lane.work.queue:
                next_at = min(next_at, stale_at)
        return next_at

    # Starting and ending jobs.

    def announce(self, failure: Failure, recorded: bool) -> None:
        if failure.announce:
            self._announcements.append(Announcement(failure.announce, recorded))

    def next_jobs(self, now: float) -> list[Job]:
        """Fill the free places: with announcements first, and then lane by lane."""
        jobs = self._start_announcements()
        earlier_lane_waits = False
        for lane in list(self.queued):
            if not lane.work.queue:
                del self.queued[lane]
            elif earlier_lane_waits:
                lane.work.stop_starts()  # Stop this lane, so that earlier lanes get workers.
            elif lane.placement.has_its_one_run:
                earlier_lane_waits = not self.free()
            elif now <= lane.work.start_by:
                jobs += self._start_runs(lane, now)
                earlier_lane_waits = bool(lane.work.queue) and not self.free()
            elif lane.shard.keeps_its_turn(now):  # It can start once it has had another reply.
                earlier_lane_waits = True
                if self.free():
                    lane.shard.note_awaited(now)
        return jobs

    def note_movement(self, now: float) -> None:
        """A message has ended, so the places are not all stuck on slow ones."""
        self._moved_at = now

    def end(self, job: Job) -> None:
        self._jobs.discard(job)
        if isinstance(job, Run):
            job.lane.placement.runs -= 1

    def abandon_runs(self) -> None:
        """Free their places, so that the last announcements can be made."""
        self._jobs = {job for job in self._jobs if isinstance(job, Announcement)}

    def _start_announcements(self) -> list[Job]:
        started: list[Job] = []
        while self._announcements and self.free():
            announcement = self._announcements.popleft()
            self._jobs.add(announcement)
            started.append(announcement)
        return started

    def _start_runs(self, lane: Lane, now: float) -> list[Run]:
        runs = []
        for _ in range(min(self._useful_runs(lane), self.free())):
            first = lane.work.take_first()
            if first is None:  # The lane's other runs have taken the rest meanwhile.
                break
            runs.append(Run(lane, first, lane.contact.lease_until, lane.heard.dedup_ttl))
        if not runs:
            return runs
        if lane.batching:
            runs[0].batch = lane.work.take_queued()
            self.reset_batch_wait(lane)
        lane.placement.runs += len(runs)
        self._jobs.update(runs)
        self._moved_at = now
        return runs

    def _useful_runs(self, lane: Lane) -> int:
        if lane.placement.is_serial or lane.batching:
            return 1
        # One run gets through fast messages sooner than many would.
        runs_per_message = min(lane.estimates.pace / START_WINDOW, 1)
        return math.ceil(len(lane.work.queue) * runs_per_message)
