"""The in-memory broker's timers and ids, which follow the rules of the real ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..conf import Channel
from ..content.records import Entry
from ..content.timing import Cancellation, Delayed


@dataclass
class TakenIds:
    # By channel and name: until when, and by what.
    _taken: dict[tuple[str, str], tuple[float, Entry]] = field(default_factory=dict)

    def holder(self, channel: Channel, entry: Entry, now: float) -> Entry | None:
        until, first = self._taken.get((channel.name, entry.name), (0, None))
        return first if until > now else None

    def take(self, channel: Channel, entry: Entry, now: float) -> Entry | None:
        """Return the entry that has the id already, if there is one."""
        first = self.holder(channel, entry, now)
        if first is None:
            self._taken[channel.name, entry.name] = now + channel.dedup_ttl, entry
        return first

    def free(self, channel: Channel, name: str) -> None:
        self._taken.pop((channel.name, name), None)

    def copy(self) -> "TakenIds":
        return TakenIds(self._taken.copy())


class Timer(NamedTuple):
    due: float
    channel: Channel
    entry: Delayed


@dataclass
class Timers:
    # By slot, in the order of their setting.
    _waiting: dict[tuple[str, ...], Timer] = field(default_factory=dict)
    _fired: TakenIds = field(default_factory=TakenIds)
    _none_due_before: float = float("inf")

    def copy(self) -> "Timers":
        return Timers(self._waiting.copy(), self._fired.copy(), self._none_due_before)

    def id_for(self, channel: Channel, entry: Delayed) -> str:
        waiting = self._waiting.get(_slot(channel, entry))
        return waiting.entry.id if waiting else entry.id

    def set(self, channel: Channel, entry: Delayed, now: float, due: float) -> Entry | None:
        """Return the entry that has the id already, if there is one."""
        slot = _slot(channel, entry)
        waiting = self._waiting.get(slot)
        if not entry.debounce_key:
            first = waiting.entry if waiting else self._fired.holder(channel, entry, now)
            if first:
                return first
        self._waiting[slot] = Timer(waiting.due if waiting else due, channel, entry)
        self._none_due_before = min(self._none_due_before, due)
        return None

    def cancel(self, channel: Channel, cancellation: Cancellation) -> bool:
        slots = [
            slot
            for slot, timer in self._waiting.items()
            if timer.channel.name == channel.name and timer.entry.name == cancellation.name
        ]
        for slot in slots:
            del self._waiting[slot]
        self._fired.free(channel, cancellation.name)
        return bool(slots)

    def due_times(self) -> list[float]:
        return [timer.due for timer in self._waiting.values()]

    def fire(self, now: float) -> Iterator[Timer]:
        if now < self._none_due_before:
            return
        due = [slot for slot, timer in self._waiting.items() if timer.due <= now]
        for slot in sorted(due, key=lambda slot: self._waiting[slot].due):
            timer = self._waiting.pop(slot)
            if not timer.entry.debounce_key:
                self._fired.take(timer.channel, timer.entry, timer.due)
            yield timer
        self._none_due_before = min(self.due_times(), default=float("inf"))


def _slot(channel: Channel, entry: Delayed) -> tuple[str, ...]:
    if entry.debounce_key:
        return channel.name, "key", entry.details.scope, entry.debounce_key
    return channel.name, "id", entry.name
