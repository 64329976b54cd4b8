"""The SQL that reads and writes the rows of the log of processed messages."""

import hashlib
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from django.db import DataError, IntegrityError
from django.utils import timezone

from ..conf import Channel
from ..content.records import Delivery
from ..message import Message
from ..telemetry.log import about, logger
from . import isolation, payload
from .tables import MOST_PARAMETERS, having, statement_limit, storable
from .tables import log_table as table

LOOK_UP_PARAMETERS = 5  # For each row.


class Row(msgspec.Struct):
    """A ProcessedMessage's columns."""

    channel: str
    group: str
    message_id: str
    published_at: Any
    processed_at: Any
    attempt: int
    payload: Any
    digest: str
    admitted_at: int
    scope: str | None
    latest: bool = True


class Logged(NamedTuple):
    """A committed row that has the id of one of ours."""

    pk: int
    digest: str
    is_latest: bool
    is_same: bool  # It is of the same message, and not of another use of the id.


class TryAgain(Exception):
    """Our own insert was refused. A receiver's IntegrityError is something else."""


def first_admitted_at(delivery: Delivery) -> int:
    """A message that is sent again after DEDUP_TTL must not pass for a later one with its id."""
    details = delivery.details
    return (details.due or details.published) if details.is_late else delivery.admitted_at


def digest_of(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def build(
    channel: Channel, group: str, pairs: Sequence[tuple[Delivery, Message]], connection: Any
) -> list[Row]:
    adapt = connection.ops.adapt_datetimefield_value
    now = adapt(timezone.now())
    # The messages of a batch share a few times, so each is adapted once.
    times = {message.published_at for _, message in pairs}
    published = {time: adapt(storable(time)) for time in times}
    return [
        Row(
            channel=channel.name,
            group=group,
            message_id=message.id,
            published_at=published[message.published_at],
            processed_at=now,
            attempt=message.attempt,
            payload=payload.of(channel, delivery) if channel.db_log_payload else None,
            digest=digest_of(channel.name, group, delivery.name),
            scope=delivery.details.scope or None,
            admitted_at=first_admitted_at(delivery),
        )
        for delivery, message in pairs
    ]


def drop_oversized_payloads(rows: list[Row], connection: Any) -> None:
    for row in rows:
        if not payload.fits(row.payload, connection):
            _drop_payload(row, "it exceeds max_allowed_packet")


def look_up(rows: list[Row], connection: Any, window: int) -> list[Logged]:
    """
    Return the committed rows of these ids. This comes before the transaction, and locks nothing.

    Under SERIALIZABLE, a read within it would conflict with the inserts of neighbouring ids.
    """
    found: list[Logged] = []
    # The outbox may send a message again at any time, but always with its first `published_at`.
    same = "digest = %s AND (ABS(admitted_at - %s) < %s OR published_at = %s)"
    # This runs for each message, and building a QuerySet would take most of the time.
    with isolation.read_committed(connection), connection.cursor() as cursor:
        for some in _portions(rows, MOST_PARAMETERS // LOOK_UP_PARAMETERS):
            values: list[Any] = []
            for row in some:
                values += (row.digest, row.admitted_at, window, row.published_at)
            is_same = " OR ".join([same] * len(some))
            digests = ", ".join(["%s"] * len(some))
            cursor.execute(
                f"SELECT id, digest, latest, {is_same} FROM {table.quoted(connection)} "
                f"WHERE digest IN ({digests})",
                values + [row.digest for row in some],
            )
            found += [Logged(*each) for each in cursor.fetchall()]
    return found


def insert(rows: list[Row], connection: Any, logged: list[Logged], presumes_new: bool) -> None:
    """
    Write each row as its id's latest, which makes all other writers of that id wait for us.

    Only rows in `logged` give way. So if an id has been written since, our insert is refused.
    """
    # In one order everywhere, so that two batches with ids in common can't deadlock.
    rows = sorted(rows, key=attrgetter("digest"))
    latest = {each.digest: each.pk for each in logged if each.is_latest}
    try:
        successors = [row for row in rows if row.digest in latest]
        if successors:
            _displace(successors, [latest[row.digest] for row in successors], connection)
        if not presumes_new:
            _write(rows, connection)
        elif _write_counting_others(rows, connection):
            raise TryAgain
    except IntegrityError as error:
        raise TryAgain from error
    except DataError as error:
        if all(row.payload is None for row in rows):
            raise
        if len(rows) > 1:  # Halving the batch finds the one.
            raise ValueError(f"the log can't hold a payload of this batch: {error}") from error
        _drop_payload(rows[0], error)
        raise TryAgain from error


def _displace(successors: list[Row], pks: list[int], connection: Any) -> None:
    """Take `latest` from the rows with these keys."""
    if connection.vendor != "postgresql":
        table.update(connection, pks, "latest = NULL")
        return
    # An UPDATE would read an index, which can conflict under SERIALIZABLE, whereas ON CONFLICT
    # finds the old row without a read. If the old row has gone, this stand-in is inserted; the
    # real insert is then refused, and the transaction starts again.
    chosen = f"{table.quoted(connection)}.{having(connection, pks)}"
    tail = f" ON CONFLICT (digest, latest) DO UPDATE SET latest = NULL WHERE {chosen} RETURNING id"
    _write([msgspec.structs.replace(row, payload=None) for row in successors], connection, tail)


def _write_counting_others(rows: list[Row], postgres: Any) -> int:
    """Return how many other rows their ids have."""
    name = table.quoted(postgres)
    # EXISTS would scan a table that has no statistics yet, and count() takes longer to plan.
    others = f"SELECT 1 FROM {name} AS other WHERE other.digest = {name}.digest"
    return _write(rows, postgres, f" RETURNING cardinality(ARRAY({others}))")


def _write(rows: list[Row], connection: Any, tail: str = "") -> int:
    """A `tail` is for PostgreSQL, and returns a number for each row. Return the sum of those."""
    if connection.vendor == "postgresql" and len(rows) > 1:
        return _write_as_json(rows, connection, tail)
    columns = Row.__struct_fields__
    per_statement = MOST_PARAMETERS // len(columns)
    if any(row.payload is not None for row in rows):
        field = table.model._meta.get_field("payload")
        prepare = partial(field.get_db_prep_save, connection=connection)
        rows = [msgspec.structs.replace(row, payload=prepare(row.payload)) for row in rows]
        if statement_limit(connection):
            per_statement = 1  # Each payload is known to fit only alone.
    returned = None
    for some in _portions(rows, per_statement):
        returned = table.insert(connection, columns, list(map(msgspec.structs.astuple, some)), tail)
    return returned[0] if tail and returned else 0


def _write_as_json(rows: list[Row], postgres: Any, tail: str) -> int:
    """Send the rows as one value. Over many values, the driver takes longer than the server."""
    name = table.quoted(postgres)
    columns = ", ".join(map(postgres.ops.quote_name, Row.__struct_fields__))
    source = f"SELECT {columns} FROM json_populate_recordset(NULL::{name}, %s::json)"
    statement = f"INSERT INTO {name} ({columns}) {source}{tail or ' RETURNING 0'} AS number"
    with postgres.cursor() as cursor:
        query = f"WITH new AS ({statement}) SELECT sum(number) FROM new"
        cursor.execute(query, [msgspec.json.encode(rows).decode()])
        return int(cursor.fetchone()[0] or 0)


def _portions(rows: list[Row], most: int) -> list[list[Row]]:
    return [rows[start : start + most] for start in range(0, len(rows), most)]


def _drop_payload(row: Row, reason: object) -> None:
    row.payload = None
    fields = about(row.channel, row.message_id, row.attempt)
    logger.warning("Logging %r without its payload: %s", row.message_id, reason, extra=fields)


def is_written(row: Row, connection: Any) -> bool:
    """It names the whole unique key. For less, MySQL might lock the gaps beside the row."""
    ours = "digest = %s AND latest = %s AND admitted_at = %s"
    with connection.cursor() as cursor:
        query = f"SELECT 1 FROM {table.quoted(connection)} WHERE {ours}"
        cursor.execute(query, [row.digest, True, row.admitted_at])
        return bool(cursor.fetchall())
