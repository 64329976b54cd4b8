"""
The one owner of what a consumer has leased, what waits, the outcomes and the timers.

It does no I/O and reads no clock. Threads tell it what has happened, and ask it what to do.
Places and Turns are its parts.
"""

import enum
import itertools
import math
import threading
from collections.abc import Hashable, Iterable, Sequence

from ...broker import exchange
from ...broker.constants import HELD_BY_CONVERSION
from ...content.records import NO_RECORD, Delivery, Failure
from ...runtime.backoff import backoff
from ..routes import Route
from .lane import Announcement, Lane, Request, Run, Shard
from .places import Job, Places
from .turns import Turns

RENEWALS_PER_CALL = 64
REST = 1.0  # For a lane whose receivers can't work.
LOOK_AFTER = (0, 0.08, 0.3)  # By the place in a wake-up's line.


class Phase(enum.IntEnum):
    JOINING = enum.auto()
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    LEAVING = enum.auto()


class State:
    def __init__(self, lease: float, concurrency: int, is_burst: bool = False) -> None:
        self.heartbeat = min(1.0, lease / 5)
        self.phase = Phase.JOINING
        self.fetched = self.reconnects = 0
        self.error: Exception | None = None  # The last that a second try did not mend.
        self._lease = lease
        self._lock = threading.Lock()
        self._call_numbers = itertools.count(1)
        self._shards: dict[Hashable, Shard] = {}
        self._places = Places(concurrency, is_burst)
        self._turns = Turns(self._places)
        self._with_dead_peer: set[Lane] = set()
        self._announcing_takes = 0.0

    # The consumer's life.

    def join(self, routes: Iterable[tuple[Route, Hashable]]) -> list[Shard]:
        """Take each route, with its shard's key. Each shard then needs a thread."""
        with self._lock:
            for route, key in routes:
                self._attach(Lane(route, Shard(None)), key)
            return list(self._shards.values())

    def start(self) -> None:
        """Begin to fetch, or look at every lane again."""
        with self._lock:
            self.phase = max(self.phase, Phase.RUNNING)
            for shard in self._shards.values():
                shard.renew_all()

    def stop(self) -> None:
        with self._lock:
            self.phase = max(self.phase, Phase.STOPPING)
            self._places.give_back(*self._places.holding())
            for shard in self._shards.values():  # Peers that stand by for us may go on.
                shard.renew_all()

    def leave(self) -> None:
        """Send the last outcomes and give back the rest, even what is still running."""
        with self._lock:
            self.phase = Phase.LEAVING
            self._places.jobs = {j for j in self._places.jobs if isinstance(j, Announcement)}
            for shard in self._shards.values():
                shard.renew_all()

    # What the exchangers tell and ask.

    def woken(self, lane: Lane, now: float, place: int = 0, in_line: int = 1) -> None:
        with self._lock:
            self._turns.lanes.setdefault(lane)
            if place:
                lane.look_at = min(lane.look_at, now + LOOK_AFTER[place])
                return
            lane.available, lane.woken, lane.limited_until = True, True, 0
            if in_line > 1 and not self._places.free() and lane in lane.shard.renewals:
                lane.shard.renew(lane, 0)  # Any call passes the wake-up on.

    def subscribed(self, shard: Shard) -> None:
        """Ask about every lane, since a wake-up may have fallen into the gap."""
        with self._lock:
            shard.renew_all()

    def next_call(self, shard: Shard, now: float) -> list[Request] | float:
        """Return the call to make now, or else when to ask again. Report its end to replied()."""
        with self._lock:
            stale_at = self._places.give_back_stale(now)
            may_fetch = self.phase is Phase.RUNNING and not self._places.suspect
            fetching, fetch_at = self._turns.next(shard, now) if may_fetch else (None, math.inf)
            due = min(stale_at, fetch_at, next(iter(shard.renewals.values()), math.inf))
            for lane in shard.busy:
                due = min(due, self._report_at(lane, now))
            if due > now:
                return due
            renewals = itertools.islice(shard.renewals.items(), RENEWALS_PER_CALL)
            lanes = [lane for lane in shard.busy if lane.next_try_at <= now]
            lanes += [lane for lane, at in renewals if at <= now] + ([fetching] if fetching else [])
            shard.in_flight = True
            return [self._request(each, each is fetching, now) for each in dict.fromkeys(lanes)]

    def replied(
        self, call: Sequence[Request], replies: Sequence[exchange.Reply | Exception], now: float
    ) -> list[Job]:
        """Return the jobs that may start."""
        with self._lock:
            for request, reply in zip(call, replies, strict=True):
                lane = request.lane
                lane.shard.in_flight = False
                if isinstance(reply, Exception):
                    self._note_error(lane, reply, now)
                else:
                    self._note_reply(request, reply, now)
                if request.body.leaving and not (lane.finished or lane.failed):
                    self._detach(lane)
                elif lane.leased or lane.has_news:
                    lane.shard.busy.setdefault(lane)
                else:
                    lane.shard.busy.pop(lane, None)
            return self._places.next_jobs(now)

    def moved(self, lane: Lane, key: Hashable) -> Shard | None:
        """Put a lane that is in no call on another shard. Return that, if it needs a thread."""
        with self._lock:
            if lane not in lane.shard.renewals:  # It has left.
                return None
            is_new = key not in self._shards
            self._detach(lane)
            self._attach(lane, key)
            return lane.shard if is_new else None

    # What the workers, the watchdog and recovery tell and ask.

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
        """`unrun` is what must not run after it, of its batch."""
        with self._lock:
            self._return(lane, unrun)
            if delivery not in lane.leased:
                return self._places.announce(failure, recorded=False)
            lane.leased.remove(delivery)
            lane.failed.append((exchange.Failed.of(delivery.position, failure), failure))
            if failure.announce or failure.pause is not None:
                lane.start_by = 0  # So that a slow message can't come before the announcement.
            if failure.announce:
                delivery.took += self._announcing_takes
            if lane.serial:
                lane.drop_key(delivery.details.key or "")
            lane.note_pace([delivery])
            self._places.moved_at = now
            if failure.rests_lane:
                lane.resting_until = now + REST
                self._places.give_back(lane)

    def ended(self, job: Job, *, too_late: bool = False) -> None:
        """`too_late` means that a run's first message has not started."""
        with self._lock:
            self._places.jobs.discard(job)
            if isinstance(job, Run):
                job.lane.runs -= 1
                if too_late:
                    self._return(job.lane, [job.first, *job.batch])
            else:
                self._announcing_takes = job.took

    def may_go_on(self, lane: Lane, delivery: Delivery, now: float) -> bool:
        """Tell whether a further part of a batch may start."""
        with self._lock:
            is_ours = delivery in lane.leased and now < lane.lease_until
            return is_ours and self.phase is Phase.RUNNING and not (lane.held or lane.errors)

    def gave_up(self, lane: Lane, unrun: Sequence[Delivery]) -> None:
        with self._lock:
            self._return(lane, unrun)

    def leave_as_suspects(self, lane: Lane, deliveries: Sequence[Delivery]) -> None:
        """One of a batch hangs. Once the lease has run out, each runs alone, as after a crash."""
        with self._lock:
            lane.suspects.update(deliveries)

    def paused(self) -> None:
        """The process has stood still, perhaps with its clock, so its leases need proving."""
        with self._lock:
            for lane in self._places.queued:
                lane.start_by = 0

    def claim_dead_peers(self, now: float) -> list[Lane]:
        """Return the lanes on which a peer's lease has run out while we were in touch."""
        with self._lock:
            lanes, self._with_dead_peer = self._with_dead_peer, set()
            return [lane for lane in lanes if now < lane.replied_at + self._lease / 2]

    @property
    def has_dead_peers(self) -> bool:
        return bool(self._with_dead_peer)

    @property
    def is_working(self) -> bool:
        return bool(self._places.jobs or self._places.announcements)

    @property
    def has_left(self) -> bool:
        with self._lock:
            return not (self._shards or self.is_working)

    def lanes(self) -> list[Lane]:
        with self._lock:
            return self._lanes()

    def is_idle(self, now: float) -> bool:
        with self._lock:
            return not (
                self.is_working
                or any(lane.held == HELD_BY_CONVERSION for lane in self._lanes())
                or any(lane.fetch_at <= max(now, lane.limited_until) for lane in self._turns.lanes)
                or any(
                    shard.in_flight or shard.busy or next(iter(shard.renewals.values())) <= now
                    for shard in self._shards.values()
                )
            )

    # The rest runs under the lock.

    def _report_at(self, lane: Lane, now: float) -> float:
        """Return when a busy lane needs a call, or may."""
        if lane in self._places.gathering:
            due = lane.batch_due if lane.sent_at < lane.batch_due else math.inf
            return min(max(due, lane.next_try_at), lane.news_at(now))
        if lane.queue and self._places.free() and now > lane.start_by and not lane.has_its_one_run:
            return lane.next_try_at
        return lane.news_at(now)

    def _request(self, lane: Lane, fetch: bool, now: float) -> Request:
        if handled := lane.take_done():
            self._places.moved_at = now
        alone = self._places.alone(lane)
        if leaving := self.phase is Phase.LEAVING:
            lane.leased &= lane.suspects
        if lane.channel.rate_limit:
            lane.unstarted = [each for each in lane.leased if not each.started_at]
        lane.sent_at, lane.woken, lane.gave_back, lane.look_at = now, False, False, math.inf
        lane.joined_at = min(lane.joined_at, now)
        lane.shard.renew(lane, now + self.heartbeat)
        body = exchange.request(
            lane.channel,
            number=next(self._call_numbers),
            lease=self._lease,
            is_first=lane.added is None,
            age=int((now - lane.joined_at) * 1000),
            receivers=lane.receivers,
            done=lane.finished[:],
            skipped=lane.skipped[:],
            failed=[stored for stored, _ in lane.failed],
            kept=[each.position for each in lane.leased],
            unstarted=[each.position for each in lane.unstarted],
            alone=alone,
            outages=lane.breaker.findings(),
            joining=self.phase is Phase.JOINING,
            confirmed=lane.confirmed,
            was_away=bool(lane.errors) and now > lane.replied_at + 2 * self.heartbeat,
            stopping=self.phase >= Phase.STOPPING,
            leaving=leaving,
            free=self._places.free(),
        )
        if fetch:
            self._turns.ask_for_messages(lane, body, now)
        return Request(lane, body, lane.added, lane.held, handled)

    def _note_reply(self, request: Request, reply: exchange.Reply, now: float) -> None:
        lane, sent, places = request.lane, request.body, self._places
        self.reconnects += bool(lane.errors)
        lane.note_contact(reply, now, self._lease, self.heartbeat)
        if reply.peer_expired and now > lane.patient_until:
            self._with_dead_peer.add(lane)
        for stored, failure in lane.failed[: len(sent.failed)]:
            places.announce(failure, recorded=stored.token in reply.recorded)
        lane.note_reply(sent, reply, now)
        if reply.lost:
            places.give_back(lane)
            lost = set(reply.lost)
            lane.leased = {each for each in lane.leased if each.position not in lost}
        if reply.deliveries:
            self._accept(lane, reply, now)
        if lane in places.gathering:
            places.close_batch(lane, now)
        self._turns.replied(lane, has_fetched=sent.want > 0)
        if reply.held or (lane.failed and any(f.pause is not None for f, _ in lane.failed)):
            places.give_back(lane)
        if not (lane.queue or lane.available or lane.gave_back):
            lane.batch_due = math.inf  # Peers have taken what we gave back.
        if places.suspect and not sent.alone:
            lane.start_by = 0  # Redis must know of a suspect before it starts.

    def _note_error(self, lane: Lane, error: Exception, now: float) -> None:
        # Nothing more starts: with its ack stuck, a crash would repeat it.
        self._places.give_back(lane)
        lane.errors += 1
        self.error = error if lane.errors > 1 else self.error
        lane.next_try_at = now + backoff(lane.errors, 0.02, self.heartbeat / 2)

    def _accept(self, lane: Lane, reply: exchange.Reply, now: float) -> None:
        batch = reply.deliveries
        self.fetched += len(batch)
        lane.size = 1 + reply.size / len(batch)
        # What was given back meanwhile comes first, so these must not overtake it.
        unwanted = lane.gave_back or now < lane.resting_until or self.phase is not Phase.RUNNING
        # A message must not follow one that has failed meanwhile, nor meet a second run.
        if unwanted or self._places.suspect or (reply.follows and (lane.failed or lane.runs > 1)):
            lane.gave_back = True
            return
        is_ordered_batch = lane.batching and lane.channel.ordering_key
        lane.serial = bool(reply.follows or is_ordered_batch or (lane.serial and lane.queue))
        recorded = [each for each in batch if each.record is not NO_RECORD]
        self._turns.leased(lane, recorded)
        self._places.accept(lane, batch, recorded, now)

    def _return(self, lane: Lane, unrun: Sequence[Delivery]) -> None:
        """Give back what a run has taken and not started, and all that is behind it."""
        if unrun:
            self._places.give_back(lane)
            lane.leased.difference_update(unrun)
            lane.gave_back = True

    def _attach(self, lane: Lane, key: Hashable) -> None:
        lane.shard = shard = self._shards.setdefault(key, Shard(key))
        shard.lanes += (lane,)
        shard.renew(lane, 0)

    def _detach(self, lane: Lane) -> None:
        shard = lane.shard
        shard.busy.pop(lane, None)
        del shard.renewals[lane]
        shard.lanes = tuple(shard.renewals)
        if not shard.lanes:
            del self._shards[shard.key]

    def _lanes(self) -> list[Lane]:
        return [lane for shard in self._shards.values() for lane in shard.lanes]
