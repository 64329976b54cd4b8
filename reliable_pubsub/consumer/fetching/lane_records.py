"""
The records that make up a Lane, one for each subject.

Each changes only through its own methods, under State's lock. There are two exceptions: workers
use `Work` without the lock, and Places assigns the fields of `Placement`.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ...broker import exchange
from ...content import results
from ...content.records import Delivery, Failure
from ...runtime.backoff import backoff

SURE_PART_OF_LEASE = 0.8  # The rest is a margin, since Redis times the lease and we don't.
FIRST_CALL_RETRY = 0.02
MOST_UNLISTED = 100


@dataclass(slots=True)
class Work:
    """
    The messages on their way to the workers and back.

    So that a message costs no lock, a worker may at any time read `start_by`, take from the left
    of `queue` and append to `done`.
    """

    queue: deque[Delivery] = field(default_factory=deque)
    done: list[Delivery] = field(default_factory=list)
    start_by: float = 0  # A queued message may start until then. Each reply moves it on.

    def enqueue(self, deliveries: Iterable[Delivery]) -> None:
        self.queue.extend(deliveries)

    def allow_starts(self, until: float) -> None:
        self.start_by = until

    def stop_starts(self) -> None:
        """Let no queued message start before the next reply."""
        self.start_by = 0

    def take_first(self) -> Delivery | None:
        try:
            return self.queue.popleft()
        except IndexError:
            return None

    def take_queued(self) -> list[Delivery]:
        """Empty the queue, and return what it held, oldest first."""
        taken = []
        # Start with the newest, so that a worker can't take a message that follows a taken one.
        with suppress(IndexError):
            while True:
                taken.append(self.queue.pop())
        taken.reverse()
        return taken

    def take_key(self, key: str) -> list[Delivery]:
        """Take an ordering key's messages out of the queue. Only the lane's one run may call."""
        queued = self.take_queued()
        self.enqueue([each for each in queued if (each.details.key or "") != key])
        return [each for each in queued if (each.details.key or "") == key]

    def take_done(self) -> list[Delivery]:
        done = self.done[:]
        del self.done[: len(done)]  # A worker may have appended more since the copy.
        return done


@dataclass(slots=True)
class Leased:
    """The messages that we hold. Each call lists them, and Redis takes back all others."""

    messages: set[Delivery] = field(default_factory=set)  # Queued, running or in `Work.done`.
    unstarted: list[Delivery] = field(default_factory=list)  # Kept only under RATE_LIMIT.
    suspects: set[Delivery] = field(default_factory=set)  # These stay leased when we leave.

    def add(self, deliveries: Sequence[Delivery], *, is_rate_limited: bool) -> None:
        self.messages.update(deliveries)
        if is_rate_limited:
            self.unstarted += deliveries

    def drop(self, deliveries: Iterable[Delivery]) -> None:
        self.messages.difference_update(deliveries)

    def drop_positions(self, positions: Collection[int]) -> None:
        self.messages = {each for each in self.messages if each.position not in positions}

    def add_suspects(self, deliveries: Iterable[Delivery]) -> None:
        self.suspects.update(deliveries)

    def drop_all_but_suspects(self) -> None:
        self.messages &= self.suspects

    def recount_unstarted(self) -> None:
        self.unstarted = [each for each in self.messages if not each.counts_as_start]


@dataclass(slots=True)
class Placement:
    """How the lane uses the `--concurrency` places."""

    runs: int = 0  # The places that it has now.
    is_serial: bool = False  # The queue may hold several messages of one key, so it gets one run.
    filled_at: float = 0  # Since when the queue has been waiting for a place.
    batch_due: float = math.inf  # When a batch starts, full or not.

    @property
    def has_its_one_run(self) -> bool:
        return self.is_serial and self.runs > 0


@dataclass(slots=True)
class Estimates:
    """What we expect of the lane's next messages, which decides how many to fetch."""

    pace: float = math.inf  # Seconds for a message.
    size: float = 1  # Bytes in a message.

    def note_ran(self, deliveries: Sequence[Delivery]) -> None:
        self.pace = max(next_pace(self.pace, deliveries), 1e-7)

    def note_fetched(self, count: int, total_size: int) -> None:
        self.size = 1 + total_size / count

    def slow_to(self, pace: float) -> None:
        self.pace = max(self.pace, pace)


def next_pace(pace: float, ran: Sequence[Delivery]) -> float:
    """
    Return the seconds to expect for a message, after these have run.

    The estimate rises at once but falls only by steps, since fetching many slow messages would
    keep them from idle peers.
    """
    mean = sum([each.took for each in ran]) / len(ran)
    return max(mean, min(pace, 1) / 8)


@dataclass(slots=True)
class News:
    """What we have to tell Redis. Every call repeats the outcomes until one gets a reply."""

    finished: list[int] = field(default_factory=list)  # Positions.
    skipped: list[int] = field(default_factory=list)  # Those of `finished` that had no receiver.
    results: list[tuple[int, str, bytes]] = field(default_factory=list)  # Of `finished`, if kept.
    failed: list[tuple[exchange.Failed, Failure]] = field(default_factory=list)
    gave_back: bool = False  # Since the last call was sent.

    @property
    def has_outcomes(self) -> bool:
        return bool(self.finished or self.failed)

    @property
    def asks_for_pause(self) -> bool:
        return any(failure.pause is not None for _, failure in self.failed)

    def note_finished(self, deliveries: Sequence[Delivery]) -> None:
        self.finished += [each.position for each in deliveries]
        self.skipped += [each.position for each in deliveries if each.skipped]

    def note_results(self, deliveries: Sequence[Delivery]) -> None:
        self.results += results.of_successes(deliveries)

    def note_failed(self, delivery: Delivery, failure: Failure) -> None:
        self.failed.append((exchange.Failed.of(delivery.position, failure), failure))

    def note_given_back(self) -> None:
        self.gave_back = True

    def note_call(self) -> None:
        self.gave_back = False

    def take_confirmed(self, sent: exchange.Request) -> list[tuple[exchange.Failed, Failure]]:
        """Forget what an answered request has told Redis, and return the failures among that."""
        self.finished = []
        self.skipped = []
        self.results = []
        confirmed = self.failed[: len(sent.failed)]  # Later ones came during the call.
        del self.failed[: len(confirmed)]
        return confirmed


@dataclass(slots=True)
class Supply:
    """When Redis will have messages for us."""

    available: bool = False  # It has some now.
    retry_at: float = math.inf  # The next retry is due then.
    look_at: float = math.inf  # A peer was woken. We fetch then, in case that peer is frozen.
    limited_until: float = 0  # RATE_LIMIT lets nothing start before then.
    resting_until: float = 0  # The receivers can't work, so we fetch nothing before then.
    woken: bool = False  # A wake-up came after the last call was sent.

    def note_wake_up(self) -> None:
        self.available = True
        self.woken = True
        self.limited_until = 0

    def note_available(self) -> None:
        self.available = True

    def look_by(self, at: float) -> None:
        self.look_at = min(self.look_at, at)

    def rest(self, until: float) -> None:
        self.resting_until = until

    def note_call(self) -> None:
        self.woken = False
        self.look_at = math.inf

    def note_reply(self, reply: exchange.Reply, now: float) -> None:
        # A wake-up that came during the call may be newer than the reply.
        self.available = bool(reply.available) or self.woken
        self.retry_at = math.inf if reply.retry_in is None else now + reply.retry_in / 1000
        self.limited_until = now + reply.limited_for / 1000 if reply.limited_for else 0


@dataclass(slots=True)
class Contact:
    """How the lane's calls to Redis have fared, and for how long its lease is safe."""

    sent_at: float = 0
    replied_at: float = 0
    confirmed: int = 0  # The number of the last call that had a reply.
    errors: int = 0  # Calls in a row that have failed.
    next_try_at: float = 0
    lease_until: float = 0
    patient_until: float = 0  # We take no peer for dead before then.
    clock_lead: float = math.inf  # Seconds by which the channel's clock is ahead of ours.

    @property
    def has_had_reply(self) -> bool:
        return self.confirmed > 0

    def note_call(self, now: float) -> None:
        self.sent_at = now

    def note_error(self, now: float, heartbeat: float) -> None:
        self.errors += 1
        self.next_try_at = now + backoff(self.errors, FIRST_CALL_RETRY, heartbeat / 2)

    def note_reply(
        self,
        sent: exchange.Request,
        reply: exchange.Reply,
        now: float,
        *,
        lease: float,
        heartbeat: float,
    ) -> None:
        clock_lead = reply.now / 1000 - now
        was_out_of_touch = now - self.replied_at > lease / 2
        has_clock_stepped = clock_lead > self.clock_lead + 1
        if not (self.has_had_reply or self.errors):
            # An outage may have ended just before we came. A live peer calls within a heartbeat.
            self.patient_until = now + 0.9 * heartbeat
        elif was_out_of_touch or has_clock_stepped:
            # Either makes the leases of live peers look expired.
            self.patient_until = now + lease
        self.replied_at = now
        self.confirmed = sent.number
        self.clock_lead = clock_lead
        self.errors = 0
        self.next_try_at = 0
        self.lease_until = self.sent_at + SURE_PART_OF_LEASE * lease


@dataclass(slots=True)
class Heard:
    """What Redis has told us of the channel and the group."""

    added: int | None = None  # Messages ever admitted. None before the first reply.
    dedup_ttl: int | None = None  # As the last publisher had it.
    held: str = ""  # Why nothing may start, if so.
    peer_expired: bool = False  # Another consumer's lease has run out.
    is_planned: bool = False  # The lane's plan is for the deployment that Redis has.
    takes: Sequence[str] = ()  # The needs that messages are put aside for, and that we take.

    def note_reply(self, reply: exchange.Reply) -> None:
        self.added = reply.added
        self.dedup_ttl = reply.dedup_ttl
        self.held = reply.held
        self.peer_expired = bool(reply.peer_expired)

    def note_plan(self, *, is_planned: bool, takes: Sequence[str]) -> None:
        self.is_planned = is_planned
        self.takes = takes


@dataclass(slots=True)
class Unlisted:
    """The event types that we have skipped for not listing them. Workers note them with no lock."""

    seen: set[str] = field(default_factory=set)
    untold: list[str] = field(default_factory=list)  # Redis knows which are new to the group.

    def note(self, event: str) -> None:
        event = event[:200]
        if event not in self.seen and len(self.seen) < MOST_UNLISTED:
            self.seen.add(event)
            self.untold.append(event)

    def note_told(self, events: Sequence[str]) -> None:
        del self.untold[: len(events)]
