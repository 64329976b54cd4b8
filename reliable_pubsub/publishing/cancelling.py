"""The ways of a cancellation: in the timers' table or, on a channel with no outbox, in Redis."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from django.db import Error as DatabaseError
from django.db import connections

from ..broker import schedule
from ..conf import Channel
from ..content.timing import Cancellation
from ..db import isolation
from ..db.tables import outbox_table, seat_table
from ..db.transactions import open_transactions
from ..exceptions import BrokerError, PublishError, PublishUncertain
from ..outbox import commit, sending
from ..outbox.sweeping import old_formats
from ..outbox.tables import databases, timers
from . import routing
from .routing import Transactions

# The answer or, if only Redis is left to ask, the call that does.
Cancelled = bool | Callable[[], bool]


def begin(channel: Channel, cancellation: Cancellation) -> Cancelled:
    """Do the part that needs the caller's database connections."""
    transactions = open_transactions(cancellation.using)
    routing.refuse_wrong_thread("cancel", transactions, cancellation.using)
    joined = routing.chosen_transaction(channel, transactions) if transactions else None
    if channel.outbox:
        return _cancel_in_tables(channel, cancellation, transactions, joined)
    cancel = partial(_cancel_in_redis, channel, cancellation)
    if not joined:
        return cancel
    routing.on_commit(joined, channel, cancel, cancellation.id, "cancelled")
    return partial(_waits_in_redis, channel, cancellation)


def finish(outcome: Cancelled) -> bool:
    return outcome() if callable(outcome) else outcome


def _cancel_in_tables(
    channel: Channel, cancellation: Cancellation, transactions: Transactions, joined: Any
) -> Cancelled:
    """Without `using`, look in every database: the timer may have joined any one's transaction."""
    using = cancellation.using
    first = routing.outbox_alias(joined.alias if joined else using)
    others = [] if using else [each for each in databases.candidates() if each != first]
    try:
        routing.require_tables(channel, first, "cancel()")
        is_withdrawn = _cancel_in_table(connections[first], channel, cancellation, joined)
    except DatabaseError as error:
        if first in transactions:
            raise  # The caller's transaction is broken, as by any other query of theirs.
        raise PublishError(f"The timers of {channel.name!r} can't be changed: {error}") from error
    is_withdrawn = is_withdrawn or any(
        _cancel_elsewhere(alias, channel, cancellation, joined) for alias in others
    )

    free_in_redis = partial(_free_in_redis, channel, cancellation)
    if not joined:
        return lambda: free_in_redis() or is_withdrawn
    commit.free_id(joined, channel, cancellation.name, free_in_redis)
    return is_withdrawn


def _cancel_elsewhere(
    alias: str, channel: Channel, cancellation: Cancellation, joined: Any
) -> bool:
    try:
        return databases.has_outbox(alias) and _cancel_in_table(
            connections[alias], channel, cancellation, joined
        )
    except DatabaseError as error:
        if alias != outbox_table.alias and not seat_table.is_known_to_exist(alias):
            return False  # It may have nothing to do with this app.
        text = f"The timers of {channel.name!r} in database {alias!r} can't be changed: {error}"
        raise PublishError(text) from error


def _cancel_in_table(
    connection: Any, channel: Channel, cancellation: Cancellation, joined: Any
) -> bool:
    def cancel() -> bool:
        with isolation.atomic(connection):
            # In this order, a timer that is being converted is found in one table or the other.
            was_unconverted = old_formats.cancel(connection, channel, cancellation)
            return timers.cancel(connection, channel, cancellation) or was_unconverted

    if not joined or not connection.get_autocommit():
        return cancel()
    # The caller's transaction is on another database, and may yet be rolled back.
    # If that one has no outbox, the transaction's own timers come here after its commit.
    states = timers.states_of(connection, channel, cancellation)
    if states or not databases.takes_rows(joined.alias):
        routing.on_commit(
            joined, channel, partial(_or_publish_error, cancel), cancellation.id, "cancelled"
        )
    return any(state != timers.State.MARK for state in states)


def _or_publish_error(function: Callable[[], object]) -> None:
    try:
        function()
    except DatabaseError as error:
        raise PublishError(f"The timers can't be changed: {error}") from error


def _free_in_redis(channel: Channel, cancellation: Cancellation) -> bool:
    """
    Free the id for a message that has no delay, and withdraw a timer that waits in Redis.

    One does if 0.2.0 set it, or the channel had no outbox then. An outage of Redis raises nothing.
    """
    try:
        deadline = monotonic() + sending.PATIENCE
        is_reachable = sending.is_reachable(channel)
        return is_reachable and bool(schedule.cancel(channel, cancellation, deadline))
    except BrokerError as error:
        sending.note_failure(channel, error)
        return False


def _waits_in_redis(channel: Channel, cancellation: Cancellation) -> bool:
    try:
        return schedule.find(channel, cancellation.id, cancellation.scope) is not None
    except BrokerError as error:
        raise PublishError(f"The timers of {channel.name!r} can't be read: {error}.") from error


def _cancel_in_redis(channel: Channel, cancellation: Cancellation) -> bool:
    what = f"Message {cancellation.id!r} on {channel.name!r}"
    try:
        withdrawal = schedule.cancel(channel, cancellation)
    except BrokerError as cause:
        if not cause.uncertain:
            raise PublishError(f"{what} was not cancelled: {cause}.") from cause
        text = f"{what} may or may not be cancelled: {cause}. Try again."
        raise _uncertain(text, cancellation) from cause
    if withdrawal is schedule.Withdrawal.PERHAPS_TOO_LATE:
        text = (
            f"{what} no longer waits, but may run all the same: it is due or nearly so, and "
            "Redis has restarted or failed over since it was published."
        )
        raise _uncertain(text, cancellation)
    return bool(withdrawal)


def _uncertain(text: str, cancellation: Cancellation) -> PublishUncertain:
    error = PublishUncertain(text)
    error.ids = [cancellation.id]
    return error
