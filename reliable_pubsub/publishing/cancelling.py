"""The ways of a cancellation: straight to Redis, or through the outbox."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from django.db import Error as DatabaseError

from ..broker import schedule
from ..conf import Channel
from ..content.records import Entry
from ..db.transactions import open_transactions
from ..exceptions import BrokerError, PublishError, PublishUncertain
from ..outbox import cancellation_rows, relay
from ..outbox import rows as outbox
from ..outbox.keeper import REQUEST_PATIENCE, get_keeper
from .routing import on_commit, refuse_wrong_thread, write_rows

# The answer or, if only Redis is left to ask, the call that does.
Cancelled = bool | None | Callable[[], bool]


def begin(channel: Channel, cancellation: Entry) -> Cancelled:
    """Do the part that needs the caller's database connections."""
    transactions = open_transactions()
    refuse_wrong_thread("cancel", transactions)
    if not transactions:
        return _cancel(channel, cancellation)
    on_commit(channel, [cancellation], transactions, lambda: finish(_cancel(channel, cancellation)))
    return None


def finish(outcome: Cancelled) -> bool | None:
    return outcome() if callable(outcome) else outcome


def _cancel(channel: Channel, entry: Entry) -> Cancelled:
    try:
        has_rows = channel.outbox == "always" or bool(
            channel.outbox and outbox.table.exists() and outbox.with_ids(channel.name, [entry.id])
        )
    except DatabaseError as error:
        raise PublishError(f"The outbox of {channel.name!r} can't be read: {error}") from error
    if has_rows:
        return _cancel_through_outbox(channel, entry)
    return partial(_cancel_in_redis, channel, entry)


def _cancel_in_redis(channel: Channel, entry: Entry) -> bool:
    try:
        return schedule.cancel(channel, entry)
    except BrokerError as cause:
        what = f"Message {entry.id!r} on {channel.name!r}"
        if not cause.uncertain:
            raise PublishError(f"{what} was not cancelled: {cause}.") from cause
        error = PublishUncertain(f"{what} may or may not be cancelled: {cause}. Try again.")
        error.ids = [entry.id]
        raise error from cause


def _cancel_through_outbox(channel: Channel, entry: Entry) -> bool | None:
    """The row keeps the message from coming back if Redis loses its data."""
    write_rows(channel, [entry])
    own, found = relay.of(channel), None
    own.unswept += 1
    try:
        found = any(cancellation_rows.send(channel, [entry], monotonic() + REQUEST_PATIENCE).dues)
    except (BrokerError, DatabaseError) as error:
        own.failed(error)
    get_keeper().send(own, None, 0)  # It sweeps if that is due, and otherwise only keeps watch.
    return found
