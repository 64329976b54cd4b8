"""Keeps the running test's messages, in place of Redis, and says which a group should get next."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ..conf import Channel
from ..content import results
from ..content.identity import new_id
from ..content.records import Delivery, Entry, Failure, Record
from ..content.results import Outcome
from ..content.timing import Cancellation, Delayed
from ..telemetry.log import about, logger
from .agenda import Agenda
from .timers import TakenIds, Timers
from .transactions import Transaction


class _Call(NamedTuple):
    transaction: Transaction
    channel: Channel
    what: Entry | Cancellation
    made_at: float
    due: float


@dataclass
class _Group:
    cursor: int = 0
    paused_until: float = 0
    # What has been read and is not finished, in order, with the time at which it is due.
    waiting: dict[Delivery, float] = field(default_factory=dict)


class Store:
    """One test's messages. Its clock is the real one, plus what the test has skipped."""

    def __init__(self) -> None:
        self.published = 0
        self.agenda: Agenda | None = None  # From the first time that the test moves time on.
        self._lock = threading.Lock()
        self._skipped = 0.0
        self._uncommitted: deque[_Call] = deque()
        self._timers, self._ids = Timers(), TakenIds()
        self._ever_freed: set[tuple[str, str]] = set()  # By channel and name.
        self._positions = itertools.count()
        self._streams: dict[str, list[tuple[int, int, Entry]]] = {}
        self._groups: dict[tuple[str, str], _Group] = {}
        self._tracked: dict[tuple[str, str], _Call] = {}  # By channel and id, if results are kept.
        self._outcomes: dict[tuple[str, str], tuple[Outcome, float]] = {}  # With when it was so.

    @property
    def now(self) -> float:
        return time.time() + self._skipped

    def add(self, channel: Channel, entries: Sequence[Entry], using: str | None) -> None:
        current, now = Transaction(using), self.now
        with self._lock:
            self.published += len(entries)
            for entry in entries:
                if isinstance(entry, Delayed) and entry.debounce_key:
                    entry.id = self._timers_as_seen_inside().id_for(channel, entry)
                due = entry.details.due / 1000 + self._skipped if entry.details.due else now
                self._uncommitted.append(_Call(current, channel, entry, now, due))
                if channel.result_ttl:
                    self._tracked[channel.name, entry.id] = self._uncommitted[-1]

    def cancel(self, channel: Channel, cancellation: Cancellation) -> bool:
        current, now = Transaction(cancellation.using), self.now
        with self._lock:
            is_withdrawn = self._timers_as_seen_inside().cancel(channel, cancellation)
            self._uncommitted.append(_Call(current, channel, cancellation, now, now))
            return is_withdrawn

    def _timers_as_seen_inside(self) -> Timers:
        """Return a copy that has the changes of open transactions too."""
        self._admit()
        timers = self._timers.copy()
        for call in self._uncommitted:
            if isinstance(call.what, Cancellation) and call.transaction.stands:
                timers.cancel(call.channel, call.what)
            elif isinstance(call.what, Delayed) and call.transaction.stands:
                timers.set(call.channel, call.what, call.made_at, call.due)
        return timers

    def take(self, channel: Channel, group: str, most: int) -> list[Delivery]:
        """Return what is due, in order. Report each to finish() or fail(), or it comes again."""
        with self._lock:
            state, now = self._groups.setdefault((channel.name, group), _Group()), self._admit()
            stream = self._streams.get(channel.name, [])
            for position, at, entry in stream[state.cursor :]:
                if entry.details.is_for(group):
                    delivery = Delivery(
                        channel.name, position, at, entry.id, entry.body, entry.details
                    )
                    state.waiting[delivery] = 0
            state.cursor = len(stream)
            taken, blocked = list[Delivery](), set[str | None]()
            for delivery, due in state.waiting.items() if now >= state.paused_until else ():
                if len(taken) == most:
                    break
                if due <= now and delivery.details.key not in blocked:
                    taken.append(delivery)
                elif delivery.details.key is not None:
                    blocked.add(delivery.details.key)
            return taken

    def stream(self, channel: Channel) -> Sequence[tuple[int, int, Entry]]:
        """Return all that the channel has admitted, each with its position and its time in ms."""
        with self._lock:
            self._admit()
            return self._streams.get(channel.name, []).copy()

    def finish(self, group: str, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            self._groups[each.channel, group].waiting.pop(each, None)
            if (each.channel, each.id) in self._tracked:
                [(_, _, result)] = results.of_successes([each])
                self._note_outcome(each, results.finished(result))

    def fail(self, group: str, delivery: Delivery, failure: Failure) -> None:
        state = self._groups[delivery.channel, group]
        report = msgspec.json.encode(failure.report).decode()
        tries = failure.tries or delivery.record.tries
        delivery.record = Record(failure.attempts, report=report, source="retry", tries=tries)
        if failure.result:
            self._note_outcome(delivery, results.finished(failure.result))
        elif failure.tries:
            self._note_outcome(delivery, results.unfinished(delivery, results.Stage.WAITING))
        if failure.delay is None:
            state.waiting.pop(delivery, None)
            return
        state.waiting[delivery] = self.now + failure.delay
        state.paused_until = max(state.paused_until, self.now + (failure.pause or 0))

    def outcome(self, channels: Sequence[Channel], id: str) -> Outcome | None:
        """Do the work of `operations.results.find()`."""
        with self._lock:
            now = self._admit()
            for channel in channels:
                if (channel.name, id) in self._outcomes:
                    outcome, since = self._outcomes[channel.name, id]
                    has_ended = outcome.stage is not results.Stage.WAITING
                    return None if has_ended and now > since + channel.result_ttl else outcome
                call = self._tracked.get((channel.name, id))
                if call and call.transaction.stands and isinstance(call.what, Entry):
                    return results.untried(call.what.body)
            return None

    def _note_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        self._outcomes[delivery.channel, delivery.id] = outcome, self.now

    def skip_to_next(self, most: float) -> float:
        """Move the clock to whatever falls due next, but by `most` at most. Return by how much."""
        with self._lock:
            now = self._admit()
            times = self._timers.due_times()
            for state in self._groups.values():
                times += [state.paused_until, *state.waiting.values()]
            step = min([most, *(each - now + 1e-6 for each in times if each > now)])
            self._skipped += step
            return step

    def _admit(self) -> float:
        """Take in what has committed, as of each call, and what has fallen due. Return the time."""
        for _ in range(len(self._uncommitted)):
            call = self._uncommitted.popleft()
            is_open = call.transaction.is_open
            if not is_open and call.transaction.stands:
                self._fire_timers(call.made_at)
                self._carry_out(call)
            elif is_open or call.transaction.is_another_threads:
                self._uncommitted.append(call)
        now = self.now
        self._fire_timers(now)
        return now

    def _carry_out(self, call: _Call) -> None:
        if isinstance(call.what, Cancellation):
            if self._timers.cancel(call.channel, call.what):
                self._tracked.pop((call.channel.name, call.what.id), None)
            self._ids.free(call.channel, call.what.name)
            self._ever_freed.add((call.channel.name, call.what.name))
        elif isinstance(call.what, Delayed):
            first = self._timers.set(call.channel, call.what, call.made_at, call.due)
            if first and first.checksum != call.what.checksum:
                log_conflict(call.channel, call.what)
        else:
            self._append(call.channel, call.what, call.made_at)

    def _fire_timers(self, now: float) -> None:
        for timer in self._timers.fire(now):
            self._append(timer.channel, timer.entry, timer.due)

    def _append(self, channel: Channel, entry: Entry, at: float) -> None:
        is_debounced = isinstance(entry, Delayed) and entry.debounce_key
        first = None if is_debounced else self._ids.take(channel, entry, at)
        if first is None:
            if is_debounced or (channel.name, entry.name) in self._ever_freed:
                entry = _as_new_to_the_log(entry)
            # Positions run across channels, so that a flow can keep the order of publishing.
            stored = (next(self._positions), int(at * 1000), entry)
            self._streams.setdefault(channel.name, []).append(stored)
        elif first.checksum != entry.checksum:
            log_conflict(channel, entry)


def _as_new_to_the_log(entry: Entry) -> Entry:
    details = msgspec.structs.replace(entry.details, occurrence=new_id())
    return msgspec.structs.replace(entry, details=details)


def log_conflict(channel: Channel, entry: Entry) -> None:
    text = "Message %r on %s was turned away: an earlier, different one has its id."
    logger.warning(text, entry.id, channel.name, extra=about(channel.name, entry.id))


def as_delivered(channel: Channel, entry: Entry) -> Delivery:
    """Return an entry as a consumer would get it now, without storing it."""
    return Delivery(channel.name, 0, int(time.time() * 1000), entry.id, entry.body, entry.details)
