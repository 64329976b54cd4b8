"""Chooses the way to Redis: straight there, through the outbox, or after a commit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections

from ..conf import Channel
from ..db import processed
from ..db.tables import outbox_table, seat_table
from ..db.transactions import after_commit
from ..exceptions import PublishError
from ..outbox import commit, sending
from ..outbox.tables import databases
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
    return _detour_outside_transactions(channel, has_delays)


def _detour_outside_transactions(channel: Channel, has_delays: bool) -> Detour | None:
    if channel.outbox == "always" or (channel.outbox and has_delays):
        return _through_outbox
    if channel.outbox and channel.ordering_key:
        return _behind_waiting_rows
    return None


def _with_the_commit(batch: Batch, transactions: Transactions) -> bool:
    channel = batch.channel
    refuse_wrong_thread("publish", transactions, batch.using)
    if not transactions:
        way = _detour_outside_transactions(channel, batch.has_delays)
        return way is not None and way(batch, transactions)
    connection = chosen_transaction(channel, transactions)
    if channel.outbox and databases.takes_rows(connection.alias):
        commit.store(connection, channel, batch.entries, batch.has_delays)
        return True
    if channel.outbox:
        require_tables(channel, outbox_table.alias, "Publishing inside a transaction")
        send = partial(_store, batch, outbox_table.alias)
    else:
        send = partial(direct.send, batch)
    on_commit(connection, channel, send, batch.entries[0].id, "sent")
    batch.awaits_commit_of = connection.alias
    return True


def _through_outbox(batch: Batch, transactions: Transactions) -> bool:
    _store(batch, outbox_alias(batch.using))
    return True


def _behind_waiting_rows(batch: Batch, transactions: Transactions) -> bool:
    channel = batch.channel
    try:
        alias = outbox_alias(batch.using)
        must_wait = seat_table.exists(alias) and sending.has_rows_ahead(
            connections[alias], channel, batch.entries
        )
    except DatabaseError as error:
        text = f"Channel {channel.name!r} is ordered, and its outbox can't be read: {error}"
        raise PublishError(text) from error
    return must_wait and _through_outbox(batch, transactions)


def _store(batch: Batch, alias: str) -> None:
    channel = batch.channel
    try:
        require_tables(channel, alias, "A delay" if batch.has_delays else "OUTBOX 'always'")
        commit.store(connections[alias], channel, batch.entries, batch.has_delays)
    except DatabaseError as error:
        raise PublishError(f"The outbox of {channel.name!r} can't be written: {error}") from error


def outbox_alias(using: str | None) -> str:
    """Return the database whose outbox a call uses, if it joins no transaction."""
    return using if using and databases.takes_rows(using) else outbox_table.alias


def chosen_transaction(channel: Channel, transactions: Transactions) -> Any:
    """Prefer the outbox's usual database, and then any other that has an outbox."""
    if len(transactions) == 1:
        return next(iter(transactions.values()))
    usual = transactions.get(outbox_table.alias)
    if usual:
        return usual
    with_outbox = (
        each
        for each in transactions.values()
        if channel.outbox and databases.takes_rows(each.alias)
    )
    return next(with_outbox, None) or next(iter(transactions.values()))


def refuse_wrong_thread(name: str, transactions: Transactions, using: str | None) -> None:
    means_the_log = using in (None, processed.table.alias)
    if not transactions and processed.is_receiving() and means_the_log:
        raise PublishError(
            "This receiver's DB_LOG transaction is on another thread, so a rollback would not "
            f"undo {name}(). Use `await a{name}()`."
        )


def on_commit(
    connection: Any, channel: Channel, function: Callable[[], object], id: str, verb: str
) -> None:
    """For a transaction that can't hold a row. A crash just after its commit loses the call."""

    def call() -> None:
        try:
            function()
        except PublishError:  # Raising would fail a request that has committed.
            fields = about(channel.name, id)
            logger.exception("Message %r was not %s after the commit.", id, verb, extra=fields)

    if not connection.in_atomic_block:
        raise PublishError(
            f"Database {connection.alias!r} is in a transaction begun by set_autocommit(False), "
            f"whose commit channel {channel.name!r} can't follow. Use `with transaction.atomic()`."
        )
    after_commit(connection, call)


def require_tables(channel: Channel, alias: str, what: str) -> None:
    if not seat_table.exists(alias):
        raise PublishError(
            f"{what} needs the outbox tables in database {alias!r}. Run `manage.py migrate`, or "
            f"set OUTBOX to False for channel {channel.name!r}."
        )
