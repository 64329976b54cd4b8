"""
Holds the rows and timers of a database that was copied from another installation.

A Redis that lacks the checkpoint has lost data, or is a new one. If the database is a new one too,
nothing ties the two to the installation that wrote the rows: this may be staging, on a dump of
production. Rows that were written in this very database go on as usual.
"""

from typing import Any

from ...broker import admission, receipts
from ...broker.receipts import GroupProgress
from ...conf import Channel
from ...telemetry.log import about, logger
from ..tables import databases, rows, timers
from ..tables.seats import Notes, Seat
from ..tables.timers import State
from .ledger import Ledger

DATABASES_KEPT = 8  # Processes may reach one database by several addresses.
AFTER_ALL_POSITIONS = 2**62
EVER = 2**62
NOTHING_READ = GroupProgress(read_to=0, unfinished=[])


def known_databases(notes: Notes, identity: str) -> list[str]:
    others = [each for each in notes.databases if each != identity]
    return [identity, *others][:DATABASES_KEPT]


def is_unknown_database(notes: Notes, identity: str) -> bool:
    return bool(notes.databases) and identity not in notes.databases


def count_held(connection: Any, channel: Channel, seat: Seat) -> int:
    """Count what is held or, if no sweeper has finished seeing to that, what is about to be."""
    notes, name = seat.notes, channel.name
    is_unknown = seat.checkpoint and is_unknown_database(notes, databases.read_identity(connection))
    if notes.is_holding or (is_unknown and not receipts.has_checkpoint(channel, seat.checkpoint)):
        all_eras = range(notes.era + 1)
        return rows.count(connection, name, all_eras) + timers.count(
            connection, name, [State.WAITING, State.HELD]
        )
    if not notes.held:
        return 0
    return rows.count(connection, name, list(notes.held)) + timers.count(
        connection, name, [State.HELD]
    )


class Holder:
    def __init__(self, ledger: Ledger, identity: str) -> None:
        self._ledger, self._connection, self._name = ledger, ledger.connection, ledger.channel.name
        self._identity = identity
        self._rows_seen_to = rows.FIRST_PK
        self._last_timer_seen: timers.Timer | None = None

    def begin(self) -> None:
        """This holds all the placed rows at once, by their eras."""
        notes = self._ledger.notes
        progress = dict.fromkeys(notes.groups, NOTHING_READ) | notes.progress
        held = notes.held | notes.lost | {notes.era: progress}
        self._ledger.begin_era(
            held=held, lost={}, groups=[], pauses=[], is_holding=True, databases=[self._identity]
        )
        self._rows_seen_to, self._last_timer_seen = rows.FIRST_PK, None

    def hold_some(self) -> None:
        if self._hold_some_rows() or self._hold_some_timers():
            return
        self._ledger.save(is_holding=False)
        held = self._ledger.notes.held
        count = rows.count(self._connection, self._name, list(held))
        count += timers.count(self._connection, self._name, [State.HELD])
        if not count:
            self._ledger.save(held={})
            return
        text = (
            "The database is a copy of another installation's, so %d rows and timers of %s are "
            "held. Run `manage.py pubsub outbox adopt` to send them, or `clear` to delete them."
        )
        logger.error(text, count, self._name, extra=about(self._name))

    def _hold_some_rows(self) -> bool:
        batch = rows.new(self._connection, self._name, self._rows_seen_to)
        if not batch:
            return False
        foreign = [
            each.pk
            for stored in rows.load(self._connection, batch, admission.CHUNK_BYTES)
            for each in stored
            if each.origin != self._identity
        ]
        # A converted row has a negative key, and so comes before the other NEW ones here too.
        positions = {pk: AFTER_ALL_POSITIONS + pk for pk in foreign}
        with self._ledger.transaction():
            rows.place(self._connection, max(self._ledger.notes.held), positions)
        self._rows_seen_to = batch[-1].pk
        return True

    def _hold_some_timers(self) -> bool:
        page = timers.page(
            self._connection, self._name, State.WAITING, timers.BATCH, self._last_timer_seen
        )
        if not page:
            return False
        with self._ledger.transaction():
            foreign = [each.pk for each in page if each.origin != self._identity]
            timers.move(self._connection, foreign, State.WAITING, State.HELD)
        # Two timers may tie in their order, so the next page starts after the last that stays.
        staying = [each for each in page if each.origin == self._identity]
        self._last_timer_seen = staying[-1] if staying else self._last_timer_seen
        return True


def adopt(ledger: Ledger) -> int:
    """Let the held rows be sent as lost ones are, and the held timers fire. Return how many."""
    connection, name, notes = ledger.connection, ledger.channel.name, ledger.notes
    if not notes.held:
        return 0
    count = rows.count(connection, name, list(notes.held))
    while True:
        with ledger.transaction():
            pks = [pk for pk, _ in timers.lock_first(connection, name, State.HELD, EVER)]
            count += timers.move(connection, pks, State.HELD, State.WAITING)
        if not pks:
            break
    groups = sorted(set(notes.groups).union(*notes.held.values()))
    ledger.save(held={}, lost=notes.lost | notes.held, groups=groups)
    return count


def clear(ledger: Ledger) -> int:
    """Delete the held rows and timers. Return how many."""
    connection, name, count = ledger.connection, ledger.channel.name, 0
    if not ledger.notes.held:
        return 0
    for era in ledger.notes.held:
        after = 0
        while batch := rows.of_era(connection, name, era, after):
            with ledger.transaction():
                rows.delete(connection, batch)
            count, after = count + len(batch), batch[-1].position
    while True:
        with ledger.transaction():
            deleted = timers.delete_first(connection, name, State.HELD, EVER)
        count += deleted
        if not deleted:
            break
    ledger.save(held={})
    return count
