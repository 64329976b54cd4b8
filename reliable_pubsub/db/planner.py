"""Keeps queries on their indexes. The outbox fills and empties too fast for any statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import isolation
from .tables import fetch

# A step that is ruled out looks so costly that PostgreSQL would otherwise compile the query.
_RULED_OUT = ("enable_sort", "enable_seqscan", "jit")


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
