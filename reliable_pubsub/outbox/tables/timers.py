"""
The timers' table.

Each id, and each debounce key, has one row: its slot. When a timer fires or is cancelled, its row
stays for DEDUP_TTL as a mark. Every change locks the row, so a cancellation either wins, or knows
that it has lost.
"""

import enum
import hashlib
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ...conf import Channel
from ...content.identity import new_id
from ...content.records import Details, Entry
from ...content.timing import Cancellation, Delayed
from ...db import isolation, planner
from ...db.tables import fetch, having, outbox_table
from ...db.tables import timer_table as table
from . import columns, databases

BATCH = 500
_COLUMNS = (*columns.SHARED, "scope", "slot", "state", "due", "set_at", "checksum")
# MySQL refuses `id = id` if one statement has the same slot twice.
_SKIP_TAKEN_SLOTS = {"mysql": " ON DUPLICATE KEY UPDATE state = state"}


class State(enum.IntEnum):
    WAITING = 0
    HELD = 1  # It came with a copy of another installation's database.
    MARK = 2


class Ending(enum.StrEnum):
    FIRED = "fired"  # Its id stays taken.
    CANCELLED = "cancelled"
    FREED = "freed"  # It fired, and then cancel() freed its id.


class _Slot(msgspec.Struct, frozen=True):
    pk: int
    slot: str
    message_id: str
    state: int
    ending: str
    due: int
    checksum: int
    receipt: str

    @property
    def is_taken(self) -> bool:
        has_fired = self.ending == Ending.FIRED and self.due > now()
        return self.state == State.WAITING or has_fired


class Timer(NamedTuple):
    """A row as an operator sees it."""

    pk: int
    id: str
    state: int
    ending: str
    due: int  # In ms. For a mark, that is when it expires.
    set_at: int
    size: int
    details: Details
    origin: str


def now() -> int:
    return time.time_ns() // 10**6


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
        if _locks_by_primary_key(connection):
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
        rows = _lock(self._connection, "pubsub_timer_slot", condition, slots)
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

    def _debounce(self, entry: Delayed, waiting: _Slot) -> _Slot:
        entry.id, entry.receipt = waiting.message_id, waiting.receipt
        entry.details = msgspec.structs.replace(entry.details, due=waiting.due)
        if waiting.due > now():
            return self._overwrite(waiting, entry)
        # The sweeper passes over a locked row, and a steady stream of edits could keep this
        # one locked for good. So whoever finds it due fires it.
        end(self._connection, self._channel, [waiting.pk], Ending.FIRED)
        self.for_outbox.append(Entry(entry.id, entry.body, details=entry.details))
        return msgspec.structs.replace(waiting, state=State.MARK)

    def _overwrite(self, row: _Slot, entry: Delayed) -> _Slot:
        body, *others = self._values_of(entry, row.slot)
        assignments = ", ".join(f"{name} = %s" for name in _COLUMNS[1:])
        table.update(self._connection, [row.pk], f"{assignments}, ending = ''", others)
        columns.write_body(table, self._connection, row.pk, body)
        due, checksum = entry.details.due, entry.checksum
        return _Slot(row.pk, row.slot, entry.id, State.WAITING, "", due, checksum, entry.receipt)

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


def _locks_by_primary_key(connection: Any) -> bool:
    """
    In a secondary index, MySQL may lock a row's neighbours too, as it does for a refused INSERT.

    So find the rows with no lock first, unless such a read could be stale, or would take locks.
    """
    return bool(connection.vendor == "mysql" and connection.isolation_level == "read committed")


def _lock(connection: Any, index: str, condition: str, values: Sequence[Any]) -> list[_Slot]:
    if not _locks_by_primary_key(connection):
        return _select_for_update(connection, index, condition, values)
    query = f"SELECT id FROM {table.source(connection, index)} WHERE {condition}"
    pks = [pk for (pk,) in fetch(connection, query, values)]
    if not pks:
        return []
    still_so = f"{having(connection, pks)} AND {condition}"
    return _select_for_update(connection, "PRIMARY", still_so, values)


def _select_for_update(
    connection: Any, index: str, condition: str, values: Sequence[Any]
) -> list[_Slot]:
    names = "id, slot, message_id, state, ending, due, checksum, receipt"
    lock = " FOR UPDATE" if connection.features.has_select_for_update else ""
    query = f"SELECT {names} FROM {table.source(connection, index)} WHERE {condition}{lock}"
    return [_Slot(*row) for row in fetch(connection, query, values)]


def _has_id(connection: Any) -> str:
    """With stale statistics, a channel's million timers can look fewer than an id's one."""
    return f"message_id = %s AND {planner.unindexed(connection, 'channel')} = %s"


def _of_cancellation(connection: Any) -> str:
    return f"{_has_id(connection)} AND (scope = %s OR scope IS NULL)"


def cancel(connection: Any, channel: Channel, cancellation: Cancellation) -> bool:
    """In the caller's transaction, withdraw the id's timer and free the id. Tell if it waited."""
    values = [cancellation.id, channel.name, cancellation.scope]
    rows = _lock(connection, "pubsub_timer_id", _of_cancellation(connection), values)
    rows = [row for row in rows if row.message_id == cancellation.id]  # MySQL pads with spaces.
    end(connection, channel, [row.pk for row in rows if row.ending == Ending.FIRED], Ending.FREED)
    return bool(_withdraw(connection, channel, rows))


def states_of(connection: Any, channel: Channel, cancellation: Cancellation) -> list[int]:
    """Return those of the rows that cancel() would find, without locking them."""
    source = table.source(connection, "pubsub_timer_id")
    query = f"SELECT message_id, state FROM {source} WHERE {_of_cancellation(connection)}"
    found = fetch(connection, query, [cancellation.id, channel.name, cancellation.scope])
    return [state for message_id, state in found if message_id == cancellation.id]


def cancel_set_by(connection: Any, channel: Channel, message_id: str, time_in_ms: int) -> None:
    """In the caller's transaction, withdraw the id's timers of every scope that are that old."""
    condition = f"{_has_id(connection)} AND set_at < {(time_in_ms + 1) * 10**6:d}"
    rows = _lock(connection, "pubsub_timer_id", condition, [message_id, channel.name])
    _withdraw(connection, channel, [row for row in rows if row.message_id == message_id])


def cancel_rows(connection: Any, channel: Channel, pks: Sequence[int]) -> int:
    """Return how many still waited."""
    if not pks:
        return 0
    with isolation.atomic(connection):
        rows = _select_for_update(connection, "PRIMARY", having(connection, pks), ())
        return _withdraw(connection, channel, rows)


def _withdraw(connection: Any, channel: Channel, rows: Sequence[_Slot]) -> int:
    waiting = [row.pk for row in rows if row.state != State.MARK]
    end(connection, channel, waiting, Ending.CANCELLED)
    return len(waiting)


def end(connection: Any, channel: Channel, pks: Sequence[int], ending: Ending) -> None:
    expiry = now() + round(channel.dedup_ttl * 1000)
    assignments = f"state = {State.MARK:d}, ending = %s, due = {expiry:d}, body = %s"
    table.update(connection, pks, assignments, [ending.value, b""])


def lock_first(connection: Any, channel: str, state: State, due_by: int) -> list[tuple[int, str]]:
    """Return a batch of primary keys and receipts, passing over rows that a request has locked."""
    features, lock = connection.features, ""
    if features.has_select_for_update:
        lock = connection.ops.for_update_sql(skip_locked=features.has_select_for_update_skip_locked)
    query = (
        f"SELECT id, receipt FROM {table.source(connection, 'pubsub_timer_due')} "
        f"WHERE channel = %s AND state = {state:d} AND due <= {due_by:d} "
        f"ORDER BY due, set_at LIMIT {BATCH} {lock}"
    )
    return fetch(connection, query, [channel])


def fire_due(connection: Any, channel: Channel) -> list[str]:
    """Move a batch to the outbox, in the caller's transaction. Return the new rows' receipts."""
    due = lock_first(connection, channel.name, State.WAITING, now())
    pks, names = [pk for pk, _ in due], ", ".join(columns.SHARED)
    if pks:
        with connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {outbox_table.quoted(connection)} ({names}) SELECT {names} "
                f"FROM {table.source(connection, 'PRIMARY')} WHERE {having(connection, pks)} "
                "ORDER BY due, set_at"
            )
        end(connection, channel, pks, Ending.FIRED)
    return [receipt for _, receipt in due]


def delete_first(connection: Any, channel: str, state: State, due_by: int) -> int:
    """Delete a batch, in the caller's transaction."""
    return table.delete(
        connection, [pk for pk, _ in lock_first(connection, channel, state, due_by)]
    )


def move(connection: Any, pks: Sequence[int], old: State, new: State) -> int:
    """A row that has left the `old` state meanwhile stays as it is."""
    return int(table.on(connection).filter(pk__in=pks, state=old).update(state=new))


def count(connection: Any, channel: str, states: Collection[State]) -> int:
    of_channel = f"{table.source(connection, 'pubsub_timer_due')} WHERE channel = %s"
    order, start = ("due", "set_at"), (-(2**62), 0)
    return sum(
        planner.count(connection, f"{of_channel} AND state = {state:d}", [channel], order, start)
        for state in states
    )


def page(
    connection: Any, channel: str, state: State, most: int, after: Timer | None = None
) -> list[Timer]:
    """Return the next rows, soonest first."""
    start = f"channel = %s AND state = {state:d}"
    ranges = [f"{start} AND due > {after.due if after else 0:d}"]
    if after:  # As one condition, this would read all the rows that are due together each time.
        ranges.insert(0, f"{start} AND due = {after.due:d} AND set_at > {after.set_at:d}")
    found: list[Timer] = []
    with planner.on_indexes(connection):
        for condition in ranges:
            limit = f"ORDER BY due, set_at LIMIT {most - len(found):d}"
            found += _read(connection, "pubsub_timer_due", f"{condition} {limit}", [channel])
    return found


def with_id(connection: Any, channel: str, message_id: str) -> list[Timer]:
    """Return the id's rows, in every scope."""
    found = _read(connection, "pubsub_timer_id", _has_id(connection), [message_id, channel])
    return [each for each in found if each.id == message_id]


def _read(connection: Any, index: str, condition: str, values: Sequence[Any]) -> list[Timer]:
    names = "id, message_id, state, ending, due, set_at, length(body), extras"
    query = f"SELECT {names} FROM {table.source(connection, index)} WHERE {condition}"
    found = []
    for pk, message_id, state, ending, due, set_at, size, stored in fetch(
        connection, query, values
    ):
        extras = columns.read_extras(stored) or columns.Extras()
        found.append(
            Timer(pk, message_id, state, ending, due, set_at, size, extras.details, extras.origin)
        )
    return found


def with_bodies(connection: Any, timers: Sequence[Timer]) -> Iterator[tuple[Timer, bytes]]:
    """Read as many at a time as fit in a few megabytes."""
    at_once = max(2**23 // max(each.size + 1 for each in timers), 1)
    for start in range(0, len(timers), at_once):
        some = timers[start : start + at_once]
        rows = table.on(connection).filter(pk__in=[each.pk for each in some])
        bodies = dict(rows.values_list("pk", "body"))
        yield from ((each, bytes(bodies.get(each.pk, b""))) for each in some)


def body_of(connection: Any, pk: int) -> bytes | None:
    """Return None if the timer no longer waits."""
    bodies = (
        table.on(connection).filter(pk=pk).exclude(state=State.MARK).values_list("body", flat=True)
    )
    return next(map(bytes, bodies), None)
