"""Finds the transactions that are open, and follows them to their commit."""

import weakref
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from ..runtime import private
from .tables import aliases_in_use

_connected: dict[int, weakref.ref[Any]] = {}  # Those of all threads.


@receiver(connection_created)
def _note_connection(connection: Any, **kwargs: Any) -> None:
    key = id(connection)
    _connected[key] = weakref.ref(connection, lambda _: _connected.pop(key, None))


def any_transaction() -> bool:
    """Tell whether any thread is in one."""
    for each in list(_connected.values()):  # noqa: SIM110 - any() would slow each apublish().
        if _is_in_transaction(each()):
            return True
    return False


def _is_in_transaction(connection: Any) -> Any:
    is_open = connection and (
        connection.in_atomic_block or (connection.connection and not connection.autocommit)
    )
    # With AUTOCOMMIT off, one is open at all times, and Django never tells of its commit.
    return is_open and (
        connection.settings_dict["AUTOCOMMIT"] or connection.alias in aliases_in_use()
    )


def open_transactions(using: str | None = None) -> dict[str, Any]:
    """Return the connections on which this thread is in a transaction: of one alias, or of all."""
    found = {}
    for alias in connections.settings if using is None else [using]:
        each = private.made_connection(alias)
        if each and _is_in_transaction(each):
            found[alias] = each
    return found


class LastCallback:
    """An on_commit() callback that runs after all the others, even if one of those raises."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def __call__(self) -> None:
        self._function()


def after_commit(connection: Any, function: Callable[[], object]) -> None:
    """Send after the other callbacks, so that a receiver doesn't beat a cache's invalidation."""
    private.run_callbacks_last(connection, LastCallback)
    connection.on_commit(LastCallback(function))
