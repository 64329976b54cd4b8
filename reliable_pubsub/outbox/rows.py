"""The outbox table."""

import enum
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from django.db import connections, transaction
from django.db.models import BinaryField, F, Func, Value
from django.utils import timezone

from ..content.records import Details, Entry
from ..content.timing import Cancellation, Delayed, Timed
from ..db.isolation import read_committed
from ..db.tables import MOST_PARAMETERS, outbox_table, statement_limit
from ..exceptions import InvalidMessage

ROW_BYTES = 2048  # At most, besides the body and the extras.
SMALL_BODY = 4096  # Read along with its row, in case it has to be sent.
_COLUMNS = ("channel", "message_id", "body", "created_at", "generated", "extras", "size")
_TIMED_COLUMNS = ("stage", "due", *_COLUMNS)

table = outbox_table


class Stage(enum.IntEnum):
    """What a relay last found. A request only writes its rows, so most NEW ones are in Redis."""

    CANCEL = -2  # As NEW, for a cancellation. These go first.
    LOST = -1
    NEW = 0
    STORED = 1
    DELAYED = 2  # Retrying, parked or dead. Set apart, so that they hide no finished ones.
    SCHEDULED = 3  # In Redis, and left alone until its `due`. A cancellation is kept here too.


class Row(NamedTuple):
    pk: int
    entry: Entry | None  # None if the row is damaged. A body over SMALL_BODY is left empty.
    size: int

    @property
    def is_delayed(self) -> bool:
        return isinstance(self.entry, Delayed)

    @property
    def since(self) -> int:
        """When its DEDUP_TTL began, or will, in ms."""
        return max(self.entry.details.published, self.entry.details.due) if self.entry else 0


class Namesake(NamedTuple):
    """A row that was looked up by its message's id."""

    pk: int
    entry: Entry  # Without its body.
    stage: int


class _Timing(msgspec.Struct):
    """What the extras of a Timed entry have besides its details."""

    token: str
    # Not a string: a relay that knows no delays then stops at the row, and never sends it early.
    cancels: bool


def add(connection: Any, channel: str, entries: Sequence[Entry]) -> None:
    """Note the time in the entries, and write them all or none."""
    now = timezone.now()
    published = int(now.timestamp() * 1000)
    created_at = connection.ops.adapt_datetimefield_value(now)
    limit, has_timed = statement_limit(connection), False
    rows: list[Any] = []
    for each in entries:
        if limit and len(each.body) + ROW_BYTES > limit:
            raise InvalidMessage(
                f"The outbox can't hold a body of {len(each.body):,} bytes: the database's "
                f"max_allowed_packet is {limit:,}."
            )
        if isinstance(each, Timed):
            timing = _Timing(each.token, isinstance(each, Cancellation))
            extras = json.dumps(each.details.as_stored() | msgspec.to_builtins(timing))
            has_timed = True
        else:
            each.details, extras = _stamped(each.details, published)
        rows.append(
            (channel, each.id, each.body, created_at, each.generated, extras, len(each.body))
        )
    columns = _TIMED_COLUMNS if has_timed else _COLUMNS
    if has_timed:
        rows = [
            (
                int(Stage.CANCEL if type(e) is Cancellation else Stage.NEW),
                e.details.due or None,
                *row,
            )
            for e, row in zip(entries, rows, strict=True)
        ]
    if len(rows) == 1 and _fit(rows, limit):
        with transaction.mark_for_rollback_on_error(connection.alias):
            table.insert(connection, columns, rows)
        return
    step = MOST_PARAMETERS // len(columns)
    with transaction.atomic(connection.alias, savepoint=False):
        for start in range(0, len(rows), step):
            _insert(connection, columns, rows[start : start + step], limit)


@lru_cache(maxsize=64)
def _stamped(details: Details, published: int) -> tuple[Details, str]:
    details = msgspec.structs.replace(details, published=published)
    return details, json.dumps(details.as_stored())  # ASCII, which any column's character set has.


def _fit(rows: list[Any], limit: int | None) -> bool:
    """Escaping can double a statement's size."""
    return not limit or sum(2 * (size + len(text) + ROW_BYTES) for *_, text, size in rows) < limit


def _insert(connection: Any, columns: tuple[str, ...], rows: list[Any], limit: int | None) -> None:
    if _fit(rows, limit):
        table.insert(connection, columns, rows)
    elif half := len(rows) // 2:
        _insert(connection, columns, rows[:half], limit)
        _insert(connection, columns, rows[half:], limit)
    else:
        values = dict(zip(columns, rows[0], strict=True))
        body, step = values["body"], (limit or 0) // 4
        row = table.rows.create(**values | {"body": b"", "created_at": timezone.now()})
        for start in range(0, len(body), step):
            piece = Value(body[start : start + step], BinaryField())
            table.rows.filter(pk=row.pk).update(body=Func(F("body"), piece, function="CONCAT"))


def oldest(channel: str, stage: Stage, most: int, after: int = 0) -> list[Row]:
    return _read(channel, stage, most, after, "")


def newest(channel: str, stage: Stage) -> list[Row]:
    """Return the last row, if there is one."""
    return _read(channel, stage, 1, 0, " DESC")


def _read(channel: str, stage: Stage, most: int, after: int, direction: str) -> list[Row]:
    """Walk the index. The table fills and empties too fast for a planner's statistics."""
    connection = connections[table.alias]
    quote = connection.ops.quote_name
    chosen = f"stage = {stage:d} AND id > {after:d} ORDER BY id{direction}"
    if connection.vendor == "postgresql":
        # With "stage =", the primary key's index would give the same order.
        chosen = (
            f"(stage, id) > ({stage:d}, {after:d}) AND stage BETWEEN {stage:d} AND {stage:d} "
            f"ORDER BY stage{direction}, id{direction}"
        )
    with _by_index("pubsub_outbox_stage", "sort") as (cursor, source):
        cursor.execute(
            f"SELECT id, message_id, {quote('generated')}, extras, {quote('size')}, "
            f"CASE WHEN {quote('size')} <= {SMALL_BODY} THEN body END FROM {source} "
            f"WHERE channel = %s AND {chosen} LIMIT {most:d}",
            [channel],
        )
        return [
            Row(pk, _entry(message_id, bytes(body or b""), bool(generated), extras), size)
            for pk, message_id, generated, extras, size, body in cursor.fetchall()
        ]


def some_new(channel: str, most: int, after: int) -> list[Entry | None]:
    """Return NEW rows in any order and without bodies, as cheaply as can be."""
    connection = connections[table.alias]
    with read_committed(connection), connection.cursor() as cursor:
        cursor.execute(
            f"SELECT message_id, extras FROM {table.quoted(connection)} WHERE channel = %s "
            f"AND stage = {Stage.NEW:d} AND id > {after:d} LIMIT {most:d}",
            [channel],
        )
        return [_entry(message_id, b"", False, extras) for message_id, extras in cursor.fetchall()]


def with_ids(channel: str, ids: Sequence[str]) -> list[Namesake]:
    """Return the rows that have these ids, in order."""
    wanted, found = list(dict.fromkeys(ids)), []
    for start in range(0, len(wanted), MOST_PARAMETERS):
        some = wanted[start : start + MOST_PARAMETERS]
        # With the channel in the query, a planner might walk all its rows.
        with _by_index("pubsub_outbox_id", "seqscan" if len(some) > 1 else "") as (cursor, source):
            cursor.execute(
                f"SELECT id, channel, message_id, extras, stage FROM {source} "
                f"WHERE message_id IN ({', '.join(['%s'] * len(some))})",
                some,
            )
            rows, exact = cursor.fetchall(), set(some)  # MySQL ignores trailing spaces.
        for pk, name, message_id, extras, stage in rows:
            entry = _entry(message_id, b"", False, extras)
            if entry and name == channel and message_id in exact:
                found.append(Namesake(pk, entry, stage))
    return sorted(found, key=lambda row: row.pk)


def unschedule_due(channel: str, now: int, most: int) -> int:
    """Bring some rows whose time has come back among the STORED ones. Return how many."""
    with _by_index("pubsub_outbox_due", "sort") as (cursor, source):
        cursor.execute(
            f"SELECT id FROM {source} WHERE channel = %s AND due <= {now:d} "
            f"ORDER BY due LIMIT {most:d}",
            [channel],
        )
        pks = [pk for (pk,) in cursor.fetchall()]
    stage = f"CASE WHEN stage = {Stage.SCHEDULED:d} THEN {Stage.STORED:d} ELSE stage END"
    _update(pks, f"stage = {stage}, due = NULL")
    return len(pks)


@contextmanager
def _by_index(name: str, ruled_out: str) -> Iterator[tuple[Any, str]]:
    """Yield a cursor, and what to select from. PostgreSQL takes no hint, but can shun a step."""
    connection = connections[table.alias]
    hint = f" FORCE INDEX ({name})" if connection.vendor == "mysql" else ""
    with read_committed(connection), connection.cursor() as cursor:
        if ruled_out and connection.vendor == "postgresql":
            setting, is_nested = f"enable_{ruled_out}", not connection.get_autocommit()
            with transaction.atomic(connection.alias, savepoint=False):
                cursor.execute(
                    "SELECT current_setting(%s), set_config(%s, 'off', true)", [setting, setting]
                )
                before = cursor.fetchone()[0]
                yield cursor, table.quoted(connection)
                if is_nested:  # It would last to the end of the outer transaction.
                    cursor.execute("SELECT set_config(%s, %s, true)", [setting, before])
        else:
            yield cursor, table.quoted(connection) + hint


def _entry(message_id: str, body: bytes, generated: bool, extras: str) -> Entry | None:
    details, timing = _extras(extras)
    if not (details and message_id):
        return None
    if timing:
        kind = Cancellation if timing.cancels else Delayed
        return kind(message_id, body, False, details, timing.token)
    return Entry(message_id, body, generated, details)


@lru_cache(maxsize=256)
def _extras(text: str) -> tuple[Details | None, _Timing | None]:
    try:
        fields = msgspec.json.decode(text, type=dict)
        timing = msgspec.convert(fields, _Timing) if "token" in fields else None
        return msgspec.convert(fields, Details, strict=False), timing
    except msgspec.DecodeError:
        return None, None


def large_bodies(rows: Sequence[Row]) -> dict[int, bytes]:
    """Return the bodies that oldest() left out. A row that has gone meanwhile has none."""
    pks = [row.pk for row in rows if row.size > SMALL_BODY]
    if not pks:
        return {}
    with read_committed(connections[table.alias]):
        found = table.rows.filter(pk__in=pks).values_list("pk", "body")
        return {pk: bytes(body) for pk, body in found}


def move(rows: Sequence[Row], stage: Stage) -> None:
    _update([row.pk for row in rows], f"stage = {stage:d}")


def note_sent(rows: Sequence[Row]) -> None:
    """The row itself decides, so that none is set aside just after its time has been seen to."""
    stage = f"CASE WHEN due IS NULL THEN {Stage.STORED:d} ELSE {Stage.SCHEDULED:d} END"
    _update([row.pk for row in rows], f"stage = {stage}")


def keep_until(rows: Sequence[Row], due: int) -> None:
    _update([row.pk for row in rows], f"stage = {Stage.SCHEDULED:d}, due = {due:d}")


def _update(pks: Sequence[int], assignments: str) -> None:
    if pks:
        table.update(assignments, table.having(pks))


def move_all_to_lost(channel: str) -> int:
    """In one statement, so that no relay can find newer rows to send before older ones."""
    sent = f"channel = %s AND stage > {Stage.NEW:d}"
    return table.update(f"stage = {Stage.LOST:d}", sent, [channel])


def delete(rows: Sequence[Row | Namesake]) -> None:
    table.delete([row.pk for row in rows])


def count(channel: str, stage: Stage, after: int = 0) -> int:
    with read_committed(connections[table.alias]):
        return int(table.rows.filter(channel=channel, stage=stage, pk__gt=after).count())


def channels_with_rows() -> list[str]:
    """Step through the index, so that a million rows cost no more than one."""
    if not table.exists():
        return []
    channels = table.rows.order_by("channel").values_list("channel", flat=True)
    with read_committed(connections[table.alias]):
        names, name = [], channels.first()
        while name is not None:
            names.append(name)
            name = channels.filter(channel__gt=name).first()
    return names
