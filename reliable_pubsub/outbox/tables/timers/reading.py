"""Counts, lists and finds timers, without locking them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ....content.records import Details
from ....db import planner
from ....db.tables import fetch
from ....db.tables import timer_table as table
from .. import columns
from .slots import State, has_id


class Timer(NamedTuple):
    """A row as an operator sees it."""

    pk: int
    id: str
    state: int
    ending: str
    due: int  # In ms. For a mark, that is when it expires.
    set_at: int
    size: int
    details: Details
    origin: str


def count(connection: Any, channel: str, states: Collection[State]) -> int:
    of_channel = f"{table.source(connection, 'pubsub_timer_due')} WHERE channel = %s"
    order, start = ("due", "set_at"), (-(2**62), 0)
    return sum(
        planner.count(connection, f"{of_channel} AND state = {state:d}", [channel], order, start)
        for state in states
    )


def page(
    connection: Any, channel: str, state: State, most: int, after: Timer | None = None
) -> list[Timer]:
    """Return the next rows, soonest first."""
    start = f"channel = %s AND state = {state:d}"
    ranges = [f"{start} AND due > {after.due if after else 0:d}"]
    if after:  # As one condition, this would read all the rows that are due together each time.
        ranges.insert(0, f"{start} AND due = {after.due:d} AND set_at > {after.set_at:d}")
    found: list[Timer] = []
    with planner.on_indexes(connection):
        for condition in ranges:
            limit = f"ORDER BY due, set_at LIMIT {most - len(found):d}"
            found += _read(connection, "pubsub_timer_due", f"{condition} {limit}", [channel])
    return found


def with_id(connection: Any, channel: str, message_id: str) -> list[Timer]:
    """Return the id's rows, in every scope."""
    found = _read(connection, "pubsub_timer_id", has_id(connection), [message_id, channel])
    return [each for each in found if each.id == message_id]


def _read(connection: Any, index: str, condition: str, values: Sequence[Any]) -> list[Timer]:
    names = "id, message_id, state, ending, due, set_at, length(body), extras"
    query = f"SELECT {names} FROM {table.source(connection, index)} WHERE {condition}"
    found = []
    for pk, message_id, state, ending, due, set_at, size, stored in fetch(
        connection, query, values
    ):
        extras = columns.read_extras(stored) or columns.Extras()
        found.append(
            Timer(pk, message_id, state, ending, due, set_at, size, extras.details, extras.origin)
        )
    return found


def with_bodies(connection: Any, timers: Sequence[Timer]) -> Iterator[tuple[Timer, bytes]]:
    """Read as many at a time as fit in a few megabytes."""
    at_once = max(2**23 // max(each.size + 1 for each in timers), 1)
    for start in range(0, len(timers), at_once):
        some = timers[start : start + at_once]
        rows = table.on(connection).filter(pk__in=[each.pk for each in some])
        bodies = dict(rows.values_list("pk", "body"))
        yield from ((each, bytes(bodies.get(each.pk, b""))) for each in some)


def body_of(connection: Any, pk: int) -> bytes | None:
    """Return None if the timer no longer waits."""
    bodies = (
        table.on(connection).filter(pk=pk).exclude(state=State.MARK).values_list("body", flat=True)
    )
    return next(map(bytes, bodies), None)
