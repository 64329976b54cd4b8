"""The log of processed messages, whose unique row makes a transaction's effects happen once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any

from django.db import Error, connections, transaction
from django.db.transaction import TransactionManagementError

from ..conf import Channel
from ..content.records import Delivery
from ..message import Message
from ..runtime import forks, private
from ..telemetry.log import about, logger
from . import isolation, log_rows, sqlite
from .boundary import IN_GOOD_TRANSACTION
from .tables import MOST_PARAMETERS, log_table
from .transactions import LastCallback

BATCH = MOST_PARAMETERS
TRIES = 5

table = log_table

# Follows receivers onto the event loop, where their transaction can't be seen. It is a list so
# that a task which outlives the transaction sees it end.
_open: ContextVar[list[bool] | None] = ContextVar("open", default=None)


@contextmanager
def receiving() -> Iterator[None]:
    flag = [True]
    token = _open.set(flag)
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
    alias = table.alias
    connection = connections[alias]
    outermost = not connection.in_atomic_block  # It is, except in tests or under middleware.
    is_postgres = connection.vendor == "postgresql"
    takes_turns = outermost and connection.vendor == "sqlite"
    rows = log_rows.build(channel, group, pairs, connection)
    unlogged = {row.digest: message for row, (_, message) in zip(rows, pairs, strict=True)}
    repeats: list[Message] = []
    work_has_started = False
    try:
        if outermost and not connection.get_autocommit():
            raise TransactionManagementError("autocommit is off, so nothing would be committed")
        if channel.db_log_payload:
            log_rows.drop_oversized_payloads(rows, connection)
        for earlier_tries in range(TRIES):
            # Most ids are new, so at first skip the look-up, and let the insert check that.
            # That reads inside the transaction, which is harmless only under READ COMMITTED.
            presumes_new = not earlier_tries and is_postgres and not isolation.is_strict(connection)
            logged = [] if presumes_new else log_rows.look_up(rows, connection, window)
            for digest in dict.fromkeys(each.digest for each in logged if each.is_same):
                repeats.append(unlogged.pop(digest))
            rows = [row for row in rows if row.digest in unlogged]
            if not rows:
                return repeats
            turn = sqlite.write_turns.take(connection) if takes_turns else nullcontext()
            with suppress(log_rows.TryAgain), turn, transaction.atomic(alias):
                log_rows.insert(rows, connection, logged, presumes_new)
                work_has_started = True
                work(list(unlogged.values()))
                _check_intact(rows[0], connection)
                if outermost:
                    _guard_callbacks(connection, unlogged[rows[0].digest])
                return repeats
    except Error as error:
        if work_has_started or not outermost or isolation.is_conflict(error):
            raise
        connection.close()  # After a failover, it may lead to a server that is read-only.
        raise LogUnavailable(f"the log can't be written: {error}") from error
    raise LogUnavailable("other consumers keep logging the same id")


def _check_intact(row: log_rows.Row, connection: Any) -> None:
    """A database error that a receiver swallowed can undo the transaction without a word."""
    cause = None
    try:
        connection.validate_no_broken_transaction()
        if connection.vendor == "postgresql":  # Its driver knows, which saves a round trip.
            if connection.connection.info.transaction_status == IN_GOOD_TRANSACTION:
                return
        elif log_rows.is_written(row, connection):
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
        error = forks.attempt(function)
        if error is not None:
            text = "An on_commit callback of %r failed."
            fields = about(message.channel, message.id, message.attempt)
            logger.error(text, message.id, exc_info=error, extra=fields)

    def guard(function: Callable[[], object]) -> Callable[[], object]:
        return function if isinstance(function, LastCallback) else partial(call, function)

    private.wrap_commit_callbacks(connection, guard)


def forget(channel: str, group: str, deliveries: list[Delivery], window: int) -> None:
    """Delete the rows that would make these messages be skipped."""
    times_by_digest: dict[str, list[int]] = {}
    for delivery in deliveries:
        digest = log_rows.digest_of(channel, group, delivery.name)
        times_by_digest.setdefault(digest, []).append(log_rows.first_admitted_at(delivery))
    rows = table.rows.filter(digest__in=times_by_digest)
    matching = []
    for pk, digest, admitted_at in rows.values_list("pk", "digest", "admitted_at"):
        if any(abs(admitted_at - time) < window for time in times_by_digest[digest]):
            matching.append(pk)
    delete(matching)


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
