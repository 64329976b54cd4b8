"""Ends a timer's wait: it fires, or is cancelled, held or deleted."""

from collections.abc import Sequence
from typing import Any

from ....conf import Channel
from ....content.timing import Cancellation
from ....db import isolation
from ....db.tables import fetch, having, outbox_table
from ....db.tables import timer_table as table
from ....runtime.clock import now_in_ms
from .. import columns
from .slots import BATCH, Ending, Slot, State, has_id, lock, select_for_update


def _of_cancellation(connection: Any) -> str:
    return f"{has_id(connection)} AND (scope = %s OR scope IS NULL)"


def cancel(connection: Any, channel: Channel, cancellation: Cancellation) -> bool:
    """In the caller's transaction, withdraw the id's timer and free the id. Tell if it waited."""
    values = [cancellation.id, channel.name, cancellation.scope]
    rows = lock(connection, "pubsub_timer_id", _of_cancellation(connection), values)
    rows = [row for row in rows if row.message_id == cancellation.id]  # MySQL pads with spaces.
    end(connection, channel, [row.pk for row in rows if row.ending == Ending.FIRED], Ending.FREED)
    return bool(_withdraw(connection, channel, rows))


def states_of(connection: Any, channel: Channel, cancellation: Cancellation) -> list[int]:
    """Return those of the rows that cancel() would find, without locking them."""
    source = table.source(connection, "pubsub_timer_id")
    query = f"SELECT message_id, state FROM {source} WHERE {_of_cancellation(connection)}"
    found = fetch(connection, query, [cancellation.id, channel.name, cancellation.scope])
    return [state for message_id, state in found if message_id == cancellation.id]


def cancel_set_by(connection: Any, channel: Channel, message_id: str, time_in_ms: int) -> None:
    """In the caller's transaction, withdraw the id's timers of every scope that are that old."""
    condition = f"{has_id(connection)} AND set_at < {(time_in_ms + 1) * 10**6:d}"
    rows = lock(connection, "pubsub_timer_id", condition, [message_id, channel.name])
    _withdraw(connection, channel, [row for row in rows if row.message_id == message_id])


def cancel_rows(connection: Any, channel: Channel, pks: Sequence[int]) -> int:
    """Return how many still waited."""
    if not pks:
        return 0
    with isolation.atomic(connection):
        rows = select_for_update(connection, "PRIMARY", having(connection, pks), ())
        return _withdraw(connection, channel, rows)


def _withdraw(connection: Any, channel: Channel, rows: Sequence[Slot]) -> int:
    waiting = [row.pk for row in rows if row.state != State.MARK]
    end(connection, channel, waiting, Ending.CANCELLED)
    return len(waiting)


def end(connection: Any, channel: Channel, pks: Sequence[int], ending: Ending) -> None:
    expiry = now_in_ms() + round(channel.dedup_ttl * 1000)
    assignments = f"state = {State.MARK:d}, ending = %s, due = {expiry:d}, body = %s"
    table.update(connection, pks, assignments, [ending.value, b""])


def lock_first(connection: Any, channel: str, state: State, due_by: int) -> list[tuple[int, str]]:
    """Return a batch of primary keys and receipts, passing over rows that a request has locked."""
    features, locking = connection.features, ""
    if features.has_select_for_update:
        locking = connection.ops.for_update_sql(
            skip_locked=features.has_select_for_update_skip_locked
        )
    query = (
        f"SELECT id, receipt FROM {table.source(connection, 'pubsub_timer_due')} "
        f"WHERE channel = %s AND state = {state:d} AND due <= {due_by:d} "
        f"ORDER BY due, set_at LIMIT {BATCH} {locking}"
    )
    return fetch(connection, query, [channel])


def fire_due(connection: Any, channel: Channel) -> list[str]:
    """Move a batch to the outbox, in the caller's transaction. Return the new rows' receipts."""
    due = lock_first(connection, channel.name, State.WAITING, now_in_ms())
    pks, names = [pk for pk, _ in due], ", ".join(columns.SHARED)
    if pks:
        with connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {outbox_table.quoted(connection)} ({names}) SELECT {names} "
                f"FROM {table.source(connection, 'PRIMARY')} WHERE {having(connection, pks)} "
                "ORDER BY due, set_at"
            )
        end(connection, channel, pks, Ending.FIRED)
    return [receipt for _, receipt in due]


def delete_first(connection: Any, channel: str, state: State, due_by: int) -> int:
    """Delete a batch, in the caller's transaction."""
    return table.delete(
        connection, [pk for pk, _ in lock_first(connection, channel, state, due_by)]
    )


def move(connection: Any, pks: Sequence[int], old: State, new: State) -> int:
    """A row that has left the `old` state meanwhile stays as it is."""
    return int(table.on(connection).filter(pk__in=pks, state=old).update(state=new))
