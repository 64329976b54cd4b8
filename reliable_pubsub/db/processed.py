"""The log of processed messages, whose unique row makes a transaction's effects happen once."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from django.db import DataError, Error, IntegrityError, connections, transaction
from django.db.transaction import TransactionManagementError
from django.utils import timezone

from ..conf import Channel
from ..content.records import Delivery
from ..message import Message
from ..runtime import forks, private
from ..telemetry.log import about, logger
from . import isolation, payload, sqlite
from .boundary import IN_GOOD_TRANSACTION
from .tables import MOST_PARAMETERS, having, log_table, statement_limit, storable
from .transactions import LastCallback

BATCH = MOST_PARAMETERS
TRIES = 5

table = log_table

# Follows receivers onto the event loop, where their transaction can't be seen. It is a list so
# that a task which outlives the transaction sees it end.
_open: ContextVar[list[bool] | None] = ContextVar("open", default=None)


@contextmanager
def receiving() -> Iterator[None]:
    token = _open.set(flag := [True])
    try:
        yield
    finally:
        flag.clear()
        _open.reset(token)


def is_receiving() -> bool:
    """Tell whether the caller is a receiver whose effects belong to the log's transaction."""
    return bool(_open.get())


class LogUnavailable(Exception):
    """The row could not be written, through no fault of the message."""


class _Row(msgspec.Struct):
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


class _Logged(NamedTuple):
    """A committed row that has the id of one of ours."""

    pk: int
    digest: str
    is_latest: bool
    is_same: bool  # It is of the same message, and not of another use of the id.


class _Again(Exception):
    """Our own insert was refused. A receiver's IntegrityError is something else."""


def run_once(
    channel: Channel,
    group: str,
    pairs: Sequence[tuple[Delivery, Message]],
    window: int,
    work: Callable[[list[Message]], None],
) -> list[Message]:
    """
    Run `work` on the messages that have no row, in a transaction with theirs. Return the others.

    A row counts if it has the same id, and was published at the same time or admitted less than
    `window` ms apart. The messages' ids must differ.
    """
    alias, started = table.alias, False
    connection = connections[alias]
    outermost = not connection.in_atomic_block  # It is, except in tests or under middleware.
    is_postgres = connection.vendor == "postgresql"
    takes_turns = outermost and connection.vendor == "sqlite"
    rows, repeats = _rows(channel, group, pairs, connection), list[Message]()
    messages = {row.digest: message for row, (_, message) in zip(rows, pairs, strict=True)}
    try:
        if outermost and not connection.get_autocommit():
            raise TransactionManagementError("autocommit is off, so nothing would be committed")
        for row in rows if channel.db_log_payload else ():
            if not payload.fits(row.payload, connection):
                _drop_payload(row, "it exceeds max_allowed_packet")
        for tried in range(TRIES):
            # Most ids are new, and the insert can say so where a read in a transaction is harmless.
            presumes_new = not tried and is_postgres and not isolation.is_strict(connection)
            logged = [] if presumes_new else _look_up(rows, connection, window)
            repeats += map(messages.pop, dict.fromkeys(e.digest for e in logged if e.is_same))
            if not (rows := [row for row in rows if row.digest in messages]):
                return repeats
            turn = sqlite.turns.take(connection) if takes_turns else nullcontext()
            with suppress(_Again), turn, transaction.atomic(alias):
                _insert(rows, connection, logged, presumes_new)
                started = True
                work(list(messages.values()))
                _check_intact(rows[0], connection)
                if outermost:
                    _guard_callbacks(connection, messages[rows[0].digest])
                return repeats
    except Error as error:
        if started or not outermost or isolation.is_conflict(error):
            raise
        connection.close()  # After a failover, it may lead to a server that is read-only.
        raise LogUnavailable(f"the log can't be written: {error}") from error
    raise LogUnavailable("other consumers keep logging the same id")


def _rows(
    channel: Channel, group: str, pairs: Sequence[tuple[Delivery, Message]], connection: Any
) -> list[_Row]:
    adapt = connection.ops.adapt_datetimefield_value
    now, times = adapt(timezone.now()), {message.published_at for _, message in pairs}
    published = {each: adapt(storable(each)) for each in times}
    return [
        _Row(
            *(channel.name, group, message.id, published[message.published_at], now),
            attempt=message.attempt,
            payload=payload.of(channel, delivery) if channel.db_log_payload else None,
            digest=_digest(channel.name, group, delivery.name),
            scope=delivery.details.scope or None,
            admitted_at=_first_admitted_at(delivery),
        )
        for delivery, message in pairs
    ]


def _first_admitted_at(delivery: Delivery) -> int:
    """A message that is sent again after DEDUP_TTL must not pass for a later one with its id."""
    details = delivery.details
    return (details.due or details.published) if details.is_late else delivery.admitted_at


def _look_up(rows: list[_Row], connection: Any, window: int) -> list[_Logged]:
    """
    Return the committed rows of these ids. This comes before the transaction, and locks nothing.

    Under SERIALIZABLE, a read within it would conflict with the inserts of neighbouring ids.
    """
    found: list[_Logged] = []
    # The outbox may send a message again at any time, but always with its first `published_at`.
    same = "digest = %s AND (ABS(admitted_at - %s) < %s OR published_at = %s)"
    # This runs for each message, and building a QuerySet would take most of the time.
    with isolation.read_committed(connection), connection.cursor() as cursor:
        for some in _portions(rows, BATCH // 5):
            values = [v for r in some for v in (r.digest, r.admitted_at, window, r.published_at)]
            is_same, digests = " OR ".join([same] * len(some)), ", ".join(["%s"] * len(some))
            cursor.execute(
                f"SELECT id, digest, latest, {is_same} FROM {table.quoted(connection)} "
                f"WHERE digest IN ({digests})",
                values + [row.digest for row in some],
            )
            found += [_Logged(*each) for each in cursor.fetchall()]
    return found


def _insert(rows: list[_Row], connection: Any, logged: list[_Logged], presumes_new: bool) -> None:
    """
    Write each row as its id's latest, which makes all other writers of that id wait for us.

    Only rows in `logged` give way. So if an id has been written since, our insert is refused.
    """
    # In one order everywhere, so that two batches with ids in common can't deadlock.
    rows = sorted(rows, key=attrgetter("digest"))
    latest = {each.digest: each.pk for each in logged if each.is_latest}
    try:
        if successors := [row for row in rows if row.digest in latest]:
            _displace(successors, [latest[row.digest] for row in successors], connection)
        if not presumes_new:
            _write(rows, connection)
        elif _write_counting_others(rows, connection):
            raise _Again
    except IntegrityError as error:
        raise _Again from error
    except DataError as error:
        if all(row.payload is None for row in rows):
            raise
        if len(rows) > 1:  # Halving the batch finds the one.
            raise ValueError(f"the log can't hold a payload of this batch: {error}") from error
        _drop_payload(rows[0], error)
        raise _Again from error


def _displace(successors: list[_Row], pks: list[int], connection: Any) -> None:
    """Take `latest` from the rows with these keys."""
    if connection.vendor != "postgresql":
        table.update(connection, pks, "latest = NULL")
        return
    # An UPDATE would read an index, and a refused insert finds its row without a read. If the row
    # has gone, this one goes in, and the real insert is then refused.
    chosen = f"{table.quoted(connection)}.{having(connection, pks)}"
    tail = f" ON CONFLICT (digest, latest) DO UPDATE SET latest = NULL WHERE {chosen} RETURNING id"
    _write([msgspec.structs.replace(row, payload=None) for row in successors], connection, tail)


def _write_counting_others(rows: list[_Row], postgres: Any) -> int:
    """Return how many other rows their ids have."""
    name = table.quoted(postgres)
    # It counts, since with a LIMIT it would scan a table that has no statistics yet.
    others = f"SELECT count(*) FROM {name} AS other WHERE other.digest = {name}.digest"
    return _write(rows, postgres, f" RETURNING ({others})")


def _write(rows: list[_Row], connection: Any, tail: str = "") -> int:
    """A `tail` is for PostgreSQL, and returns a number for each row. Return the sum of those."""
    name, columns = table.quoted(connection), _Row.__struct_fields__
    # The driver takes longer over many values than the server does.
    if connection.vendor == "postgresql" and len(rows) > 1:
        names = ", ".join(map(connection.ops.quote_name, columns))
        source = f"SELECT {names} FROM json_populate_recordset(NULL::{name}, %s::json)"
        insert = f"INSERT INTO {name} ({names}) {source}{tail or ' RETURNING 0'} AS number"
        with connection.cursor() as cursor:
            query = f"WITH new AS ({insert}) SELECT sum(number) FROM new"
            cursor.execute(query, [msgspec.json.encode(rows).decode()])
            return int(cursor.fetchone()[0] or 0)
    most, found = BATCH // len(columns), None
    if any(row.payload is not None for row in rows):
        prepare = partial(
            table.model._meta.get_field("payload").get_db_prep_save, connection=connection
        )
        rows = [msgspec.structs.replace(row, payload=prepare(row.payload)) for row in rows]
        most = 1 if statement_limit(connection) else most
    for some in _portions(rows, most):
        found = table.insert(connection, columns, list(map(msgspec.structs.astuple, some)), tail)
    return found[0] if found else 0


def _portions(rows: list[_Row], most: int) -> list[list[_Row]]:
    return [rows[start : start + most] for start in range(0, len(rows), most)]


def _drop_payload(row: _Row, reason: object) -> None:
    row.payload = None
    fields = about(row.channel, row.message_id, row.attempt)
    logger.warning("Logging %r without its payload: %s", row.message_id, reason, extra=fields)


def _is_written(row: _Row, connection: Any) -> bool:
    """It names the whole unique key. For less, MySQL might lock the gaps beside the row."""
    ours = "digest = %s AND latest = %s AND admitted_at = %s"
    with connection.cursor() as cursor:
        query = f"SELECT 1 FROM {table.quoted(connection)} WHERE {ours}"
        cursor.execute(query, [row.digest, True, row.admitted_at])
        return bool(cursor.fetchall())


def _check_intact(row: _Row, connection: Any) -> None:
    """A database error that a receiver swallowed can undo the transaction without a word."""
    cause = None
    try:
        connection.validate_no_broken_transaction()
        if connection.vendor == "postgresql":  # Its driver knows, which saves a round trip.
            if connection.connection.info.transaction_status == IN_GOOD_TRANSACTION:
                return
        elif _is_written(row, connection):
            return
    except Error as error:
        cause = error
    raise TransactionManagementError(
        "A receiver broke the transaction, probably by catching a database error outside an "
        "atomic() block of its own."
    ) from cause


def _guard_callbacks(connection: Any, message: Message) -> None:
    """A callback that raises would fail a message that is done, and drop the later callbacks."""

    def call(function: Callable[[], object]) -> None:
        if (error := forks.attempt(function)) is not None:
            text = "An on_commit callback of %r failed."
            fields = about(message.channel, message.id, message.attempt)
            logger.error(text, message.id, exc_info=error, extra=fields)

    def guard(function: Callable[[], object]) -> Callable[[], object]:
        return function if isinstance(function, LastCallback) else partial(call, function)

    private.wrap_commit_callbacks(connection, guard)


def _digest(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()


def forget(channel: str, group: str, deliveries: list[Delivery], window: int) -> None:
    """Delete the rows that would make these messages be skipped."""
    times: dict[str, list[int]] = {}
    for delivery in deliveries:
        times.setdefault(_digest(channel, group, delivery.name), []).append(
            _first_admitted_at(delivery)
        )
    rows = table.rows.filter(digest__in=times).values_list("pk", "digest", "admitted_at")
    delete([pk for pk, key, at in rows if any(abs(at - t) < window for t in times[key])])


def delete(pks: Sequence[int]) -> int:
    return table.delete(connections[table.alias], pks)


def processed_before(cutoff: datetime) -> Iterator[list[Any]]:
    """Yield batches of rows, as named tuples of pk, channel, group, message_id and admitted_at."""
    rows = table.rows.filter(processed_at__lt=cutoff).order_by("pk")
    rows = rows.values_list("pk", "channel", "group", "message_id", "admitted_at", named=True)
    after = 0
    while True:
        with isolation.read_committed(connections[table.alias]):
            batch = list(rows.filter(pk__gt=after)[:BATCH])
        if not batch:
            return
        yield batch
        after = batch[-1].pk
