"""Puts new timers into their slots: as new ones, as duplicates, or debounced."""

import hashlib
import itertools
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from ....conf import Channel
from ....content.identity import new_id
from ....content.records import Entry
from ....content.timing import Delayed
from ....db.tables import timer_table as table
from ....runtime.clock import now_in_ms
from .. import columns, databases
from .ending import end
from .slots import BATCH, Ending, Slot, State, lock, locks_by_primary_key

_COLUMNS = (*columns.SHARED, "scope", "slot", "state", "due", "set_at", "checksum")
# MySQL refuses `id = id` if one statement has the same slot twice.
_SKIP_TAKEN_SLOTS = {"mysql": " ON DUPLICATE KEY UPDATE state = state"}

_last_set_at = 0
_converted = itertools.count()


def _next_set_at() -> int:
    """The clock may be too coarse to tell one call's timers apart."""
    global _last_set_at
    _last_set_at = max(time.time_ns(), _last_set_at + 1)
    return _last_set_at


def _converted_set_at(entry: Delayed) -> int:
    """Converted timers keep their time, and their order within a millisecond."""
    return entry.details.published * 10**6 + next(_converted) % 10**6


def add(
    connection: Any, channel: Channel, entries: Sequence[Delayed], *, are_converted: bool = False
) -> list[Entry]:
    """
    Set the timers, in the caller's transaction. Return what needs an outbox row instead.

    An entry that joins a waiting timer by its debounce key is given that timer's id.
    """
    setting = _Setting(connection, channel, are_converted)
    for entry in entries:
        entry.receipt = f"{entry.details.due}.{new_id()[:16]}"
        entry.set_at = _converted_set_at(entry) if are_converted else _next_set_at()
        if entry.debounce_key:  # Whatever its id, it repeats no other message.
            _give_occurrence(entry)
    for start in range(0, len(entries), BATCH):
        unset = entries[start : start + BATCH]
        if locks_by_primary_key(connection):
            unset = setting.contest_slots(unset)
        while unset:
            unset = setting.contest_slots(setting.take_free_slots(unset))
    return setting.for_outbox


def _give_occurrence(entry: Delayed) -> None:
    entry.details = msgspec.structs.replace(entry.details, occurrence=entry.receipt)


def _slot_of(channel: str, entry: Delayed) -> str:
    scope = entry.details.scope
    parts = ("key", scope, entry.debounce_key) if entry.debounce_key else ("id", entry.name)
    return hashlib.blake2b("\0".join((channel, *parts)).encode(), digest_size=16).hexdigest()


class _Setting:
    """One call's timers, on their way into their slots."""

    def __init__(self, connection: Any, channel: Channel, are_converted: bool) -> None:
        self.for_outbox: list[Entry] = []
        self._connection, self._channel, self._are_converted = connection, channel, are_converted

    def take_free_slots(self, entries: Sequence[Delayed]) -> Sequence[Delayed]:
        """Return the entries that may have found their slots taken."""
        vendor, name = self._connection.vendor, self._channel.name
        rows = [self._values_of(entry, _slot_of(name, entry)) for entry in entries]
        tail = _SKIP_TAKEN_SLOTS.get(vendor, " ON CONFLICT (slot) DO NOTHING")
        written = columns.insert(table, self._connection, _COLUMNS, rows, tail)
        # MySQL counts the skipped rows too.
        return [] if written == len(rows) and vendor != "mysql" else entries

    def contest_slots(self, entries: Sequence[Delayed]) -> list[Delayed]:
        """Settle what becomes of each entry. Return those whose slot has no row."""
        if not entries:
            return []
        slots = [_slot_of(self._channel.name, entry) for entry in entries]
        condition = f"slot IN ({', '.join(['%s'] * len(slots))})"
        rows = lock(self._connection, "pubsub_timer_slot", condition, slots)
        found = {row.slot: row for row in rows}
        to_try_again = []
        for entry, slot in zip(entries, slots, strict=True):
            row = found.get(slot)
            if row is None:
                to_try_again.append(entry)
            elif row.receipt == entry.receipt:
                pass  # It has the slot.
            elif entry.debounce_key and row.state == State.WAITING:
                found[slot] = self._debounce(entry, row)
            elif entry.debounce_key or not row.is_taken:
                _give_occurrence(entry)  # Redis and the log may remember the slot's earlier timer.
                found[slot] = self._overwrite(row, entry)
            elif row.checksum != entry.checksum:
                self.for_outbox.append(
                    Entry(entry.id, entry.body, details=entry.details, is_conflict=True)
                )
        return to_try_again

    def _debounce(self, entry: Delayed, waiting: Slot) -> Slot:
        entry.id, entry.receipt = waiting.message_id, waiting.receipt
        entry.details = msgspec.structs.replace(entry.details, due=waiting.due)
        if waiting.due > now_in_ms():
            return self._overwrite(waiting, entry)
        # The sweeper passes over a locked row, and a steady stream of edits could keep this
        # one locked for good. So whoever finds it due fires it.
        end(self._connection, self._channel, [waiting.pk], Ending.FIRED)
        self.for_outbox.append(Entry(entry.id, entry.body, details=entry.details))
        return msgspec.structs.replace(waiting, state=State.MARK)

    def _overwrite(self, row: Slot, entry: Delayed) -> Slot:
        body, *others = self._values_of(entry, row.slot)
        assignments = ", ".join(f"{name} = %s" for name in _COLUMNS[1:])
        table.update(self._connection, [row.pk], f"{assignments}, ending = ''", others)
        columns.write_body(table, self._connection, row.pk, body)
        due, checksum = entry.details.due, entry.checksum
        return Slot(row.pk, row.slot, entry.id, State.WAITING, "", due, checksum, entry.receipt)

    def _values_of(self, entry: Delayed, slot: str) -> columns.Values:
        name, details = self._channel.name, entry.details
        shared = columns.values_of(entry, name, databases.identity(self._connection))
        scope = None if self._are_converted else details.scope
        return (
            *shared,
            scope,
            slot,
            State.WAITING.value,
            details.due,
            entry.set_at,
            entry.checksum,
        )
