"""
The sweepers' seats: a row for each channel, which names its one sweeper and keeps its notes.

Every change that a sweeper makes is in a transaction that first checks its seat. So one that was
frozen, and has been replaced meanwhile, changes nothing.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from ...broker.inspection import Paused
from ...broker.receipts import GroupProgress
from ...db import planner
from ...db.isolation import read_committed
from ...db.tables import fetch, former_outbox_table, outbox_table, timer_table
from ...db.tables import seat_table as table
from ..feeds import FEEDS
from .rows import NEW
from .timers import State

FORMER_ROW_CONVERTED = -3  # A stage that 0.2.0's sweeps don't read: see old_formats.py.

Progress = dict[str, GroupProgress]  # By group.


class Deposed(Exception):
    """Another sweeper has the seat now."""


class Notes(msgspec.Struct, frozen=True, omit_defaults=True):
    """What each sweeper of a channel leaves to the next."""

    era: int = 1
    groups: list[str] = []
    pauses: list[tuple[str, Paused]] = []  # Those of operators, each with its group.
    progress: Progress = {}  # In this era, as far as a replica has confirmed it.
    # Earlier eras that still have rows, each with how far the groups had got in it.
    lost: dict[int, Progress] = {}
    held: dict[int, Progress] = {}  # These came with a copy of another installation's database.
    is_holding: bool = False  # Some of that copy's rows or timers have yet to be set aside.
    databases: list[str] = []  # The last few identities that the database has had.
    serial: int = 0  # That of the last portion of a feed.
    releases: list[str] = []  # For a seat that goes to the newest release, which is last here.


class Seat(NamedTuple):
    channel: str
    holder: str  # Empty once it has resigned.
    redis: str
    expired_for: float  # In seconds, by the database's clock. Negative while the term lasts.
    checkpoint: str
    notes: Notes


class News(NamedTuple):
    """What a channel's tables have for its sweeper."""

    last_new_pk: int | None
    has_placed_rows: bool
    next_due: int | None
    next_mark_expiry: int | None
    has_former_rows: bool  # That have yet to be converted.
    is_former_table_empty: bool
    feed_due: int | None = None


def read(connection: Any, channels: Collection[str]) -> list[Seat]:
    rows = table.on(connection).filter(channel__in=channels).annotate(now=Now())
    with read_committed(connection):
        return [_seat(row) for row in rows]


def _seat(row: Any) -> Seat:
    notes = msgspec.json.decode(row.notes, type=Notes)
    expired_for = (row.now - row.expires_at).total_seconds()
    return Seat(row.channel, row.holder, row.redis, expired_for, row.checkpoint, notes)


def create(connection: Any, channels: Collection[str]) -> None:
    rows = [table.model(channel=name, expires_at=Now()) for name in sorted(channels)]
    with read_committed(connection):
        table.on(connection).bulk_create(rows, ignore_conflicts=True)


def take(connection: Any, seats: Sequence[Seat], holder: str, redis: str, term: float) -> None:
    """Take those of the seats that still have the holder that was read."""
    unchanged = Q()
    for former in {seat.holder for seat in seats}:
        unchanged |= Q(holder=former, channel__in=[s.channel for s in seats if s.holder == former])
    if seats:
        _update(connection, unchanged, holder=holder, redis=redis, expires_at=_from_now(term))


def renew(connection: Any, holder: str, term: float) -> None:
    _update(connection, Q(holder=holder), expires_at=_from_now(term))


def resign(connection: Any, holder: str) -> None:
    _update(connection, Q(holder=holder), holder="", expires_at=Now())


def _from_now(seconds: float) -> Any:
    return Now() + timedelta(seconds=seconds)


def _update(connection: Any, which: Q, **values: Any) -> None:
    with read_committed(connection):
        table.on(connection).filter(which).update(**values)


def news(connection: Any, holder: str) -> dict[str, News]:
    """Return the news of each channel whose seat it holds, in one statement."""
    rows = outbox_table.source(connection, "pubsub_outbox_place")
    timers = timer_table.source(connection, "pubsub_timer_due")
    former_rows = former_outbox_table.source(connection, "pubsub_outbox_stage")
    its, is_new = "channel = seat.channel", planner.equals(connection, "position", 0)
    firsts = (
        f"id FROM {rows} WHERE {its} AND era = {NEW} AND {is_new} ORDER BY position DESC, id DESC",
        f"era FROM {rows} WHERE {its} ORDER BY era DESC",
        f"due FROM {timers} WHERE {its} AND state = {State.WAITING:d} ORDER BY due",
        f"due FROM {timers} WHERE {its} AND state = {State.MARK:d} ORDER BY due",
        f"stage FROM {former_rows} WHERE {its} ORDER BY stage DESC",
    )
    of_feeds = filter(None, [feed.due_query(connection) for feed in FEEDS])
    selects = [*(f"SELECT {each} LIMIT 1" for each in firsts), *of_feeds]
    subqueries = ", ".join(f"({each})" for each in selects)
    query = f"SELECT channel, {subqueries} FROM {table.quoted(connection)} seat WHERE holder = %s"
    with read_committed(connection):
        found = fetch(connection, query, [holder])
    return {
        channel: News(
            last_new,
            bool(era),
            due,
            expiry,
            has_former_rows=stage not in (None, FORMER_ROW_CONVERTED),
            is_former_table_empty=stage is None,
            feed_due=min((each for each in feeds_due if each is not None), default=None),
        )
        for channel, last_new, era, due, expiry, stage, *feeds_due in found
    }


@contextmanager
def sitting(
    connection: Any, channel: str, holder: str, term: float, checkpoint: str, notes: Notes | None
) -> Iterator[None]:
    """Run a sweeper's transaction, saving its checkpoint and any notes. Or raise Deposed."""
    changes = {"checkpoint": checkpoint, **({"notes": msgspec.json.encode(notes)} if notes else {})}
    assignments = ", ".join(f"{name} = %s" for name in changes)
    save = f"UPDATE {table.quoted(connection)} SET {assignments} WHERE channel = %s AND holder = %s"
    # A sweeper that froze in its transaction would keep its seat and its timers locked.
    idle_limit = max(term * 0.7, 1)
    with (
        _mysql_idle_limit(connection, idle_limit),
        planner.on_indexes(connection),
        transaction.atomic(connection.alias, savepoint=False),
        connection.cursor() as cursor,
    ):
        if connection.vendor == "postgresql":
            cursor.execute(
                f"SET LOCAL idle_in_transaction_session_timeout = {round(idle_limit * 1000)}"
            )
        cursor.execute(save, [*changes.values(), channel, holder])
        if not cursor.rowcount:
            raise Deposed
        yield


@contextmanager
def _mysql_idle_limit(connection: Any, seconds: float) -> Iterator[None]:
    if connection.vendor != "mysql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute(
            f"SET @pubsub_wait_timeout = @@wait_timeout, wait_timeout = {math.ceil(seconds)}"
        )
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute("SET wait_timeout = @pubsub_wait_timeout")
