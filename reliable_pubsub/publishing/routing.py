"""Decides whether messages go through the outbox, or wait for a commit, rather than go straight."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections, transaction

from ..broker import admission
from ..broker.receipts import Progress, progress
from ..conf import Channel, Config
from ..content import timing
from ..content.records import Entry
from ..db import outbox, processed
from ..exceptions import BrokerError, PublishError
from ..telemetry.log import about, logger
from . import cancellation_rows, commit, direct, memory, relay
from .direct import Runs, entries_of
from .keeper import REQUEST_PATIENCE, get_keeper

# testing.capture_published() adds a function here, which then gets the messages instead.
captures: list[Callable[[Channel, Sequence[Entry]], None]] = []


def divert(config: Config, channel: Channel, runs: Runs, has_delays: bool) -> bool:
    """Take care of the messages, unless they should go straight to Redis: then return False."""
    open_now = outbox.open_transactions()
    if captures:
        captures[-1](channel, entries_of(runs))
    elif not open_now and processed.is_receiving():
        raise on_wrong_thread("publish")
    elif config.in_memory:
        memory.add(channel, entries_of(runs))
    elif open_now:
        send = _send_through_outbox if channel.outbox else direct.send
        on_commit(channel, entries_of(runs), open_now, partial(send, channel, runs))
    elif channel.outbox == "always" or (
        (channel.ordering_key or has_delays) and _must_queue(channel, runs)
    ):
        _send_through_outbox(channel, runs)
    else:
        return False
    return True


def never_diverts(config: Config, channel: Channel) -> bool:
    """Tell whether divert() would return False on any thread, for messages with no delay."""
    reads_outbox = channel.outbox == "always" or (channel.outbox and channel.ordering_key)
    return not (captures or config.in_memory or reads_outbox or outbox.any_transaction())


def on_wrong_thread(name: str) -> PublishError:
    return PublishError(
        "This receiver's DB_LOG transaction is on another thread, so a rollback would not "
        f"undo {name}(). Use `await a{name}()`."
    )


def on_commit(
    channel: Channel, entries: list[Entry], open_now: dict[str, Any], after: Callable[[], object]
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

    transaction.on_commit(send, ours if ours in open_now else next(iter(open_now)))


def _must_queue(channel: Channel, runs: Runs) -> bool:
    """Tell whether Redis may lack an outbox row that these messages have to follow."""
    own, entries = relay.of(channel), entries_of(runs)
    try:
        if not (channel.outbox and outbox.table.exists()):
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


def _send_through_outbox(channel: Channel, runs: Runs) -> None:
    write_rows(channel, entries := entries_of(runs))
    get_keeper().send(relay.of(channel), entries, len(entries))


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
