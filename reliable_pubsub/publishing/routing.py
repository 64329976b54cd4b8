"""Chooses the way to Redis: straight there, through the outbox, or after a commit."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections, transaction

from ..broker import admission
from ..broker.receipts import Progress, progress
from ..conf import Channel
from ..content import timing
from ..content.records import Entry
from ..db import processed
from ..exceptions import BrokerError, PublishError
from ..outbox import cancellation_rows, commit, relay
from ..outbox import rows as outbox
from ..outbox.keeper import REQUEST_PATIENCE, get_keeper
from ..telemetry.log import about, logger
from . import direct
from .batch import Batch

Transactions = dict[str, Any]  # The connections on which the caller is in one, by alias.
# It runs on the caller's thread, and returns False if the batch can go straight to Redis after all.
Detour = Callable[[Batch, Transactions], bool]


def detour(channel: Channel, in_transaction: bool, has_delays: bool) -> Detour | None:
    """Return the way for messages that need the database, and None for all others."""
    if in_transaction or processed.is_receiving():
        return _with_the_commit
    if channel.outbox == "always":
        return _through_outbox
    if channel.outbox and (channel.ordering_key or has_delays):
        return _behind_waiting_rows
    return None


def _with_the_commit(batch: Batch, transactions: Transactions) -> bool:
    refuse_wrong_thread("publish", transactions)
    send = _send_through_outbox if batch.channel.outbox else direct.send
    on_commit(batch.channel, batch.entries, transactions, partial(send, batch))
    return True


def _through_outbox(batch: Batch, transactions: Transactions) -> bool:
    _send_through_outbox(batch)
    return True


def _behind_waiting_rows(batch: Batch, transactions: Transactions) -> bool:
    return _must_queue(batch.channel, batch.entries) and _through_outbox(batch, transactions)


def refuse_wrong_thread(name: str, transactions: Transactions) -> None:
    if not transactions and processed.is_receiving():
        raise PublishError(
            "This receiver's DB_LOG transaction is on another thread, so a rollback would not "
            f"undo {name}(). Use `await a{name}()`."
        )


def on_commit(
    channel: Channel, entries: list[Entry], open_now: Transactions, after: Callable[[], object]
) -> None:
    """Write the entries' rows in the transaction or, if that can't be, call `after` its commit."""
    ours = outbox.table.alias
    if channel.outbox:
        _require_table(channel, "inside a transaction")
        if connection := open_now.get(ours):
            outbox.add(connection, channel.name, entries)
            return commit.send_on_commit(connection, channel, entries)

    def send() -> None:
        try:
            after()
        except PublishError:
            # Raising would fail a committed request, and drop the callbacks after this one.
            first = entries[0].id
            fields = about(channel.name, first)
            verb = "cancelled" if type(entries[0]) is timing.Cancellation else "sent"
            logger.exception("Message %r was not %s after the commit.", first, verb, extra=fields)

    alias = ours if ours in open_now else next(iter(open_now))
    if not open_now[alias].in_atomic_block:
        raise PublishError(
            f"Database {alias!r} is in a transaction begun by set_autocommit(False), whose commit "
            f"channel {channel.name!r} can't follow. Use `with transaction.atomic()`."
        )
    transaction.on_commit(send, alias)


def _must_queue(channel: Channel, entries: list[Entry]) -> bool:
    """Tell whether Redis may lack an outbox row that these messages have to follow."""
    own = relay.of(channel)
    try:
        if not outbox.table.exists():
            return False
        if own.needs_sweep():
            get_keeper().send(own, None, 0)
        ahead = own.rows_ahead_of(entries) if channel.ordering_key else []
        if ahead is None:
            return True
        ahead += [each.receipt for each in cancellation_rows.ahead_of(channel, entries)]
    except DatabaseError as error:
        why = "is ordered" if channel.ordering_key else "may have a cancellation waiting"
        raise PublishError(
            f"Channel {channel.name!r} {why}, and its outbox can't be read: {error}"
        ) from error
    try:
        deadline = monotonic() + REQUEST_PATIENCE
        return len(ahead) > admission.CHUNK_ENTRIES or bool(
            ahead and Progress.MISSING in progress(channel, ahead, deadline)
        )
    except BrokerError:
        return True


def _send_through_outbox(batch: Batch) -> None:
    write_rows(batch.channel, batch.entries)
    get_keeper().send(relay.of(batch.channel), batch.entries, len(batch.entries))


def write_rows(channel: Channel, entries: list[Entry]) -> None:
    try:
        _require_table(channel, "with OUTBOX 'always'")
        outbox.add(connections[outbox.table.alias], channel.name, entries)
    except DatabaseError as error:
        raise PublishError(f"The outbox of {channel.name!r} can't be written: {error}") from error


def _require_table(channel: Channel, when: str) -> None:
    if not outbox.table.exists():
        raise PublishError(
            f"Publishing {when} needs the outbox table in database {outbox.table.alias!r}. Run "
            f"`manage.py migrate`, or set OUTBOX to False for channel {channel.name!r}."
        )
