"""Keeps the running test's messages, in place of Redis, and says which a group should get next."""

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from ..conf import Channel
from ..content.records import Delivery, Entry, Failure, Record
from ..telemetry.log import about, logger
from .transactions import Transaction


class _Call(NamedTuple):
    transaction: Transaction
    channel: Channel
    entry: Entry
    made_at: float
    due: float | None  # None cancels the entry's id.


class _Remembered(NamedTuple):
    until: float
    body: bytes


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
        self._lock = threading.Lock()
        self._skipped = 0.0
        self._uncommitted: deque[_Call] = deque()
        self._scheduled: list[tuple[float, int, Channel, Entry]] = []
        self._numbers = itertools.count()
        self._remembered: dict[tuple[str, str], _Remembered] = {}
        self._streams: dict[str, list[tuple[int, int, Entry]]] = {}
        self._groups: dict[tuple[str, str], _Group] = {}

    @property
    def now(self) -> float:
        return time.time() + self._skipped

    def add(self, channel: Channel, entries: Sequence[Entry]) -> None:
        current, now = Transaction(), self.now
        with self._lock:
            self.published += len(entries)
            for each in entries:
                due = each.details.due / 1000 + self._skipped if each.details.due else now
                self._uncommitted.append(_Call(current, channel, each, now, due))

    def cancel(self, channel: Channel, cancellation: Entry) -> bool | None:
        with self._lock:
            if (current := Transaction()).is_open:
                self._uncommitted.append(_Call(current, channel, cancellation, self.now, None))
                return None
            self._admit()
            return self._withdraw(channel, cancellation.name)

    def take(self, channel: Channel, group: str, most: int) -> list[Delivery]:
        """Return what is due, in order. Report each to finish() or fail(), or it comes again."""
        with self._lock:
            state, now = self._groups.setdefault((channel.name, group), _Group()), self._admit()
            stream = self._streams.get(channel.name, [])
            for position, at, entry in stream[state.cursor :]:
                stored = (entry.id, entry.body, entry.details)
                state.waiting[Delivery(channel.name, position, at, *stored)] = 0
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

    def finish(self, group: str, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            self._groups[each.channel, group].waiting.pop(each, None)

    def fail(self, group: str, delivery: Delivery, failure: Failure) -> None:
        if failure.delay is None:
            return self.finish(group, [delivery])
        state = self._groups[delivery.channel, group]
        report = msgspec.json.encode(failure.report).decode()
        delivery.record = Record(failure.attempts, report=report)
        state.waiting[delivery] = self.now + failure.delay
        state.paused_until = max(state.paused_until, self.now + (failure.pause or 0))

    def skip_to_next(self, most: float) -> float:
        """Move the clock to whatever falls due next, but by `most` at most. Return by how much."""
        with self._lock:
            now = self._admit()
            times = [due for due, *_ in self._scheduled[:1]]
            for state in self._groups.values():
                times += [state.paused_until, *state.waiting.values()]
            step = min([most, *(each - now + 1e-6 for each in times if each > now)])
            self._skipped += step
            return step

    def _admit(self) -> float:
        """Take in what has committed, as of each call, and what has fallen due. Return the time."""
        for _ in range(len(self._uncommitted)):
            call = self._uncommitted.popleft()
            if call.transaction.is_open:
                self._uncommitted.append(call)
            elif call.transaction.stands:
                self._admit_due(call.made_at)
                if call.due is None:
                    self._withdraw(call.channel, call.entry.name)
                else:
                    self._schedule_unless_known(call, call.due)
        self._admit_due(now := self.now)
        return now

    def _schedule_unless_known(self, call: _Call, due: float) -> None:
        channel, entry = call.channel, call.entry
        first = self._remembered.get((channel.name, entry.name))
        if first and first.until > call.made_at:
            if first.body != entry.body:
                text = "Message %r on %s was turned away: an earlier, different one has its id."
                logger.warning(text, entry.id, channel.name, extra=about(channel.name, entry.id))
            return
        self._remembered[channel.name, entry.name] = _Remembered(
            due + channel.dedup_ttl, entry.body
        )
        heapq.heappush(self._scheduled, (due, next(self._numbers), channel, entry))

    def _admit_due(self, now: float) -> None:
        while self._scheduled and self._scheduled[0][0] <= now:
            due, _, channel, entry = heapq.heappop(self._scheduled)
            # Positions run across channels, so that a flow can keep the order of publishing.
            stored = (next(self._numbers), int(due * 1000), entry)
            self._streams.setdefault(channel.name, []).append(stored)

    def _withdraw(self, channel: Channel, name: str) -> bool:
        kept = [
            each for each in self._scheduled if (each[2].name, each[3].name) != (channel.name, name)
        ]
        if len(kept) == len(self._scheduled):
            return False
        self._scheduled = sorted(kept)
        del self._remembered[channel.name, name]
        return True


def as_delivered(channel: Channel, entry: Entry) -> Delivery:
    """Return an entry as a consumer would get it now, without storing it."""
    return Delivery(channel.name, 0, int(time.time() * 1000), entry.id, entry.body, entry.details)
