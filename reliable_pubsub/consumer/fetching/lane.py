"""The records that a consumer's State keeps, and those that it hands to other threads."""

import json
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from ...broker import exchange
from ...conf import Channel
from ...content.records import Delivery, Failure
from ...signals import Batching
from ..failures.breaker import Breaker
from ..routes import Route

# A message starts only this soon after a reply, which bounds what a crash can repeat.
START_WINDOW = 0.003
REPORT_INTERVAL = 0.002  # Shorter, so that the next reply comes before the window ends.
LOGGED_SLACK = 8  # Both may be this much longer under DB_LOG, which skips what a crash repeats.
START_REPORT_INTERVAL = 0.01  # Under RATE_LIMIT, a period begins when Redis hears of a start.
SHARD_PATIENCE = 0.02  # How long a shard that doesn't answer keeps its place in line.


@dataclass(eq=False, slots=True)
class Lane:
    """
    A channel and a group. Only State and its parts assign its fields, or call its methods.

    Without State's lock, a worker may read `start_by` and `deployed`, take from `queue` and
    append to `done`.
    """

    route: Route
    shard: "Shard"
    channel: Channel = field(init=False)
    group: str = field(init=False)
    receivers: str = field(init=False)  # Their names at the start, as JSON.
    batching: Batching | None = field(init=False)
    slack: int = field(init=False)
    breaker: Breaker = field(default_factory=Breaker)
    start_by: float = 0  # A message may start until then. Each reply moves it on.
    queue: deque[Delivery] = field(default_factory=deque)
    done: list[Delivery] = field(default_factory=list)

    leased: set[Delivery] = field(default_factory=set)  # Queued, running or in `done`.
    unstarted: list[Delivery] = field(default_factory=list)  # As RATE_LIMIT's count has it.
    serial: bool = False  # The queue may have several messages of a key, so it gets one run.
    suspects: set[Delivery] = field(default_factory=set)  # They stay leased when we leave.
    batch_due: float = math.inf  # When a batch starts, full or not.
    runs: int = 0
    filled_at: float = 0
    pace: float = math.inf  # Seconds for a message.
    size: float = 1  # Bytes in a message.

    # What Redis has yet to confirm.
    finished: list[int] = field(default_factory=list)
    failed: list[tuple[exchange.Failed, Failure]] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # Of `finished`.
    gave_back: bool = False

    # What Redis last said.
    added: int | None = None  # Messages ever admitted; None before the first reply.
    confirmed: int = 0  # The call's number.
    available: bool = False
    retry_at: float = math.inf
    limited_until: float = 0
    held: str = ""
    took_lead: bool = False
    deployed: frozenset[str] = frozenset()
    peer_expired: bool = False
    dedup_ttl: int | None = None
    clock_lead: float = math.inf  # Of the channel's clock over ours.

    woken: bool = False  # Since the last call was sent, so its reply may be out of date.
    look_at: float = math.inf  # A peer was woken, and may be frozen.
    joined_at: float = math.inf
    sent_at: float = 0
    replied_at: float = 0
    lease_until: float = 0  # With a margin.
    patient_until: float = 0  # No peer's lease is freed before this.
    resting_until: float = 0  # The receivers can't work, so nothing is fetched.
    errors: int = 0  # Calls in a row that have failed.
    next_try_at: float = 0

    def __post_init__(self) -> None:
        self.channel, self.group = self.route.channel, self.route.group
        self.receivers = json.dumps(sorted(self.route.release()))
        self.batching = self.route.batching
        self.slack = LOGGED_SLACK if self.channel.db_log and not self.channel.rate_limit else 1

    @property
    def has_its_one_run(self) -> bool:
        return self.serial and self.runs > 0

    @property
    def has_news(self) -> bool:
        return bool(self.done or self.finished or self.failed or self.gave_back or self.errors)

    @property
    def fetch_at(self) -> float:
        probe_at = self.breaker.ask_at if self.breaker.troubles and not self.held else math.inf
        due = 0 if self.available else min(self.retry_at, self.look_at, probe_at)
        return max(due, self.limited_until, self.resting_until, self.next_try_at)

    def news_at(self, now: float) -> float:
        """Return when Redis needs to hear from a lane that has leases, or may."""
        interval = REPORT_INTERVAL * self.slack
        if self.has_news:
            return max(self.next_try_at, self.sent_at + interval if self.runs else 0)
        # Until its window ends, a run can finish messages without a word.
        if self.runs and now <= self.start_by:
            return now + interval
        if self.runs and self.unstarted:
            return max(self.next_try_at, self.sent_at + START_REPORT_INTERVAL)
        return math.inf

    def take_done(self) -> Sequence[Delivery]:
        """Return what has been handled since the last call, and is still ours."""
        if not (done := self.done[:]):
            return done
        del self.done[: len(done)]
        self.note_pace(done)
        handled = list(self.leased.intersection(done))
        self.leased.difference_update(handled)
        self.finished += [each.position for each in handled]
        if self.channel.events:
            self.skipped += [each.position for each in handled if each.skipped]
        return handled

    def note_pace(self, ran: Sequence[Delivery]) -> None:
        # Slow at once, fast by steps: a large batch of slow messages starves the peers.
        mean = sum([each.took for each in ran]) / len(ran)
        self.pace = max(mean, min(self.pace, 1) / 8, 1e-7)

    def drop_key(self, key: str) -> None:
        """Give back what follows a failed message. The lane's one run is the caller."""
        queued = list(self.queue)
        self.queue.clear()
        self.queue += [each for each in queued if (each.details.key or "") != key]
        self.leased -= set(queued).difference(self.queue)

    def note_contact(self, reply: exchange.Reply, now: float, lease: float, beat: float) -> None:
        lead = reply.now / 1000 - now
        if self.added is None and not self.errors:
            # A newcomer can't know of an outage, so it waits out a live peer's next try.
            self.patient_until = now + 0.9 * beat
        elif now - self.replied_at > lease / 2 or lead > self.clock_lead + 1:
            # An outage, or a step of the clock, makes every lease look expired.
            self.patient_until = now + lease
        self.replied_at, self.clock_lead, self.errors, self.next_try_at = now, lead, 0, 0
        self.lease_until = self.sent_at + 0.8 * lease
        self.start_by = min(now + START_WINDOW * self.slack, self.lease_until)
        self.shard.awaited_since = math.inf

    def note_reply(self, sent: exchange.Request, reply: exchange.Reply, now: float) -> None:
        self.finished, self.skipped = [], []
        del self.failed[: len(sent.failed)]
        self.added, self.dedup_ttl, self.confirmed = reply.added, reply.dedup_ttl, sent.number
        self.available = bool(reply.available) or self.woken
        self.retry_at = math.inf if reply.retry_in is None else now + reply.retry_in / 1000
        self.limited_until = now + reply.limited_for / 1000 if reply.limited_for else 0
        self.held, self.took_lead = reply.held, self.took_lead or bool(reply.took_lead)
        self.peer_expired, self.deployed = bool(reply.peer_expired), reply.deployed or self.deployed
        if sent.outages or reply.down or self.breaker.troubles:
            self.breaker.replied(sent.outages, reply.down)


@dataclass(eq=False, slots=True)
class Shard:
    """The lanes of one Redis server. It has one call in flight at a time."""

    key: Hashable
    lanes: tuple[Lane, ...] = ()
    busy: dict[Lane, None] = field(default_factory=dict)  # These are in every call.
    renewals: OrderedDict[Lane, float] = field(default_factory=OrderedDict)  # Soonest first.
    in_flight: bool = False
    awaited_since: float = math.inf  # By other shards' lanes, which it holds up.

    def renew(self, lane: Lane, at: float) -> None:
        """`at` is a heartbeat from now, or 0."""
        self.renewals[lane] = at
        self.renewals.move_to_end(lane, last=bool(at))

    def renew_all(self) -> None:
        self.renewals.update(dict.fromkeys(self.renewals, 0))

    def keeps_its_place(self, now: float) -> bool:
        return now < self.awaited_since + SHARD_PATIENCE

    def awaited(self, now: float) -> float:
        """Return when other shards' lanes will stop waiting for it."""
        self.awaited_since = min(self.awaited_since, now)
        return self.awaited_since + SHARD_PATIENCE


@dataclass(slots=True)
class Request:
    """One lane's part of a call."""

    lane: Lane
    body: exchange.Request
    added: int | None  # As known beforehand, like `held`.
    held: str
    handled: Sequence[Delivery]  # Since the last call.


@dataclass(eq=False, slots=True)
class Run:
    """One of the `--concurrency` places: for `first`, and then for more of the lane's queue."""

    lane: Lane
    first: Delivery
    start_by: float  # For `first`.
    dedup_ttl: int | None
    batch: Sequence[Delivery] = ()  # For a batch receiver, these run with `first`, and no more.


@dataclass(eq=False, slots=True)
class Announcement:
    """A place too, in which a failure is told to the log and the observers."""

    tell: Callable[[bool], None]
    recorded: bool
    took: float = 0
