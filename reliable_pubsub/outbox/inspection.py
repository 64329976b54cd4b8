"""Tells operators what waits in the outboxes, and changes nothing."""

from collections.abc import Collection
from typing import Any

import msgspec

from ..broker import receipts
from ..conf import Channel, get_config
from ..db.tables import former_outbox_table, outbox_table, timer_table
from .sweeping import copies, old_formats
from .tables import rows, seats, timers
from .tables.seats import Seat
from .tables.timers import State

MOST_CHECKED = 5000  # Behind this many unsent rows, hardly any are sent, and there may be millions.


class Waiting(msgspec.Struct):
    """Of one channel, in one database. Times are in ms."""

    unsent: int = 0  # Rows that Redis lacks.
    unsent_since: int | None = None
    held: int = 0  # Rows and timers that came with a copy of another installation's database.
    timers: int = 0
    next_due: int | None = None


def waiting(
    connection: Any, only: Collection[str] = (), *, count_timers: bool = True
) -> dict[str, Waiting]:
    """Describe each channel that has something waiting, whether the settings list it or not."""
    tables = (outbox_table, timer_table, former_outbox_table)
    names = {
        name for table in tables for name in table.channels(connection) if not only or name in only
    }
    found_seats = {seat.channel: seat for seat in seats.read(connection, names)} if names else {}
    found = {}
    for name in sorted(names):
        channel, seat = get_config().channels.get(name), found_seats.get(name)
        is_anothers = not channel and seat and seat.holder and seat.expired_for < 0
        if not is_anothers:  # A service that shares the database sweeps it.
            found[name] = _of_channel(connection, name, channel, seat)
            if count_timers and found[name].next_due is not None:
                found[name].timers = timers.count(connection, name, [State.WAITING])
    return {name: each for name, each in found.items() if each != Waiting()}


def unlisted_with_unsent_rows(connection: Any) -> list[str]:
    names = {*outbox_table.channels(connection), *former_outbox_table.channels(connection)}
    unlisted = names.difference(get_config().channels)
    found = waiting(connection, unlisted, count_timers=False) if unlisted else {}
    return [name for name, each in found.items() if each.unsent]


def _of_channel(connection: Any, name: str, channel: Channel | None, seat: Seat | None) -> Waiting:
    held = copies.count_held(connection, channel, seat) if channel and seat else 0
    if held and seat and (seat.notes.is_holding or not seat.notes.held):
        return Waiting(held=held)  # Nothing else can be told from it yet.
    found = Waiting(held=held)
    first_timer = timers.page(connection, name, State.WAITING, 1)
    if first_timer:
        found.next_due = first_timer[0].due

    count, missing = _unsent_new_rows(connection, name, channel)
    former_count, former_receipts = old_formats.unsent(connection, name)
    former_missing = _missing(channel, former_receipts)
    found.unsent = count + former_count - (len(former_receipts) - len(former_missing))
    missing += former_missing
    for era in seat.notes.lost if seat else ():
        found.unsent += rows.count(connection, name, [era])
        missing += [row.receipt for row in rows.of_era(connection, name, era)]
    found.unsent_since = min(map(rows.time_of, missing), default=None)
    return found


def _unsent_new_rows(connection: Any, name: str, channel: Channel | None) -> tuple[int, list[str]]:
    """Return how many Redis lacks, and the receipts of the first of those."""
    missing, after = [], rows.FIRST_PK
    while batch := rows.new(connection, name, after):
        found, after = _missing(channel, [row.receipt for row in batch]), batch[-1].pk
        missing += found
        if len(missing) >= MOST_CHECKED:
            return len(missing) + rows.count(connection, name, [rows.NEW], after), missing
    return len(missing), missing


def _missing(channel: Channel | None, names: list[str]) -> list[str]:
    """Without a `channel` to ask about, Redis may lack them all."""
    if channel is None:
        return names
    scores = receipts.scores(channel, names)
    return [name for name, score in zip(names, scores, strict=True) if score is None]
