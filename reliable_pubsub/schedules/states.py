"""The table that has each schedule's last and next tick. Only the seat's holder writes to it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..db.isolation import read_committed
from ..db.tables import MOST_PARAMETERS, Table, fetch

table = Table("ScheduleState")

BATCH = 200
ERROR_LENGTH = 300


class State(NamedTuple):
    """Times are in ms."""

    pk: int
    name: str
    timing: str
    last_tick: int | None
    next_tick: int
    due: int  # When to send the next tick. That is later than the tick itself if it has failed.
    error: str


def of_service(connection: Any, service: str) -> dict[str, State]:
    return {each.name: each for each in _select(connection, service, "")}


def due(connection: Any, service: str, now: int) -> list[State]:
    return _select(connection, service, f"AND due <= {now:d} ORDER BY due LIMIT {BATCH}")


def next_due(connection: Any, service: str) -> int | None:
    first = _select(connection, service, "ORDER BY due LIMIT 1")
    return first[0].due if first else None


def _select(connection: Any, service: str, tail: str) -> list[State]:
    columns = "id, name, timing, last_tick, next_tick, due, error"
    query = f"SELECT {columns} FROM {table.quoted(connection)} WHERE service = %s {tail}"
    with read_committed(connection):
        return [State(*row) for row in fetch(connection, query, [service])]


def add(connection: Any, service: str, states: Sequence[State]) -> None:
    columns = ("service", *State._fields[1:])
    step = MOST_PARAMETERS // len(columns)
    for start in range(0, len(states), step):
        rows = [(service, *each[1:]) for each in states[start : start + step]]
        table.insert(connection, columns, rows)


def save_ticks(connection: Any, states: Iterable[State]) -> None:
    """Schedules that tick together take one statement."""
    alike = defaultdict(list)
    for each in states:
        alike[each.last_tick, each.next_tick, each.due, each.error[:ERROR_LENGTH]].append(each.pk)
    for values, pks in alike.items():
        table.update(
            connection, pks, "last_tick = %s, next_tick = %s, due = %s, error = %s", values
        )


def delete(connection: Any, states: Sequence[State]) -> None:
    for start in range(0, len(states), BATCH):
        table.delete(connection, [each.pk for each in states[start : start + BATCH]])
