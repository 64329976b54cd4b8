"""
The one owner of what a consumer has leased, what waits, the outcomes and the timers.

It does no I/O and reads no clock. Threads tell it what has happened, and ask it what to do. It
holds the lock for its parts: Calls, FetchTurns, Places and the lanes.
"""

import threading
from collections.abc import Hashable, Iterable, Sequence

from ...broker import exchange
from ...broker.constants import HELD_BY_CONVERSION
from ...content.records import Delivery, Failure
from ..routes import Route
from .calls import CallPart, Calls
from .jobs import Announcement, Job, Run
from .lane import Lane, Shard
from .phase import Phase
from .places import Places
from .turns import FetchTurns

REST = 1.0  # For a lane whose receivers can't work.
# A wake-up names up to three consumers. Each waits this long, in case those before it are frozen.
LOOK_AFTER = (0, 0.08, 0.3)


class State:
    def __init__(self, lease: float, concurrency: int, is_burst: bool = False) -> None:
        self.heartbeat = min(1.0, lease / 5)
        self.phase = Phase.JOINING
        self._lock = threading.Lock()
        self._shards: dict[Hashable, Shard] = {}
        self._places = Places(concurrency, is_burst)
        self._turns = FetchTurns(self._places)
        self._calls = Calls(lease, self.heartbeat, self._places, self._turns)
        self._announcing_takes = 0.0  # Seconds, as of the last announcement.

    # The consumer's life.

    def join(self, routes: Iterable[tuple[Route, Hashable]]) -> list[Shard]:
        """Take each route, with its shard's key. Each shard then needs a thread."""
        with self._lock:
            for route, key in routes:
                shard = self._shard(key)
                shard.add(Lane(route, shard, is_burst=self._places.is_burst))
            return list(self._shards.values())

    def start(self) -> None:
        """Begin to fetch, or look at every lane again."""
        with self._lock:
            self._enter(Phase.RUNNING)

    def expect_replacement(self) -> None:
        """Call this before stop(), so that our receivers are still owed messages meanwhile."""
        with self._lock:
            self._calls.is_replaced = True

    def stop(self) -> None:
        with self._lock:
            self._places.give_back_all()
            self._enter(Phase.STOPPING)

    def leave(self) -> None:
        """Send the last outcomes and give back the rest, even what is still running."""
        with self._lock:
            self._places.abandon_runs()
            self._enter(Phase.LEAVING)

    # What the exchangers tell and ask.

    def woken(self, lane: Lane, now: float, place: int = 0, in_line: int = 1) -> None:
        """A wake-up has named `in_line` consumers, with `place` of them ahead of this one."""
        with self._lock:
            self._turns.line_up(lane)
            if place:
                lane.supply.look_by(now + LOOK_AFTER[place])
                return
            lane.supply.note_wake_up()
            if in_line > 1 and not self._places.free() and lane in lane.shard.renewals:
                lane.shard.renew_now(lane)  # We are busy. Any call makes Redis wake the next one.

    def subscribed(self, shard: Shard) -> None:
        """Ask about every lane, since we may have missed a wake-up while not subscribed."""
        with self._lock:
            shard.renew_all_now()

    def next_call(self, shard: Shard, now: float) -> list[CallPart] | float:
        """Return the call to make now, or else when to ask again. Pass its result to replied()."""
        with self._lock:
            return self._calls.next(shard, self.phase, now)

    def replied(
        self, call: Sequence[CallPart], replies: Sequence[exchange.Reply | Exception], now: float
    ) -> list[Job]:
        """Return the jobs that may start."""
        with self._lock:
            for part, reply in zip(call, replies, strict=True):
                lane = part.lane
                lane.shard.in_flight = False
                if isinstance(reply, Exception):
                    self._calls.note_error(lane, reply, now)
                else:
                    self._calls.note_reply(part, reply, self.phase, now)
                    if reply.deployment and self.phase < Phase.STOPPING:
                        self._join_as_guest(lane)
                if isinstance(reply, exchange.Reply) and reply.is_vacated:
                    self._places.give_back(lane)
                    self._turns.drop(lane)
                    self._detach(lane)
                elif part.request.leaving and not lane.news.has_outcomes:
                    self._detach(lane)
                else:
                    lane.shard.update_busy(lane)
            return self._places.next_jobs(now)

    def moved(self, lane: Lane, key: Hashable) -> Shard | None:
        """Put a lane that is in no call on another shard. Return that, if it needs a thread."""
        with self._lock:
            if lane not in lane.shard.renewals:  # It has left.
                return None
            is_new = key not in self._shards
            self._detach(lane)
            lane.shard = self._shard(key)
            lane.shard.add(lane)
            return lane.shard if is_new else None

    # What the workers tell and ask.

    def next_jobs(self, now: float) -> list[Job]:
        with self._lock:
            return self._places.next_jobs(now)

    def failed(
        self,
        lane: Lane,
        delivery: Delivery,
        failure: Failure,
        now: float,
        unrun: Sequence[Delivery] = (),
    ) -> None:
        """`unrun` has the messages of its batch that must not run after it."""
        with self._lock:
            self._give_back_unrun(lane, unrun)
            if delivery not in lane.leased.messages:
                self._places.announce(failure, recorded=False)
                return
            lane.leased.drop([delivery])
            lane.news.note_failed(delivery, failure)
            if failure.announce or failure.pause is not None:
                lane.work.stop_starts()  # Or a slow message could delay the announcement.
            if failure.announce:
                delivery.took += self._announcing_takes
            if lane.placement.is_serial:  # Later messages of its key must wait for it.
                lane.leased.drop(lane.work.take_key(delivery.details.key or ""))
            lane.estimates.note_ran([delivery])
            self._places.note_movement(now)
            if failure.rests_lane:
                lane.supply.rest(until=now + REST)
                self._places.give_back(lane)

    def ended(self, job: Job) -> None:
        with self._lock:
            self._places.end(job)
            if isinstance(job, Announcement):
                self._announcing_takes = job.took

    def came_too_late(self, run: Run) -> None:
        """End a run that got its worker only after `start_by`, and so has started nothing."""
        with self._lock:
            self._places.end(run)
            self._give_back_unrun(run.lane, [run.first, *run.batch])

    def may_go_on(self, lane: Lane, delivery: Delivery, now: float) -> bool:
        """Tell whether a further part of a batch may start."""
        with self._lock:
            is_ours = delivery in lane.leased.messages and now < lane.contact.lease_until
            is_held_up = lane.heard.held or lane.contact.errors
            return is_ours and self.phase is Phase.RUNNING and not is_held_up

    def gave_up(self, lane: Lane, unrun: Sequence[Delivery]) -> None:
        with self._lock:
            self._give_back_unrun(lane, unrun)

    # What the watchdog, recovery and the main thread tell and ask.

    def leave_as_suspects(self, lane: Lane, deliveries: Sequence[Delivery]) -> None:
        """One of a batch hangs. Once the lease has run out, each runs alone, as after a crash."""
        with self._lock:
            lane.leased.add_suspects(deliveries)

    def stalled(self) -> None:
        """The process has stood still, perhaps with its clock, so its leases may have run out."""
        with self._lock:
            for lane in self._places.queued:
                lane.work.stop_starts()

    def claim_dead_peers(self, now: float) -> list[Lane]:
        """Return the lanes on which a peer's lease has run out while we were in touch."""
        with self._lock:
            return self._calls.take_lanes_with_dead_peers(now)

    @property
    def has_dead_peers(self) -> bool:
        return self._calls.has_dead_peers

    @property
    def fetched(self) -> int:
        return self._calls.fetched

    @property
    def reconnects(self) -> int:
        return self._calls.reconnects

    @property
    def error(self) -> Exception | None:
        """The last error from Redis that a second try did not mend."""
        return self._calls.error

    @property
    def is_working(self) -> bool:
        return self._places.is_working

    @property
    def has_left(self) -> bool:
        with self._lock:
            return not (self._shards or self.is_working)

    def lanes(self) -> list[Lane]:
        with self._lock:
            return self._lanes()

    def is_idle(self, now: float) -> bool:
        """Tell whether a burst has nothing left to do."""
        with self._lock:
            if self.is_working or self._turns.has_due_lane(now):
                return False
            if any(lane.heard.held == HELD_BY_CONVERSION for lane in self._lanes()):
                return False
            return not any(
                shard.in_flight or shard.busy or shard.next_renewal_at <= now
                for shard in self._shards.values()
            )

    # The rest runs under the lock.

    def _enter(self, phase: Phase) -> None:
        """Tell Redis at once: when we stop, for instance, peers that stand by for us may go on."""
        self.phase = max(self.phase, phase)
        for shard in self._shards.values():
            shard.renew_all_now()

    def _join_as_guest(self, lane: Lane) -> None:
        """Serve the service's other groups too, while receivers move in or out of them."""
        served = {each.group for each in self._lanes() if each.channel is lane.channel}
        for group in sorted(set(lane.planner.plan().groups_to_serve()) - served):
            route = lane.route.sibling(group)
            lane.shard.add(Lane(route, lane.shard, is_burst=self._places.is_burst, is_guest=True))

    def _give_back_unrun(self, lane: Lane, unrun: Sequence[Delivery]) -> None:
        """Give back what a run has taken and not started, and the queue that is behind it."""
        if unrun:
            self._places.give_back(lane)
            lane.release(unrun)

    def _shard(self, key: Hashable) -> Shard:
        if key not in self._shards:
            self._shards[key] = Shard(key)
        return self._shards[key]

    def _detach(self, lane: Lane) -> None:
        shard = lane.shard
        shard.remove(lane)
        if not shard.lanes:
            del self._shards[shard.key]

    def _lanes(self) -> list[Lane]:
        return [lane for shard in self._shards.values() for lane in shard.lanes]
