"""Keeps queries on their indexes. The outbox fills and empties too fast for any statistics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import isolation
from .tables import fetch

# A step that is ruled out looks so costly that PostgreSQL would otherwise compile the query.
_RULED_OUT = ("enable_sort", "enable_seqscan", "jit")
COUNTED_AT_ONCE = 20_000


@contextmanager
def on_indexes(connection: Any) -> Iterator[None]:
    """PostgreSQL takes no hints, but can shun sorts and scans. MySQL gets Table.source()."""
    if connection.vendor != "postgresql":
        yield
        return
    is_nested = not connection.get_autocommit()
    with isolation.atomic(connection):
        before = _configure(connection, ["off"] * len(_RULED_OUT))
        yield
        if is_nested:  # They would last to the end of the outer transaction.
            _configure(connection, before)


def _configure(connection: Any, values: list[str]) -> list[str]:
    """Return the values that the settings had."""
    read = [f"current_setting('{name}')" for name in _RULED_OUT]
    write = [f"set_config('{name}', %s, true)" for name in _RULED_OUT]
    [row] = fetch(connection, f"SELECT {', '.join(read + write)}", values)
    return list(row[: len(_RULED_OUT)])


def equals(connection: Any, column: str, value: int) -> str:
    """
    Return the condition for an index's column that also leads the query's ORDER BY.

    With `=`, PostgreSQL would drop the column from the order, and might then walk the primary key.
    """
    if connection.vendor == "postgresql":
        return f"{column} BETWEEN {value:d} AND {value:d}"
    return f"{column} = {value:d}"


def unindexed(connection: Any, column: str) -> str:
    """Return a text column for a condition that must not lure PostgreSQL to that column's index."""
    return f"{column} || ''" if connection.vendor == "postgresql" else column


def count(
    connection: Any, rows: str, values: Sequence[Any], order: tuple[str, str], after: Sequence[int]
) -> int:
    """
    Count `rows`, a table with a WHERE, in statements that each read a bounded part of an index.

    That index must end in the two columns of `order`. The count starts `after` those two values.
    """
    total, (major, minor) = 0, order
    while True:
        if connection.vendor == "mysql":  # It finds no range in a comparison of rows.
            later = f"({major} > {after[0]:d} OR {major} = {after[0]:d} AND {minor} > {after[1]:d})"
        else:
            later = f"({major}, {minor}) > ({after[0]:d}, {after[1]:d})"
        rest = f"SELECT {major}, {minor} FROM {rows} AND {later} ORDER BY {major}, {minor}"
        with on_indexes(connection):
            last = fetch(connection, f"{rest} LIMIT 1 OFFSET {COUNTED_AT_ONCE - 1}", values)
            if not last:
                query = f"SELECT count(*) FROM ({rest} LIMIT {COUNTED_AT_ONCE}) AS rest"
                return total + int(fetch(connection, query, values)[0][0])
        total, after = total + COUNTED_AT_ONCE, last[0]
